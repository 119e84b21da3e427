//! The program gets each signal once, and whoever started `record` sees it end as the program did.

use std::io::BufRead;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::time::{Duration, Instant};

use tickscope_testkit::{Sandbox, Scratch, in_parallel, signal, wait_until};

use crate::built;
use crate::endings::Waiting;

/// Each with what `tally.c` prints if that one alone has come once.
const SIGNALS: [(i32, &str); 4] = [
    (libc::SIGHUP, "1 0 0 0"),
    (libc::SIGINT, "0 1 0 0"),
    (libc::SIGUSR1, "0 0 1 0"),
    (libc::SIGTERM, "0 0 0 1"),
];

/// A recording that leads a process group of its own, as a shell's job does.
struct Job(Waiting);

impl Job {
    fn start(scratch: &Scratch, program: &str) -> Self {
        Self(Waiting::start(scratch.tickscope(&format!("record -- {program}")).process_group(0)))
    }

    fn id(&self) -> u32 {
        self.0.recorder.id()
    }

    fn signal_group(&self, number: i32) {
        // SAFETY: it takes no pointer, and the group is ours until its leader is reaped.
        assert_eq!(unsafe { libc::killpg(self.id() as i32, number) }, 0);
    }

    /// Signals are passed on in order, so any copy that `record` adds has come before the one that asks for the counts.
    fn counts(&mut self) -> String {
        signal(self.id(), libc::SIGRTMIN());
        (&mut self.0.output).lines().next().expect("the program lives").unwrap()
    }

    fn has_taken_its_signals(&self) -> bool {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        status.contains("ShdPnd:\t0000000000000000")
    }

    fn finish(self) {
        assert_eq!(self.0.let_go().status, 0);
    }
}

/// The processes of a group, less zombies.
fn members(group: u32) -> Vec<u32> {
    let member = |entry: std::fs::DirEntry| {
        let stat = std::fs::read_to_string(entry.path().join("stat")).ok()?;
        let fields = Vec::from_iter(stat.rsplit_once(") ")?.1.split(' '));
        (fields[0] != "Z" && fields[2].parse() == Ok(group))
            .then(|| entry.file_name().to_str()?.parse().ok())?
    };
    std::fs::read_dir("/proc").unwrap().flatten().filter_map(member).collect()
}

#[test]
fn a_signal_to_the_group_or_to_record_alone_arrives_once() {
    let scratch = built("tally.c");
    // A program that has left the group gets the group's signals only through `record`.
    for program in ["./tally", "./tally apart"] {
        let mut job = Job::start(&scratch, program);
        for (number, once) in SIGNALS.repeat(2) {
            job.signal_group(number);
            assert_eq!(job.counts(), once, "{program}: {number} to the group");
            signal(job.id(), number);
            assert_eq!(job.counts(), once, "{program}: {number} to record");
        }
        job.finish();
    }
}

#[test]
fn a_signal_to_record_and_then_to_the_group_arrives_once() {
    let scratch = built("tally.c");
    let mut job = Job::start(&scratch, "./tally");
    for (number, once) in SIGNALS.repeat(2) {
        wait_until("the two are sent as closely as `timeout` sends them", || {
            let began = Instant::now();
            signal(job.id(), number);
            // Otherwise the kernel would merge them.
            while !job.has_taken_its_signals() {
                std::thread::yield_now();
            }
            job.signal_group(number);
            // If this thread was held up for longer, they may rightly count as two.
            let (are_close, counts) = (began.elapsed() < Duration::from_millis(40), job.counts());
            assert!(counts == once || !are_close, "{number}: {counts}");
            are_close
        });
    }
    job.finish();
}

#[test]
fn record_finishes_the_recording_and_dies_of_the_programs_signal() {
    in_parallel();
    let scratch = crate::scratch();
    for number in [libc::SIGTERM, libc::SIGSEGV, libc::SIGKILL, libc::SIGPIPE, libc::SIGRTMIN()] {
        let mut record = scratch.tickscope("record -- sh -c");
        record.arg(format!("kill -{number} $$")).process_group(0).limited(libc::RLIMIT_CORE, 0);
        assert_eq!(record.output().unwrap().status.signal(), Some(number));
        assert_eq!(scratch.quality()["complete"], true, "{number}");
    }
    // A status that only looks like a signal's stays a status.
    assert_eq!(
        scratch.tickscope("record -- sh -c").arg("exit 143").output().unwrap().status.code(),
        Some(143)
    );
}

#[test]
fn no_helper_outlives_record() {
    in_parallel();
    let scratch = built("endings.c");
    let job = Job::start(&scratch, "./endings wait");
    let group = job.id();
    assert!(members(group).contains(&group));
    job.finish();
    assert_eq!(members(group), [0; 0]);

    let mut job = Job::start(&scratch, "./endings wait");
    let _input = job.0.recorder.stdin.take();
    job.signal_group(libc::SIGTERM);
    assert_eq!(job.0.recorder.wait().unwrap().signal(), Some(libc::SIGTERM));
    assert_eq!(members(job.id()), [0; 0]);
    assert_eq!(scratch.quality()["complete"], true);

    let job = Job::start(&scratch, "./endings wait");
    let program = job.0.so_far.truth("pid") as u32;
    signal(job.id(), libc::SIGKILL);
    wait_until("only the program is left", || members(job.id()) == [program]);
    assert!(job.0.let_go().truth("afterwards") > 0);
}
