//! Finding the children of Go programs that have no agent. Go starts programs without libc, so its own agent never hears of them.

use std::ffi::CString;
use std::time::Duration;

use rustc_hash::FxHashMap;
use tickscope_os::outside::Task;
use tickscope_probe::executable::{self, Buffers};
use tickscope_probe::sys;
use tickscope_recorder::PeriodicTimer;
use tickscope_wire::Obstacle;

use super::preloaded::Unhosted;

pub const LOOK_INTERVAL: Duration = Duration::from_millis(25);
/// A child has begun its program, and any agent in that has been mapped, by this long after we first saw it.
const STARTING_NS: u64 = 100_000_000;

pub struct GoChildren {
    timer: PeriodicTimer,
    /// The id that the system last gave out. While it stays the same, there is no new child.
    last_pid: Option<u32>,
    /// When each child was first seen, or `None` once it has been dealt with.
    children: FxHashMap<u32, Option<u64>>,
}

impl GoChildren {
    pub fn new() -> Self {
        let timer = PeriodicTimer::every_ms(LOOK_INTERVAL.as_millis() as u64);
        Self { timer, last_pid: None, children: FxHashMap::default() }
    }

    /// Returns the children that have turned out to have no agent since the last call.
    pub fn look(&mut self, parents: &[u32]) -> Vec<Unhosted> {
        if parents.is_empty() || !self.timer.is_due() {
            return Vec::new();
        }
        let (now_ns, last_pid) = (sys::now_ns(), Task::last_id_given());
        if std::mem::replace(&mut self.last_pid, last_pid) != last_pid || last_pid.is_none() {
            let pids = parents.iter().flat_map(|&pid| Task::all_of(pid)).flat_map(Task::children);
            self.children =
                pids.map(|pid| (pid, *self.children.get(&pid).unwrap_or(&Some(now_ns)))).collect();
        }
        let mut found = Vec::new();
        for (&pid, seen_ns) in &mut self.children {
            let Some(has_started) = seen_ns.map(|seen_ns| now_ns > seen_ns + STARTING_NS) else { continue };
            let task = Task::main_of(pid);
            let obstacle = obstacle_of(task, has_started);
            if let (Some(obstacle), Some(name)) = (obstacle, task.name()) {
                found.push(Unhosted { pid, name: String::from_utf8_lossy(&name).into_owned(), obstacle });
            }
            if obstacle.is_some() || has_started {
                *seen_ns = None;
            }
        }
        found
    }
}

/// Until its `exec`, a child has its parent's file and agent, and so no obstacle.
fn obstacle_of(task: Task, has_started: bool) -> Option<Obstacle> {
    let path = CString::new(task.path("exe").into_os_string().into_encoded_bytes()).ok()?;
    let in_file = executable::obstacle(libc::AT_FDCWD, &path, &mut Buffers::default());
    in_file
        .or_else(|| (has_started && tickscope_outside::lacks_agent(task)).then_some(Obstacle::NotPreloaded))
}
