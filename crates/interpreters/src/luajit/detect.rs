//! Recognising LuaJIT, and reading its layout off the interpreter's machine code.
//!
//! The version says little, since years of releases and their forks all called themselves 2.1.0-beta3.

use core::ops::Range;

use tickscope_reader::{Architecture, Binary, Detection, Fields, Refusal, Text, Version};

use super::sites::{Distance, ROWS, START};
use super::vm::{Globals, Vm};

/// All of LuaJIT's code is smaller than this, so a search in a large program begins this near to its API.
const NEARBY_BYTES: u64 = 2 << 20;
const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];

pub fn by_symbol(binary: &dyn Binary) -> Option<Detection> {
    let api = binary.symbol(c"luaJIT_setmode")?.address;
    let version = version(binary).unwrap_or_default();
    let code = binary.code();
    let nearby =
        api.saturating_sub(NEARBY_BYTES).max(code.start)..api.saturating_add(NEARBY_BYTES).min(code.end);
    let layout = if binary.architecture() != Architecture::X86_64 {
        Err(Refusal::UnknownProcessor)
    } else if version != Version::default() && (version.major, version.minor) != (2, 1) {
        Err(Refusal::UnknownVersion)
    } else {
        let start = binary.find_code(START, nearby).or_else(|| binary.find_code(START, code));
        start.and_then(|start| map(binary, start)).ok_or(Refusal::UnknownBuild)
    };
    Some(Detection::new(version, layout))
}

/// Any program may hold a text, so only the interpreter's code counts as proof.
pub fn by_code(binary: &dyn Binary) -> Option<Detection> {
    binary.find_text(b"cannot load incompatible bytecode")?;
    let start = binary.find_code(START, binary.code())?;
    Some(Detection::new(version(binary).unwrap_or_default(), map(binary, start).ok_or(Refusal::UnknownBuild)))
}

/// A static link leaves the version out if the program does not open the `jit` library.
fn version(binary: &dyn Binary) -> Option<Version> {
    const NAME: &[u8] = b"LuaJIT ";
    let address = [b"LuaJIT 2.1.", b"LuaJIT 2.0."].into_iter().find_map(|text| binary.find_text(text))?;
    let mut text = Text::<24>::default();
    text.push_c_string(binary, address)?;
    Version::parse(text.as_bytes().strip_prefix(NAME)?)
}

/// Finds each row in the interpreter that begins at `start`.
fn map(binary: &dyn Binary, start: u64) -> Option<Vm> {
    // Branch tracking puts instructions in the middle of the rows.
    if binary.bytes_at(start.wrapping_sub(4), 0) == Some(ENDBR64) {
        return None;
    }
    let mut found = Globals::default();
    let mut rows = [0; ROWS.len()];
    let mut address = start;
    for (row, (distance, pattern, _)) in rows.iter_mut().zip(ROWS) {
        address = match distance {
            Distance::Exactly(bytes) => {
                let address = address.checked_add(bytes)?;
                match_at(binary, address, pattern, &mut found)?;
                address
            }
            Distance::Within(bytes) => {
                search(binary, address..address.checked_add(bytes)?, pattern, &mut found)?
            }
        };
        *row = address.wrapping_sub(start).try_into().ok()?;
    }
    // The code has the displacements from the dispatch table.
    let Globals { vmstate, jit_base, traces, exit_trace, exit_snapshot, dispatch } = found;
    let [vmstate, jit_base, traces, exit_trace, exit_snapshot] =
        [vmstate, jit_base, traces, exit_trace, exit_snapshot].map(|offset| dispatch.wrapping_add(offset));
    Some(Vm {
        start,
        globals: Globals { vmstate, jit_base, traces, exit_trace, exit_snapshot, dispatch },
        rows,
    })
}

fn search(binary: &dyn Binary, mut within: Range<u64>, pattern: &str, found: &mut Globals) -> Option<u64> {
    let mut prefix = Text::<32>::default();
    for byte in pattern.split_whitespace().map_while(literal) {
        prefix.push(&[byte]);
    }
    loop {
        let address = binary.find_code(prefix.as_bytes(), within.clone())?;
        if match_at(binary, address, pattern, found).is_some() {
            return Some(address);
        }
        within.start = address.max(within.start).checked_add(1)?;
    }
}

fn literal(token: &str) -> Option<u8> {
    if token.len() == 2 { u8::from_str_radix(token, 16).ok() } else { None }
}

/// Notes the pattern's displacements in `found`. Returns `None` if the code is different.
fn match_at(binary: &dyn Binary, mut address: u64, pattern: &str, found: &mut Globals) -> Option<()> {
    for token in pattern.split_whitespace() {
        if let Some(byte) = literal(token) {
            if binary.u8_at(address, 0)? != byte {
                return None;
            }
            address = address.checked_add(1)?;
            continue;
        }
        let displacement = i64::from(binary.u32_at(address, 0)? as i32) as u64;
        match token {
            "V" => found.vmstate = displacement,
            "B" => found.jit_base = displacement,
            "T" => found.traces = displacement,
            "P" => found.exit_trace = displacement,
            "X" => found.exit_snapshot = displacement,
            "D" => found.dispatch = displacement,
            _ => {}
        }
        address = address.checked_add(4)?;
    }
    Some(())
}
