//! Running a command under Tickscope, under each peer, or under a handler that does nothing.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use tickscope_testkit::{Run, Scratch, needs_perf, skip, tool};

/// Each number is a rate. gperftools and the pprof crate are held to the kernel's tick, whatever is asked.
#[derive(Clone, Copy, PartialEq)]
pub enum Profiler {
    None,
    EmptyHandler(u32),
    Tickscope(u32),
    PerfFramePointers(u32),
    PerfDwarf(u32),
    Gperftools(u32),
    PprofCrate(u32),
}

static PPROF_PEER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("pprof-peer");
    let manifest = Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/pprof-peer/Cargo.toml");
    let (profile, built) = if cfg!(debug_assertions) { ("dev", "debug") } else { ("release", "release") };
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--locked", "--profile", profile, "--manifest-path"]).arg(manifest);
    cargo.arg("--target-dir").arg(&folder).succeeds();
    folder.join(built).join("libpprof_peer.so")
});

pub fn library(name: &str) -> Option<&str> {
    let ran = Command::new("true").env("LD_PRELOAD", name).run();
    if ran.stderr.is_empty() {
        Some(name)
    } else {
        skip(&format!("{name} is not installed"), "see docs/performance.md")
    }
}

/// A folder in which any of them can run, if all are installed.
pub fn prepared() -> Option<Scratch> {
    needs_perf().and(tool("perf")).and(library("libprofiler.so.0"))?;
    let scratch = crate::measure::scratch();
    scratch.build("empty_handler.c", "-shared -fPIC -o empty_handler.so");
    Some(scratch)
}

impl Profiler {
    pub fn name(self) -> String {
        let (name, rate) = match self {
            Self::None => return "no profiler".into(),
            Self::Gperftools(_) => return "gperftools".into(),
            Self::PprofCrate(_) => return "the pprof crate".into(),
            Self::EmptyHandler(rate) => ("an empty handler", rate),
            Self::Tickscope(rate) => ("Tickscope", rate),
            Self::PerfFramePointers(rate) => ("perf -g", rate),
            Self::PerfDwarf(rate) => ("perf with dwarf", rate),
        };
        format!("{name} at {} kHz", rate / 1000)
    }

    pub fn command(self, scratch: &Scratch, words: &[impl AsRef<OsStr>]) -> Command {
        let perf = |rate: u32, stacks: &str| {
            let flags = format!(
                "record -q -N -B --no-bpf-event -e task-clock:u -F {rate} --call-graph {stacks} -o perf.data --"
            );
            let mut command = scratch.command("perf");
            command.args(flags.split(' ')).env("HOME", scratch.path(""));
            command
        };
        let preloading = |library: &Path, variables: &[(&str, String)]| {
            let mut command = scratch.command("env");
            command.arg(format!("LD_PRELOAD={}", library.display())).envs(variables.iter().cloned());
            command
        };
        let mut command = match self {
            Self::None => scratch.command("env"),
            Self::EmptyHandler(rate) => {
                preloading(&scratch.path("empty_handler.so"), &[("RATE", rate.to_string())])
            }
            Self::Tickscope(rate) => scratch.tickscope(&format!("record -q --rate {rate} --")),
            Self::PerfFramePointers(rate) => perf(rate, "fp"),
            Self::PerfDwarf(rate) => perf(rate, "dwarf"),
            Self::Gperftools(rate) => {
                let variables =
                    [("CPUPROFILE", "cpu.prof".into()), ("CPUPROFILE_FREQUENCY", rate.to_string())];
                preloading(Path::new("libprofiler.so.0"), &variables)
            }
            Self::PprofCrate(rate) => preloading(&PPROF_PEER, &[("RATE", rate.to_string())]),
        };
        command.args(words);
        command
    }
}
