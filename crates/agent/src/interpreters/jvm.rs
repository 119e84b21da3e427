//! Finding a JVM as it starts, and setting the one flag that we need in it.
//!
//! Launchers and hosts load HotSpot with `dlopen`, which the agent does not wrap. But HotSpot starts its first thread after
//! it has read its options, and before it runs or compiles any Java. So each new thread's routine is looked up, without the
//! loader's lock, to see whether it is a JVM's.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use tickscope_guests::{HotSpot, Interpreter, Language};
use tickscope_probe::modules::Library;
use tickscope_probe::{self as probe, sys};
use tickscope_wire::{Counter, Invitation};

use super::lanes;
use super::start::Loaded;
use crate::invitation;
use crate::support::Once;

/// A process can only ever create one JVM, and cannot unload it.
pub static FOUND: Once<Interpreter> = Once::new();

/// Most programs start all their threads with the same routine.
static LAST_ROUTINE: AtomicUsize = AtomicUsize::new(0);

/// # Safety
///
/// A new thread is about to run `routine`, so the library that holds it stays loaded.
pub unsafe fn before_thread(routine: usize) {
    if FOUND.get().is_some() || LAST_ROUTINE.swap(routine, Relaxed) == routine {
        return;
    }
    let Some(invitation) = invitation::get().filter(|invitation| invitation.reads_interpreters) else {
        return;
    };
    sys::keeping_errno(|| {
        // SAFETY: passed on to the caller.
        if let Some(library) = unsafe { Library::running(routine) }
            && library.definition(c"JNI_CreateJavaVM").is_some()
        {
            adopt(library, invitation);
        }
    });
}

/// It is not inlined, so that other programs' threads need no stack for it.
#[cold]
#[inline(never)]
fn adopt(library: Library<'_>, invitation: &Invitation) {
    Interpreter::detect(&Loaded(library), false, |interpreter| {
        if interpreter.language != Language::HotSpot {
            return;
        }
        if interpreter.layout.is_ok() {
            if lanes::addresses().is_empty() {
                lanes::reserve_late(&invitation.settings);
            }
            set_flag(library, invitation.runtime_options);
        }
        FOUND.set(interpreter);
    });
}

/// Has the compilers note the method and line of every instruction, and not only those of calls and safepoints.
fn set_flag(library: Library<'_>, is_allowed: bool) {
    match HotSpot::debug_non_safepoints(&Loaded(library)) {
        Some(flag) if flag.is_on => {}
        Some(flag) if is_allowed && flag.is_default && is_writable(&library, flag.address as usize) => {
            // SAFETY: it is a `bool` of the JVM's in writable memory, and no compiler's thread exists yet to read it.
            unsafe { (flag.address as *mut bool).write(true) };
            probe::count(Counter::JvmFlagsSet, 1);
        }
        _ => probe::count(Counter::JvmFlagsOff, 1),
    }
}

fn is_writable(library: &Library<'_>, address: usize) -> bool {
    library.segment(libc::PT_LOAD, address).is_some_and(|segment| segment.p_flags & libc::PF_W != 0)
        && library.segment(libc::PT_GNU_RELRO, address).is_none()
}
