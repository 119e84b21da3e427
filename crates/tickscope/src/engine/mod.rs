//! The process's one engine, which all sessions share, and the thread that drives it.

mod history;
mod machine;
mod store;
mod subscriber;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tickscope_probe::host::{self, PerfOpener, Roster};
use tickscope_probe::{self as probe, sys};
use tickscope_profile::collect::Update;

use self::history::History;
use self::machine::{Demand, Machine};
pub(crate) use self::store::Pending;
use self::subscriber::Subscriber;
use crate::runtime::registry;
use crate::session::Delivery;
use crate::{Engine as EngineChoice, Error, ErrorKind, IsolateId, Options, Result};

/// A program can pause and resume around each request, and stopping the timers each time would cost more than it saves.
const IDLE_BEFORE_STOPPING: Duration = Duration::from_millis(100);
/// The library's demanglers are not run here, so a small stack will do.
const COLLECTOR_STACK_BYTES: usize = 512 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SessionId {
    pid: u32,
    number: u64,
}

#[derive(Default)]
struct Engine {
    /// It outlives sessions, because threads keep their signal stacks.
    roster: Option<Roster>,
    machine: Option<Machine>,
    audience: Audience,
    collector: Option<JoinHandle<()>>,
    /// That of every collector thread so far, which is no part of the program's.
    collector_cpu_ns: u64,
    all_paused_since: Option<Instant>,
    sessions_started: u64,
    /// The living ones, with their numbers in file names.
    isolates: BTreeMap<IsolateId, (u64, String)>,
    isolates_made: u64,
}

/// Whoever the process's updates go to.
#[derive(Default)]
struct Audience {
    history: History,
    sessions: BTreeMap<u64, Subscriber>,
}

impl Audience {
    fn accept(&mut self, update: &Update<'_>) {
        if let Update::Fact(fact) = update {
            self.history.add(fact);
        }
        self.sessions.values_mut().for_each(|session| session.accept(update, &self.history));
    }
}

/// A forked child leaves its parent's engine alone, and makes its own: another thread may have held the lock.
fn engine() -> MutexGuard<'static, Engine> {
    static CURRENT: AtomicPtr<(u32, Mutex<Engine>)> = AtomicPtr::new(std::ptr::null_mut());
    let pid = sys::pid();
    loop {
        let current = CURRENT.load(Acquire);
        // SAFETY: it is null or a box that is never freed.
        if let Some((_, engine)) = unsafe { current.as_ref() }.filter(|(owner, _)| *owner == pid) {
            return engine.lock().unwrap_or_else(PoisonError::into_inner);
        }
        let _ = CURRENT.compare_exchange(
            current,
            Box::into_raw(Box::new((pid, Mutex::default()))),
            AcqRel,
            Acquire,
        );
    }
}

impl Engine {
    fn program_cpu_ns(&self) -> u64 {
        host::process_cpu_ns(sys::pid()).unwrap_or(0).saturating_sub(self.collector_cpu_ns)
    }

    /// Brings every session up to this moment.
    fn catch_up(&mut self) {
        self.machine.iter_mut().for_each(|machine| machine.catch_up(&mut self.audience));
        let cpu_ns = self.program_cpu_ns();
        self.audience.sessions.values_mut().for_each(|session| session.note_cpu(cpu_ns));
    }

    fn session(&mut self, id: SessionId) -> Result<&mut Subscriber> {
        if id.pid != sys::pid() {
            return Err(Error::new(
                ErrorKind::Forked,
                "the session belongs to the parent process; start another in the child",
            ));
        }
        self.catch_up();
        self.audience.sessions.get_mut(&id.number).ok_or_else(|| Error::invalid("the session has ended"))
    }

    /// Makes the machine what the sessions need. Paused ones count until they have all been paused for a while.
    fn reconfigure(&mut self) -> Result<()> {
        let is_idle = self.all_paused_since.is_some_and(|since| since.elapsed() >= IDLE_BEFORE_STOPPING);
        let demand =
            self.audience.sessions.values().map(Subscriber::demand).reduce(Demand::and).filter(|_| !is_idle);
        let Some(roster) =
            self.roster.as_mut().filter(|_| demand != self.machine.as_ref().map(Machine::demand))
        else {
            return Ok(());
        };
        if let Some(machine) = self.machine.take() {
            machine.stop(roster, &mut self.audience);
        }
        self.machine = demand.map(|demand| Machine::start(demand, roster)).transpose()?;
        self.audience
            .sessions
            .values_mut()
            .for_each(|session| session.source_period_ns = demand.map_or(0, |demand| demand.period_ns));
        Ok(())
    }

    fn note_pauses(&mut self) {
        let all_paused = self.audience.sessions.values().all(Subscriber::is_paused);
        self.all_paused_since = all_paused.then(|| self.all_paused_since.unwrap_or_else(Instant::now));
        self.collector.iter().for_each(|collector| collector.thread().unpark());
    }

    fn start_collector(&mut self) -> Result<()> {
        let (sender, receiver) = std::sync::mpsc::channel();
        let builder = thread::Builder::new().name("tickscope".into()).stack_size(COLLECTOR_STACK_BYTES);
        let run = move || {
            let _ = sender.send(sys::tid());
            collect();
        };
        let collector = host::with_signals_blocked(|| builder.spawn(run))
            .map_err(|error| Error::refused("start a thread", error))?;
        self.roster.iter_mut().zip(receiver.recv()).for_each(|(roster, tid)| roster.ignore(tid));
        self.collector = Some(collector);
        Ok(())
    }

