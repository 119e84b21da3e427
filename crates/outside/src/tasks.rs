//! Sampling the tasks that are on no thread: suspended coroutines and parked goroutines.
//!
//! Each round lists them all, which is cheap, and cuts the list into equal parts. One task at random weighs for each part.

use std::hash::{BuildHasher, RandomState};

use tickscope_guests::{Language, SuspendedTask};
use tickscope_probe::sys;
use tickscope_unwind::{Host, Processor, Registers};
use tickscope_wire::LockKind;
use tickscope_wire::event::{GuestThreadName, Sample, Source, ThreadKey, WallTime};

use crate::memory::Moment;
use crate::process::Reads;
use crate::sampler::{Purpose, Sampler};

/// A round reads tasks for about this long, or for as long as listing them took.
const READING_NS: u64 = 2_000_000;
/// Reading a few tasks all at once, though less often, is more exact than choosing among them.
const MIN_READ: u64 = 64;
const MAX_CARRIED_NS: u64 = 500_000_000;
const DUMP_NS: u64 = 400_000_000;
/// How many threads are asked for the list in one round, if the last that had it has none.
const MAX_GUIDES: usize = 4;
/// A task that runs during its reading is read again, so many times in all.
const TRIES: usize = 2;

/// The tasks of one process, with the thread and the runtime through which they are read.
struct TaskList {
    guide: Moment<'static>,
    language: Language,
    handles: Vec<u64>,
}

impl Sampler {
    pub fn sample_tasks(&mut self, now_ns: u64) {
        if self.options.wall_clock
            && self.options.reads_interpreters
            && (self.options.tasks || self.options.locks)
        {
            for pid in Vec::from_iter(self.processes.keys().copied()) {
                self.sample_tasks_of(pid, now_ns);
            }
        }
    }

    fn sample_tasks_of(&mut self, pid: u32, now_ns: u64) -> Option<()> {
        let list = self.list_tasks(pid, now_ns);
        let (listed_ns, rounds) = (sys::now_ns(), &mut self.processes.get_mut(&pid)?.tasks);
        // A list that changed under the reading leaves its time to the next, but not for long.
        if list.is_none() && rounds.has_had_list && now_ns - rounds.seen_ns < MAX_CARRIED_NS {
            return None;
        }
        let last_ns = std::mem::replace(&mut rounds.seen_ns, now_ns);
        rounds.has_had_list = list.is_some();
        let list = list.filter(|list| last_ns != 0 && !list.handles.is_empty())?;
        let count = list.handles.len() as u64;
        let affordable = READING_NS.max(listed_ns - now_ns).checked_div(rounds.cost_ns).unwrap_or(0);
        let chosen = affordable.max(MIN_READ).min(count);
        let (random, weight_ns) = (RandomState::new(), (now_ns - last_ns) * count / chosen);
        for index in 0..chosen {
            let handle = list.handles[((random.hash_one(index) % count + index * count) / chosen) as usize];
            self.sample_task(&list, handle, 0, weight_ns);
            // Neither a stopped thread nor perf's rings can wait for all of them.
            if self.options.samples_running() {
                self.take_stops();
                self.drain_perf();
            }
        }
        self.processes.get_mut(&pid)?.tasks.cost_ns = (sys::now_ns() - listed_ns) / chosen;
        Some(())
    }

    /// Each task is written as a thread of its own.
    pub fn dump_tasks(&mut self) -> Option<()> {
        let (began_ns, pid) = (sys::now_ns(), *self.processes.keys().next()?);
        let list = (0..TRIES).find_map(|_| self.list_tasks(pid, began_ns))?;
        for (done, &handle) in list.handles.iter().enumerate() {
            if sys::now_ns() > began_ns + DUMP_NS {
                self.warn(format!("only {done} of about {} tasks were looked at", list.handles.len()));
                break;
            }
            self.sample_task(&list, handle, done as u32 + 1, 1);
        }
        Some(())
    }

