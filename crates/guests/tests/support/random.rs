//! Seeded random numbers. They stand in for proptest, which `examples/inspect` would then have to build too.

use tickscope_guests::digest;

pub struct Random {
    seed: u64,
    count: u64,
}

impl Random {
    /// The numbers of one case. Like the workspace's other property tests, they follow `PROPTEST_RNG_SEED`.
    pub fn new(case: u64) -> Self {
        let seed = std::env::var("PROPTEST_RNG_SEED").map_or(1, |seed| seed.parse().unwrap());
        Self { seed: digest(&[seed, case]), count: 0 }
    }

    pub fn word(&mut self) -> u64 {
        self.count += 1;
        digest(&[self.count, self.seed, 0])
    }

    pub fn below(&mut self, end: usize) -> usize {
        (self.word() % end as u64) as usize
    }

    pub fn pick<T>(&mut self, items: impl IntoIterator<Item = T>) -> Option<T> {
        let mut items: Vec<_> = items.into_iter().collect();
        if items.is_empty() { None } else { Some(items.swap_remove(self.below(items.len()))) }
    }
}
