//! Reading Perl's values: code (CV), globs (GV), stashes (HV) and their names (HEK).

use tickscope_reader::{Fields, Target, Text, Thread};

use super::offsets::{Offsets, PerlLayout};

const TYPE_GLOB: u8 = 9;
const TYPE_HASH: u8 = 12;
const TYPE_CODE: u8 = 13;
const TYPE_FORMAT: u8 = 14;
const IS_MORTAL: u32 = 0x8_0000;

/// The memory of a process, with what is known of its Perl.
pub struct Heap<'a> {
    pub memory: &'a dyn Thread,
    pub layout: PerlLayout,
    pub offsets: &'static Offsets,
}

/// The field at `offset` in a copy of a structure.
#[inline]
pub fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

#[inline]
pub fn word(bytes: &[u8], offset: usize) -> Option<u64> {
    field(bytes, offset).map(u64::from_le_bytes)
}

/// The body of a CV: a sub, a format, an eval or the main program.
#[derive(Clone, Copy)]
pub struct Code {
    pub stash: u64,
    /// Its tree of ops. An eval and the main program keep theirs in the interpreter.
    pub root: u64,
    /// Its glob, or else its name if it has [`Code::NAMED`].
    pub glob_or_name: u64,
    pub file: u64,
    /// The count of statements and scopes that had been compiled before it. Closures share their prototype's.
    pub sequence: u32,
    pub flags: u32,
    /// How many calls of it are under way.
    pub depth: i32,
    /// It will be freed at the end of the statement. An eval's CV becomes so when the eval ends.
    pub is_mortal: bool,
}

impl Code {
    pub const XSUB: u32 = 0x8;
    pub const CLONED: u32 = 0x40;
    pub const ANON: u32 = 0x80;
    /// It runs once: the main program, an eval, or a block such as `BEGIN`.
    pub const UNIQUE: u32 = 0x100;
    /// It is being compiled, and has some ops already.
    pub const SLABBED: u32 = 0x800;
    pub const NAMED: u32 = 0x8000;
    pub const LEXICAL: u32 = 0x1_0000;

    pub fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }
}

impl<'a> Heap<'a> {
    pub fn new(target: &Target<'a>) -> Option<Self> {
        Some(Self { memory: target.thread, layout: target.layout(), offsets: Offsets::of(target.version)? })
    }

    /// The body of a value, and its flags, whose low byte is its type.
    #[inline]
    fn head(&self, value: u64) -> Option<(u64, u32)> {
        // A null pointer is common here, and a read that fails is slow.
        if value == 0 {
            return None;
        }
        let head: [u8; 16] = self.memory.bytes_at(value, 0)?;
        Some((word(&head, 0)?, u32::from_le_bytes(field(&head, 12)?)))
    }

    pub fn code(&self, value: u64) -> Option<Code> {
        let (body, flags) = self.head(value)?;
        if !matches!(flags as u8, TYPE_CODE | TYPE_FORMAT) {
            return None;
        }
        let body: [u8; 0x64] = self.memory.bytes_at(body, 0)?;
        Some(Code {
            stash: word(&body, 0x20)?,
            root: word(&body, 0x30)?,
            glob_or_name: word(&body, 0x38)?,
            file: word(&body, 0x40)?,
            sequence: u32::from_le_bytes(field(&body, 0x58)?),
            flags: u32::from_le_bytes(field(&body, 0x5c)?),
            depth: i32::from_le_bytes(field(&body, 0x60)?),
            is_mortal: flags & IS_MORTAL != 0,
        })
    }

    /// A glob's name and stash.
    pub fn glob(&self, value: u64) -> Option<(u64, u64)> {
        let (body, flags) = self.head(value)?;
        if flags as u8 != TYPE_GLOB {
            return None;
        }
        Some((self.memory.pointer_at(body, 0x20)?, self.memory.u64_at(body, 0x28)?))
    }

    /// The name of a package. One that has been deleted may have none.
    pub fn stash_name(&self, stash: u64) -> Option<u64> {
        const HAS_AUX: u32 = 0x0200_0000;
        let (body, flags) = self.head(stash)?;
        if flags as u8 != TYPE_HASH || flags & HAS_AUX == 0 {
            return None;
        }
        let aux = if self.offsets.has_aux_in_body {
            body.checked_add(0x20)?
        } else {
            let buckets = self.memory.u64_at(body, 0x18)?.checked_add(1)?;
            self.memory.pointer_at(stash, 0x10)?.checked_add(buckets.checked_mul(8)?)?
        };
        let name = self.memory.pointer_at(aux, 0)?;
        let has_several_names = self.memory.u32_at(aux, 0x1c)? != 0;
        if has_several_names { self.memory.pointer_at(name, 0) } else { Some(name) }
    }

    /// Where the bytes of a name are, and how many.
    pub fn name_bytes(&self, name: u64) -> Option<(u64, u64)> {
        Some((name.checked_add(8)?, self.memory.u32_at(name, 4)?.into()))
    }

    /// Appends a name. Perl keeps it in Latin-1 if it can, even if the source had it in UTF-8.
    pub fn push_name(&self, name: u64, text: &mut Text<256>) -> Option<()> {
        const IS_UTF8: u8 = 1;
        let (address, length) = self.name_bytes(name)?;
        // The flags follow the terminating zero.
        if self.memory.u8_at(address, length.checked_add(1)?)? & IS_UTF8 != 0 {
            return text.push_from(self.memory, address, length);
        }
        let mut latin1 = Text::<256>::default();
        latin1.push_from(self.memory, address, length)?;
        for &byte in latin1.as_bytes() {
            text.push(char::from(byte).encode_utf8(&mut [0; 2]).as_bytes());
        }
        Some(())
    }
}
