//! Names the reasons for which a source map is not used, as a `SourceFile` record spells them.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MapProblem {
    /// The script names a file that cannot be read.
    Missing,
    /// The script names a map on the network.
    Remote,
    /// The map was only in the process's memory, and could not be read there.
    Unread,
    Malformed,
    TooLarge,
    /// The map does not describe the code that ran, or its source.
    Stale,
}

impl MapProblem {
    pub const ALL: [Self; 6] =
        [Self::Missing, Self::Remote, Self::Unread, Self::Malformed, Self::TooLarge, Self::Stale];

    pub fn name(self) -> &'static str {
        match self {
            Self::Missing => "missing",
            Self::Remote => "remote",
            Self::Unread => "unread",
            Self::Malformed => "malformed",
            Self::TooLarge => "too-large",
            Self::Stale => "stale",
        }
    }
}
