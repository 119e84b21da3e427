//! Running the readers of `tickscope-guests` in this process.
//!
//! An interpreter that came with the program and exports its symbols is found as the agent starts, and a JVM as it
//! starts its first thread. The collector finds the others in their files, and offers them through the arena.

mod jvm;
mod lanes;
mod memory;
mod sample;
mod start;
mod thread;

use tickscope_probe::interpreters::{Hook, set_hook};
use tickscope_probe::sys;
use tickscope_wire::Invitation;

pub use self::jvm::before_thread;
pub use self::lanes::addresses;
#[cfg(feature = "heap")]
pub use self::start::{FOUND, Loaded};
use crate::sandbox::gathering;

static HOOK: Hook = Hook { is_needed: sample::is_needed, walk: sample::walk };

/// Call it before the first sample, while no other thread can.
pub fn prepare(invitation: &Invitation) {
    if !invitation.reads_interpreters {
        return;
    }
    gathering::prepare(invitation);
    memory::prepare();
    start::note_folder();
    start::detect();
    // Where address space is limited, it is the program's, unless that is known to be an interpreter.
    if start::FOUND.get().is_some() || sys::soft_limit(libc::RLIMIT_AS) == Some(libc::RLIM_INFINITY) {
        lanes::reserve(&invitation.settings);
    }
    set_hook(&HOOK);
}

/// Call it in the child of a `fork`, before that has a sink.
pub fn prepare_child(invitation: &Invitation) {
    if !addresses().is_empty() {
        lanes::reserve(&invitation.settings);
    }
}
