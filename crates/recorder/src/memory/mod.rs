//! Recordings that stay in memory, as the library's do, until a profile is asked for.

mod log;
mod pending;
mod store;
mod window;

pub use pending::Pending;
pub use store::{Keep, MemoryStore};
