//! Writing a profile in other tools' formats.
//!
//! Internal to Tickscope, with no stable API.

#![forbid(unsafe_code)]

mod activity;
mod chrome;
mod cpuprofile;
mod firefox;
mod flamegraph;
mod folded;
pub mod html;
mod list;
pub mod pprof;
pub mod profile_json;
mod spans;
mod speedscope;

use std::io::{self, BufWriter, Write};

use tickscope_analysis::model::{Metric, Profile};
use tickscope_format::Limit;

pub use self::list::List;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Folded,
    Flamegraph,
    Pprof,
    Chrome,
    Cpuprofile,
    Speedscope,
    Firefox,
    ProfileJson,
    Html,
}

const JSON: &str = "application/json";

impl Format {
    pub const ALL: [Self; 9] = [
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

    fn names(self) -> [&'static str; 3] {
        match self {
            Self::Folded => ["folded", "folded", "text/plain; charset=utf-8"],
            Self::Flamegraph => ["flamegraph", "svg", "image/svg+xml"],
            Self::Pprof => ["pprof", "pb.gz", "application/octet-stream"],
            Self::Chrome => ["chrome", "trace.json", JSON],
            Self::Cpuprofile => ["cpuprofile", "cpuprofile", JSON],
            Self::Speedscope => ["speedscope", "speedscope.json", JSON],
            Self::Firefox => ["firefox", "firefox.json", JSON],
            Self::ProfileJson => ["profile-json", "profile.json", JSON],
            Self::Html => ["html", "html", "text/html; charset=utf-8"],
        }
    }

    pub fn name(self) -> &'static str {
        self.names()[0]
    }

    pub fn extension(self) -> &'static str {
        self.names()[1]
    }

    pub fn media_type(self) -> &'static str {
        self.names()[2]
    }

    pub fn is_binary(self) -> bool {
        self == Self::Pprof
    }

    /// Whether the export would be in proportion to the recording.
    pub fn allow_for(self, profile: &Profile<'_>, metric: Metric) -> Result<(), Limit> {
        match self {
            Self::Folded => profile.allow_for_whole_stacks(Some(metric)),
            Self::Pprof => profile.allow_for_whole_stacks(None),
            Self::Chrome | Self::Speedscope => spans::allow_for_edges(profile, metric),
            // These refer to the nodes of a tree.
            Self::Flamegraph | Self::Cpuprofile | Self::Firefox | Self::ProfileJson | Self::Html => Ok(()),
        }
    }

    pub fn write(self, profile: &Profile<'_>, metric: Metric, out: &mut dyn Write) -> io::Result<()> {
        let mut out = BufWriter::with_capacity(64 << 10, out);
        match self {
            Self::Folded => folded::write(profile, metric, &mut out),
            Self::Flamegraph => flamegraph::write(profile, metric, &mut out),
            Self::Pprof => pprof::write(profile, metric, &mut out),
            Self::Chrome => chrome::write(profile, metric, &mut out),
            Self::Cpuprofile => cpuprofile::write(profile, metric, &mut out),
            Self::Speedscope => speedscope::write(profile, metric, &mut out),
            Self::Firefox => firefox::write(profile, metric, &mut out),
            Self::ProfileJson => profile_json::write(profile, metric, &mut out),
            Self::Html => html::Page::default().write(profile, metric, &mut out).map(drop),
        }?;
        out.flush()
    }
}
