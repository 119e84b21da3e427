//! Keeping track of the unwind tables that the program has registered with the C++ unwinder.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{AcqRel, Acquire};

use tickscope_probe::{OwnMemory, sys};
use tickscope_unwind::{EhSection, FunctionEntries, FunctionEntry};

use super::index::Place;
use super::state::{self, State};

static CHANGED_NS: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Change {
    Register,
    Deregister,
}

/// When a table was last registered or deregistered. Every change gives another value.
#[inline]
pub fn changed_ns() -> u64 {
    CHANGED_NS.load(Acquire)
}

/// libgcc takes a whole table, which begins with a CIE. LLVM's libunwind takes one FDE.
pub fn apply(change: Change, table: u64) {
    for entry in FunctionEntries::new(&OwnMemory, EhSection::at(table)) {
        let Some(state) = state::get_or_map() else { return };
        match change {
            Change::Register => _ = state.index.insert(&entry.code, Place::Fde(entry.fde)),
            Change::Deregister => state.index.remove(&entry.code, Place::Fde(entry.fde)),
        }
        if entry.fde == table {
            break;
        }
    }
    let now_ns = sys::now_ns();
    let mut last_ns = changed_ns();
    while let Err(other_ns) =
        CHANGED_NS.compare_exchange(last_ns, now_ns.max(last_ns.wrapping_add(1)), AcqRel, Acquire)
    {
        last_ns = other_ns;
    }
}

pub fn entry_for(state: &State, address: u64) -> Option<FunctionEntry> {
    state.index.holding(address).find_map(|(code, place)| {
        let Place::Fde(fde) = place else { return None };
        let entry = FunctionEntries::new(&OwnMemory, EhSection::at(fde)).next()?;
        (entry.fde == fde && entry.code == code).then_some(entry)
    })
}
