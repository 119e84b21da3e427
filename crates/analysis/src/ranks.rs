//! [`Ranks`] finds an address's place among many sorted ones, faster than a binary search does.
//!
//! Code lies in a few clusters, and fairly evenly in each. So a cluster is cut into about as many equal buckets as it has
//! addresses, and only one bucket is searched. At worst that is still a binary search.

/// A gap this wide ends a cluster.
const CLUSTER_GAP: u64 = 1 << 24;
/// So many addresses are compared at once, with no branch to mispredict. Few buckets have more.
const AT_ONCE: usize = 4;

struct Cluster {
    first: u64,
    /// A bucket is two to this power wide.
    shift: u32,
    /// Where its buckets begin in `bounds`, and how many there are before an empty one for all that lies beyond.
    at: usize,
    buckets: usize,
}

pub struct Ranks {
    /// The addresses, and then `AT_ONCE` times `u64::MAX`, so that no comparison runs off the end.
    sorted: Vec<u64>,
    clusters: Vec<Cluster>,
    /// For each bucket, how many addresses come before it.
    bounds: Vec<u32>,
}

impl Ranks {
    pub fn new(mut sorted: Vec<u64>) -> Self {
        let (mut clusters, mut bounds) = (Vec::new(), Vec::new());
        let mut before = 0;
        for cluster in sorted.chunk_by(|lower, higher| higher - lower < CLUSTER_GAP) {
            let (first, at) = (cluster[0], bounds.len());
            let shift = ((cluster[cluster.len() - 1] - first) / cluster.len() as u64).max(1).ilog2();
            for address in cluster {
                bounds.resize(at + ((address - first) >> shift) as usize + 1, before);
                before += 1;
            }
            clusters.push(Cluster { first, shift, at, buckets: bounds.len() - at });
            bounds.extend([before; 2]);
        }
        sorted.extend([u64::MAX; AT_ONCE]);
        Self { sorted, clusters, bounds }
    }

    /// How many of the addresses are below this one.
    #[inline]
    pub fn below(&self, address: u64) -> usize {
        let begun = &self.clusters[..self.clusters.partition_point(|cluster| cluster.first < address)];
        let Some(&Cluster { first, shift, at, buckets }) = begun.last() else { return 0 };
        let bucket = at + ((address - first) >> shift).min(buckets as u64) as usize;
        let start = self.bounds[bucket] as usize;
        match self.sorted[start..start + AT_ONCE].iter().filter(|&&other| other < address).count() {
            AT_ONCE => {
                let in_bucket = &self.sorted[start..self.bounds[bucket + 1] as usize];
                start + in_bucket.partition_point(|&other| other < address)
            }
            count => start + count,
        }
    }

    /// How many of the addresses are at or below this one.
    #[inline]
    pub fn up_to(&self, address: u64) -> usize {
        address.checked_add(1).map_or(self.sorted.len() - AT_ONCE, |next| self.below(next))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn it_agrees_with_a_binary_search(mut numbers in proptest::collection::vec(prop_oneof![0..900_u64, 1_u64 << 40..(1 << 40) + 90_000, any::<u64>(), Just(u64::MAX)], 0..700)) {
            numbers.sort_unstable();
            let ranks = super::Ranks::new(numbers.clone());
            for number in (0..901).chain(numbers.iter().flat_map(|&number| [number.wrapping_sub(1), number, number.wrapping_add(1)])) {
                prop_assert_eq!(ranks.up_to(number), numbers.partition_point(|&other| other <= number));
            }
        }
    }
}
