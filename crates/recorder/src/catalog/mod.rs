//! What a language runtime has told us about a process: its generated code, and the things that it has named.
//!
//! A recording gets only what its samples use. So the catalog has to answer for the recent past as well as the
//! present, and everything in it is shared, so that a window can keep what its samples need.

mod code_map;
mod foreign;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;
use tickscope_format::Records;
use tickscope_format::records::{
    Definition, Forget, HotSpotLayout, JavaCode, JavaUnload, Move, OwnLogs, Record, Register, Retire,
};
use tickscope_runtimes::hotspot::HotSpot;
use tickscope_symbols::machine_code::{Architecture, Target};
use tickscope_wire::event::{Frame, Tags};

use self::code_map::CodeMap;
pub use self::code_map::PlacedCode;
pub use self::foreign::{CodeSource, Date, Foreign};

/// So much of what is gone is always kept, for naming samples on demand afterwards.
const KEPT_FOR_NAMING: usize = 8192;
/// So much is kept at most, for a collector that has fallen behind.
const KEPT_FOR_COLLECTOR: usize = 1 << 18;

/// Something that a sample refers to.
#[derive(Clone, Debug)]
pub enum Use {
    Code(Arc<PlacedCode>),
    Definition(Arc<Definition>),
}

pub struct Catalog {
    definitions: FxHashMap<u64, Arc<Definition>>,
    /// With the time of each, oldest first.
    forgotten: VecDeque<(u64, u64)>,
    code: CodeMap,
    heaps: CodeMap,
    /// Samples from this time on may not have been collected yet.
    pub needed_from: Option<u64>,
    /// Only a collector in another process has this.
    pub foreign: Option<Foreign>,
}

/// Nothing in a catalog is left half changed by a panic.
pub fn lock(catalog: &Mutex<Catalog>) -> MutexGuard<'_, Catalog> {
    catalog.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether the oldest of `count` things that are gone, which went at `time_ns`, can be dropped.
fn can_drop(count: usize, time_ns: u64, needed_from: Option<u64>) -> bool {
    count > KEPT_FOR_COLLECTOR
        || (count > KEPT_FOR_NAMING && needed_from.is_none_or(|needed| time_ns < needed))
}

impl Default for Catalog {
    fn default() -> Self {
        let (definitions, forgotten, code, heaps) = Default::default();
        let mut catalog = Self { definitions, forgotten, code, heaps, needed_from: None, foreign: None };
        for (id, name) in (1..).zip(Tags::BUILT_IN_STATES) {
            catalog.define(Definition { id, texts: vec![name.into()], ..Definition::default() });
        }
        catalog
    }
}

impl Catalog {
    /// Makes ready for code that is told of after it has been sampled.
    pub fn following(mut self) -> Self {
        self.code.keep_fresh();
        Self { foreign: Some(Foreign::default()), ..self }
    }

    /// The live code that has any of these addresses, highest first.
    pub fn code_in(&self, addresses: std::ops::Range<u64>) -> impl Iterator<Item = &Arc<PlacedCode>> {
        self.code.overlapping(addresses)
    }

    /// What a child that was forked at this time has.
    pub fn as_of(&self, time_ns: u64) -> Self {
        let (code, heaps) = (self.code.as_of(time_ns), self.heaps.as_of(time_ns));
        Self { definitions: self.definitions.clone(), code, heaps, ..Self::default() }
    }

    pub fn define(&mut self, definition: Definition) -> Arc<Definition> {
        let definition = Arc::new(definition);
        self.definitions.insert(definition.id, Arc::clone(&definition));
        definition
    }

    pub fn definition(&self, id: u64) -> Option<&Arc<Definition>> {
        self.definitions.get(&id)
    }

    pub fn forget(&mut self, &Forget { id, time_ns }: &Forget) {
        self.forgotten.push_back((time_ns, id));
        while let Some(&(time_ns, id)) = self.forgotten.front()
            && can_drop(self.forgotten.len(), time_ns, self.needed_from)
        {
            self.forgotten.pop_front();
            self.definitions.remove(&id);
        }
    }

    /// Code that it overlaps is retired.
    pub fn register(&mut self, Register { id, time_ns, start, length, info }: Register) {
        let map = if info.is_heap { &mut self.heaps } else { &mut self.code };
        map.place(id, start..start.saturating_add(length), time_ns, Arc::new(info));
        map.prune(self.needed_from);
    }

