//! A snapshot as text. Each line is a keyword and its fields, and numbers are hexadecimal. `#` begins a comment line.
//!
//! | Line | Meaning |
//! |---|---|
//! | `expect TEXT` | A line of the result: the interpreters, how the walk ended, the thread's name, the stack from its root |
//! | `binary START END exported\|all` | Begins a binary, with the extent of its code and the symbols that were in view |
//! | `symbol ADDRESS SIZE NAME` | A symbol of that binary |
//! | `text ADDRESS BYTES` | Where `find_text` found these bytes |
//! | `thread POINTER END` | Begins the thread, with its thread pointer and the number of its native walk's `WalkEnd` |
//! | `register NUMBER VALUE`, `specific KEY VALUE` | A register, and a thread-specific value |
//! | `table INDEX VALUE` | A word of the readers' tables, in a snapshot that leaves out the memory that those came from |
//! | `frame PC SP FP module\|outside SYMBOL` | A native frame. The leaf is first |
//! | `interrupted` | A signal interrupted that frame, though it is not the leaf |
//! | `step RETURN SP FP [SHOWN]` | The caller that a reader gave for that frame, and the word that the sample has for it |
//! | `memory ADDRESS BYTES` | Memory of the binary or the thread, in rising order |
//!
//! `BYTES` is any mixture of little-endian 64-bit words, `:` and pairs of digits for single bytes, and `"text"`.

use std::fmt::{self, Write};

use tickscope_guests::Symbol;
use tickscope_unwind::{Caller, FollowerStep};
use tickscope_wire::event::{Frame, WalkEnd};

use super::snapshot::{Runs, SavedBinary, SavedFrame, SavedThread, Snapshot};

/// A pointer can look like a shorter text.
const MIN_TEXT_BYTES: usize = 7;
const LINE_COLUMNS: usize = 100;

/// The field that stands for the first of these bytes, and how many it stands for.
fn encode_field(address: u64, bytes: &[u8]) -> (String, usize) {
    let text_length = bytes.iter().take_while(|&&byte| matches!(byte, b' '..=b'~') && byte != b'"').count();
    if text_length >= MIN_TEXT_BYTES || text_length == bytes.len() {
        return (format!("\"{}\"", String::from_utf8_lossy(&bytes[..text_length])), text_length);
    }
    let length = bytes.len().min(8 - address as usize % 8);
    if let Ok(word) = bytes[..length].try_into() {
        return (format!("{:x}", u64::from_le_bytes(word)), length);
    }
    (bytes[..length].iter().fold(":".into(), |field, byte| format!("{field}{byte:02x}")), length)
}

fn write_runs(out: &mut fmt::Formatter<'_>, runs: &Runs) -> fmt::Result {
    for (&start, run) in &runs.0 {
        let mut offset = 0;
        while offset < run.len() {
            let mut line = format!("memory {:x}", start + offset as u64);
            while offset < run.len() && line.len() < LINE_COLUMNS {
                let (field, length) = encode_field(start + offset as u64, &run[offset..]);
                write!(line, " {field}")?;
                offset += length;
            }
            writeln!(out, "{line}")?;
        }
    }
    Ok(())
}

impl fmt::Display for Snapshot {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for line in &self.expected {
            writeln!(out, "expect {line}")?;
        }
        for binary in &self.binaries {
            let view = if binary.looks_for_stripped { "all" } else { "exported" };
            writeln!(out, "\nbinary {:x} {:x} {view}", binary.code.start, binary.code.end)?;
            for (name, Symbol { address, size }) in &binary.symbols {
                writeln!(out, "symbol {address:x} {size:x} {name}")?;
            }
            for (text, address) in &binary.texts {
                write!(out, "text {address:x}")?;
                let mut offset = 0;
                while offset < text.len() {
                    let (field, length) = encode_field(address + offset as u64, &text[offset..]);
                    write!(out, " {field}")?;
                    offset += length;
                }
                writeln!(out)?;
            }
            write_runs(out, &binary.memory)?;
        }
        let Some(thread) = &self.thread else { return Ok(()) };
        writeln!(out, "\nthread {:x} {:x}", thread.thread_pointer, thread.end as u8)?;
        for (number, value) in &thread.registers {
            writeln!(out, "register {number:x} {value:x}")?;
        }
        for (key, value) in &thread.specifics {
            writeln!(out, "specific {key:x} {value:x}")?;
        }
        for (index, value) in &thread.tables {
            writeln!(out, "table {index:x} {value:x}")?;
        }
        for (index, SavedFrame { pc, sp, fp, is_interrupted, is_in_module, symbol, step }) in
            thread.frames.iter().enumerate()
        {
            let place = if *is_in_module { "module" } else { "outside" };
            writeln!(out, "frame {pc:x} {sp:x} {fp:x} {place} {symbol}")?;
            if *is_interrupted && index > 0 {
                writeln!(out, "interrupted")?;
            }
            if let Some(FollowerStep { caller: Caller { return_address, sp, fp }, shown }) = step {
                let shown = shown.map_or(String::new(), |frame| format!(" {:x}", frame.0));
                writeln!(out, "step {return_address:x} {sp:x} {fp:x}{shown}")?;
            }
        }
        write_runs(out, &thread.memory)
    }
}

