//! Parses perf's jitdump: a header, and records that each begin with their kind, size and time.

use tickscope_format::records::{CodeInfo, INTERPRETED};

use super::event::LogEvent;
use super::names::{BASELINE, Dialect, MAX_NAME_BYTES};
use super::parser::{MAX_RECORD_BYTES, Parser, Step};
use crate::little_endian::{u32_at, u64_at};

pub(super) const MAGIC: u32 = 0x4a69_5444;
const HEADER_BYTES: usize = 40;
const PREFIX_BYTES: usize = 16;
/// The header's flag for times that are the processor's counter, which we cannot convert.
const HAS_RAW_TIMES: u64 = 1;
// The kinds of record.
const LOAD: u32 = 0;
const MOVE: u32 = 1;
const DEBUG_INFO: u32 = 2;
/// V8, Dart and LLVM add the size of an ELF header to the address of each line, to suit an old perf.
const LINE_BIAS: u64 = 0x40;

struct Line {
    address: u64,
    line: u32,
    /// An index into `Jitdump::files`.
    file: usize,
}

#[derive(Clone, Copy)]
struct Header {
    pid: u32,
    flags: u64,
}

#[derive(Default)]
pub(super) struct Jitdump {
    header: Option<Header>,
    /// The lines and files of the last debug record, which describes the next load.
    lines: Vec<Line>,
    files: Vec<Vec<u8>>,
    /// The start of the code that the record says it is for.
    described: u64,
    /// What this file's writer adds to the address of each line, once its lines have shown that.
    bias: Option<u64>,
}

fn take_c_string<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let text = input.split_off(..input.iter().position(|&byte| byte == 0)?);
    input.split_off_first();
    text
}

/// The V8 of Node 18 and 24 often copies a file's name from memory that it has freed. The length is right, but there
/// can be zeros within. So a name ends at the zero that the next entry's address follows, or with the record.
fn take_v8_file_name<'a>(entries: &mut &'a [u8], code_start: u64, is_last: bool) -> Option<&'a [u8]> {
    let is_in_code = |address: u64| address.wrapping_sub(code_start) < MAX_RECORD_BYTES as u64;
    let ends_name = |bytes: &[u8]| bytes[0] == 0 && u64_at(bytes, 1).is_some_and(is_in_code);
    let length = if is_last { entries.len() } else { entries.windows(9).position(ends_name)? + 1 };
    let name = entries.split_off(..length)?;
    Some(&name[..name.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)])
}

impl Jitdump {
    /// Reads a debug record, keeping the entries before the first that makes no sense.
    fn read_lines(&mut self, record: &[u8], dialect: Dialect) -> Option<()> {
        self.lines.clear();
        self.files.clear();
        let code_start = u64_at(record, 16)?;
        self.described = code_start;
        let count = u64_at(record, 24)?;
        let mut entries = record.get(32..)?;
        for left in (0..count).rev() {
            let fixed = entries.split_off(..16)?;
            let name = match dialect {
                Dialect::V8 => take_v8_file_name(&mut entries, code_start, left == 0)?,
                _ => take_c_string(&mut entries)?,
            };
            let name = &name[..name.len().min(MAX_NAME_BYTES)];
            // A name of 0xff stands for the file before.
            if self.files.last().is_none_or(|last| name != b"\xff" && name != last) {
                self.files.push(name.to_vec());
            }
            self.lines.push(Line {
                address: u64_at(fixed, 0)?,
                line: u32_at(fixed, 8)?,
                file: self.files.len() - 1,
            });
        }
        Some(())
    }

    /// LLVM leaves no mark in its files, but it gives the first instruction of each function a line. A single line that is
    /// nearer to its function's start than the bias proves that there is none.
    fn learn_bias(&mut self) {
        let lowest = self.lines.iter().map(|line| line.address).min();
        match lowest.map(|lowest| lowest.saturating_sub(self.described)) {
            Some(..LINE_BIAS) => self.bias = Some(0),
            Some(LINE_BIAS) => _ = self.bias.get_or_insert(LINE_BIAS),
            _ => {}
        }
    }

