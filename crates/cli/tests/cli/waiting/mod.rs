//! Wall time, locks and tasks, against programs that time their own waits.

mod locks;
pub mod reports;
mod tasks;
mod threads;

use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tickscope_testkit::{Run, Sandbox, Scratch, program};

use crate::faults::go_build;
use crate::outside::running::Running;

fn command_for(scratch: &Scratch, options: &str, runtime: &Path, words: &str) -> Command {
    // A failing test shows this, and so says which version failed.
    println!("{} {words}", runtime.display());
    let mut command = scratch.tickscope(&format!("record {options} --"));
    command.arg(runtime).args(words.split(' ')).favoured();
    command
}

/// A folder with this program of `interpreters/`, whose tests have the machine to themselves.
fn with_script(name: &str) -> Scratch {
    let scratch = crate::scratch().alone();
    scratch.write(name, std::fs::read(program(&format!("interpreters/{name}"))).unwrap());
    scratch
}

/// Builds waits.go as `waits`, stripped.
fn with_goroutines(go: &Path) -> Scratch {
    let scratch = crate::scratch();
    go_build(&scratch, go, true)
        .args(["-ldflags=-s -w", "-o", "waits"])
        .arg(program("interpreters/waits.go"))
        .succeeds();
    scratch.alone()
}

/// Starts a program that prints `done` when it is stuck, and returns its one process in a dump, and the dump as text.
fn dump_of(scratch: &Scratch, command: &mut Command) -> (Value, String) {
    let mut running = Running::start(command);
    running.listen();
    let dump =
        |words: &str| scratch.tickscope(&format!("dump --pid {} {words}", running.pid())).succeeds().stdout;
    (serde_json::from_str::<Value>(&dump("--json")).unwrap()["processes"][0].take(), dump(""))
}
