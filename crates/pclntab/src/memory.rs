//! Reading the numbers of which the tables are made.

use tickscope_unwind::ProcessMemory;

pub(crate) fn read_array<const N: usize>(
    memory: &(impl ProcessMemory + ?Sized),
    address: u64,
) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    if memory.read(address, &mut bytes) == N { Some(bytes) } else { None }
}

/// The element at `index` of an array of 32-bit numbers.
pub(crate) fn element(memory: &(impl ProcessMemory + ?Sized), array: u64, index: u64) -> Option<u32> {
    read_array(memory, array.checked_add(index.checked_mul(4)?)?).map(u32::from_le_bytes)
}

/// The 64-bit word at `index`, or zero past the end.
pub(crate) fn word(bytes: &[u8], index: usize) -> u64 {
    bytes.as_chunks().0.get(index).map_or(0, |&word| u64::from_le_bytes(word))
}
