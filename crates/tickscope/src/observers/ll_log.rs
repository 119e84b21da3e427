//! V8's low-level log. It has no times. Instead, before an address is used again, a marker goes both into the log
//! and, as a mapping, into perf's recording.

use std::io;

use tickscope_os::Marker;
use tickscope_symbols::machine_code::Architecture;
use tickscope_text::inert;

use super::log::{Out, machine_code, write_record};
use super::ranges::Ranges;
use super::{CodeEvent, CodeObserver};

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
        write_record(&mut out, &[ARCHITECTURE]).map(|()| Self { out, used: Ranges::new() })
    }

    /// The tag of a marker, if one could be made.
    fn mark() -> &'static [u8] {
        if Marker::named(c"__v8_gc__").is_some() { b"G" } else { b"" }
    }
}

impl CodeObserver for LowLevelLog {
    fn created(&mut self, code: CodeEvent<'_>) -> io::Result<()> {
        let (name, bytes) = (
            format!("{}{}", if code.tier().starts_with("opt") { "*" } else { "" }, inert(code.name())),
            machine_code(code)?,
        );
        let marker = if self.used.insert(code.addresses(), ()) { Self::mark() } else { b"" };
        // The lengths have 32 bits, and then zeros for padding.
        let fields = [name.len() as u64, code.addresses().start, bytes.len() as u64].map(u64::to_le_bytes);
        write_record(&mut self.out, &[marker, b"C", fields.as_flattened(), name.as_bytes(), &bytes])
    }

    fn moved(&mut self, code: CodeEvent<'_>, from: u64) -> io::Result<()> {
        self.used.insert(code.addresses(), ());
        write_record(
            &mut self.out,
            &[Self::mark(), b"M", [from, code.addresses().start].map(u64::to_le_bytes).as_flattened()],
        )
    }
}
