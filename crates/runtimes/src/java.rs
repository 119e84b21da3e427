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

/// The table is in no order.
pub(super) fn line_at(lines: &[(u32, u32)], bytecode: u32) -> u32 {
    lines.iter().filter(|&&(from, _)| from <= bytecode).max().map_or(0, |&(_, line)| line)
}

pub fn describe(JavaCode { bytes, name, methods, mut places, .. }: JavaCode, tier: &str) -> CodeInfo {
    let Some(&((own_id, _), _)) = methods.first() else {
        return CodeInfo { name, tier: BUILTIN.into(), bytes, ..CodeInfo::default() };
    };
    let named = methods
        .iter()
        .map(|((id, class), ((name, file), lines))| (*id, (method_name(class, name), file, lines)));
    let methods: FxHashMap<u64, _> = named.collect();
    let (name, file, lines) = methods[&own_id].clone();
    let mut info = CodeInfo {
        name,
        tier: tier.into(),
        file: file.clone(),
        line: line_at(lines, 0),
        ..CodeInfo::default()
    };
    places.sort_by_key(|&(offset, _)| offset);
    // The inlined calls that the last place was in: each one's method, its call's bytecode, and its index in `inlined`.
    let (mut start, mut open) = (0, Vec::<(u64, u32, usize)>::new());
    for (end, calls) in places {
        let end = end.min(bytes.len() as u64) as u32;
        if end <= start || calls.iter().any(|(id, _)| !methods.contains_key(id)) {
            continue;
        }
        let nested = calls.windows(2).rev().map(|pair| (pair[0].0, pair[1]));
        open.truncate(
            nested
                .clone()
                .zip(&open)
                .take_while(|&((id, (_, call)), &(known, at, _))| (id, call) == (known, at))
                .count(),
        );
        for (id, (caller, call)) in nested.skip(open.len()) {
            let ((name, file, _), call_line) = (methods[&id].clone(), line_at(methods[&caller].2, call));
            open.push((id, call, info.inlined.len()));
            info.inlined.push(Inlined { start, end, name, file: file.clone(), call_line });
        }
        open.iter().for_each(|&(.., index)| info.inlined[index].end = end);
        info.lines.extend(calls.first().map(|(id, bytecode)| (start, line_at(methods[id].2, *bytecode))));
        start = end;
    }
    // What follows the last place is stubs.
    info.lines.push((start, info.line));
    info.lines.dedup_by_key(|&mut (_, line)| line);
    CodeInfo { bytes, ..info }
}
