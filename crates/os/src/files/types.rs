//! The types that every platform's file operations share.

/// A file's metadata. Where the system does not say, every file has one link, is the user's own, and is no program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Facts {
    /// Numbers that differ between any two files, as far as can be told.
    pub identity: [u64; 2],
    pub links: u64,
    pub owner: u32,
    pub is_program: bool,
}

/// What to do if the path to be opened is a symbolic link.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Links {
    Follow,
    Refuse,
}
