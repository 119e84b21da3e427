//! Encoding updates as the records of one recording.

mod histogram;
mod modules;
mod names;
mod process;
mod recorder;
mod stacks;

pub use names::Unsymbolized;
pub use recorder::Recorder;
