//! Which signal we take from the program, and the program's own action and mask for it, which are kept aside here.
//! A signal handler may call all of this but [`choose`].

use core::ffi::c_int;
use core::sync::atomic::AtomicI32;
use core::sync::atomic::Ordering::Relaxed;

use crate::block::Block;
use crate::os::go;
use crate::os::sys::{self, first_word, set_first_word};
use crate::seq_cell::SeqCell;

/// Both are ignored by default, so a stray one harms nobody after an `exec` or a reset of handlers.
pub const CHOICES: [i32; 2] = [libc::SIGURG, libc::SIGWINCH];

pub(super) static NUMBER: AtomicI32 = AtomicI32::new(0);

/// The sampling signal, or zero before the handler is installed.
#[inline]
pub fn number() -> i32 {
    NUMBER.load(Relaxed)
}

/// The sampling signal, or before there is one, the signal that this process has least use for.
///
/// Every terminal sends `SIGWINCH`, and a handler for it would make sleeps end early, so it is the second choice.
pub fn choose() -> i32 {
    match number() {
        0 if go::is_loaded() => libc::SIGWINCH,
        0 => libc::SIGURG,
        chosen => chosen,
    }
}

/// The handler, the flags, the mask and the restorer.
static PROGRAM_ACTION: SeqCell<4> = SeqCell::new();

fn load_program_action() -> [u64; 4] {
    // Writers block signals, so one that is under way is on another thread, and brief. Only a fork in
    // the middle of a write leaves it unfinished for good.
    for _ in 0..1000 {
        if let Some(words) = PROGRAM_ACTION.load() {
            return words;
        }
        sys::nap();
    }
    [0; 4]
}

/// What the program asked to happen on our signal.
pub fn program_action() -> libc::sigaction {
    let [handler, flags, mask, restorer] = load_program_action();
    // SAFETY: zeros are a valid `sigaction`, and the restorer's word came from a field of the same type.
    let mut action = unsafe {
        let sa_restorer = core::mem::transmute::<usize, Option<extern "C" fn()>>(restorer as usize);
        libc::sigaction {
            sa_sigaction: handler as usize,
            sa_flags: flags as c_int,
            sa_restorer,
            ..core::mem::zeroed()
        }
    };
    set_first_word(&mut action.sa_mask, mask);
    action
}

/// Whether the program has a handler for our signal.
pub fn program_handles() -> bool {
    ![libc::SIG_DFL, libc::SIG_IGN].contains(&program_action().sa_sigaction)
}

/// Sets where foreign signals go.
///
/// # Safety
///
/// As for `sigaction`: the handler is one that the kernel could call.
pub unsafe fn set_program_action(action: &libc::sigaction) {
    let restorer = action.sa_restorer.map_or(0, |function| function as usize as u64);
    let words = [action.sa_sigaction as u64, action.sa_flags as u64, first_word(&action.sa_mask), restorer];
    // Of two writes at once either may be the later, so the loser need not try again.
    sys::with_signals_blocked(|| PROGRAM_ACTION.store(words));
}

/// Whether the program believes that this thread blocks our signal.
pub fn program_blocks() -> bool {
    Block::current().os.program_blocks.load(Relaxed) && !go::handles_our_signal()
}

/// Whether, since the last call, a signal of ours alone has ended a wait that had unblocked it.
pub fn woke_spuriously() -> bool {
    Block::current().os.woke_spuriously.swap(false, Relaxed)
}