/// What is left of a line.
struct Line<'a>(&'a str);

impl<'a> Line<'a> {
    fn word(&mut self) -> &'a str {
        let word;
        (word, self.0) = self.0.split_once(' ').unwrap_or((self.0, ""));
        word
    }

    fn number<T: TryFrom<u64>>(&mut self) -> Option<T> {
        u64::from_str_radix(self.word(), 16).ok()?.try_into().ok()
    }

    fn is_either(&mut self, yes: &str, no: &str) -> Option<bool> {
        let word = self.word();
        (word == yes || word == no).then_some(word == yes)
    }

    fn bytes(&mut self) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        while !self.0.is_empty() {
            if let Some(rest) = self.0.strip_prefix('"') {
                let (text, rest) = rest.split_once('"')?;
                bytes.extend(text.bytes());
                self.0 = rest.trim_start();
                continue;
            }
            let field = self.word();
            if let Some(digits) = field.strip_prefix(':') {
                for index in (0..digits.len()).step_by(2) {
                    bytes.push(u8::from_str_radix(digits.get(index..index + 2)?, 16).ok()?);
                }
            } else {
                bytes.extend(u64::from_str_radix(field, 16).ok()?.to_le_bytes());
            }
        }
        Some(bytes)
    }
}

impl Snapshot {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut snapshot = Self::default();
        for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            snapshot.parse_line(Line(line)).ok_or_else(|| format!("unexpected line: {line}"))?;
        }
        Ok(snapshot)
    }

    fn parse_line(&mut self, mut line: Line<'_>) -> Option<()> {
        match (line.word(), &mut self.thread) {
            ("expect", _) => self.expected.push(line.0.into()),
            ("binary", None) => self.binaries.push(SavedBinary {
                code: line.number()?..line.number()?,
                looks_for_stripped: line.is_either("all", "exported")?,
                ..SavedBinary::default()
            }),
            ("symbol", None) => {
                let symbol = Symbol { address: line.number()?, size: line.number()? };
                self.binaries.last_mut()?.symbols.insert(line.0.into(), symbol);
            }
            ("text", None) => {
                let address = line.number()?;
                self.binaries.last_mut()?.texts.insert(line.bytes()?, address);
            }
            ("memory", None) => self.binaries.last_mut()?.memory.append(line.number()?, &line.bytes()?),
            ("thread", None) => {
                self.thread = Some(SavedThread {
                    thread_pointer: line.number()?,
                    end: WalkEnd::from_number(line.number()?)?,
                    ..SavedThread::default()
                });
            }
            ("register", Some(thread)) => _ = thread.registers.insert(line.number()?, line.number()?),
            ("specific", Some(thread)) => _ = thread.specifics.insert(line.number()?, line.number()?),
            ("table", Some(thread)) => _ = thread.tables.insert(line.number()?, line.number()?),
            ("frame", Some(thread)) => thread.frames.push(SavedFrame {
                pc: line.number()?,
                sp: line.number()?,
                fp: line.number()?,
                is_in_module: line.is_either("module", "outside")?,
                symbol: line.0.into(),
                is_interrupted: thread.frames.is_empty(),
                step: None,
            }),
            ("interrupted", Some(thread)) => thread.frames.last_mut()?.is_interrupted = true,
            ("step", Some(thread)) => {
                let caller =
                    Caller { return_address: line.number()?, sp: line.number()?, fp: line.number()? };
                thread.frames.last_mut()?.step =
                    Some(FollowerStep { caller, shown: line.number().map(Frame) });
            }
            ("memory", Some(thread)) => thread.memory.append(line.number()?, &line.bytes()?),
            _ => return None,
        }
        Some(())
    }
}
