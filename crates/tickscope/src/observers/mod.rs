//! Observers tell others of generated code: perf, gdb, or the runtime's own listener.
//!
//! `event` defines what an observer is told, `running` keeps the list of observers, and `change` notifies them.
//! `log` opens the built-in observers, each of which has a file of its own.

mod change;
mod elf;
mod event;
#[cfg(all(feature = "gdb", target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
mod gdb;
mod jitdump;
mod log;
mod low_level;
mod output;
mod perf_map;
mod ranges;
mod running;

pub(crate) use self::change::{CodeChange, EventKind};
pub use self::event::{CodeEvent, CodeLine, CodeObserver};
pub use self::log::{CodeLog, set_code_log_output};
pub use self::running::Observer;
