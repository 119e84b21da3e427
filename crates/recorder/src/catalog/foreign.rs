//! The catalog of a runtime that does not link us. It tells of its code late, without times, or not at all.

use std::collections::BTreeSet;
use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tickscope_format::records::{BUILTIN, CodeInfo, Definition, INTERPRETED, JavaCode};
use tickscope_runtimes::hotspot::HotSpot;
use tickscope_runtimes::java;
use tickscope_symbols::machine_code::Architecture;
use tickscope_wire::event::Frame;

use super::{Catalog, Use};

/// Past this, older samples no longer get names that come late.
const MAX_SAMPLED: usize = 1 << 20;
/// Limits on one process's live code. Past the first, bytes are left out, and past the second, all.
const MAX_LIVE_BYTES: usize = 512 << 20;
const MAX_LIVE_PIECES: usize = 4 << 20;
/// The JVM tells of a method some time after it has begun to run.
const JAVA_DELAY_NS: u64 = 5_000_000_000;
/// Far above the ids that a library hands out.
const FIRST_JAVA_FUNCTION: u32 = 0x7000_0000;

/// Who told of some code. These stand in for its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CodeSource {
    /// It gives way to a better account of the same code.
    PerfMap = 1,
    Log = 2,
}

#[derive(Clone, Copy, Debug)]
pub enum Date {
    Exact(u64),
    /// It came at `likely_ns` if it replaces other code, and otherwise may have been there since `earliest_ns`.
    Unknown {
        earliest_ns: u64,
        likely_ns: u64,
    },
}

#[derive(Default)]
pub struct Foreign {
    /// When each address outside the modules was first and last sampled.
    sampled: FxHashMap<u64, (u64, u64)>,
    sampled_in_order: BTreeSet<u64>,
    /// Those that were first sampled with no name, since this was last emptied.
    pub unclaimed: Vec<u64>,
    pub memory: Option<Arc<File>>,
    /// The process's perf map and jitdump would only repeat what it tells us directly.
    pub has_own_notices: bool,
    pub(super) hotspot: Option<HotSpot>,
    java_functions: FxHashMap<(String, String), u32>,
}

impl Foreign {
    #[inline]
    pub(super) fn note_sampled(&mut self, address: u64, time_ns: u64, is_claimed: bool) {
        if self.sampled.len() > MAX_SAMPLED {
            self.sampled.clear();
            self.sampled_in_order.clear();
        }
        let (first, last) = self.sampled.entry(address).or_insert_with(|| {
            self.sampled_in_order.insert(address);
            self.unclaimed.extend((!is_claimed && self.unclaimed.len() < 64).then_some(address));
            (time_ns, time_ns)
        });
        (*first, *last) = (time_ns.min(*first), time_ns.max(*last));
    }
}

impl Catalog {
    /// Returns false if the code was left out.
    pub fn announce(
        &mut self,
        teller: CodeSource,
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
        let same = self.code.starting_at(addresses.start).filter(|old| {
            old.addresses == addresses && old.info.name == info.name && old.info.tier == info.tier
        });
        match same.map(|old| (old.id, old.from_ns, old.info.bytes == info.bytes)) {
            Some((_, _, true)) if teller == CodeSource::PerfMap => return true,
            Some((id, from_ns, _)) if id == CodeSource::PerfMap as u64 && teller == CodeSource::Log => {
                _ = self.code.remove(id, addresses.start, from_ns, false)
            }
            _ => {}
        }
        if let Date::Unknown { likely_ns, .. } = date {
            info.told_ns = likely_ns;
        }
        let from_ns = match date {
            Date::Exact(time_ns) => time_ns,
            Date::Unknown { likely_ns, .. } if self.holds_any(&addresses) => likely_ns,
            Date::Unknown { earliest_ns, likely_ns } => {
                self.code.vacant_since(&addresses, earliest_ns).min(likely_ns)
            }
        };
        self.code.place(teller as u64, addresses, from_ns, Arc::new(info));
        self.code.prune(self.needed_from);
        true
    }

    pub fn is_from_map(&self, start: u64, name: &str) -> bool {
        self.code
            .starting_at(start)
            .is_some_and(|placed| placed.id == CodeSource::PerfMap as u64 && placed.info.name == name)
    }

    pub fn holds_any(&self, addresses: &Range<u64>) -> bool {
        self.code.overlapping(addresses.clone()).next().is_some()
    }

    /// Takes what a log says of the code that begins at `from`: it has moved, or with `None` it is gone.
    pub fn displace(&mut self, from: u64, to: Option<u64>, time_ns: u64) {
        let Some(id) = self.code.starting_at(from).map(|placed| placed.id).filter(|_| to != Some(from))
        else {
            return;
        };
        match to {
            Some(to) => _ = self.relocate(&tickscope_format::records::Move { id, time_ns, from, to }),
            None => _ = self.retire(&tickscope_format::records::Retire { id, time_ns, start: from }),
        }
    }

