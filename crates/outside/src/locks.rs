//! Telling which lock a thread that sleeps on a futex waits for, and which thread holds it.
//!
//! Nothing is hooked, so a lock that nobody sleeps on costs nothing. glibc's locks keep their owners' ids
//! (`struct_mutex.h`, `struct_rwlock.h`), and each runtime's reader knows its own.

use tickscope_guests::{Fields, Holder, LockWait};
use tickscope_os::outside::{Sleep, TaskMemory};
use tickscope_wire::event::Frame;
use tickscope_wire::{LockKind, Wait, WaitState};

use crate::images::LockFunction;
use crate::memory::Moment;
use crate::process::Reads;
use crate::process::Walked;
use crate::sampler::Sampler;
use crate::thread::Thread;

/// libc's function is among this many innermost frames.
const LIBC_FRAMES: usize = 4;
/// The value of a simple lock for which some thread sleeps.
const CONTENDED: u32 = 2;
const FUTEX_LOCK_PI2: i32 = 13;
/// A robust or priority-inheriting mutex has its owner in the futex, below these flags.
const FUTEX_FLAGS: u32 = 3 << 30;
/// What musl's plain mutex has there instead.
const MUSL_NO_OWNER: u32 = libc::EBUSY as u32;

// The fields of glibc's mutex after its futex, and those of its read-write lock.
const MUTEX_OWNER: u64 = 8;
const MUTEX_USERS: u64 = 12;
const WRITE_PHASE_FUTEX: u64 = 8;
const WRITERS_FUTEX: u64 = 12;
const WRITER: u64 = 24;

/// On aarch64 a `pthread_t` points to a descriptor that lies just below the thread pointer.
const DESCRIPTOR_REACH: u64 = if cfg!(target_arch = "aarch64") { 4096 } else { 1 };

/// `None` unless the futex is in a lock of libc's. With no `function` to go by, it only looks like one.
fn of_libc(memory: TaskMemory, sleep: Sleep, function: Option<LockFunction>) -> Option<LockWait> {
    let [futex, operation, value, ..] = sleep.arguments;
    let (operation, value) = (operation as i32 & libc::FUTEX_CMD_MASK, value as u32);
    let owned_by = |kind, address, owner: u32| {
        Some(LockWait {
            wait: Wait::for_lock(kind, address),
            holder: (owner != 0).then_some(Holder::Tid(owner)),
        })
    };
    let is_simple = operation == libc::FUTEX_WAIT && value == CONTENDED;
    match function {
        Some(LockFunction::ReadWrite) => {
            let is_phase = value & !1 == CONTENDED;
            let offset = if futex % 8 == 4 {
                WRITERS_FUTEX
            } else if is_phase {
                WRITE_PHASE_FUTEX
            } else {
                0
            };
            let lock = futex.checked_sub(offset)?;
            owned_by(LockKind::ReadWrite, lock, memory.u32_at(lock, WRITER)?)
        }
        _ if [libc::FUTEX_LOCK_PI, FUTEX_LOCK_PI2].contains(&operation) => {
            owned_by(LockKind::Mutex, futex, memory.u32_at(futex, 0)? & !FUTEX_FLAGS)
        }
        Some(LockFunction::Mutex) if value & FUTEX_FLAGS != 0 => {
            let owner = memory.u32_at(futex, 0)? & !FUTEX_FLAGS;
            owned_by(LockKind::Mutex, futex, if owner == MUSL_NO_OWNER { 0 } else { owner })
        }
        Some(LockFunction::Mutex) => owned_by(LockKind::Mutex, futex, memory.u32_at(futex, MUTEX_OWNER)?),
        Some(LockFunction::Condition) if is_simple => {
            owned_by(LockKind::Mutex, futex, memory.u32_at(futex, MUTEX_OWNER)?)
        }
        // A robust mutex is waited for in a function that has no symbol.
        None if (is_simple || value & FUTEX_FLAGS != 0) && memory.u32_at(futex, MUTEX_USERS)? != 0 => {
            owned_by(LockKind::Mutex, futex, memory.u32_at(futex, MUTEX_OWNER)?)
        }
        _ => None,
    }
}

impl Sampler {
    /// The function of libc's that the last walk was in.
    pub fn lock_function(&self, pid: u32, walked: Walked) -> Option<LockFunction> {
        let modules = &self.processes.get(&pid)?.modules;
        let frames =
            self.walker.frames[..walked.walk.depth.min(LIBC_FRAMES)].iter().map(|&frame| Frame(frame));
        let mut addresses = frames.take_while(|frame| frame.in_module()).map(Frame::address);
        // Only the leaf's library is searched for the symbols.
        let libc = modules.holding(addresses.clone().next()?)?;
        addresses.find_map(|address| libc.image.lock_function_at(address.wrapping_sub(libc.bias)))
    }

    /// What a thread that sleeps on a futex waits for, and the id of the thread that holds it.
    pub fn find_lock(
        &mut self,
        tid: u32,
        sleep: Sleep,
        function: Option<LockFunction>,
    ) -> Option<(Wait, Option<u32>)> {
        let (thread, _) = self.parts(tid)?;
        let (task, thread_pointer, [futex, _, value, ..]) =
            (thread.task, thread.thread_pointer, sleep.arguments);
        // A thread can have been given its lock before it wakes.
        let other_thread = |sampler: &mut Self, holder: Option<Holder>| {
            sampler.thread_of(task.pid, holder?).filter(|&holder| holder != tid)
        };
        if let Some(LockWait { wait, holder }) = of_libc(TaskMemory(tid), sleep, function) {
            let holder = other_thread(self, holder);
            if holder.is_some() || function.is_some() {
                return Some((wait, holder));
            }
        }
        let moment = Moment::asleep(task, sleep, thread_pointer);
        let process = self.processes.get_mut(&task.pid)?;
        if let Some(LockWait { wait, holder }) =
            process.ask(moment, Reads::Live, |language, target| language.reader().lock(target, futex))
        {
            return Some((wait, other_thread(self, holder)));
        }
        let kind = if value as u32 == CONTENDED && function.is_none() {
            LockKind::Contended
        } else {
            LockKind::Unknown
        };
        // glibc's condition variable has two futexes side by side, which its waiters take by turns.
        let address = if function == Some(LockFunction::Condition) { futex & !7 } else { futex };
        Some((Wait { state: WaitState::Futex, kind, address }, None))
    }

    fn thread_of(&mut self, pid: u32, holder: Holder) -> Option<u32> {
        let has_pointer = |thread: &mut Thread, handle: u64| {
            thread.find_thread_pointer().wrapping_sub(handle) < DESCRIPTOR_REACH
        };
        let process = self.processes.get_mut(&pid)?;
        // Another thread can have the handle of one that has ended, but hardly its id.
        if let Some(&tid) = process.holders.get(&holder).filter(|tid| self.threads.contains_key(tid)) {
            return Some(tid);
        }
        process.holders.retain(|_, tid| self.threads.contains_key(tid));
        let has_own_ids = process.has_own_ids(pid);
        let mut threads = self.threads.values_mut().filter(|thread| thread.task.pid == pid);
        let tid = threads.find_map(|thread| {
            let is_it = match holder {
                Holder::Tid(id) => id == if has_own_ids { thread.task.own_tid() } else { thread.task.tid },
                Holder::Handle(handle) => has_pointer(thread, handle),
            };
            is_it.then_some(thread.task.tid)
        })?;
        process.holders.insert(holder, tid);
        Some(tid)
    }
}
