//! Stopping the tracee's threads, and taking a sample at a stop.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use libc::{pid_t, user_regs_struct};
use tickscope_guests::Language;
use tickscope_unwind::{
    Followed, Follower, FollowerStep, FramePlace, FrameRegisters, ModuleList, ProcessStack, Processor,
    RuleCache, Unwinder, X86_64,
};
use tickscope_wire::event::WalkEnd;

use super::modules::Modules;
use super::options::Options;
use super::thread::StoppedThread;
use super::tracee::{self, Tracee};
use crate::support::sampler::{DEPTH_LIMIT, Sample, Sampler, StackFrame};

/// Test programs often loop for ever, so the search for a stack has to end by itself.
const SEEK_LIMIT: Duration = Duration::from_secs(30);

/// A native walk as its follower saw it.
#[derive(Default)]
pub struct NativeWalk {
    pub frames: Vec<(FramePlace, Option<FollowerStep>)>,
    pub end: WalkEnd,
}

struct WatchedFollower<'a>(&'a mut dyn Follower, &'a mut NativeWalk);

impl Follower for WatchedFollower<'_> {
    fn restart(&mut self) {
        self.1.frames.clear();
        self.0.restart();
    }

    fn follow(&mut self, frame: FramePlace) -> Option<FollowerStep> {
        let step = self.0.follow(frame);
        self.1.frames.push((frame, step));
        step
    }
}

pub struct Session<'a> {
    options: &'a Options,
    tracee: Tracee,
    pub modules: Modules,
    memory: File,
    rules: Box<RuleCache>,
    /// The thread that is stopped now, and its registers.
    stopped: (pid_t, user_regs_struct),
    /// The threads that are still to be stopped before the next pause.
    round: Vec<pid_t>,
    last_registers: HashMap<pid_t, [u64; 17]>,
}

impl<'a> Session<'a> {
    /// Starts the program, and stops it when `--after-ms` has passed.
    pub fn start(options: &'a Options) -> Result<Self, Box<dyn std::error::Error>> {
        let tracee = Tracee::start(&options.program)
            .map_err(|error| format!("cannot start {}: {error}", options.program[0]))?;
        let mut session = Self {
            options,
            modules: Modules::new(options.sees_all_symbols),
            memory: File::open(format!("/proc/{}/mem", tracee.pid))?,
            rules: Box::default(),
            stopped: (tracee.pid, tracee::registers(tracee.pid).ok_or("the program ended at once")?),
            round: Vec::new(),
            last_registers: HashMap::new(),
            tracee,
        };
        session.refresh()?;
        if !options.after.is_zero() {
            session.tracee.resume(session.stopped.0);
            let start = Instant::now();
            while start.elapsed() < options.after && session.tracee.end.is_none() {
                session.pause();
            }
            session.stop_any().ok_or("the program ended before --after-ms had passed")?;
        }
        Ok(session)
    }

    /// The memory is opened anew, because an `exec` may have replaced it.
    fn refresh(&mut self) -> io::Result<()> {
        let folder = format!("/proc/{}", self.stopped.0);
        self.memory = File::open(format!("{folder}/mem"))?;
        self.modules.refresh(&folder, &self.memory)
    }

    fn pause(&mut self) {
        std::thread::sleep(self.options.interval);
        self.tracee.serve();
    }

    fn stop_any(&mut self) -> Option<()> {
        while self.tracee.end.is_none() {
            let Some(thread) = self.round.pop() else {
                self.pause();
                self.round = self.tracee.threads(self.options.samples_waiting);
                continue;
            };
            let Some(registers) = self.tracee.stop(thread) else { continue };
            self.stopped = (thread, registers);
            // On a busy machine, a thread that is ready to run may not have run since its last sample.
            let now = self.thread().registers;
            let has_run = self.last_registers.insert(thread, now) != Some(now);
            if (has_run || self.options.samples_waiting) && self.refresh().is_ok() {
                return Some(());
            }
            self.tracee.resume(thread);
        }
        None
    }

    /// Lets the stopped thread go, and stops the next that is due. Returns `None` if the program has ended.
    pub fn next_stop(&mut self) -> Option<()> {
        self.tracee.resume(self.stopped.0);
        self.stop_any()
    }

    /// Has the stopped thread run one instruction. Returns `None` if it has ended.
    pub fn next_instruction(&mut self) -> Option<()> {
        self.stopped.1 = self.tracee.step(self.stopped.0)?;
        let was_system_call = self.stopped.1.orig_rax as i64 >= 0;
        if was_system_call { self.refresh().ok() } else { Some(()) }
    }

    /// Goes from stop to stop until the stack has a guest frame, and all that `--containing` asks for.
    pub fn seek(&mut self) -> Result<(), String> {
        let mut sampler = Sampler::new(DEPTH_LIMIT);
        let start = Instant::now();
        while !self.is_wanted(&self.sample(&mut sampler, &self.thread()).0) {
            if start.elapsed() > SEEK_LIMIT {
                return Err(format!("no sample in {SEEK_LIMIT:?} had the frames that were asked for"));
            }
            self.next_stop().ok_or("the program ended before a sample had the frames that were asked for")?;
        }
        Ok(())
    }

    pub fn is_wanted(&self, sample: &Sample) -> bool {
        let has = |text: &String| {
            sample.frames.iter().any(|frame| match frame {
                StackFrame::Native(address) => self.modules.name_at(*address).0.contains(text),
                StackFrame::Guest(..) => frame.to_string().contains(text),
            })
        };
        // Go's frames are all native ones.
        let is_go =
            self.modules.interpreters().iter().any(|interpreter| interpreter.language == Language::Go);
        (is_go || sample.frames.iter().any(StackFrame::is_guest)) && self.options.containing.iter().all(has)
    }

    pub fn thread(&self) -> StoppedThread<'_> {
        StoppedThread::new(&self.stopped.1, &self.modules, &self.memory)
    }

    pub fn sample(&self, sampler: &mut Sampler, thread: &StoppedThread<'_>) -> (Sample, NativeWalk) {
        let mut native = NativeWalk::default();
        let sample = sampler.sample(&self.modules.interpreters(), thread, |follower, words| {
            let bounds = self.modules.stack_at(thread.registers[usize::from(X86_64::SP)]);
            let unwinder = Unwinder {
                memory: &mut ProcessStack { memory: thread, bounds, signature_mask: 0 },
                modules: &mut ModuleList(&self.modules.for_unwinder()),
                guest: &mut Followed(&mut WatchedFollower(follower, &mut native)),
                cache: &self.rules,
                trail: None,
            };
            let walk = unwinder.walk(&FrameRegisters::<X86_64>::all(thread.registers), 0, words);
            native.end = walk.end;
            walk
        });
        (sample, native)
    }
}
