//! Recognising a Go program or library, and finding where its threads keep their `g`.

use tickscope_pclntab::Module;
use tickscope_reader::{Architecture, Binary, Detection, Fields, Refusal, Version, layout};

layout! {
    pub(super) struct GoLayout {
        module_data,
        /// The offset of `g` from the thread pointer, or else the address at which the loader puts that offset.
        g_offset,
        g_offset_slot,
        /// The offsets of `m.curg` and `g.labels`.
        current_goroutine,
        labels,
    }
}

/// The offsets of `m.curg` and `g.labels` in Go 1.`minor`.
fn offsets(minor: u16) -> Option<(u64, u64)> {
    match minor {
        19 | 20 => Some((192, 360)),
        21 | 22 => Some((192, 344)),
        23 | 24 => Some((192, 352)),
        25 => Some((184, 344)),
        26 => Some((184, 352)),
        _ => None,
    }
}

pub(super) fn detect(binary: &dyn Binary) -> Option<Detection> {
    let module = Module::find(binary, binary.variables())?;
    let release = module.release?;
    let version = Version::new(1, release.minor, release.patch);
    Some(Detection::new(version, layout(binary, module.address, release.minor)))
}

fn layout(binary: &dyn Binary, module_data: u64, minor: u16) -> Result<GoLayout, Refusal> {
    let (current_goroutine, labels) = offsets(minor).ok_or(Refusal::UnknownVersion)?;
    if binary.architecture() != Architecture::X86_64 {
        return Err(Refusal::UnknownProcessor);
    }
    let (g_offset, g_offset_slot) = find_g(binary).ok_or(Refusal::UnknownBuild)?;
    Ok(GoLayout { module_data, g_offset, g_offset_slot, current_goroutine, labels })
}

/// After each call of assembly, compiled code clears xmm15 and loads `g` into r14. That load has one of three forms.
fn find_g(binary: &dyn Binary) -> Option<(u64, u64)> {
    const CLEAR_XMM15: [u8; 4] = [0x45, 0x0f, 0x57, 0xff];
    /// C in the same file can clear that register too.
    const MAX_TRIES: usize = 4096;
    let signed = |bytes| i64::from(i32::from_le_bytes(bytes)) as u64;
    let mut rest = binary.code();
    for _ in 0..MAX_TRIES {
        rest.start = binary.find_code(&CLEAR_XMM15, rest.clone())?.checked_add(4)?;
        match binary.bytes_at::<11>(rest.start, 0)? {
            // mov r14, fs:[offset]
            [0x64, 0x4c, 0x8b, 0x34, 0x25, offset @ .., _, _] => return Some((signed(offset), 0)),
            // mov r14, offset; mov r14, fs:[r14]
            [0x49, 0xc7, 0xc6, offset @ .., 0x64, 0x4d, 0x8b, 0x36] => return Some((signed(offset), 0)),
            // mov r14, [rip + distance]; mov r14, fs:[r14]
            [0x4c, 0x8b, 0x35, distance @ .., 0x64, 0x4d, 0x8b, 0x36] => {
                return Some((0, rest.start.wrapping_add(7).wrapping_add(signed(distance))));
            }
            _ => {}
        }
    }
    None
}
