//! Stands in for `own_sleepers.rs` where the interrupter samples sleeping threads itself, or nothing does.

use std::time::Duration;

use tickscope_wire::{Arena, Settings};

pub enum Sleepers {}

impl Sleepers {
    pub fn start(_: Settings) -> Option<Self> {
        None
    }

    pub fn set_threads(&mut self, _: &[u32]) {
        match *self {}
    }

    pub fn poll(&mut self, _: bool) -> Arena<'_> {
        match *self {}
    }

    pub fn wait(&self) -> Duration {
        match *self {}
    }
}
