//! How a walk finds the executable or library that holds an address, and that module's unwind tables.

use crate::memory::{Memory, Trust};
use crate::processor::Processor;
use crate::registers::FrameRegisters;
use crate::rule::Rule;
use crate::tables::Evaluated;

#[derive(Clone, Copy)]
pub struct Module {
    pub start: u64,
    pub end: u64,
    /// Stands for this code at this address in the [`crate::RuleCache`]. Zero keeps the module out of the cache.
    pub cache_id: u16,
}

impl Module {
    #[inline]
    pub fn contains(&self, address: u64) -> bool {
        self.start <= address && address < self.end
    }
}

/// The executables and libraries of the process.
pub trait Modules {
    /// The format of their tables, which implements [`crate::Tables`].
    type Tables;

    fn find(&mut self, address: u64, trust: Trust) -> Option<Module>;

    /// Whether every module that has been found came with the program, and so is never unloaded.
    fn have_all_stayed(&self) -> bool {
        false
    }

    /// The tables of the module that was found last. Few walks need them, because rules are cached.
    fn tables(&self, module: &Module) -> Option<Self::Tables>;

    /// The rule that the `.debug_frame` of the module that was found last has for an address, if that is known by now.
    fn debug_frame_rule(&self, _: &Module, _address: u64) -> Option<Rule> {
        None
    }

    /// The rule for an address outside all modules, if the program has announced the code there. It comes from a table, or
    /// from [`Processor::look_ahead`].
    fn generated_rule(&mut self, _address: u64, _is_interrupted: bool) -> Option<Rule> {
        None
    }

    /// Does for the table of such code what [`crate::Tables::evaluate`] does for a module's.
    fn evaluate_generated<P: Processor>(
        &self,
        _address: u64,
        _is_interrupted: bool,
        _callee: &FrameRegisters<P>,
        _: &mut impl Memory,
    ) -> Option<Evaluated<P>> {
        None
    }
}

/// Modules that are known before the walk, sorted by address and not overlapping.
pub struct ModuleList<'a, T>(pub &'a [ListedModule<T>]);

pub struct ListedModule<T> {
    pub module: Module,
    pub tables: Option<T>,
}

impl<T> ModuleList<'_, T> {
    fn holding(&self, address: u64) -> Option<&ListedModule<T>> {
        let index = self.0.partition_point(|listed| listed.module.end <= address);
        self.0.get(index).filter(|listed| listed.module.contains(address))
    }
}

impl<T: Clone> Modules for ModuleList<'_, T> {
    type Tables = T;

    fn find(&mut self, address: u64, _: Trust) -> Option<Module> {
        Some(self.holding(address)?.module)
    }

    fn tables(&self, module: &Module) -> Option<T> {
        self.holding(module.start)?.tables.clone()
    }
}
