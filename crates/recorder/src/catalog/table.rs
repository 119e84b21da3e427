//! The catalog itself: adding, moving and removing code and definitions, and finding those that a sample refers to.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tickscope_format::records::{Definition, Forget, Move, Register, Retire, SourceFile};
use tickscope_symbols::machine_code::{Architecture, Target};
use tickscope_wire::event::{Frame, Tags};

use super::code_map::{CodeMap, Gone, PlacedCode, can_drop};
use super::external::{ExternalRuntime, FUNCTION_IDS};
use super::read_code::CodeSite;
use super::script_place::ScriptPlace;

const MAX_ANCHORS: usize = 1024;

/// Something that a sample refers to.
#[derive(Clone, Debug)]
pub enum Reference {
    Code(Arc<PlacedCode>),
    Definition(Arc<Definition>),
    Site(Arc<CodeSite>),
    /// The frame at this index is in a script that has a source map. These come in the order of the frames.
    Script(u32, Arc<ScriptPlace>),
    SourceFile(Arc<SourceFile>),
    /// The addresses of all the process's `Anchor`s so far, in the order in which they came.
    Anchors(Arc<Vec<u64>>),
}

impl Reference {
    /// The lines and columns of a sample's places in such scripts. Frames have no columns, so only these tell two places
    /// on a minified line apart.
    pub fn script_positions(references: &[Self]) -> impl Iterator<Item = (u32, u32)> {
        let places = references.iter().filter_map(|reference| match reference {
            Self::Script(_, place) => Some(place),
            _ => None,
        });
        places.flat_map(|place| place.positions())
    }
}

pub struct Catalog {
    /// The isolates, states, labels, classes and interpreted functions that the runtime has named, by id.
    definitions: FxHashMap<u64, Arc<Definition>>,
    /// The time and the id of each definition that is no longer in use, oldest first.
    forgotten: VecDeque<(u64, u64)>,
    anchors: Arc<Vec<u64>>,
    pub(super) code: CodeMap,
    /// The areas that code is generated in. They name an address that no piece of code claims.
    heaps: CodeMap,
    /// Samples from this time on may not have been read yet.
    pub needed_from: Option<u64>,
    /// Only a collector in another process has this.
    pub external: Option<ExternalRuntime>,
}

impl Default for Catalog {
    fn default() -> Self {
        let mut catalog = Self {
            definitions: FxHashMap::default(),
            forgotten: VecDeque::new(),
            anchors: Arc::default(),
            code: CodeMap::default(),
            heaps: CodeMap::default(),
            needed_from: None,
            external: None,
        };
        for (id, name) in (1..).zip(Tags::BUILT_IN_STATES) {
            catalog.define(Definition { id, texts: vec![name.into()], ..Definition::default() });
        }
        catalog
    }
}

impl Catalog {
    /// Makes this the catalog of another process, whose code may be announced after it has been sampled.
    pub fn for_other_process(mut self) -> Self {
        self.code.keep_fresh();
        Self { external: Some(ExternalRuntime::default()), ..self }
    }

    /// The live code that has any of these addresses, highest first.
    pub fn code_in(&self, addresses: std::ops::Range<u64>) -> impl Iterator<Item = &Arc<PlacedCode>> {
        self.code.overlapping(addresses)
    }

    /// The catalog of a child that was forked at this time.
    pub fn as_of(&self, time_ns: u64) -> Self {
        let (code, heaps) = (self.code.as_of(time_ns), self.heaps.as_of(time_ns));
        // The child names its guest functions afresh.
        let inherited = self.definitions.iter().filter(|&(&id, _)| !FUNCTION_IDS.contains(&id));
        let definitions = inherited.map(|(&id, definition)| (id, Arc::clone(definition))).collect();
        Self { definitions, anchors: Arc::clone(&self.anchors), code, heaps, ..Self::default() }
    }

    pub fn define(&mut self, definition: Definition) -> Arc<Definition> {
        let definition = Arc::new(definition);
        self.definitions.insert(definition.id, Arc::clone(&definition));
        definition
    }

    pub fn definition(&self, id: u64) -> Option<&Arc<Definition>> {
        self.definitions.get(&id)
    }

