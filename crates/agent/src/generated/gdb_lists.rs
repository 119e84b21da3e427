//! Searching the lists of gdb's JIT interface, from the signal handler, for the image that describes some code.
//!
//! A list can be long, so a sample reads only a part of it, and puts what it reads into the index. Compilers add to the
//! front, which is read first. A *sweep* through the whole list, spread over many samples, finds whatever that has missed.
//! Other threads change the lists meanwhile, so an entry counts only if it is found to be linked when it is used.

use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, AtomicUsize};

use tickscope_probe::{OwnMemory, sys};
use tickscope_unwind::{ProcessMemory, TableSource};
use tickscope_wire::gdb_jit::Image;

use super::gdb_image::Sections;
use super::index::Place;
use super::state::{self, State};

const MAX_LISTS: usize = 16;
/// A sample reads up to this many sections of code at the front of a list, and as many in its sweep.
const SECTIONS_IN_SAMPLE: usize = 128;
/// After a sweep comes a rest of this long for each section, which is about a hundred times what reading it takes.
const REST_NS: u64 = 400_000;

static LISTS: [List; MAX_LISTS] = [const { List::new() }; MAX_LISTS];
/// No list from this number on has ever been used.
static LISTS_USED: AtomicUsize = AtomicUsize::new(0);
/// When the last search began that has since ended.
static SEARCHED_NS: AtomicU64 = AtomicU64::new(0);

struct List {
    /// Zero if this one is not in use.
    descriptor: AtomicU64,
    /// The entry at which the sweep goes on, or zero between sweeps.
    sweep_at: AtomicU64,
    next_sweep_ns: AtomicU64,
}

/// An entry of a list.
struct Entry {
    next: u64,
    previous: u64,
    image_address: u64,
    image_length: u64,
}

/// A section of code, with the entry and the image that describe it.
pub struct Listed {
    pub code: Range<u64>,
    pub entry: u64,
    pub image: Image,
}

fn read_words<const N: usize>(address: u64) -> Option<[u64; N]> {
    let mut bytes = [[0; 8]; N];
    (&OwnMemory).copy(address, bytes.as_flattened_mut())?;
    Some(bytes.map(u64::from_le_bytes))
}

impl Entry {
    fn at(address: u64) -> Option<Self> {
        let [next, previous, image_address, image_length] = read_words(address)?;
        Some(Self { next, previous, image_address, image_length })
    }

    /// The entry at `address`, if it is in a list.
    fn linked_at(address: u64) -> Option<Self> {
        let entry = Self::at(address)?;
        let is_linked = if entry.previous == 0 {
            lists().any(|list| list.ends().is_some_and(|[_, first]| first == address))
        } else {
            OwnMemory.read_u64(entry.previous) == Some(address)
        };
        is_linked.then_some(entry)
    }
}

impl List {
    const fn new() -> Self {
        Self { descriptor: AtomicU64::new(0), sweep_at: AtomicU64::new(0), next_sweep_ns: AtomicU64::new(0) }
    }

    /// The entry that was last added or removed, and the first one.
    fn ends(&self) -> Option<[u64; 2]> {
        let descriptor = self.descriptor.load(Relaxed);
        if descriptor == 0 {
            return None;
        }
        match read_words(descriptor) {
            Some([version_and_action, last_changed, first]) if version_and_action as u32 == 1 => {
                Some([last_changed, first])
            }
            // A compiler may set the version late.
            Some([0, ..]) => None,
            // Its library has been unloaded.
            _ => {
                _ = self.descriptor.compare_exchange(descriptor, 0, Relaxed, Relaxed);
                None
            }
        }
    }

