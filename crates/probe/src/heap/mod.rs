//! Sampling allocations. Everything here may be called from an allocator, and so from anywhere.
//!
//! The fast paths are a countdown of bytes for each thread, and one byte of a filter for each free. Behind them are
//! up to two [`Store`]s: this copy's own and, in a program that runs under `tickscope record`, the agent's.

mod chunks;
pub(crate) mod countdown;
mod filter;
mod gaps;
mod hooks;
mod no_sampling;
pub(crate) mod own_store;
pub(crate) mod store;

pub use countdown::Countdown;
pub use filter::may_be_sampled;
pub use hooks::{
    Sampled, TakenBlock, agent_activity, countdown, for_each_sampled, freed, note_object, record,
    set_interval,
};
#[allow(unused_imports, reason = "only Linux has an agent and forks")]
pub(crate) use hooks::{forget_parent, stop_sampling};
pub use no_sampling::NoSampling;
pub use own_store::{activity, blocks, hide_frames_in, open_in_arena, open_private};
pub use store::{NATIVE, RUST, Store};
