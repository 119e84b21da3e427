//! The sums that `top` shows: those of the last few seconds, by function and by thread.

use std::collections::{BTreeMap, VecDeque};

use tickscope_analysis::metric::Metric;
use tickscope_analysis::model::Profile;
use tickscope_analysis::tree::{CallTree, Grouping};

/// The figures cover this long.
const WINDOW_NS: u64 = 5_000_000_000;

/// A name, and where it is.
pub type Key = (String, String);

#[derive(Clone, Copy, Default)]
pub struct Amounts {
    pub own: u64,
    pub total: u64,
}

#[derive(Default)]
pub struct Figures {
    pub elapsed_ns: u64,
    pub total_ns: u64,
    pub samples: u64,
    pub functions: BTreeMap<Key, Amounts>,
    /// By name and id.
    pub threads: BTreeMap<Key, u64>,
}

impl Figures {
    pub fn of(profile: &Profile<'_>, elapsed_ns: u64) -> Self {
        let (metric, totals) = (Metric::clock(profile.contents), profile.totals());
        let mut figures = Self {
            elapsed_ns,
            total_ns: metric.of(&totals),
            samples: Metric::Samples.of(&totals),
            ..Self::default()
        };
        for row in CallTree::new(profile, Grouping::Function, metric).flat() {
            // Its tiers are left out, because they change from one second to the next.
            let place = if row.label.file.is_empty() || row.label.module != "[guest]" {
                &row.label.module
            } else {
                &row.label.file
            };
            let key = (row.label.name.clone(), tickscope_text::file_name(place).into());
            figures.add_function(key, Amounts { own: row.own, total: row.total });
        }
        for (row, totals) in &profile.rows {
            let thread = &profile.contents.threads[row.thread as usize];
            *figures.threads.entry((thread.name.clone(), thread.tid.to_string())).or_default() +=
                metric.of(totals);
        }
        figures
    }

    fn add_function(&mut self, key: Key, Amounts { own, total }: Amounts) {
        let sum = self.functions.entry(key).or_default();
        (sum.own, sum.total) = (sum.own + own, sum.total + total);
    }
}

#[derive(Default)]
pub struct Window(VecDeque<Figures>);

impl Window {
    pub fn push(&mut self, newest: Figures) {
        self.0.push_back(newest);
        while self.0.iter().skip(1).map(|part| part.elapsed_ns).sum::<u64>() >= WINDOW_NS {
            self.0.pop_front();
        }
    }

    pub fn sum(&self) -> Figures {
        let mut sum = Figures::default();
        for part in &self.0 {
            sum.elapsed_ns += part.elapsed_ns;
            sum.total_ns += part.total_ns;
            sum.samples += part.samples;
            for (key, &amounts) in &part.functions {
                sum.add_function(key.clone(), amounts);
            }
            for (key, time_ns) in &part.threads {
                *sum.threads.entry(key.clone()).or_default() += time_ns;
            }
        }
        sum
    }
}
