//! Finding modules during a walk, and announcing each to the collector the first time.

use core::sync::atomic::Ordering::{Acquire, Relaxed};

use tickscope_unwind::{
    EhTables, Evaluated, FrameRegisters, Memory, Module, Modules, Processor, Rule, Trust,
};

use super::identity::identify;
use super::image::Image;
use super::loader::{self, Lookup};
use super::table::{self, KnownModule};
use crate::announce::ModuleAnnouncer;
use crate::generated;
use crate::os::memory::{Reader, kernel_copies};

/// The modules, as one walk sees them.
pub(crate) struct ModuleFinder<'a> {
    pub announcer: ModuleAnnouncer<'a>,
    /// Where the thread will go on after the walk. The program cannot unload the library there without crashing by
    /// itself, so that one is read the fast way.
    interrupted_pc: u64,
    /// The libraries that this walk met last. Stacks pass back and forth between a few.
    recent: [Option<(Module, EhTables<Reader>)>; 3],
    has_met_late_library: bool,
}

impl<'a> ModuleFinder<'a> {
    #[inline]
    pub fn new(announcer: ModuleAnnouncer<'a>, interrupted_pc: u64) -> Self {
        Self { announcer, interrupted_pc, recent: [const { None }; 3], has_met_late_library: false }
    }

    #[inline]
    fn permanent(&mut self, address: u64) -> Option<Module> {
        let (module, extent) =
            table::PERMANENT_EXTENTS.iter().zip(1..=u16::MAX).find_map(|(extent, cache_id)| {
                let module =
                    Module { end: extent.end.load(Acquire), start: extent.start.load(Relaxed), cache_id };
                module.contains(address).then_some((module, extent))
            })?;
        let sink_serial = self.announcer.sink_serial.into();
        if self.announcer.lane.is_some() && extent.announced_to.load(Relaxed) != sink_serial {
            self.announce_permanent(&module)?;
            extent.announced_to.store(sink_serial, Relaxed);
        }
        Some(module)
    }

    #[cold]
    fn announce_permanent(&mut self, module: &Module) -> Option<()> {
        let known = table::permanent(module.cache_id)?;
        // SAFETY: the module is never unloaded, and `identity` is the address of its path.
        self.announce(&known.image, known.identity, 0, &unsafe { Reader::in_place() })
    }

    /// The library that holds `address`, from among those that this walk has met if it can.
    #[inline(never)]
    fn library(&mut self, address: u64, trust: Trust) -> Option<Module> {
        if let Some(&(module, _)) = self.recent.iter().flatten().find(|(module, _)| module.contains(address))
        {
            return Some(module);
        }
        let (KnownModule { image, cache_id, .. }, reader) = self.unloadable(address, trust)?;
        let module = Module { start: image.start, end: image.end, cache_id };
        self.recent.rotate_right(1);
        self.recent[0] = Some((module, image.tables(reader)));
        Some(module)
    }

    /// Returns the library that holds `address`, and how it may be read.
    fn unloadable(&mut self, address: u64, trust: Trust) -> Option<(KnownModule, Reader)> {
        // Asked first: if no unload is under way now, the lookup below cannot be that of a library already unmapped.
        let is_on_stack = trust == Trust::Certain && !loader::may_be_unloading();
        let lookup = loader::locate(address)?;
        let base = lookup.extent().start;
        let earlier = table::find(base);
        let is_from_start = earlier.map_or_else(|| table::is_from_start(base), |known| known.is_from_start);
        self.has_met_late_library |= !is_from_start;
        // The list of an older glibc can be out of date, so it is relied on only where there is no other way.
        let is_leaf = loader::is_live() && lookup.extent().contains(&self.interrupted_pc);
        let stays = is_from_start || (is_on_stack && (is_leaf || !kernel_copies()));
        // SAFETY: the library is never unloaded, or this thread is running it. Only where the kernel will not copy do we
        // rely on the program to keep a library that has a frame on the stack.
        let reader = if stays { unsafe { Reader::in_place() } } else { Reader::BY_KERNEL };
        let can_be_read = stays || kernel_copies();
        let same = earlier.filter(|known| {
            is_from_start || !can_be_read || Some(known.identity) == identify(&known.image, lookup, &reader)
        });
        let ModuleAnnouncer { lane, sink_serial, .. } = &self.announcer;
        let known = match same {
            Some(known) if known.announced_to == *sink_serial || lane.is_none() => known,
            _ => self.register(same, lookup, is_from_start, &reader)?,
        };
        self.announcer.valid_ns = self.announcer.valid_ns.map(|valid| valid.max(known.since_ns));
        (known.image.start..known.image.end).contains(&address).then_some((known, reader))
    }

