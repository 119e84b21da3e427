//! Writing a profile in other tools' formats.

mod flamegraph;
mod folded;
mod pprof;

use std::io::{self, BufWriter, Write};

use crate::model::{Metric, Profile};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Folded,
    Flamegraph,
    Pprof,
}

impl Format {
    pub const ALL: [Self; 3] = [Self::Folded, Self::Flamegraph, Self::Pprof];

    pub fn name(self) -> &'static str {
        match self {
            Self::Folded => "folded",
            Self::Flamegraph => "flamegraph",
            Self::Pprof => "pprof",
        }
    }

    pub fn is_binary(self) -> bool {
        self == Self::Pprof
    }

    pub fn write(self, profile: &Profile<'_>, metric: Metric, out: &mut dyn Write) -> io::Result<()> {
        let mut out = BufWriter::new(out);
        match self {
            Self::Folded => folded::write(profile, metric, &mut out),
            Self::Flamegraph => flamegraph::write(profile, metric, &mut out),
            Self::Pprof => pprof::write(profile, metric, &mut out),
        }?;
        out.flush()
    }
}
