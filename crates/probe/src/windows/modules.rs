//! Finding the module that holds an address, and announcing it to the collector the first time.
//!
//! Every way of asking the loader takes a lock. So it tells us of each load and unload, and walks read our own list.
//! Nothing in the list is trusted to be still mapped.

use core::ffi::c_void;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Mutex, PoisonError};

use tickscope_unwind::arch::PeTables;
use tickscope_unwind::{Module, Modules, RuleCache, Trust};
use tickscope_wire::event::{Load, MAX_PATH, Unload};
use tickscope_wire::ring::{Ring, Writer};
use windows_sys::Win32::Foundation::UNICODE_STRING;

use super::image::Image;
use super::memory::copy_exactly;
use super::{ntdll, sys};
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
static ROOT: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy)]
struct Listed {
    start: u64,
    end: u64,
    /// The address and the length of the loader's own text, in UTF-16.
    path: (u64, usize),
    serial: u32,
    loaded_ns: u64,
}

impl Listed {
    fn in_slot(slot: &Slot) -> Option<Self> {
        let [start, end, path, path_bytes, serial, loaded_ns] = slot.listed.load()?;
        (start != 0).then_some(Self {
            start,
            end,
            path: (path, path_bytes as usize),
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
        let (image, mut wide, mut path) = (Image::at(self.start)?, [0; MAX_PATH], [0; MAX_PATH]);
        let wide = wide.get_mut(..self.path.1).unwrap_or_default();
        copy_exactly(self.path.0, wide)?;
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
fn replace(start: u64, bytes: u32, path: Option<&UNICODE_STRING>, time_ns: u64) {
    let (mut serials, end) =
        (SERIALS.lock().unwrap_or_else(PoisonError::into_inner), start.saturating_add(bytes.into()));
    for (slot, old) in slots()
        .filter_map(|slot| Some((slot, Listed::in_slot(slot)?)))
        .filter(|(_, old)| old.start < end && start < old.end)
    {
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

/// Call it once, when this module can no longer be unloaded.
pub(super) fn learn() {
    unsafe extern "system" fn on_change(reason: u32, module: *const ntdll::Notification, _: *mut c_void) {
        const LOADED: u32 = 1;
        // SAFETY: the loader gives a valid notice.
        unsafe {
            replace(
                (*module).base,
                (*module).bytes,
                (*module).path.as_ref().filter(|_| reason == LOADED),
                sys::now_ns(),
            )
        };
    }
    unsafe extern "system" fn on_present(module: *const ntdll::LoaderEntry, _: *mut c_void, _: *mut u8) {
        // SAFETY: the loader gives a valid entry.
        unsafe { replace((*module).base, (*module).bytes, Some(&(*module).path), 0) };
    }
    ROOT.store(ntdll::export(c"ntdll.dll", c"RtlUserThreadStart"), Relaxed);
    // SAFETY: the functions are of the right types, and stay loaded.
    unsafe {
        ntdll::LdrRegisterDllNotification(0, on_change, core::ptr::null_mut(), &mut core::ptr::null_mut());
        ntdll::LdrEnumerateLoadedModules(0, on_present, core::ptr::null_mut());
    }
}

/// The list is always up to date.
pub fn refresh_list() {}

/// Tells the collector of announced libraries that are gone.
pub fn report_unloaded() {
    for [start, time] in slots().map(|slot| &slot.unloaded).filter(|[start, _]| start.load(Relaxed) != 0) {
        let unload = Unload { start: start.swap(0, Acquire), time_ns: time.load(Relaxed) };
        sink::with_lane_masked(|lane| _ = unload.write(&mut lane.state.writer, lane.ring));
    }
}

/// Describes the module that holds `address` now.
pub fn describe(address: u64, accept: impl FnMut(Load<&[u8]>)) {
    Listed::holding(address).and_then(|(_, listed)| listed.with_load(accept));
}

/// The modules, as one walk sees them.
pub(crate) struct Finder<'a> {
    /// `None` for a sample on demand, which no collector hears of.
    lane: Option<(&'a mut Writer, Ring<'a>)>,
    sink_serial: u32,
    /// `None` if a module could not be announced.
    valid_ns: Option<u64>,
}

impl<'a> Finder<'a> {
    pub fn new(writer: &'a mut Writer, ring: Ring<'a>, sink_serial: u32, began_ns: u64) -> Self {
        Self { lane: Some((writer, ring)), sink_serial, valid_ns: Some(began_ns) }
    }

    pub fn silent() -> Self {
        Self { lane: None, sink_serial: 0, valid_ns: None }
    }

    /// Ends the walk, and returns the time to give its sample.
    pub fn finish(self) -> Option<u64> {
        self.valid_ns
    }
}

impl Modules for Finder<'_> {
    type Tables = PeTables;

    fn find(&mut self, address: u64, _: Trust) -> Option<Module> {
        let (slot, listed) = Listed::holding(address)?;
        let told = u64::from(listed.serial) << 32 | u64::from(self.sink_serial);
        if let Some((writer, ring)) = self.lane.as_mut().filter(|_| slot.announced.load(Relaxed) != told) {
            let written = listed.with_load(|load| load.write(writer, *ring))?;
            self.valid_ns = written.and(self.valid_ns);
            written.map(|()| slot.announced.store(told, Relaxed))?;
        }
        Some(listed.module())
    }

    fn tables(&self, module: &Module) -> Option<PeTables> {
        Some(PeTables {
            base: module.start,
            functions: Image::at(module.start)?.functions(),
            root: ROOT.load(Relaxed),
        })
    }
}
