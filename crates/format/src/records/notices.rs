//! Declares the notices that a runtime sends to the collector, besides `Definition`. They are encoded as records are.
//!
//! No file holds them. Yet their tags and fields never change, because a program of one release sends them to the
//! collector of another.

use tickscope_wire::runtimes::notice;

use super::record::records;
use super::stored::CodeInfo;

records! {
    /// A definition is no longer in use.
    Forget = 100 {
        id: u64,
        time_ns: u64,
    }

    /// Code has been generated.
    Register = 101 {
        id: u64,
        time_ns: u64,
        start: u64,
        length: u64,
        info: CodeInfo,
    }

    /// Code has moved.
    Move = 102 {
        id: u64,
        time_ns: u64,
        from: u64,
        to: u64,
    }

    /// Code has been freed.
    Retire = 103 {
        id: u64,
        time_ns: u64,
        start: u64,
    }

    /// The process's perf map and jitdump only repeat its notices.
    OwnLogs = 104 {
        time_ns: u64,
    }

    // The rest can change: they come from the agent, which is always of the collector's own build.

    HotSpotLayout = 110 {
        /// Offsets by type and field, and sizes by type alone.
        numbers: Vec<((String, String), u64)>,
    }

    JavaCode = 111 {
        time_ns: u64,
        start: u64,
        bytes: Vec<u8>,
        /// Only a stub has a name.
        name: String,
        /// The compiled method, and then those inlined into it.
        methods: Vec<JavaMethod>,
        /// The calls that the code up to each offset is for, innermost first: each a method's id and its bytecode.
        places: Vec<(u64, Vec<(u64, u32)>)>,
    }

    JavaUnload = 112 {
        time_ns: u64,
        start: u64,
    }
}

/// A method's id, its class's signature, its name, its file, and the line from each bytecode on.
pub type JavaMethod = ((u64, String), ((String, String), Vec<(u32, u32)>));

const _: () = assert!(
    HotSpotLayout::TAG == notice::HOTSPOT_LAYOUT
        && JavaCode::TAG == notice::JAVA_CODE
        && JavaUnload::TAG == notice::JAVA_UNLOAD
);
