//! Finding the function that a user means.

use std::cmp::Reverse;

use crate::model::{Metric, Profile};

const MAX_SUGGESTED: usize = 8;

pub struct Candidate<'a> {
    pub function: u32,
    pub name: &'a str,
    /// Its source file, or else its module's path.
    pub place: &'a str,
    /// With its callees.
    pub amount: u64,
}

/// Lists are heaviest first.
pub enum Lookup<'a> {
    One(u32),
    Several(Vec<Candidate<'a>>),
    /// With the names that are most like it, or failing that the heaviest.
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

impl<'a> Profile<'a> {
    /// The functions that were sampled, each with the amount at the leaf.
    pub fn candidates(&'a self, metric: Metric) -> Vec<(Candidate<'a>, u64)> {
        // Each with the last row that counted for it.
        let mut amounts = vec![(0_u64, 0_u64, usize::MAX); self.functions.len()];
        for (index, (row, totals)) in
            self.rows.iter().enumerate().filter(|(_, (_, totals))| metric.of(totals) > 0)
        {
            let calls = self.stack(row.node).flat_map(|node| self.location_of(node).calls.iter().rev());
            for (depth, call) in calls.enumerate() {
                let (total, own, last) = &mut amounts[call.function as usize];
                *own = own.saturating_add(if depth == 0 { metric.of(totals) } else { 0 });
                *total = total.saturating_add(if std::mem::replace(last, index) == index {
                    0
                } else {
                    metric.of(totals)
                });
            }
        }
        let described =
            (0..).zip(&self.functions).zip(amounts).map(|((function, own), (amount, at_leaf, _))| {
                let place =
                    own.module.map_or(own.file, |module| &self.contents.modules[module as usize].path);
                (Candidate { function, name: &own.name, place, amount }, at_leaf)
            });
        let mut candidates: Vec<_> = described.filter(|(candidate, _)| candidate.amount > 0).collect();
        candidates.sort_by_key(|&(ref candidate, at_leaf)| Reverse((at_leaf, candidate.amount)));
        candidates
    }

    /// The whole name counts first, then its last parts, then whatever passes `matches`. `place` is a part of a path.
    pub fn look_up(
        &'a self,
        name: &str,
        matches: &dyn Fn(&str) -> bool,
        place: &str,
        metric: Metric,
    ) -> Lookup<'a> {
        let mut all: Vec<_> = self.candidates(metric).into_iter().map(|(candidate, _)| candidate).collect();
        let is_whole = |other: &str| other == name;
        let is_tail =
            |other: &str| other.strip_suffix(name).is_some_and(|path| path.ends_with([':', '.', '$']));
        for test in [&is_whole as &dyn Fn(&str) -> bool, &is_tail, matches] {
            let is_it =
                |candidate: &mut Candidate<'a>| test(candidate.name) && candidate.place.contains(place);
            let mut found: Vec<_> = all.extract_if(.., is_it).collect();
            found.sort_by_key(|candidate| Reverse(candidate.amount));
            match &found[..] {
                [] => {}
                // Two builds of one file cannot be told apart by name, so the heavier serves.
                [first, rest @ ..]
                    if rest.iter().all(|other| (other.name, other.place) == (first.name, first.place)) =>
                {
                    return Lookup::One(first.function);
                }
                _ => return Lookup::Several(found),
            }
        }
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
