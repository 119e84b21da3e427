//! What the collector needs of the operating system: files, and a process's memory, mappings, threads and perf events.
//!
//! Internal to Tickscope, with no stable API. None of this is for signal handlers.
//!
//! The platform is chosen here. `linux/` and `windows/` have a file for each subject, under the same names, and
//! `unsupported.rs` is the shortest list of what a port has to provide. Only Linux exports what `tickscope record` needs.

pub mod background;
pub mod files;
pub mod kernel;
pub mod mappings;
mod origin;
pub mod process;
pub mod resident;

pub use origin::origin_id;

// These are the probe's conditions.
cfg_if::cfg_if! {
    if #[cfg(all(
        target_os = "linux",
        any(target_env = "gnu", target_env = "musl"),
        target_pointer_width = "64",
        target_endian = "little",
        any(target_arch = "x86_64", target_arch = "aarch64")
    ))] {
        mod linux;
        pub use linux::*;
    } else if #[cfg(all(windows, target_arch = "x86_64"))] {
        mod absent;
        mod windows;
        pub use windows::*;
    } else {
        mod absent;
        mod unsupported;
        pub use unsupported::*;
    }
}
