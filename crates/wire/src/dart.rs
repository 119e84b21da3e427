//! What the agent does about Dart, which names its code only if it is given an option.

/// What has become of the perf map that the agent would have Dart write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DartLog {
    /// The program is not Dart, or its options are the user's own.
    #[default]
    NotAsked = 0,
    /// The file exists only because of us, and so is ours to remove.
    Caused = 1,
    /// The file could not be made or grow freely, or another's stood in its place, so Dart was not told to write it.
    Blocked = 2,
}

impl DartLog {
    pub fn from_word(word: u64) -> Self {
        [Self::Caused, Self::Blocked].into_iter().find(|&log| log as u64 == word).unwrap_or_default()
    }
}
