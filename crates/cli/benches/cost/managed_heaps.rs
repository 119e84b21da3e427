//! What `--heap` adds to programs that allocate all the time, beside memray and async-profiler.

use std::process::Stdio;

use tickscope_testkit::{Run, program, tool};

use crate::measure::{Bench, Series, confine, cpu_seconds, scratch};

/// `peer` is another profiler's name and command line.
fn compare(bench: &Bench, file: &str, plain: &str, peer: Option<(&str, String)>) {
    let scratches = [(); 5].map(|()| scratch());
    for scratch in &scratches {
        scratch
            .write(file, std::fs::read(program(&format!("interpreters/{file}"))).expect("our own program"));
        if file.ends_with(".java") {
            scratch.command("javac").arg(file).succeeds();
        }
    }
    let under = |options: &str| format!("./tickscope record -q {options} -- {plain}");
    let peers_line = peer.as_ref().map_or("true", |(_, line)| line);
    let lines = [
        plain,
        &under("--rate 100"),
        &under("--rate 100 --heap"),
        &under("--rate 100 --heap=4M"),
        peers_line,
    ];
    // They share one processor, so that the host's drift is the same for all.
    let [alone, timed, ours, sparse, peers] = bench.repeat(|| {
        let children = [0, 1, 2, 3, 4].map(|index| {
            let mut command = scratches[index].command("env");
            confine(command.args(lines[index].split(' ')));
            command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().expect("a program")
        });
        children.map(|child| cpu_seconds(child).expect("a run that succeeds"))
    });
    let added = |times: &Series| times.with(&alone, |time, alone| 100.0 * (time / alone - 1.0));
    alone.print(&format!("CPU time of {plain}"), "s");
    added(&ours).print("  added by Tickscope at 100 Hz with --heap", "%");
    added(&ours).less(&added(&timed)).print("  of which --heap", "points");
    added(&sparse).less(&added(&timed)).print("  or --heap=4M", "points");
    if let Some((name, _)) = peer {
        added(&peers).print(&format!("  added by {name}"), "%");
    }
}

pub fn run(bench: &Bench) {
    let (bench, has_peers) = (&bench.at_most(3), bench.runs > 1);
    if tool("python3").is_some() {
        let script = format!("records.py {}", bench.scaled(2000));
        let memray = (has_peers && tool("memray").is_some()).then(|| {
            (
                "memray, with CPython's objects",
                format!("python3 -m memray run -f -o out --trace-python-allocators {script}"),
            )
        });
        compare(bench, "records.py", &format!("python3 {script}"), memray);
    }
    if tool("node").is_some() {
        let script = format!("records.js {}", bench.scaled(2000));
        let own = has_peers.then(|| ("node --heap-prof", format!("node --heap-prof {script}")));
        compare(bench, "records.js", &format!("node {script}"), own);
    }
    if tool("javac").is_some() {
        let class = format!("Records {}", bench.scaled(8000));
        let library = std::env::var("ASYNC_PROFILER").ok().filter(|_| has_peers);
        let peer = library.map(|path| {
            (
                "async-profiler",
                format!("java -agentpath:{path}=start,event=alloc,live,collapsed,file=out {class}"),
            )
        });
        compare(bench, "Records.java", &format!("java {class}"), peer);
    }
}
