//! The process's one engine, the sessions that share it, and the thread that drives it.

mod collector_thread;
mod delivery;
mod exit;
mod isolates;
#[cfg(any(feature = "serve", feature = "push"))]
pub(crate) mod live;
mod prepare;
mod sessions;
mod state;
mod subscribers;

pub(crate) use delivery::{Delivery, process_stem};
pub(crate) use exit::Writing;
pub(crate) use isolates::{add_isolate, remove_isolate};
pub(crate) use prepare::prepare;
pub(crate) use sessions::{
    claim_signal, clear, live_heap, register_thread, set_paused, snapshot, start, stop,
};
pub(crate) use state::SessionId;
