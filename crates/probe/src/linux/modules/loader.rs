//! Asking the loader which module holds an address, without taking its lock.
//!
//! glibc 2.35 has `_dl_find_object` for this. Before that, a list is published from outside the handler.

use core::ffi::{c_int, c_void};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU64, AtomicUsize};

use crate::os::memory::Reader;
use crate::seq_cell::SeqCell;

const MAX_LISTED: usize = 2048;

/// The address of `_dl_find_object`, or zero.
static FIND_OBJECT: AtomicUsize = AtomicUsize::new(0);
/// The fields of a [`Located`] for each module, where there is no `_dl_find_object`.
static LIST: [SeqCell<4>; MAX_LISTED] = [const { SeqCell::new() }; MAX_LISTED];
static LISTED: AtomicUsize = AtomicUsize::new(0);
/// The loader's count of loads and unloads when the list was made.
static LISTED_AT: AtomicU64 = AtomicU64::new(0);
/// The lock on the list.
static LISTING: AtomicBool = AtomicBool::new(false);

static LOCK_MAY_BE_LOST: AtomicBool = AtomicBool::new(false);
static DEBUG_STATE: AtomicPtr<DebugState> = AtomicPtr::new(core::ptr::null_mut());

/// The loader's state while it unloads a library.
const RT_DELETE: i32 = 2;

/// glibc's `struct r_debug_extended`, through which the loader tells debuggers what it is doing in one namespace.
#[repr(C)]
struct DebugState {
    version: AtomicI32,
    unused: [usize; 2],
    state: AtomicI32,
    loader_base: usize,
    /// The next namespace's. It is there from version 2.
    next: AtomicPtr<DebugState>,
}

/// glibc's `struct dl_find_object`.
#[repr(C)]
#[derive(Default)]
struct FoundObject {
    flags: u64,
    start: u64,
    end: u64,
    link_map: u64,
    eh_frame: u64,
    reserved: [u64; 7],
}

#[derive(Clone, Copy)]
pub(super) struct Located {
    /// Where the ELF header is.
    pub base: u64,
    pub end: u64,
    pub bias: u64,
    /// The address of the module's path.
    pub name: u64,
}

/// # Safety
///
/// Each is zero, or else the address of `_dl_find_object` and that of the loader's [`DebugState`].
pub(super) unsafe fn learn(find_object: usize, debug_state: impl FnOnce() -> usize) {
    FIND_OBJECT.store(find_object, Relaxed);
    // A function of that name that cannot find this very code is not the loader's.
    if locate(refresh_list as *const () as u64).is_none() {
        FIND_OBJECT.store(0, Relaxed);
    }
    DEBUG_STATE.store(debug_state() as *mut DebugState, Relaxed);
    refresh_list();
}

/// Whether the loader may be unloading a library. It unmaps one before `_dl_find_object` forgets it, so other code can
/// already be running at that library's addresses.
pub(super) fn may_be_unloading() -> bool {
    let mut namespace = DEBUG_STATE.load(Relaxed);
    if namespace.is_null() {
        return true;
    }
    // SAFETY: these structures are in the loader's own data for good, and `next` is read only where there is one.
    unsafe {
        while !namespace.is_null() {
            if (*namespace).state.load(Acquire) == RT_DELETE {
                return true;
            }
            if (*namespace).version.load(Acquire) < 2 {
                break;
            }
            namespace = (*namespace).next.load(Acquire);
        }
    }
    false
}

/// Whether [`locate`] asks the loader itself, and not a list that can be out of date.
#[inline]
pub(super) fn is_live() -> bool {
    FIND_OBJECT.load(Relaxed) != 0
}

/// The loader's answer, of which nothing has been read yet.
#[derive(Clone, Copy)]
pub(super) enum Lookup {
    Live { base: u64, end: u64, link_map: u64 },
    Listed(Located),
}

impl Lookup {
    /// From the ELF header to the end of the module.
    #[inline]
    pub fn extent(self) -> core::ops::Range<u64> {
        let (Self::Live { base, end, .. } | Self::Listed(Located { base, end, .. })) = self;
        base..end
    }