    /// The code in `original` is also mapped at `start`, as V8 does with its builtins.
    pub fn alias(&mut self, original: Range<u64>, start: u64) {
        let inside =
            self.code.overlapping(original.clone()).filter(|placed| placed.addresses.start >= original.start);
        let copies: Vec<_> = inside.cloned().collect();
        for placed in &copies {
            let [from, to] = [placed.addresses.start, placed.addresses.end]
                .map(|address| start.saturating_add(address - original.start));
            self.code.place(placed.id, from..to, placed.from_ns, Arc::clone(&placed.info));
        }
    }

    pub(super) fn add_java_code(&mut self, code: JavaCode) {
        let hotspot = self
            .foreign
            .as_ref()
            .and_then(|foreign| foreign.hotspot.as_ref())
            .filter(|_| !code.methods.is_empty());
        let tier = hotspot.and_then(|hotspot| hotspot.tier(code.start)).unwrap_or("compiled");
        let addresses = code.start..code.start.saturating_add(code.bytes.len() as u64);
        let date = Date::Unknown {
            earliest_ns: code.time_ns.saturating_sub(JAVA_DELAY_NS),
            likely_ns: code.time_ns,
        };
        self.announce(CodeSource::Log, addresses, date, java::describe(code, tier));
    }

    /// Appends the code that has come since the last call and that earlier samples were in.
    pub fn late_uses(&mut self, uses: &mut Vec<Use>) {
        let (fresh, Some(foreign)) = (self.code.take_fresh(), &self.foreign) else { return };
        let was_sampled = fresh.into_iter().filter(|placed| {
            let mut times = foreign
                .sampled_in_order
                .range(placed.addresses.clone())
                .map(|address| foreign.sampled[address]);
            times.any(|(first, last)| last >= placed.from_ns && first < placed.until_ns())
        });
        uses.extend(was_sampled.map(|placed| self.use_of(placed)));
    }

    /// Turns the hints in a stack, which is root first, into the frames that they stand for.
    pub fn follow_hints(&mut self, raw: &[u64], time_ns: u64, frames: &mut Vec<u64>) {
        frames.clear();
        let mut groups = raw.chunk_by(|_, &next| Frame(next).is_hint()).peekable();
        while let Some(group) = groups.next() {
            let frame = Frame(group[0]);
            match group[1..] {
                _ if frame.is_hint() => {}
                [top] => {
                    let caller = self.hidden_caller(frame, Frame(top).address(), time_ns);
                    frames.extend(
                        caller.filter(|caller| frames.last() != Some(caller)).into_iter().chain([frame.0]),
                    );
                }
                [method, bytecode] => {
                    // The interpreter stores its place only when it calls.
                    let bytecode = groups.peek().map_or(0, |_| Frame(bytecode).address());
                    frames
                        .push(self.java_frame(Frame(method).address(), bytecode, time_ns).unwrap_or(frame).0);
                }
                _ => frames.push(frame.0),
            }
        }
    }

    /// The caller of a leaf that has no frame, if the word at the top of the stack, or in the link register, is surely the way back to it.
    fn hidden_caller(&self, leaf: Frame, top: u64, time_ns: u64) -> Option<u64> {
        let callee = self.code.find(leaf.address(), time_ns).filter(|callee| callee.info.tier == BUILTIN)?;
        let caller = self.code.find(top.checked_sub(1)?, time_ns)?;
        let is_dispatch = callee.info.name.starts_with("BytecodeHandler:")
            && (caller.info.tier == INTERPRETED || caller.info.name.contains("InterpreterEntryTrampoline"));
        let is_direct = Architecture::HOST.direct_callee(&caller.info.bytes, caller.addresses.start, top)
            == Some(callee.addresses.start);
        (is_dispatch || is_direct).then(|| Frame::new(top - 1, false).0)
    }

    fn java_frame(&mut self, method: u64, bytecode: u64, time_ns: u64) -> Option<Frame> {
        let Foreign { hotspot, java_functions, .. } = self.foreign.as_mut()?;
        let method = hotspot.as_mut()?.method(method, time_ns)?;
        let function = *method.function.get_or_insert_with(|| {
            let next = FIRST_JAVA_FUNCTION + java_functions.len() as u32;
            *java_functions.entry((method.name.clone(), method.file.clone())).or_insert_with_key(
                |(name, file)| {
                    let definition = Definition {
                        id: next.into(),
                        texts: vec![name.clone(), file.clone()],
                        ..Definition::default()
                    };
                    self.definitions.insert(definition.id, Arc::new(definition));
                    next
                },
            )
        });
        Some(Frame::interpreted(function, method.line_at(bytecode)))
    }
}
