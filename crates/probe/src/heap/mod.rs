//! Sampling allocations. Everything here may be called from an allocator, and so from anywhere.
//!
//! The fast paths are a countdown of bytes for each thread, and one byte of a filter for each free. Behind them are
//! up to two [`Store`]s: this copy's own and, in a program that runs under `tickscope record`, the agent's.

mod chunks;
pub(crate) mod countdown;
mod events;
mod filter;
mod gaps;
mod hooks;
mod interval;
pub mod managed;
mod no_sampling;
pub(crate) mod own_store;
pub(crate) mod store;

pub use countdown::Countdown;
pub use events::hide_frames_in;
pub use filter::may_be_sampled;
#[allow(unused_imports, reason = "only Linux forks")]
pub(crate) use hooks::forget_parent;
pub use hooks::{
    Sampled, TakenBlock, agent_activity, countdown, for_each_sampled, freed, note_object, record,
    set_interval, stop_sampling,
};
pub use no_sampling::NoSampling;
pub use own_store::{activity, blocks, interval, open_in_arena, open_private};
pub use store::{COLLECTED, MANAGED, NATIVE, RUST, Store};
