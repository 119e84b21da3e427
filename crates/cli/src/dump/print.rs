//! Writing dumps as text and as JSON.

use std::io::{self, Write};

use serde_json::json;
use tickscope_text::{counted, inert};

use super::take::{Dump, Group, StackFrame, Thread};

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
    for Group { threads, stack } in &dump.groups {
        writeln!(out)?;
        for Thread { tid, name, state, call } in threads.iter().take(MAX_NAMED) {
            write!(out, "Thread {tid} ({}): {state}", inert(name))?;
            writeln!(out, "{}{}", if call.is_empty() { "" } else { " in " }, inert(call))?;
        }
        if threads.len() > MAX_NAMED {
            writeln!(out, "and {} more with the same stack", threads.len() - MAX_NAMED)?;
        }
        // A recursion is shown once.
        for run in stack.frames.chunk_by(PartialEq::eq) {
            let times = if run.len() > 1 { format!(" × {}", run.len()) } else { String::new() };
            writeln!(out, "    {}{times}", inert(&describe(&run[0])))?;
        }
        if let Some(marker) = stack.marker {
            writeln!(out, "    {marker}")?;
        }
    }
    for note in &dump.notes {
        writeln!(out, "\nNote: {}", inert(note))?;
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
    let thread = |Thread { tid, name, state, call }: &Thread| json!({"tid": tid, "name": name, "state": state, "waits_in": text(call)});
    let frame = |StackFrame { name, kind, module, file, line }: &StackFrame| json!({"name": name, "kind": kind.name(), "module": text(module), "file": text(file), "line": (*line != 0).then_some(line)});
    let group = |Group { threads, stack }: &Group| {
        json!({
            "threads": Vec::from_iter(threads.iter().map(thread)),
            "frames": Vec::from_iter(stack.frames.iter().map(frame)),
            "is_whole": stack.marker.is_none(),
        })
    };
    let process = |Dump { pid, name, groups, notes }: &Dump| json!({"pid": pid, "name": name, "groups": Vec::from_iter(groups.iter().map(group)), "notes": notes});
    writeln!(out, "{}", json!({"type": "Dump", "processes": Vec::from_iter(dumps.iter().map(process))}))
}