    pub fn read(self, reader: &Reader) -> Option<Located> {
        match self {
            Self::Listed(located) => Some(located),
            Self::Live { base, end, link_map } => {
                // A `link_map` begins with the bias and the name.
                let fields = u128::from_le_bytes(reader.array(link_map)?);
                Some(Located { base, end, bias: fields as u64, name: (fields >> 64) as u64 })
            }
        }
    }
}

#[inline]
pub(super) fn locate(address: u64) -> Option<Lookup> {
    let function = FIND_OBJECT.load(Relaxed);
    if function == 0 {
        let entries = LIST.iter().take(LISTED.load(Acquire)).filter(|entry| entry.peek() <= address);
        let holds = |&[base, end, ..]: &[u64; 4]| (base..end).contains(&address);
        let [base, end, bias, name] = entries.filter_map(SeqCell::load).find(holds)?;
        return Some(Lookup::Listed(Located { base, end, bias, name }));
    }
    let mut found = FoundObject::default();
    type FindObject = extern "C" fn(u64, *mut FoundObject) -> c_int;
    // SAFETY: this is `_dl_find_object`, which takes any address and is safe in a signal handler.
    let status = unsafe { core::mem::transmute::<usize, FindObject>(function)(address, &mut found) };
    (status == 0).then_some(Lookup::Live { base: found.start, end: found.end, link_map: found.link_map })
}

/// Calls `visit` for each module, with the loader's lock held, until it returns false.
pub(super) fn for_each<F: FnMut(&libc::dl_phdr_info) -> bool>(mut visit: F) {
    unsafe extern "C" fn visit_one<F: FnMut(&libc::dl_phdr_info) -> bool>(
        info: *mut libc::dl_phdr_info,
        _size: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid `info`, and the closure from below.
        c_int::from(!unsafe { (*visit.cast::<F>())(&*info) })
    }
    // SAFETY: the closure outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(visit_one::<F>), (&raw mut visit).cast()) };
}

pub(super) fn program_headers(info: &libc::dl_phdr_info) -> &[libc::Elf64_Phdr] {
    // SAFETY: the loader gives the address and number of the module's headers.
    unsafe { core::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) }
}

/// All the addresses that a module takes up.
pub(super) fn extent(info: &libc::dl_phdr_info) -> core::ops::Range<u64> {
    let loads = || program_headers(info).iter().filter(|header| header.p_type == libc::PT_LOAD);
    let start = loads().map(|load| load.p_vaddr.wrapping_sub(load.p_offset)).next().unwrap_or(0);
    let end = loads().map(|load| load.p_vaddr.saturating_add(load.p_memsz)).max().unwrap_or(0);
    info.dlpi_addr.wrapping_add(start)..info.dlpi_addr.wrapping_add(end)
}

/// How many modules the loader has ever added. It takes the loader's lock, so it is not for signal handlers.
pub fn loads_so_far() -> u64 {
    let mut loads = 0;
    for_each(|info| {
        loads = info.dlpi_adds;
        false
    });
    loads
}

/// Brings the list up to date, where there is one. It takes the loader's lock, so it is not for signal handlers.
pub fn refresh_list() {
    if is_live() || LISTING.swap(true, Acquire) {
        return;
    }
    let mut count = 0;
    for_each(|info| {
        let changes = info.dlpi_adds.wrapping_add(info.dlpi_subs);
        if count == 0 && LISTED_AT.swap(changes, Relaxed) == changes {
            return false;
        }
        let extent = extent(info);
        let slot = LIST.get(count);
        count = count.saturating_add(1);
        let Some(slot) = slot else { return false };
        slot.store([extent.start, extent.end, info.dlpi_addr, info.dlpi_name as u64]);
        true
    });
    if count > 0 {
        LISTED.store(count, Release);
    }
    LISTING.store(false, Release);
}

/// Whether this process was forked from one with other threads. One of those may have held the loader's lock, for good.
pub fn lock_may_be_lost() -> bool {
    LOCK_MAY_BE_LOST.load(Relaxed)
}

pub(crate) fn forget_parent(had_other_threads: bool) {
    LOCK_MAY_BE_LOST.fetch_or(had_other_threads, Relaxed);
    if LISTING.swap(false, Relaxed) {
        LISTED_AT.store(0, Relaxed);
    }
}
