//! From an ID, such as a C method's, to its name.
//!
//! No build exports the symbol table, `ruby_global_symbols`. It lies among a few kilobytes of initialised data, so it is
//! searched for once, outwards from a variable that is exported.

use tickscope_reader::Notes;

use super::objects::{Bytes, Object};
use super::vm::{NOTE_SYMBOL_FAILURES, NOTE_SYMBOL_PAUSE, NOTE_SYMBOL_TABLE, Vm};

const MAX_DISTANCE: u64 = 16 << 10;
/// It doubles with each failure, since a search is slow and some builds may never yield to it.
const FIRST_PAUSE: u64 = 64;
/// An operator's ID is its serial number. All other IDs have four bits of flags below theirs.
const OPERATOR_IDS: u64 = 256;
const IDS_PER_CHUNK: u64 = 512;

#[derive(Clone, Copy)]
pub struct Symbols {
    table: u64,
}

impl Symbols {
    pub fn find(vm: &Vm<'_>, notes: &mut Notes) -> Option<Self> {
        if notes[NOTE_SYMBOL_TABLE] != 0 {
            return Some(Self { table: notes[NOTE_SYMBOL_TABLE] });
        }
        if let Some(pause) = notes[NOTE_SYMBOL_PAUSE].checked_sub(1) {
            notes[NOTE_SYMBOL_PAUSE] = pause;
            return None;
        }
        let failures = notes[NOTE_SYMBOL_FAILURES];
        notes[NOTE_SYMBOL_PAUSE] = FIRST_PAUSE.wrapping_shl(failures.min(32) as u32);
        let landmark = vm.layout.data_landmark;
        for distance in (8..MAX_DISTANCE).step_by(8) {
            for table in [landmark.wrapping_add(distance), landmark.wrapping_sub(distance)] {
                let candidate = Self { table };
                if candidate.is_real(vm) == Some(true) {
                    notes[NOTE_SYMBOL_TABLE] = table;
                    return Some(candidate);
                }
            }
        }
        notes[NOTE_SYMBOL_FAILURES] = failures.saturating_add(1);
        None
    }

    /// Names that were made without the table are cached, so describing alone might never search again.
    pub fn retry_after_failure(vm: &Vm<'_>, notes: &mut Notes) {
        if notes[NOTE_SYMBOL_FAILURES] > 0 {
            Self::find(vm, notes);
        }
    }

    /// The real table begins with a count of IDs, and has the right name for an operator.
    fn is_real(self, vm: &Vm<'_>) -> Option<bool> {
        let count = vm.word(self.table, 0)?;
        Some((OPERATOR_IDS..1 << 32).contains(&count) && self.name(vm, b'+'.into())?.equals(vm, b"+")?)
    }

    pub fn name(self, vm: &Vm<'_>, id: u64) -> Option<Bytes> {
        let serial = if id < OPERATOR_IDS { id } else { id >> 4 };
        let chunks = Object::read(vm, vm.word(self.table, 2)?)?;
        let chunk = Object::read(vm, chunks.element(vm, serial / IDS_PER_CHUNK)?)?;
        // Each ID has two elements: its string and its symbol.
        Bytes::of_string(vm, chunk.element(vm, (serial % IDS_PER_CHUNK) << 1)?)
    }
}