    fn attach_lines(&mut self, info: &mut CodeInfo, start: u64, length: u64, dialect: Dialect) {
        self.learn_bias();
        let lines = std::mem::take(&mut self.lines);
        let files = std::mem::take(&mut self.files);
        let Some(first) = lines.first() else { return };
        // For baseline code, V8 gives offsets in the bytecode as if they were in the instructions.
        if dialect == Dialect::V8 && info.tier == BASELINE {
            return;
        }
        let own_file = &files[first.file];
        let is_dart = own_file.ends_with(b".cmts");
        let bias = if dialect == Dialect::V8 || is_dart { LINE_BIAS } else { self.bias.unwrap_or(0) };
        // Erlang's first line begins at a header before the function, and holds on into it.
        let lowest = if self.described == start { start.wrapping_add(bias) } else { 0 };
        let start = start.wrapping_add(bias);
        if is_dart || (info.file.is_empty() && info.line == 0) {
            info.file = String::from_utf8_lossy(own_file).into_owned();
        }
        // Code from another file has been inlined, and nothing says from which function.
        let offsets = lines.iter().map(|at| {
            (
                at.address.max(lowest).wrapping_sub(start),
                if files[at.file] == *own_file { at.line } else { 0 },
            )
        });
        info.lines = offsets
            .filter(|&(offset, _)| offset < length)
            .map(|(offset, line)| (offset as u32, line))
            .collect();
        info.lines.sort_by_key(|&(offset, _)| offset);
        info.lines.dedup_by_key(|&mut (_, line)| line);
    }

    fn load(&mut self, record: &[u8], time_ns: Option<u64>, dialect: &mut Dialect) -> Option<Step> {
        let start = u64_at(record, 32)?;
        let length = u64_at(record, 40)?;
        let mut rest = record.get(56..)?;
        let mut info = dialect.describe(take_c_string(&mut rest)?);
        self.attach_lines(&mut info, start, length, *dialect);
        // Some writers pad the name, and perf takes the record's last bytes. Some leave the code out.
        let bytes = if rest.is_empty() {
            rest
        } else {
            rest.get(rest.len().checked_sub(length.try_into().ok()?)?..)?
        };
        if info.tier != INTERPRETED {
            info.bytes = bytes.to_vec();
        }
        Some(Step::code(time_ns, start, length, info))
    }
}

impl Parser for Jitdump {
    fn next(&mut self, input: &mut &[u8], dialect: &mut Dialect, _: bool) -> Option<Step> {
        let Some(Header { flags, .. }) = self.header else {
            let header = input.get(..HEADER_BYTES)?;
            let size = u32_at(header, 8)? as usize;
            if u32_at(header, 0)? != MAGIC || !(HEADER_BYTES..4096).contains(&size) {
                return Some(Step::Fatal);
            }
            input.split_off(..size)?;
            self.header = Some(Header { pid: u32_at(header, 20)?, flags: u64_at(header, 32)? });
            return Some(Step::Nothing);
        };
        let kind = u32_at(input, 0)?;
        let size = u32_at(input, 4)? as usize;
        let time = u64_at(input, 8)?;
        if !(PREFIX_BYTES..=MAX_RECORD_BYTES).contains(&size) {
            return Some(Step::Fatal);
        }
        let record = input.split_off(..size)?;
        let time_ns = (flags & HAS_RAW_TIMES == 0).then_some(time);
        let step = match kind {
            LOAD => self.load(record, time_ns, dialect),
            MOVE => u64_at(record, 32)
                .zip(u64_at(record, 40))
                .map(|(from, to)| Step::Found(LogEvent::Move { time_ns, from, to })),
            DEBUG_INFO => self.read_lines(record, *dialect).map(|()| Step::Nothing),
            _ => Some(Step::Nothing),
        };
        Some(step.unwrap_or(Step::Bad))
    }

    fn pid(&self) -> Option<u32> {
        self.header.map(|header| header.pid)
    }
}
