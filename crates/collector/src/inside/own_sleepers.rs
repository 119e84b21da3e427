//! The library's reader of sleeping threads, with the arena that it writes into.

use std::time::Duration;

use tickscope_os::RemoteArena;
use tickscope_os::outside::arena_layout;
use tickscope_outside::OwnSleepers;
use tickscope_wire::{Arena, Settings};

pub struct Sleepers {
    reader: OwnSleepers,
    arena: RemoteArena,
}

impl Sleepers {
    pub fn start(settings: Settings) -> Option<Self> {
        let (reader, file) = OwnSleepers::new(settings.period_ns, settings.depth)?;
        Some(Self { reader, arena: RemoteArena::open(&file, arena_layout())? })
    }

    pub fn set_threads(&mut self, tids: &[u32]) {
        self.reader.set_threads(tids);
    }

    /// Does what is due, or with `is_urgent` writes all that is known. Returns the arena to read.
    pub fn poll(&mut self, is_urgent: bool) -> Arena<'_> {
        self.reader.poll(is_urgent);
        self.arena.view()
    }

    pub fn wait(&self) -> Duration {
        self.reader.wait()
    }
}
