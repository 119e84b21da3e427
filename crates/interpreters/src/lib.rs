//! The readers of interpreters, whose frames are not on the native stack. Each has a folder, and a row in the list of
//! `tickscope-guests`.
//!
//! Internal to Tickscope, with no stable API. A signal handler may call everything here.

#![no_std]
#![forbid(unsafe_code)]
#![cfg_attr(
    not(test),
    deny(
        clippy::arithmetic_side_effects,
        clippy::expect_used,
        clippy::indexing_slicing,
        clippy::panic,
        clippy::unwrap_used
    )
)]

mod lua;
mod luajit;
mod perl;
mod php;
mod python;
mod ruby;

pub use lua::{Lua, LuaDefinition};
pub use luajit::LuaJit;
pub use perl::Perl;
pub use php::Php;
pub use python::Python;
pub use ruby::Ruby;
