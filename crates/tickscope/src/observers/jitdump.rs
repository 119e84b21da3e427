//! Writes a jitdump, from which `perf inject --jit` takes generated code, its lines and its moves.

use std::io;
use std::path::Path;

use rustc_hash::FxHashMap;
use tickscope_os::PerfMarker;
use tickscope_probe::sys;
use tickscope_text::inert;

use super::elf::MACHINE;
use super::event::{CodeEvent, CodeObserver};
use super::output::{Out, machine_code, name_with_tier, write_record};

const MAGIC: u32 = 0x4a69_5444;
/// perf refuses the 2 that the specification has in its title.
const VERSION: u32 = 1;
const FILE_HEADER_BYTES: u32 = 40;
const RECORD_HEADER_BYTES: u32 = 16;
const LOAD: u32 = 0;
const MOVE: u32 = 1;
const DEBUG_INFO: u32 = 2;
const CLOSE: u32 = 3;

pub(super) struct Jitdump {
    out: Out,
    /// perf finds the file by this mapping of it.
    _marker: Option<PerfMarker>,
    /// The index of the load record of each piece of live code, by the code's id.
    indexes: FxHashMap<u64, u64>,
    loads: u64,
}

fn u64s(values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_ne_bytes()).collect()
}

fn u32s(values: &[u32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_ne_bytes()).collect()
}

fn record(kind: u32, time_ns: u64, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [u32s(&[kind, RECORD_HEADER_BYTES + body.len() as u32]), u64s(&[time_ns]), body].concat()
}

/// Returns the record of the code's lines, which is empty if there are none. It has to come just before the load
/// record.
fn debug_info(code: CodeEvent<'_>) -> Vec<u8> {
    let addresses = code.addresses();
    let (file, first_line) = code.source();
    let mut lines: Vec<(u64, &str, u32)> =
        code.lines().map(|at| (addresses.start + u64::from(at.offset), at.file, at.line)).collect();
    if lines.first().is_none_or(|&(address, ..)| address > addresses.start) {
        lines.insert(0, (addresses.start, file, first_line));
    }
    lines.retain(|&(_, file, line)| !file.is_empty() && line > 0);
    // perf ends the table at its last entry.
    let Some(&(_, file, line)) = lines.last() else { return Vec::new() };
    lines.push((addresses.end, file, line));
    let mut body = u64s(&[addresses.start, lines.len() as u64]);
    for (address, file, line) in lines {
        body.extend([&u64s(&[address])[..], &u32s(&[line, 0]), inert(file).as_bytes(), &[0]].concat());
    }
    record(DEBUG_INFO, code.time_ns, &[&body])
}

impl Jitdump {
    pub fn begin(mut out: Out, path: &Path) -> io::Result<Self> {
        let header = u32s(&[MAGIC, VERSION, FILE_HEADER_BYTES, MACHINE.into(), 0, sys::pid()]);
        write_record(&mut out, &[&header, &u64s(&[sys::now_ns(), 0])])?;
        Ok(Self { out, _marker: PerfMarker::of_file(path), indexes: FxHashMap::default(), loads: 0 })
    }
}

impl CodeObserver for Jitdump {
    fn created(&mut self, code: CodeEvent<'_>) -> io::Result<()> {
        let start = code.addresses().start;
        let bytes = machine_code(code)?;
        self.loads += 1;
        self.indexes.insert(code.id(), self.loads);
        let fields =
            [u32s(&[sys::pid(), sys::tid()]), u64s(&[start, start, bytes.len() as u64, self.loads])].concat();
        // perf takes the record's last bytes for the code, so there must be no padding.
        let load = record(LOAD, code.time_ns, &[&fields, name_with_tier(code).as_bytes(), &[0], &bytes]);
        write_record(&mut self.out, &[&debug_info(code), &load])
    }

    fn moved(&mut self, code: CodeEvent<'_>, from: u64) -> io::Result<()> {
        let to = code.addresses();
        let index = self.indexes.get(&code.id()).copied().unwrap_or(0);
        let fields = u64s(&[to.start, from, to.start, to.end - to.start, index]);
        let moved = record(MOVE, code.time_ns, &[&u32s(&[sys::pid(), sys::tid()]), &fields]);
        write_record(&mut self.out, &[&moved])
    }

    fn retired(&mut self, code: CodeEvent<'_>) -> io::Result<()> {
        self.indexes.remove(&code.id());
        Ok(())
    }

    fn finish(&mut self) -> io::Result<()> {
        write_record(&mut self.out, &[&record(CLOSE, sys::now_ns(), &[])])
    }
}
