//! Finding the module that holds an address, and announcing it to the collector the first time.
//!
//! No hook sees every load and unload. So each walk checks that a library is still the one that was
//! announced, except for the modules that were loaded with the program, which stay for good.
//!
//! A library is read in place only while it cannot be unloaded: it is one of those, or this thread was interrupted
//! in it. Otherwise the kernel copies from it. A caller's library can go, since a thread need not return to it.
//!
//! `finder.rs` is the side that a walk uses. This file goes through the modules from outside the handler.

mod finder;
mod identity;
mod image;
mod library;
mod loader;
mod table;

use core::sync::atomic::Ordering::{Relaxed, Release};

use tickscope_unwind::{Modules, Trust};
use tickscope_wire::event::{Load, MAX_PATH, Unload};

pub(crate) use self::finder::ModuleFinder;
use self::image::{Image, Span};
pub use self::library::{INDIRECT_FUNCTION, Library, exported};
pub(crate) use self::loader::forget_parent;
pub use self::loader::{loads_so_far, lock_may_be_lost, refresh_list};
use self::table::KnownModule;
pub(crate) use self::table::RULES;
pub use self::table::own_pages;
use super::memory::Reader;
use super::sys;
use crate::announce::ModuleAnnouncer;
use crate::mapping::Mapping;
use crate::sink;

/// The tag in a program's dynamic section under which the loader puts the address of its state for debuggers.
const DT_DEBUG: usize = 21;

/// Lists the modules that are never unloaded. `is_first` says that no library has been loaded by `dlopen` yet.
pub(crate) fn learn(is_first: bool) {
    let find_object = exported(c"_dl_find_object").map_or(0, |function| function as usize);
    // The program comes first.
    let debug_state = || Library::find(|program| Some(program.value(DT_DEBUG))).flatten().unwrap_or(0);
    // SAFETY: the function is `_dl_find_object`, and the tag's value is the loader's state.
    unsafe { loader::learn(find_object, debug_state) };
    // SAFETY: `getauxval` has no requirements.
    let [linker, vdso] = [libc::AT_BASE, libc::AT_SYSINFO_EHDR].map(|key| unsafe { libc::getauxval(key) });
    // An address in each permanent module but the program.
    let landmarks = [linker, vdso, libc::dl_iterate_phdr as *const () as u64, learn as *const () as u64];
    let mut slots = table::PERMANENT.iter().zip(&table::PERMANENT_EXTENTS).zip(1..=u16::MAX);
    let mut others = table::FROM_START.iter();
    let (mut is_program, mut is_past_linker) = (true, false);
    loader::for_each(|info| {
        let extent = loader::extent(info);
        let is_program = core::mem::take(&mut is_program);
        // SAFETY: the loader's lock is held, so nothing is unloaded.
        let reader = &unsafe { Reader::in_place() };
        if (is_program || landmarks.iter().any(|landmark| extent.contains(landmark)))
            && let Some(image) =
                Image::from_headers(info.dlpi_phdr as u64, info.dlpi_phnum, info.dlpi_addr, reader)
            && let Some(((slot, permanent), cache_id)) = slots.next()
        {
            let path = if is_program { program_path() } else { None }.unwrap_or(info.dlpi_name as u64);
            KnownModule { base: extent.start, identity: path, cache_id, image, ..KnownModule::default() }
                .store(slot);
            permanent.start.store(image.start, Relaxed);
            permanent.end.store(image.end, Release);
        } else if (is_first || !is_past_linker)
            && let Some(slot) = others.next()
        {
            // `dlopen` adds to the end of the list, so whatever is before the loader itself came with the program.
            slot.store(extent.start, Relaxed);
        }
        is_past_linker |= linker == 0 || extent.contains(&linker);
        true
    });
}

/// How much the thread-locals of all modules take in each thread, without padding.
#[cfg(target_env = "musl")]
pub(crate) fn thread_local_bytes() -> u64 {
    let mut bytes = 0_u64;
    loader::for_each(|info| {
        let locals = loader::program_headers(info).iter().find(|header| header.p_type == libc::PT_TLS);
        bytes = bytes.saturating_add(locals.map_or(0, |locals| locals.p_memsz));
        true
    });
    bytes
}

