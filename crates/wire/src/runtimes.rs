//! The runtimes that the agent knows, and what it switches on in each.

use core::ffi::CStr;

pub const NODE_FLAGS: [&CStr; 3] =
    [c"--interpreted-frames-native-stack", c"--perf-basic-prof", c"--perf-prof"];
/// This and Dart's option are spelled in a way of our own, so that a child's agent can tell them from the user's.
pub const PYTHON_PERF_SUPPORT: &str = "01";
pub const JAVA_OPTION: &str = "-XX:+PreserveFramePointer";
pub const DART_OPTION: &CStr = c"--generate-perf_events-symbols";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Runtime {
    Node = 1,
    Python = 2,
    Java = 3,
    Dart = 4,
}

/// What the agent found its process to be, and did about it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SwitchedOn {
    pub runtime: Option<Runtime>,
    /// These files exist only because of us, and so are ours to remove.
    pub caused_perf_map: bool,
    pub caused_jitdump: bool,
    /// A file could not be made, or another's stood in its place, so that one was not switched on.
    pub was_blocked: bool,
    /// It is a CPython that cannot safely name its functions, and so has no `runtime`.
    pub is_old_python: bool,
}

impl SwitchedOn {
    pub fn to_word(self) -> u64 {
        let flags = [self.is_old_python, self.caused_perf_map, self.caused_jitdump, self.was_blocked];
        flags.into_iter().fold(0, |word, flag| word << 1 | u64::from(flag)) << 8
            | self.runtime.map_or(0, |runtime| runtime as u64)
    }

    pub fn from_word(word: u64) -> Self {
        let all = [Runtime::Node, Runtime::Python, Runtime::Java, Runtime::Dart];
        let [is_old_python, caused_perf_map, caused_jitdump, was_blocked] =
            [0x800, 0x400, 0x200, 0x100].map(|bit| word & bit != 0);
        let runtime = all.into_iter().find(|&runtime| runtime as u64 == word & 0xff);
        Self { runtime, caused_perf_map, caused_jitdump, was_blocked, is_old_python }
    }
}

/// The tags of the notices that only the agent sends. `records.rs` of the profile crate has their fields.
pub mod notice {
    pub const HOTSPOT_LAYOUT: u64 = 110;
    pub const JAVA_CODE: u64 = 111;
    pub const JAVA_UNLOAD: u64 = 112;
}
