//! Running the readers of `tickscope-guests` in this process.
//!
//! An interpreter that came with the program and exports its symbols is found as the agent starts. The collector finds
//! the others in their files, and offers them through the arena.

mod lanes;
mod memory;
mod output;
mod sample;
mod start;
mod thread;

use tickscope_probe::interpreters::{Hook, set_hook};
use tickscope_wire::Invitation;

pub use self::lanes::{for_each_mapping, forget_parent};
use crate::sandbox::gathering;

static HOOK: Hook = Hook { is_needed: sample::is_needed, walk: sample::walk };

/// Call it before the first sample, while no other thread can.
pub fn prepare(invitation: &Invitation) {
    if !invitation.reads_interpreters {
        return;
    }
    gathering::prepare(invitation);
    memory::prepare();
    start::detect();
    set_hook(&HOOK);
}
