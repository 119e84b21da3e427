//! A session as something to serve and push.

use std::sync::Arc;

use tickscope_live::{Host, Isolate, Program, Status};
use tickscope_probe::heap::NoSampling;
use tickscope_probe::sys;
use tickscope_recorder::Unsymbolized;

use super::sessions::snapshot;
use super::state::{SessionId, state};
use super::subscribers::LivingIsolate;
use crate::error::Result;
use crate::ids::IsolateId;

impl Host for SessionId {
    fn catch_up(&self) -> Status {
        if self.pid != sys::pid() {
            return Status::Forked;
        }
        match state().session(*self) {
            Ok(session) if session.is_paused() => Status::Paused,
            Ok(_) => Status::Sampling,
            Err(_) => Status::Ended,
        }
    }

    fn recent(&self) -> Option<Unsymbolized> {
        snapshot(*self).ok().map(|pending| pending.into_unsymbolized())
    }

    fn isolates(&self) -> Vec<Isolate> {
        let describe = |(id, isolate): (&IsolateId, &LivingIsolate)| Isolate {
            pid: self.pid,
            id: id.as_raw(),
            name: isolate.name.clone(),
        };
        state().isolates.iter().map(describe).collect()
    }
}

/// Like the collector thread's, this work is neither sampled nor counted as the program's.
fn own_work(work: &mut dyn FnMut()) {
    let _no_sampling = NoSampling::begin();
    state().ignore_thread(sys::tid());
    let cpu_ns = || tickscope_os::own_cpu_ns().unwrap_or(0);
    let began_ns = cpu_ns();
    work();
    state().own_cpu_ns += cpu_ns().saturating_sub(began_ns);
}

pub(crate) fn program(id: SessionId) -> Result<Arc<Program>> {
    let feed = Arc::clone(state().session(id)?.pipeline.store.feed());
    let shows_runtime = false;
    Ok(Program::new(Box::new(id), own_work, feed, crate::environment::symbol_reader(), shows_runtime))
}
