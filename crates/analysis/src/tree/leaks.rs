//! This file finds the stacks that still hold memory.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::paths::Paths;
use crate::model::{Call, Course, Profile, Row};
use crate::totals::Totals;

/// All the allocations of one class from one stack of source lines.
pub struct Leak<'a> {
    /// Innermost first.
    pub calls: Vec<Call<'a>>,
    pub class: Option<&'a str>,
    /// What stands above a stack that is not whole.
    pub marker: Option<&'static str>,
    /// They count what was allocated up to the moment of the live amounts.
    pub totals: Totals,
    /// What it gained over the second half of the run, if it kept rising. Otherwise zero.
    pub growth: u64,
}

impl<'a> Profile<'a> {
    /// The leaks that hold at least `least_bytes`, largest first.
    pub fn leaks(&self, least_bytes: u64) -> Vec<Leak<'a>> {
        let mut paths = Paths::default();
        // The keys of the paths are indexes into `calls`.
        let (mut calls, mut numbers) = (Vec::new(), FxHashMap::default());
        let mut by_path = FxHashMap::<_, (Totals, Course)>::default();
        let mut key_of = |row: &Row| {
            let path = paths.place(self, 0, row.node, |node| {
                let number = |&call: &Call<'a>| {
                    *numbers.entry(call).or_insert_with(|| {
                        calls.push(call);
                        calls.len() as u32 - 1
                    })
                };
                Vec::from_iter(self.location_of(node).calls.iter().map(number))
            });
            (path, self.contents.class_of(row.tags), self.marker(row))
        };
        for (row, totals) in self.rows.iter().filter(|(_, totals)| totals.blocks > 0) {
            by_path.entry(key_of(row)).or_default().0 += *totals;
        }
        for (row, course) in &self.courses {
            by_path.entry(key_of(row)).or_default().1 += *course;
        }
        let mut leaks = Vec::new();
        for ((path, class, marker), (mut totals, course)) in by_path {
            totals.allocated -= course.allocated_later;
            if totals.live.objects > 0 && totals.live.bytes >= least_bytes {
                let outward = paths.steps(path, 0).into_iter();
                let calls = outward.map(|(_, node)| calls[paths.key(node) as usize]).collect();
                leaks.push(Leak { calls, class, marker, totals, growth: course.growth() });
            }
        }
        leaks.sort_unstable_by(|first, second| {
            let key =
                |leak: &Leak<'a>| (Reverse((leak.totals.live.bytes, leak.totals.live.objects)), leak.class);
            key(first).cmp(&key(second)).then_with(|| first.calls.cmp(&second.calls))
        });
        leaks
    }
}

impl Profile<'_> {
    /// The time into the recording of a peak that came in its second half, and was well above the end. A program that frees
    /// its leak as it shuts down has one, but so does garbage.
    pub fn late_peak_ns(&self) -> Option<u64> {
        let Totals { live, at_peak, .. } = self.totals();
        let peak_ns = self.heap.peak_ns.saturating_sub(self.contents.start.time_ns);
        let is_late = peak_ns > self.contents.duration_ns() / 2;
        (self.heap.live_at_ns.is_none() && is_late && live.bytes < at_peak.bytes / 10 * 9).then_some(peak_ns)
    }

    /// What the growing stacks of an earlier moment held beyond what they hold here.
    pub fn growth_freed_since(&self, earlier: &Profile<'_>) -> u64 {
        // Two profiles number their functions apart.
        let key = |profile: &Profile<'_>, leak: &Leak<'_>| {
            let calls = leak
                .calls
                .iter()
                .map(|call| (profile.functions[call.function as usize].name.to_string(), call.line));
            (Vec::from_iter(calls), leak.class.map(String::from))
        };
        let now =
            FxHashMap::from_iter(self.leaks(0).iter().map(|leak| (key(self, leak), leak.totals.live.bytes)));
        let growing = earlier.leaks(0).into_iter().filter(|leak| leak.growth > 0);
        growing
            .map(|leak| leak.totals.live.bytes.saturating_sub(*now.get(&key(earlier, &leak)).unwrap_or(&0)))
            .sum()
    }
}
