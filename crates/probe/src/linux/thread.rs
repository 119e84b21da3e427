//! The probe's record of each thread.
//!
//! Records and their signal stacks are never unmapped, only reused, so a late signal can always look at one.
//! A record is *attached* when its thread's block points to it. The agent attaches a thread as it starts;
//! a thread that the library found attaches itself at its first signal.

use core::cell::UnsafeCell;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize, compiler_fence};

use tickscope_wire::event::{self, ThreadKey};

use super::handler_state::HandlerState;
use super::held_slot::HeldState;
use super::meter::Meter;
use super::pages::GUARD_BYTES;
use super::signal::program::number as signal_number;
use super::stack::StackBounds;
use super::sys;
use super::timer::{self, Clocks, KERNEL_TICK_NS};
use crate::block::Block;
use crate::errno::Errno;
use crate::mapping::Mapping;
use crate::seq_cell::SeqCell;
use crate::sink;

const CHUNK_RECORDS: usize = 256;
const CHUNK_BYTES: usize = CHUNK_RECORDS * size_of::<Thread>();
/// Room for a million threads at once.
const MAX_CHUNKS: usize = 4096;
/// Our handler needs under a page beyond the kernel's frame. The rest is for the program's own
/// `SA_ONSTACK` handlers, which land here if it gave the thread no alternate stack.
const SIGNAL_STACK_BYTES: usize = 252 << 10;

static CHUNKS: [AtomicPtr<Thread>; MAX_CHUNKS] =
    [const { AtomicPtr::new(core::ptr::null_mut()) }; MAX_CHUNKS];
static RECORDS_MADE: AtomicU32 = AtomicU32::new(0);
/// A stack of free records: the top one's number, below a count of changes that defeats ABA.
static FREE: AtomicU64 = AtomicU64::new(0);
static SERIALS: AtomicU32 = AtomicU32::new(1);
/// The number of the record whose thread forked this process.
static SURVIVOR: AtomicU32 = AtomicU32::new(0);

/// All zeros is a valid, unused record.
#[repr(align(128))]
pub struct Thread {
    // Written by whoever owns the record.
    /// The record's number, from 1.
    number: AtomicU32,
    next_free: AtomicU32,
    tid: AtomicU32,
    serial: AtomicU32,
    signal_stack: AtomicUsize,
    /// The timer's id plus one. Whoever swaps it out deletes it.
    timer: AtomicU32,
    /// How often the timer has been armed.
    armings: AtomicU32,
    clocks_when_armed: SeqCell<3>,
    /// What a creating thread has to tell the new one.
    pub start_arguments: [AtomicUsize; 4],
    /// The start and size of the alternate stack that the program believes is installed while ours is.
    pub programs_stack: [AtomicUsize; 2],
    pub(crate) held: HeldState,
    /// The thread is in `sigtimedwait` for our signal.
    pub is_waiting: AtomicBool,
    /// What a child that shares or has copied this thread has told the agent.
    pub child_note: AtomicU64,
    /// The thread's `pthread_t`, if the agent has said.
    pub handle: AtomicUsize,
    // Written by the thread, or its handler.
    /// The thread has taken the record up, and so has the alternate stack that it will keep.
    pub is_attached: AtomicBool,
    /// A signal has come for this record since the last call of `restart_if_silent`.
    was_signalled: AtomicBool,
    /// A kernel tick that comes now was due before the timer was started.
    pub(crate) is_catching_up: AtomicBool,
    /// The lane that the thread tries first, plus one.
    lane: AtomicU32,
    /// The sink that has been told of the thread along with an entry to an isolate.
    pub(crate) switches_announced_to: AtomicU32,
    state: UnsafeCell<HandlerState>,
}

// SAFETY: `state` is used only by the attached thread, in its handler or with the record detached.
unsafe impl Sync for Thread {}

