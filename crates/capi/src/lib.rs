//! This crate is Tickscope's C library, a thin layer over the Rust crate.
//!
//! include/tickscope.h is generated from these files, so the comments on exported items are the C user's reference.

#![allow(non_camel_case_types, reason = "the names are the header's")]
#![allow(clippy::missing_safety_doc, reason = "every pointer is null, or valid as the header describes it")]

mod arguments;
mod handles;
mod heap_list;
mod status;
mod strings;
mod writer;

// The header lists these modules in this order. The blank lines keep rustfmt from sorting them.
pub mod session;

pub mod profile;

pub mod tags;

pub mod marks;

pub mod code;

pub mod observers;

pub mod interpreter;

pub mod heap;

pub mod sampler;

pub mod live;
