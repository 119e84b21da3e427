//! Telling which monitor or lock of `java.util.concurrent` a thread waits for, and who holds it (`objectMonitor.hpp`,
//! `lockStack.hpp`, `AbstractOwnableSynchronizer.java`).
//!
//! A monitor's owner is one of these, depending on the version and on how the lock was first taken:
//!
//! | Owner | The holder is the thread that |
//! |---|---|
//! | Its `JavaThread` | Is there |
//! | An address on a stack, to Java 22 | Has that stack |
//! | A number, from Java 24 | Has that number |
//! | Anonymous, from Java 21 | Has the object in its *lock stack* |

use tickscope_reader::{Fields, Holder, LockKind, LockWait, Wait, WaitState, digest};

use super::classes::Field;
use super::detect::Exports;
use super::java_thread::{current, is_on_stack};
use super::jvm::{Jvm, Note};
use super::objects::Objects;
use super::tables::{self, Row};

/// The fields that only locks need. Each is looked up at its first use, under any of its names.
type Names = &'static [(&'static str, &'static str)];
const PENDING_MONITOR: Names =
    &[("JavaThread", "_current_pending_monitor"), ("Thread", "_current_pending_monitor")];
const OS_THREAD: Names = &[("JavaThread", "_osthread"), ("Thread", "_osthread")];
const THREAD_ID: Names = &[("OSThread", "_thread_id")];
const OWNER: Names = &[("ObjectMonitor", "_owner")];
const OBJECT: Names = &[("ObjectMonitor", "_object")];
const STACK_LOCKER: Names = &[("ObjectMonitor", "_stack_locker")];
const OWNER_ID: Names = &[("JavaThread", "_monitor_owner_id")];
const LOCK_STACK: Names = &[("JavaThread", "_lock_stack")];
const LOCK_STACK_TOP: Names = &[("LockStack", "_top")];
const LOCK_STACK_BASE: Names = &[("LockStack", "_base[0]")];
const FIRST_THREAD: Names = &[("Threads", "_thread_list")];
const NEXT_THREAD: Names = &[("JavaThread", "_next")];
const THREAD_LIST: Names = &[("ThreadsSMRSupport", "_java_thread_list")];
const LIST_LENGTH: Names = &[("ThreadsList", "_length")];
const LIST_THREADS: Names = &[("ThreadsList", "_threads")];

const ANONYMOUS: u64 = 1;
const MAX_THREADS: u32 = 1 << 16;
const MAX_LOCKS_ON_STACK: usize = 8;
const MEMO_KIND: u64 = u64::from_le_bytes(*b"jvm lock");

struct Locks<'a, 'j> {
    jvm: &'a mut Jvm<'j>,
    exports: Exports,
    waiter: u64,
}

/// `sp` is on the waiter's stack.
pub fn find(jvm: &mut Jvm<'_>, exports: Exports, sp: u64) -> Option<LockWait> {
    let waiter = current(jvm, sp)?;
    let mut locks = Locks { jvm, exports, waiter };
    // The collector's threads have other fields in the places of a `JavaThread`'s.
    let objects = Objects::new(locks.jvm, waiter)?;
    let thread_object = objects.thread_object(locks.jvm)?;
    if let Some(monitor) = locks.pointer(waiter, PENDING_MONITOR) {
        let holder = locks.owner_of_monitor(monitor).and_then(|owner| locks.holder(owner));
        return Some(LockWait { wait: Wait::for_lock(LockKind::Monitor, monitor), holder });
    }
    let blocker =
        objects.get(locks.jvm, thread_object, Field::ThreadBlocker).filter(|&blocker| blocker != 0)?;
    let holder = locks.owner_of_synchronizer(&objects, blocker).and_then(|owner| locks.holder(owner));
    // With no owner it can be a latch or a condition, or else a lock that readers have.
    let state = if holder.is_some() { WaitState::Lock } else { WaitState::Futex };
    let wait = Wait { state, kind: LockKind::JavaLock, address: blocker };
    (!objects.has_paused(locks.jvm)?).then_some(LockWait { wait, holder })
}

