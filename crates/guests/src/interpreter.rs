//! One copy of an interpreter in one process, as detection found it.

use core::ops::Range;

use tickscope_reader::{Binary, Detection, Refusal, Version, Words};
use tickscope_wire::interpreters::InterpreterWords;

use crate::readers::Language;

/// The words before the layout's: the language and any refusal, the version, and the two ends of the code.
const HEADER_WORDS: usize = 4;

const _: () = assert!(size_of::<InterpreterWords>() == HEADER_WORDS * 8 + size_of::<Words>());

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interpreter {
    pub language: Language,
    pub version: Version,
    /// The code of the module that holds it.
    pub code: Range<u64>,
    pub layout: Result<Words, Refusal>,
}

impl Interpreter {
    /// The interpreters in a binary, of which a host program can have several. `looks_for_stripped` allows a slow search.
    pub fn detect(binary: &dyn Binary, looks_for_stripped: bool, mut found: impl FnMut(Self)) {
        let mut has_luajit = false;
        for language in Language::ALL {
            if language == Language::Lua && has_luajit {
                continue;
            }
            let mut detection = language.reader().detect(binary);
            if detection.is_none() && looks_for_stripped {
                detection = language.reader().detect_stripped_unless_ours(binary);
            }
            if let Some(Detection { version, layout }) = detection {
                has_luajit |= language == Language::LuaJit;
                found(Self { language, version, code: binary.code(), layout });
            }
        }
    }

    pub fn to_words(&self) -> InterpreterWords {
        let Version { major, minor, patch } = self.version;
        let header: [u64; HEADER_WORDS] = [
            self.language as u64 | self.layout.err().map_or(0, |refusal| refusal as u64) << 8,
            u64::from(major) << 48 | u64::from(minor) << 32 | u64::from(patch),
            self.code.start,
            self.code.end,
        ];
        let mut words = header.into_iter().chain(self.layout.into_iter().flatten());
        core::array::from_fn(|_| words.next().unwrap_or(0))
    }

    pub fn from_words(words: &InterpreterWords) -> Option<Self> {
        let (&[kind, version, start, end], layout) = words.split_first_chunk()?;
        let layout = match kind >> 8 {
            0 => Ok(*layout.first_chunk()?),
            number => Err(Refusal::ALL.into_iter().find(|&refusal| refusal as u64 == number)?),
        };
        Some(Self {
            language: Language::from_number(kind as u8)?,
            version: Version::new((version >> 48) as u16, (version >> 32) as u16, version as u32),
            code: start..end,
            layout,
        })
    }
}
