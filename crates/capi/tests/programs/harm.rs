//! Programs behave the same when they are profiled, and leave a profile.
//!
//! Each case runs under one of the agent's setups and one of the library's, and under the next ones in the next commit.
//! `ALL_SETUPS=1` runs them all, and `SETUP_TURN=N` takes those of the Nth commit.

use std::ops::RangeInclusive;
use std::process::Command;
use std::sync::LazyLock;

use tickscope_testkit::{Ran, Run, SAMPLED_HEAP_TOLERANCE, Sandbox, Scratch, needs_cc_flags, tool};

use crate::linked;

/// The number of this commit. A shallow clone has no count, so there its hash stands in; with no history it is zero.
static TURN: LazyLock<usize> = LazyLock::new(|| {
    if let Ok(given) = std::env::var("SETUP_TURN") {
        return given.parse().expect("a number in SETUP_TURN");
    }
    let git = |words: &str| {
        let output = Command::new("git").args(words.split(' ')).output();
        output.map(|output| Ran::from(output).stdout.trim().to_owned()).unwrap_or_default()
    };
    let turn = match git("rev-parse --is-shallow-repository").as_str() {
        "true" => usize::from_str_radix(&git("rev-parse HEAD")[..2], 16),
        _ => git("rev-list --count HEAD").parse(),
    };
    turn.unwrap_or(0)
});

#[test]
fn sixteen_turns_in_a_row_take_every_setup() {
    for (by_library, count) in [(false, 16), (true, 8)] {
        let setups = (*TURN..*TURN + count).map(|turn| format!("{:?}", Setup::numbered(turn, by_library)));
        assert_eq!(std::collections::HashSet::<_>::from_iter(setups).len(), count);
    }
}

#[derive(Clone, Copy, Debug)]
struct Setup {
    by_library: bool,
    rate: u32,
    heap: bool,
    perf: bool,
    keeps_user: bool,
}

impl Setup {
    /// Neighbours differ in several ways.
    fn numbered(number: usize, by_library: bool) -> Self {
        let bit = |index: usize| (number * 11) >> index & 1 == 0;
        Self {
            by_library,
            rate: if bit(0) { 10_000 } else { 1000 },
            perf: bit(1),
            keeps_user: bit(2),
            heap: bit(3) && !by_library,
        }
    }

    fn command(self, scratch: &Scratch, words: &[&str], heap: &str) -> Command {
        let rate = self.rate;
        let mut command = match self.by_library {
            true => scratch.command(words[0]),
            false => scratch.tickscope(&format!(
                "record -q --rate {rate} {} -- {}",
                if self.heap { heap } else { "" },
                words[0]
            )),
        };
        if self.by_library {
            command.env("LD_PRELOAD", scratch.path("starter.so")).env("RATE", rate.to_string());
        }
        if !self.perf {
            command.refusing(&[libc::SYS_perf_event_open]);
        }
        if !self.keeps_user {
            command.unprivileged();
        }
        command.args(&words[1..]);
        command
    }
}

const LINKED: &str = "-Llib -ltickscope -Wl,-rpath,$ORIGIN";

fn prepared(source: &str, flags: &str) -> Scratch {
    let scratch = linked("starter.c", &format!("-shared -fPIC -o starter.so {LINKED}"));
    // Another user may not be able to read the build folder.
    scratch.shell_words("cp lib/libtickscope.so .");
    scratch.build(source, &format!("-Wl,-z,now -Iinclude {flags}"));
    scratch
}

/// What a profile has to show.
enum Shows<'a> {
    /// So many milliseconds in each of these paths, which are functions with `>` between them.
    Time(&'a [&'a str], RangeInclusive<u64>),
    /// Within a quarter of what the program says it spent in this function, and at least 250 ms.
    Truth(&'a str),
    /// At this interval, each site's bytes as the program gives them, within this share.
    Heap(&'a str, f64),
}

/// A quarter either way of 200. How true the amounts are is tested with the processors to spare.
const ABOUT_200: RangeInclusive<u64> = 150..=250;

impl Shows<'_> {
    fn faults(&self, scratch: &Scratch, ran: &Ran) -> Vec<String> {
        match self {
            Self::Time(paths, expected) => {
                let folded = scratch.folded("--metric cpu");
                let found = paths
                    .iter()
                    .map(|path| (path, folded.through(&Vec::from_iter(path.split('>'))) / 1_000_000));
                found
                    .filter(|(_, ms)| !expected.contains(ms))
                    .map(|(path, ms)| format!("{path} has {ms} ms"))
                    .collect()
            }
            &Self::Truth(function) => {
                let ms = ran.truth(function) / 1_000_000;
                Shows::Time(&[function], (ms - ms / 4).max(250)..=ms + ms / 4).faults(scratch, ran)
            }
            &Self::Heap(_, tolerance) => {
                let folded =
                    ["alloc-bytes", "live-bytes"].map(|metric| scratch.folded(&format!("--metric {metric}")));
                // Only exact sampling sees small sites.
                let sites = Vec::from_iter(
                    ran.heap_truths()
                        .into_iter()
                        .filter(|(_, [bytes, _])| tolerance == 0.0 || *bytes > 1 << 29),
                );
                assert!(!sites.is_empty());
                let found = sites
                    .into_iter()
                    .map(|(site, truth)| (site, truth, folded.each_ref().map(|folded| folded.at_leaf(site))));
                let is_off = |truth: u64, found: u64| found.abs_diff(truth) as f64 > tolerance * truth as f64;
                let wrong = found
                    .filter(|(_, truth, found)| is_off(truth[0], found[0]) || is_off(truth[1], found[1]));
                wrong.map(|(site, truth, found)| format!("{site} has {found:?} for {truth:?}")).collect()
            }
        }
    }
}

