//! The list of interpreters that can be read.

use crate::reader::Reader;
use crate::{lua, luajit, perl, php, python, ruby};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Python = 1,
    Ruby = 2,
    Php = 3,
    Perl = 4,
    LuaJit = 5,
    Lua = 6,
}

impl Language {
    /// LuaJIT comes before Lua, because it exports Lua's names too.
    pub const ALL: [Self; 6] = [Self::Python, Self::Ruby, Self::Php, Self::Perl, Self::LuaJit, Self::Lua];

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
        }
    }

    pub fn reader(self) -> &'static dyn Reader {
        match self {
            Self::Python => &python::Python,
            Self::Ruby => &ruby::Ruby,
            Self::Php => &php::Php,
            Self::Perl => &perl::Perl,
            Self::LuaJit => &luajit::LuaJit,
            Self::Lua => &lua::Lua,
        }
    }
}
