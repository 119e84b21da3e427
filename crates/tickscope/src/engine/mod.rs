//! The process's one engine, which all sessions share, and the thread that drives it.

#[cfg(any(feature = "serve", feature = "push"))]
pub(crate) mod live;
mod machine;
mod store;
mod subscriber;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use tickscope_collector::PeriodicTimer;
use tickscope_os as os;
use tickscope_os::{Helper, PerfOpener, ThreadList};
use tickscope_probe::heap::{self, Quiet};
use tickscope_probe::{self as probe, modules, sys};
use tickscope_recorder::{History, Update};

use self::machine::{Demand, Machine};
pub(crate) use self::store::Pending;
use self::subscriber::Subscriber;
use crate::error::{Error, ErrorKind, Result};
use crate::ids::IsolateId;
use crate::locked::{self, Locked};
use crate::options::{Engine as EngineChoice, Options};
use crate::runtime::registry;
use crate::session::Delivery;

/// A program can pause and resume around each request, and stopping the timers each time would cost more than it saves.
const IDLE_BEFORE_STOPPING: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SessionId {
    pid: u32,
    number: u64,
}

#[derive(Default)]
struct Engine {
    /// It outlives sessions, because threads keep their signal stacks.
    thread_list: Option<ThreadList>,
    machine: Option<Machine>,
    audience: Subscribers,
    collector: Option<Helper>,
    /// That of every collector thread so far, which is no part of the program's.
    collector_cpu_ns: u64,
    all_paused_since: Option<Instant>,
    /// That at which allocations are being sampled.
    heap_interval: u64,
    sessions_started: u64,
    /// The living ones, with their numbers in file names.
    isolates: BTreeMap<IsolateId, (u64, String)>,
    isolates_made: u64,
}

/// Whoever the process's updates go to.
#[derive(Default)]
struct Subscribers {
    history: History,
    sessions: BTreeMap<u64, Subscriber>,
}

impl Subscribers {
    fn accept(&mut self, update: &Update<'_>) {
        if let Update::Fact(fact) = update {
            self.history.add(fact);
        }
        self.sessions.values_mut().for_each(|session| session.accept(update, &self.history));
    }
}

struct Shared {
    pid: u32,
    engine: Mutex<Engine>,
    /// The collector waits on it between looks.
    changed: Condvar,
}

/// A forked child leaves its parent's engine alone, and makes its own: another thread may have held the lock.
fn shared() -> &'static Shared {
    static CURRENT: AtomicPtr<Shared> = AtomicPtr::new(std::ptr::null_mut());
    let pid = sys::pid();
    loop {
        let current = CURRENT.load(Acquire);
        // SAFETY: it is null or a box that is never freed.
        if let Some(shared) = unsafe { current.as_ref() }.filter(|shared| shared.pid == pid) {
            return shared;
        }
        locked::ENGINE_LOCK.watch(is_held);
        let new = Box::new(Shared { pid, engine: Mutex::default(), changed: Condvar::new() });
        let _ = CURRENT.compare_exchange(current, Box::into_raw(new), AcqRel, Acquire);
    }
}

fn engine() -> Locked<'static, Engine> {
    Locked::new(&shared().engine)
}

fn is_held() -> bool {
    locked::is_held(&shared().engine)
}

pub(crate) fn claim_signal() -> Result<()> {
    os::claim_signal().map_err(|error| Error::refused("install the signal handler", error))
}

impl Engine {
    fn program_cpu_ns(&self) -> u64 {
        os::process_cpu_ns(sys::pid()).unwrap_or(0).saturating_sub(self.collector_cpu_ns)
    }

    /// Brings every session up to this moment.
    fn catch_up(&mut self) {
        self.machine.iter_mut().for_each(|machine| machine.catch_up(&mut self.audience));
        let cpu_ns = self.program_cpu_ns();
        self.audience.sessions.values_mut().for_each(|session| session.note_cpu(cpu_ns));
    }

    fn session(&mut self, id: SessionId) -> Result<(&mut Subscriber, &History)> {
        if id.pid != sys::pid() {
            return Err(Error::new(
                ErrorKind::Forked,
                "the session belongs to the parent process; start another in the child",
            ));
        }
        self.catch_up();
        let session = self
            .audience
            .sessions
            .get_mut(&id.number)
            .ok_or_else(|| Error::invalid("the session has ended"))?;
        Ok((session, &self.audience.history))
    }

    /// Does what the sessions need. Sampling allocations starts after the machine and stops before it.
    fn reconfigure(&mut self) -> Result<()> {
        let wanted = self.audience.sessions.values().filter_map(Subscriber::heap_demand).min();
        if wanted.is_some() {
            self.reconfigure_machine()?;
        }
        let (interval, blocks) = wanted.unwrap_or_default();
        if interval != self.heap_interval {
            if self.heap_interval == 0 {
                heap::open_private(blocks).map_err(|error| Error::refused("map memory", error))?;
            }
            heap::set_interval(interval);
            self.heap_interval = interval;
        }
        self.reconfigure_machine()
    }

