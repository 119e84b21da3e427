//! This file has the [`Profile`] itself, and the ways to get from one of its tables to another.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use tickscope_format::{Contents, Recording};
use tickscope_wire::event::WalkEnd;

use super::code::{CodeKind, Function, Location, Node, Region, Site};
use super::course::Course;
use super::filter::Selection;
use super::idle::LeftOut;
use super::ledger::HeapHistory;
use super::roles::Role;
use super::row::Row;
use crate::metric::Metric;
use crate::quality::Quality;
use crate::stage::Stage;
use crate::totals::Totals;

pub struct Profile<'a> {
    pub contents: &'a Contents,
    /// The command line as exports show it. At first that is only the program and its script.
    pub command: Vec<String>,
    pub functions: Vec<Function<'a>>,
    /// In order of process, start and time. Those of one process never overlap at any moment.
    pub regions: Vec<Region<'a>>,
    pub sites: Vec<Site>,
    pub locations: Vec<Location<'a>>,
    pub nodes: Vec<Node>,
    /// The sums of the samples that passed the filter, in order of row.
    pub rows: Vec<(Row, Totals)>,
    /// The kinds of filter that were set, such as "thread".
    pub filtered_by: Vec<&'static str>,
    /// The quality of the whole recording, whatever the filter.
    pub quality: Quality,
    pub heap: HeapHistory,
    /// The courses of the rows that have allocations. Several can be of one row.
    pub(crate) courses: Vec<(Row, Course)>,
    pub stages: Vec<Stage>,
    /// If the filter folded a runtime's frames in some row, the sum of the samples that had such a frame at the leaf.
    pub folded: Option<Totals>,
    /// The threads that only waited for work, and what the filter has left out for that reason.
    pub idle_threads: BTreeSet<u32>,
    pub idle: LeftOut,
    /// For each node as it was recorded, how many of the stacks that passed the filter go through it.
    pub(crate) recorded_stacks: Vec<u64>,
    /// The role of each region, and the answers of `folded_leaf`. Both are empty if no runtime is known.
    pub(super) roles: Vec<Role>,
    pub(super) folded_leaves: Vec<u32>,
    pub(super) recording: &'a Recording,
    pub(super) selection: Selection,
    pub(super) hides_native: bool,
    /// For each node, whether its stack begins where every goroutine does.
    pub(super) in_goroutine: Vec<bool>,
    /// The answers of `without_plumbing` so far, by leaf.
    pub(super) trimmed_nodes: FxHashMap<u32, u32>,
    /// What stands for a site once its plumbing is trimmed, or `None` for one that is plumbing throughout.
    pub(super) trimmed_sites: FxHashMap<u32, Option<u32>>,
}

impl<'a> Profile<'a> {
    pub fn totals(&self) -> Totals {
        self.rows.iter().map(|&(_, totals)| totals).sum()
    }

    /// The threads that have rows.
    pub fn threads(&self) -> BTreeSet<u32> {
        self.rows.iter().map(|(row, _)| row.thread).collect()
    }

    pub fn processes(&self) -> BTreeSet<u32> {
        self.threads().into_iter().map(|thread| self.contents.threads[thread as usize].process).collect()
    }

    pub fn rows_with(&self, metric: Metric) -> impl Iterator<Item = &Row> {
        self.sums_with(metric).map(|(row, _)| row)
    }

    /// Like [`Self::rows_with`], but each with its totals.
    pub(crate) fn sums_with(&self, metric: Metric) -> impl Iterator<Item = &(Row, Totals)> {
        self.rows.iter().filter(move |(_, totals)| metric.of(totals) > 0)
    }

    /// A stack's nodes, leaf first.
    pub fn stack(&self, leaf: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(leaf), |&node| Some(self.nodes[node as usize].parent))
            .take_while(|&node| node != 0)
    }

    pub fn site_of(&self, node: u32) -> &Site {
        &self.sites[self.nodes[node as usize].site as usize]
    }

    pub fn location_of(&self, node: u32) -> &Location<'a> {
        &self.locations[self.site_of(node).location as usize]
    }

    /// The function that holds the node's address.
    pub fn function_of(&self, node: u32) -> &Function<'a> {
        &self.functions[self.regions[self.site_of(node).region as usize].function as usize]
    }

    pub fn module_name(&self, function: &Function<'_>) -> &'a str {
        match (function.module, function.kind) {
            (Some(module), _) => tickscope_text::file_name(&self.contents.modules[module as usize].path),
            (None, CodeKind::Unknown) => "[unknown]",
            (None, _) => "[guest]",
        }
    }

    /// A walk by frame pointers, where Go's tables were not read, cannot tell that it has reached a goroutine's root.
    pub(super) fn end_of(&self, row: &Row) -> WalkEnd {
        let is_whole = row.end.is_failure() && self.in_goroutine.get(row.node as usize) == Some(&true);
        if is_whole { WalkEnd::Root } else { row.end }
    }

    /// The frame to show above a stack that is not whole.
    pub fn marker(&self, row: &Row) -> Option<&'static str> {
        match self.end_of(row) {
            WalkEnd::Withheld => Some("[not walked]"),
            _ if row.node == 0 => Some(if self.hides_native { "[native code]" } else { "[no stack]" }),
            WalkEnd::Root => None,
            WalkEnd::Depth => Some("[truncated]"),
            WalkEnd::NoUnwindInfo | WalkEnd::Unreadable | WalkEnd::BadRule => Some("[incomplete]"),
        }
    }
}
