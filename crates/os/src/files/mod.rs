//! What differs between operating systems about files.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(not(unix), path = "other.rs")]
mod os;

pub use os::{
    create_like, create_private, facts, limit_readers, make_private, open_without_waiting, path_from_bytes,
    read_at, this_boot, this_user,
};

/// Where the system does not say, every file has one link, is the user's own, and is no program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Facts {
    /// It differs between two files, as far as can be told.
    pub identity: [u64; 2],
    pub links: u64,
    pub owner: u32,
    pub is_program: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Links {
    Follow,
    Refuse,
}
