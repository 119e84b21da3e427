//! A stack unwinder that takes no lock and allocates nothing.
//!
//! It chooses frame by frame: `.eh_frame` where there is some, one checked frame-pointer step where
//! there is none. It touches the outside only through [`Memory`] and [`Modules`].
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

mod cache;
mod evaluate;
mod registers;
mod rule;
mod tables;
mod walk;

#[path = "x86_64/mod.rs"]
pub mod arch;

pub use cache::RuleCache;
pub use registers::Registers;
pub use tables::{Segment, Tables};
pub use walk::{Walk, walk};

/// The memory of the thread being walked. No address, however wild, may fault.
pub trait Memory {
    fn read(&mut self, address: u64) -> Option<u64>;

    /// Whether a frame pointer could point here, given that the stack pointer is at `sp`.
    fn could_be_frame(&self, sp: u64, address: u64) -> bool;

    /// Whether no frame can lie above `sp`.
    fn is_stack_top(&self, sp: u64) -> bool;
}

/// How far an address can be believed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    /// The thread is running this code or will return to it, so it cannot be unloaded now.
    Certain,
    /// A guess led here, so the address may be stale or no address at all.
    Guessed,
}

/// The executables and libraries of the process.
pub trait Modules<'a> {
    fn find(&mut self, address: u64, trust: Trust) -> Option<Module<'a>>;
}

#[derive(Clone, Copy)]
pub struct Module<'a> {
    pub start: u64,
    pub end: u64,
    /// Stands for this code at this address in the [`RuleCache`]. Zero keeps it out of the cache.
    pub cache_id: u16,
    pub tables: Option<Tables<'a>>,
}

impl Module<'_> {
    #[inline]
    pub fn contains(&self, address: u64) -> bool {
        self.start <= address && address < self.end
    }
}