    /// Returns the collector thread if it is no longer needed, to be joined once the lock is released.
    fn remove(&mut self, number: u64) -> (Option<Subscriber>, Option<JoinHandle<()>>) {
        let session = self.audience.sessions.remove(&number);
        self.note_pauses();
        // If the others' machine cannot be made now, the collector goes on trying.
        let _ = self.reconfigure();
        if !self.audience.sessions.is_empty() {
            return (session, None);
        }
        self.audience.history = History::default();
        registry::catalog().needed_from = None;
        (session, self.collector.take())
    }
}

fn collect() {
    host::sleep_precisely();
    let (mut last_cpu_ns, mut looks) = (0, 0_u64);
    loop {
        let mut guard = engine();
        let engine = &mut *guard;
        if engine.collector.as_ref().is_none_or(|collector| collector.thread().id() != thread::current().id())
        {
            return;
        }
        let _ = engine.reconfigure();
        let wait = match engine.machine.as_mut().zip(engine.roster.as_mut()) {
            Some((machine, roster)) => machine.look(roster, &mut engine.audience),
            None => Duration::from_secs(1),
        };
        looks += 1;
        if wait > Duration::from_millis(1) || looks.is_multiple_of(16) {
            let cpu_ns = sys::clock_ns(libc::CLOCK_THREAD_CPUTIME_ID).unwrap_or(last_cpu_ns);
            engine.collector_cpu_ns += cpu_ns - std::mem::replace(&mut last_cpu_ns, cpu_ns);
        }
        drop(guard);
        // Never zero, or others could not get the lock.
        thread::park_timeout(wait.max(Duration::from_micros(10)));
    }
}

fn dismiss(collector: Option<JoinHandle<()>>) {
    if let Some(collector) = collector {
        collector.thread().unpark();
        let _ = collector.join();
    }
}

pub(crate) fn start(options: Options) -> Result<SessionId> {
    let perf_refusal = match options.engine {
        EngineChoice::Auto | EngineChoice::Perf => PerfOpener::check_allowed().err(),
        _ => None,
    };
    if let Some(error) = perf_refusal.as_ref().filter(|_| options.engine == EngineChoice::Perf) {
        let message = format!(
            "perf_event_open is refused ({error}); leave the engine on auto to fall back to CPU timers"
        );
        return Err(Error::new(ErrorKind::Refused, message));
    }
    // These can take the loader's lock, so they come before ours.
    host::install_once().map_err(|error| Error::refused("install the signal handler", error))?;
    drop(registry::catalog());

    let mut engine = engine();
    if engine.roster.is_none() {
        // SAFETY: this is the process's one engine, and a forked child never touches its parent's.
        engine.roster = Some(
            unsafe { Roster::new() }.map_err(|error| Error::refused("install the signal handler", error))?,
        );
    }
    engine.catch_up();
    engine.sessions_started += 1;
    let id = SessionId { pid: sys::pid(), number: engine.sessions_started };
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
    engine.session(id)?.set_paused(paused);
    engine.note_pauses();
    engine.reconfigure()
}

pub(crate) fn snapshot(id: SessionId) -> Result<Pending> {
    let mut engine = engine();
    engine.session(id)?;
    let Audience { history, sessions } = &mut engine.audience;
    sessions
        .get_mut(&id.number)
        .map(|session| session.snapshot(history))
        .ok_or_else(|| Error::invalid("the session has ended"))
}

pub(crate) fn clear(id: SessionId) -> Result<()> {
    let mut engine = engine();
    engine.session(id)?;
    let Audience { history, sessions } = &mut engine.audience;
    sessions.get_mut(&id.number).into_iter().for_each(|session| session.clear(history));
    Ok(())
}

/// Returns the whole profile if it is wanted or has a destination, and those of the isolates that are still alive.
pub(crate) fn stop(id: SessionId, wants_profile: bool) -> Result<(Option<Pending>, Options, Vec<Delivery>)> {
    let mut guard = engine();
    guard.session(id)?;
    let engine = &mut *guard;
    let Audience { history, sessions } = &mut engine.audience;
    let session = sessions.get_mut(&id.number).ok_or_else(|| Error::invalid("the session has ended"))?;
    let options = session.options.clone();
    let whole = (wants_profile || options.destination.is_some()).then(|| session.snapshot(history));
    let deliver = |(&isolate, named): (&IsolateId, &(u64, String))| {
        session.remove_isolate(isolate, || isolate_stem(named), history)
    };
    let deliveries = engine.isolates.iter().filter_map(deliver).collect();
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
    if let Some((machine, roster)) = engine.machine.as_mut().zip(engine.roster.as_mut()) {
        machine.add_this_thread(roster);
    }
}

pub(crate) fn add_isolate(id: IsolateId, name: &str) {
    let engine = &mut *engine();
    engine.isolates_made += 1;
    engine.isolates.insert(id, (engine.isolates_made, name.into()));
    engine.audience.sessions.values_mut().for_each(|session| session.add_isolate(id));
}

pub(crate) fn remove_isolate(id: IsolateId) -> Vec<Delivery> {
    let engine = &mut *engine();
    let Some(named) = engine.isolates.remove(&id) else { return Vec::new() };
    if engine.audience.sessions.values().any(|session| session.options.destination.is_some()) {
        engine.catch_up();
    }
    let Audience { history, sessions } = &mut engine.audience;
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
    format!("{}-{}", for_file_name(&store::process_name()), sys::pid())
}

fn isolate_stem((number, name): &(u64, String)) -> String {
    format!("{}-{}-{number}", process_stem(), for_file_name(name))
}
