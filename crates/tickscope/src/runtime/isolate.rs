//! An [`Isolate`] is a unit of execution that a runtime names, and that samples are tagged with.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::Relaxed;

use tickscope_probe::{self as probe, context::signal_fence, link};

use super::thread_context::OnThisThread;
use crate::diagnostics::trace;
use crate::engine;
use crate::ids::IsolateId;
use crate::registry::Defined;

/// A unit of execution that the runtime wants a profile of, such as a VM instance, a tenant or an actor. Dropping an
/// isolate shuts it down.
///
/// Any number of threads can be inside an isolate, at once or in turn.
///
/// ```
/// let isolate = tickscope::Isolate::new("worker");
/// {
///     let _inside = isolate.enter();
///     // Samples of this thread now carry the isolate.
/// }
/// ```
#[derive(Debug)]
pub struct Isolate(Defined);

/// Leaves the isolate when dropped, and returns the thread to the isolate that it was in before. Drop guards in reverse
/// order.
#[derive(Debug)]
#[must_use = "the thread leaves the isolate when the guard is dropped"]
pub struct IsolateGuard<'a> {
    isolate: &'a Isolate,
    outer: u64,
    _thread: OnThisThread,
}

impl Isolate {
    /// Makes an isolate. Names need not be unique. Reports group isolates of one name together.
    pub fn new(name: &str) -> Self {
        let isolate = Self(Defined::new(vec![name.into()]));
        trace(format_args!("isolate '{name}' is set up"));
        engine::add_isolate(isolate.id(), name);
        isolate
    }

    /// Returns the isolate's name.
    pub fn name(&self) -> &str {
        &self.0.texts()[0]
    }

    /// Returns the isolate's id, for [`Profile::isolate`](crate::Profile::isolate).
    pub fn id(&self) -> IsolateId {
        IsolateId::from_raw(self.0.id()).unwrap_or(IsolateId::MAX)
    }

    /// Enters the isolate on this thread, until the guard is dropped. Calls can nest.
    #[inline]
    pub fn enter(&self) -> IsolateGuard<'_> {
        let id = self.0.id();
        let current = &link::context().isolate;
        record_switch(id, true);
        let outer = current.load(Relaxed);
        current.store(id, Relaxed);
        signal_fence();
        IsolateGuard { isolate: self, outer, _thread: PhantomData }
    }
}

/// Tells the agent and our own probe that this thread entered or left an isolate. A thread that the engine has not
/// found yet is registered first.
#[inline]
fn record_switch(id: u64, entered: bool) {
    if let Some(agent) = link::agent() {
        (agent.switch_isolate)(id, entered);
    }
    if !probe::switch_isolate(id, entered) {
        engine::register_thread();
        probe::switch_isolate(id, entered);
    }
}

impl Drop for IsolateGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        signal_fence();
        link::context().isolate.store(self.outer, Relaxed);
        record_switch(self.isolate.0.id(), false);
    }
}

impl Drop for Isolate {
    /// If a session has a [directory](crate::Options::directory), this writes the isolate's profile.
    fn drop(&mut self) {
        trace(format_args!("isolate '{}' shuts down", self.name()));
        for delivery in engine::remove_isolate(self.id()) {
            delivery.deliver();
        }
    }
}
