//! The collector's part in reading unmodified interpreters: finding those that the agent cannot, and taking the names
//! that it sends.

mod finder;
mod functions;
mod sources;

pub(super) use self::finder::{Finder, ProcessInterpreters};
pub(super) use self::functions::{LaneFunctions, text_of};
pub(super) use self::sources::Sources;