    fn search(&self, now_ns: u64) -> Option<()> {
        let [last_changed, first] = self.ends().filter(|&[_, first]| first != 0)?;
        let state = state::get_or_map()?;
        if last_changed != first && Entry::linked_at(last_changed).is_some() {
            index_entries(state, last_changed, |_| false);
        }
        let (unread, _) = index_entries(state, first, |was_new| was_new);
        let sweep_at = match (unread, self.sweep_at.load(Relaxed)) {
            (0, 0) if now_ns < self.next_sweep_ns.load(Relaxed) => return Some(()),
            (0, 0) => {
                self.next_sweep_ns.store(now_ns, Relaxed);
                first
            }
            (0, under_way) => under_way,
            (unread, _) => unread,
        };
        let (unread, sections) = index_entries(state, sweep_at, |_| true);
        self.sweep_at.store(unread, Relaxed);
        self.next_sweep_ns.fetch_add((sections as u64).saturating_mul(REST_NS), Relaxed);
        Some(())
    }
}

fn lists() -> impl Iterator<Item = &'static List> {
    LISTS.iter().take(LISTS_USED.load(Acquire))
}

/// Puts the code of the entries from `address` on into the index. After each, `goes_on` is told whether any of its code was
/// new. Returns the entry that the sample had no time for, or zero, and the number of sections read.
fn index_entries(state: &State, mut address: u64, goes_on: impl Fn(bool) -> bool) -> (u64, usize) {
    let mut count = 0_usize;
    while address != 0 && count < SECTIONS_IN_SAMPLE {
        let Some(entry) = Entry::at(address) else { return (0, count) };
        let (mut sections_read, mut was_new) = (0_usize, false);
        if let Some(mut sections) = Sections::of(entry.image_address, entry.image_length) {
            for code in sections.code() {
                was_new |= state.index.insert(&code, Place::ListEntry(address));
                sections_read = sections_read.wrapping_add(1);
            }
        }
        count = count.wrapping_add(sections_read.max(1));
        // An entry that has been freed leads anywhere, even round in a circle, but nothing there leads back.
        let is_chained = || Entry::at(entry.next).is_some_and(|next| next.previous == address);
        address = if entry.next != 0 && goes_on(was_new) && is_chained() { entry.next } else { 0 };
    }
    (address, count)
}

/// A signal handler may call it.
pub fn add_descriptor(descriptor: u64) {
    // Reading a descriptor frees its list if its library has gone.
    if LISTS_USED.load(Relaxed) == MAX_LISTS {
        for list in lists() {
            list.ends();
        }
    }
    if lists().any(|list| list.descriptor.load(Relaxed) == descriptor) {
        return;
    }
    for (list, count) in LISTS.iter().zip(1..=MAX_LISTS) {
        if list.descriptor.compare_exchange(0, descriptor, Relaxed, Relaxed).is_ok() {
            LISTS_USED.fetch_max(count, Release);
            return;
        }
    }
}

/// Whether the process has ever had a descriptor.
#[inline]
pub fn any() -> bool {
    LISTS_USED.load(Relaxed) != 0
}

/// Whether the entry is still in a list, and still has this image.
pub fn still_lists(entry: u64, image: Image) -> bool {
    Entry::linked_at(entry)
        .is_some_and(|entry| (entry.image_address, entry.image_length) == (image.address, image.length))
}

/// `began_ns` is a time since which the code at `address` has been on the stack.
pub fn find(address: u64, began_ns: u64) -> Option<Listed> {
    let indexed = find_in_index(address);
    if indexed.is_some() || SEARCHED_NS.load(Acquire) >= began_ns {
        return indexed;
    }
    let now_ns = sys::now_ns();
    for list in lists() {
        list.search(now_ns);
    }
    SEARCHED_NS.fetch_max(now_ns, Release);
    find_in_index(address)
}

fn find_in_index(address: u64) -> Option<Listed> {
    let index = &state::get()?.index;
    index.holding(address).find_map(|(indexed_code, place)| {
        let Place::ListEntry(entry) = place else { return None };
        let listed = listed_by(entry, address);
        if listed.is_none() {
            index.remove(&indexed_code, place);
        }
        listed
    })
}

fn listed_by(entry: u64, address: u64) -> Option<Listed> {
    let Entry { image_address, image_length, .. } = Entry::linked_at(entry)?;
    let mut sections = Sections::of(image_address, image_length)?;
    let code = sections.code().find(|code| code.contains(&address))?;
    Some(Listed { code, entry, image: sections.image() })
}
