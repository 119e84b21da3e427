//! Remembering the modules that walks have met. Forgetting one is always safe: it is only described and
//! announced again.

use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

use tickscope_unwind::RuleCache;

use super::image::{Image, Span};
use crate::address_space::{PAGE, page_of};
use crate::seq_cell::SeqCell;

const WORDS: usize = 15;
// The libraries that can be unloaded are in a set-associative cache.
const WAYS: usize = 4;
const SET_BITS: u32 = 7;
/// The permanent modules are the program, the loader, the vDSO, libc and the probe itself.
pub(super) const MAX_PERMANENT: usize = 5;

pub(super) type Slot = SeqCell<WORDS>;

pub(crate) static RULES: RuleCache = RuleCache::new();

pub(super) static PERMANENT: [Slot; MAX_PERMANENT] = [const { Slot::new() }; MAX_PERMANENT];
/// What every walk needs of the permanent modules, in two cache lines.
pub(super) static PERMANENT_EXTENTS: [PermanentExtent; MAX_PERMANENT] = [const {
    PermanentExtent { start: AtomicU64::new(0), end: AtomicU64::new(0), announced_to: AtomicU64::new(0) }
}; MAX_PERMANENT];
static UNLOADABLE: [[Slot; WAYS]; 1 << SET_BITS] = [const { [const { Slot::new() }; WAYS] }; 1 << SET_BITS];
/// The bases of the other libraries that were loaded with the program, and then zeros. Any beyond these count as unloadable.
pub(super) static FROM_START: [AtomicU64; 512] = [const { AtomicU64::new(0) }; 512];
/// Which sets have been used, which spares each `dlclose` a pass over the whole table.
static EVER_USED: [AtomicBool; 1 << SET_BITS] = [const { AtomicBool::new(false) }; 1 << SET_BITS];
static EVICTIONS: AtomicUsize = AtomicUsize::new(0);
static CACHE_IDS: AtomicU32 = AtomicU32::new(0);

pub(super) struct PermanentExtent {
    pub start: AtomicU64,
    pub end: AtomicU64,
    /// The sink that has been told of the module.
    pub announced_to: AtomicU64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct KnownModule {
    /// Where the ELF header is. Zero marks an empty slot.
    pub base: u64,
    /// Differs for any other module at this place. For a permanent module, the address of its path.
    pub identity: u64,
    pub cache_id: u16,
    /// The module was loaded with the program, and so is never unloaded.
    pub is_from_start: bool,
    /// The sink that has been told of the module, and from what time.
    pub announced_to: u32,
    pub since_ns: u64,
    pub image: Image,
}

impl KnownModule {
    #[inline]
    pub fn load(slot: &Slot) -> Option<Self> {
        let [base, start, end, identity, ids, since_ns, bias, spans @ ..] = slot.load()?;
        let &[index, frames, build_id, headers] = spans.as_chunks().0 else { return None };
        let [index, frames, build_id, headers] =
            [index, frames, build_id, headers].map(|[start, length]| Span { start, length });
        let image = Image { start, end, bias, index, frames, build_id, headers };
        (base != 0).then_some(Self {
            base,
            identity,
            cache_id: ids as u16,
            is_from_start: ids >> 16 & 1 == 1,
            announced_to: (ids >> 32) as u32,
            since_ns,
            image,
        })
    }

    pub fn store(&self, slot: &Slot) {
        let Image { start, end, bias, index, frames, build_id, headers } = self.image;
        let ids = u64::from(self.cache_id)
            | u64::from(self.is_from_start) << 16
            | u64::from(self.announced_to) << 32;
        slot.store([
            self.base,
            start,
            end,
            self.identity,
            ids,
            self.since_ns,
            bias,
            index.start,
            index.length,
            frames.start,
            frames.length,
            build_id.start,
            build_id.length,
            headers.start,
            headers.length,
        ]);
    }
}

pub(super) fn is_from_start(base: u64) -> bool {
    FROM_START
        .iter()
        .map(|word| word.load(Relaxed))
        .take_while(|&known| known != 0)
        .any(|known| known == base)
}

pub(super) fn permanent_extent(address: u64) -> Option<Range<u64>> {
    let mut extents =
        PERMANENT_EXTENTS.iter().map(|extent| extent.start.load(Relaxed)..extent.end.load(Acquire));
    extents.find(|extent| extent.contains(&address))
}

/// All the pages of the module that this code is in. It takes no lock.
pub fn own_pages() -> Option<Range<u64>> {
    let extent = permanent_extent(own_pages as *const () as u64)?;
    Some(page_of(extent.start)..page_of(extent.end.saturating_add(PAGE - 1)))
}

/// The permanent module that has this cache id. The first ids are theirs.
pub(super) fn permanent(cache_id: u16) -> Option<KnownModule> {
    KnownModule::load(PERMANENT.get(usize::from(cache_id).wrapping_sub(1))?)
}

#[inline]
fn set_number(base: u64) -> usize {
    (base.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SET_BITS)) as usize
}

#[inline]
fn set_for(base: u64) -> &'static [Slot] {
    UNLOADABLE.get(set_number(base)).map_or(&[], |set| set)
}

#[inline]
pub(super) fn find(base: u64) -> Option<KnownModule> {
    set_for(base)
        .iter()
        .filter(|slot| slot.peek() == base)
        .find_map(KnownModule::load)
        .filter(|known| known.base == base)
}

pub(super) fn unloadable() -> impl Iterator<Item = (&'static Slot, KnownModule)> {
    let in_use = UNLOADABLE.iter().zip(&EVER_USED).filter(|(_, used)| used.load(Relaxed));
    in_use
        .flat_map(|(set, _)| set)
        .filter(|slot| slot.peek() != 0)
        .filter_map(|slot| Some((slot, KnownModule::load(slot)?)))
}

pub(super) fn forget(slot: &Slot) {
    KnownModule::default().store(slot);
}

/// Remembers a module, and forgets whatever it has replaced, so that that is announced again if it comes back.
pub(super) fn insert(new: &KnownModule) {
    for (slot, old) in unloadable() {
        if old.base < new.image.end && new.base < old.image.end {
            forget(slot);
        }
    }
    if let Some(used) = EVER_USED.get(set_number(new.base)) {
        used.store(true, Relaxed);
    }
    let set = set_for(new.base);
    let free = set.iter().find(|slot| slot.peek() == 0);
    if let Some(slot) = free.or_else(|| set.get(EVICTIONS.fetch_add(1, Relaxed) % WAYS)) {
        new.store(slot);
    }
}

/// A module's key in the cache of rules. When the ids come round, everything that used them is forgotten.
pub(super) fn new_cache_id() -> u16 {
    const FIRST: u32 = MAX_PERMANENT as u32 + 1;
    let count = CACHE_IDS.fetch_add(1, Relaxed);
    let offset = count % (0xffff - FIRST);
    if offset == 0 && count != 0 {
        for (slot, _) in unloadable() {
            forget(slot);
        }
        RULES.clear();
    }
    offset.wrapping_add(FIRST) as u16
}
