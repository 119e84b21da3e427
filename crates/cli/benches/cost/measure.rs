//! Repeating measurements, and printing their medians with their spread.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::Instant;

use tickscope_testkit::Scratch;

pub struct Bench {
    pub runs: usize,
    /// Scales the length of each run.
    pub effort: f64,
}

/// One figure from each run. Series that were taken by turns are compared run by run, which cancels a host's drift.
#[derive(Clone, Default)]
pub struct Series(pub Vec<f64>);

impl Series {
    pub fn with(&self, other: &Self, combine: impl Fn(f64, f64) -> f64) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(&own, &other)| combine(own, other)).collect())
    }

    pub fn over(&self, other: &Self) -> Self {
        self.with(other, |own, other| own / other)
    }

    pub fn less(&self, other: &Self) -> Self {
        self.with(other, |own, other| own - other)
    }

    pub fn median(&self) -> f64 {
        self.sorted()[self.0.len() / 2]
    }

    fn sorted(&self) -> Vec<f64> {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted
    }

    pub fn print(&self, what: &str, unit: &str) {
        let sorted = self.sorted();
        println!(
            "{what:72} {:10.2} {unit:6} ({:.2} to {:.2})",
            self.median(),
            sorted[0],
            sorted[sorted.len() - 1]
        );
    }
}

impl Bench {
    pub fn new(is_quick: bool) -> Self {
        if is_quick { Self { runs: 1, effort: 0.02 } } else { Self { runs: 5, effort: 1.0 } }
    }

    /// For what takes long.
    pub fn at_most(&self, runs: usize) -> Self {
        Self { runs: self.runs.min(runs), ..*self }
    }

    pub fn lengthened(&self, factor: f64) -> Self {
        Self { effort: self.effort * factor, ..*self }
    }

    pub fn scaled(&self, count: u64) -> u64 {
        (count as f64 * self.effort).ceil() as u64
    }

    /// For runs that give several figures.
    pub fn repeat<const N: usize>(&self, mut run: impl FnMut() -> [f64; N]) -> [Series; N] {
        let runs = Vec::from_iter((0..self.runs).map(|_| run()));
        std::array::from_fn(|index| Series(runs.iter().map(|run| run[index]).collect()))
    }

    pub fn by_turns<T: Copy, const N: usize>(
        &self,
        contenders: [T; N],
        mut run: impl FnMut(T) -> f64,
    ) -> [Series; N] {
        self.repeat(|| contenders.map(&mut run))
    }

    pub fn show(&self, what: &str, unit: &str, mut run: impl FnMut() -> f64) {
        let [series] = self.repeat(|| [run()]);
        series.print(what, unit);
    }

    pub fn time(&self, what: &str, count: u64, mut operation: impl FnMut()) {
        let count = self.scaled(count);
        self.show(what, "ns", || 1e9 * seconds(|| (0..count).for_each(|_| operation())) / count as f64);
    }
}

pub fn scratch() -> Scratch {
    Scratch::with(env!("CARGO_BIN_EXE_tickscope"))
}

pub fn seconds<T>(work: impl FnOnce() -> T) -> f64 {
    let began = Instant::now();
    std::hint::black_box(work());
    began.elapsed().as_secs_f64()
}

/// The number after a word.
#[track_caller]
pub fn figure(text: &str, word: &str) -> f64 {
    let number = text.split_whitespace().skip_while(|&other| other != word).nth(1);
    number.and_then(|number| number.parse().ok()).unwrap_or_else(|| panic!("no {word} in {text}"))
}

/// Keeps a command, and all that it starts, on the processor that we are allowed first.
pub fn confine(command: &mut Command) {
    // SAFETY: zeros are an empty set, the calls get its true size, and the child makes only a system call.
    unsafe {
        let [mut allowed, mut one] = std::mem::zeroed::<[libc::cpu_set_t; 2]>();
        assert_eq!(libc::sched_getaffinity(0, size_of_val(&allowed), &mut allowed), 0);
        let first = (0..libc::CPU_SETSIZE as usize).find(|&cpu| libc::CPU_ISSET(cpu, &allowed));
        libc::CPU_SET(first.expect("a processor"), &mut one);
        command.pre_exec(move || match libc::sched_setaffinity(0, size_of_val(&one), &one) {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error()),
        });
    }
}

/// The CPU time in seconds of a child and all that it waited for. `None` if it failed.
pub fn cpu_seconds(mut child: Child) -> Option<f64> {
    let so_far = || {
        // SAFETY: zeros are a valid `rusage`, and it is writable.
        let usage = unsafe {
            let mut usage = std::mem::zeroed::<libc::rusage>();
            libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
            usage
        };
        [usage.ru_utime, usage.ru_stime]
            .map(|time| time.tv_sec as f64 + time.tv_usec as f64 / 1e6)
            .iter()
            .sum::<f64>()
    };
    // A child's time is added only as it is waited for, so others may be running.
    let before = so_far();
    child.wait().expect("our own child").success().then(|| so_far() - before)
}
