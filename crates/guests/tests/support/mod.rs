//! What the tests share with `examples/inspect`: taking a sample, and writing, reading and replaying a snapshot of one.

pub mod format;
pub mod replay;
pub mod sampler;
pub mod snapshot;
pub mod watched;