    /// Makes the machine what the sessions need. Paused ones count until they have all been paused for a while.
    fn reconfigure_machine(&mut self) -> Result<()> {
        let is_idle = self.all_paused_since.is_some_and(|since| since.elapsed() >= IDLE_BEFORE_STOPPING)
            && self.heap_interval == 0;
        let demand =
            self.audience.sessions.values().map(Subscriber::demand).reduce(Demand::and).filter(|_| !is_idle);
        let Some(thread_list) =
            self.thread_list.as_mut().filter(|_| demand != self.machine.as_ref().map(Machine::demand))
        else {
            return Ok(());
        };
        if let Some(machine) = self.machine.take() {
            machine.stop(thread_list, &mut self.audience);
        }
        let started = demand.map(|demand| Machine::start(demand, thread_list)).transpose();
        if !matches!(started, Ok(Some(_))) {
            registry::catalog().needed_from = None;
        }
        self.machine = started?;
        if let Some(machine) = &mut self.machine {
            self.audience.history.thread_keys().for_each(|key| machine.target.await_end(key));
        }
        self.audience
            .sessions
            .values_mut()
            .for_each(|session| session.source_period_ns = demand.map_or(0, |demand| demand.period_ns));
        Ok(())
    }

    fn note_pauses(&mut self) {
        let all_paused = self.audience.sessions.values().all(Subscriber::is_paused);
        self.all_paused_since = all_paused.then(|| self.all_paused_since.unwrap_or_else(Instant::now));
        shared().changed.notify_all();
    }

    fn start_collector(&mut self) -> Result<()> {
        let collector = Helper::start(collect).map_err(|error| Error::refused("start a thread", error))?;
        self.thread_list.iter_mut().for_each(|thread_list| thread_list.ignore(collector.tid));
        self.collector = Some(collector);
        Ok(())
    }

    /// Returns the collector thread if it is no longer needed, to be joined once the lock is released.
    fn remove(&mut self, number: u64) -> (Option<Subscriber>, Option<Helper>) {
        let session = self.audience.sessions.remove(&number);
        self.note_pauses();
        // If the others' machine cannot be made now, the collector goes on trying.
        let _ = self.reconfigure();
        if !self.audience.sessions.is_empty() {
            return (session, None);
        }
        self.audience.history = History::default();
        (session, self.collector.take())
    }
}

fn collect() {
    os::sleep_precisely();
    let (tid, mut last_cpu_ns, mut housekeeping) = (sys::tid(), 0, PeriodicTimer::every_ms(20));
    let (lock, _quiet) = (|| shared().engine.lock().unwrap_or_else(PoisonError::into_inner), Quiet::begin());
    let (mut guard, mut exit_check) = (lock(), Some(PeriodicTimer::every_ms(250)));
    while guard.collector.as_ref().is_some_and(|collector| collector.tid == tid) {
        let state = &mut *guard;
        let _ = state.reconfigure();
        let wait = match state.machine.as_mut().zip(state.thread_list.as_mut()) {
            Some((machine, thread_list)) => machine.look(thread_list, &mut state.audience),
            None => Duration::from_secs(1),
        };
        // Never zero, or others could not get the lock.
        let wait = wait.max(Duration::from_micros(10));
        guard = os::wait(&shared().changed, &shared().engine, guard, wait);
        if housekeeping.is_due() {
            let cpu_ns = os::own_cpu_ns().unwrap_or(last_cpu_ns);
            guard.collector_cpu_ns += cpu_ns - std::mem::replace(&mut last_cpu_ns, cpu_ns);
            // It can take the loader's lock, which must come before ours.
            drop(guard);
            modules::report_unloaded();
            guard = lock();
        }
        if exit_check.as_mut().is_some_and(PeriodicTimer::is_due)
            && guard.thread_list.as_ref().is_some_and(ThreadList::only_ours_are_left)
        {
            exit_check = exit_check.filter(|_| os::exit_for_the_program().is_err());
        }
    }
}

fn dismiss(collector: Option<Helper>) {
    collector.into_iter().for_each(Helper::join);
}

