//! This file finds what grew and shrank between two profiles, and which of that is more than sampling alone would give.

use std::borrow::Cow;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::metric::Metric;
use crate::model::Profile;
use crate::totals::Totals;
use crate::traverse::{Nesting, Visit, depth_first};
use crate::tree::{Grouping, Stacks};

/// The chance that, between two samplings of the same behaviour, any function at all is said to have changed.
const FALSE_ALARMS: f64 = 0.01;

#[derive(Clone, Copy, Debug, Default)]
struct Estimate {
    amount: f64,
    variance: f64,
}

/// A function's estimates, by itself and with its callees.
#[derive(Clone, Copy, Default)]
struct Estimates {
    own: Estimate,
    total: Estimate,
}

impl std::ops::AddAssign for Estimate {
    fn add_assign(&mut self, other: Self) {
        *self = Self { amount: self.amount + other.amount, variance: self.variance + other.variance };
    }
}

impl Estimate {
    /// Samples are taken to be independent. A timer's are more even than that, so this errs toward "no change".
    fn of(totals: &Totals, metric: Metric, heap_interval: u64) -> Self {
        let amount = metric.of(totals) as f64;
        let held = [totals.allocated, totals.live, totals.at_peak].into_iter().find(|held| held.objects > 0);
        let per_unit = match held {
            Some(_) if metric == Metric::MappedBytes || (metric.is_of_heap() && heap_interval <= 1) => 0.0,
            Some(held) if metric.is_of_heap() => {
                let size = (held.bytes as f64 / held.objects as f64).max(1.0);
                // The odds against a block's being sampled.
                let odds = 1.0 / (size / heap_interval as f64).exp_m1();
                if metric.unit() == "bytes" { odds * size } else { odds }
            }
            _ => amount / metric.samples(totals).max(1) as f64,
        };
        Self { amount, variance: amount * per_unit }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Change {
    pub before: f64,
    pub after: f64,
    /// A difference up to this large can be chance.
    pub noise: f64,
}

impl Change {
    pub fn growth(&self) -> f64 {
        self.after - self.before
    }

    /// Whether the change is more than noise.
    pub fn is_significant(&self) -> bool {
        // Half a unit is more than rounding can give.
        self.growth().abs() > self.noise.max(0.5)
    }
}

pub struct FunctionChange {
    pub name: String,
    pub own: Change,
    pub total: Change,
}

pub struct Diff {
    pub whole: Change,
    /// In order of name.
    pub functions: Vec<FunctionChange>,
}

/// A name without the addresses and serial numbers that differ from one build or run to the next.
pub fn stable_name(name: &str) -> Cow<'_, str> {
    if !name.contains("0x") && !name.contains("$$Lambda$") {
        return name.into();
    }
    let name = elide_digits(name, "0x", 16);
    elide_digits(&name, "$$Lambda$", 10).into()
}

/// Puts "…" for the digits after each `mark`. A "0x" in the middle of a word is no mark.
fn elide_digits(text: &str, mark: &str, radix: u32) -> String {
    let mut pieces = text.split(mark);
    let mut stable = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let is_mark = mark != "0x" || !stable.ends_with(|last: char| last.is_alphanumeric() || last == '_');
        let rest = piece.trim_start_matches(|next: char| next.is_digit(radix));
        if is_mark && rest.len() < piece.len() {
            stable.extend([mark, "…", rest]);
        } else {
            stable.extend([mark, piece]);
        }
    }
    stable
}

/// The estimate of the whole, and those of each stable name.
fn estimates(profile: &Profile<'_>, metric: Metric) -> (Estimate, FxHashMap<String, Estimates>) {
    let stacks = Stacks::new(profile, Grouping::Name, profile.rows_with(metric));
    let paths = &stacks.paths;
    // Several labels can have one stable name.
    let mut numbers = FxHashMap::default();
    let mut name_of_label = Vec::new();
    for label in &stacks.labels {
        let next = numbers.len();
        name_of_label.push(*numbers.entry(stable_name(&label.name)).or_insert(next));
    }
    let mut own = vec![Estimate::default(); paths.nodes.len()];
    for (row, totals) in &profile.rows {
        if let Some(leaf) = stacks.leaf(row) {
            own[leaf as usize] += Estimate::of(totals, metric, profile.contents.start.heap_interval);
        }
    }
    let mut below = own.clone();
    for node in (1..below.len()).rev() {
        let sum = below[node];
        below[paths.parent(node as u32) as usize] += sum;
    }
    let mut sums = vec![Estimates::default(); numbers.len()];
    let mut nesting = Nesting::new(numbers.len());
    for (visit, node) in depth_first(paths.nodes.len(), |node| paths.parent(node)) {
        let name = name_of_label[paths.key(node) as usize];
        if visit == Visit::Enter {
            sums[name].own += own[node as usize];
        }
        if nesting.step(visit, name) {
            sums[name].total += below[node as usize];
        }
    }
    (below[0], numbers.into_iter().map(|(name, number)| (name.into_owned(), sums[number])).collect())
}

impl Diff {
    /// With `as_shares`, the first profile is scaled to the second's total.
    pub fn between(before: &Profile<'_>, after: &Profile<'_>, metric: Metric, as_shares: bool) -> Self {
        let (whole_before, before) = estimates(before, metric);
        let (whole_after, after) = estimates(after, metric);
        let scale = if as_shares && whole_before.amount > 0.0 {
            whole_after.amount / whole_before.amount
        } else {
            1.0
        };
        let mut both = BTreeMap::<String, [Estimates; 2]>::new();
        for (side, estimates) in [before, after].into_iter().enumerate() {
            for (name, estimates) in estimates {
                both.entry(name).or_default()[side] = estimates;
            }
        }
        // The more functions are looked at, the further one of them strays by chance.
        let deviations = (2.0 * (both.len().max(1) as f64 / FALSE_ALARMS).ln()).sqrt();
        let change = |before: Estimate, after: Estimate| {
            // Scaled sides count as if sampled at their common rate, or few samples on one side would look certain.
            let variance = scale * (before.variance + after.variance);
            Change { before: scale * before.amount, after: after.amount, noise: deviations * variance.sqrt() }
        };
        let functions = both.into_iter().map(|(name, [before, after])| FunctionChange {
            name,
            own: change(before.own, after.own),
            total: change(before.total, after.total),
        });
        Self { whole: change(whole_before, whole_after), functions: functions.collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::stable_name;

    #[test]
    fn names_lose_only_what_differs_between_builds() {
        for (name, stable) in [
            ("[unknown 0x7f00-0x7f10]", "[unknown 0x…-0x…]"),
            ("libz.so.1+0x4a30", "libz.so.1+0x…"),
            ("Main$$Lambda$14/0x00007f1c.run", "Main$$Lambda$…/0x….run"),
            ("blur_10x10", "blur_10x10"),
            ("op_0xff", "op_0xff"),
        ] {
            assert_eq!(stable_name(name), stable);
        }
    }
}
