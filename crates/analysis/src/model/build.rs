//! This file builds a [`Profile`] in one pass over a recording's samples, and then a few over its distinct stacks.
//!
//! The first pass runs millions of times, so it only resolves a sample's stack and adds to that stack's sums.

use std::time::Instant;

use rustc_hash::FxHashMap;
use tickscope_format::limits::Allowance;
use tickscope_format::{ReadError, Recording, TimedRecord};

use super::code::CodeKind;
use super::filter::{Filter, Filtered, Selection};
use super::garbage::Estimator;
use super::ledger::Ledger;
use super::name_test::NameTest;
use super::profile::Profile;
use super::resolve::Resolver;
use super::row::Row;
use super::{command, expansion, idle, regions, roles};
use crate::quality::{Quality, recyclable_bytes};
use crate::stage::Stage;
use crate::totals::{Times, Totals};

impl<'a> Profile<'a> {
    /// `progress` is told the share that is done.
    pub fn build(
        recording: &'a Recording,
        filter: &Filter,
        progress: &mut dyn FnMut(f64),
    ) -> Result<Self, ReadError> {
        Self::build_visiting(recording, filter, progress, |_, _| {})
    }

    /// Like [`Self::build`], and hands `visit` every record whatever the filter, with its node if it has a stack.
    pub fn build_visiting(
        recording: &'a Recording,
        filter: &Filter,
        progress: &mut dyn FnMut(f64),
        mut visit: impl FnMut(&TimedRecord, u32),
    ) -> Result<Self, ReadError> {
        let contents = &recording.contents;
        let mut began = Instant::now();
        let mut allowance = Allowance::for_file(recording.record_bytes());
        expansion::allow_for_listings(contents, &mut allowance)?;
        let mut resolver = Resolver::new(contents);
        let mut stages =
            vec![Stage::since(&mut began, "build code tables", &[(resolver.span_count(), "span")])];

        // Samples that the filter drops are resolved too, so that no name depends on the filter.
        let selection = Selection::new(filter, contents);
        let mut times = FxHashMap::<Row, Filtered<Times>>::default();
        let mut ledger = Ledger::new(contents, filter.live_at_ns);
        recording.for_each_timed(progress, |record| match record {
            _ if !allowance.covers(resolver.node_count()) => {}
            TimedRecord::Sample(sample) => {
                let node = resolver.resolve(sample.stack, sample.time_ns);
                visit(record, node);
                let row = Row::of_sample(sample, node, contents);
                let sums = times.entry(row).or_default();
                sums.all.add(sample);
                if let Some(part) = selection.part_of(sample, &row) {
                    sums.wanted.add(&part);
                }
            }
            TimedRecord::Allocation(allocation) => {
                let node = resolver.resolve(allocation.stack, allocation.time_ns);
                visit(record, node);
                let row = Row::of_allocation(allocation, node);
                ledger.allocate(allocation, row, selection.has_allocation(allocation, &row));
            }
            TimedRecord::Free(free) => {
                visit(record, 0);
                ledger.free(free);
            }
            TimedRecord::Switch(_) | TimedRecord::Mark(_) => visit(record, 0),
        })?;
        allowance.spend(resolver.node_count() as u64)?;
        // Sorted, the rows lead the passes below through the nodes from first to last.
        let mut times = Vec::from_iter(times);
        times.sort_unstable_by_key(|&(row, _)| row);
        let counts = [(contents.sample_count, "sample"), (resolver.nodes.len() as u64 - 1, "distinct frame")];
        stages.push(Stage::since(&mut began, "resolve samples", &counts));

        let named = regions::name(contents, &resolver, filter.split_tiers, &mut allowance)?;
        let heap = ledger.finish(|| Estimator::new(&resolver.nodes, &named, contents.start.heap_interval));
        let roles = roles::of_regions(contents, &named);
        let regions::Named { functions, regions, mut sites, locations } = named;
        for (row, _) in times.iter().filter(|(row, _)| row.node != 0) {
            sites[resolver.nodes[row.node as usize].site as usize].was_running = true;
        }
        let mut profile = Self {
            contents,
            filtered_by: filter.kinds(),
            command: command::program_and_script(&contents.start.command),
            functions,
            regions,
            sites,
            locations,
            nodes: resolver.nodes,
            rows: Vec::new(),
            quality: Quality::default(),
            heap: heap.history,
            courses: Vec::new(),
            stages,
            folded: None,
            idle_threads: Default::default(),
            idle: Default::default(),
            recorded_stacks: Vec::new(),
            roles,
            folded_leaves: Vec::new(),
            recording,
            selection,
            hides_native: filter.hide_native,
            in_goroutine: Vec::new(),
            trimmed_nodes: FxHashMap::default(),
            trimmed_sites: FxHashMap::default(),
        };
        for (row, _) in &mut times {
            row.wait = profile.wait_of(row);
        }
        let sums = || {
            let of_time = times.iter().map(|&(row, Filtered { all, wanted })| {
                (row, Filtered { all: all.in_state(row.wait), wanted: wanted.in_state(row.wait) })
            });
            of_time.chain(heap.rows.iter().map(|(&row, &sums)| (row, sums)))
        };
        profile.in_goroutine = profile.find_goroutines();
        profile.allow_for_trees(times.iter().map(|(row, _)| row).chain(heap.rows.keys()), &mut allowance)?;
        profile.quality = profile.assess(sums().map(|(row, sums)| (row, sums.all)));
        profile.quality.totals.at_peak = heap.whole_peak;
        profile.quality.uncollected_bytes = profile.heap.uncollected_bytes;
        profile.quality.recyclable_bytes =
            recyclable_bytes(contents, sums().map(|(row, sums)| (row, sums.all)));

        profile.idle_threads = idle::find(&profile, sums().map(|(row, sums)| (row, sums.all)));

        profile.rows.reserve(times.len() + heap.rows.len());
        for (mut row, sums) in sums().filter(|(_, sums)| sums.wanted.stacks() > 0) {
            if row.size_bits.is_some() {
                row.node = profile.without_plumbing(row.node);
            }
            profile.rows.push((row, sums.wanted));
        }
        drop((times, heap.rows));
        profile.filter_stacks(filter);
        if filter.hide_idle {
            profile.leave_out_idle_threads();
        }
        profile.shorten_stacks(filter);
        profile.sum_equal_rows();
        for (row, course) in heap.courses {
            if let Some(node) =
                profile.trimmed_nodes.get(&row.node).and_then(|&leaf| profile.selection.nodes[leaf as usize])
            {
                profile.courses.push((Row { node, ..row }, course));
            }
        }
        let counts = [(profile.regions.len() as u64, "region"), (profile.functions.len() as u64, "function")];
        profile.stages.push(Stage::since(&mut began, "name regions", &counts));

        profile.count_ticks();
        let counts = [
            (profile.totals().samples, "sample"),
            (profile.count_frames(|_| 1, |totals| totals.samples), "frame"),
            (profile.sites.len() as u64, "address"),
        ];
        profile.stages.push(Stage::since(&mut began, "count ticks", &counts));
        Ok(profile)
    }