    pub fn anchors(&self) -> Arc<Vec<u64>> {
        Arc::clone(&self.anchors)
    }

    pub fn add_anchor(&mut self, address: u64) {
        if self.anchors.len() < MAX_ANCHORS && !self.anchors.contains(&address) {
            Arc::make_mut(&mut self.anchors).push(address);
        }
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

    /// Adds code, and retires any that it overlaps.
    pub fn register(&mut self, Register { id, time_ns, start, length, info }: Register) {
        let map = if info.is_heap { &mut self.heaps } else { &mut self.code };
        map.place(id, start..start.saturating_add(length), time_ns, Arc::new(info));
        map.prune(self.needed_from);
    }

    /// Returns false, and does nothing, if the code is no longer at its old address.
    pub fn relocate(&mut self, &Move { id, time_ns, from, to }: &Move) -> bool {
        let Some(old) = self.code.remove(id, from, time_ns, Gone::Moved) else { return false };
        let length = old.addresses.end - old.addresses.start;
        self.code.place(id, to..to.saturating_add(length), time_ns, Arc::clone(&old.info));
        self.code.prune(self.needed_from);
        true
    }

    /// Returns false, and does nothing, if the code is no longer at that address.
    pub fn retire(&mut self, &Retire { id, time_ns, start }: &Retire) -> bool {
        for map in [&mut self.code, &mut self.heaps] {
            let was_there = map.remove(id, start, time_ns, Gone::Freed).is_some();
            map.prune(self.needed_from);
            if was_there {
                return true;
            }
        }
        false
    }

    /// The code, or failing that the code heap, that held a frame's address.
    pub fn code_at(&self, frame: Frame, time_ns: u64) -> Option<&Arc<PlacedCode>> {
        let code = self.code.find(frame.address(), time_ns);
        if code.is_some() || frame.in_module() { code } else { self.heaps.find(frame.address(), time_ns) }
    }

    /// Appends what a sample refers to.
    pub fn find_references(
        &mut self,
        tags: Tags,
        frames: &[u64],
        time_ns: u64,
        references: &mut Vec<Reference>,
    ) {
        for id in [tags.isolate, tags.labels, tags.state_id(), tags.class.into()] {
            if id != 0 {
                references.extend(self.definitions.get(&id).cloned().map(Reference::Definition));
            }
        }
        let mut caller = None;
        let mut needs_anchors = !self.anchors.is_empty();
        for frame in frames.iter().map(|&frame| Frame(frame)) {
            let is_native = frame.in_module() && !self.code.could_hold(frame.address());
            // A frame that repeats its caller, as in recursion, has been looked up already.
            if is_native || caller == Some(frame) {
                continue;
            }
            caller = Some(frame);
            if let Some((function, _)) = frame.as_interpreted() {
                if std::mem::take(&mut needs_anchors) {
                    references.push(Reference::Anchors(Arc::clone(&self.anchors)));
                }
                references.extend(self.definitions.get(&function.into()).cloned().map(Reference::Definition));
                continue;
            }
            let mut code = self.code.find_cached(frame.address(), time_ns);
            if code.is_none() && !frame.in_module() {
                code = self.heaps.find_cached(frame.address(), time_ns);
            }
            if let Some(external) = &mut self.external
                && (code.is_some() || !frame.in_module())
            {
                external.note_sampled(frame.address(), time_ns, code.is_some());
            }
            references.extend(code.map(|code| self.reference_to(code)));
        }
    }

    /// At the first reference to a piece of code, the names of the code that it calls are looked up for its listing.
    pub(super) fn reference_to(&self, code: Arc<PlacedCode>) -> Reference {
        code.targets.get_or_init(|| {
            let mut names = Vec::new();
            for target in Architecture::HOST.possible_targets(&code.info.bytes, code.addresses.start) {
                if let Target::At(address) = target
                    && let Some(callee) =
                        self.code.find(address, code.from_ns).or(self.code.starting_at(address))
                {
                    names.push((address, callee.info.name.clone()));
                }
            }
            names
        });
        Reference::Code(code)
    }
}
