//! A folder in which a test builds programs and runs `tickscope` on them.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::{Arc, Mutex, OnceLock};

use serde_json::Value;

use crate::folded::Folded;
use crate::pause::Pause;
use crate::turn::Turn;

/// How far a sampled heap may be from the truth. The tests take enough samples that this is over four standard errors.
pub const SAMPLED_HEAP_TOLERANCE: f64 = 0.05;

/// The source of one of the test programs.
pub fn program(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("programs").join(name)
}

/// Flags with which a program seems to have a glibc before 2.35.
pub fn old_loader() -> String {
    format!("-rdynamic {}", program("old_loader.c").display())
}

/// A temporary folder. While it lives, the test that made it has its turn among the others: see `turn.rs`.
pub struct Scratch {
    folder: tempfile::TempDir,
    turn: Arc<Turn>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Ran {
    /// As a shell would give it.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

pub trait Run {
    fn run(&mut self) -> Ran;

    #[track_caller]
    fn succeeds(&mut self) -> Ran {
        let ran = self.run();
        assert_eq!(ran.status, 0, "{}\n{}", ran.stdout, ran.stderr);
        ran
    }
}

impl Run for Command {
    #[track_caller]
    fn run(&mut self) -> Ran {
        self.output().unwrap_or_else(|error| panic!("{self:?}: {error}")).into()
    }
}

impl From<Output> for Ran {
    fn from(Output { status, stdout, stderr }: Output) -> Self {
        let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Self {
            status: status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(-1),
            stdout,
            stderr,
        }
    }
}

impl Ran {
    /// The status and the lines, without those of truth, which have times in them, and the notes of `record`.
    pub fn behaviour(&self) -> (i32, Vec<&str>) {
        let lines = self.stdout.lines().chain(self.stderr.lines());
        (
            self.status,
            lines.filter(|line| !line.starts_with("truth ") && !line.starts_with("tickscope: ")).collect(),
        )
    }

    /// The number on the line `truth NAME NUMBER`.
    #[track_caller]
    pub fn truth(&self, name: &str) -> u64 {
        let line = self.stdout.lines().find_map(|line| line.strip_prefix(&format!("truth {name} ")));
        line.and_then(|number| number.parse().ok())
            .unwrap_or_else(|| panic!("no truth for {name} in {self:?}"))
    }

    /// The lines `truth SITE ALLOCATED_BYTES LIVE_BYTES`.
    pub fn heap_truths(&self) -> Vec<(&str, [u64; 2])> {
        let lines = self.stdout.lines().map(|line| line.split(' ').collect::<Vec<_>>());
        let parsed = lines.filter_map(|words| match words[..] {
            ["truth", site, allocated, live] => Some((site, [allocated.parse().ok()?, live.parse().ok()?])),
            _ => None,
        });
        parsed.collect()
    }

    /// The lines of stderr, without the two that `record` adds to any run where perf is refused.
    pub fn messages(&self) -> Vec<&str> {
        let notes =
            ["tickscope: perf_event_open is refused here,", "tickscope: perf_event_open was refused ("];
        self.stderr.lines().filter(|line| !notes.iter().any(|note| line.starts_with(note))).collect()
    }

    /// Checks that it failed with one line, which has this in it.
    #[track_caller]
    pub fn refused(&self, status: i32, words: &str) {
        let is_clear = matches!(self.messages()[..], [message] if message.contains(words));
        assert!(
            self.status == status && is_clear && self.stdout.is_empty(),
            "expected '{words}' from {self:?}"
        );
    }
}

impl Scratch {
    /// Any user can use the folder, and the copy of `tickscope` in it.
    pub fn with(tickscope: impl AsRef<Path>) -> Self {
        let scratch = Self::empty();
        if std::fs::hard_link(&tickscope, scratch.path("tickscope")).is_err() {
            // A copy made here could be open in another test's child just as we come to run it.
            scratch.helper("cp").arg(tickscope.as_ref()).arg("tickscope").succeeds();
        }
        scratch
    }

    pub fn empty() -> Self {
        let folder = tempfile::tempdir().expect("a temporary folder");
        std::fs::set_permissions(&folder, Permissions::from_mode(0o777)).expect("our own folder");
        Self { folder, turn: Turn::current() }
    }

    /// Waits until no other test is running, and keeps them and CI's builds waiting.
    ///
    /// When threads outnumber processors, the scheduler ties where a thread is to when the kernel ticks and when the
    /// interrupter runs. Tests of their accuracy call this, and run [ahead of other work](crate::Sandbox::favoured).
    /// So does a test that profiles its own process.
    pub fn alone(self) -> Self {
        self.turn.alone();
        self
    }

    /// Lets other tests run again, after [`Self::alone`] or a program that had the machine to itself.
    pub fn share(&self) {
        self.turn.share();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).expect("a file in our own folder");
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    /// From here on the test has the machine to itself, unless it runs [in parallel](crate::in_parallel).
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.turn.before_running_a_program();
        self.helper(program)
    }

    /// A command that is never profiled, and so may run beside other tests.
    pub(crate) fn helper(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.folder).env("XDG_CACHE_HOME", self.path("cache")).stdin(Stdio::null());
        // Some systems name a public server in every user's environment.
        command.env_remove("DEBUGINFOD_URLS");
        command
    }

