//! A language runtime uses these modules to tell the profiler what it is doing.

pub mod anchors;
pub mod class;
pub mod code;
pub mod frames;
pub mod heap;
pub mod interpreter;
pub mod isolate;
pub mod label_scope;
pub mod labels;
pub mod marks;
pub mod shadow;
pub mod simulator;
pub mod state;
mod thread_context;
