//! The checks that every language has to pass.
//!
//! Each language has two programs in `testkit/programs/interpreters/`. `chain.*` takes a number of seconds. `cases.*`
//! takes the name of a case, and the check that runs a case says what it has to do.

use std::path::PathBuf;
use std::process::Command;

use tickscope_testkit::{Folded, Ran, Run, Sandbox, Scratch, assert_near, program, tool};

use crate::{number, scratch};

/// One copy of an interpreter, with a folder that holds its language's programs.
pub struct Subject {
    pub scratch: Scratch,
    pub interpreter: PathBuf,
    /// What comes before the script on the interpreter's command line.
    pub options: Vec<String>,
    /// For a language whose programs are run by their classes' names, and not as scripts: that of `cases.*`.
    pub cases_class: Option<&'static str>,
    ending: &'static str,
}

/// The programs in `TEST_INTERPRETERS` whose file's name is `name`, with or without a version after it. If there are
/// none, it is the tool of that name.
pub fn versions(name: &'static str) -> Vec<PathBuf> {
    let has_name = |path: &PathBuf| {
        let version = path.file_name().and_then(|file| file.to_str()?.strip_prefix(name));
        version.is_some_and(|version| !version.starts_with(char::is_alphabetic))
    };
    let listed = std::env::var_os("TEST_INTERPRETERS").unwrap_or_default();
    let mut interpreters = Vec::from_iter(std::env::split_paths(&listed).filter(has_name));
    if interpreters.is_empty() {
        interpreters.extend(tool(name));
    }
    interpreters
}

/// Each of the [`versions`] of an interpreter. `ending` is that of the language's programs.
pub fn subjects(name: &'static str, ending: &'static str) -> impl Iterator<Item = Subject> {
    versions(name).into_iter().map(move |interpreter| {
        // A failing test shows this, and so says which version failed.
        println!("{}", interpreter.display());
        let scratch = scratch();
        for stem in ["chain", "cases"] {
            let file = format!("{stem}.{ending}");
            std::fs::copy(program(&format!("interpreters/{file}")), scratch.path(&file)).unwrap();
        }
        Subject { scratch, interpreter, options: Vec::new(), cases_class: None, ending }
    })
}

impl Subject {
    /// `words` is the script and its arguments.
    pub fn record(&self, flags: &str, words: &str) -> Command {
        let mut command = self.scratch.tickscope(&format!("record {flags} --"));
        command.arg(&self.interpreter).args(&self.options).args(words.split(' '));
        command
    }

    pub fn record_case(&self, flags: &str, case: &str) -> Command {
        let cases = self.cases_class.map_or(format!("cases.{}", self.ending), str::to_owned);
        self.record(flags, &format!("{cases} {case}"))
    }

    /// The number of the line of `cases.*` that ends with this word, in a comment.
    pub fn line_marked(&self, word: &str) -> u64 {
        let source = String::from_utf8(self.scratch.read(&format!("cases.{}", self.ending))).unwrap();
        (1..).zip(source.lines()).find(|(_, line)| line.ends_with(&format!(" {word}"))).unwrap().0
    }

    /// `chain` names outer, middle and inner as the language does. Start-up is left out by counting from `top`, the
    /// function of the script itself.
    #[track_caller]
    pub fn check_chain(&self, top: &str, chain: [&str; 3]) {
        let ran = self.record("", &format!("chain.{} 0.5", self.ending)).succeeds();
        assert!(ran.stderr.contains("the frames of"), "{ran:?}");
        let folded = self.scratch.folded("");
        let in_chain = folded.through(&[&["__libc_start_main", top], &chain[..]].concat());
        assert!(100 * in_chain >= 95 * folded.through(&[top]), "{folded}");
        folded.assert_share(in_chain, 0.7);
        assert!(self.scratch.quality()["whole_share"].as_f64().unwrap() > 0.99, "{folded}");
        assert_few_gaps(&folded);
    }

    /// The case `split` runs several callers one after another, each for at least a quarter of a second, and prints
    /// `truth CALLER NANOSECONDS` with the CPU time of each. All spend their time in `worker`, mostly on the line marked
    /// `hottest`. Each of `paths` leads from one caller, by its name in the output, to that function.
    #[track_caller]
    pub fn check_split(&self, worker: &str, paths: &[(&str, &[&str])]) {
        let _pause = tickscope_testkit::Pause::begin();
        for refused in [&[][..], &[libc::SYS_perf_event_open]] {
            self.check_callers(worker, paths, refused);
            let version = self.scratch.versions(worker).remove(0);
            let ticks = |line: &&serde_json::Value| number(&line["ticks"]) + number(&line["call_ticks"]);
            let hottest = version["lines"].as_array().unwrap().iter().max_by_key(ticks).unwrap();
            assert_eq!(hottest["line"], self.line_marked("hottest"), "{version}");
            assert_eq!(
                version["file"],
                self.scratch.path(&format!("cases.{}", self.ending)).to_str().unwrap()
            );
        }
    }

