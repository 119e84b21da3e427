//! The resolver finds, for each frame of each sample, the code that was at its address at its time.
//!
//! A stack's answer is kept with the times for which it holds, so most samples take one comparison.
//! `code.rs` says what sites and nodes are, and `code_table.rs` what spans and slots are.

use std::ops::Range;

use rustc_hash::FxHashMap;
use tickscope_format::Contents;
use tickscope_wire::event::Frame;

use super::code::Node;
use crate::code_table::{CodeTable, FOREVER, History, intersect};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Mapping {
    pub module: u32,
    /// The address at which the module was loaded, less the one that it was linked for.
    pub bias: u64,
}

/// What held an address.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Holder {
    /// This and the next hold an index into the spans of the process's table.
    Mapping(usize),
    Code(usize),
    /// The number of code that the frame names by its id.
    ReadCode(u32),
    /// An interpreted function, for which the place's address is the line.
    Interpreted {
        function: u32,
    },
    /// No known code. Equal holes are the same gap between pieces of known code.
    Hole {
        slots: [usize; 3],
        from: u64,
        until: u64,
        in_code_heap: bool,
    },
}

/// A process's code, by address and time. `code` and `heaps` hold indexes into `Contents::code`.
pub(super) struct Tables {
    pub mappings: CodeTable<Mapping>,
    pub code: CodeTable<u32>,
    heaps: CodeTable<u32>,
}

/// The key of a site: sampled addresses with equal places are one site.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Place {
    pub process: u32,
    pub holder: Holder,
    pub address: u64,
}

/// The number of a site or a node, with the times for which that answer holds.
#[derive(Clone, Default)]
struct Answer {
    number: u32,
    times: Range<u64>,
}

pub(crate) struct Resolver<'a> {
    contents: &'a Contents,
    pub(super) tables: Vec<Tables>,
    pub(super) nodes: Vec<Node>,
    /// The place of each site.
    pub(super) places: Vec<Place>,
    sites: FxHashMap<Place, u32>,
    /// The last answers: for each frame its site, and for each of the recording's stacks its node.
    by_frame: FxHashMap<(u32, Frame), Answer>,
    by_stack: Vec<Answer>,
    /// Room for the frames that `resolve` has yet to look up, kept to save allocations.
    unresolved: Vec<u32>,
}

fn mapping_tables(contents: &Contents) -> Vec<CodeTable<Mapping>> {
    let unloads = contents.unloads.iter().map(|unload| (unload.time_ns, unload.process, unload.start, None));
    let loads = contents.loads.iter().map(|load| {
        let module = &contents.modules[load.module as usize];
        let [start, end] = [module.start, module.end].map(|address| address.wrapping_add(load.bias));
        (load.time_ns, load.process, start, Some((end, Mapping { module: load.module, bias: load.bias })))
    });
    let mut events: Vec<_> = unloads.chain(loads).collect();
    events.sort_by_key(|&(time, ..)| time);
    let mut histories: Vec<History<Mapping>> =
        contents.processes.iter().map(|_| History::default()).collect();
    for (time, process, start, loaded) in events {
        match loaded {
            Some((end, mapping)) => histories[process as usize].add(time, start..end, mapping),
            None => histories[process as usize].remove(time, start),
        }
    }
    histories.into_iter().map(History::into_table).collect()
}

fn code_tables(contents: &Contents, of_heaps: bool) -> Vec<CodeTable<u32>> {
    // Each is a time, whether the code begins or ends, and its number. At one moment, ends sort before beginnings.
    let mut events: Vec<(u64, bool, u32)> = Vec::new();
    for (number, (code, end)) in (0..).zip(&contents.code) {
        if code.id == 0
            && code.info.is_heap == of_heaps
            && end.as_ref().is_none_or(|end| end.time_ns > code.time_ns)
        {
            events.push((code.time_ns, true, number));
            events.extend(end.as_ref().map(|end| (end.time_ns, false, number)));
        }
    }
    events.sort_unstable();
    let mut histories: Vec<History<u32>> = contents.processes.iter().map(|_| History::default()).collect();
    for (time, begins, number) in events {
        let (code, _) = &contents.code[number as usize];
        let history = &mut histories[code.process as usize];
        if begins {
            history.add(time, code.start..code.start.saturating_add(code.length), number);
        } else if history.starting_at(code.start).is_some_and(|span| span.value == number) {
            history.remove(time, code.start);
        }
    }
    histories.into_iter().map(History::into_table).collect()
}

impl Tables {
    fn of_all(contents: &Contents) -> Vec<Self> {
        let (code, heaps) = (code_tables(contents, false), code_tables(contents, true));
        let all = mapping_tables(contents).into_iter().zip(code).zip(heaps);
        all.map(|((mappings, code), heaps)| Self { mappings, code, heaps }).collect()
    }

