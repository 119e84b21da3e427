//! Decoding the first instructions of `execute_ex`. They tell whether the VM was built with global registers, which no
//! symbol does, and the shape of the native frame in which the JIT's code runs.

use tickscope_reader::Architecture;

pub const PROLOGUE_BYTES: usize = 96;

#[derive(Debug, PartialEq, Eq)]
pub struct Prologue {
    /// How many bytes of code it takes to complete the frame.
    pub length: u64,
    /// On x86-64, the size of the frame with its return address. On aarch64, the offset of its frame record.
    pub frame_bytes: u64,
}

/// `None` if the VM has no global registers, or the code is not what GCC is known to make.
pub fn decode(architecture: Architecture, code: &[u8; PROLOGUE_BYTES]) -> Option<Prologue> {
    match architecture {
        Architecture::X86_64 => decode_x86_64(code),
        Architecture::Aarch64 => decode_aarch64(code),
    }
}

fn decode_x86_64(code: &[u8]) -> Option<Prologue> {
    const MOV_RDI_TO_R14: [u8; 3] = [0x49, 0x89, 0xfe];
    let mut frame_bytes = 8_u64;
    let mut rest = code;
    let locals = loop {
        match *rest {
            // endbr64, and mov %rsp,%rbp.
            [0xf3, 0x0f, 0x1e, 0xfa, ref after @ ..] | [0x48, 0x89, 0xe5, ref after @ ..] => rest = after,
            // A push of rbx, rbp, r12 or r13. Global registers, r14 and r15, are never pushed.
            [0x53 | 0x55, ref after @ ..] | [0x41, 0x54 | 0x55, ref after @ ..] => {
                frame_bytes = frame_bytes.checked_add(8)?;
                rest = after;
            }
            // The two forms of sub $N,%rsp.
            [0x48, 0x83, 0xec, size, ref after @ ..] => {
                rest = after;
                break u32::from(size);
            }
            [0x48, 0x81, 0xec, a, b, c, d, ref after @ ..] => {
                rest = after;
                break u32::from_le_bytes([a, b, c, d]);
            }
            _ => return None,
        }
    };
    if !rest.windows(MOV_RDI_TO_R14.len()).any(|bytes| bytes == MOV_RDI_TO_R14) {
        return None;
    }
    let length = code.len().checked_sub(rest.len())? as u64;
    Some(Prologue { length, frame_bytes: frame_bytes.checked_add(locals.into())? })
}

/// The prologue ends at the branch that tests the function's argument.
fn decode_aarch64(code: &[u8]) -> Option<Prologue> {
    const MOV_X0_TO_X27: u32 = 0xaa00_03fb;
    const ADD_TO_SP_INTO_X29: u32 = 0x9100_03fd;
    const SUBTRACT_FROM_SP: u32 = 0xd100_03ff;
    const IMMEDIATE: u32 = 0xfff << 10;
    let mut record_offset = None;
    let mut has_global_registers = false;
    for (bytes, length) in code.as_chunks().0.iter().zip((0..PROLOGUE_BYTES as u64).step_by(4)) {
        let instruction = u32::from_le_bytes(*bytes);
        let is_cbz_or_cbnz = instruction >> 25 == 0xb4 >> 1;
        if instruction == MOV_X0_TO_X27 {
            has_global_registers = true;
        } else if instruction & !IMMEDIATE == ADD_TO_SP_INTO_X29 {
            record_offset = Some((instruction & IMMEDIATE) >> 10);
        } else if instruction & !IMMEDIATE == SUBTRACT_FROM_SP && record_offset.is_some() {
            return None;
        } else if is_cbz_or_cbnz && has_global_registers {
            return Some(Prologue { length, frame_bytes: record_offset?.into() });
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn padded(bytes: impl IntoIterator<Item = u8>) -> [u8; PROLOGUE_BYTES] {
        let mut bytes = bytes.into_iter();
        core::array::from_fn(|_| bytes.next().unwrap_or(0))
    }

    #[test]
    fn a_build_that_pushes_r14_has_no_global_registers() {
        let with_pushes = |second: u8| {
            let code = [0x55, 0x41, second, 0x53, 0x48, 0x83, 0xec, 0x20, 0x49, 0x89, 0xfe];
            decode(Architecture::X86_64, &padded(code))
        };
        assert_eq!(with_pushes(0x55), Some(Prologue { length: 8, frame_bytes: 0x40 }));
        assert_eq!(with_pushes(0x56), None);
    }

    #[test]
    fn aarch64_gives_the_offset_of_the_frame_record() {
        // sub sp, sp, #0x90; stp x29, x30, [sp, #64]; add x29, sp, #64; the move; cbz x0
        let with_move = |instruction: u32| {
            let code = [0xd102_43ff, 0xa904_7bfd, 0x9101_03fd, instruction, 0xb400_0140];
            decode(Architecture::Aarch64, &padded(code.into_iter().flat_map(u32::to_le_bytes)))
        };
        assert_eq!(with_move(0xaa00_03fb), Some(Prologue { length: 16, frame_bytes: 64 }));
        assert_eq!(with_move(0xaa00_03f3), None);
    }
}
