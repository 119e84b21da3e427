//! Telling the sessions of isolates that begin and shut down.

use super::delivery::Delivery;
use super::state::state;
use super::subscribers::LivingIsolate;
use crate::ids::IsolateId;
use crate::locked;

pub(crate) fn add_isolate(id: IsolateId, name: &str) {
    if !tickscope_probe::IS_SUPPORTED {
        return;
    }
    let state = &mut *state();
    state.isolates_made += 1;
    state.isolates.insert(id, LivingIsolate { name: name.into(), number: state.isolates_made });
    for session in state.subscribers.sessions.values_mut() {
        session.pipeline.store.add_isolate(id.as_raw());
    }
}

/// Returns the isolate's profile for each session that has a destination.
pub(crate) fn remove_isolate(id: IsolateId) -> Vec<Delivery> {
    if locked::are_abandoned() {
        return Vec::new();
    }
    let state = &mut *state();
    let Some(isolate) = state.isolates.remove(&id) else { return Vec::new() };
    if state.subscribers.sessions.values().any(|session| session.options.destination.is_some()) {
        state.catch_up();
    }
    state
        .subscribers
        .sessions
        .values_mut()
        .filter_map(|session| session.remove_isolate(id, &isolate))
        .collect()
}
