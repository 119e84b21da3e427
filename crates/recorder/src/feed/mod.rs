//! The feed: what is known of the running processes, from which a recording can begin at any moment.

mod heap;
mod process;
mod taps;

pub use heap::HeapState;
pub use taps::{Feed, Tap};
