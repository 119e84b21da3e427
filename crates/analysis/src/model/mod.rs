//! A [`Profile`] is a recording with its addresses resolved to code, and its samples summed by stack.
//!
//! `code.rs` explains the tables that it is made of, and `build.rs` has the steps that fill them.

mod build;
mod code;
mod command;
mod course;
mod events;
mod expansion;
mod filter;
mod folding;
mod futexes;
mod garbage;
mod idle;
mod inlined_helpers;
mod ledger;
mod name_test;
mod namesakes;
mod plumbing;
mod profile;
mod regions;
mod resident;
mod resolve;
mod roles;
mod row;
mod runtimes;
mod ticks;

pub use self::code::{Call, CodeKind, Function, Location, Node, Region, Site, Ticks};
pub use self::course::{Course, LIFETIME_BOUNDS_NS};
pub use self::events::Event;
pub use self::filter::{Filter, NATIVE_CLASS};
pub use self::idle::LeftOut;
pub use self::ledger::HeapHistory;
pub use self::name_test::NameTest;
pub use self::namesakes::without_line;
pub use self::profile::Profile;
pub use self::resident::{RESIDENT_PARTS, Reading, ResidentHistory};
pub(crate) use self::resolve::Resolver;
pub use self::row::Row;
