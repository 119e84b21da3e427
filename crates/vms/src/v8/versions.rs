//! What differs between versions of V8, and is not among the `v8dbg_` constants that they all export.

use super::bytecode_lengths as lengths;

pub struct Known {
    pub major: u16,
    pub minor: u16,
    pub code: CodeFields,
    pub bytecode_lengths: &'static [u8],
    /// Where the search for `Isolate::embedded_blob_code_` begins. Its place differs a little from build to build.
    pub usual_blob_field: u64,
}

impl Known {
    #[inline]
    pub fn is_at_least(&self, major: u16, minor: u16) -> bool {
        (self.major, self.minor) >= (major, minor)
    }
}

/// The fields of a `Code`.
pub struct CodeFields {
    /// The length of the header that comes before the instructions.
    pub header: u64,
    /// The deoptimisation data of optimised code, or the bytecode of baseline code.
    pub data: u64,
    pub positions: u64,
    /// The address of the instructions. It is `None` where they are in the `Code` itself.
    pub start: Option<u64>,
    pub flags: u64,
    pub size: u64,
}

const CODE_10: CodeFields =
    CodeFields { header: 128, data: 16, positions: 24, start: None, flags: 48, size: 40 };
const CODE_11_3: CodeFields =
    CodeFields { header: 16, data: 16, positions: 24, start: Some(40), flags: 48, size: 56 };
const CODE_12: CodeFields =
    CodeFields { header: 32, data: 8, positions: 16, start: Some(40), flags: 48, size: 52 };
const CODE_13: CodeFields = CodeFields { flags: 52, size: 56, ..CODE_12 };

const fn known(
    (major, minor): (u16, u16),
    code: CodeFields,
    bytecode_lengths: &'static [u8],
    usual_blob_field: u64,
) -> Known {
    Known { major, minor, code, bytecode_lengths, usual_blob_field }
}

pub static KNOWN: [Known; 6] = [
    known((10, 2), CODE_10, lengths::V10_2, 0xea58), // Node 18.3 and later
    known((11, 3), CODE_11_3, lengths::V11_3, 0xf688), // Node 20
    known((12, 4), CODE_12, lengths::V12_4, 0x10118), // Node 22
    known((13, 6), CODE_13, lengths::V13_6, 0x11050), // Node 24
    known((14, 1), CODE_13, lengths::V14_1, 0xf920), // Node 25
    known((14, 6), CODE_13, lengths::V14_6, 0x11400), // Node 26
];
