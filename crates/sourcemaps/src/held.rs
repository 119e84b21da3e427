//! An update that owns what it borrowed, so that it can wait for its turn.

use rustc_hash::FxHashSet;
use tickscope_recorder::catalog::Reference;
use tickscope_recorder::{Allocation, SampleHeader, Update};
use tickscope_wire::event::{IsolateSwitch, Mark, ThreadKey};

pub(super) enum Held {
    Sample(SampleHeader, Box<[u64]>, Box<[Reference]>),
    Allocation(Allocation, Box<[u64]>, Box<[Reference]>),
    Switch(IsolateSwitch, Box<[Reference]>),
    Mark(Mark, Box<[Reference]>),
    LateCode(Box<[Reference]>),
    ThreadsEnded(Box<[ThreadKey]>),
    StillLive(FxHashSet<u64>, u64),
    /// One that borrows nothing.
    Other(Update<'static>),
}

impl Held {
    pub fn new(update: &Update<'_>) -> Self {
        match *update {
            Update::Sample(sample, frames, references) => {
                Self::Sample(sample, frames.into(), references.into())
            }
            Update::Allocation(block, frames, references) => {
                Self::Allocation(block, frames.into(), references.into())
            }
            Update::Switch(switch, references) => Self::Switch(switch, references.into()),
            Update::Mark(mark, references) => Self::Mark(mark, references.into()),
            Update::LateCode(code) => Self::LateCode(code.into()),
            Update::ThreadsEnded(threads) => Self::ThreadsEnded(threads.into()),
            Update::StillLive(live, time_ns) => Self::StillLive(live.clone(), time_ns),
            Update::ProcessStarted(ref record) => Self::Other(Update::ProcessStarted(record.clone())),
            Update::ProcessEnded(time_ns) => Self::Other(Update::ProcessEnded(time_ns)),
            Update::Metadata(ref metadata) => Self::Other(Update::Metadata(metadata.clone())),
            Update::Resident(ref resident) => Self::Other(Update::Resident(resident.clone())),
            Update::Free(free) => Self::Other(Update::Free(free)),
            Update::Unsampled(ref name, obstacle) => Self::Other(Update::Unsampled(name.clone(), obstacle)),
            Update::Count(counter, amount) => Self::Other(Update::Count(counter, amount)),
        }
    }

    /// Calls `with` on the update as it was.
    pub fn lend<T>(&self, with: impl FnOnce(&Update<'_>) -> T) -> T {
        match self {
            Self::Sample(sample, frames, references) => with(&Update::Sample(*sample, frames, references)),
            Self::Allocation(block, frames, references) => {
                with(&Update::Allocation(*block, frames, references))
            }
            Self::Switch(switch, references) => with(&Update::Switch(*switch, references)),
            Self::Mark(mark, references) => with(&Update::Mark(*mark, references)),
            Self::LateCode(code) => with(&Update::LateCode(code)),
            Self::ThreadsEnded(threads) => with(&Update::ThreadsEnded(threads)),
            Self::StillLive(live, time_ns) => with(&Update::StillLive(live, *time_ns)),
            Self::Other(update) => with(update),
        }
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Sample(_, frames, references) | Self::Allocation(_, frames, references) => {
                    size_of_val(&**frames) + size_of_val(&**references)
                }
                Self::StillLive(live, _) => live.len() * size_of::<u64>(),
                _ => 0,
            }
    }
}
