//! The engines, which get samples out of processes, and the one [`Driver`] that runs any of them.
//!
//! | Engine | Samples | For |
//! |---|---|---|
//! | `inside::record::PreloadedEngine` | The processes that the agent was preloaded into | `tickscope record` |
//! | `inside::record::OutsideEngine` | Any other process | `tickscope record` and `dump` |
//! | [`inside::EmbeddedEngine`] | This process | The library |
//! | `import::ImportEngine` | Whatever perf recorded | `tickscope import` |
//!
//! Internal to Tickscope, with no stable API.

#![forbid(unsafe_code)]

mod driver;
#[cfg(feature = "import")]
pub mod import;
pub mod inside;
mod kernel;

pub use driver::{Driver, Engine};
