//! What `--heap` reads of a process from outside: its resident set, and Go's samples of its heap.

mod account;
mod go;

use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};

use tickscope_os::process_cpu_ns;
use tickscope_probe::sys;
use tickscope_recorder::{Metadata, Subscriber, Update};

use self::account::{Question, Reading};
use self::go::GoReader;
use crate::inside::intake::Target;

const LEAST_PAUSE_NS: u64 = 25_000_000;

/// The time from one reading to the next. The kernel walks every page table for one, so its cost is held to a fiftieth of
/// the time at first, and to a five-hundredth once the process is old enough for that to lose little.
fn pause_ns(age_ns: u64, cost_ns: u64) -> u64 {
    let wanted_ns = (age_ns / 32).clamp(LEAST_PAUSE_NS, 1_000_000_000);
    (age_ns / 4).clamp(50 * cost_ns, 500 * cost_ns).max(wanted_ns)
}

type Job = (Question, Sender<Option<Reading>>);

/// What is kept for all processes together.
pub struct MemoryReader {
    heap_interval: u64,
    /// Whether Go's sampler may be switched on.
    may_set_options: bool,
    /// A reading of a large process takes longer than the rings can wait, so a thread does them.
    jobs: Option<Sender<Job>>,
}

/// What is kept for each process.
#[derive(Default)]
pub struct Watch {
    pub is_forked: bool,
    began_ns: u64,
    due_ns: u64,
    /// Its CPU clock at the last reading. A process that has not run since is not read again.
    cpu_ns: Option<u64>,
    awaited: Option<Receiver<Option<Reading>>>,
    has_met_go: bool,
    go: Option<GoReader>,
}

impl MemoryReader {
    pub fn new(heap_interval: u64, may_set_options: bool) -> Self {
        Self { heap_interval, may_set_options, jobs: None }
    }

    /// Call it after each drain of the process's arena.
    pub(in crate::inside) fn poll(
        &mut self,
        pid: u32,
        watch: &mut Watch,
        target: &mut Target,
        subscriber: &mut dyn Subscriber,
    ) {
        let (id, now_ns) = (target.id, sys::now_ns());
        let accept = &mut |update: Update<'_>| subscriber.accept(id, &update);
        if watch.began_ns == 0 {
            (watch.began_ns, watch.due_ns) = (now_ns, now_ns + LEAST_PAUSE_NS);
            if target.outside.is_some() {
                let refusal = "the program cannot host the agent".into();
                accept(Update::Metadata(Metadata::ManagedHeap { runtime: String::new(), refusal }));
            }
        }
        self.poll_go(pid, watch, target, accept);
        match watch.awaited.as_ref().map(Receiver::try_recv) {
            Some(Err(TryRecvError::Empty)) => {}
            Some(answer) => {
                watch.awaited = None;
                let age_ns = now_ns - watch.began_ns;
                watch.due_ns = now_ns + pause_ns(age_ns, 0);
                if let Ok(Some(Reading { mut resident, listed, cost_ns })) = answer {
                    watch.due_ns = resident.time_ns + pause_ns(age_ns, cost_ns);
                    target.reader.regions().keep_only(&listed, resident.time_ns, accept);
                    resident.has_inherited = watch.is_forked;
                    accept(Update::Resident(resident));
                }
            }
            None if now_ns >= watch.due_ns => watch.awaited = self.ask(pid, watch, target),
            None => {}
        }
    }

    fn ask(&mut self, pid: u32, watch: &mut Watch, target: &mut Target) -> Option<Receiver<Option<Reading>>> {
        let cpu_ns = process_cpu_ns(pid);
        if std::mem::replace(&mut watch.cpu_ns, cpu_ns) == cpu_ns {
            watch.due_ns = sys::now_ns() + LEAST_PAUSE_NS;
            return None;
        }
        let (memory, has_agent) = (target.memory()?, target.outside.is_none());
        let question = Question { pid, memory, has_agent, owners: target.reader.regions().owners() };
        let (answer, awaited) = channel();
        self.jobs.get_or_insert_with(start_thread).send((question, answer)).ok()?;
        Some(awaited)
    }

    fn poll_go(
        &self,
        pid: u32,
        watch: &mut Watch,
        target: &Target,
        accept: &mut impl FnMut(Update<'_>),
    ) -> Option<()> {
        if !watch.has_met_go {
            let go = target.interpreters.as_ref()?.go.as_ref()?;
            let reader =
                GoReader::new(pid, target.memory(), go, self.may_set_options.then_some(self.heap_interval));
            let refusal = reader.as_ref().err().copied().unwrap_or_default().into();
            accept(Update::Metadata(Metadata::ManagedHeap { runtime: go.language.name().into(), refusal }));
            (watch.has_met_go, watch.go) = (true, reader.ok());
        }
        watch.go.as_mut()?.poll(accept)
    }
}

/// If the thread cannot start, every question goes unanswered.
fn start_thread() -> Sender<Job> {
    let (jobs, queue) = channel::<Job>();
    let _ = std::thread::Builder::new().name("tickscope-pages".into()).spawn(move || {
        for (question, answer) in queue {
            let _ = answer.send(question.read());
        }
    });
    jobs
}
