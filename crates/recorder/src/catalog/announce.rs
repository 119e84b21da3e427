//! Adding code that a log announces. Its entries can be late, undated, out of order, or repeated in another log.

use std::ops::Range;
use std::sync::Arc;

use tickscope_format::records::{CodeInfo, Move, Retire};

use super::code_map::Gone;
use super::overlaps::CodeSource;
use super::table::{Catalog, Reference};

/// Past this much live code in one process, further code is kept without its bytes.
const MAX_LIVE_BYTES: usize = 512 << 20;
/// Past this many live pieces of code in one process, further code is left out.
const MAX_LIVE_PIECES: usize = 4 << 20;

/// When code came to its addresses.
#[derive(Clone, Copy, Debug)]
pub enum Date {
    Exact(u64),
    /// The code came at `likely_ns` if it replaces other code, and otherwise may have been there since `earliest_ns`.
    Unknown {
        earliest_ns: u64,
        likely_ns: u64,
    },
}

impl Catalog {
    /// Returns false if the code was left out.
    pub fn announce(
        &mut self,
        source: CodeSource,
        addresses: Range<u64>,
        date: Date,
        mut info: CodeInfo,
    ) -> bool {
        if self.code.live_count() >= MAX_LIVE_PIECES {
            return false;
        }
        if self.code.live_bytes() > MAX_LIVE_BYTES {
            info.bytes = Vec::new();
        }
        if let Some(old) = self.code.starting_at(addresses.start)
            && (&old.addresses, &old.info.name, &old.info.tier) == (&addresses, &info.name, &info.tier)
        {
            if source == CodeSource::PerfMap && old.info.bytes == info.bytes {
                return true;
            }
            if source == CodeSource::Log && old.id == CodeSource::PerfMap as u64 {
                // Ending the old entry when it began leaves no time at which it was there.
                self.code.remove(old.id, addresses.start, old.from_ns, Gone::Moved);
            }
        }
        let replaced = Vec::from_iter(self.replaced_by(source, &addresses));
        let from_ns = match date {
            Date::Exact(time_ns) => time_ns,
            Date::Unknown { earliest_ns, likely_ns } => {
                info.announced_ns = likely_ns;
                if replaced.is_empty() {
                    self.code.vacant_since(&addresses, earliest_ns).min(likely_ns)
                } else {
                    likely_ns
                }
            }
        };
        let info = Arc::new(info);
        self.make_room(source, &addresses, from_ns);
        self.code.place(source as u64, addresses.clone(), from_ns, Arc::clone(&info));
        if let Date::Unknown { earliest_ns, .. } = date
            && !replaced.is_empty()
        {
            self.backdate_gaps(&addresses, &info, &replaced, earliest_ns..from_ns);
        }
        self.code.prune(self.needed_from);
        true
    }

    /// Whether a perf map has announced the live code of this name at this address.
    pub fn is_from_map(&self, start: u64, name: &str) -> bool {
        self.code
            .starting_at(start)
            .is_some_and(|code| code.id == CodeSource::PerfMap as u64 && code.info.name == name)
    }

    /// Moves whatever code begins at `from`, or with `None` retires it.
    pub fn displace(&mut self, from: u64, to: Option<u64>, time_ns: u64) {
        let Some(id) = self.code.starting_at(from).map(|code| code.id) else { return };
        match to {
            Some(to) if to == from => {}
            Some(to) => _ = self.relocate(&Move { id, time_ns, from, to }),
            None => _ = self.retire(&Retire { id, time_ns, start: from }),
        }
    }

    /// Notes that the code in `original` is also mapped at `start`, as V8 does with its builtins.
    pub fn alias(&mut self, original: Range<u64>, start: u64) {
        let inside =
            self.code.overlapping(original.clone()).filter(|code| code.addresses.start >= original.start);
        let shift = |address: u64| start.saturating_add(address - original.start);
        for code in Vec::from_iter(inside.cloned()) {
            let addresses = shift(code.addresses.start)..shift(code.addresses.end);
            self.code.place(code.id, addresses, code.from_ns, Arc::clone(&code.info));
        }
    }

    /// Appends the code that has come since the last call and that earlier samples were in.
    pub fn find_late_code(&mut self, references: &mut Vec<Reference>) {
        let fresh = self.code.take_fresh();
        let Some(external) = &self.external else { return };
        for code in fresh {
            if external.was_sampled(&code) {
                references.push(self.reference_to(code));
            }
        }
    }
}
