//! Finding the module that holds an address, and announcing it to the collector the first time.
//!
//! Every way of asking the loader takes a lock. So it tells us of each load and unload, and walks read our own list.
//! Nothing in the list is trusted to be still mapped.

use core::ffi::c_void;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Mutex, PoisonError};

use tickscope_unwind::{Module, Modules, PeTables, RuleCache, Trust};
use tickscope_wire::event::{Load, MAX_PATH, Unload};

use windows_sys::Win32::Foundation::UNICODE_STRING;

use super::image::Image;
use super::memory::copy_exactly;
use super::{ntdll, sys};
use crate::announce::ModuleAnnouncer;
use crate::seq_cell::SeqCell;
use crate::sink;

pub(crate) static RULES: RuleCache = RuleCache::new();

struct Slot {
    listed: SeqCell<6>,
    /// The serial of the module that was last announced, above that of the sink that was told.
    announced: AtomicU64,
    /// The start of an announced module that is gone, and when it went.
    unloaded: [AtomicU64; 2],
}

static SLOTS: [Slot; 2048] = [const {
    Slot { listed: SeqCell::new(), announced: AtomicU64::new(0), unloaded: [const { AtomicU64::new(0) }; 2] }
}; 2048];
static SLOTS_USED: AtomicUsize = AtomicUsize::new(0);
/// How many modules have been listed. Only those who change the list take it.
static SERIALS: Mutex<u32> = Mutex::new(0);
/// The address of the function at the root of every thread's stack.
static THREAD_START: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy)]
struct ListedModule {
    start: u64,
    end: u64,
    /// Where the loader's own copy of the path is, in UTF-16.
    path: u64,
    path_bytes: usize,
    serial: u32,
    loaded_ns: u64,
}

impl ListedModule {
    fn in_slot(slot: &Slot) -> Option<Self> {
        let [start, end, path, path_bytes, serial, loaded_ns] = slot.listed.load()?;
        (start != 0).then_some(Self {
            start,
            end,
            path,
            path_bytes: path_bytes as usize,
            serial: serial as u32,
            loaded_ns,
        })
    }

    fn holding(address: u64) -> Option<(&'static Slot, Self)> {
        let below = slots().filter(|slot| slot.listed.peek() <= address);
        below
            .filter_map(|slot| Some((slot, Self::in_slot(slot)?)))
            .find(|(_, listed)| (listed.start..listed.end).contains(&address))
    }

    /// Once the ids have run out, later modules go without the cache.
    fn module(&self) -> Module {
        Module { start: self.start, end: self.end, cache_id: self.serial.try_into().unwrap_or(0) }
    }

    #[cold]
    fn with_load<T>(&self, accept: impl FnOnce(Load<&[u8]>) -> T) -> Option<T> {
        let image = Image::at(self.start)?;
        let (mut wide, mut path) = ([0; MAX_PATH], [0; MAX_PATH]);
        let wide = wide.get_mut(..self.path_bytes).unwrap_or_default();
        copy_exactly(self.path, wide)?;
        Some(accept(Load {
            time_ns: self.loaded_ns,
            start: self.start,
            end: self.end,
            bias: self.start,
            headers: image.fingerprint,
            build_id: image.build_id().as_ref().map_or(&[], |id| id),
            path: sys::to_utf8(wide.as_chunks().0.iter().copied().map(u16::from_le_bytes), &mut path),
        }))
    }
}

fn slots() -> impl Iterator<Item = &'static Slot> {
    SLOTS.iter().take(SLOTS_USED.load(Acquire))
}

