//! This file finds what grew and shrank between two sets of runs, and which of that is more than chance would give.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::estimate::Estimate;
use crate::metric::Metric;
use crate::model::Profile;
use crate::stable_names::{stable_name, without_addresses, without_position};
use crate::traverse::{Nesting, Visit, depth_first};
use crate::tree::{Grouping, Stacks};

/// The chance that, between two samplings of the same behaviour, any function at all is said to have changed.
const FALSE_ALARMS: f64 = 0.01;

/// A function's estimates, by itself and with its callees.
#[derive(Clone, Copy, Default)]
struct Estimates {
    own: Estimate,
    total: Estimate,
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

/// Which functions of the two sides count as one. By default those are all that have one stable name.
#[derive(Default)]
pub struct Matching {
    /// The stable names whose functions are compared one by one, because their lines have not moved.
    kept_apart: FxHashSet<String>,
}

impl Matching {
    pub fn of(before: &[Profile<'_>], after: &[Profile<'_>], metric: Metric) -> Self {
        let mut functions = before.iter().chain(after).flat_map(|run| &run.functions);
        if functions.all(|function| without_position(&function.name) == function.name) {
            return Self::default();
        }
        // For each stable name, the totals of its functions on the two sides.
        let mut families = FxHashMap::<String, FxHashMap<String, [Estimate; 2]>>::default();
        let mut wholes = [0.0; 2];
        for (side, runs) in [before, after].into_iter().enumerate() {
            for run in runs {
                let (whole, functions) = estimates(run, metric, |name| without_addresses(name).into_owned());
                wholes[side] += whole.amount;
                for (name, estimates) in functions {
                    families.entry(without_position(&name)).or_default().entry(name).or_default()[side] +=
                        estimates.total;
                }
            }
        }
        families.retain(|stable, functions| {
            let is_on_one_side = |totals: &[Estimate; 2], side: usize| {
                let Estimate { amount, variance, .. } = totals[side];
                let samples = amount.powi(2) / variance;
                let by_chance = (wholes[side] / (wholes[0] + wholes[1])).powf(samples);
                amount > 0.0
                    && totals[1 - side].amount == 0.0
                    && by_chance * (functions.len() as f64) < FALSE_ALARMS
            };
            // A name has its line only in the runs that met a namesake.
            !functions.contains_key(stable)
                && !functions.values().any(|totals| is_on_one_side(totals, 0) || is_on_one_side(totals, 1))
        });
        Self { kept_apart: families.into_keys().collect() }
    }

    /// The name under which a function is compared.
    pub fn name_of(&self, name: &str) -> String {
        let stable = stable_name(name);
        if self.kept_apart.contains(&stable) { without_addresses(name).into_owned() } else { stable }
    }
}

/// The estimate of the whole, and those of each name that functions are matched by.
fn estimates(
    profile: &Profile<'_>,
    metric: Metric,
    name_of: impl Fn(&str) -> String,
) -> (Estimate, FxHashMap<String, Estimates>) {
    let stacks = Stacks::new(profile, Grouping::Name, profile.rows_with(metric));
    let paths = &stacks.paths;
    // Several labels can have one stable name.
    let mut numbers = FxHashMap::default();
    let mut name_of_label = Vec::new();
    for label in &stacks.labels {
        let next = numbers.len();
        name_of_label.push(*numbers.entry(name_of(&label.name)).or_insert(next));
    }
    let mut own = vec![Estimate::default(); paths.nodes.len()];
    for (row, totals) in &profile.rows {
        if let Some(leaf) = stacks.leaf(row) {
            own[leaf as usize] += Estimate::of(totals, metric);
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
    (below[0], numbers.into_iter().map(|(name, number)| (name, sums[number])).collect())
}

fn mean(amounts: &[f64]) -> f64 {
    amounts.iter().sum::<f64>() / amounts.len() as f64
}

/// What all the changes of one comparison have in common. The runs of the earlier side come first.
struct Yardstick {
    runs_before: usize,
    /// What each run's amounts are multiplied by.
    scales: Vec<f64>,
    /// The same for the earlier side as a whole.
    scale: f64,
    /// The square of the number of standard deviations that a change has to exceed.
    deviations_squared: f64,
}

impl Yardstick {
    fn change(&self, runs: &[Estimate]) -> Change {
        let amounts = Vec::from_iter(runs.iter().zip(&self.scales).map(|(run, scale)| run.amount * scale));
        let (before, after) = amounts.split_at(self.runs_before);
        let variance_of_mean = |runs: &[Estimate]| {
            runs.iter().map(|run| run.variance).sum::<f64>() / (runs.len() as f64).powi(2)
        };
        let (runs_before, runs_after) = runs.split_at(self.runs_before);
        // Scaled sides count as if sampled at their common rate, or few samples on one side would look certain.
        let sampling = self.scale * (variance_of_mean(runs_before) + variance_of_mean(runs_after));
        let mut noise_squared = self.deviations_squared * sampling;
        if runs.len() > 2 {
            let freedom = (runs.len() - 2) as f64;
            let squares = |side: &[f64]| {
                let mean = mean(side);
                side.iter().map(|amount| (amount - mean).powi(2)).sum::<f64>()
            };
            let pooled = (squares(before) + squares(after)) / freedom;
            let spread = pooled * (1.0 / before.len() as f64 + 1.0 / after.len() as f64);
            // A few runs tell their spread only roughly, so it takes Student's t in place of the normal bound.
            let t_squared = freedom * (self.deviations_squared / freedom).exp_m1();
            noise_squared += t_squared * (spread - sampling).max(0.0);
        }
        Change { before: mean(before), after: mean(after), noise: noise_squared.sqrt() }
    }
}

impl Diff {
    /// Compares the means of two sides, of at least one run each. With `as_shares`, every run is scaled to the later
    /// side's mean total.
    pub fn between(before: &[Profile<'_>], after: &[Profile<'_>], metric: Metric, as_shares: bool) -> Self {
        let mut wholes = Vec::new();
        let matching = Matching::of(before, after, metric);
        let mut by_name = BTreeMap::<String, Vec<Estimates>>::new();
        for (run, profile) in before.iter().chain(after).enumerate() {
            let (whole, functions) = estimates(profile, metric, |name| matching.name_of(name));
            wholes.push(whole);
            for (name, estimates) in functions {
                let none = || vec![Estimates::default(); before.len() + after.len()];
                by_name.entry(name).or_insert_with(none)[run] = estimates;
            }
        }
        let totals = Vec::from_iter(wholes.iter().map(|whole| whole.amount));
        let target = mean(&totals[before.len()..]);
        let scale_of = |total: f64| if as_shares && total > 0.0 { target / total } else { 1.0 };
        let yardstick = Yardstick {
            runs_before: before.len(),
            scales: totals.iter().copied().map(scale_of).collect(),
            scale: scale_of(mean(&totals[..before.len()])),
            // The more functions are looked at, the further one of them strays by chance.
            deviations_squared: 2.0 * (by_name.len().max(1) as f64 / FALSE_ALARMS).ln(),
        };
        let functions = by_name.into_iter().map(|(name, runs)| FunctionChange {
            name,
            own: yardstick.change(&Vec::from_iter(runs.iter().map(|run| run.own))),
            total: yardstick.change(&Vec::from_iter(runs.iter().map(|run| run.total))),
        });
        Self { whole: yardstick.change(&wholes), functions: functions.collect() }
    }
}
