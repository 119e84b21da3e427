//! Writes V8's low-level log. The format has no times. Instead, before an address is used again, a marker goes both
//! into the log and, as a mapping, into perf's recording.

use std::io;

use tickscope_os::PerfMarker;
use tickscope_symbols::machine_code::Architecture;
use tickscope_text::inert;

use super::event::{CodeEvent, CodeObserver};
use super::output::{Out, machine_code, write_record};
use super::ranges::Ranges;

const ARCHITECTURE: &[u8] = match Architecture::HOST {
    Architecture::X86_64 => b"x64\0",
    Architecture::Aarch64 => b"arm64\0",
};

pub(super) struct LowLevelLog {
    out: Out,
    used: Ranges<()>,
}

impl LowLevelLog {
    pub fn begin(mut out: Out) -> io::Result<Self> {
        write_record(&mut out, &[ARCHITECTURE])?;
        Ok(Self { out, used: Ranges::new() })
    }

    /// Puts a marker in perf's recording, and returns the log's tag for it. The tag is empty if that failed.
    fn mark() -> &'static [u8] {
        if PerfMarker::named(c"__v8_gc__").is_some() { b"G" } else { b"" }
    }
}

impl CodeObserver for LowLevelLog {
    fn created(&mut self, code: CodeEvent<'_>) -> io::Result<()> {
        let star = if code.tier().starts_with("opt") { "*" } else { "" };
        let name = format!("{star}{}", inert(code.name()));
        let bytes = machine_code(code)?;
        let marker = if self.used.insert(code.addresses(), ()) { Self::mark() } else { b"" };
        // The lengths have 32 bits, and then zeros for padding.
        let fields = [name.len() as u64, code.addresses().start, bytes.len() as u64].map(u64::to_le_bytes);
        write_record(&mut self.out, &[marker, b"C", fields.as_flattened(), name.as_bytes(), &bytes])
    }

    fn moved(&mut self, code: CodeEvent<'_>, from: u64) -> io::Result<()> {
        self.used.insert(code.addresses(), ());
        let fields = [from, code.addresses().start].map(u64::to_le_bytes);
        write_record(&mut self.out, &[Self::mark(), b"M", fields.as_flattened()])
    }
}
