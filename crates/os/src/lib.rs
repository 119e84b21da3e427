//! What the collector needs of the operating system: files, and a process's memory, mappings, threads and perf events.
//!
//! Internal to Tickscope, with no stable API.

pub mod files;
pub mod mappings;
pub mod process;

pub use tickscope_probe::host::*;

/// Differs for every user, machine and boot. Zero if it cannot be told.
pub fn this_maker() -> u64 {
    let known = files::this_boot().zip(files::this_user());
    known.map_or(0, |(boot, user)| tickscope_wire::fingerprint(&[&boot[..], &user.to_le_bytes()].concat()))
}
