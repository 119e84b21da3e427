//! The list of runtimes that can be read.

use tickscope_interpreters::{Lua, LuaJit, Perl, Php, Python, Ruby};
use tickscope_reader::Reader;
use tickscope_vms::{Go, HotSpot, V8};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Python = 1,
    Ruby = 2,
    Php = 3,
    Perl = 4,
    LuaJit = 5,
    Lua = 6,
    V8 = 7,
    HotSpot = 8,
    Go = 9,
}

impl Language {
    /// LuaJIT comes before Lua, because it exports Lua's names too.
    pub const ALL: [Self; 9] = [
        Self::Python,
        Self::Ruby,
        Self::Php,
        Self::Perl,
        Self::LuaJit,
        Self::Lua,
        Self::V8,
        Self::HotSpot,
        Self::Go,
    ];

    pub fn from_number(number: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|&language| language as u8 == number)
    }

    /// The interpreter's name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Python => "CPython",
            Self::Ruby => "Ruby",
            Self::Php => "PHP",
            Self::Perl => "Perl",
            Self::LuaJit => "LuaJIT",
            Self::Lua => "Lua",
            Self::V8 => "V8",
            Self::HotSpot => "HotSpot",
            Self::Go => "Go",
        }
    }

    pub fn reader(self) -> &'static dyn Reader {
        match self {
            Self::Python => &Python,
            Self::Ruby => &Ruby,
            Self::Php => &Php,
            Self::Perl => &Perl,
            Self::LuaJit => &LuaJit,
            Self::Lua => &Lua,
            Self::V8 => &V8,
            Self::HotSpot => &HotSpot,
            Self::Go => &Go,
        }
    }
}