    /// Reads a library's headers, announces it and remembers it. `same` is its earlier record, if it had one.
    #[cold]
    fn register(
        &mut self,
        same: Option<KnownModule>,
        lookup: Lookup,
        is_from_start: bool,
        reader: &Reader,
    ) -> Option<KnownModule> {
        let located = lookup.read(reader)?;
        let image = Image::at(located.base, located.bias, reader).filter(|image| image.end <= located.end)?;
        let known = KnownModule {
            base: located.base,
            identity: identify(&image, lookup, reader)?,
            cache_id: same.map_or_else(table::new_cache_id, |known| known.cache_id),
            is_from_start,
            announced_to: self.announcer.sink_serial,
            since_ns: self.announcer.began_ns,
            image,
        };
        self.announce(&image, located.name, known.since_ns, reader)?;
        table::insert(&known);
        Some(known)
    }

    #[cold]
    fn announce(&mut self, image: &Image, path: u64, time_ns: u64, reader: &Reader) -> Option<()> {
        if self.announcer.lane.is_none() {
            return Some(());
        }
        image.with_load(path, time_ns, reader, |load| self.announcer.write(load))?
    }
}

impl Modules for ModuleFinder<'_> {
    type Tables = EhTables<Reader>;

    #[inline]
    fn find(&mut self, address: u64, trust: Trust) -> Option<Module> {
        self.permanent(address).or_else(|| self.library(address, trust))
    }

    fn have_all_stayed(&self) -> bool {
        !self.has_met_late_library
    }

    fn tables(&self, module: &Module) -> Option<EhTables<Reader>> {
        if let Some(known) = table::permanent(module.cache_id) {
            // SAFETY: the module is never unloaded.
            return Some(known.image.tables(unsafe { Reader::in_place() }));
        }
        let (_, tables) = self.recent.iter().flatten().find(|(other, _)| other.start == module.start)?;
        Some(tables.clone())
    }

    fn debug_frame_rule(&self, module: &Module, address: u64) -> Option<Rule> {
        let key = || {
            let library = || {
                table::unloadable().map(|(_, known)| known).find(|known| known.image.start == module.start)
            };
            table::permanent(module.cache_id).or_else(library)?.image.key(&self.tables(module)?.source)
        };
        let [code_bytes, offset] = [module.end, address].map(|place| place.wrapping_sub(module.start));
        Rule::from_bits(self.announcer.arena?.rule_lists()?.rule(code_bytes, key, offset)?)
    }

    #[inline]
    fn generated_rule(&mut self, address: u64, is_interrupted: bool) -> Option<Rule> {
        let ModuleAnnouncer { arena, began_ns, valid_ns, .. } = &mut self.announcer;
        (generated::hook()?.rule)(address, is_interrupted, (*arena)?, *began_ns, valid_ns)
    }

    fn evaluate_generated<P: Processor>(
        &self,
        address: u64,
        is_interrupted: bool,
        callee: &FrameRegisters<P>,
        memory: &mut impl Memory,
    ) -> Option<Evaluated<P>> {
        let entry = (generated::hook()?.entry)(address)?;
        entry.evaluate(&Reader::BY_KERNEL, address, is_interrupted, callee, memory)
    }
}
