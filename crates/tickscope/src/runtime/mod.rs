//! A language runtime uses these modules to tell the profiler what it is doing.

pub mod class;
pub mod code;
pub mod heap;
pub mod interpreter;
pub mod isolate;
pub mod labels;
pub mod shadow;
pub mod simulator;
pub mod state;
mod thread_context;
