//! This file sums, for each line that allocates, how long its blocks lived.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::model::{Call, Profile, Row};

pub struct Lifetimes<'a> {
    /// The innermost call that has a line, or else the innermost. `None` for the allocations that have no stack.
    pub site: Option<Call<'a>>,
    pub allocated_bytes: u64,
    /// The bytes that were temporary, those of each longer lifetime, and those that were never freed.
    pub bytes: [u64; 5],
}

impl<'a> Profile<'a> {
    /// The sites that allocated at least `least_bytes`, largest first.
    pub fn lifetimes(&self, least_bytes: u64) -> Vec<Lifetimes<'a>> {
        let mut sites = FxHashMap::<_, Lifetimes<'a>>::default();
        let mut add = |row: &Row, allocated_bytes: u64, bytes: [u64; 5]| {
            let mut calls =
                self.stack(row.node).filter_map(|node| self.location_of(node).calls.last().copied());
            let leaf = calls.next();
            let site = leaf.into_iter().chain(calls).find(|call| call.line != 0).or(leaf);
            let sums = sites.entry(site).or_insert(Lifetimes { site, allocated_bytes: 0, bytes: [0; 5] });
            sums.allocated_bytes = sums.allocated_bytes.saturating_add(allocated_bytes);
            for (sum, more) in sums.bytes.iter_mut().zip(bytes) {
                *sum = sum.saturating_add(more);
            }
        };
        for (row, totals) in self.rows.iter().filter(|(_, totals)| totals.blocks > 0) {
            add(row, totals.allocated.bytes, [totals.temporary.bytes, 0, 0, 0, totals.live.bytes]);
        }
        for (row, course) in &self.courses {
            let [brief, middling, long] = course.freed_bytes;
            add(row, 0, [0, brief, middling, long, 0]);
        }
        let mut sites =
            Vec::from_iter(sites.into_values().filter(|site| site.allocated_bytes >= least_bytes));
        sites.sort_unstable_by_key(|site| (Reverse(site.allocated_bytes), site.site));
        sites
    }
}
