//! A histogram of the signal handler's times, which keeps each value to within about 3%.

/// A bucket's values agree in this many leading bits after the first.
const FRACTION_BITS: u32 = 4;

#[derive(Default)]
pub(super) struct Histogram(Vec<u64>);

impl Histogram {
    #[inline]
    pub fn add(&mut self, value: u32) {
        let dropped = (value | 1).ilog2().saturating_sub(FRACTION_BITS);
        let bucket = ((dropped << FRACTION_BITS) + (value >> dropped)) as usize;
        if bucket >= self.0.len() {
            self.0.resize(bucket + 1, 0);
        }
        self.0[bucket] += 1;
    }

    /// The middle of each bucket that is in use, with its count.
    pub fn buckets(&self) -> Vec<(u64, u64)> {
        let middle = |bucket: u64| {
            let dropped = (bucket >> FRACTION_BITS).saturating_sub(1);
            ((bucket - (dropped << FRACTION_BITS)) << dropped) + (1 << dropped) / 2
        };
        (0..)
            .zip(&self.0)
            .filter(|&(_, &count)| count > 0)
            .map(|(bucket, &count)| (middle(bucket), count))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_value_lands_within_a_thirty_second_of_itself(bits: u32, shift in 0..32_u32) {
            let (mut histogram, value) = (Histogram::default(), bits >> shift);
            histogram.add(value);
            let (middle, count) = histogram.buckets()[0];
            prop_assert_eq!(count, 1);
            prop_assert!(middle.abs_diff(value.into()) <= u64::from(value) / 32, "{} for {}", middle, value);
        }
    }
}
