//! Telling the probe's mappings from the program's, because ours are not the program's to lock.

use core::ops::Range;

pub use super::pages::expect_locked_mappings;
use super::{sys, thread};
use crate::sink;

/// Visits the rings, the lanes and the threads' records and stacks. The few single pages are left out.
pub fn for_each_own_mapping(visit: &mut impl FnMut(Range<u64>)) {
    sink::for_each_mapping(visit);
    thread::for_each_mapping(visit);
}

/// Visits every mapping of the process. `None` if they cannot be listed.
pub fn for_each_mapping(mut visit: impl FnMut(Range<u64>)) -> Option<()> {
    let maps = sys::open_at(libc::AT_FDCWD, c"/proc/thread-self/maps", libc::O_RDONLY).ok()?;
    // Each line begins with two numbers in hexadecimal, with a hyphen between them.
    let mut numbers = [0_u64; 2];
    let mut field = 0_usize;
    let mut buffer = [0; 512];
    loop {
        let text = maps.read(&mut buffer)?;
        if text.is_empty() {
            return Some(());
        }
        for &byte in text {
            match (char::from(byte).to_digit(16), numbers.get_mut(field)) {
                (Some(digit), Some(number)) => *number = *number << 4 | u64::from(digit),
                _ if byte != b'\n' => field = field.saturating_add(1),
                _ => {
                    let [start, end] = core::mem::take(&mut numbers);
                    // The page for old system calls is the kernel's own.
                    if end < 1 << 63 {
                        visit(start..end);
                    }
                    field = 0;
                }
            }
        }
    }
}
