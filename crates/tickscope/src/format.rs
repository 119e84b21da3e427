//! A profile can be written in one of several formats, and an export measures one metric.

use tickscope_export as export;

use crate::{Error, Result};

/// A format in which a [`Profile`](crate::Profile) can be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// Tickscope's own `.tks`, which holds everything and which every `tickscope` command reads.
    Recording,
    /// Folded stacks: lines of `root;…;leaf WEIGHT`.
    Folded,
    /// An SVG flame graph.
    Flamegraph,
    /// A gzipped `profile.proto`.
    Pprof,
    /// Trace Event JSON, for Perfetto and Chrome's DevTools.
    Chrome,
    /// V8's `.cpuprofile`.
    Cpuprofile,
    /// speedscope's JSON.
    Speedscope,
    /// The Firefox Profiler's JSON.
    Firefox,
    /// JSON with each region of code and the samples counted against it.
    ProfileJson,
    /// The viewer as one page. It has no source text, and disassembly only with the feature `serve`.
    Html,
}

impl Format {
    pub(crate) const ALL: [Self; 10] = [
        Self::Recording,
        Self::Folded,
        Self::Flamegraph,
        Self::Pprof,
        Self::Chrome,
        Self::Cpuprofile,
        Self::Speedscope,
        Self::Firefox,
        Self::ProfileJson,
        Self::Html,
    ];

    pub(crate) fn exporter(self) -> Option<export::Format> {
        match self {
            Self::Recording => None,
            Self::Folded => Some(export::Format::Folded),
            Self::Flamegraph => Some(export::Format::Flamegraph),
            Self::Pprof => Some(export::Format::Pprof),
            Self::Chrome => Some(export::Format::Chrome),
            Self::Cpuprofile => Some(export::Format::Cpuprofile),
            Self::Speedscope => Some(export::Format::Speedscope),
            Self::Firefox => Some(export::Format::Firefox),
            Self::ProfileJson => Some(export::Format::ProfileJson),
            Self::Html => Some(export::Format::Html),
        }
    }

    pub(crate) fn check_built(self) -> Result<()> {
        if cfg!(feature = "exports")
            || matches!(self, Self::Recording | Self::Folded | Self::Flamegraph | Self::Pprof)
        {
            return Ok(());
        }
        Err(Error::unsupported(format!("the format {} needs the crate's feature `exports`", self.name())))
    }

    pub(crate) fn name(self) -> &'static str {
        self.exporter().map_or("tks", export::Format::name)
    }

    pub(crate) fn extension(self) -> &'static str {
        self.exporter().map_or("tks", export::Format::extension)
    }
}

/// The quantity that an export measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Metric {
    /// Nanoseconds on a processor.
    Cpu,
    /// Nanoseconds of threads' lives, running or not. This needs [`Clock::Wall`](crate::Clock::Wall).
    Wall,
    /// Wall time less CPU time.
    OffCpu,
    /// The number of samples of time.
    Samples,
    /// Bytes allocated. This metric and the next five need [`Options::heap_interval`](crate::Options::heap_interval).
    AllocBytes,
    /// Objects allocated.
    AllocObjects,
    /// Bytes not freed by the profile's end. For another moment, take the profile [up to](crate::Profile::between) it.
    LiveBytes,
    /// Objects not freed by the profile's end.
    LiveObjects,
    /// Bytes that were live at the peak, which is the moment when the most bytes were live.
    PeakBytes,
    /// Objects that were live at the peak.
    PeakObjects,
    /// Nanoseconds for which threads were ready to run and had no processor. This needs the wall clock, and Linux.
    RunQueue,
}
