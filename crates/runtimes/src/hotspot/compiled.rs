//! Describing a compiled Java method from what JVMTI says of it.

use rustc_hash::FxHashMap;
use tickscope_format::records::{BUILTIN, CodeInfo, Inlined, JavaCode};

/// `class` is a signature, or a name as the JVM keeps it. A hidden class's ends with an address, which is left out.
pub(super) fn method_name(class: &str, method: &str) -> String {
    let class = class.strip_prefix('L').and_then(|rest| rest.strip_suffix(';')).unwrap_or(class);
    let class =
        [".0x", "+0x", "/0x"].iter().find_map(|mark| class.split_once(mark)).map_or(class, |(name, _)| name);
    format!("{}.{method}", class.replace('/', "."))
}

/// The line of a bytecode, from a table of offsets and lines that is in no order.
pub(super) fn line_at(lines: &[(u32, u32)], bytecode: u32) -> u32 {
    lines.iter().filter(|&&(from, _)| from <= bytecode).max().map_or(0, |&(_, line)| line)
}

struct Method<'a> {
    name: String,
    file: &'a str,
    lines: &'a [(u32, u32)],
}

/// An inlined call that the code is in.
struct OpenCall {
    callee: u64,
    /// The caller's bytecode that makes the call.
    bytecode: u32,
    /// Its index in [`CodeInfo::inlined`].
    index: usize,
}

/// `code.places` divides the code into stretches. Each has its end, and its stack of methods and bytecodes, leaf first.
pub(super) fn describe(mut code: JavaCode, tier: &str) -> CodeInfo {
    let Some(&((own_id, _), _)) = code.methods.first() else {
        return CodeInfo { name: code.name, tier: BUILTIN.into(), bytes: code.bytes, ..CodeInfo::default() };
    };
    let mut methods = FxHashMap::default();
    for ((id, class), ((name, file), lines)) in &code.methods {
        methods.insert(*id, Method { name: method_name(class, name), file, lines });
    }
    let own = &methods[&own_id];
    let mut info = CodeInfo {
        name: own.name.clone(),
        tier: tier.into(),
        file: own.file.into(),
        line: line_at(own.lines, 0),
        bytes: code.bytes,
        ..CodeInfo::default()
    };
    code.places.sort_by_key(|&(end, _)| end);
    let mut start = 0;
    let mut open_calls = Vec::<OpenCall>::new();
    for (end, stack) in code.places {
        let end = end.min(info.bytes.len() as u64) as u32;
        if end <= start || stack.iter().any(|(id, _)| !methods.contains_key(id)) {
            continue;
        }
        for (depth, pair) in stack.windows(2).rev().enumerate() {
            let ((callee, _), (caller, bytecode)) = (pair[0], pair[1]);
            if open_calls.get(depth).is_none_or(|open| (open.callee, open.bytecode) != (callee, bytecode)) {
                open_calls.truncate(depth);
                open_calls.push(OpenCall { callee, bytecode, index: info.inlined.len() });
                let Method { name, file, .. } = &methods[&callee];
                let call_line = line_at(methods[&caller].lines, bytecode);
                info.inlined.push(Inlined {
                    start,
                    end,
                    name: name.clone(),
                    file: (*file).into(),
                    call_line,
                });
            }
            info.inlined[open_calls[depth].index].end = end;
        }
        open_calls.truncate(stack.len().saturating_sub(1));
        if let Some((id, bytecode)) = stack.first() {
            info.lines.push((start, line_at(methods[id].lines, *bytecode)));
        }
        start = end;
    }
    // What follows the last stretch is stubs.
    info.lines.push((start, info.line));
    info.lines.dedup_by_key(|&mut (_, line)| line);
    info
}