    /// Returns what held the frame's address, that address, and the times for which the answer holds.
    fn holder(&self, frame: Frame, time: u64) -> (Holder, u64, Range<u64>) {
        let address = frame.address();
        let code = self.code.find(address, time);
        if let Some(span) = code.span {
            return (Holder::Code(span), address, code.times);
        }
        let mapping = self.mappings.find(address, time);
        let times = intersect(&code.times, &mapping.times);
        // The probe has to agree that it is in a module, because we may not have heard of an unload.
        if let Some(span) = mapping.span
            && frame.in_module()
        {
            return (Holder::Mapping(span), address, times);
        }
        let heap = self.heaps.find(address, time);
        let times = intersect(&times, &heap.times);
        let slots = [code.slot, mapping.slot, heap.slot];
        let in_code_heap = heap.span.is_some();
        (Holder::Hole { slots, from: times.start, until: times.end, in_code_heap }, address, times)
    }
}

/// Like [`Tables::holder`], for a frame that has an id: that of code with an offset, or of a function with a line.
fn holder_by_id(contents: &Contents, process: u32, id: u32, position: u32) -> (Holder, u64, Range<u64>) {
    if let Some(&number) = contents.code_by_id.get(&(process, id.into())) {
        let (code, _) = &contents.code[number as usize];
        return (Holder::ReadCode(number), code.start.wrapping_add(position.into()), 0..FOREVER);
    }
    (Holder::Interpreted { function: id }, position.into(), 0..FOREVER)
}

impl<'a> Resolver<'a> {
    pub fn new(contents: &'a Contents) -> Self {
        let mut nodes = Vec::with_capacity(contents.stacks.len());
        nodes.push(Node { parent: 0, site: 0 });
        Self {
            contents,
            tables: Tables::of_all(contents),
            nodes,
            places: Vec::new(),
            sites: FxHashMap::default(),
            by_frame: FxHashMap::default(),
            by_stack: vec![Answer::default(); contents.stacks.len()],
            unresolved: Vec::new(),
        }
    }

    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    pub fn span_count(&self) -> u64 {
        let spans = |tables: &Tables| tables.mappings.spans().len() + tables.code.spans().len();
        self.tables.iter().map(spans).sum::<usize>() as u64
    }

    /// The numbers of the code that has been resolved to, and of all code heaps.
    pub fn code_in_use(&self) -> std::collections::BTreeSet<u32> {
        let met = self.places.iter().filter_map(|place| match place.holder {
            Holder::Code(span) => Some(self.tables[place.process as usize].code.spans()[span].value),
            Holder::ReadCode(number) => Some(number),
            _ => None,
        });
        met.chain(self.tables.iter().flat_map(|tables| tables.heaps.spans()).map(|span| span.value)).collect()
    }

    /// The node for one of the recording's stacks at a time.
    #[inline]
    pub fn resolve(&mut self, mut stack: u32, time: u64) -> u32 {
        // Go toward the root until a frame's last answer still holds, and then resolve the frames on the way back.
        while stack != 0 && !self.by_stack[stack as usize].times.contains(&time) {
            self.unresolved.push(stack);
            stack = self.contents.stacks[stack as usize].parent;
        }
        let mut parent = if stack == 0 {
            Answer { number: 0, times: 0..FOREVER }
        } else {
            self.by_stack[stack as usize].clone()
        };
        while let Some(stack) = self.unresolved.pop() {
            let frame = self.contents.stacks[stack as usize];
            let site = self.site(frame.process, frame.frame, time);
            let mut node = self.by_stack[stack as usize].number;
            let last = self.nodes[node as usize];
            if node == 0 || (last.parent, last.site) != (parent.number, site.number) {
                node = self.nodes.len() as u32;
                self.nodes.push(Node { parent: parent.number, site: site.number });
            }
            parent = Answer { number: node, times: intersect(&parent.times, &site.times) };
            self.by_stack[stack as usize] = parent.clone();
        }
        parent.number
    }

    fn site(&mut self, process: u32, frame: Frame, time: u64) -> Answer {
        let last = self.by_frame.entry((process, frame)).or_default();
        if !last.times.contains(&time) {
            let (holder, address, times) = match frame.as_interpreted() {
                Some((id, position)) => holder_by_id(self.contents, process, id, position),
                None => self.tables[process as usize].holder(frame, time),
            };
            let number = *self.sites.entry(Place { process, holder, address }).or_insert_with_key(|&place| {
                self.places.push(place);
                self.places.len() as u32 - 1
            });
            *last = Answer { number, times };
        }
        last.clone()
    }
}
