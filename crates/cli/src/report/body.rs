//! A [`Body`] is the rows of a report, ready to be written as text or as JSON.

use tickscope_analysis::model::{Region, ResidentHistory};
use tickscope_analysis::tree::{Grouping, Leak, Lifetimes, Lock, TreeRow};

/// How a call tree is read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum View {
    Flat,
    Tree,
    Callers,
}

pub enum Body<'a> {
    Calls(View, Grouping<'a>, Vec<TreeRow<'a>>),
    /// Each region comes with its number.
    Regions(Vec<(u32, &'a Region<'a>)>),
    Leaks(Vec<Leak<'a>>),
    Locks(Vec<Lock<'a>>),
    Timeline,
    Lifetimes(Vec<Lifetimes<'a>>),
    Memory(Vec<ResidentHistory>),
}

impl Body<'_> {
    /// Keeps the first rows, and returns how many were left out.
    pub fn truncate(&mut self, limit: usize) -> usize {
        fn cut<T>(rows: &mut Vec<T>, limit: usize) -> usize {
            let left_out = rows.len().saturating_sub(limit);
            rows.truncate(limit);
            left_out
        }
        match self {
            Self::Calls(_, _, rows) => cut(rows, limit),
            Self::Regions(regions) => cut(regions, limit),
            Self::Leaks(leaks) => cut(leaks, limit),
            Self::Locks(locks) => cut(locks, limit),
            Self::Lifetimes(sites) => cut(sites, limit),
            Self::Memory(processes) => cut(processes, limit),
            Self::Timeline => 0,
        }
    }
}
