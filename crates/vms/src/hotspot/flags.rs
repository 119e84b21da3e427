//! The JVM's table of its `-XX` options (`jvmFlag.hpp`).

use tickscope_reader::{Binary, Fields, Text};
use tickscope_unwind::ProcessMemory;

use super::detect::exports;
use super::tables::{self, ROWS, Row};

/// These bits of a flag say who set it. They are zero if nobody did.
const ORIGIN: u32 = 0xf;
const MAX_FLAGS: u64 = 4096;

/// An option that is either on or off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flag {
    /// Where the JVM keeps its `bool`.
    pub address: u64,
    pub is_on: bool,
    pub is_default: bool,
}

/// Looks in a JVM that is loaded in this process, and has run its constructors.
pub fn debug_non_safepoints(library: &dyn Binary) -> Option<Flag> {
    let mut values = [0; ROWS];
    tables::read(library, exports(library)?, &mut values)?;
    let [flag] = find(library, |row| values.get(row as usize)?.checked_sub(1), [b"DebugNonSafepoints"])?;
    flag
}

/// The flags with these names, as far as this JVM has them. `row` gives a row of its tables.
pub fn find<const N: usize>(
    memory: &dyn ProcessMemory,
    row: impl Fn(Row) -> Option<u64>,
    names: [&[u8]; N],
) -> Option<[Option<Flag>; N]> {
    let table = memory.pointer_at(row(Row::Flags)?, 0)?;
    let mut found = [None; N];
    for index in 0..memory.read_u64(row(Row::FlagCount)?)?.min(MAX_FLAGS) {
        let entry = table.checked_add(index.checked_mul(row(Row::FlagSize)?)?)?;
        let mut name = Text::<32>::default();
        match memory.u64_at(entry, row(Row::FlagName)?)? {
            0 => break,
            address => name.push_c_string(memory, address)?,
        }
        if let Some(place) = names.iter().position(|&wanted| wanted == name.as_bytes()) {
            let address = memory.u64_at(entry, row(Row::FlagAddress)?)?;
            let is_default = memory.u32_at(entry, row(Row::FlagBits)?)? & ORIGIN == 0;
            *found.get_mut(place)? =
                Some(Flag { address, is_on: memory.u8_at(address, 0)? != 0, is_default });
        }
    }
    Some(found)
}
