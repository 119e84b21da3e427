//! This file finds the function that a user means.

use std::cmp::Reverse;

use crate::metric::Metric;
use crate::model::{Function, NameTest, Profile};

const MAX_SUGGESTED: usize = 8;

#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub function: u32,
    pub name: &'a str,
    /// Its source file, or else its module's path.
    pub place: &'a str,
    /// Its amount with that of its callees.
    pub amount: u64,
}

/// Lists are heaviest first.
pub enum Lookup<'a> {
    One(u32),
    Several(Vec<Candidate<'a>>),
    /// Nothing matches. These are the names that are most like it, or failing that the heaviest.
    None(Vec<Candidate<'a>>),
}

/// How many of a name's pairs of letters another has too.
fn likeness(name: &str, other: &str) -> usize {
    let other = other.to_ascii_lowercase();
    name.to_ascii_lowercase()
        .as_bytes()
        .windows(2)
        .filter(|pair| other.as_bytes().windows(2).any(|own| own == *pair))
        .count()
}

#[derive(Clone, Copy, Default)]
struct Amounts {
    own: u64,
    total: u64,
    /// The last row that counted toward the total, which under recursion must not count again.
    last_row: Option<usize>,
}

impl<'a> Profile<'a> {
    /// The functions that were sampled, each with the amount at the leaf.
    pub fn candidates(&'a self, metric: Metric) -> Vec<(Candidate<'a>, u64)> {
        let mut amounts = vec![Amounts::default(); self.functions.len()];
        for (index, (row, totals)) in self.sums_with(metric).enumerate() {
            let amount = metric.of(totals);
            let calls = self.stack(row.node).flat_map(|node| self.location_of(node).calls.iter().rev());
            for (depth, call) in calls.enumerate() {
                let Amounts { own, total, last_row } = &mut amounts[call.function as usize];
                if depth == 0 {
                    *own = own.saturating_add(amount);
                }
                if *last_row != Some(index) {
                    *last_row = Some(index);
                    *total = total.saturating_add(amount);
                }
            }
        }
        let mut candidates = Vec::new();
        for (function, sums) in (0..).zip(amounts).filter(|(_, sums)| sums.total > 0) {
            let Function { name, module, file, .. } = &self.functions[function as usize];
            let place = module.map_or(*file, |module| &self.contents.modules[module as usize].path);
            candidates.push((Candidate { function, name, place, amount: sums.total }, sums.own));
        }
        candidates.sort_by_key(|&(ref candidate, at_leaf)| Reverse((at_leaf, candidate.amount)));
        candidates
    }

    /// `place` is a part of a path.
    pub fn look_up(&'a self, typed: &NameTest, place: &str, metric: Metric) -> Lookup<'a> {
        let mut all: Vec<_> = self.candidates(metric).into_iter().map(|(candidate, _)| candidate).collect();
        let in_place = all.iter().copied().filter(|candidate| candidate.place.contains(place));
        let mut found = typed.closest(in_place, |candidate| candidate.name);
        found.sort_by_key(|candidate| Reverse(candidate.amount));
        if let [first, rest @ ..] = &found[..] {
            // Two builds of one file cannot be told apart by name, so the heavier serves.
            let is_one = rest.iter().all(|other| (other.name, other.place) == (first.name, first.place));
            return if is_one { Lookup::One(first.function) } else { Lookup::Several(found) };
        }
        let name = &*typed.text;
        let is_alike = |candidate: &Candidate<'a>| {
            2 * likeness(name, candidate.name) >= name.len().saturating_sub(1).max(2)
        };
        if all.iter().any(is_alike) {
            all.retain(is_alike);
            all.sort_by_cached_key(|candidate| {
                (Reverse(likeness(name, candidate.name)), candidate.name.len())
            });
        }
        all.truncate(MAX_SUGGESTED);
        Lookup::None(all)
    }
}
