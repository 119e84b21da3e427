//! Turns names and quantities into text that is safe to show.
//!
//! Internal to Tickscope, with no stable API.

#![forbid(unsafe_code)]

mod escape;
mod quantity;
mod spelling;

pub use self::escape::{inert, is_active, markup, say};
pub use self::quantity::{count, counted, duration, parse_size, percent, share, size};
pub use self::spelling::{address, file_name, hex, reason};
