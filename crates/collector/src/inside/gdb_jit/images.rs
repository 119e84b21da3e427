//! Putting the functions of the images that the agent announces into the catalog, and taking them out again.

use std::ops::Range;
use std::sync::Mutex;

use tickscope_format::records::{CodeInfo, Inlined};
use tickscope_os::process::{Process, ProcessMemory};
use tickscope_recorder::catalog::{Catalog, CodeSource, Date};
use tickscope_recorder::lock;
use tickscope_symbols::{JitFunction, jit_functions};
use tickscope_wire::gdb_jit::Notice;

/// No larger image is read from the process, nor the bytes of more code.
const MAX_READ_BYTES: u64 = 256 << 20;
/// Offsets into a piece of code have 32 bits, and a frame's address has 62.
const MAX_CODE_BYTES: u64 = u32::MAX as u64;
const MAX_ADDRESS: u64 = 1 << 62;

/// `copied` is what came after the notice. Returns `None` if the notice is corrupt.
pub fn apply_notice(notice: &Notice, copied: &[u8], pid: u32, catalog: &Mutex<Catalog>) -> Option<()> {
    let Range { start, end } = notice.code;
    if start >= end || end > MAX_ADDRESS || end - start > MAX_CODE_BYTES {
        return None;
    }
    retire(&mut lock(catalog), notice.code.clone(), notice.time_ns);
    if notice.image.length == 0 {
        return Some(());
    }
    if !copied.is_empty() {
        let (image, code) = copied.split_at_checked(notice.image.length.try_into().ok()?)?;
        add_functions(notice, image, code, catalog);
    } else if let Some((image, code)) = read_from_process(notice, pid) {
        add_functions(notice, &image, &code, catalog);
    }
    Some(())
}

/// Ends the code from images that was at these addresses at that time.
pub fn retire(catalog: &mut Catalog, addresses: Range<u64>, time_ns: u64) {
    let ended = catalog
        .code_in(addresses)
        .filter(|code| code.id == CodeSource::Gdb as u64 && code.from_ns <= time_ns);
    for start in Vec::from_iter(ended.map(|code| code.addresses.start)) {
        catalog.displace(start, None, time_ns);
    }
}

/// The image and the code's bytes, unless the image has been freed since the notice.
fn read_from_process(notice: &Notice, pid: u32) -> Option<(Vec<u8>, Vec<u8>)> {
    let memory = Process::new(pid).open_memory()?;
    let fill = |address: u64, bytes: &mut [u8]| (memory.read(address, bytes) == bytes.len()).then_some(());
    let read = |address: u64, length: u64| {
        if length > MAX_READ_BYTES {
            return None;
        }
        let mut bytes = vec![0; length as usize];
        fill(address, &mut bytes).map(|()| bytes)
    };
    let image = read(notice.image.address, notice.image.length)?;
    let code = read(notice.code.start, notice.code.end - notice.code.start).unwrap_or_default();
    // If the image is still there now, it was there while it and the code were read.
    let check_word =
        notice.image.check_word(|offset, bytes| fill(notice.image.address.checked_add(offset)?, bytes))?;
    (check_word == notice.check_word).then_some((image, code))
}

fn add_functions(notice: &Notice, image: &[u8], code: &[u8], catalog: &Mutex<Catalog>) {
    for function in jit_functions(image, &notice.code).unwrap_or_default() {
        let addresses = function.addresses.clone();
        let offsets =
            (addresses.start - notice.code.start) as usize..(addresses.end - notice.code.start) as usize;
        let info = CodeInfo { bytes: code.get(offsets).unwrap_or_default().to_vec(), ..describe(function) };
        let mut catalog = lock(catalog);
        // A runtime that writes a log too must not get two names for one function.
        if !catalog.code_in(addresses.clone()).any(|logged| logged.addresses == addresses) {
            catalog.announce(CodeSource::Gdb, addresses, Date::Exact(notice.time_ns), info);
        }
    }
}

fn describe(JitFunction { name, addresses, rows }: JitFunction) -> CodeInfo {
    let mut info = CodeInfo { name, ..CodeInfo::default() };
    if let Some(first) = rows.iter().filter_map(|(_, calls)| calls.first()).find(|call| call.line != 0) {
        (info.file, info.line) = (first.file.clone(), first.line);
    }
    let offset_of = |address: u64| (address - addresses.start) as u32;
    // The places in `info.inlined` of the calls that the last row was in, outermost first.
    let mut open_calls = Vec::<usize>::new();
    for (number, (address, calls)) in rows.iter().enumerate() {
        let start = offset_of(*address);
        let end = offset_of(rows.get(number + 1).map_or(addresses.end, |&(next, _)| next));
        for (depth, (caller, callee)) in calls.iter().zip(calls.iter().skip(1)).enumerate() {
            let goes_on = open_calls.get(depth).is_some_and(|&place| {
                let open = &info.inlined[place];
                open.name == callee.name && open.call_line == caller.line
            });
            if !goes_on {
                open_calls.truncate(depth);
                open_calls.push(info.inlined.len());
                let (name, file) = (callee.name.clone(), callee.file.clone());
                info.inlined.push(Inlined { start, end, name, file, call_line: caller.line });
            }
            info.inlined[open_calls[depth]].end = end;
        }
        open_calls.truncate(calls.len().saturating_sub(1));
        info.lines.push((start, calls.last().map_or(0, |innermost| innermost.line)));
    }
    info.lines.dedup_by_key(|&mut (_, line)| line);
    info
}
