//! Recognising Lua and its version, and finding `luaV_execute`, which is seldom exported.

use core::ops::Range;

use tickscope_reader::{Architecture, Binary, Detection, Fields, Refusal, Version};

use super::functions::Functions;
use super::layout::{LuaLayout, Offsets};

/// How `lua_ident` begins, in 5.1 and later.
const IDENT_PREFIXES: [&[u8]; 2] = [b"$Lua: Lua ", b"$LuaVersion: Lua "];

/// `luaV_execute` is by far Lua's largest function.
const EXECUTE_BYTES: Range<u64> = 3000..1 << 17;

pub fn detect(binary: &dyn Binary) -> Option<Detection> {
    binary.symbol(c"lua_resume")?;
    let version = version_at(binary, binary.symbol(c"lua_ident")?.address)?;
    Some(detection(version, || execute_by_symbols(binary)))
}

pub fn detect_stripped(binary: &dyn Binary) -> Option<Detection> {
    // Tickscope's own binaries hold this text too, but with a `!` where Lua's string ends.
    let (_, message) = b"cannot resume non-suspended coroutine!".split_last()?;
    if binary.u8_at(binary.find_text(message)?, message.len() as u64)? != 0 {
        return None;
    }
    let ident = IDENT_PREFIXES.iter().find_map(|prefix| binary.find_text(prefix));
    let Some(version) = ident.and_then(|address| version_at(binary, address)) else {
        // The linker has dropped `lua_ident`, and `_VERSION` does not tell the release.
        binary.find_text(b"Lua 5.")?;
        return Some(Detection { version: Version::default(), layout: Err(Refusal::MissingSymbol) });
    };
    Some(detection(version, || execute_by_symbols(binary).or_else(|| execute_by_message(binary, version))))
}

fn detection(version: Version, find_execute: impl FnOnce() -> Option<Range<u64>>) -> Detection {
    let layout = match Offsets::of(version).map(|_| find_execute()) {
        None => Err(Refusal::UnknownVersion),
        Some(None) => Err(Refusal::MissingSymbol),
        Some(Some(execute)) => Ok(LuaLayout { execute_start: execute.start, execute_end: execute.end }),
    };
    Detection::new(version, layout)
}

fn version_at(binary: &dyn Binary, ident: u64) -> Option<Version> {
    let text: [u8; 32] = binary.bytes_at(ident, 0)?;
    Version::parse(IDENT_PREFIXES.iter().find_map(|prefix| text.strip_prefix(*prefix))?)
}

/// `lua_call` calls `luaD_call`, unless that was inlined, and `luaD_call` calls `luaV_execute`.
fn execute_by_symbols(binary: &dyn Binary) -> Option<Range<u64>> {
    const MAX_SMALL_FUNCTION_BYTES: u64 = 1024;
    if let Some(symbol) = binary.symbol(c"luaV_execute") {
        return Some(symbol.addresses());
    }
    let call = binary.symbol(c"lua_callk").or_else(|| binary.symbol(c"lua_call"))?;
    let functions = Functions::of(binary)?;
    let mut largest = 0..0;
    let mut consider = |function: &Range<u64>| {
        if size(function) > size(&largest) {
            largest = function.clone();
        }
    };
    for callee in callees(binary, &functions, call.addresses()) {
        consider(&callee);
        if size(&callee) <= MAX_SMALL_FUNCTION_BYTES {
            for indirect_callee in callees(binary, &functions, callee) {
                consider(&indirect_callee);
            }
        }
    }
    Some(largest).filter(|largest| EXECUTE_BYTES.contains(&size(largest)))
}

fn size(function: &Range<u64>) -> u64 {
    function.end.saturating_sub(function.start)
}

/// The functions that `caller` calls or jumps to. Bytes that only look like a call hardly ever lead to a function's start.
fn callees(
    binary: &dyn Binary,
    functions: &Functions<'_>,
    caller: Range<u64>,
) -> impl Iterator<Item = Range<u64>> {
    const MAX_BYTES: usize = 4096;
    let code = binary.code();
    let target = move |address: u64| match binary.architecture() {
        Architecture::X86_64 => {
            let [0xe8 | 0xe9, offset @ ..] = binary.bytes_at::<5>(address, 0)? else { return None };
            address.checked_add(5)?.checked_add_signed(i32::from_le_bytes(offset).into())
        }
        Architecture::Aarch64 => {
            let word = binary.u32_at(address, 0)?;
            let is_branch = address.is_multiple_of(4) && word & 0x7c00_0000 == 0x1400_0000;
            address.checked_add_signed((((word << 6) as i32) >> 4).into()).filter(|_| is_branch)
        }
    };
    let targets = caller.take(MAX_BYTES).filter_map(target).filter(move |target| code.contains(target));
    targets.filter_map(|target| functions.starting_at(target))
}

/// With no symbol at all, `luaV_execute` is told by an error message of the `for` loop. The code that raises the error is
/// in it, or in a small function that it calls or jumps to.
fn execute_by_message(binary: &dyn Binary, version: Version) -> Option<Range<u64>> {
    if binary.architecture() != Architecture::X86_64 {
        return None;
    }
    let text: &[u8] =
        if version.is_at_least(5, 4) { b"'for' step is zero" } else { b"'for' step must be a number" };
    let message = binary.find_text(text)?;
    let functions = Functions::of(binary)?;
    let all = || (0..functions.count).map_while(|number| functions.get(number));
    let raiser = all().find(|function| refers_to(binary, function, &(message..message.saturating_add(1))))?;
    if EXECUTE_BYTES.contains(&size(&raiser)) {
        return Some(raiser);
    }
    all().find(|function| EXECUTE_BYTES.contains(&size(function)) && refers_to(binary, function, &raiser))
}

/// Whether x86-64 code calls, jumps to or loads one of these addresses.
fn refers_to(binary: &dyn Binary, function: &Range<u64>, addresses: &Range<u64>) -> bool {
    const PIECE_BYTES: usize = 1024;
    const PATTERN_BYTES: usize = 6;
    for start in function.clone().step_by(PIECE_BYTES - PATTERN_BYTES) {
        let mut buffer = [0; PIECE_BYTES];
        let length = function.end.saturating_sub(start).min(PIECE_BYTES as u64) as usize;
        let piece = buffer.get_mut(..length).unwrap_or_default();
        binary.read(start, piece);
        for (end, pattern) in (start.saturating_add(PATTERN_BYTES as u64)..).zip(piece.windows(PATTERN_BYTES))
        {
            let &[first, second, a, b, c, d] = pattern else { continue };
            let relative = end.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into());
            let target = match (first, second) {
                // `lea` from the pc; `call` and `jmp`; a conditional jump; `mov` of a constant.
                (0x8d, mode) if mode & 0xc7 == 5 => relative,
                (_, 0xe8 | 0xe9) | (0x0f, 0x80..=0x8f) => relative,
                (_, 0xb8..=0xbf) => u32::from_le_bytes([a, b, c, d]).into(),
                _ => continue,
            };
            if addresses.contains(&target) {
                return true;
            }
        }
    }
    false
}
