//! Finding the children of Go programs that have no agent. Go starts programs without libc, so its own agent never hears of them.

use std::ffi::CString;
use std::io::ErrorKind;
use std::time::Duration;

use rustc_hash::FxHashMap;
use tickscope_os::outside::Task;
use tickscope_probe::executable::{self, Buffers};
use tickscope_probe::sys;
use tickscope_wire::{Invitation, Obstacle};

use super::preloaded::Unhosted;

pub const LOOK_INTERVAL: Duration = Duration::from_millis(25);
/// Listing children takes a file for each thread, and gets at most one part in this many of the time.
const COST_FACTOR: u64 = 100;
/// A child that has neither an obstacle nor an agent is looked at for this long.
const PATIENCE_NS: u64 = 2_000_000_000;

#[derive(Default)]
pub struct GoChildren {
    next_look_ns: u64,
    /// The id that the system last gave out. While it stays the same, there is no new child.
    last_pid: Option<u32>,
    /// When each child was first seen, or `None` once it has been dealt with. It is empty without a Go program.
    children: FxHashMap<u32, Option<u64>>,
}

impl GoChildren {
    /// A process that has said hello tells of its own obstacles.
    pub fn note_agent(&mut self, pid: u32) {
        self.children.insert(pid, None);
    }

    /// Returns the children that have turned out to have no agent since the last call.
    pub fn look(&mut self, parents: &[u32]) -> Vec<Unhosted> {
        let now_ns = sys::now_ns();
        if parents.is_empty() {
            self.children.clear();
        }
        if parents.is_empty() || now_ns < self.next_look_ns {
            return Vec::new();
        }
        let last_pid = Task::last_id_given();
        if std::mem::replace(&mut self.last_pid, last_pid) != last_pid || last_pid.is_none() {
            let pids = parents.iter().flat_map(|&pid| Task::children_of(pid));
            self.children =
                pids.map(|pid| (pid, *self.children.get(&pid).unwrap_or(&Some(now_ns)))).collect();
        }
        // Polls come a little early as well as late.
        let least_ns = LOOK_INTERVAL.as_nanos() as u64 / 2;
        self.next_look_ns = now_ns + (COST_FACTOR * (sys::now_ns() - now_ns)).clamp(least_ns, 20 * least_ns);

        let mut found = Vec::new();
        for (&pid, seen_ns) in &mut self.children {
            seen_ns.take_if(|seen_ns| now_ns > *seen_ns + PATIENCE_NS);
            let task = Task::main_of(pid);
            if seen_ns.is_some()
                && let Some(obstacle) = obstacle_of(task)
                && let Some(name) = task.name()
            {
                let name = String::from_utf8_lossy(&name).into_owned();
                found.push(Unhosted { pid, name, obstacle, has_started: true });
                *seen_ns = None;
            }
        }
        found
    }
}

/// Until its `exec`, a child has its parent's file and environment, and so no obstacle.
fn obstacle_of(task: Task) -> Option<Obstacle> {
    // In the middle of an `exec` a process has no arguments yet, and no environment.
    if task.command().iter().all(String::is_empty) {
        return None;
    }
    let file = match task.path("exe").read_link() {
        Ok(file) => file,
        Err(error) => return (error.kind() == ErrorKind::PermissionDenied).then_some(Obstacle::Privileged),
    };
    // The loader, run as a program, looks like a static one but preloads.
    if !file.file_name()?.as_encoded_bytes().starts_with(b"ld-") {
        let path = CString::new(task.path("exe").into_os_string().into_encoded_bytes()).ok()?;
        if let Some(obstacle) = executable::obstacle(libc::AT_FDCWD, &path, &mut Buffers::default()) {
            return Some(obstacle);
        }
    }
    let environment = std::fs::read(task.path("environ")).ok()?;
    let has = |name: &[u8]| {
        environment
            .split(|&byte| byte == 0)
            .any(|entry| entry.strip_prefix(name).is_some_and(|rest| rest.starts_with(b"=")))
    };
    // One that has just ended has no environment either.
    let is_preloaded = has(b"LD_PRELOAD") && has(Invitation::VARIABLE.to_bytes());
    (!is_preloaded && task.has_memory()).then_some(Obstacle::NotPreloaded)
}
