//! The `tickscope` command, used as a user would.

mod accuracy;
mod allocators;
mod annotate;
mod announced;
mod bad_input;
mod caveats;
mod code_logs;
mod crowds;
mod debuginfod;
mod diff;
mod endings;
mod exports;
mod faults;
mod folding;
mod formats;
mod golden;
mod heap;
mod heap_views;
mod hosts;
mod import;
mod interpreters;
mod interrupter;
mod limits;
mod live;
mod live_library;
mod memory;
mod merge;
mod mixed;
mod names;
mod outside;
mod processes;
mod push;
mod races;
mod real_loads;
mod real_programs;
mod rebuilt;
mod relaying;
mod reports;
mod runtimes;
mod safety;
mod secrets;
mod service;
mod source_maps;
mod stacks;
mod switching;
mod synthetic;
mod viewer;
mod waiting;

use serde_json::Value;
use tickscope_testkit::{Scratch, needs_perf, skip};

fn scratch() -> Scratch {
    Scratch::with(env!("CARGO_BIN_EXE_tickscope"))
}

fn built(source: &str) -> Scratch {
    let scratch = scratch();
    scratch.build(source, "");
    scratch
}

fn needs_kernel_frames() -> Option<()> {
    needs_perf()?;
    // The kernel shows its addresses only to those who may also sample it.
    if tickscope_os::kernel::symbols().lines().any(|line| line.starts_with("ffff")) {
        return Some(());
    }
    skip("the kernel hides its addresses", "run the tests as root")
}

#[track_caller]
fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is no whole number"))
}

#[track_caller]
fn named<'a>(rows: &'a [Value], name: &str) -> &'a Value {
    rows.iter().find(|row| row["name"] == name).unwrap_or_else(|| panic!("no {name} in {rows:#?}"))
}
