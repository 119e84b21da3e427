//! Building and running programs for another target, and what is checked on every one.

use std::process::Command;

use tickscope_export::Format;
use tickscope_testkit::{Folded, Ran, Run, Scratch, assert_near, in_parallel};

pub const PORTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/ports");

/// Its `tickscope` is the host's, so every recording is read on another platform than made it.
pub fn scratch() -> Scratch {
    // Each test that measures time asks to be alone.
    in_parallel();
    Scratch::with(env!("CARGO_BIN_EXE_tickscope"))
}

pub fn rustc(scratch: &Scratch, target: &str, flags: &str) -> Command {
    let mut command = scratch.command(format!("{PORTS}/rust/bin/clippy-driver"));
    command.args(["--edition=2024", "--deny=warnings", "--target", target]).args(flags.split(' '));
    command
}

pub struct Port {
    pub scratch: Scratch,
    /// The start of the names of its compiler and binutils.
    tools: &'static str,
    emulator: String,
    suffix: &'static str,
}

impl Port {
    pub fn new(target: &str, tools: &'static str, emulator: String, suffix: &'static str) -> Self {
        let scratch = scratch();
        let include = concat!(env!("CARGO_MANIFEST_DIR"), "/../capi/include");
        std::os::unix::fs::symlink(include, scratch.path("include")).unwrap();
        std::os::unix::fs::symlink(format!("{PORTS}/build/{target}/ports"), scratch.path("lib")).unwrap();
        Self { scratch, tools, emulator, suffix }
    }

    pub fn alone(self) -> Self {
        Self { scratch: self.scratch.alone(), ..self }
    }

    #[track_caller]
    pub fn build(&self, source: &str, flags: &str) {
        let compiler = format!("{}{}", self.tools, if source.ends_with(".cc") { "g++" } else { "gcc" });
        self.scratch.build_by(&compiler, source, &format!("-Iinclude {flags}"));
    }

    /// A deadlock ends it with status 137.
    pub fn command(&self, line: &str) -> Command {
        let (program, words) = line.split_once(' ').unwrap_or((line, ""));
        let mut command = self.scratch.command("timeout");
        command.args(["-sKILL", "120", &self.emulator, &format!("./{program}{}", self.suffix)]);
        // qemu redirects only the paths that the guest asks for, and the host's `tickscope` has to find these too.
        command.args(words.split_whitespace()).env("LD_LIBRARY_PATH", "/usr/aarch64-linux-gnu/lib");
        command
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> Ran {
        self.command(line).succeeds()
    }

    #[track_caller]
    pub fn assert_exact_at_every_instruction(ran: &Ran) {
        assert!(
            ran.truth("wrong") == 0 && ran.truth("steps") > 3000 && ran.truth("steps_in_generated") > 50,
            "{ran:?}"
        );
    }

    #[track_caller]
    fn walkable(&self, file: &str) -> Folded {
        let folded = self.scratch.folded(file);
        if self.emulator == "wine" { folded.without_wines_dispatcher() } else { folded }
    }

    #[track_caller]
    pub fn assert_split_true(&self, ran: &Ran, tolerance: f64) {
        let folded = self.walkable("");
        let total = ["major", "medium", "minor"].map(|name| ran.truth(name)).iter().sum();
        assert_near("all", folded.through(&["worker"]), total, tolerance);
        for name in ["major", "medium", "minor"] {
            let found = folded.directly(&["worker", name, "burn"]);
            assert!(
                found.abs_diff(ran.truth(name)) as f64 <= tolerance * total as f64,
                "{name}: {ran:?} in\n{folded}"
            );
        }
        assert!(
            folded.directly(&["worker", "burn"]) + folded.through(&["[incomplete]", "worker"]) == 0,
            "{folded}"
        );
    }

    #[track_caller]
    pub fn assert_annotated_as_objdump_has_it(&self, flags: &str) {
        let line = format!(
            "{}objdump --disassemble=major --no-show-raw-insn {flags} split{}",
            self.tools, self.suffix
        );
        let theirs = self.scratch.shell_words(&line).stdout;
        let mnemonic = |text: &str| text.split_whitespace().next().unwrap().to_owned();
        let theirs =
            Vec::from_iter(theirs.lines().filter_map(|line| Some(mnemonic(line.split_once(":\t")?.1))));
        let major = self.scratch.versions("major").remove(0);
        let instructions = major["instructions"].as_array().unwrap();
        let ours = Vec::from_iter(
            instructions.iter().map(|instruction| mnemonic(instruction["text"].as_str().unwrap())),
        );
        assert!(ours.len() > 3 && theirs.starts_with(&ours), "{ours:?} for {theirs:?}");
        let call = instructions.iter().find(|instruction| instruction["call_ticks"] != 0).unwrap();
        assert!(
            call["target"] == "burn" && call["source"][0]["file"].as_str().unwrap().ends_with("split.c"),
            "{call}"
        );
        assert!(!self.scratch.versions("burn")[0]["loops"].as_array().unwrap().is_empty());
    }

    /// Its own `tickscope` has to say of a recording just what the host's does.
    #[track_caller]
    pub fn assert_read_alike(&self, function: &str) {
        let exports = Format::ALL.map(|format| format!("export -f {} -o out", format.name()));
        for words in exports {
            self.scratch.tickscope(&words).succeeds();
            let hosts = self.scratch.read("out");
            std::fs::remove_file(self.scratch.path("out")).unwrap();
            self.run(&format!("lib/tickscope {words}"));
            assert!(self.scratch.read("out") == hosts, "{words}");
        }
        for words in
            ["report --tree", &format!("annotate --json {function}"), "diff tickscope.tks tickscope.tks"]
        {
            assert_eq!(
                self.run(&format!("lib/tickscope {words}")).stdout,
                self.scratch.tickscope(words).succeeds().stdout
            );
        }
    }

    #[track_caller]
    pub fn assert_reads_the_hosts_recordings(&self) {
        self.scratch.build("split.c", "-o host-split");
        self.scratch.record("-- ./host-split 1 0.2");
        self.assert_read_alike("burn");
    }

    /// Of `embedding.c`.
    #[track_caller]
    pub fn assert_runtime_is_all_there(&self, file: &str, ran: &Ran, tolerance: f64) {
        let folded = self.walkable(file);
        for (name, path) in [
            ("early", &["run_for", "early"][..]),
            ("late", &["run_for", "late"]),
            ("script", &["main", "interpret", "script", "stub", "native_helper"]),
            ("walked", &["on_fiber", "walked"]),
            ("sweep", &["[not walked]", "sweep"]),
        ] {
            assert_near(name, folded.through(path), ran.truth(name), tolerance);
        }
        assert_eq!(folded.through(&["[incomplete]"]), 0, "{folded}");
        let total = |words: &str| self.scratch.folded(&format!("{file} {words}")).total();
        assert_near("an isolate", total("--isolate first"), 900_000_000, tolerance);
        assert_near("a label", total("--label tenant=acme"), ran.truth("script"), tolerance);
    }

    #[track_caller]
    pub fn assert_managed_heaps_true(&self, linked: &str) {
        self.build("objects.c", linked);
        assert_eq!(self.scratch.assert_heap_true("own.tks", &self.run("objects own.tks")), 3);
    }
}
