//! The parts that all readers share. Those that are private to the crate have their tests beside them.

mod interpreter;
mod prefetch;
#[path = "../support/random.rs"]
mod random;
mod text;
