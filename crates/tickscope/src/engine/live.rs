//! A session as something to serve and push.

use std::sync::Arc;

use tickscope_live::{Host, Isolate, Program, Status};
use tickscope_os as os;
use tickscope_probe::heap::Quiet;
use tickscope_probe::sys;
use tickscope_recorder::Unsymbolized;

use super::{SessionId, engine, snapshot};
use crate::error::Result;

impl Host for SessionId {
    fn catch_up(&self) -> Status {
        if self.pid != sys::pid() {
            return Status::Forked;
        }
        match engine().session(*self) {
            Ok((session, _)) if session.is_paused() => Status::Paused,
            Ok(_) => Status::Sampling,
            Err(_) => Status::Ended,
        }
    }

    fn recent(&self) -> Option<Unsymbolized> {
        snapshot(*self).ok().map(|pending| pending.into_unsymbolized())
    }

    fn isolates(&self) -> Vec<Isolate> {
        engine()
            .isolates
            .iter()
            .map(|(id, (_, name))| Isolate { pid: self.pid, id: id.as_raw(), name: name.clone() })
            .collect()
    }
}

/// Like the collector's, this work is neither sampled nor counted as the program's.
fn own_work(work: &mut dyn FnMut()) {
    let (_quiet, cpu_ns) = (Quiet::begin(), || os::own_cpu_ns().unwrap_or(0));
    {
        // A scan may have found the thread first.
        let engine = &mut *engine();
        engine.thread_list.iter_mut().for_each(|thread_list| thread_list.ignore(sys::tid()));
        engine.machine.iter_mut().for_each(|machine| machine.target.stop_interrupting(sys::tid()));
    }
    let began_ns = cpu_ns();
    work();
    engine().collector_cpu_ns += cpu_ns().saturating_sub(began_ns);
}

pub(crate) fn program(id: SessionId) -> Result<Arc<Program>> {
    let feed = engine().session(id).map(|(session, history)| {
        let feed = session.feed.take().unwrap_or_else(|| session.new_feed(history));
        Arc::clone(&session.feed.insert(feed).0)
    })?;
    Ok(Program::new(Box::new(id), own_work, feed, crate::environment::symbol_reader()))
}
