//! Why a process cannot host the agent. Such a process runs as it would alone, and is named in the recording.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    /// The program has no loader to preload anything, or links no library.
    Static,
    /// The program is 32-bit, or for another processor.
    OtherProcessor,
    /// The program is setuid or setgid, or has file capabilities, so the loader ignores `LD_PRELOAD`.
    Privileged,
    /// The agent's file cannot be read by the process's user, or from its root folder.
    AgentUnreadable,
    /// The program's C library is not glibc.
    OtherLibc,
    /// The program's glibc lacks functions that the agent needs.
    OldGlibc,
    /// A sanitizer stands between the program and libc, and takes over its threads and signals.
    Sanitizer,
    /// The program sets up its threads and signals without libc, as Go does without cgo.
    BypassesLibc,
    /// The process inherits a seccomp filter that punishes the agent's system calls.
    Seccomp,
    /// The program was started without libc, and without the variable that preloads the agent.
    NotPreloaded,
}

impl Obstacle {
    pub const ALL: [Self; 10] = [
        Self::Static,
        Self::OtherProcessor,
        Self::Privileged,
        Self::AgentUnreadable,
        Self::OtherLibc,
        Self::OldGlibc,
        Self::Sanitizer,
        Self::BypassesLibc,
        Self::Seccomp,
        Self::NotPreloaded,
    ];

    /// Recordings store the name, so it never changes.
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
            Self::NotPreloaded => "not-preloaded",
        }
    }

    /// Whether the agent finds this obstacle from inside the process. The others are found before the `exec`.
    pub fn is_found_inside(self) -> bool {
        matches!(self, Self::OtherLibc | Self::OldGlibc | Self::Sanitizer | Self::BypassesLibc)
    }
}
