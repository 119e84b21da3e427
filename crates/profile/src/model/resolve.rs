//! Finding, for each frame of each sample, the code that was at its address at its time.
//!
//! A stack's answer is kept with the times for which it holds, so most samples take one comparison.

use std::ops::Range;

use rustc_hash::FxHashMap;
use tickscope_wire::event::Frame;

use super::Node;
use crate::code_table::{CodeTable, History, intersect};
use crate::recording::Contents;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Mapping {
    pub module: u32,
    pub bias: u64,
}

/// What held an address.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Holder {
    /// An index into the spans of the process's table.
    Mapping(usize),
    /// Nothing. Two equal holes have nothing between them either.
    Hole { slot: usize, from: u64, until: u64 },
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Place {
    pub process: u32,
    pub holder: Holder,
    pub address: u64,
}

pub(super) struct Resolver<'a> {
    contents: &'a Contents,
    pub mappings: Vec<CodeTable<Mapping>>,
    pub nodes: Vec<Node>,
    /// By site.
    pub places: Vec<Place>,
    sites: FxHashMap<Place, u32>,
    /// The last answers: for each frame its site, and for each of the recording's stacks its node.
    by_frame: FxHashMap<(u32, Frame), (u32, Range<u64>)>,
    by_stack: Vec<(u32, Range<u64>)>,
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

impl<'a> Resolver<'a> {
    pub fn new(contents: &'a Contents) -> Self {
        Self {
            contents,
            mappings: mapping_tables(contents),
            nodes: vec![Node { parent: 0, site: 0 }],
            places: Vec::new(),
            sites: FxHashMap::default(),
            by_frame: FxHashMap::default(),
            by_stack: vec![(0, 0..0); contents.stacks.len()],
            unresolved: Vec::new(),
        }
    }

    pub fn span_count(&self) -> u64 {
        self.mappings.iter().map(|table| table.spans().len() as u64).sum()
    }

    /// The node for one of the recording's stacks at a time.
    #[inline]
    pub fn resolve(&mut self, mut stack: u32, time: u64) -> u32 {
        while stack != 0 && !self.by_stack[stack as usize].1.contains(&time) {
            self.unresolved.push(stack);
            stack = self.contents.stacks[stack as usize].parent;
        }
        let (mut parent, mut times) =
            if stack == 0 { (0, 0..u64::MAX) } else { self.by_stack[stack as usize].clone() };
        while let Some(stack) = self.unresolved.pop() {
            let frame = self.contents.stacks[stack as usize];
            let (site, site_times) = self.site(frame.process, frame.frame, time);
            let mut node = self.by_stack[stack as usize].0;
            let last = self.nodes[node as usize];
            if node == 0 || (last.parent, last.site) != (parent, site) {
                node = self.nodes.len() as u32;
                self.nodes.push(Node { parent, site });
            }
            (parent, times) = (node, intersect(&times, &site_times));
            self.by_stack[stack as usize] = (node, times.clone());
        }
        parent
    }

    fn site(&mut self, process: u32, frame: Frame, time: u64) -> (u32, Range<u64>) {
        let last = self.by_frame.entry((process, frame)).or_insert((0, 0..0));
        if !last.1.contains(&time) {
            let found = self.mappings[process as usize].find(frame.address(), time);
            let holder = match found.span {
                // The probe's word goes first: we may not have heard of an unload.
                Some(span) if frame.in_module() => Holder::Mapping(span),
                _ => Holder::Hole { slot: found.slot, from: found.times.start, until: found.times.end },
            };
            let site = *self
                .sites
                .entry(Place { process, holder, address: frame.address() })
                .or_insert_with_key(|&place| {
                    self.places.push(place);
                    self.places.len() as u32 - 1
                });
            *last = (site, found.times);
        }
        last.clone()
    }
}
