//! What reading an interpreter's frames adds to sampling its native ones, and what the peers cost.

use std::path::Path;
use std::process::{Child, Stdio};

use tickscope_testkit::{Run, Scratch, program, tool};

use crate::measure::{Bench, Series, confine, cpu_seconds, scratch};

const DEPTH: usize = 50;

// Command lines, up to the program.
const PLAIN: &str = "env";
const NATIVE: &str = "./tickscope record -q --no-interpreters --";
const OURS: &str = "./tickscope record -q --";

/// Another profiler's name and command line.
type Peer = (&'static str, &'static str);

const PYTHON_PEERS: [Peer; 3] = [
    ("py-spy at 1 kHz", "py-spy record -r 1000 -f raw -o out --"),
    ("py-spy --native at 1 kHz", "py-spy record -r 1000 -f raw -o out --native --"),
    ("austin at 1 kHz", "austin -i 1000 -o out"),
];
/// At 1 kHz it keeps the program stopped nearly all the time.
const RUBY_PEERS: [Peer; 1] =
    [("rbspy at 100 Hz", "rbspy record -r 100 --silent --format collapsed -f out --raw-file raw --")];

/// How to write a chain of different functions, of which the last does all the work.
struct Language {
    tool: &'static str,
    /// The script's name.
    file: &'static str,
    /// Defines `leaf`, whose argument is a number of rounds.
    start: &'static str,
    /// Defines `NAME` to call `CALLEE`.
    link: &'static str,
    /// Calls `NAME` with `ROUNDS`.
    end: &'static str,
    /// For about four seconds.
    rounds: u64,
    peers: &'static [Peer],
}

const LUA: Language = Language {
    tool: "lua",
    file: "script",
    start: "function leaf(n) local x = 1 for _ = 1, n do x = (x * 33 + 1) % 1021 end return x end",
    link: "function NAME(n) return CALLEE(n) + 1 end",
    end: "NAME(ROUNDS)",
    rounds: 400_000_000,
    peers: &[],
};

const LANGUAGES: [Language; 9] = [
    Language {
        tool: "python3",
        file: "script",
        start: "def leaf(n):\n x = 1\n for _ in range(n): x = (x * 33 + 1) % 1021\n return x",
        link: "def NAME(n): return CALLEE(n) + 1",
        end: "NAME(ROUNDS)",
        rounds: 70_000_000,
        peers: &[],
    },
    Language {
        tool: "ruby",
        file: "script",
        start: "def leaf(n) x = 1; while (n -= 1) > 0 do x = (x * 33 + 1) % 1021 end; x end",
        link: "def NAME(n) CALLEE(n) + 1 end",
        end: "NAME(ROUNDS)",
        rounds: 120_000_000,
        peers: &RUBY_PEERS,
    },
    Language {
        tool: "php",
        file: "script",
        start: "<?php function leaf($n) { for ($x = 1; $n > 0; $n--) $x = ($x * 33 + 1) % 1021; return $x; }",
        link: "function NAME($n) { return CALLEE($n) + 1; }",
        end: "NAME(ROUNDS);",
        rounds: 400_000_000,
        peers: &[],
    },
    Language {
        tool: "perl",
        file: "script",
        start: "sub leaf { my $x = 1; $x = ($x * 33 + 1) % 1021 for 1 .. $_[0]; $x }",
        link: "sub NAME { CALLEE($_[0]) + 1 }",
        end: "NAME(ROUNDS);",
        rounds: 80_000_000,
        peers: &[],
    },
    LUA,
    Language { tool: "luajit", rounds: 400_000_000, ..LUA },
    Language {
        tool: "node",
        file: "script",
        start: "function leaf(n) { let x = 1; while (n-- > 0) x = (x * 33 + 1) % 1021; return x }",
        link: "function NAME(n) { return CALLEE(n) + 1 }",
        end: "NAME(ROUNDS)",
        rounds: 1_000_000_000,
        peers: &[],
    },
    Language {
        tool: "java",
        file: "Script.java",
        start: "class Script { static int leaf(int n) { int x = 1; while (n-- > 0) x = (x * 33 + 1) % 1021; return x; }",
        link: "static int NAME(int n) { return CALLEE(n) + 1; }",
        end: "public static void main(String[] words) { System.out.println(NAME(ROUNDS)); } }",
        rounds: 1_000_000_000,
        peers: &[],
    },
    Language {
        tool: "go",
        file: "script.go",
        start: "package main\nfunc leaf(n int) int { x := 1; for ; n > 0; n-- { x = (x*33 + 1) % 1021 }; return x }",
        link: "//go:noinline\nfunc NAME(n int) int { return CALLEE(n) + 1 }",
        end: "func main() { println(NAME(ROUNDS)) }",
        rounds: 1_000_000_000,
        peers: &[],
    },
];

