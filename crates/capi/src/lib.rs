//! Tickscope as a C library: a thin shell round the Rust crate. include/tickscope.h is generated from this.

#![allow(non_camel_case_types, reason = "the names are the header's")]
#![allow(clippy::missing_safety_doc, reason = "every pointer is null, or valid as the header describes it")]

// The header has them in this order.
mod arguments;
mod handles;
mod heap_list;
mod status;

pub mod session;

pub mod profile;

pub mod tags;

pub mod code;

pub mod observers;

pub mod interpreter;

pub mod heap;

pub mod sampler;

pub mod live;
