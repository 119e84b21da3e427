//! From rings to a recording. `tickscope record` and the library each drive these parts with their own loop.
//!
//! Internal to Tickscope, with no stable API.

#![forbid(unsafe_code)]

mod allocation;
pub mod catalog;
mod drain;
mod feed;
mod histogram;
mod history;
pub mod kept;
mod modules;
mod names;
mod recorder;
mod stacks;

use rustc_hash::FxHashSet;
use tickscope_format::records::Start;
use tickscope_symbols::ModuleFile;
use tickscope_wire::event::{Free, Load, Source, Switch, Tags, ThreadKey, TimerChoice, Unload, WalkEnd};

use crate::catalog::Use;
pub use allocation::Allocation;
pub use drain::Drain;
pub use feed::{Feed, HeapState, Tap};
pub use history::History;
pub use names::Unsymbolized;
pub use recorder::{ProcessId, Recorder};

/// A sample, apart from its stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SampleHeader {
    pub thread: ThreadKey,
    pub time_ns: u64,
    pub weight_ns: u64,
    pub wall_ns: u64,
    /// It stands for this many more samples, of a thread that slept through them.
    pub repeats: u32,
    pub tags: Tags,
    pub source: Source,
    pub end: WalkEnd,
    pub cost_ns: u32,
    pub rule_misses: u32,
}

/// Something that gives samples their meaning.
#[derive(Clone)]
pub enum Fact {
    Thread {
        key: ThreadKey,
        name: String,
        wants_timer: bool,
    },
    /// With its file, if that was found.
    Load(Load<Vec<u8>>, Option<ModuleFile>),
    Unload(Unload),
}

/// What one process has to say.
pub enum Update<'a> {
    /// The frames are root first.
    Sample(SampleHeader, &'a [u64], &'a [Use]),
    Switch(Switch, &'a [Use]),
    Allocation(Allocation, &'a [u64], &'a [Use]),
    Free(Free),
    /// Code that earlier samples turn out to have been in.
    Late(&'a [Use]),
    /// The blocks whose ids are not among these count as freed at this time, or when they were allocated if that is later.
    StillLive(&'a FxHashSet<u64>, u64),
    Fact(Fact),
    /// Only the engine has a use for this.
    TimerChoice(TimerChoice),
    Count(tickscope_wire::Counter, u64),
}

/// The text in a name that the kernel pads with zeros.
pub fn padded_name(name: &[u8]) -> String {
    String::from_utf8_lossy(name.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

/// The first record, as far as it is the same for every collector.
pub fn start_record(time_ns: u64, kernel_tick_ns: u64, rate_hz: u32, depth: u32) -> Start {
    Start {
        time_ns,
        unix_time_ns: std::time::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_nanos() as u64),
        rate_hz: rate_hz.into(),
        period_ns: tickscope_wire::Settings::period_for(rate_hz),
        kernel_tick_ns,
        depth: depth.into(),
        architecture: std::env::consts::ARCH.into(),
        system: std::env::consts::OS.into(),
        tickscope_version: env!("CARGO_PKG_VERSION").into(),
        maker: tickscope_os::this_maker(),
        ..Start::default()
    }
}
