//! Telling the probe's mappings from the program's, because ours are not the program's to lock.

use core::ops::Range;

pub use super::pages::expect_locked_mappings;
use super::thread;
use crate::sink;

/// Visits the rings, the lanes and the threads' records and stacks. The few single pages are left out.
pub fn for_each_own_mapping(visit: &mut impl FnMut(Range<u64>)) {
    sink::for_each_mapping(visit);
    thread::for_each_mapping(visit);
}
