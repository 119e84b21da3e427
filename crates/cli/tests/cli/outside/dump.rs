//! `tickscope dump`, and its route.

use serde_json::{Value, json};
use tickscope_testkit::{Client, Run, needs_perf};

use super::running::{Allowed, Attached, Running};
use crate::built;

/// The group that has this thread, and the names of its frames from the root on.
#[track_caller]
pub fn group_of<'a>(dump: &'a Value, thread: &str) -> (&'a Value, Vec<&'a str>) {
    let groups = dump["processes"][0]["groups"].as_array().unwrap();
    let group = groups.iter().find(|group| group["threads"][0]["name"] == thread);
    let group = group.unwrap_or_else(|| panic!("no {thread} in {dump:#}"));
    assert_eq!(group["is_whole"], true, "{group:#}");
    let frames = group["frames"].as_array().unwrap().iter().rev();
    (group, frames.map(|frame| frame["name"].as_str().unwrap()).collect())
}

#[track_caller]
fn assert_stuck(dump: &Value) {
    let (spinner, names) = group_of(dump, "spinner");
    assert!(spinner["threads"][0]["state"] == "running" && names.contains(&"spinning"), "{spinner:#}");
    let (idle, names) = group_of(dump, "idle");
    assert!(idle["threads"].as_array().unwrap().len() == 12 && names.contains(&"idle"), "{idle:#}");
    // Its variables lie over the frames of `finished_long_ago`.
    let (reader, names) = group_of(dump, "reader");
    let own = Vec::from_iter(names.iter().copied().skip_while(|&name| name != "reading").take(2));
    assert_eq!(own, ["reading", "await_input"], "{reader:#}");
    assert_eq!(reader["threads"][0]["state"], json!("waiting"));
    assert!(
        reader["threads"][0]["waits_in"].as_str().unwrap().starts_with("read on 3, pipe:["),
        "{reader:#}"
    );
}

#[test]
fn every_thread_is_shown_with_what_it_waits_in() {
    let Some(()) = needs_perf() else { return };
    let scratch = crate::scratch();
    for flags in ["", "-fno-omit-frame-pointer", "-O0"] {
        scratch.build("attached.c", flags);
        let mut running = Running::attached(&scratch);
        running.tell("stuck");
        let words = format!("dump --pid {}", running.pid());
        for allowed in Allowed::for_stops() {
            let ran = allowed.tickscope(&scratch, &format!("{words} --json")).succeeds();
            assert_stuck(&serde_json::from_str(&ran.stdout).unwrap());
            assert!(!running.is_traced());
        }
        let text = scratch.tickscope(&words).succeeds().stdout;
        let heading = format!("Process {} (attached): 15 threads\n\nThread ", running.pid());
        assert!(text.starts_with(&heading) && text.contains("and 4 more with the same stack\n"), "{text}");
    }
}

#[test]
fn the_server_dumps_the_process_that_it_records() {
    let Some(()) = needs_perf() else { return };
    let scratch = built("attached.c");
    let mut running = Running::attached(&scratch);
    running.tell("stuck");
    for &allowed in Allowed::for_stops() {
        let attached = Attached::to(&running, &scratch, allowed, "--listen 0");
        let client = Client::at(attached.said.lines().next().unwrap());
        tickscope_testkit::wait_until("it has samples", || {
            client.get("/samples").json()["samples"].as_array().is_some_and(|samples| samples.len() > 10)
        });
        assert_stuck(&client.get("/dump.json").json());
        assert!(client.get("/dump").body.starts_with(b"Process "));
        attached.stop();
    }
}
