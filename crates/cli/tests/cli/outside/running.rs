//! A process that a test has started, and a `record --pid` that is attached to it.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStderr, ChildStdout, Command, Stdio};

use tickscope_testkit::{Ran, Sandbox, Scratch, signal};

/// What the sampler may use.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Allowed {
    Both,
    OnlyPerf,
    OnlyPtrace,
}

impl Allowed {
    /// Only x86-64 can do without perf.
    pub fn for_stops() -> &'static [Self] {
        if cfg!(target_arch = "x86_64") { &[Self::Both, Self::OnlyPtrace] } else { &[Self::Both] }
    }

    /// It runs without root, as [`Running::attached`] does.
    pub fn tickscope(self, scratch: &Scratch, words: &str) -> Command {
        let mut command = scratch.tickscope(words);
        self.restrict(command.favoured().unprivileged());
        command
    }

    pub fn restrict(self, command: &mut Command) -> &mut Command {
        command.refusing(match self {
            Self::Both => &[],
            Self::OnlyPerf => &[libc::SYS_ptrace, libc::SYS_process_vm_readv],
            Self::OnlyPtrace => &[libc::SYS_perf_event_open],
        })
    }
}

pub struct Running {
    child: Child,
    out: BufReader<ChildStdout>,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { out: BufReader::new(child.stdout.take().unwrap()), child }
    }

    /// attached.c, once it is in `main`.
    pub fn attached(scratch: &Scratch) -> Self {
        let mut running = Self::start(scratch.command("./attached").unprivileged());
        running.tell("");
        running
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Returns what it prints before `done`.
    pub fn tell(&mut self, line: &str) -> Ran {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
        self.listen()
    }

    /// Like [`Self::tell`], for a program that prints unasked.
    pub fn listen(&mut self) -> Ran {
        let mut stdout = String::new();
        while !stdout.ends_with("done\n") {
            assert!(self.out.read_line(&mut stdout).unwrap() > 0, "it ended after {stdout}");
        }
        Ran { status: 0, stdout, stderr: String::new() }
    }

    /// Ends its input, and returns what it then prints.
    pub fn finish(&mut self) -> String {
        drop(self.child.stdin.take());
        let mut text = String::new();
        self.out.read_to_string(&mut text).unwrap();
        assert!(self.child.wait().unwrap().success());
        text
    }

    /// For each thread, the value of a line of its `status`.
    pub fn statuses(&self, key: &str) -> Vec<String> {
        let tasks = std::fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap();
        let texts = tasks.filter_map(|task| std::fs::read_to_string(task.ok()?.path().join("status")).ok());
        texts
            .map(|text| text.lines().find_map(|line| line.strip_prefix(key)).unwrap().trim().into())
            .collect()
    }

    pub fn is_traced(&self) -> bool {
        self.statuses("TracerPid:").iter().any(|tracer| tracer != "0")
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = (self.child.kill(), self.child.wait());
    }
}

pub struct Attached {
    pub child: Child,
    errors: BufReader<ChildStderr>,
    /// What it has said so far.
    pub said: String,
}

impl Attached {
    pub fn to(running: &Running, scratch: &Scratch, allowed: Allowed, options: &str) -> Self {
        Self::start(&mut allowed.tickscope(scratch, &format!("record --pid {} {options}", running.pid())))
    }

    /// Returns once it is recording.
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let (mut errors, mut said) = (BufReader::new(child.stderr.take().unwrap()), String::new());
        while !said.contains("recording process") {
            assert!(errors.read_line(&mut said).unwrap() > 0, "{said}");
        }
        Self { child, errors, said }
    }

    /// Ends it as Ctrl-C does.
    pub fn stop(self) -> String {
        signal(self.child.id(), libc::SIGINT);
        self.wait()
    }

    /// Returns all that it has said.
    pub fn wait(mut self) -> String {
        self.errors.read_to_string(&mut self.said).unwrap();
        assert!(self.child.wait().unwrap().success(), "{}", self.said);
        std::mem::take(&mut self.said)
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        _ = (self.child.kill(), self.child.wait());
    }
}
