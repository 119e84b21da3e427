//! Every change to generated code goes through a [`CodeChange`], so that observers hear of changes in their true order.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, MutexGuard, Once};

use tickscope_recorder::catalog::{Catalog, PlacedCode};
use tickscope_text::say;

use super::event::CodeEvent;
use super::log::CodeLog;
use super::running::{ARE_ANY, IS_NOTIFYING, Running, lock_list, write_error};
use crate::locked::Locked;
use crate::registry;

/// The sole right to change generated code. Dropping it unlocks the catalog, and then notifies the observers.
pub(crate) struct CodeChange {
    catalog: Option<Locked<'static, Catalog>>,
    /// The list is locked only if there may be observers.
    observers: Option<MutexGuard<'static, Vec<Running>>>,
    events: Vec<QueuedEvent>,
}

struct QueuedEvent {
    placed: Arc<PlacedCode>,
    time_ns: u64,
    kind: EventKind,
}

#[derive(Clone, Copy)]
pub(crate) enum EventKind {
    Created,
    MovedFrom(u64),
    Retired,
}

fn start_logs_from_environment() {
    for log in CodeLog::from_environment() {
        match log.and_then(CodeLog::start) {
            Ok(observer) => observer.keep(),
            Err(error) => say(error),
        }
    }
}

impl CodeChange {
    #[inline]
    pub fn begin() -> Self {
        static FROM_ENVIRONMENT: Once = Once::new();
        FROM_ENVIRONMENT.call_once(start_logs_from_environment);
        let mut catalog = registry::catalog();
        let mut observers = None;
        if ARE_ANY.load(Relaxed) {
            // The list's lock comes before the catalog's.
            drop(catalog);
            observers = Some(lock_list());
            catalog = registry::catalog();
        }
        Self { catalog: Some(catalog), observers, events: Vec::new() }
    }

    #[inline]
    pub fn catalog(&mut self) -> &mut Catalog {
        self.catalog.as_mut().expect("the catalog is released only when the change is dropped")
    }

    /// Queues an event for each piece of live code at these addresses whose id passes `is_affected`.
    #[inline]
    pub fn queue_events(
        &mut self,
        addresses: Range<u64>,
        is_affected: impl Fn(u64) -> bool,
        time_ns: u64,
        kind: EventKind,
    ) {
        if self.observers.is_some()
            && let Some(catalog) = &self.catalog
        {
            for placed in catalog.code_in(addresses).filter(|placed| is_affected(placed.id)) {
                self.events.push(QueuedEvent { placed: Arc::clone(placed), time_ns, kind });
            }
        }
    }
}

impl Drop for CodeChange {
    #[inline]
    fn drop(&mut self) {
        self.catalog = None;
        let Some(observers) = &mut self.observers else { return };
        IS_NOTIFYING.set(true);
        for event in &self.events {
            let code = CodeEvent { placed: &event.placed, time_ns: event.time_ns };
            observers.retain_mut(|Running { observer, .. }| {
                let outcome = match event.kind {
                    EventKind::Created => observer.created(code),
                    EventKind::MovedFrom(from) => observer.moved(code, from),
                    EventKind::Retired => observer.retired(code),
                };
                let Err(error) = outcome else { return true };
                say(format_args!("{}; it has been stopped", write_error(error)));
                false
            });
        }
        IS_NOTIFYING.set(false);
    }
}
