//! This crate gives out the profiles of a program that is still running. It has routes, a server for them, and pushing
//! to Pyroscope.
//!
//! Internal to Tickscope, with no stable API. `tickscope record` and the library each give it a [`Host`].

#![forbid(unsafe_code)]
#![cfg_attr(not(any(feature = "serve", feature = "push")), allow(dead_code, reason = "only they use it"))]

#[cfg(feature = "push")]
pub mod agent;
mod error;
#[cfg(feature = "serve")]
pub mod http;
mod program;
#[cfg(feature = "push")]
pub mod push;
#[cfg(feature = "serve")]
pub mod routes;
pub mod secret;
mod threads;

pub use self::program::{Host, Isolate, Program, Status};
pub use self::threads::OwnWork;