    fn find_goroutines(&self) -> Vec<bool> {
        let mut found = vec![false; self.nodes.len()];
        for (number, node) in (0..).zip(&self.nodes).skip(1) {
            found[number as usize] = match node.parent {
                0 => matches!(&*self.function_of(number).name, "runtime.goexit" | "runtime.goexit.abi0"),
                parent => found[parent as usize],
            };
        }
        found
    }

    /// Measures the quality of these rows, which are all of the recording's.
    fn assess(&self, rows: impl Iterator<Item = (Row, Totals)>) -> Quality {
        let mut outermost = vec![0; self.nodes.len()];
        for (number, node) in (0..).zip(&self.nodes) {
            outermost[number as usize] =
                if node.parent == 0 { number } else { outermost[node.parent as usize] };
        }
        let mut quality = Quality::default();
        let mut dead_ends = FxHashMap::<&str, u64>::default();
        for (row, totals) in rows {
            quality.totals += totals;
            if self.contents.holds_tasks(row.thread) {
                quality.of_tasks += totals;
            }
            if row.in_kernel {
                quality.kernel_ns = quality.kernel_ns.saturating_add(totals.cpu_ns);
            }
            let end = self.end_of(&row);
            quality.ends[end as usize] += totals.stacks();
            if row.node != 0 && self.function_of(row.node).kind == CodeKind::Unknown {
                quality.unknown_leaves += totals.samples;
            }
            if row.node != 0 && end.is_failure() {
                let name = &self.function_of(outermost[row.node as usize]).name;
                *dead_ends.entry(name).or_default() += totals.stacks();
            }
        }
        let commonest = dead_ends.into_iter().max_by_key(|&(name, samples)| (samples, name));
        Quality { commonest_dead_end: commonest.map(|(name, _)| name.to_owned()), ..quality }
    }