impl Thread {
    /// Takes an unused record.
    pub fn reserve() -> Result<&'static Self, Errno> {
        let record = Self::pop_free().map_or_else(Self::make, Ok)?;
        record.serial.store(Self::next_serial(), Relaxed);
        if record.signal_stack.load(Relaxed) == 0
            && let Ok(base) = Mapping::leak_stack(SIGNAL_STACK_BYTES)
        {
            record.signal_stack.store(base, Relaxed);
        }
        Ok(record)
    }

    /// A new key for the calling thread, which has no record.
    pub(crate) fn key_without_record() -> ThreadKey {
        ThreadKey { tid: sys::tid(), serial: Self::next_serial() }
    }

    fn next_serial() -> u32 {
        SERIALS.fetch_add(1, Relaxed)
    }

    fn numbered(number: u32) -> Option<&'static Self> {
        let index = (number as usize).checked_sub(1)?;
        let chunk = CHUNKS.get(index / CHUNK_RECORDS)?.load(Acquire);
        // SAFETY: a published chunk holds that many valid records, for good.
        (!chunk.is_null()).then(|| unsafe { &*chunk.add(index % CHUNK_RECORDS) })
    }

    /// The records that name a thread. After a fork, that can be one of the parent's. A signal handler may call it.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        (1..=RECORDS_MADE.load(Acquire))
            .filter_map(Self::numbered)
            .filter(|record| record.tid.load(Relaxed) != 0)
    }

    fn make() -> Result<&'static Self, Errno> {
        let index = RECORDS_MADE.fetch_add(1, Relaxed);
        let chunk = CHUNKS.get(index as usize / CHUNK_RECORDS).ok_or(Errno(libc::EAGAIN))?;
        Mapping::leak_once(chunk, CHUNK_BYTES)?;
        let number = index.wrapping_add(1);
        let record = Self::numbered(number).ok_or(Errno(libc::ENOMEM))?;
        record.number.store(number, Relaxed);
        Ok(record)
    }

    /// The next value of `FREE`, with record `number` on top.
    fn with_top(free: u64, number: u32) -> u64 {
        (free >> 32).wrapping_add(1) << 32 | u64::from(number)
    }

    fn pop_free() -> Option<&'static Self> {
        let next =
            |free: u64| Some(Self::with_top(free, Self::numbered(free as u32)?.next_free.load(Relaxed)));
        Self::numbered(FREE.fetch_update(AcqRel, Acquire, next).ok()? as u32)
    }

    /// Gives the record back.
    ///
    /// # Safety
    ///
    /// The caller owns the record, and no living thread is attached to it or has its signal stack.
    pub unsafe fn release(&self) {
        self.disarm();
        self.tid.store(0, Relaxed);
        self.held.clear();
        self.is_attached.store(false, Relaxed);
        self.is_waiting.store(false, Relaxed);
        self.handle.store(0, Relaxed);
        let _ = FREE.fetch_update(AcqRel, Acquire, |free| {
            self.next_free.store(free as u32, Relaxed);
            Some(Self::with_top(free, self.number.load(Relaxed)))
        });
    }

    /// The record that the calling thread is attached to. A signal handler may call it.
    #[inline]
    pub fn current() -> Option<&'static Self> {
        // SAFETY: the block holds null or a record, and records are never unmapped.
        unsafe { Block::current().os.record.load(Relaxed).cast::<Self>().as_ref() }
    }

    /// The record of the thread that forked this process, if it had one.
    pub fn survivor_of_fork() -> Option<&'static Self> {
        Self::numbered(SURVIVOR.load(Relaxed))
    }

    /// Makes this the calling thread's record, and gives the thread a signal stack if it has none.
    /// `stack_size` is zero if unknown.
    ///
    /// # Safety
    ///
    /// No handler can use the record meanwhile, no other thread has it, and this thread is attached to no other.
    pub unsafe fn attach(&'static self, is_main: bool, stack_size: usize) {
        self.tid.store(sys::tid(), Relaxed);
        // SAFETY: passed on to the caller.
        unsafe { self.become_current(is_main, stack_size as u64) };
        // SAFETY: ours is the record's, which is this thread's until `detach`, and the other was installed just now.
        unsafe {
            // Few threads have one of their own, so asking first would mostly be a call too many.
            if let Some(ours) = self.signal_stack()
                && let Ok(before) = sys::swap_alternate_stack(&ours)
                && before.ss_size != 0
                && !(is_main && may_be_unmapped_at_exit(&before))
            {
                let _ = sys::swap_alternate_stack(&before);
            }
        }
    }

    /// # Safety
    ///
    /// Nothing else is using `state`.
    unsafe fn become_current(&'static self, is_main: bool, stack_size: u64) {
        // SAFETY: passed on to the caller.
        unsafe { *self.state.get() = HandlerState::default() };
        StackBounds::of_this_thread(is_main, stack_size).remember();
        self.switches_announced_to.store(0, Relaxed);
        self.is_attached.store(true, Relaxed);
        for word in &self.programs_stack {
            word.store(0, Relaxed);
        }
        compiler_fence(SeqCst);
        Block::current().os.record.store(core::ptr::from_ref(self).cast_mut().cast(), Relaxed);
    }

    pub fn signal_stack(&self) -> Option<libc::stack_t> {
        let base = self.signal_stack.load(Relaxed);
        (base != 0).then_some(libc::stack_t {
            ss_sp: base as *mut _,
            ss_flags: 0,
            ss_size: SIGNAL_STACK_BYTES,
        })
    }

    /// Ends the sampling of the calling thread, which is about to exit, and gives its record back.
    pub fn detach_current() {
        let Some(record) = Self::current() else { return };
        let key = record.key();
        record.disarm();
        record.tid.store(0, Relaxed);
        compiler_fence(SeqCst);
        Block::current().os.record.store(core::ptr::null_mut(), Relaxed);
        compiler_fence(SeqCst);
        // SAFETY: the record is detached, so the handler no longer uses `state`.
        let state = unsafe { &*record.state.get() };
        // The thread may have been renamed since its last signal.
        if state.other_signals != 0 {
            let name = sys::thread_name();
            if name != state.announcer.name {
                announce(key, name, true);
            }
        }

        // SAFETY: a stack of the program's is put back. The record is reused only if its stack is no longer installed.
        unsafe {
            let ours = record.signal_stack.load(Relaxed);
            match sys::swap_alternate_stack(&sys::NO_ALTERNATE_STACK) {
                Ok(before) if before.ss_size != 0 && before.ss_sp as usize != ours => {
                    _ = sys::swap_alternate_stack(&before)
                }
                Ok(_) => {}
                // The thread is running on its alternate stack.
                Err(Errno(libc::EPERM))
                    if sys::alternate_stack().is_some_and(|own| own.ss_sp as usize != ours) => {}
                Err(_) => return,
            }
            record.release();
        }
    }

    /// Names the thread that will attach itself to this record at its first signal.
    ///
    /// # Safety
    ///
    /// The caller owns the record, which is unattached, and no other record names that thread.
    pub unsafe fn assign(&self, tid: u32) {
        self.tid.store(tid, Relaxed);
    }

    /// Attaches the calling thread now, if this record names it and it has not yet had a signal.
    pub fn attach_early(&'static self) {
        let tid = sys::tid();
        sys::with_signals_blocked(|| {
            if Self::current().is_none() && self.tid.load(Relaxed) == tid {
                // SAFETY: only the thread that the record names uses it, and its signals are blocked.
                unsafe { self.attach(tid == sys::pid(), 0) };
            }
        });
    }

    /// Starts, or restarts, the thread's timer. `from_birth` is for a new thread that arms itself, and spares
    /// reading its clocks.
    pub fn arm(&self, from_birth: bool) -> Result<(), Errno> {
        self.disarm();
        if sink::period_ns() == 0 {
            return Ok(());
        }
        if sink::uses_interrupter() {
            // A collector in another process has no other way to learn of a thread at once.
            if Self::current().is_some_and(|current| core::ptr::eq(current, self)) {
                announce(self.key(), sys::thread_name(), true);
            }
            return Ok(());
        }
        let tid = self.tid.load(Relaxed);
        let start = if from_birth { Clocks::default() } else { timer::read_clocks(tid)? };
        self.clocks_when_armed.store([start.raw_user, start.raw_total, start.exact]);
        self.armings.fetch_add(1, Release);
        let timer = timer::create(tid, signal_number(), self.signal_value())?;
        self.timer.store(timer.wrapping_add(1), Release);
        self.is_catching_up.store(from_birth, SeqCst);
        let started = timer::start(timer, start.raw_total);
        self.is_catching_up.store(false, SeqCst);
        started
    }

    /// Tells the collector of the calling thread, whose record this is, without asking for a perf event.
    pub fn announce_untimed(&self) {
        announce(self.key(), sys::thread_name(), false);
    }

    /// Deletes the thread's timer. A signal handler may call it.
    pub fn disarm(&self) {
        if let Some(timer) = self.timer.swap(0, AcqRel).checked_sub(1) {
            timer::delete(timer);
        }
    }

    /// Restarts the timer if no signal has come since the last call. Before Linux 6.13, one moment
    /// in which the signal is ignored stops a timer for good.
    pub fn restart_if_silent(&self) {
        if !self.was_signalled.swap(false, Relaxed)
            && let Some(timer) = self.timer.load(Acquire).checked_sub(1)
            && let Ok(now) = timer::read_clocks(self.tid.load(Relaxed))
        {
            let _ = timer::start(timer, now.raw_total);
        }
    }

    /// Marks our timers' values. It differs between two copies of the probe in one process.
    fn cookie() -> u64 {
        ((&raw const FREE as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1 << 63) >> 32 << 32
    }

    /// What a timer's or the interrupter's signals to this thread carry.
    pub fn signal_value(&self) -> u64 {
        Self::cookie() | u64::from(self.number.load(Relaxed))
    }

    /// What a request for a sample carries. No record has the number zero.
    pub(crate) fn request_value() -> u64 {
        Self::cookie()
    }

    /// The lane that the thread tries first.
    #[inline]
    pub(crate) fn preferred_lane(&self) -> u32 {
        if let Some(lane) = self.lane.load(Relaxed).checked_sub(1) {
            return lane;
        }
        let lane = sink::next_preferred_lane();
        self.lane.store(lane.wrapping_add(1), Relaxed);
        lane
    }

    /// The record whose signals carry `value`, or `None` for a signal that is not ours.
    #[inline]
    pub(crate) fn of_signal(value: u64) -> Option<&'static Self> {
        Self::numbered((value ^ Self::cookie()).try_into().ok()?)
    }

    /// Attaches the interrupted thread if need be, and returns whether the record is its own.
    ///
    /// # Safety
    ///
    /// The caller is our handler, and `context` is its own.
    #[inline]
    pub(crate) unsafe fn claim_signal(&'static self, context: &mut libc::ucontext_t) -> bool {
        if !Self::current().is_some_and(|current| core::ptr::eq(current, self)) {
            let tid = sys::tid();
            if self.tid.load(Relaxed) != tid {
                return false;
            }
            let is_main = tid == sys::pid();
            // SAFETY: only the thread that the record names uses `state`, and its handler does not nest.
            unsafe { self.become_current(is_main, 0) };
            // Returning from the handler installs `uc_stack`, and would undo a mere call of `sigaltstack`.
            if let Some(stack) = self.signal_stack() {
                if context.uc_stack.ss_size == 0 {
                    context.uc_stack = stack;
                } else if is_main && may_be_unmapped_at_exit(&context.uc_stack) {
                    // SAFETY: the stack is the record's, and the handler runs with all signals blocked.
                    unsafe { sys::leave_alternate_stack_for(&stack) };
                    context.uc_stack = stack;
                }
            }
        }
        self.was_signalled.store(true, Relaxed);
        true
    }

    /// The handler's state, made fresh if the timer was armed anew.
    ///
    /// # Safety
    ///
    /// The caller is our handler, on the attached thread, and calls this once.
    #[inline]
    #[allow(clippy::mut_from_ref)]
    pub(crate) unsafe fn handler_state(&self, now_ns: u64) -> Option<&mut HandlerState> {
        // SAFETY: the handler does not nest, and no other thread uses `state`.
        let state = unsafe { &mut *self.state.get() };
        let arming = self.armings.load(Acquire);
        if state.arming != arming {
            let [raw_user, raw_total, exact] = self.clocks_when_armed.load()?;
            let random = now_ns.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 16;
            let start = Clocks { raw_user, raw_total, exact };
            state.meter = Meter::new(sink::period_ns(), KERNEL_TICK_NS.load(Relaxed), start, random);
            state.budget = Default::default();
            state.has_declined_perf = false;
            state.perf_signals = 0;
            state.arming = arming;
        }
        Some(state)
    }

    #[inline]
    pub fn key(&self) -> ThreadKey {
        ThreadKey { tid: self.tid.load(Relaxed), serial: self.serial.load(Relaxed) }
    }
}

