//! Stands in for the library's reader of sleeping threads where the interrupter samples those itself, or nothing does.

use std::time::Duration;

use tickscope_wire::Arena;

pub enum OwnSleepers {}

impl OwnSleepers {
    pub fn new(_: u64, _: u32) -> Option<Self> {
        None
    }

    pub fn set_threads(&mut self, _: &[u32]) {
        match *self {}
    }

    pub fn add_thread(&mut self, _: u32) {
        match *self {}
    }

    pub fn poll(&mut self, _: bool) -> Option<Arena<'_>> {
        match *self {}
    }

    pub fn wait(&self) -> Duration {
        match *self {}
    }
}
