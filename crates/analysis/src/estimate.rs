//! An [`Estimate`] is an amount that was sampled, with the variance that sampling gives it.

use crate::metric::Metric;
use crate::totals::{Amount, Totals};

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
    pub fn of(totals: &Totals, metric: Metric) -> Self {
        let amount = metric.of(totals) as f64;
        let held = match metric {
            Metric::AllocBytes | Metric::AllocObjects => totals.allocated,
            Metric::LiveBytes | Metric::LiveObjects => totals.live,
            Metric::PeakBytes | Metric::PeakObjects => totals.at_peak,
            Metric::TemporaryBytes | Metric::TemporaryObjects => totals.temporary,
            Metric::MappedBytes => return Self { amount, variance: 0.0 },
            _ => return Self { amount, variance: amount * amount / metric.samples(totals).max(1) as f64 },
        };
        // The blocks of a row are of like size, so objects have the relative error that bytes have.
        let units_per_byte = amount / held.bytes.max(1) as f64;
        let variance = held.variance as f64 * Amount::VARIANCE_UNIT as f64 * units_per_byte.powi(2);
        Self { amount, variance }
    }
}
