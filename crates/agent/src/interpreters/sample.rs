//! Taking one sample in a process that has an interpreter.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use tickscope_guests::{Capture, Interpreter, Output, Prefetching, Refusal};
use tickscope_probe::interpreters::{LaneSample, NativeWalk};
use tickscope_unwind::Walk;
use tickscope_wire::interpreters::Offers;
use tickscope_wire::ring::{Ring, Writer};
use tickscope_wire::{Arena, event};

use super::jvm;
use super::lanes::{self, LaneMemory};
use super::memory::{self, CheckedMemory};
use super::start::{self, FOUND, Interpreters};
use super::thread::OwnThread;

pub fn is_needed(arena: Arena<'_>) -> bool {
    FOUND.get().is_some()
        || jvm::FOUND.get().is_some()
        || arena.offers().is_some_and(|offers| offers.generation() != 0)
}

/// # Safety
///
/// The caller is the sampled thread, holds the lane, and has all signals blocked.
pub unsafe fn walk(sample: LaneSample<'_>, walk_native: &mut NativeWalk<'_>) -> Option<Walk> {
    let LaneSample { lane, arena, ring, writer, thread: key, tags, registers, frames } = sample;
    let depth = frames.len();
    let offers = arena.offers()?;
    // SAFETY: passed on to the caller.
    let Some(LaneMemory { workspace, blocks, announced, known, native, raw, placed }) =
        (unsafe { lanes::memory(lane, depth) })
    else {
        announce_lack_of_memory(offers, writer, ring);
        return Some(walk_native(None, writer, frames));
    };
    let is_readable = memory::is_readable();
    let present = Some((offers.generation(), is_readable, jvm::FOUND.get().is_some()));
    if known.made_for != present {
        known.list = list_interpreters(offers, (!is_readable).then_some(Refusal::Sandboxed));
        known.made_for = present;
        announced.forget_definitions();
        workspace.clear();
    }

    let thread = OwnThread { memory: Prefetching::new(CheckedMemory::default(), blocks), registers };
    let mut capture = Capture::new(&known.list, &thread, workspace, native, raw, placed);
    let walked = walk_native(Some(&mut capture), writer, frames);
    let mut output = Output { ring, writer, announced, depth, start_folder: start::folder() };
    let walked = capture.finish(walked, frames, &mut output)?;
    output.describe_thread(key, &mut capture, tags)?;
    Some(walked)
}

/// Says once in a process that its interpreters go unread.
#[cold]
fn announce_lack_of_memory(offers: Offers<'_>, writer: &mut Writer, ring: Ring<'_>) {
    static HAS_ANNOUNCED: AtomicBool = AtomicBool::new(false);
    if !HAS_ANNOUNCED.swap(true, Relaxed) {
        for interpreter in list_interpreters(offers, Some(Refusal::NoMemory)).iter().flatten() {
            event::Interpreter(&interpreter.to_words()).write(writer, ring);
        }
    }
}

/// Those that were found at the start, a JVM, and then those that the collector offers. A `refusal` goes for them all.
#[cold]
fn list_interpreters(offers: Offers<'_>, refusal: Option<Refusal>) -> Interpreters {
    let mut list = FOUND.get().cloned().unwrap_or_default();
    let offers = offers.slots().filter_map(|words| Interpreter::from_words(&words));
    for offered in jvm::FOUND.get().cloned().into_iter().chain(offers) {
        let is_same = |known: &Interpreter| {
            known.language == offered.language && known.code.contains(&offered.code.start)
        };
        if !list.iter().flatten().any(is_same)
            && let Some(free) = list.iter_mut().find(|slot| slot.is_none())
        {
            *free = Some(offered);
        }
    }
    for interpreter in list.iter_mut().flatten() {
        if let Some(refusal) = refusal
            && interpreter.layout.is_ok()
        {
            interpreter.layout = Err(refusal);
        }
    }
    list
}
