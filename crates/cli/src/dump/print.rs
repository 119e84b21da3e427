//! Writing dumps as text and as JSON.

use std::io::{self, Write};

use serde_json::json;
use tickscope_text::{counted, inert};

use super::take::{Dump, Group, Lock, Stack, StackFrame, TaskGroup, Thread};

/// The text names this many threads of a group.
const MAX_NAMED: usize = 8;

pub fn write_text(dumps: &[Dump], out: &mut dyn Write) -> io::Result<()> {
    for (index, dump) in dumps.iter().enumerate() {
        if index > 0 {
            writeln!(out)?;
        }
        write_process(dump, out)?;
    }
    Ok(())
}

fn write_process(dump: &Dump, out: &mut dyn Write) -> io::Result<()> {
    let thread_count = dump.groups.iter().map(|group| group.threads.len() as u64).sum();
    writeln!(out, "Process {} ({}): {}", dump.pid, inert(&dump.name), counted(thread_count, "thread"))?;
    let threads = || dump.groups.iter().flat_map(|group| &group.threads);
    let title = |tid: u32| match threads().find(|thread| thread.tid == tid) {
        Some(thread) => format!("{tid} ({})", inert(&thread.name)),
        None => tid.to_string(),
    };
    let lock_text = |Lock { kind, address, holder }: &Lock| {
        let address = if *address == 0 { String::new() } else { format!(" {address:#x}") };
        let holder = holder.map(|holder| format!(", held by thread {}", title(holder))).unwrap_or_default();
        format!("{}{address}{holder}", kind.name())
    };
    for cycle in &dump.deadlocks {
        writeln!(out, "\nDeadlock:")?;
        for &tid in cycle {
            let lock = threads().find(|thread| thread.tid == tid).and_then(|thread| thread.lock.as_ref());
            writeln!(out, "    thread {} waits for {}", title(tid), lock.map(lock_text).unwrap_or_default())?;
        }
    }
    for Group { threads, stack } in &dump.groups {
        writeln!(out)?;
        for Thread { tid, name, state, call, lock } in threads.iter().take(MAX_NAMED) {
            write!(out, "Thread {tid} ({}): {state}", inert(name))?;
            match lock {
                Some(lock) => writeln!(out, " for {}", lock_text(lock))?,
                None => writeln!(out, "{}{}", if call.is_empty() { "" } else { " in " }, inert(call))?,
            }
        }
        if threads.len() > MAX_NAMED {
            writeln!(out, "and {} more with the same stack", threads.len() - MAX_NAMED)?;
        }
        write_stack(stack, out)?;
    }
    for TaskGroup { names, stack } in &dump.tasks {
        let ids =
            Vec::from_iter(names.iter().filter_map(|name| name.strip_prefix("goroutine ")).take(MAX_NAMED));
        let (count, more) = (names.len() as u64, if names.len() > MAX_NAMED { ", …" } else { "" });
        if ids.is_empty() {
            writeln!(out, "\n{}:", counted(count, "suspended task"))?;
        } else {
            writeln!(out, "\n{} ({}{more}):", counted(count, "goroutine"), ids.join(", "))?;
        }
        write_stack(stack, out)?;
    }
    for note in &dump.notes {
        writeln!(out, "\nNote: {}", inert(note))?;
    }
    Ok(())
}

fn write_stack(stack: &Stack, out: &mut dyn Write) -> io::Result<()> {
    // A recursion is shown once.
    for run in stack.frames.chunk_by(PartialEq::eq) {
        let times = if run.len() > 1 { format!(" × {}", run.len()) } else { String::new() };
        writeln!(out, "    {}{times}", inert(&describe(&run[0])))?;
    }
    if let Some(marker) = stack.marker {
        writeln!(out, "    {marker}")?;
    }
    Ok(())
}

fn describe(StackFrame { name, module, file, line, .. }: &StackFrame) -> String {
    match (&**file, line) {
        ("", _) if module.is_empty() || name.starts_with(module) => name.clone(),
        ("", _) => format!("{name}  ({module})"),
        (_, 0) => format!("{name}  ({file})"),
        _ => format!("{name}  ({file}:{line})"),
    }
}

pub fn write_json(dumps: &[Dump], out: &mut dyn Write) -> io::Result<()> {
    let text = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    let lock = |Lock { kind, address, holder }: &Lock| json!({"kind": kind.name(), "address": (*address != 0).then(|| format!("{address:#x}")), "holder": holder});
    let thread = |thread: &Thread| json!({"tid": thread.tid, "name": thread.name, "state": thread.state, "waits_in": text(&thread.call), "lock": thread.lock.as_ref().map(lock)});
    let frame = |StackFrame { name, kind, module, file, line }: &StackFrame| json!({"name": name, "kind": kind.name(), "module": text(module), "file": text(file), "line": (*line != 0).then_some(line)});
    let group = |Group { threads, stack }: &Group| {
        json!({
            "threads": Vec::from_iter(threads.iter().map(thread)),
            "frames": Vec::from_iter(stack.frames.iter().map(frame)),
            "is_whole": stack.marker.is_none(),
        })
    };
    let task_group = |TaskGroup { names, stack }: &TaskGroup| json!({"names": names, "frames": Vec::from_iter(stack.frames.iter().map(frame)), "is_whole": stack.marker.is_none()});
    let process = |Dump { pid, name, groups, tasks, deadlocks, notes }: &Dump| {
        json!({
            "pid": pid,
            "name": name,
            "groups": Vec::from_iter(groups.iter().map(group)),
            "tasks": Vec::from_iter(tasks.iter().map(task_group)),
            "deadlocks": deadlocks,
            "notes": notes,
        })
    };
    writeln!(out, "{}", json!({"type": "Dump", "processes": Vec::from_iter(dumps.iter().map(process))}))
}
