//! Turning an engine's updates into recordings.
//!
//! `record`, `import` and the library all send their [`Update`]s through a [`Pipeline`]:
//!
//! ```text
//! update ─► Filter ─┬─► Store: a FileStore or a MemoryStore ─► Recorder ─► .tks
//!                   └─► Feed: running processes and their live blocks ─► recordings that begin later
//! ```
//!
//! Internal to Tickscope, with no stable API. What a profiled process says is untrusted.

#![forbid(unsafe_code)]

mod allocation;
pub mod catalog;
mod encoding;
mod feed;
mod file;
mod filter;
mod history;
pub mod memory;
mod pipeline;
mod start;
mod stored;
mod symbolizer;
mod sync;
mod timer;
mod update;

pub use allocation::Allocation;
pub use encoding::{Recorder, Unsymbolized};
pub use feed::{Feed, HeapState, Tap};
pub use file::FileStore;
pub use filter::Filter;
pub use history::History;
pub use pipeline::{Pipeline, Store};
pub use start::{start_record, unix_time_ns};
pub use sync::lock;
pub use timer::PeriodicTimer;
pub use update::{InterpreterInfo, Metadata, ProcessId, SampleHeader, Subscriber, Update};
