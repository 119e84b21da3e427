//! These modules list a function's code, instruction by instruction, with what was sampled at each.
//!
//! `lookup` finds the function. `groups` gathers its regions into versions and counts their samples, and `listings`
//! gives each version its instructions.

mod aarch64;
mod groups;
mod listings;
mod lookup;
mod loops;
mod version;
mod x86_64;

pub use self::lookup::{Candidate, Lookup};
pub use self::version::{Counts, Flow, Instruction, Missing, SourceLine, Syntax, Tally, Version};
