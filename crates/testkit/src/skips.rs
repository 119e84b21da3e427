//! Skipping a test that lacks something, and listing what a run has skipped.
//!
//! Each test binary adds its skips to a file that is named after the Cargo process. `crates/skipped` runs last, and prints it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

/// Skips the rest of a test or a part of it, but fails under CI. Returns `None`, for the test to return on.
pub fn skip<T>(why: &str, remedy: &str) -> Option<T> {
    assert!(std::env::var_os("CI").is_none(), "under CI nothing may be skipped, and {why}: {remedy}");
    let thread = std::thread::current();
    let test = thread.name().unwrap_or_default();
    // The test harness does not capture this, as it would `eprintln!`.
    let _ = std::io::stderr().write_all(format!("SKIPPED {test}: {why}\n").as_bytes());
    if let Ok(mut list) = File::options().append(true).create(true).open(list_of_this_run()) {
        let _ = list.write_all(format!("{why}: {remedy}\t{test}\n").as_bytes());
    }
    None
}

/// Prints each thing that was missing in this run, how to get it, and the tests that needed it.
pub fn print_skipped() {
    let Ok(list) = std::fs::read_to_string(list_of_this_run()) else { return };
    let _ = std::fs::remove_file(list_of_this_run());
    let mut tests_by_cause = BTreeMap::<&str, BTreeSet<&str>>::new();
    for (cause, test) in list.lines().filter_map(|line| line.split_once('\t')) {
        tests_by_cause.entry(cause).or_default().insert(test);
    }
    println!(
        "\nThese tests were skipped, wholly or in part. On Debian, .ci/run installs all that they need."
    );
    for (cause, tests) in tests_by_cause {
        println!("\n{cause}");
        for test in tests {
            println!("    {test}");
        }
    }
}

fn list_of_this_run() -> PathBuf {
    let cargo = std::os::unix::process::parent_id();
    // The process's start time tells it from an earlier one with the same id.
    let status = std::fs::read_to_string(format!("/proc/{cargo}/stat")).unwrap_or_default();
    let started = status.split(' ').nth(21).unwrap_or_default();
    std::env::current_exe().unwrap_or_default().with_file_name(format!("skipped-{cargo}-{started}"))
}
