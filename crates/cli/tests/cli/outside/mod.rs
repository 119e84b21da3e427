//! Sampling from outside: `record --pid`, `dump`, and programs that cannot host the agent.

mod attach;
mod dump;
mod events;
mod harm;
mod refusals;
mod running;
mod runtimes;
mod top;
