//! The sites that still hold memory.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::{Call, Profile, Totals};

/// All the allocations of one class from one stack of source lines.
pub struct Leak<'a> {
    /// Innermost first.
    pub calls: Vec<Call<'a>>,
    pub class: Option<&'a str>,
    /// What stands above a stack that is not whole.
    pub marker: Option<&'static str>,
    pub totals: Totals,
}

impl<'a> Profile<'a> {
    /// Largest first.
    pub fn leaks(&self) -> Vec<Leak<'a>> {
        let mut by_node = FxHashMap::<_, Totals>::default();
        for (row, totals) in self.rows.iter().filter(|(_, totals)| totals.blocks > 0) {
            *by_node.entry((row.node, self.contents.class_of(row.tags), self.marker(row))).or_default() +=
                *totals;
        }
        let mut by_calls = FxHashMap::<_, Totals>::default();
        for ((leaf, class, marker), totals) in by_node {
            let calls = self.stack(leaf).flat_map(|node| self.location_of(node).calls.iter().rev().copied());
            *by_calls.entry((calls.collect::<Vec<_>>(), class, marker)).or_default() += totals;
        }
        let holding = by_calls.into_iter().filter(|(_, totals)| totals.live.objects > 0);
        let mut leaks: Vec<_> =
            holding.map(|((calls, class, marker), totals)| Leak { calls, class, marker, totals }).collect();
        leaks.sort_unstable_by(|first, second| {
            let key =
                |leak: &Leak<'a>| (Reverse((leak.totals.live.bytes, leak.totals.live.objects)), leak.class);
            key(first).cmp(&key(second)).then_with(|| first.calls.cmp(&second.calls))
        });
        leaks
    }
}
