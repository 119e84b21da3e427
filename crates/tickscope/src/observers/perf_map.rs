//! perf's map: a line for each piece of code. It has no way to say that code is gone.

use std::io;

use super::log::{Out, name_with_tier, write_record};
use super::{CodeEvent, CodeObserver};

pub(super) struct PerfMap(pub Out);

impl CodeObserver for PerfMap {
    fn created(&mut self, code: CodeEvent<'_>) -> io::Result<()> {
        let (addresses, name) = (code.addresses(), name_with_tier(code));
        // perf ignores a name of under three bytes.
        let padding = if name.len() < 3 { "()" } else { "" };
        write_record(
            &mut self.0,
            &[format!("{:x} {:x} {name}{padding}\n", addresses.start, addresses.end - addresses.start)
                .as_bytes()],
        )
    }

    fn moved(&mut self, code: CodeEvent<'_>, _: u64) -> io::Result<()> {
        self.created(code)
    }
}
