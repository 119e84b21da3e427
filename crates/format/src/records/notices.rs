//! Declares the notices that a runtime sends to the collector, besides `Definition` and `Anchor`. They are encoded as records are.
//!
//! No file holds them. Yet their tags and fields never change, because a program of one release sends them to the
//! collector of another.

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
}