fn chain_script(language: &Language, rounds: u64) -> String {
    let mut lines = vec![language.start.to_owned()];
    let mut callee = "leaf".to_owned();
    for level in 2..DEPTH {
        let name = format!("level{level}");
        lines.push(language.link.replace("NAME", &name).replace("CALLEE", &callee));
        callee = name;
    }
    lines.push(language.end.replace("NAME", &callee).replace("ROUNDS", &rounds.to_string()));
    lines.join("\n")
}

fn start(scratch: &Scratch, line: &str, program: [&Path; 2], is_confined: bool) -> Child {
    let mut command = scratch.command("env");
    command.args(line.split(' ')).args(program);
    if is_confined {
        confine(&mut command);
    }
    command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().expect("a program")
}

fn compare(bench: &Bench, title: &str, interpreter: &Path, (file, script): (&str, &str), peers: &[Peer]) {
    let scratches = [(); 3].map(|()| scratch());
    let mut program = [interpreter, Path::new(file)];
    for scratch in &scratches {
        scratch.write(file, script);
        if file.ends_with(".go") {
            scratch
                .command(interpreter)
                .args(["build", file])
                .env("GOCACHE", scratches[0].path("go"))
                .succeeds();
            program[0] = Path::new("./script");
        }
    }
    let added =
        |times: &Series, plain: &Series| times.with(plain, |time, plain| 100.0 * (time / plain - 1.0));
    // These three share one processor, so that the host's drift is the same for all.
    let [plain, native, ours] = bench.repeat(|| {
        let children =
            [0, 1, 2].map(|index| start(&scratches[index], [PLAIN, NATIVE, OURS][index], program, true));
        children.map(|child| cpu_seconds(child).expect("a run that succeeds"))
    });
    plain.print(&format!("CPU time of {title}"), "s");
    added(&native, &plain).print("  added by Tickscope at 1 kHz, with native frames alone", "%");
    added(&ours, &plain).print("  added by Tickscope at 1 kHz", "%");
    added(&ours, &plain)
        .less(&added(&native, &plain))
        .print("  of which reading the interpreter's frames", "points");

    // The peers sample by the wall clock, so on a shared processor they would take more samples than we do.
    for &(name, line) in peers {
        if bench.runs > 1 && line.split(' ').next().and_then(tool).is_some() {
            let run = |line| cpu_seconds(start(&scratches[0], line, program, false)).unwrap_or(f64::NAN);
            let [plain, profiled] = bench.by_turns([PLAIN, line], run);
            added(&profiled, &plain).print(&format!("  added by {name}"), "%");
        }
    }
}

pub fn run(bench: &Bench) {
    let bench = &bench.at_most(3);
    for language in &LANGUAGES {
        if let Some(interpreter) = tool(language.tool) {
            let script = chain_script(language, bench.scaled(language.rounds));
            compare(
                bench,
                &format!("{}, {DEPTH} frames deep", language.tool),
                &interpreter,
                (language.file, &script),
                language.peers,
            );
        }
    }
    if bench.runs > 1
        && let Some(python) = tool("python3")
    {
        let script = std::fs::read_to_string(program("interpreters/calls.py")).expect("our own program");
        compare(bench, "python3 calls.py", &python, ("script", &script), &PYTHON_PEERS);
    }
}
