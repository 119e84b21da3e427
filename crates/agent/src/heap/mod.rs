//! These hooks sample allocations. On its fast path, each subtracts its size from the thread's countdown, or checks one
//! byte of the filter of sampled blocks, and then jumps to the real function.
//!
//! `mappings.rs` hooks `mmap` and its like, and `managed/` the heaps of runtimes.

mod c;
mod managed;
mod mappings;
mod names;
mod real;
mod redirect;
mod roles;
mod sampling;

use tickscope_probe::{heap, modules};

pub use self::managed::{note_arguments, report_to_child};
pub use self::sampling::note_started;
use crate::binding::rebind;

/// Finds the allocator, and binds the hooks that cannot be exported. Call it once, from the constructor.
pub fn prepare() {
    c::resolve_once();
    modules::describe(prepare as *const () as u64, |agent| heap::hide_frames_in(agent.start..agent.end));
    redirect::hook_extras();
    for real in c::REAL.iter().chain(c::MAPPERS) {
        rebind::interpose_on_direct_lookups(real.name, real.address());
    }
}
