//! Sampling from outside: `record --pid`, `dump`, and programs that cannot host the agent.

mod attach;
pub mod dump;
mod events;
mod harm;
mod refusals;
pub mod running;
mod runtimes;
mod top;
