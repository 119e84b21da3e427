//! Writes a perf map, which has a line for each piece of code. The format has no way to say that code is gone.

use std::io;

use super::event::{CodeEvent, CodeObserver};
use super::output::{Out, name_with_tier, write_record};

pub(super) struct PerfMap(pub Out);

impl CodeObserver for PerfMap {
    fn created(&mut self, code: CodeEvent<'_>) -> io::Result<()> {
        let addresses = code.addresses();
        let name = name_with_tier(code);
        // perf ignores a name of under three bytes.
        let padding = if name.len() < 3 { "()" } else { "" };
        let line = format!("{:x} {:x} {name}{padding}\n", addresses.start, addresses.end - addresses.start);
        write_record(&mut self.0, &[line.as_bytes()])
    }

    fn moved(&mut self, code: CodeEvent<'_>, _: u64) -> io::Result<()> {
        self.created(code)
    }
}
