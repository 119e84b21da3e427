//! The writing end of one process's arena, with what its readers keep from one sample to the next.

use std::alloc::{Layout, alloc_zeroed, handle_alloc_error};

use tickscope_guests::{Announced, BlockCache, Workspace};
use tickscope_os::outside::SharedArena;
use tickscope_wire::ring::{Ring, Writer};
use tickscope_wire::{Arena, Counter};

pub struct Lane {
    arena: SharedArena,
    writer: Writer,
}

impl Lane {
    pub fn new(arena: SharedArena) -> Self {
        arena.view().mark_lane_used(0);
        Self { arena, writer: Writer::default() }
    }

    pub fn arena(&self) -> Arena<'_> {
        self.arena.view()
    }

    pub fn parts(&mut self) -> (&mut Writer, Ring<'_>) {
        (&mut self.writer, self.arena.view().ring(0).expect("the layout has one lane"))
    }

    pub fn write(&mut self, event: impl FnOnce(&mut Writer, Ring<'_>) -> Option<()>) -> Option<()> {
        let (writer, ring) = self.parts();
        event(writer, ring)
    }

    pub fn count(&self, counter: Counter, amount: u64) {
        self.arena.view().count(counter, amount);
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.arena.view().close();
    }
}

pub struct ReaderMemory {
    pub workspace: Workspace,
    pub announced: Announced,
    pub blocks: BlockCache,
    /// That of the list of interpreters which the rest belongs to.
    generation: u64,
}

impl ReaderMemory {
    /// That in `slot`, made or cleared for this generation of the list of interpreters.
    pub fn current(slot: &mut Option<Box<Self>>, generation: u64) -> &mut Self {
        let memory = slot.get_or_insert_with(Self::new);
        if std::mem::replace(&mut memory.generation, generation) != generation {
            memory.announced.forget_definitions();
            memory.workspace.clear();
        }
        memory
    }

    /// It takes megabytes, of which few pages are ever touched.
    fn new() -> Box<Self> {
        let layout = Layout::new::<Self>();
        // SAFETY: all zeros is valid for each field, and the memory is allocated as a box's is.
        unsafe {
            let memory = alloc_zeroed(layout);
            if memory.is_null() {
                handle_alloc_error(layout);
            }
            Box::from_raw(memory.cast())
        }
    }
}
