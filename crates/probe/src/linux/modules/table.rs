//! The modules that walks have met. Forgetting one is always safe: it is only described and announced again.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

use super::RULES;
use super::image::Image;
use crate::seq_cell::SeqCell;

const WORDS: usize = 15;
const WAYS: usize = 4;
const SET_BITS: u32 = 7;
/// The program, the loader, the vDSO, libc and the probe itself.
pub(super) const MAX_PERMANENT: usize = 5;

pub(super) type Slot = SeqCell<WORDS>;

pub(super) static PERMANENT: [Slot; MAX_PERMANENT] = [const { Slot::new() }; MAX_PERMANENT];
/// What every walk needs of those, in two cache lines: the start, the end, and the sink that has been told.
pub(super) static PERMANENT_EXTENTS: [[AtomicU64; 3]; MAX_PERMANENT] =
    [const { [const { AtomicU64::new(0) }; 3] }; MAX_PERMANENT];
static UNLOADABLE: [[Slot; WAYS]; 1 << SET_BITS] = [const { [const { Slot::new() }; WAYS] }; 1 << SET_BITS];
/// The bases of the other libraries that were loaded with the program, and then zeros. Any beyond these count as unloadable.
pub(super) static FROM_START: [AtomicU64; 512] = [const { AtomicU64::new(0) }; 512];
/// Spares each `dlclose` a pass over the whole table.
static EVER_USED: [AtomicBool; 1 << SET_BITS] = [const { AtomicBool::new(false) }; 1 << SET_BITS];
static EVICTIONS: AtomicUsize = AtomicUsize::new(0);
static CACHE_IDS: AtomicU32 = AtomicU32::new(0);

#[derive(Clone, Copy, Default)]
pub(super) struct Known {
    /// Where the ELF header is. Zero marks an empty slot.
    pub base: u64,
    /// Differs for any other module at this place. For a permanent module, the address of its path.
    pub identity: u64,
    pub cache_id: u16,
    /// It was loaded with the program, and so is never unloaded.
    pub is_from_start: bool,
    /// The sink that has been told of it, and from what time.
    pub known_to: u32,
    pub since_ns: u64,
    pub image: Image,
}

impl Known {
    #[inline]
    pub fn load(slot: &Slot) -> Option<Self> {
        let [base, start, end, identity, ids, since_ns, bias, a, b, c, d, e, f, g, h] = slot.load()?;
        let image =
            Image { start, end, bias, index: (a, b), frames: (c, d), build_id: (e, f), headers: (g, h) };
        (base != 0).then_some(Self {
            base,
            identity,
            cache_id: ids as u16,
            is_from_start: ids >> 16 & 1 == 1,
            known_to: (ids >> 32) as u32,
            since_ns,
            image,
        })
    }

    pub fn store(&self, slot: &Slot) {
        let Image { start, end, bias, index: (a, b), frames: (c, d), build_id: (e, f), headers: (g, h) } =
            self.image;
        let ids =
            u64::from(self.cache_id) | u64::from(self.is_from_start) << 16 | u64::from(self.known_to) << 32;
        slot.store([self.base, start, end, self.identity, ids, self.since_ns, bias, a, b, c, d, e, f, g, h]);
    }
}

pub(super) fn is_from_start(base: u64) -> bool {
    FROM_START
        .iter()
        .map(|word| word.load(Relaxed))
        .take_while(|&known| known != 0)
        .any(|known| known == base)
}

/// The first cache ids are theirs.
pub(super) fn permanent(cache_id: u16) -> Option<Known> {
    Known::load(PERMANENT.get(usize::from(cache_id).wrapping_sub(1))?)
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
pub(super) fn find(base: u64) -> Option<Known> {
    set_for(base)
        .iter()
        .filter(|slot| slot.peek() == base)
        .find_map(Known::load)
        .filter(|known| known.base == base)
}

pub(super) fn unloadable() -> impl Iterator<Item = (&'static Slot, Known)> {
    let in_use = UNLOADABLE.iter().zip(&EVER_USED).filter(|(_, used)| used.load(Relaxed));
    in_use
        .flat_map(|(set, _)| set)
        .filter(|slot| slot.peek() != 0)
        .filter_map(|slot| Some((slot, Known::load(slot)?)))
}

pub(super) fn forget(slot: &Slot) {
    Known::default().store(slot);
}

/// Also forgets whatever the module has replaced, so that it is announced again if it comes back.
pub(super) fn insert(new: &Known) {
    for (slot, old) in unloadable() {
        if old.base < new.image.end && new.base < old.image.end {
            forget(slot);
        }
    }
    EVER_USED.get(set_number(new.base)).iter().for_each(|used| used.store(true, Relaxed));
    let set = set_for(new.base);
    let free = set.iter().find(|slot| slot.peek() == 0);
    if let Some(slot) = free.or_else(|| set.get(EVICTIONS.fetch_add(1, Relaxed) % WAYS)) {
        new.store(slot);
    }
}

pub(super) fn new_cache_id() -> u16 {
    const FIRST: u32 = MAX_PERMANENT as u32 + 1;
    let count = CACHE_IDS.fetch_add(1, Relaxed);
    let offset = count % (0xffff - FIRST);
    if offset == 0 && count != 0 {
        unloadable().for_each(|(slot, _)| forget(slot));
        RULES.clear();
    }
    offset.wrapping_add(FIRST) as u16
}
