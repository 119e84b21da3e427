//! Drawing the random gaps, in bytes, between samples of allocations.
//!
//! It is all integers: floating point would set exception flags that the program can read.

/// ln 2, with 32 bits after the point.
const LN_2: u128 = 2_977_044_472;

/// Steps a SplitMix64 generator, which gives unrelated numbers from neighbouring states.
pub(crate) fn next_random(state: &mut u64) -> u64 {
    *state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let mixed = (*state ^ *state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ mixed >> 31
}

/// The binary logarithm of `2^64 / value`, with 24 bits after the point.
fn negated_log2(value: u64) -> u64 {
    let zeros = (value | 1).leading_zeros();
    // From 1 up to 2, with 31 bits after the point. Each squaring gives the next bit of its logarithm.
    let mut mantissa = (value | 1).wrapping_shl(zeros) >> 32;
    let mut fraction = 0_u64;
    for _ in 0..24 {
        let square = mantissa.wrapping_mul(mantissa);
        let bit = square >> 63;
        mantissa = (square >> 31).wrapping_shr(bit as u32);
        fraction = fraction << 1 | bit;
    }
    (u64::from(zeros).wrapping_add(1) << 24).wrapping_sub(fraction)
}

/// Draws a gap. The allocation that brings the bytes since now to this number or more is to be sampled. So one of `size`
/// bytes is sampled with probability `1 - exp(-size / interval)`, whatever came before it. At an interval of 1, all are.
pub(crate) fn draw(interval: u64, random: &mut u64) -> u64 {
    match interval {
        0 => u64::MAX,
        1 => 0,
        _ => {
            let scaled = u128::from(negated_log2(next_random(random)))
                .wrapping_mul(LN_2)
                .wrapping_mul(interval.into());
            ((scaled >> 56) as u64).saturating_add(1)
        }
    }
}

/// The bytes that a sample stands for, to within 5%.
pub(crate) fn rough_weight(size: u64, interval: u64) -> u64 {
    if interval <= 1 || size / 3 >= interval {
        return size;
    }
    let correction =
        u128::from(size).wrapping_mul(size.into()).checked_div(u128::from(interval).wrapping_mul(13));
    interval.saturating_add(size / 2).saturating_add(correction.unwrap_or(0) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_logarithm_is_right_to_its_last_bits() {
        let mut state = 1;
        for shift in (0..60).cycle().take(10_000) {
            let value = next_random(&mut state) >> shift | 1;
            let (found, exact) =
                (negated_log2(value) as f64 / (1 << 24) as f64, 64.0 - (value as f64).log2());
            assert!((found - exact).abs() < 1e-7, "{found} for {exact}");
        }
    }

    #[test]
    fn each_size_is_sampled_as_often_as_its_weight_assumes() {
        const DRAWS: u32 = 2_000_000;
        for (size, interval) in
            [(1, 2), (3, 7), (16, 4096), (4096, 4096), (1 << 20, 1 << 19), (1 << 39, 1 << 40)]
        {
            let mut state = size;
            let sampled = (0..DRAWS).filter(|_| size >= draw(interval, &mut state)).count() as f64;
            let chance = 1.0 - (-(size as f64) / interval as f64).exp();
            let error =
                (sampled - chance * f64::from(DRAWS)) / (chance * (1.0 - chance) * f64::from(DRAWS)).sqrt();
            assert!(error.abs() < 4.0, "{size} in {interval} is {error} standard errors off");
            assert!(
                interval < 100
                    || (rough_weight(size, interval) as f64 * chance / size as f64 - 1.0).abs() < 0.05
            );
        }
    }
}
