//! The runtimes that the agent knows, and what it switches on in each.

use core::ffi::CStr;

pub const NODE_FLAGS: [&CStr; 3] =
    [c"--interpreted-frames-native-stack", c"--perf-basic-prof", c"--perf-prof"];
pub const JAVA_OPTION: &str = "-XX:+PreserveFramePointer";
/// It is spelled in a way of our own, so that a child's agent can tell it from the user's.
pub const DART_OPTION: &CStr = c"--generate-perf_events-symbols";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Runtime {
    Node = 1,
    Java = 2,
    Dart = 3,
}

/// What the agent found its process to be, and did about it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SwitchedOn {
    pub runtime: Option<Runtime>,
    /// The perf map, or the jitdump, exists only because of us, and so is ours to remove.
    pub caused_perf_map: bool,
    pub caused_jitdump: bool,
    /// A file could not be made, or another's stood in its place, so the runtime was not told to write it.
    pub was_blocked: bool,
}

impl SwitchedOn {
    pub fn to_word(self) -> u64 {
        self.runtime.map_or(0, |runtime| runtime as u64)
            | u64::from(self.was_blocked) << 8
            | u64::from(self.caused_jitdump) << 9
            | u64::from(self.caused_perf_map) << 10
    }

    pub fn from_word(word: u64) -> Self {
        let all = [Runtime::Node, Runtime::Java, Runtime::Dart];
        Self {
            runtime: all.into_iter().find(|&runtime| runtime as u64 == word & 0xff),
            was_blocked: word & 1 << 8 != 0,
            caused_jitdump: word & 1 << 9 != 0,
            caused_perf_map: word & 1 << 10 != 0,
        }
    }
}

/// The tags of the notices that only the agent sends. `format/src/records/notices.rs` has their fields.
pub mod notice {
    pub const HOTSPOT_LAYOUT: u64 = 110;
    pub const JAVA_CODE: u64 = 111;
    pub const JAVA_UNLOAD: u64 = 112;
}
