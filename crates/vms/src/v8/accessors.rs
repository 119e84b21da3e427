//! Finding V8's variables from the instructions of the small functions that read them. From Node 24 on, only V8's public
//! functions are exported.

use tickscope_reader::Binary;

use super::isolate::Access;
use crate::instructions::{Action, Instruction, decode};

/// The instructions of a function in their order, each with its bytes and the address of the next. It follows jumps, but
/// not branches, and ends at a return.
fn listing(binary: &dyn Binary, mut pc: u64) -> impl Iterator<Item = ([u8; 16], Action, u64)> {
    const MAX_INSTRUCTIONS: usize = 40;
    let next = move || {
        let mut bytes = [0; 16];
        binary.read(pc, &mut bytes);
        let Instruction { length, action, .. } = decode(&bytes)?;
        let end = pc.wrapping_add(length);
        pc = match action {
            Action::Return => return None,
            Action::Jump(distance) => end.wrapping_add_signed(distance.into()),
            _ => end,
        };
        Some((bytes, action, end))
    };
    core::iter::from_fn(next).take(MAX_INSTRUCTIONS)
}

fn relative(base: u64, distance: [u8; 4]) -> u64 {
    base.wrapping_add_signed(i32::from_le_bytes(distance).into())
}

/// How a thread finds its isolate.
pub fn isolate(binary: &dyn Binary) -> Option<(Access, u64)> {
    if let Some(key) = binary.symbol(c"_ZN2v88internal7Isolate12isolate_key_E") {
        return Some((Access::Key, key.address));
    }
    // Where the inner function is exported, the public one may jump to it through a pointer that no file has.
    let inner = binary.symbol(c"_ZN2v88internal7Isolate13TryGetCurrentEv");
    let getter = inner.or_else(|| binary.symbol(c"_ZN2v87Isolate13TryGetCurrentEv"))?;
    let mut found = None;
    for (bytes, _, end) in listing(binary, getter.address) {
        match bytes {
            // mov rax, fs:[offset]
            [0x64, 0x48, 0x8b, 0x04, 0x25, a, b, c, d, ..] if [a, b, c, d] != [0; 4] => {
                return Some((Access::Offset, relative(0, [a, b, c, d])));
            }
            // mov rax, [rip + slot]
            [0x48, 0x8b, 0x05, a, b, c, d, ..] => {
                found = Some((Access::OffsetAt, relative(end, [a, b, c, d])))
            }
            // mov rax, offset
            [0x48, 0xc7, 0xc0, a, b, c, d, ..] => found = Some((Access::Offset, relative(0, [a, b, c, d]))),
            // mov rax, fs:[rax]
            [0x64, 0x48, 0x8b, 0x00, ..] => return found,
            // lea rdi, [rip + index], the argument of __tls_get_addr
            [0x66, 0x48, 0x8d, 0x3d, a, b, c, d, ..] => {
                return Some((Access::IndexAt, relative(end, [a, b, c, d])));
            }
            _ => {}
        }
    }
    None
}

/// The variable that a getter returns, and whether it is a pointer rather than a 32-bit size.
fn variable(binary: &dyn Binary, getter: u64) -> Option<(u64, bool)> {
    listing(binary, getter).find_map(|(bytes, _, end)| match bytes {
        [0x48, 0x8b, 0x05, a, b, c, d, ..] => Some((relative(end, [a, b, c, d]), true)),
        [0x8b, 0x05, a, b, c, d, ..] => Some((relative(end, [a, b, c, d]), false)),
        _ => None,
    })
}

/// The variables that hold the address and size of the builtins' code, and those of their data, in either order.
pub fn blobs(binary: &dyn Binary) -> Option<[(u64, u64); 2]> {
    let exported = [
        c"_ZN2v88internal7Isolate23CurrentEmbeddedBlobCodeEv",
        c"_ZN2v88internal7Isolate27CurrentEmbeddedBlobCodeSizeEv",
        c"_ZN2v88internal7Isolate23CurrentEmbeddedBlobDataEv",
        c"_ZN2v88internal7Isolate27CurrentEmbeddedBlobDataSizeEv",
    ];
    if let [Some(a), Some(b), Some(c), Some(d)] = exported.map(|name| binary.symbol(name)) {
        return Some([pair(binary, a.address, b.address)?, pair(binary, c.address, d.address)?]);
    }
    // This function calls the same four, in an order that the compiler chooses.
    let function = binary.symbol(c"_ZN2v87Isolate20GetEmbeddedCodeRangeEPPKvPm")?.address;
    let mut getters = listing(binary, function).filter_map(|(_, action, end)| match action {
        Action::Call(Some(distance)) => Some(end.wrapping_add_signed(distance.into())),
        _ => None,
    });
    let first = pair(binary, getters.next()?, getters.next()?)?;
    Some([first, pair(binary, getters.next()?, getters.next()?)?])
}

/// The pointer and the size that two getters return.
fn pair(binary: &dyn Binary, first: u64, second: u64) -> Option<(u64, u64)> {
    match (variable(binary, first)?, variable(binary, second)?) {
        ((pointer, true), (size, false)) | ((size, false), (pointer, true)) => Some((pointer, size)),
        _ => None,
    }
}
