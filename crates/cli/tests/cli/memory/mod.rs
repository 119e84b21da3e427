//! Managed heaps, mappings and the resident set, and the reports of how memory went over time.

mod native;
mod runtimes;
mod views;

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use serde_json::Value;
use tickscope_testkit::{Ran, Run, Scratch, wait_until};

/// Records a program that waits for its input to end, and ends that once a report of the recording so far passes a test.
fn record_until(
    scratch: &Scratch,
    record: &mut Command,
    report: &str,
    is_done: impl Fn(&Value) -> bool,
) -> Ran {
    let mut recording =
        record.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    wait_until(report, || {
        let printed = scratch.tickscope(&format!("report --json {report}")).run().stdout;
        serde_json::from_str(&printed).is_ok_and(|report| is_done(&report))
    });
    drop(recording.stdin.take());
    let output = recording.wait_with_output().unwrap();
    let status = output.status.code().unwrap_or_else(|| 128 + output.status.signal().unwrap());
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ran { status, stdout, stderr }
}
