//! What a language runtime tells the profiler.

pub mod class;
pub mod code;
pub mod heap;
pub mod interpreter;
pub mod isolate;
pub mod labels;
pub mod registry;
pub mod shadow;
pub mod simulator;
pub mod state;

/// Keeps a guard on the thread whose context it has changed.
type OnThisThread = std::marker::PhantomData<*const ()>;
