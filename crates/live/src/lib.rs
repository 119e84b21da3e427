//! The profiles of a program that is still running: routes, a server for them, and pushing to Pyroscope.
//!
//! Internal to Tickscope, with no stable API. `tickscope record` and the library each give it a [`Host`].

#![forbid(unsafe_code)]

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
pub use self::threads::{Latch, OwnWork, lock, on_own_thread};