/// Takes out whatever lies at these addresses, and with a path lists a module in its place.
fn update_list(start: u64, bytes: u32, path: Option<&UNICODE_STRING>, time_ns: u64) {
    let mut serials = SERIALS.lock().unwrap_or_else(PoisonError::into_inner);
    let end = start.saturating_add(bytes.into());
    for slot in slots() {
        let Some(old) = ListedModule::in_slot(slot).filter(|old| old.start < end && start < old.end) else {
            continue;
        };
        slot.listed.store([0; _]);
        if slot.announced.swap(0, Relaxed) != 0 {
            let [start, time] = &slot.unloaded;
            time.store(time_ns, Relaxed);
            start.store(old.start, Release);
        }
    }
    if let Some(path) = path
        && let Some((index, slot)) = SLOTS.iter().enumerate().find(|(_, slot)| slot.listed.peek() == 0)
    {
        *serials = serials.saturating_add(1);
        slot.listed.store([start, end, path.Buffer as u64, path.Length.into(), (*serials).into(), time_ns]);
        SLOTS_USED.fetch_max(index.wrapping_add(1), Release);
    }
}

/// Lists the modules, and has the loader tell us of changes. Call it once, when this module can no longer be unloaded.
pub fn learn() {
    unsafe extern "system" fn on_change(reason: u32, module: *const ntdll::Notification, _: *mut c_void) {
        const LOADED: u32 = 1;
        // SAFETY: the loader gives a valid notice.
        unsafe {
            let path = if reason == LOADED { (*module).path.as_ref() } else { None };
            update_list((*module).base, (*module).bytes, path, sys::now_ns());
        };
    }
    unsafe extern "system" fn on_present(module: *const ntdll::LoadedModule, _: *mut c_void, _: *mut u8) {
        // SAFETY: the loader gives a valid entry.
        unsafe { update_list((*module).base, (*module).bytes, Some(&(*module).path), 0) };
    }
    THREAD_START.store(ntdll::export(c"ntdll.dll", c"RtlUserThreadStart"), Relaxed);
    // SAFETY: the functions are of the right types, and stay loaded.
    unsafe {
        ntdll::LdrRegisterDllNotification(0, on_change, core::ptr::null_mut(), &mut core::ptr::null_mut());
        ntdll::LdrEnumerateLoadedModules(0, on_present, core::ptr::null_mut());
    }
}

/// The list is always up to date.
pub fn refresh_list() {}

/// A program's table of functions is its own index.
///
/// # Safety
///
/// Nothing is required here.
pub unsafe fn index_program(_: impl FnOnce(u64) -> Option<(u64, core::ops::Range<u64>, &'static [u8])>) {}

/// Tells the collector of announced libraries that are gone.
pub fn report_unloaded() {
    for [start, time] in slots().map(|slot| &slot.unloaded).filter(|[start, _]| start.load(Relaxed) != 0) {
        let unload = Unload { start: start.swap(0, Acquire), time_ns: time.load(Relaxed) };
        sink::write_event(|writer, ring| unload.write(writer, ring));
    }
}

/// Describes the module that holds `address` now.
pub fn describe(address: u64, accept: impl FnMut(Load<&[u8]>)) {
    if let Some((_, listed)) = ListedModule::holding(address) {
        listed.with_load(accept);
    }
}

/// The modules, as one walk sees them.
pub(crate) struct ModuleFinder<'a> {
    pub announcer: ModuleAnnouncer<'a>,
}

impl<'a> ModuleFinder<'a> {
    pub fn new(announcer: ModuleAnnouncer<'a>, _interrupted_pc: u64) -> Self {
        Self { announcer }
    }
}

impl Modules for ModuleFinder<'_> {
    type Tables = PeTables;

    fn find(&mut self, address: u64, _: Trust) -> Option<Module> {
        let (slot, listed) = ListedModule::holding(address)?;
        let told = u64::from(listed.serial) << 32 | u64::from(self.announcer.sink_serial);
        if self.announcer.lane.is_some() && slot.announced.load(Relaxed) != told {
            listed.with_load(|load| self.announcer.write(load))??;
            slot.announced.store(told, Relaxed);
        }
        Some(listed.module())
    }

    fn tables(&self, module: &Module) -> Option<PeTables> {
        Some(PeTables {
            base: module.start,
            functions: Image::at(module.start)?.functions(),
            root: THREAD_START.load(Relaxed),
        })
    }
}
