//! Declares the parts of `profile.proto` that we write.

use prost::Message;

// The fields of `Profile`.
pub const SAMPLE_TYPE: u32 = 1;
pub const SAMPLE: u32 = 2;
pub const MAPPING: u32 = 3;
pub const LOCATION: u32 = 4;
pub const FUNCTION: u32 = 5;
pub const STRING_TABLE: u32 = 6;
pub const TIME_NANOS: u32 = 9;
pub const DURATION_NANOS: u32 = 10;
pub const PERIOD_TYPE: u32 = 11;
pub const PERIOD: u32 = 12;
pub const COMMENT: u32 = 13;
pub const DEFAULT_SAMPLE_TYPE: u32 = 14;

// Fields are numbered in the order written. Those that hold text are indexes into the string table.
#[derive(Message)]
pub struct ValueType {
    #[prost(uint64)]
    pub kind: u64,
    #[prost(uint64)]
    pub unit: u64,
}

#[derive(Message)]
pub struct Sample {
    #[prost(uint64, repeated)]
    pub location_id: Vec<u64>,
    #[prost(int64, repeated)]
    pub value: Vec<i64>,
    #[prost(message, repeated)]
    pub label: Vec<Label>,
}

#[derive(Message)]
pub struct Label {
    #[prost(uint64)]
    pub key: u64,
    #[prost(uint64)]
    pub text: u64,
    #[prost(uint64)]
    pub number: u64,
    #[prost(uint64)]
    pub unit: u64,
}

#[derive(Message)]
pub struct Mapping {
    #[prost(uint64)]
    pub id: u64,
    #[prost(uint64)]
    pub memory_start: u64,
    #[prost(uint64)]
    pub memory_limit: u64,
    #[prost(uint64)]
    pub file_offset: u64,
    #[prost(uint64)]
    pub filename: u64,
    #[prost(uint64)]
    pub build_id: u64,
    #[prost(bool)]
    pub has_functions: bool,
    #[prost(bool)]
    pub has_filenames: bool,
    #[prost(bool)]
    pub has_line_numbers: bool,
    #[prost(bool)]
    pub has_inline_frames: bool,
}

#[derive(Message)]
pub struct Location {
    #[prost(uint64)]
    pub id: u64,
    #[prost(uint64)]
    pub mapping_id: u64,
    #[prost(uint64)]
    pub address: u64,
    #[prost(message, repeated)]
    pub line: Vec<Line>,
}

#[derive(Message)]
pub struct Line {
    #[prost(uint64)]
    pub function_id: u64,
    #[prost(uint64)]
    pub line: u64,
}

#[derive(Message)]
pub struct Function {
    #[prost(uint64)]
    pub id: u64,
    #[prost(uint64)]
    pub name: u64,
    #[prost(uint64)]
    pub system_name: u64,
    #[prost(uint64)]
    pub filename: u64,
}
