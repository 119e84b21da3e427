//! Unmodified interpreters, whose frames are read at each sample.
//!
//! The tests run on the system's own interpreters, or on those that `TEST_INTERPRETERS` lists. `.ci/interpreters` installs
//! other versions, and sets that variable.

pub mod checks;
mod go;
mod java;
mod lua;
mod luajit;
mod node;
mod perl;
mod php;
mod python;
mod ruby;