impl Locks<'_, '_> {
    fn offset(&mut self, names: Names) -> Option<u64> {
        let exports = self.exports;
        let key = digest(&[MEMO_KIND, names.as_ptr() as u64]);
        let found = self.jvm.remembered(key, |jvm| {
            let offset = names
                .iter()
                .find_map(|&(owner, field)| tables::find_field(jvm.thread, exports, owner, field));
            Some(offset.map_or(0, |offset| offset.wrapping_add(1)))
        })?;
        found.checked_sub(1)
    }

    fn word(&mut self, object: u64, names: Names) -> Option<u64> {
        self.jvm.thread.u64_at(object, self.offset(names)?)
    }

    fn pointer(&mut self, object: u64, names: Names) -> Option<u64> {
        self.jvm.thread.pointer_at(object, self.offset(names)?)
    }

    fn holder(&mut self, thread: u64) -> Option<Holder> {
        let os_thread = self.pointer(thread, OS_THREAD)?;
        self.jvm.thread.u32_at(os_thread, self.offset(THREAD_ID)?).map(Holder::Tid)
    }

    /// The owner is the first field of every such lock. Any other object is told by that field leading to no live thread.
    fn owner_of_synchronizer(&mut self, objects: &Objects, lock: u64) -> Option<u64> {
        let owner = objects.first_reference(self.jvm, lock)?;
        let thread = self.jvm.thread.pointer_at(Field::ThreadInJvm.of(self.jvm, owner)?, 0)?;
        let objects = Objects::new(self.jvm, thread)?;
        (thread != self.waiter && objects.thread_object(self.jvm)? == owner).then_some(thread)
    }

    fn owner_of_monitor(&mut self, monitor: u64) -> Option<u64> {
        let mut owner = self.word(monitor, OWNER).filter(|&owner| owner != 0)?;
        if owner == ANONYMOUS {
            if let Some(on_stack) = self.pointer(monitor, STACK_LOCKER) {
                owner = on_stack;
            } else {
                // The monitor has its object behind a weak handle.
                let object = self.jvm.thread.read_u64(self.pointer(monitor, OBJECT)?)?;
                return self.find_thread(|locks, thread| locks.has_in_lock_stack(thread, object));
            }
        } else if self.offset(OWNER_ID).is_some() {
            return self.find_thread(|locks, thread| Some(locks.word(thread, OWNER_ID)? == owner));
        }
        self.find_thread(|locks, thread| Some(thread == owner || is_on_stack(locks.jvm, thread, owner)?))
    }

    /// The top is an offset in the thread.
    fn has_in_lock_stack(&mut self, thread: u64, object: u64) -> Option<bool> {
        let stack = self.offset(LOCK_STACK)?;
        let top = self.jvm.thread.u32_at(thread, stack.wrapping_add(self.offset(LOCK_STACK_TOP)?))?;
        let slots = (stack.wrapping_add(self.offset(LOCK_STACK_BASE)?)..top.into()).step_by(8);
        Some(slots.take(MAX_LOCKS_ON_STACK).any(|slot| self.jvm.thread.u64_at(thread, slot) == Some(object)))
    }

    /// The last holder is tried first, because a server has hundreds of threads.
    fn find_thread(&mut self, holds: impl Fn(&mut Self, u64) -> Option<bool>) -> Option<u64> {
        let last = self.jvm.noted(Note::LastHolder);
        if last != 0 && self.jvm.pointer(last, Row::ThreadObject).is_some() && holds(self, last) == Some(true)
        {
            return Some(last);
        }
        let mut thread = 0;
        for index in 0..MAX_THREADS {
            thread = self.next_thread(index, thread)?;
            if holds(self, thread) == Some(true) {
                self.jvm.note(Note::LastHolder, thread);
                return Some(thread);
            }
        }
        None
    }

    /// The threads are a chain to Java 12, and then an array.
    fn next_thread(&mut self, index: u32, previous: u64) -> Option<u64> {
        if self.offset(FIRST_THREAD).is_some() {
            return self.pointer(previous, if index == 0 { FIRST_THREAD } else { NEXT_THREAD });
        }
        let list = self.pointer(0, THREAD_LIST)?;
        if index >= self.jvm.thread.u32_at(list, self.offset(LIST_LENGTH)?)? {
            return None;
        }
        self.jvm.thread.pointer_at(self.pointer(list, LIST_THREADS)?, u64::from(index).wrapping_mul(8))
    }
}