    /// Words are split at spaces.
    #[track_caller]
    pub fn shell_words(&self, line: &str) -> Ran {
        let mut words = line.split_whitespace();
        self.command(words.next().expect("a program")).args(words).succeeds()
    }

    /// Builds a test program, optimised and with no frame pointers. Its warnings are the C code's lint.
    ///
    /// A source is compiled once for each set of flags, so any file that they name must be the same in every test.
    #[track_caller]
    pub fn build(&self, source: &str, flags: &str) {
        static BUILT: Mutex<BTreeMap<String, Arc<OnceLock<Vec<u8>>>>> = Mutex::new(BTreeMap::new());
        let output = named_output(flags).unwrap_or(stem(source));
        let built =
            BUILT.lock().expect("no panic under it").entry(format!("{source} {flags}")).or_default().clone();
        let bytes = built.get_or_init(|| {
            self.build_by(if source.ends_with(".cc") { "c++" } else { "cc" }, source, flags);
            self.read(output)
        });
        // A file that is written here could be open in another test's child just as we come to run it.
        self.write("built", bytes);
        self.helper("install").args(["built", output]).succeeds();
    }

    #[track_caller]
    pub fn build_by(&self, compiler: &str, source: &str, flags: &str) {
        let mut compiler = self.helper(compiler);
        compiler.args(["-O2", "-g", "-Wall", "-Wextra", "-Werror", "-pthread"]).arg(program(source));
        if named_output(flags).is_none() {
            compiler.args(["-o", stem(source)]);
        }
        compiler.args(flags.split_whitespace()).succeeds();
    }

    pub fn tickscope(&self, words: &str) -> Command {
        if words.contains("record") {
            self.turn.before_running_a_program();
        }
        let mut command = self.helper(self.path("tickscope"));
        command.args(words.split_whitespace());
        command
    }

    #[track_caller]
    pub fn record(&self, words: &str) -> Ran {
        // The interrupter's CPU times are true only with a processor to spare.
        let interrupts = words.contains("interrupter");
        let _pause = interrupts.then(Pause::begin);
        self.tickscope(&format!("record {words}")).succeeds()
    }

    #[track_caller]
    pub fn folded(&self, words: &str) -> Folded {
        Folded::parse(&self.tickscope(&format!("export --format folded {words}")).succeeds().stdout)
    }

    /// Checks that each site's own allocated and live bytes are what the program says. Returns how many sites there are.
    #[track_caller]
    pub fn assert_heap_exact(&self, ran: &Ran) -> usize {
        self.assert_heap_within("", ran, 0.0)
    }

    /// Like [`Self::assert_heap_exact`], for a sampled heap.
    #[track_caller]
    pub fn assert_heap_true(&self, words: &str, ran: &Ran) -> usize {
        self.assert_heap_within(words, ran, SAMPLED_HEAP_TOLERANCE)
    }

    #[track_caller]
    fn assert_heap_within(&self, words: &str, ran: &Ran, tolerance: f64) -> usize {
        for (index, metric) in ["alloc-bytes", "live-bytes"].into_iter().enumerate() {
            let folded = self.folded(&format!("--metric {metric} {words}"));
            for (site, truth) in ran.heap_truths() {
                let (found, truth) = (folded.at_leaf(site), truth[index]);
                assert!(
                    found.abs_diff(truth) as f64 <= tolerance * truth as f64,
                    "{metric} of {site}: {found} for {truth} in\n{folded}"
                );
            }
        }
        ran.heap_truths().len()
    }

    #[track_caller]
    pub fn report(&self, words: &str) -> Value {
        serde_json::from_str(&self.tickscope(&format!("report --json {words}")).succeeds().stdout)
            .expect("JSON")
    }

    #[track_caller]
    pub fn versions(&self, words: &str) -> Vec<Value> {
        let annotated: Value =
            serde_json::from_str(&self.tickscope(&format!("annotate --json {words}")).succeeds().stdout)
                .expect("JSON");
        annotated["versions"].as_array().expect("versions").clone()
    }

    #[track_caller]
    pub fn rows(&self, words: &str) -> Vec<Value> {
        self.report(words)["rows"].as_array().expect("rows").clone()
    }

    #[track_caller]
    pub fn quality(&self) -> Value {
        self.report("-n 1")["quality"].take()
    }
}

fn named_output(flags: &str) -> Option<&str> {
    flags.split_whitespace().skip_while(|&flag| flag != "-o").nth(1)
}

fn stem(source: &str) -> &str {
    source.rsplit_once('.').expect("a source file").0
}