    /// These do nothing, and return false, for code that is no longer at that address.
    pub fn relocate(&mut self, &Move { id, time_ns, from, to }: &Move) -> bool {
        let Some(old) = self.code.remove(id, from, time_ns, false) else { return false };
        let length = old.addresses.end - old.addresses.start;
        self.code.place(id, to..to.saturating_add(length), time_ns, Arc::clone(&old.info));
        self.code.prune(self.needed_from);
        true
    }

    pub fn retire(&mut self, &Retire { id, time_ns, start }: &Retire) -> bool {
        [&mut self.code, &mut self.heaps].into_iter().any(|map| {
            let found = map.remove(id, start, time_ns, true).is_some();
            map.prune(self.needed_from);
            found
        })
    }

    /// Takes a notice from another process. One of an unknown kind is ignored.
    pub fn apply(&mut self, notice: &[u8]) -> Option<()> {
        let (tag, body) = Records(notice).next()??;
        match tag {
            Definition::TAG => _ = self.define(Definition::parse(body)?),
            Forget::TAG => self.forget(&Forget::parse(body)?),
            Register::TAG => self.register(Register::parse(body)?),
            Move::TAG => _ = self.relocate(&Move::parse(body)?),
            Retire::TAG => _ = self.retire(&Retire::parse(body)?),
            OwnLogs::TAG => self.foreign.iter_mut().for_each(|foreign| foreign.has_own_notices = true),
            HotSpotLayout::TAG => {
                let (layout, foreign) = (HotSpotLayout::parse(body)?, self.foreign.as_mut()?);
                (foreign.hotspot, foreign.has_own_notices) =
                    (foreign.memory.clone().map(|memory| HotSpot::new(layout, memory)), true);
            }
            JavaCode::TAG => self.add_java_code(JavaCode::parse(body)?),
            JavaUnload::TAG => {
                JavaUnload::parse(body).map(|unload| self.displace(unload.start, None, unload.time_ns))?
            }
            _ => {}
        }
        Some(())
    }

    /// The code, or failing that the code heap, that held a frame's address.
    pub fn code_at(&self, frame: Frame, time_ns: u64) -> Option<&Arc<PlacedCode>> {
        let in_heap = || self.heaps.find(frame.address(), time_ns).filter(|_| !frame.in_module());
        self.code.find(frame.address(), time_ns).or_else(in_heap)
    }

    /// Appends what a sample refers to.
    pub fn uses(&mut self, tags: Tags, frames: &[u64], time_ns: u64, uses: &mut Vec<Use>) {
        let ids =
            [tags.isolate, tags.labels, tags.state_id(), tags.class.into()].into_iter().filter(|&id| id != 0);
        uses.extend(ids.filter_map(|id| self.definitions.get(&id).cloned().map(Use::Definition)));
        let mut caller = None;
        for frame in frames.iter().map(|&frame| Frame(frame)) {
            // Recursion repeats frames.
            if (frame.in_module() && !self.code.could_hold(frame.address()))
                || caller.replace(frame) == Some(frame)
            {
                continue;
            }
            if let Some((function, _)) = frame.as_interpreted() {
                uses.extend(self.definitions.get(&function.into()).cloned().map(Use::Definition));
                continue;
            }
            let mut placed = self.code.find_again(frame.address(), time_ns);
            if placed.is_none() && !frame.in_module() {
                placed = self.heaps.find_again(frame.address(), time_ns);
            }
            let used = placed.map(|placed| self.use_of(placed));
            if let Some(foreign) = self.foreign.as_mut().filter(|_| !frame.in_module() || used.is_some()) {
                foreign.note_sampled(frame.address(), time_ns, used.is_some());
            }
            uses.extend(used);
        }
    }

    fn use_of(&self, placed: Arc<PlacedCode>) -> Use {
        placed.targets.get_or_init(|| {
            let named = |target: Target| match target {
                Target::At(address) => Some((
                    address,
                    self.code
                        .find(address, placed.from_ns)
                        .or(self.code.starting_at(address))?
                        .info
                        .name
                        .clone(),
                )),
                Target::Through(_) => None,
            };
            Architecture::HOST
                .possible_targets(&placed.info.bytes, placed.addresses.start)
                .into_iter()
                .filter_map(named)
                .collect()
        });
        Use::Code(placed)
    }
}
