//! An [`Estimate`] is an amount that was sampled, with the variance that sampling gives it.

use crate::metric::Metric;
use crate::totals::Totals;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Estimate {
    pub amount: f64,
    pub variance: f64,
}

impl std::ops::AddAssign for Estimate {
    fn add_assign(&mut self, other: Self) {
        *self = Self { amount: self.amount + other.amount, variance: self.variance + other.variance };
    }
}

impl Estimate {
    /// Samples are taken to be independent. A timer's are more even than that, so this errs toward "no change".
    pub fn of(totals: &Totals, metric: Metric, heap_interval: u64) -> Self {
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
