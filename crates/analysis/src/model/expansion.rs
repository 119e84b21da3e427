//! These checks refuse a profile whose trees and listings would be out of proportion to its file, before any is made.

use rustc_hash::FxHashMap;
use tickscope_format::limits::{Allowance, MAX_STACK_NAME_BYTES};
use tickscope_format::{Contents, Limit, ReadError};

use super::code::{Call, Location};
use super::profile::Profile;
use super::row::Row;
use crate::metric::Metric;
use crate::totals::Totals;

impl Profile<'_> {
    /// How many frames it takes to write every row's stack in full, inlined calls included, `times` times each.
    pub fn spelled_out(&self, times: impl Fn(&Totals) -> u64) -> u64 {
        self.count_frames(|node| self.location_of(node).calls.len() as u32, times)
    }

    /// The frames of all rows, where a node counts for `frames_of` and a row is repeated `times` times.
    pub(super) fn count_frames(&self, frames_of: impl Fn(u32) -> u32, times: impl Fn(&Totals) -> u64) -> u64 {
        let mut depths = vec![0_u32; self.nodes.len()];
        for (number, node) in self.nodes.iter().enumerate().skip(1) {
            depths[number] = depths[node.parent as usize].saturating_add(frames_of(number as u32));
        }
        let of_row =
            |(row, totals): &(Row, Totals)| times(totals).saturating_mul(depths[row.node as usize].into());
        self.rows.iter().map(of_row).fold(0, u64::saturating_add)
    }

    pub fn spelling_allowance(&self) -> Allowance {
        Allowance::for_full_stacks(self.recording.record_bytes())
    }

    /// Call this before work that goes through every distinct stack in full: those of one metric, or all.
    pub fn allow_for_whole_stacks(&self, metric: Option<Metric>) -> Result<(), Limit> {
        self.spelling_allowance()
            .spend(self.spelled_out(|totals| metric.map_or(1, |metric| metric.of(totals).min(1))))
            .map_err(|_| Limit::FullStacks)
    }

    pub(super) fn allow_for_trees<'r>(
        &self,
        rows: impl Iterator<Item = &'r Row>,
        allowance: &mut Allowance,
    ) -> Result<(), ReadError> {
        let of_call = |call: &Call<'_>| self.functions[call.function as usize].name.len() as u64;
        let of_location = |location: &Location<'_>| location.calls.iter().map(of_call).sum();
        let name_bytes: Vec<u64> = self.locations.iter().map(of_location).collect();
        // For each node, the frames from the root with those that are inlined, and the bytes of their names.
        let mut stacks = vec![(0_u32, 0_u32); self.nodes.len()];
        for (number, node) in self.nodes.iter().enumerate().skip(1) {
            let location = self.sites[node.site as usize].location as usize;
            let calls = self.locations[location].calls.len();
            let (frames, bytes) = stacks[node.parent as usize];
            // The node itself has been paid for.
            allowance.spend(calls as u64 - 1)?;
            let bytes = u64::from(bytes) + name_bytes[location];
            if bytes > MAX_STACK_NAME_BYTES {
                return Err(ReadError::PastLimit(Limit::StackNames));
            }
            stacks[number] = (frames.saturating_add(calls as u32), bytes as u32);
        }
        // A tree by thread or by tags repeats a stack under each root that has it.
        let mut deepest = FxHashMap::<(u32, u32), u32>::default();
        for row in rows {
            let frames = deepest.entry((row.thread, row.tags)).or_default();
            *frames = stacks[row.node as usize].0.max(*frames);
        }
        deepest.into_values().try_for_each(|frames| allowance.spend(u64::from(frames) / 2))
    }
}

pub(super) fn allow_for_listings(contents: &Contents, allowance: &mut Allowance) -> Result<(), ReadError> {
    // Each instruction, of about four bytes, lists the calls that are inlined at it.
    for (code, _) in &contents.code {
        let within = |offset: u32| u64::from(offset).min(code.info.bytes.len() as u64);
        let covered =
            code.info.inlined.iter().map(|call| within(call.end).saturating_sub(within(call.start)));
        allowance.spend(covered.sum::<u64>() / 4)?;
    }
    Ok(())
}
