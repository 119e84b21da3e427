//! The walk from leaf to root.
//!
//! `unwinder` has the loop. For each frame it gets a rule from `lookup`, has `step` apply it, and writes to `output`.
//! Runs of ordinary frames go through `fast_path`, which reuses the last walk's rules from the `trail`.
//! A `repeat` spares the walk altogether.

mod cursor;
mod fast_path;
mod lookup;
mod output;
mod repeat;
mod simulated;
mod step;
mod trail;
mod unwinder;

pub use output::Walk;
pub use repeat::Repeat;
pub use simulated::{SimulatedCpu, walk_simulated};
pub use trail::Trail;
pub use unwinder::Unwinder;
