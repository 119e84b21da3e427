//! What a reader says of a function, or of a piece of machine code, the first time that a sample meets it.

use core::ops::Range;

use crate::text::Text;

/// All zeros is an empty one.
#[derive(Default)]
pub struct Function {
    /// Qualified by its class or package, as the language's own tools write it. Machine code needs one only if it is
    /// no function's, like a stub.
    pub name: Text<256>,
    /// Empty for a function that is built in.
    pub file: Text<1024>,
    pub first_line: u32,
    /// It counts from 1, and is 0 if the runtime has no columns.
    pub first_column: u32,
    /// The interpreter lacks all or part of the name, so the collector looks for a better one in the source.
    pub has_partial_name: bool,
    pub script: Script,
    /// The addresses of machine code. A function has none.
    pub code: Range<u64>,
    /// What made the machine code, such as `baseline`. A runtime's own stubs are `builtin`.
    pub tier: Text<16>,
}

/// What the collector needs to find the source map of a function's script. All zeros stands for no script.
#[derive(Default)]
pub struct Script {
    /// The length of the source that is running, in UTF-16 units.
    pub length: u32,
    /// The start of its `sourceMappingURL`.
    pub map_url: Text<512>,
    /// Where all of that is in the process, if it is longer and has one byte for each character.
    pub map_url_at: Range<u64>,
}

impl Function {
    pub fn clear(&mut self) {
        self.name.truncate(0);
        self.file.truncate(0);
        self.first_line = 0;
        self.first_column = 0;
        self.has_partial_name = false;
        self.script.length = 0;
        self.script.map_url.truncate(0);
        self.script.map_url_at = 0..0;
        self.code = 0..0;
        self.tier.truncate(0);
    }
}
