//! Writes a profile in other tools' formats, and as the viewer's page.
//!
//! To add a format, declare one new module with a `write` function, as `folded.rs` has, and give it a row in the list
//! in `format.rs`. The command line and the live routes take their choices from that list. The public Rust and C
//! APIs have enums of their own, which change only when a format is added to them too.
//!
//! The formats share `spans`, which lays samples along an axis of time, `activity`, which gives what goes beside
//! them, and `json`, which writes long documents in pieces.
//!
//! Internal to Tickscope, with no stable API.

#![forbid(unsafe_code)]

#[cfg(feature = "json")]
mod activity;
#[cfg(feature = "json")]
mod chrome;
#[cfg(feature = "json")]
mod cpuprofile;
#[cfg(feature = "json")]
mod firefox;
mod flamegraph;
mod folded;
mod format;
#[cfg(feature = "json")]
pub mod html;
#[cfg(feature = "json")]
mod json;
#[cfg(feature = "json")]
mod phases;
pub mod pprof;
#[cfg(feature = "json")]
pub mod profile_json;
#[cfg(feature = "json")]
mod spans;
#[cfg(feature = "json")]
mod speedscope;

pub use self::format::Format;
#[cfg(feature = "json")]
pub use self::json::{List, json, open_json};
