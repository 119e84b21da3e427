//! Decodes the tables that describe a Go program's code, which Go calls the pclntab. Stripping leaves them in place,
//! because the runtime needs them. The signal handler unwinds by them, and the collector takes names and lines from them.
//!
//! Each executable or library has one *module data* among its variables, which [`Module::find`] looks for. That points to
//! the [`Tables`], which give the [`Function`] at an address. A function has several lists of [`Runs`], each with a value
//! for every instruction: the size of the frame, the file, the line, and the call that was inlined there.
//!
//! This is the format of Go 1.18 and later on 64-bit processors, from `symtab.go`, `symtabinl.go` and `runtime2.go` in
//! Go's `src/runtime/`. Any byte may be wrong, so every loop has a bound.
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

mod function;
mod memory;
mod module;
mod runs;
mod tables;

pub use function::{Function, InlinedCall, Property};
pub use module::{MODULE_DATA_BYTES, Module, Release};
pub use runs::Runs;
pub use tables::Tables;
