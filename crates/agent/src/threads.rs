//! These interposers have each thread sampled from its first instruction to its last destructor.

use core::ffi::{c_int, c_void};
use core::sync::atomic::Ordering::Relaxed;

use tickscope_probe::{self as probe, Thread, signal, sys};
use tickscope_wire::Counter;

use crate::binding::{real, rebind};
use crate::sandbox::withdrawal;
use crate::support::Once;
use crate::{arch, interpreters, signals};

/// POSIX promises four rounds of destructors. Ours asks to be called again until the third, to come after the program's.
const LAST_ROUND: usize = 3;

static EXIT_KEY: Once<libc::pthread_key_t> = Once::new();

/// Starts sampling the main thread, which is the caller.
pub fn start_main() {
    rebind::interpose_on_direct_lookups(real::pthread_create::NAME, real::pthread_create::address());
    let mut key = 0;
    // SAFETY: `key` is writable.
    if unsafe { libc::pthread_key_create(&mut key, Some(on_exit)) } == 0 {
        EXIT_KEY.set(key);
    }
    match Thread::reserve() {
        // SAFETY: the record is new, and the thread has none.
        Ok(record) => unsafe { adopt(record, true, 0, false) },
        Err(_) => probe::count(Counter::ThreadsWithoutTimer, 1),
    }
}

/// Makes `record` the calling thread's, and starts its timer.
///
/// # Safety
///
/// As for [`Thread::attach`].
unsafe fn adopt(record: &'static Thread, is_main: bool, stack_size: usize, program_blocks: bool) {
    // SAFETY: passed on to the caller.
    unsafe { record.attach(is_main, stack_size) };
    // SAFETY: `pthread_self` has no requirements.
    record.handle.store(unsafe { libc::pthread_self() } as usize, Relaxed);
    call_at_exit(1);
    signals::take_over_mask(program_blocks);
    // A main thread's clocks include whatever program ran before the `exec`.
    arm(record, !is_main);
}

/// Starts the thread's timer, or counts the thread as having none.
pub fn arm(record: &Thread, from_birth: bool) {
    // A thread that only sleeps gets no signal, at which it would be announced.
    if crate::invitation::get().is_some_and(|invitation| invitation.wall_clock) {
        record.announce_untimed();
    }
    if record.arm(from_birth).is_err() {
        probe::count(Counter::ThreadsWithoutTimer, 1);
    }
}

fn call_at_exit(round: usize) {
    if let Some(&key) = EXIT_KEY.get() {
        // SAFETY: the key is ours, and the value is only a number.
        unsafe { libc::pthread_setspecific(key, round as *const c_void) };
    }
}

extern "C" fn on_exit(round: *mut c_void) {
    if (round as usize) < LAST_ROUND {
        call_at_exit((round as usize).wrapping_add(1));
    } else if probe::is_owner_process() && withdrawal::begin_work() {
        probe::held::set_refusing(true);
        Thread::detach_current();
        withdrawal::end_work();
    }
}

/// The program's start routine. It is returned in two registers, for [`tickscope_thread_start`].
#[repr(C)]
struct Routine {
    function: usize,
    argument: usize,
}

arch::thread_start!(tickscope_thread_start, begin);

/// Runs first on a new thread, and ends the work that [`create_sampled`] began.
unsafe extern "C" fn begin(record: &'static Thread) -> Routine {
    let [function, argument, stack_size, program_blocks] =
        record.start_arguments.each_ref().map(|word| word.load(Relaxed));
    // SAFETY: the creator reserved the record for this thread, which is new.
    sys::keeping_errno(|| unsafe { adopt(record, false, stack_size, program_blocks != 0) });
    withdrawal::end_work();
    Routine { function, argument }
}

/// The stack size that was asked for, or zero if it is left to a default that may change.
unsafe fn requested_stack_size(attributes: *const libc::pthread_attr_t) -> usize {
    let (mut base, mut size) = (core::ptr::null_mut(), 0);
    if !attributes.is_null() {
        // SAFETY: the program passes initialised attributes.
        unsafe { libc::pthread_attr_getstack(attributes, &mut base, &mut size) };
    }
    size
}

/// Calls `create` with a routine and its argument that start sampling first. `create` returns zero on success.
unsafe fn create_sampled(
    attributes: *const libc::pthread_attr_t,
    routine: usize,
    argument: *mut c_void,
    create: impl FnOnce(usize, *mut c_void) -> c_int,
) -> c_int {
    if !probe::is_sampling() || !probe::is_owner_process() || !withdrawal::begin_work() {
        return create(routine, argument);
    }
    // SAFETY: the program means a thread to run it.
    unsafe { interpreters::before_thread(routine) };
    let Ok(record) = Thread::reserve() else {
        probe::count(Counter::ThreadsWithoutTimer, 1);
        withdrawal::end_work();
        return create(routine, argument);
    };
    // SAFETY: passed on to the caller.
    let stack_size = unsafe { requested_stack_size(attributes) };
    let message = [routine, argument as usize, stack_size, signal::program_blocks().into()];
    for (word, value) in record.start_arguments.iter().zip(message) {
        word.store(value, Relaxed);
    }
    // Until the thread has read its arguments, only its real mask keeps the signal from the program's handler.
    let status = signals::with_programs_mask(|| {
        create(tickscope_thread_start as *const () as usize, core::ptr::from_ref(record).cast_mut().cast())
    });
    if status != 0 {
        // SAFETY: no thread was made, so the record is still ours alone.
        unsafe { record.release() };
        withdrawal::end_work();
    }
    status
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn pthread_create(
    thread: *mut libc::pthread_t,
    attributes: *const libc::pthread_attr_t,
    routine: usize,
    argument: *mut c_void,
) -> c_int {
    // SAFETY: the program's arguments are passed on, with a routine that goes on to its own.
    unsafe {
        create_sampled(attributes, routine, argument, |routine, argument| {
            real::pthread_create(thread, attributes, routine, argument)
        })
    }
}

/// glibc's `thrd_create` does not go through `pthread_create`'s symbol.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn thrd_create(
    thread: *mut libc::pthread_t,
    routine: usize,
    argument: *mut c_void,
) -> c_int {
    // SAFETY: as for `pthread_create`.
    unsafe {
        create_sampled(core::ptr::null(), routine, argument, |routine, argument| {
            real::thrd_create(thread, routine, argument)
        })
    }
}
