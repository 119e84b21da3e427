//! A stack unwinder that takes no lock and allocates nothing.
//!
//! It chooses frame by frame: a module's tables where there are some, one checked frame-pointer step where
//! there are none. It touches the outside only through [`Memory`], [`Modules`] and [`Guest`].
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
mod eh_frame;
mod eh_index;
mod evaluate;
mod process_memory;
mod registers;
mod rule;
mod simulated;
mod tables;
mod trail;
mod walk;

// Nothing is walked on any other architecture, so either will do there.
#[cfg_attr(target_arch = "aarch64", path = "aarch64/mod.rs")]
#[cfg_attr(not(target_arch = "aarch64"), path = "x86_64/mod.rs")]
pub mod arch;

pub use cache::RuleCache;
pub use eh_frame::{EhTables, eh_frame_address};
pub use process_memory::ProcessMemory;
pub use registers::Registers;
pub use simulated::{SimulatedCpu, walk_simulated};
pub use tables::{TableSource, Tables};
pub use trail::Trail;
pub use walk::{Unwinder, Walk};

/// The memory of the thread being walked. No address, however wild, may fault.
pub trait Memory {
    fn read(&mut self, address: u64) -> Option<u64>;

    /// The same, if the word is at hand and needs no system call.
    fn read_directly(&self, address: u64) -> Option<u64>;

    /// The eight bytes at an instruction, or as many as can be read.
    fn read_code(&mut self, pc: u64) -> Option<u64>;

    /// Says that the addresses to come follow from a guess. That holds for the rest of the walk.
    fn distrust(&mut self) {}

    /// [`Trust::Guessed`] once [`Self::distrust`] has been called.
    fn trust(&self) -> Trust {
        Trust::Guessed
    }

    /// Whether a frame pointer could point here, given that the stack pointer is at `sp`.
    fn could_be_frame(&self, sp: u64, address: u64) -> bool;

    /// Whether no frame can lie above `sp`.
    fn is_stack_top(&self, sp: u64) -> bool;

    /// A register that is the same in every frame, by its DWARF number.
    fn fixed_register(&self, _number: u16) -> Option<u64> {
        None
    }

    /// A return address without the signature that the processor may have put in its upper bits.
    #[inline]
    fn unsigned(&self, return_address: u64) -> u64 {
        return_address
    }
}

/// What a language runtime adds to a walk.
pub trait Guest {
    /// Goes back to the interpreter's innermost frame.
    fn rewind(&mut self);

    /// Where the next interpreter frame belongs on the native stack, or `u64::MAX` if there is none left.
    fn next_position(&self) -> u64;

    /// Takes that frame.
    fn take(&mut self) -> tickscope_wire::event::Frame;

    /// False while generated code's frames must not be read.
    fn is_walkable(&self) -> bool;

    /// Whether generated code has no frame at this instruction.
    fn is_frameless(&self, pc: u64) -> bool;

    /// Whether generated code may be CPython's trampolines, which in some builds keep no frame pointer.
    fn has_trampolines(&self) -> bool;

    /// The words to pass on as hints, for a frame that is walked by its frame pointer alone.
    fn hints(&self, pc: u64, fp: u64, is_leaf: bool) -> [Option<Hint>; 2];
}

/// Where a word is that only a collector can make sense of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hint {
    At(u64),
    /// Where the return address would be, if the code had no frame.
    WayBack,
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
pub trait Modules {
    type Tables: Tables;

    fn find(&mut self, address: u64, trust: Trust) -> Option<Module>;

    /// Of the module that was found last. Few walks need them.
    fn tables(&self, module: &Module) -> Option<Self::Tables>;
}

#[derive(Clone, Copy)]
pub struct Module {
    pub start: u64,
    pub end: u64,
    /// Stands for this code at this address in the [`RuleCache`]. Zero keeps it out of the cache, and the
    /// largest is not for modules.
    pub cache_id: u16,
}

impl Module {
    #[inline]
    pub fn contains(&self, address: u64) -> bool {
        self.start <= address && address < self.end
    }
}