/// Commas separate a case's arguments. The cases before the `|` also suit the library.
#[track_caller]
fn check(scratch: &Scratch, program: &str, cases: &str, shows: Shows<'_>) {
    let (for_both, for_agent) = cases.split_once('|').unwrap();
    let shared_cases = for_both.split_whitespace().count();
    let cases = Vec::from_iter(for_both.split_whitespace().chain(for_agent.split_whitespace()));
    let plain_runs = run_unprofiled(scratch, program, &cases);
    let mut faults = Vec::new();
    for (index, (case, plain)) in cases.into_iter().zip(plain_runs).enumerate() {
        let words = Vec::from_iter([program].into_iter().chain(case.split(',')));
        assert!(![2, 99].contains(&plain.status), "{case}: {plain:?}");
        remove_perf_map(&plain);
        let turn = *TURN + program.bytes().chain(case.bytes()).map(usize::from).sum::<usize>();
        let [agent_setups, library_setups] =
            if std::env::var_os("ALL_SETUPS").is_some() { [16, 8] } else { [1, 1] };
        let mut setups = Vec::from_iter((0..agent_setups).map(|step| Setup::numbered(turn + step, false)));
        if index < shared_cases {
            setups.extend((0..library_setups).map(|step| Setup::numbered(turn + step, true)));
        }
        for mut setup in setups {
            let _ = std::fs::remove_file(scratch.path("tickscope.tks"));
            let mut interval = "64K";
            if let Shows::Heap(needed, _) = shows {
                setup.heap = true;
                interval = needed;
            }
            let profiled = setup.command(scratch, &words, &format!("--heap={interval}")).run();
            remove_perf_map(&profiled);
            let found = if profiled.behaviour() == plain.behaviour() {
                shows.faults(scratch, &profiled)
            } else {
                vec![format!("\n  {plain:?}\n  {profiled:?}")]
            };
            faults.extend(found.into_iter().map(|fault| format!("{case} under {setup:?}: {fault}")));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// These runs measure no time, so each processor takes one.
fn run_unprofiled(scratch: &Scratch, program: &str, cases: &[&str]) -> Vec<Ran> {
    let mut runs = Vec::new();
    for batch in cases.chunks(std::thread::available_parallelism().unwrap().get()) {
        std::thread::scope(|scope| {
            let threads = Vec::from_iter(
                batch.iter().map(|case| scope.spawn(|| scratch.command(program).args(case.split(',')).run())),
            );
            runs.extend(threads.into_iter().map(|thread| thread.join().unwrap()));
        });
    }
    runs
}

fn remove_perf_map(ran: &Ran) {
    if let Some(pid) = ran.stdout.lines().find_map(|line| line.strip_prefix("truth pid ")) {
        let _ = std::fs::remove_file(format!("/tmp/perf-{pid}.map"));
    }
}

#[test]
fn awkward_programs() {
    let Some(_) = tool("c++") else { return };
    let cases = "exceptions loader blocking-calls bad-frame-pointer fibers deep-recursion thread-churn \
        | fork-and-exec closed-descriptors underscore-exit killed";
    let scratch = prepared("awkward.cc", "");
    let listed = scratch.command("./awkward").succeeds().stdout;
    assert!(listed.lines().eq(cases.split_whitespace().filter(|&word| word != "|")), "{listed}");
    check(&scratch, "./awkward", cases, Shows::Truth("hot"));
}

#[test]
fn programs_with_their_own_uses_for_our_signal() {
    let cases = "| mask-in-handler no-restart suspend wait cancel small-stacks inherit pending pending-across-exec \
        other-threads no-merging masked-waits woken-waits jumps old-calls signal-file";
    let scratch = prepared("signals.c", "");
    check(&scratch, "./signals", cases, Shows::Time(&["work"], ABOUT_200));
    check(&scratch, "./signals", "| vfork", Shows::Time(&["work"], 300..=500));
}

#[test]
fn hazardous_programs() {
    let scratch = prepared("hazards.c", "");
    scratch.build(
        "hazards.c",
        "-DLIBRARY -shared -fPIC -o libhazards.so -Wl,--enable-new-dtags,-rpath,$ORIGIN/sub",
    );
    scratch.shell_words("mkdir sub");
    scratch.shell_words("cp libhazards.so sub/libneighbour.so");
    let cases = "thread-storage run-path fault-handler thread-endings fork-storm large-fork error-number main-exits \
        own-signal own-timer | exec-chain alone exhausted cleared-environment dropped-privileges mild-sandbox \
        killing-sandbox sandboxed-children sandboxed-launches strict-sandbox";
    check(&scratch, "./hazards", "| full-stacks", Shows::Time(&["work"], 300..=500));
    check(&scratch, "./hazards", cases, Shows::Time(&["work"], ABOUT_200));
    let said = scratch.tickscope("report").succeeds().stdout;
    assert!(said.contains("1 process installed a seccomp filter"), "{said}");
}

#[test]
fn programs_that_skew_a_profile() {
    let scratch = prepared("skews.c", "");
    let check = |cases, paths| check(&scratch, "./skews", cases, Shows::Time(paths, ABOUT_200));
    check("| threads", &["serial", "parallel"]);
    check("in-libc |", &["serial", "copying"]);
    check("new-stacks |", &["main>wandering"]);
    check("locked-stream |", &["serial"]);
    for (linker, layout) in [("bfd", ""), ("lld", "-no-pie"), ("mold", "")] {
        let flags = format!("-fuse-ld={linker} {layout}");
        let Some(_) = tool(&format!("ld.{linker}")).and_then(|_| needs_cc_flags(&flags)) else { continue };
        scratch.build("skews.c", &flags);
        check("mapped-as-data |", &["main>serial"]);
    }
    self::check(&scratch.alone(), "./skews", "| brief-threads", Shows::Time(&["briefly"], 500..=1000));
}

#[test]
fn runtimes_that_talk_to_the_profiler() {
    let scratch = prepared("guests.c", LINKED);
    let check = |cases, paths| check(&scratch, "./guests", cases, Shows::Time(paths, ABOUT_200));
    check("nested-samples |", &["main>sampling_itself"]);
    check("late-signals |", &["work"]);
    check("interpreter |", &["first>work", "first>calling_back>interpret>second>helper"]);
    check("moving-code |", &["main>first", "main>second"]);
    check("odd-names |", &["main"]);
}

#[test]
fn frames_that_are_hard_to_walk() {
    let scratch = prepared("frames.c", "");
    let paths = [
        "main>realigned>leaf",
        "main>on_other_stack>signalled>in_handler>leaf",
        "main>in_vdso",
        "main>ends_with_call>never_returns",
    ];
    check(&scratch, "./frames", "awkward |", Shows::Time(&paths, 110..=190));
    check(&scratch, "./frames", "deep,65 deep,1000 |", Shows::Time(&["main>recurse>leaf"], 110..=190));
    check(&scratch, "./frames", "deep,100000 |", Shows::Time(&["[truncated]>recurse>leaf"], 110..=190));
    scratch.build("split.c", "");
    check(&scratch, "./split", "1,0.2 |", Shows::Time(&["worker"], ABOUT_200));
    let folded = scratch.folded("");
    assert!(folded.directly(&["worker", "burn"]) == 0 && folded.directly(&["major", "burn"]) > 0, "{folded}");
}

#[test]
fn code_that_comes_and_goes() {
    let scratch = prepared("plugins.c", "");
    for name in ["alpha", "bravo"] {
        scratch.build("plugin.c", &format!("-shared -fPIC -DNAME={name} -o lib{name}.so"));
    }
    check(
        &scratch,
        "./plugins",
        "./libalpha.so,./libbravo.so |",
        Shows::Time(&["work>alpha", "work>bravo"], 225..=375),
    );
    scratch.build("maps.c", "");
    scratch.write("lines", "100000000 b named\n");
    check(&scratch, "./maps", "| at-exit file,lines", Shows::Time(&["named"], ABOUT_200));
}

#[test]
fn endings_and_descendants() {
    let scratch = prepared("endings.c", "");
    check(&scratch, "./endings", "exit | _exit abort crash kill", Shows::Time(&["main>work"], 300..=500));
    scratch.build("family.c", "");
    let each = [
        "in_parent",
        "in_fork",
        "in_exec",
        "in_spawn",
        "in_vfork",
        "after_failed_exec",
        "in_blocking_thread",
    ];
    check(&scratch, "./family", "| all", Shows::Time(&each, 225..=375));
}

#[test]
fn allocations_that_are_hard_to_count() {
    let scratch = prepared("heap.c", "");
    check(&scratch, "./heap", "| forms lifetimes relay", Shows::Heap("1", 0.0));
    check(&scratch, "./heap", "| mixed", Shows::Heap("512K", SAMPLED_HEAP_TOLERANCE));
}
