//! Naming LuaJIT's own functions, such as `string.gsub`.
//!
//! They have only numbers, which differ between builds, so a name is looked up in the standard libraries' tables. A
//! function that is in none gets no frame, and nor does a program's own C function, for which its native frame stands.

use core::fmt::Write;

use tickscope_reader::{Fields, Function, RawFrame, Target, Text, Thread, digest};

use super::objects::{Callee, kind, object_in, string};

pub const KIND: u8 = 1;
/// The number of every C function that is not built in.
const FOREIGN: u8 = 1;

const LIBRARIES: [&[u8]; 10] =
    [b"string", b"table", b"math", b"io", b"os", b"coroutine", b"debug", b"bit", b"ffi", b"jit"];
/// Where the global state has the registry.
const REGISTRY: u64 = 272;

/// The notes keep a bit for each number that was looked up, one for each that had a name, and a digest of them all.
const NOTES: core::ops::Range<usize> = 1..10;

/// `None` if the function gets no frame.
pub fn frame(target: &mut Target<'_>, globals: u64, number: u8) -> Option<RawFrame> {
    if number == FOREIGN {
        return None;
    }
    let (check, bits) = target.notes.get_mut(NOTES)?.split_last_mut()?;
    if *check != digest(bits) {
        bits.fill(0);
    }
    let (looked_up, named) = bits.split_at_mut_checked(4)?;
    let (word, bit) = (usize::from(number / 64), 1_u64.wrapping_shl(number.into()));
    if looked_up.get(word)? & bit == 0 {
        *looked_up.get_mut(word)? |= bit;
        if find(target.thread, globals, is_numbered(number)).is_some() {
            *named.get_mut(word)? |= bit;
        }
    }
    let has_name = named.get(word)? & bit != 0;
    *check = digest(bits);
    has_name.then_some(RawFrame { kind: KIND, code: number.into(), detail: globals, ..RawFrame::default() })
}

pub fn describe(thread: &dyn Thread, frame: &RawFrame, function: &mut Function) -> Option<()> {
    match find(thread, frame.detail, is_numbered(frame.code as u8)) {
        Some((library, key)) => push_name(thread, library, key, function),
        // The program has removed it from its library. LuaJIT's own tools then write it like this.
        None => write!(function.name, "builtin#{}", frame.code).ok(),
    }
}

/// For a builtin that is written in Lua, and whose name without its library is the string `name`.
pub fn describe_lua(thread: &dyn Thread, frame: &RawFrame, name: u64, function: &mut Function) -> Option<()> {
    let is_wanted = |callee| matches!(callee, Callee::Lua(prototype) if prototype.address == frame.code);
    let (library, key) = find(thread, frame.detail, is_wanted).unwrap_or((b"", name));
    push_name(thread, library, key, function)
}

fn is_numbered(wanted: u8) -> impl Fn(Callee) -> bool {
    move |callee| matches!(callee, Callee::Native { number, .. } if number == wanted)
}

fn push_name(thread: &dyn Thread, library: &[u8], key: u64, function: &mut Function) -> Option<()> {
    if !library.is_empty() {
        function.name.push(library);
        function.name.push(b".");
    }
    push_string(thread, key, &mut function.name)
}

fn push_string<const N: usize>(thread: &dyn Thread, address: u64, text: &mut Text<N>) -> Option<()> {
    text.push_from(
        thread,
        address.checked_add(string::BYTES)?,
        thread.u32_at(address, string::LENGTH)?.into(),
    )
}

/// The library that has a function, which is empty for a global, and the string that is its key there.
fn find(
    thread: &dyn Thread,
    globals: u64,
    is_wanted: impl Fn(Callee) -> bool,
) -> Option<(&'static [u8], u64)> {
    let key_in = |table| {
        let is_function = |address| Callee::at(thread, address).is_some_and(&is_wanted);
        fields(thread, table, kind::FUNCTION).find(|&(_, address)| is_function(address)).map(|(key, _)| key)
    };
    let short_name = |key| {
        let mut text = Text::<16>::default();
        push_string(thread, key, &mut text).map_or(Text::default(), |()| text)
    };
    let registry = object_in(thread.u64_at(globals, REGISTRY)?, kind::TABLE)?;
    let (_, loaded) =
        fields(thread, registry, kind::TABLE).find(|&(key, _)| short_name(key).as_bytes() == b"_LOADED")?;
    let mut base_library = None;
    for (key, table) in fields(thread, loaded, kind::TABLE) {
        let name = short_name(key);
        if name.as_bytes() == b"_G" {
            base_library = Some(table);
        } else if let Some(library) = LIBRARIES.into_iter().find(|&library| library == name.as_bytes())
            && let Some(key) = key_in(table)
        {
            return Some((library, key));
        }
    }
    // The globals come last, since programs copy other libraries' functions to them.
    Some((b"", key_in(base_library?)?))
}

/// The strings that are keys of a table, with their values, where those are of this type.
fn fields(thread: &dyn Thread, table: u64, value_kind: u8) -> impl Iterator<Item = (u64, u64)> {
    const NODES: u64 = 40;
    const LAST_NODE: u64 = 52;
    const NODE_BYTES: u64 = 24;
    const MAX_NODES: usize = 1024;
    let nodes = thread.pointer_at(table, NODES).unwrap_or(0);
    let last = thread.u32_at(table, LAST_NODE).unwrap_or(0);
    let addresses =
        (0..=u64::from(last)).map(move |index| nodes.wrapping_add(index.wrapping_mul(NODE_BYTES)));
    addresses.take(MAX_NODES).map_while(move |node| Some((node, thread.read_u64(node)?))).filter_map(
        move |(node, value)| {
            let value = object_in(value, value_kind)?;
            Some((object_in(thread.u64_at(node, 8)?, kind::STRING)?, value))
        },
    )
}
