//! The operations on files that differ between Unix and other systems.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(not(unix), path = "other.rs")]
mod os;
mod types;

pub use os::{
    create_like, create_private, facts, free_start, limit_readers, make_private, open_without_waiting,
    path_from_bytes, read_at, this_boot, this_user,
};

pub use types::{Facts, Links};