/// Whether the main thread's alternate stack has the size and the alignment of Rust's. Rust's `exit` unmaps that from whichever
/// thread calls it, and our next signal would then kill the process. So ours takes its place, and serves Rust's handler too.
fn may_be_unmapped_at_exit(stack: &libc::stack_t) -> bool {
    let is_rusts_size =
        [libc::SIGSTKSZ, sys::signal_frame_bytes().max(libc::SIGSTKSZ)].contains(&stack.ss_size);
    is_rusts_size && stack.ss_flags == 0 && (stack.ss_sp as usize).is_multiple_of(4096)
}

/// Tells the collector of a thread and its name. Not for the handler.
fn announce(key: ThreadKey, name: [u8; 16], wants_timer: bool) {
    let thread = event::Thread { key, time_ns: sys::now_ns(), name, wants_timer };
    sink::write_event(|writer, ring| thread.write(writer, ring));
}

/// Visits the memory of all the records that have been made, and of their signal stacks.
pub(super) fn for_each_mapping(visit: &mut impl FnMut(core::ops::Range<u64>)) {
    let mut visit = |start: usize, bytes: usize| visit(start as u64..start.saturating_add(bytes) as u64);
    for chunk in CHUNKS.iter().map(|chunk| chunk.load(Acquire)).take_while(|chunk| !chunk.is_null()) {
        visit(chunk as usize, CHUNK_BYTES);
    }
    for stack in
        (1..=RECORDS_MADE.load(Acquire)).filter_map(|number| Thread::numbered(number)?.signal_stack())
    {
        visit((stack.ss_sp as usize).wrapping_sub(GUARD_BYTES), const { SIGNAL_STACK_BYTES + GUARD_BYTES });
    }
}

/// The forking thread keeps its record, under its new id. The others' records are abandoned.
pub(crate) fn forget_parent() {
    SURVIVOR.store(Thread::current().map_or(0, |record| record.number.load(Relaxed)), Relaxed);
    if let Some(record) = Thread::current() {
        record.timer.store(0, Relaxed);
        record.tid.store(sys::tid(), Relaxed);
    }
}

/// Deletes every timer. After a fork, the ids in the parent's records could be those of the program's own timers.
pub(crate) fn disarm_all() {
    let pid = sys::pid();
    for record in Thread::all() {
        if sys::thread_exists(pid, record.key().tid) {
            record.disarm();
        }
    }
}
