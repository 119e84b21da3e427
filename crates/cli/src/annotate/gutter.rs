//! The gutter is the margin of a listing in which brackets mark the loops.

use std::ops::RangeInclusive;

pub(super) const MAX_LOOP_COLUMNS: usize = 4;

pub(super) struct Gutter {
    /// Each loop that is drawn, as indexes of instructions, with its column.
    loops: Vec<(RangeInclusive<usize>, usize)>,
    width: usize,
}

impl Gutter {
    /// Gives each loop the first column that is free where it starts.
    pub fn new(spans: &[RangeInclusive<usize>]) -> Self {
        let mut loops = Vec::new();
        let mut last_ends = [None; MAX_LOOP_COLUMNS];
        for span in spans {
            if let Some(column) = last_ends.iter().position(|end| end.is_none_or(|end| end < *span.start())) {
                last_ends[column] = Some(*span.end());
                loops.push((span.clone(), column));
            }
        }
        Self { loops, width: last_ends.iter().flatten().count() }
    }

    /// The marks beside an instruction, or with `is_above` on a row above it.
    pub fn marks(&self, index: usize, is_above: bool) -> String {
        let mut marks = vec![' '; self.width];
        for (span, column) in self.loops.iter().filter(|(span, _)| span.contains(&index)) {
            marks[*column] = match (index == *span.start(), index == *span.end(), is_above) {
                (true, _, true) => continue,
                (true, true, _) => '↺',
                (true, ..) => '┌',
                (_, true, false) => '└',
                _ => '│',
            };
        }
        marks.into_iter().collect()
    }
}