pub(crate) fn start(mut options: Options) -> Result<SessionId> {
    let perf_refusal = match options.engine {
        EngineChoice::Auto | EngineChoice::Perf if options.samples_time => PerfOpener::check_allowed().err(),
        _ => None,
    };
    if let Some(error) = perf_refusal.as_ref().filter(|_| options.engine == EngineChoice::Perf) {
        let message = format!(
            "perf_event_open is refused ({error}); leave the engine on auto to fall back to CPU timers"
        );
        return Err(Error::new(ErrorKind::Refused, message));
    }
    if options.samples_time && options.engine != EngineChoice::Interrupter {
        os::check_timers_allowed().map_err(|error| Error::refused("make a CPU timer", error))?;
    }
    // These can take the loader's lock, so they come before ours.
    os::prepare_once();
    options.samples_time.then(claim_signal).transpose()?;
    modules::refresh_list();
    drop(registry::catalog());

    let mut engine = engine();
    // SAFETY: this is the process's one engine, and a forked child never touches its parent's.
    engine.thread_list.get_or_insert_with(|| unsafe { ThreadList::new() });
    engine.catch_up();
    engine.sessions_started += 1;
    let id = SessionId { pid: sys::pid(), number: engine.sessions_started };
    if engine.heap_interval != 0 {
        options.heap_blocks = heap::blocks().map(|blocks| blocks.capacity());
    }
    let mut session =
        Subscriber::new(options, perf_refusal, engine.program_cpu_ns(), &engine.audience.history);
    session.source_period_ns = engine.machine.as_ref().map_or(0, |machine| machine.demand().period_ns);
    engine.isolates.keys().for_each(|&isolate| session.add_isolate(isolate));
    engine.audience.sessions.insert(id.number, session);
    engine.note_pauses();
    let started = if engine.collector.is_none() { engine.start_collector() } else { Ok(()) }
        .and_then(|()| engine.reconfigure());
    if started.is_err() {
        let (_, collector) = engine.remove(id.number);
        drop(engine);
        dismiss(collector);
    }
    started.map(|()| id)
}

pub(crate) fn set_paused(id: SessionId, paused: bool) -> Result<()> {
    let mut engine = engine();
    engine.session(id)?.0.set_paused(paused);
    engine.note_pauses();
    engine.reconfigure()
}

pub(crate) fn snapshot(id: SessionId) -> Result<Pending> {
    engine().session(id).map(|(session, history)| session.snapshot(history))
}

pub(crate) fn live_heap(id: SessionId) -> Result<Pending> {
    let live = engine().session(id).map(|(session, history)| session.live_heap(history))?;
    live.ok_or_else(|| {
        Error::invalid("the session does not sample allocations; start it with `heap_interval`")
    })
}

pub(crate) fn clear(id: SessionId) -> Result<()> {
    engine().session(id).map(|(session, history)| session.clear(history))
}

/// Returns the whole profile if it is wanted or has a destination, and those of the isolates that are still alive.
pub(crate) fn stop(id: SessionId, wants_profile: bool) -> Result<(Option<Pending>, Options, Vec<Delivery>)> {
    if locked::are_abandoned() {
        return Err(Error::new(
            ErrorKind::Refused,
            "the process is already ending; stop the session before it exits",
        ));
    }
    let mut guard = engine();
    let engine = &mut *guard;
    let isolates = engine.isolates.clone();
    let (session, history) = engine.session(id)?;
    let options = session.options.clone();
    let whole = (wants_profile || options.destination.is_some()).then(|| session.snapshot(history));
    let deliver = |(&isolate, named): (&IsolateId, &(u64, String))| {
        session.remove_isolate(isolate, || isolate_stem(named), history)
    };
    let deliveries = isolates.iter().filter_map(deliver).collect();
    let (session, collector) = engine.remove(id.number);
    drop(guard);
    drop(session);
    dismiss(collector);
    Ok((whole, options, deliveries))
}

#[cold]
pub(crate) fn register_thread() {
    if !probe::is_sampling() {
        return;
    }
    let engine = &mut *engine();
    if let Some((machine, thread_list)) = engine.machine.as_mut().zip(engine.thread_list.as_mut()) {
        machine.add_this_thread(thread_list);
    }
}

pub(crate) fn add_isolate(id: IsolateId, name: &str) {
    if !probe::IS_SUPPORTED {
        return;
    }
    let engine = &mut *engine();
    engine.isolates_made += 1;
    engine.isolates.insert(id, (engine.isolates_made, name.into()));
    engine.audience.sessions.values_mut().for_each(|session| session.add_isolate(id));
}

pub(crate) fn remove_isolate(id: IsolateId) -> Vec<Delivery> {
    if locked::are_abandoned() {
        return Vec::new();
    }
    let engine = &mut *engine();
    let Some(named) = engine.isolates.remove(&id) else { return Vec::new() };
    if engine.audience.sessions.values().any(|session| session.options.destination.is_some()) {
        engine.catch_up();
    }
    let Subscribers { history, sessions } = &mut engine.audience;
    sessions
        .values_mut()
        .filter_map(|session| session.remove_isolate(id, || isolate_stem(&named), history))
        .collect()
}

/// A name can be any text, and must not choose the folder.
fn for_file_name(name: &str) -> String {
    let safe = name.chars().map(|character| {
        if character.is_alphanumeric() || "_-".contains(character) { character } else { '_' }
    });
    safe.scan(0, |bytes, character| {
        *bytes += character.len_utf8();
        (*bytes <= 80).then_some(character)
    })
    .collect()
}

pub(crate) fn process_stem() -> String {
    format!("{}-{}", for_file_name(&os::process_name()), sys::pid())
}

fn isolate_stem((number, name): &(u64, String)) -> String {
    format!("{}-{}-{number}", process_stem(), for_file_name(name))
}
