//! The layout of one copy of LuaJIT: where its interpreter's code is, and the offsets that differ between builds.

use tickscope_reader::{Layout, Words};

use super::sites::{CALLBACK_ROW, ROWS, Site, TRACE_ENTRY_ROW};

/// Where fields are, counted from the start of the global state.
#[derive(Clone, Copy, Default)]
pub struct Globals {
    /// The number of the trace that is running, or a negative number.
    pub vmstate: u64,
    /// The base of the trace that is running, or null.
    pub jit_base: u64,
    /// The array of traces, by their numbers.
    pub traces: u64,
    /// The trace that is being left, and the snapshot by which.
    pub exit_trace: u64,
    pub exit_snapshot: u64,
    /// The dispatch table. Machine code reaches the other fields from there.
    pub dispatch: u64,
}

pub struct Vm {
    pub start: u64,
    pub globals: Globals,
    /// Where each of [`ROWS`] begins, counted from `start`.
    pub rows: [u16; ROWS.len()],
}

/// The words before the rows, which are packed four to a word.
const HEADER_WORDS: usize = 7;

impl Vm {
    /// The site of an instruction, and how far into its row it is.
    pub fn site(&self, pc: u64) -> (Site, u64) {
        let offset = pc.wrapping_sub(self.start);
        let index = self.rows.partition_point(|&row| u64::from(row) <= offset).wrapping_sub(1);
        match (ROWS.get(index), self.rows.get(index)) {
            (Some(&(_, _, site)), Some(&row)) => (site, offset.wrapping_sub(row.into())),
            _ => (Site::Other, 0),
        }
    }

    /// The pc that the native walk is given for a C frame which has jumped to a trace. It is in the middle of an
    /// instruction of `BC_JLOOP`, so no other frame has it.
    pub fn pc_under_trace(&self) -> u64 {
        self.start.wrapping_add(self.rows[TRACE_ENTRY_ROW].into()).wrapping_add(1)
    }

    pub fn callback_entry(&self) -> u64 {
        self.start.wrapping_add(self.rows[CALLBACK_ROW].into())
    }
}

impl Layout for Vm {
    fn to_words(&self) -> Words {
        let Globals { vmstate, jit_base, traces, exit_trace, exit_snapshot, dispatch } = self.globals;
        let header: [u64; HEADER_WORDS] =
            [self.start, vmstate, jit_base, traces, exit_trace, exit_snapshot, dispatch];
        let pack = |rows: &[u16]| rows.iter().rev().fold(0, |word, &row| word << 16 | u64::from(row));
        let mut words = header.into_iter().chain(self.rows.chunks(4).map(pack));
        core::array::from_fn(|_| words.next().unwrap_or(0))
    }

    #[inline]
    fn from_words(words: &Words) -> Self {
        let &[start, vmstate, jit_base, traces, exit_trace, exit_snapshot, dispatch, ref packed @ ..] = words;
        let mut rows = [0; ROWS.len()];
        for (four, word) in rows.chunks_mut(4).zip(packed) {
            for (row, shift) in four.iter_mut().zip([0, 16, 32, 48]) {
                *row = (word >> shift) as u16;
            }
        }
        Self {
            start,
            globals: Globals { vmstate, jit_base, traces, exit_trace, exit_snapshot, dispatch },
            rows,
        }
    }
}
