//! A tool for writing a reader. It starts a program under ptrace, and runs detection, the native walk and the readers on
//! it from outside. It depends on little, so it rebuilds in seconds. It works on x86-64 Linux with glibc.
//!
//! ```text
//! cargo build -p tickscope-guests --example inspect
//! target/debug/examples/inspect sample --native -- python3 program.py
//! target/debug/examples/inspect step --containing inner --count 50000 -- python3 program.py
//! target/debug/examples/inspect save --containing inner -o crates/guests/tests/snapshots/python-3.11.txt -- python3 program.py
//! ```
//!
//! - `sample` stops the threads at intervals, and counts each distinct stack.
//! - `step` takes a sample at every instruction of one thread, which finds every half-built frame on its way.
//! - `save` writes a snapshot of one sample, which `tests/replay` replays on any host. A snapshot holds only what
//!   was asked for, so save it again when its reader comes to ask for more.
//!
//! `help.txt` has the options, and `tests/support/format.rs` the format of a snapshot.

use std::process::ExitCode;

#[cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]
mod linux;
#[cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]
#[path = "../../tests/support/mod.rs"]
mod support;

#[cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]
use linux::run;

#[cfg(not(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu")))]
fn run(_arguments: &[String]) -> Result<(), Box<dyn std::error::Error>> {
    Err("this tool works only on x86-64 Linux with glibc".into())
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let mut own_arguments = arguments.iter().take_while(|&argument| argument != "--");
    if arguments.is_empty() || own_arguments.any(|argument| argument == "--help" || argument == "-h") {
        print!("{}", include_str!("help.txt"));
    } else if let Err(error) = run(&arguments) {
        eprintln!("inspect: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