    /// Applies the parts of the filter that need the names of functions, and completes the selection.
    fn filter_stacks(&mut self, filter: &Filter) {
        let focused = filter.focus.as_ref().map(|test| self.stacks_through(test));
        let ignored = filter.ignore.as_ref().map(|test| self.stacks_through(test));
        let mut shown: Vec<Option<u32>> = (0..self.nodes.len() as u32).map(Some).collect();
        for (node, shown) in shown.iter_mut().enumerate() {
            if focused.as_ref().is_some_and(|focused| !focused[node])
                || ignored.as_ref().is_some_and(|ignored| ignored[node])
            {
                *shown = None;
            }
        }
        self.rows.retain(|(row, _)| shown[row.node as usize].is_some() && self.selection.has_wait(row.wait));
        self.selection.nodes = shown;
        if filter.tests_tags_or_functions() {
            let tags = self.rows.iter().map(|(row, _)| &self.contents.tags[row.tags as usize]);
            self.selection.isolates = Some(tags.map(|tags| (tags.process, tags.isolate)).collect());
        }
    }

    /// They stay if the other filters have left nothing else.
    fn leave_out_idle_threads(&mut self) {
        let all = self.threads();
        if all.is_subset(&self.idle_threads) {
            return;
        }
        self.idle.threads = all.intersection(&self.idle_threads).count() as u64;
        let rows = self.rows.extract_if(.., |(row, _)| self.idle_threads.contains(&row.thread));
        self.idle.totals = rows.map(|(_, totals)| totals).sum();
        for &thread in &self.idle_threads {
            self.selection.threads[thread as usize] = false;
        }
    }

    /// For each node, whether some function of its stack passes the test.
    fn stacks_through(&self, test: &NameTest) -> Vec<bool> {
        let passes = test.among(self.functions.iter().map(|function| &*function.name));
        let mut through = vec![false; self.nodes.len()];
        for (number, node) in (0..).zip(&self.nodes).skip(1) {
            let here = self.location_of(number).calls.iter().any(|call| passes[call.function as usize]);
            through[number as usize] = here || through[node.parent as usize];
        }
        through
    }

    /// Takes out of the stacks the frames that the filter hides or folds.
    fn shorten_stacks(&mut self, filter: &Filter) {
        if !self.contents.anchors.is_empty() {
            let reordered = self.add_stacks_with_helpers_moved();
            self.show_at(&reordered);
        }
        self.recorded_stacks = self.weigh_nodes(Totals::stacks);
        let shortened = if filter.hide_native {
            self.add_guest_stacks()
        } else {
            // The viewer has a switch, so it needs the folded stacks whatever the filter says.
            self.add_folded_stacks();
            if !self.folded_leaves.is_empty() {
                self.in_goroutine = self.find_goroutines();
            }
            self.folded = if filter.fold_runtime { self.sum_of_folded_leaves() } else { None };
            if self.folded.is_none() {
                return;
            }
            std::mem::take(&mut self.folded_leaves)
        };
        self.show_at(&shortened);
    }

    /// Moves the leaf of every stack to the node that `shown` has for it.
    fn show_at(&mut self, shown: &[u32]) {
        for (row, _) in &mut self.rows {
            row.node = shown[row.node as usize];
        }
        for node in self.selection.nodes.iter_mut().flatten() {
            *node = shown[*node as usize];
        }
    }

    /// Sorts the rows. Those whose stacks differed only in frames that are gone become one.
    fn sum_equal_rows(&mut self) {
        self.rows.sort_unstable_by_key(|&(row, _)| row);
        self.rows.dedup_by(|(row, totals), (kept_row, kept_totals)| {
            if row == kept_row {
                *kept_totals += *totals;
            }
            row == kept_row
        });
    }
}