/// If the program has no index of its unwind tables, asks `tables` for one. Call it before the first walk.
///
/// # Safety
///
/// Given a bias, `tables` returns the fingerprint of a file's program headers, the addresses at which its `.eh_frame`
/// is then loaded, and an index of that.
pub unsafe fn index_program(tables: impl FnOnce(u64) -> Option<(u64, core::ops::Range<u64>, &'static [u8])>) {
    if let Some(slot) = table::PERMANENT.first()
        && let Some(mut program) = KnownModule::load(slot).filter(|program| program.image.index.length == 0)
        && let Some((headers, frames, index)) = tables(program.image.bias)
        // SAFETY: the program is never unloaded.
        && program.image.headers_fingerprint(&unsafe { Reader::in_place() }) == Some(headers)
    {
        program.image.frames = Span { start: frames.start, length: frames.end.saturating_sub(frames.start) };
        program.image.index = Span { start: index.as_ptr() as u64, length: index.len() as u64 };
        program.store(slot);
    }
}

/// The address of the program's path. The loader keeps no name for the program, which by the first sample may have left
/// /proc behind.
fn program_path() -> Option<u64> {
    let page = Mapping::private(MAX_PATH).ok()?;
    let arguments =
        [libc::AT_FDCWD as usize, c"/proc/self/exe".as_ptr() as usize, page.at(0) as usize, MAX_PATH - 1];
    // SAFETY: the page is writable, and its last byte stays zero. `getauxval` has no requirements.
    unsafe {
        match sys::call(libc::SYS_readlinkat, arguments) {
            Ok(_) => Some(page.leak() as u64),
            Err(_) => Some(libc::getauxval(libc::AT_EXECFN)).filter(|&path| path != 0),
        }
    }
}

/// Tells the collector of the program, without waiting for a sample in it. Not for signal handlers.
pub fn announce_program() {
    // SAFETY: `getauxval` has no requirements.
    let (entry, began_ns) = (unsafe { libc::getauxval(libc::AT_ENTRY) }, sys::now_ns());
    let _ = sink::with_lane_masked(0, sink::Room::Any, |lane| {
        let announcer = ModuleAnnouncer {
            lane: Some((&mut lane.state.writer, lane.ring)),
            sink_serial: lane.sink_serial,
            began_ns,
            ..ModuleAnnouncer::default()
        };
        ModuleFinder::new(announcer, 0).find(entry, Trust::Guessed);
    });
}

/// Tells the collector of announced libraries that are gone. Not for signal handlers.
pub fn report_unloaded() {
    // Read first, so that anything loaded in their place is announced with a later time.
    let time_ns = sys::now_ns();
    refresh_list();
    for (slot, known) in table::unloadable() {
        if loader::locate(known.image.start).is_none() {
            table::forget(slot);
            let unload = Unload { time_ns, start: known.image.start };
            sink::write_event(|writer, ring| unload.write(writer, ring));
        }
    }
}

/// Describes the module that holds `address` now. It takes the loader's lock, so it is not for signal handlers.
pub fn describe(address: u64, mut accept: impl FnMut(Load<&[u8]>)) {
    // SAFETY: it is used only while the loader's lock is held, so nothing is unloaded.
    let reader = &unsafe { Reader::in_place() };
    let mut describe = |info: &libc::dl_phdr_info| {
        let image = Image::from_headers(info.dlpi_phdr as u64, info.dlpi_phnum, info.dlpi_addr, reader)?;
        let permanent = table::PERMANENT
            .iter()
            .filter_map(KnownModule::load)
            .find(|known| known.image.start == image.start);
        let path = permanent.map_or(info.dlpi_name as u64, |known| known.identity);
        image.with_load(path, 0, reader, &mut accept)
    };
    loader::for_each(|info| !loader::extent(info).contains(&address) || describe(info).is_none());
}