    /// The part of [`Self::check_split`] that needs no lines, with these system calls refused. The caller pauses other tests.
    #[track_caller]
    pub fn check_callers(&self, worker: &str, paths: &[(&str, &[&str])], refused: &[libc::c_long]) {
        let ran = self.record_case("", "split").favoured().refusing(refused).succeeds();
        let folded = self.scratch.folded("");
        for &(caller, path) in paths {
            let in_caller = folded.through(&path[..1]);
            assert_near(caller, in_caller, ran.truth(caller), 0.05);
            let in_worker = folded.through(&[&path[..1], &[worker]].concat());
            assert!(10 * in_worker > 8 * in_caller, "{caller} in\n{folded}");
            assert_eq!(folded.through(&[path, &[worker]].concat()), in_worker, "{caller} in\n{folded}");
        }
    }

    /// Checks the files and lines of every thirtieth function after [`Self::check_freed_code`]. Each makes one call, as
    /// many lines below `first_line` as its serial number leaves when divided by 7.
    #[track_caller]
    pub fn check_freed_calls(&self, first_line: u64, file: impl Fn(u64) -> String) {
        let rows = self.scratch.rows("-n 0");
        let made = rows.iter().filter_map(|row| Some((row, row["name"].as_str()?.split_once("made_")?.1)));
        let mut calls_seen = 0;
        for (row, serial) in made.step_by(30) {
            let serial: u64 = serial.parse().unwrap();
            assert_eq!(row["file"], file(serial));
            let version = self.scratch.versions(row["name"].as_str().unwrap()).remove(0);
            // A function's only sample can be in its own entry or return.
            let calls = version["lines"].as_array().unwrap().iter().filter(|line| line["call_ticks"] != 0);
            if let Some(call) = calls.max_by_key(|line| number(&line["call_ticks"])) {
                assert_eq!(call["line"], first_line + serial % 7, "{version}");
                calls_seen += 1;
            }
        }
        assert!(calls_seen > 0, "no call was sampled in {rows:?}");
    }

    /// The case `freed` makes, runs and frees functions whose names end in `made_100` to `made_399`, for about a
    /// millisecond each, and may then kill itself. One that took the name of an earlier one would leave too few names.
    #[track_caller]
    pub fn check_freed_code(&self) -> Ran {
        let ran = self.record_case("--rate 10000", "freed").run();
        assert!([0, 128 + libc::SIGKILL].contains(&ran.status), "{ran:?}");
        let folded = self.scratch.folded("");
        let is_seen = |number: &u32| {
            let name = format!("made_{number}");
            folded.weight_where(|stack| stack.iter().any(|frame| frame.ends_with(&name))) > 0
        };
        // At the kernel's tick, each sample is of another function.
        let has_perf = self.scratch.quality()["engine"] == "perf";
        let (seen, samples) =
            ((100..400).filter(is_seen).count() as u64, number(&self.scratch.quality()["samples"]));
        assert!(
            seen >= if has_perf { 250 } else { samples.min(300) / 2 },
            "{seen} names in {samples} samples"
        );
        ran
    }

    /// The case `allocating` has `malloc` give 200 blocks of 1 MiB, or more, along this path.
    #[track_caller]
    pub fn check_allocations(&self, path: &[&str]) {
        self.record_case("--heap", "allocating").succeeds();
        let folded = self.scratch.folded("--metric alloc-bytes");
        assert!(folded.through(path) > 180 << 20, "{folded}");
    }

    /// The case `stress` loads code, collects garbage, forks, ends threads and prints `ok`. Each of `pairs` is a function
    /// and the only one that calls it, so a stack with the first and not the second did not happen.
    #[track_caller]
    pub fn check_stress(&self, pairs: &[(&str, &str)]) {
        let ran = self.record_case("--rate 10000 --heap", "stress").succeeds();
        assert_eq!(ran.stdout, "ok\n");
        for metric in ["cpu", "alloc-bytes"] {
            let folded = self.scratch.folded(&format!("--metric {metric}"));
            assert_few_gaps(&folded);
            let whole = Folded(folded.0.into_iter().filter(|(stack, _)| !has_gap(stack)).collect());
            for &(callee, caller) in pairs {
                assert_eq!(
                    whole.through(&[callee]),
                    whole.through(&[caller, callee]),
                    "{callee} in\n{whole}"
                );
                assert!(metric != "cpu" || whole.through(&[callee]) > 0, "no {callee} in\n{whole}");
            }
        }
    }
}

fn has_gap(stack: &[String]) -> bool {
    stack.iter().any(|frame| frame.starts_with("[unreadable"))
}

/// One stack with a gap is allowed, however short the run was.
#[track_caller]
pub fn assert_few_gaps(folded: &Folded) {
    let with_gaps = Folded(folded.0.iter().filter(|(stack, _)| has_gap(stack)).cloned().collect());
    assert!(with_gaps.0.len() <= 1 || 200 * with_gaps.total() <= folded.total(), "{with_gaps}");
}
