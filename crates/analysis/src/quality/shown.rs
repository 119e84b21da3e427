//! These notes are about the part of a recording that is on show: that it is only a part, and that it is too thin.

use tickscope_text::{counted, percent};

use crate::estimate::Estimate;
use crate::metric::Metric;
use crate::model::Profile;

/// A profile is thin if a share can be off by more points than this, as with under a hundred samples of equal weight.
const TOLERABLE_POINTS: f64 = 10.0;

impl Profile<'_> {
    /// It names the kinds of filter and not their values, which could tell what was left out.
    pub fn filter_note(&self, metric: Metric) -> Option<String> {
        if self.filtered_by.is_empty() {
            return None;
        }
        let [part, whole] = [self.totals(), self.quality.totals].map(|totals| metric.of(&totals));
        let share = if part < whole {
            format!(" to {} of the recording", percent(part, whole))
        } else {
            String::new()
        };
        Some(format!("Filtered by {}{share}.", self.filtered_by.join(" and ")))
    }

    pub fn thinness_note(&self, metric: Metric) -> Option<String> {
        let start = &self.contents.start;
        let mut whole = Estimate::default();
        for (_, totals) in self.sums_with(metric) {
            whole += Estimate::of(totals, metric);
        }
        if whole.amount == 0.0 || (!metric.is_of_heap() && start.has_every_event()) {
            return None;
        }
        // This is two standard deviations of a share of one half, which has the widest error.
        let points = (100.0 * whole.variance.sqrt() / whole.amount).round().min(100.0);
        if points <= TOLERABLE_POINTS {
            return None;
        }
        let samples = counted(metric.samples(&self.totals()), "sample");
        let loosen = if self.filtered_by.is_empty() { "" } else { " or loosen the filters," };
        Some(format!(
            "These figures rest on {samples}, so a share can be off by {points} points. Record for longer,{loosen} or {}.",
            self.denser_sampling(metric)
        ))
    }

    /// What the user can do to get more samples of a metric from the same run.
    pub fn denser_sampling(&self, metric: Metric) -> String {
        let start = &self.contents.start;
        if metric.is_of_heap() {
            format!("give {} a smaller interval", start.option_name("heap"))
        } else if start.rate_hz == 0 {
            format!("lower {}", start.option_name("period"))
        } else {
            format!("raise {}", start.option_name("rate"))
        }
    }
}
