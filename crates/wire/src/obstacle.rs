//! Why a process cannot host the agent. Such a process runs as it would alone, and is named in the recording.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    /// It has no loader to preload anything, or links no library.
    Static,
    /// It is a 32-bit program, or one for another processor.
    OtherProcessor,
    /// It is setuid or setgid, or has file capabilities, so the loader ignores `LD_PRELOAD`.
    Privileged,
    /// The agent's file cannot be read by its user, or from its root folder.
    AgentUnreadable,
    /// Its C library is not glibc.
    OtherLibc,
    /// Its glibc lacks functions that the agent needs.
    OldGlibc,
    /// A sanitizer stands between it and libc, and takes over its threads and signals.
    Sanitizer,
    /// It sets up its threads and signals without libc, as Go does without cgo.
    BypassesLibc,
    /// It inherits a seccomp filter that punishes the agent's system calls.
    Seccomp,
}

impl Obstacle {
    pub const ALL: [Self; 9] = [
        Self::Static,
        Self::OtherProcessor,
        Self::Privileged,
        Self::AgentUnreadable,
        Self::OtherLibc,
        Self::OldGlibc,
        Self::Sanitizer,
        Self::BypassesLibc,
        Self::Seccomp,
    ];

    /// Recordings store this, so it never changes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Static => "static",
            Self::OtherProcessor => "other-processor",
            Self::Privileged => "privileged",
            Self::AgentUnreadable => "agent-unreadable",
            Self::OtherLibc => "other-libc",
            Self::OldGlibc => "old-glibc",
            Self::Sanitizer => "sanitizer",
            Self::BypassesLibc => "bypasses-libc",
            Self::Seccomp => "seccomp",
        }
    }

    /// Whether the agent finds it from inside the process. The others are found before the `exec`.
    pub fn is_found_inside(self) -> bool {
        matches!(self, Self::OtherLibc | Self::OldGlibc | Self::Sanitizer | Self::BypassesLibc)
    }
}
