//! Working out why we may not look at a process, and the smallest step that would allow it.

use std::io;

use super::task::Task;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Perf,
    /// Stopping its threads, or reading its memory.
    Ptrace,
}

pub(super) fn setting(name: &str) -> Option<i64> {
    std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}

/// One sentence, with no full stop.
pub fn why_refused(task: Task, access: Access, error: &io::Error) -> String {
    use std::os::unix::fs::MetadataExt;

    let call = if access == Access::Perf { "perf_event_open" } else { "ptrace" };
    match error.raw_os_error() {
        Some(libc::ESRCH) => return "it has ended".into(),
        Some(libc::EMFILE) => {
            return "each thread needs a descriptor for each processor; raise `ulimit -Hn`".into();
        }
        _ => {}
    }
    // SAFETY: it takes no argument.
    let user = unsafe { libc::geteuid() };
    let users = task.status("Uid");
    let tracer = task.status("TracerPid").pop().and_then(|tid| Some(Task::of_thread(tid.parse().ok()?)?.pid));
    let has_filter = Task::main_of(std::process::id()).status("Seccomp") == ["2"];
    if user != 0 && users.iter().any(|other| *other != user.to_string()) {
        format!(
            "it belongs to user {}; run tickscope as that user, or with sudo",
            users[1.min(users.len() - 1)]
        )
    } else if user != 0 && task.path("maps").metadata().is_ok_and(|facts| facts.uid() != user) {
        "it is not dumpable, as after a change of user; run tickscope with sudo".into()
    } else if let (Access::Ptrace, Some(tracer)) = (access, tracer) {
        format!("process {tracer}, a debugger perhaps, is tracing it; detach that first")
    } else if access == Access::Perf
        && user != 0
        && setting("perf_event_paranoid").is_some_and(|level| level > 2)
    {
        "kernel.perf_event_paranoid forbids perf; run `sudo sysctl kernel.perf_event_paranoid=2`".into()
    } else if access == Access::Ptrace
        && user != 0
        && setting("yama/ptrace_scope").is_some_and(|scope| scope > 0)
    {
        "Yama forbids ptrace; run tickscope with sudo, or run `sudo sysctl kernel.yama.ptrace_scope=0`".into()
    } else if has_filter {
        let capability = if access == Access::Perf { "PERFMON" } else { "SYS_PTRACE" };
        format!("a seccomp filter refuses {call}; allow it, in Docker with `--cap-add {capability}`")
    } else {
        format!("{call} is refused ({error}); check the security module's log, or run tickscope with sudo")
    }
}

/// Has Yama let our parent's descendants, the sampler among them, read this process. A child may call it before `exec`.
pub fn allow_parent_to_trace() {
    // SAFETY: neither takes a pointer. Without Yama the request fails, and is not needed.
    unsafe { libc::prctl(libc::PR_SET_PTRACER, libc::getppid() as libc::c_ulong) };
}
