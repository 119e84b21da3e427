//! What becomes of a perf map's line when a later one overlaps it.
//!
//! A map never says that code has gone. A line may take the place of freed code, name a part of an earlier line, or, as
//! in Ruby's YJIT, begin on top of the jump with which the last one ended. So a line takes only its own addresses.

use std::ops::Range;
use std::sync::Arc;

use tickscope_format::records::CodeInfo;

use super::code_map::{Gone, PlacedCode};
use super::table::Catalog;

/// Which kind of log announced some code. A log gives its code no id, so this stands in for one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CodeSource {
    /// A perf map has the least to say, so its entry gives way to another log's for the same code.
    PerfMap = 1,
    Log = 2,
    /// An image of gdb's JIT interface. A process can have those beside code that the library names, so this lies far above
    /// the library's ids.
    Gdb = 0x6fff_ffff,
}

/// The id of what is left of a line that another has partly replaced.
const REMNANT: u64 = 3;
/// No jump is longer.
const MAX_JUMP_BYTES: u64 = 16;

/// Whether new code takes its addresses from `old` as if that had never had them. This holds for a jump at the end of a
/// line, which has next to no samples, and for a remnant, which is likely to be dead.
fn gives_way(old: &PlacedCode, source: CodeSource, new: &Range<u64>) -> bool {
    let loses_its_jump = old.addresses != *new
        && old.addresses.end <= new.end
        && old.addresses.end - old.addresses.start.max(new.start) <= MAX_JUMP_BYTES;
    old.id == REMNANT || (are_both_lines(old, source) && loses_its_jump)
}

fn are_both_lines(old: &PlacedCode, source: CodeSource) -> bool {
    source == CodeSource::PerfMap && old.id == CodeSource::PerfMap as u64
}

/// Describes the `part` of the code at `whole`. Only a part that begins as the code does is sure to begin with an instruction.
fn describe_part(info: &CodeInfo, whole: &Range<u64>, part: &Range<u64>) -> Arc<CodeInfo> {
    let bytes = info.bytes.get(..(part.end - part.start) as usize).filter(|_| part.start == whole.start);
    Arc::new(CodeInfo {
        name: info.name.clone(),
        tier: info.tier.clone(),
        file: info.file.clone(),
        line: info.line,
        bytes: bytes.unwrap_or_default().into(),
        announced_ns: info.announced_ns,
        ..CodeInfo::default()
    })
}

impl Catalog {
    /// The addresses of the live code, highest first, that was there until this new code came.
    pub fn replaced_by(&self, source: CodeSource, new: &Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let replaced = self.code.overlapping(new.clone()).filter(move |old| !gives_way(old, source, new));
        replaced.map(|old| old.addresses.clone())
    }

    /// Cuts the addresses of new code, which comes at this time, out of earlier lines.
    pub(super) fn make_room(&mut self, source: CodeSource, new: &Range<u64>, time_ns: u64) {
        for old in Vec::from_iter(self.code.overlapping(new.clone()).cloned()) {
            let (id, cut_ns) = if gives_way(&old, source, new) {
                (old.id, old.from_ns)
            } else if are_both_lines(&old, source) {
                (REMNANT, time_ns.max(old.from_ns))
            } else {
                continue;
            };
            self.code.remove(old.id, old.addresses.start, cut_ns, Gone::Freed);
            for part in [old.addresses.start..new.start, new.end..old.addresses.end] {
                if !part.is_empty() {
                    let info = describe_part(&old.info, &old.addresses, &part);
                    self.code.place(id, part, cut_ns, info);
                }
            }
        }
    }

    /// The time at which code `replaced` other code is only a guess. Its addresses that no other code had are its own for
    /// as much of `times` as they were vacant.
    pub(super) fn backdate_gaps(
        &mut self,
        new: &Range<u64>,
        info: &CodeInfo,
        replaced: &[Range<u64>],
        times: Range<u64>,
    ) {
        let mut end = new.end;
        for held in replaced.iter().chain([&(new.start..new.start)]) {
            let gap = held.end..std::mem::replace(&mut end, held.start);
            if !gap.is_empty() {
                let since_ns = self.code.vacant_since(&gap, times.start);
                if since_ns < times.end {
                    let info = describe_part(info, new, &gap);
                    self.code.place(REMNANT, gap, since_ns, info);
                }
            }
        }
    }
}
