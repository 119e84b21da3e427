//! Recognises x86-64's calls and jumps by their bytes.

use std::ops::Range;

use super::target::Target;

/// The destination of an instruction that ends at `end`.
fn relative(end: u64, offset: [u8; 4]) -> u64 {
    end.wrapping_add_signed(i32::from_le_bytes(offset).into())
}

/// Tries every offset, since nothing says where instructions begin.
pub fn possible_targets(bytes: &[u8], start: u64) -> Vec<Target> {
    let target_at = |index: usize| match (start.wrapping_add(index as u64), &bytes[index..]) {
        // call or jmp, and a conditional jump
        (at, &[0xe8 | 0xe9, a, b, c, d, ..]) => Some(Target::At(relative(at.wrapping_add(5), [a, b, c, d]))),
        (at, &[0x0f, 0x80..=0x8f, a, b, c, d, ..]) => {
            Some(Target::At(relative(at.wrapping_add(6), [a, b, c, d])))
        }
        // call or jmp [rip + n]
        (at, &[0xff, 0x15 | 0x25, a, b, c, d, ..]) => {
            Some(Target::Through(relative(at.wrapping_add(6), [a, b, c, d])))
        }
        // mov of 64 bits to a register
        (_, &[0x48 | 0x49, 0xb8..=0xbf, ref rest @ ..]) => {
            rest.first_chunk().map(|&value| Target::At(u64::from_le_bytes(value)))
        }
        _ => None,
    };
    (0..bytes.len()).filter_map(target_at).collect()
}

pub fn stubs(code: &[u8], start: u64, entry_bytes: u64) -> Vec<(u64, Range<u64>)> {
    let size = if entry_bytes == 8 { 8 } else { 16 };
    let with_slot = |(index, stub): (usize, &[u8])| {
        let address = start.wrapping_add((index * size) as u64);
        // `jmp [rip + n]` comes first, or after `bnd`, `endbr64`, both, or a `mov` to r11.
        [0, 1, 4, 5, 6, 10].into_iter().find_map(|at| {
            let &[0xff, 0x25, a, b, c, d] = stub.get(at..at + 6)? else { return None };
            Some((
                relative(address.wrapping_add(at as u64 + 6), [a, b, c, d]),
                address..address.saturating_add(size as u64),
            ))
        })
    };
    code.chunks_exact(size).enumerate().filter_map(with_slot).collect()
}
