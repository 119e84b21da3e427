//! perf's jitdump.

use std::io;
use std::path::Path;

use rustc_hash::FxHashMap;
use tickscope_os::Marker;
use tickscope_probe::sys;
use tickscope_text::inert;

use super::elf::MACHINE;
use super::log::{Out, machine_code, name_with_tier, write_record};
use super::{CodeEvent, CodeObserver};

const MAGIC: u32 = 0x4a69_5444;
/// perf refuses the 2 that the specification has in its title.
const VERSION: u32 = 1;
const LOAD: u32 = 0;
const MOVE: u32 = 1;
const DEBUG_INFO: u32 = 2;
const CLOSE: u32 = 3;

pub(super) struct Jitdump {
    out: Out,
    _marker: Option<Marker>,
    /// Of the live code, by id.
    indexes: FxHashMap<u64, u64>,
    loads: u64,
}

fn words(values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_ne_bytes()).collect()
}

fn halves(values: &[u32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_ne_bytes()).collect()
}

fn record(kind: u32, time_ns: u64, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [halves(&[kind, 16 + body.len() as u32]), words(&[time_ns]), body].concat()
}

/// It has to come just before its code's record.
fn debug_info(code: CodeEvent<'_>) -> Vec<u8> {
    let (addresses, (file, first_line)) = (code.addresses(), code.source());
    let mut lines: Vec<(u64, &str, u32)> =
        code.lines().map(|at| (addresses.start + u64::from(at.offset), at.file, at.line)).collect();
    if lines.first().is_none_or(|&(address, ..)| address > addresses.start) {
        lines.insert(0, (addresses.start, file, first_line));
    }
    lines.retain(|&(_, file, line)| !file.is_empty() && line > 0);
    // perf ends the table at its last entry.
    let Some(&(_, file, line)) = lines.last() else { return Vec::new() };
    lines.push((addresses.end, file, line));
    let entries = lines.iter().flat_map(|&(address, file, line)| {
        [&words(&[address])[..], &halves(&[line, 0]), inert(file).as_bytes(), &[0]].concat()
    });
    record(
        DEBUG_INFO,
        code.time_ns,
        &[&words(&[addresses.start, lines.len() as u64]), &Vec::from_iter(entries)],
    )
}

impl Jitdump {
    pub fn begin(mut out: Out, path: &Path) -> io::Result<Self> {
        write_record(
            &mut out,
            &[&halves(&[MAGIC, VERSION, 40, MACHINE.into(), 0, sys::pid()]), &words(&[sys::now_ns(), 0])],
        )?;
        Ok(Self { out, _marker: Marker::of_file(path), indexes: FxHashMap::default(), loads: 0 })
    }
}

impl CodeObserver for Jitdump {
    fn created(&mut self, code: CodeEvent<'_>) -> io::Result<()> {
        let (start, bytes) = (code.addresses().start, machine_code(code)?);
        self.loads += 1;
        self.indexes.insert(code.id(), self.loads);
        let fields =
            [halves(&[sys::pid(), sys::tid()]), words(&[start, start, bytes.len() as u64, self.loads])]
                .concat();
        // perf takes the record's last bytes for the code, so there must be no padding.
        let load = record(LOAD, code.time_ns, &[&fields, name_with_tier(code).as_bytes(), &[0], &bytes]);
        write_record(&mut self.out, &[&debug_info(code), &load])
    }

    fn moved(&mut self, code: CodeEvent<'_>, from: u64) -> io::Result<()> {
        let (to, index) = (code.addresses(), self.indexes.get(&code.id()).copied().unwrap_or(0));
        let fields = words(&[to.start, from, to.start, to.end - to.start, index]);
        write_record(
            &mut self.out,
            &[&record(MOVE, code.time_ns, &[&halves(&[sys::pid(), sys::tid()]), &fields])],
        )
    }

    fn retired(&mut self, code: CodeEvent<'_>) -> io::Result<()> {
        self.indexes.remove(&code.id());
        Ok(())
    }

    fn finish(&mut self) -> io::Result<()> {
        write_record(&mut self.out, &[&record(CLOSE, sys::now_ns(), &[])])
    }
}