    fn list_tasks(&mut self, pid: u32, now_ns: u64) -> Option<TaskList> {
        let (wants_all, guide) = (self.options.tasks, self.processes.get(&pid)?.tasks.guide);
        let others = self.threads.values().filter(|thread| thread.task.pid == pid && thread.task.tid != pid);
        let others = Vec::from_iter(others.map(|thread| thread.task.tid).take(MAX_GUIDES));
        for tid in [guide, pid].into_iter().chain(others) {
            // A dump has sampled all its threads by now.
            let is_wanted = self.is_sampled(tid, now_ns) || self.options.purpose == Purpose::Dump;
            let Some((thread, process)) = self.parts(tid).filter(|_| is_wanted) else { continue };
            // A loop that never sleeps has given us no walk.
            if wants_all && process.runtime().is_none() {
                process.search(thread.task, true);
            }
            process.runtime()?;
            let guide = Moment::of(thread.task, Registers::default(), thread.find_thread_pointer());
            let list = process.ask(guide, Reads::Live, |language, target| {
                // A goroutine that waits for a lock leaves its thread.
                if !wants_all && language != Language::Go {
                    return None;
                }
                let mut handles = Vec::new();
                language.reader().list_tasks(target, &mut |handle| handles.push(handle))?;
                Some(TaskList { guide, language, handles })
            });
            if list.is_some() {
                process.tasks.guide = tid;
                return list;
            }
        }
        None
    }

    fn find_task(&mut self, list: &TaskList, handle: u64) -> Option<SuspendedTask> {
        self.processes.get_mut(&list.guide.task.pid)?.ask(list.guide, Reads::Cached, |language, target| {
            if language == list.language { language.reader().suspended_task(target, handle) } else { None }
        })
    }

    /// Tasks have the thread id 0, and `serial` tells them apart.
    fn sample_task(&mut self, list: &TaskList, handle: u64, serial: u32, weight_ns: u64) -> Option<()> {
        let (tid, key) = (list.guide.task.tid, ThreadKey { tid: 0, serial });
        for _ in 0..TRIES {
            let found = self.find_task(list, handle)?;
            if !self.options.tasks && found.wait.kind != LockKind::GoLock {
                return None;
            }
            let mut moment = Moment { suspended_task: Some(found.address), thread_pointer: 0, ..list.guide };
            for (number, value) in
                [Host::PC, Host::SP, Host::FP].into_iter().zip(found.registers.into_iter().flatten())
            {
                moment.registers.set(number, value);
            }
            let walked = self.walk_as(key, moment)?;
            // An interpreter's reader makes sure of its own frames.
            if walked.is_broken || (found.registers.is_some() && self.find_task(list, handle) != Some(found))
            {
                continue;
            }
            let (time_ns, process) = (sys::now_ns(), self.processes.get_mut(&list.guide.task.pid)?);
            if serial != 0 || !std::mem::replace(&mut process.tasks.is_named, true) {
                let name = name_of(list.language, serial, found.id);
                let named = GuestThreadName { thread: key, name: name.as_bytes() };
                process.lane.as_mut()?.write(|writer, ring| named.write(writer, ring));
            }
            self.write_stack(
                tid,
                Sample { time_ns, thread: key, source: Source::Asleep, ..Sample::default() },
                Some(walked),
            )?;
            let event = WallTime {
                thread: key,
                time_ns,
                amount_ns: weight_ns,
                wait: found.wait,
                running_since_ns: None,
            };
            return self.write_wall_time(tid, event);
        }
        None
    }
}

fn name_of(language: Language, serial: u32, id: u64) -> String {
    match (language, serial) {
        (Language::Go, 0) => "[parked goroutines]".into(),
        (Language::Go, _) => format!("goroutine {id}"),
        (_, 0) => "[suspended tasks]".into(),
        _ => "task".into(),
    }
}
