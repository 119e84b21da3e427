//! Finding the calls in machine code without disassembling it. Whoever asks keeps only the addresses at which it
//! knows a function to begin, which rules out the bytes that only look like calls.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Target {
    At(u64),
    /// The address is read from here.
    Through(u64),
}

fn relative(end: u64, offset: [u8; 4]) -> u64 {
    end.wrapping_add_signed(i32::from_le_bytes(offset).into())
}

/// Where the code at `start` may call or jump to, outside itself. Each comes once.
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
    let is_outside = |target: &Target| !matches!(*target, Target::At(address) if address.wrapping_sub(start) < bytes.len() as u64);
    let mut targets: Vec<Target> = (0..bytes.len()).filter_map(target_at).filter(is_outside).collect();
    targets.sort_unstable();
    targets.dedup();
    targets
}

/// Where the call that returns to `return_address` went, if it names that itself.
pub fn direct_callee(bytes: &[u8], start: u64, return_address: u64) -> Option<u64> {
    let &[0xe8, a, b, c, d] = bytes.get(..return_address.checked_sub(start)? as usize)?.last_chunk()? else {
        return None;
    };
    Some(relative(return_address, [a, b, c, d]))
}
