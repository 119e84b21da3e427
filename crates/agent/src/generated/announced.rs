//! Telling the collector of the code from gdb's lists that samples are in, and of its end.
//!
//! A *piece* is one section of code with its image. The table of pieces holds exactly those that the collector knows of. A
//! piece leaves it when a sample finds its image gone or changed, or when the table is full, and each change is a notice.
//! Only the holder of the ring of notices changes the table. A sample that cannot remove a stale piece is given up, because
//! it would get that name.

use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, AtomicUsize};

use tickscope_probe::{self as probe, OwnMemory};
use tickscope_unwind::TableSource;
use tickscope_wire::event::NoticePart;
use tickscope_wire::gdb_jit::{Image, Notice};
use tickscope_wire::ring::{Ring, Writer};

use super::state::{self, MAX_PIECES, State};
use super::{gdb_image, gdb_lists, registered};

/// The collector reads a larger piece from the process, if it is still there by then.
const MAX_COPIED_BYTES: u64 = 512 << 10;
const PART_BYTES: usize = 16 << 10;
/// Code that has a registered table too hardly ever goes without a word, so its image is checked only this often.
const RECHECK_NS: u64 = 10_000_000;

/// No place in the table from this one on is in use.
static PLACES_USED: AtomicUsize = AtomicUsize::new(0);
/// The time of the latest notice. No later sample may be dated before it.
static NOTICE_NS: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Piece {
    start: u64,
    end: u64,
    entry: u64,
    pub image: Image,
    pub check_word: u64,
}

impl Piece {
    pub fn code(&self) -> Range<u64> {
        self.start..self.end
    }

    fn at(state: &State, place: usize) -> Option<Self> {
        let [start, end, entry, address, length, names_end, check_word] =
            state.pieces.get(place)?.words.load()?;
        Some(Self { start, end, entry, image: Image { address, length, names_end }, check_word })
    }

    fn to_words(self) -> [u64; 7] {
        let Self { start, end, entry, image, check_word } = self;
        [start, end, entry, image.address, image.length, image.names_end, check_word]
    }
}

/// The code of each place in the table. It is empty if the place is free.
fn bounds(state: &State) -> impl Iterator<Item = Range<u64>> {
    let used = state.piece_bounds.iter().take(PLACES_USED.load(Acquire));
    used.map(|[start, end]| start.load(Relaxed)..end.load(Acquire))
}

fn place_of(state: &State, address: u64) -> Option<usize> {
    let hint = state.piece_hint(address)?;
    let hinted = usize::from(hint.load(Relaxed));
    let [start, end] = state.piece_bounds.get(hinted)?;
    if hinted < PLACES_USED.load(Acquire) && (start.load(Relaxed)..end.load(Acquire)).contains(&address) {
        return Some(hinted);
    }
    let place = bounds(state).position(|code| code.contains(&address))?;
    hint.store(place as u16, Relaxed);
    Some(place)
}

/// The piece that the collector takes to be at `address`.
pub fn last_known(state: &State, address: u64) -> Option<Piece> {
    Piece::at(state, place_of(state, address)?)
}

/// The piece at `address`, which has been on the stack since `began_ns`. Brings the collector up to date about it.
pub fn piece_at(address: u64, began_ns: u64, sample_ns: &mut Option<u64>) -> Option<Piece> {
    let known = state::get().and_then(|state| Some((state, place_of(state, address)?)));
    let mut piece = known.and_then(|(state, place)| if_unchanged(state, place, address, began_ns));
    if piece.is_none() {
        piece = gdb_lists::find(address, began_ns).and_then(|listed| {
            let (code, check_word) = (listed.code, gdb_image::check_word(listed.image)?);
            Some(Piece {
                start: code.start,
                end: code.end,
                entry: listed.entry,
                image: listed.image,
                check_word,
            })
        });
        let has_failed = (known.is_some() || piece.is_some()) && update(address, piece, began_ns).is_none();
        if has_failed && known.is_some() {
            *sample_ns = None;
        }
    }
    *sample_ns = sample_ns.map(|time_ns| time_ns.max(NOTICE_NS.load(Acquire)));
    piece
}

fn if_unchanged(state: &State, place: usize, address: u64, began_ns: u64) -> Option<Piece> {
    let piece = Piece::at(state, place).filter(|piece| piece.code().contains(&address))?;
    let slot = state.pieces.get(place)?;
    let changed_ns = registered::changed_ns();
    let is_registered = changed_ns != 0 && slot.registered_ns.load(Relaxed) == changed_ns;
    if began_ns <= slot.checked_ns.load(Relaxed).saturating_add(if is_registered { RECHECK_NS } else { 0 }) {
        return Some(piece);
    }
    if !gdb_lists::still_lists(piece.entry, piece.image)
        || gdb_image::check_word(piece.image) != Some(piece.check_word)
    {
        return None;
    }
    slot.checked_ns.store(began_ns, Relaxed);
    if !is_registered && has_registered_table(state, &piece, address) {
        slot.registered_ns.store(changed_ns, Relaxed);
    }
    Some(piece)
}

/// A table for a whole area of code does not count, because the code in it can come and go.
fn has_registered_table(state: &State, piece: &Piece, address: u64) -> bool {
    registered::entry_for(state, address)
        .is_some_and(|entry| piece.start <= entry.code.start && entry.code.end <= piece.end)
}

/// Makes `piece`, or nothing, be at `address` for the table and the collector. Returns `None` if that could not be done.
#[cold]
fn update(address: u64, piece: Option<Piece>, began_ns: u64) -> Option<()> {
    let state = state::get()?;
    let mut outcome = None;
    probe::try_notice_writer(|arena, writer| {
        if let Some(ring) = arena.notices() {
            let time_ns = began_ns.max(NOTICE_NS.load(Relaxed));
            outcome = Update { state, ring, writer, time_ns }.replace(address, piece);
        }
    });
    outcome
}

struct Update<'a> {
    state: &'a State,
    ring: Ring<'a>,
    writer: &'a mut Writer,
    time_ns: u64,
}

impl Update<'_> {
    fn replace(&mut self, address: u64, piece: Option<Piece>) -> Option<()> {
        // Another thread may have done it meanwhile.
        if last_known(self.state, address) == piece {
            return Some(());
        }
        let previous_ns = NOTICE_NS.swap(self.time_ns, Release);
        let code = piece.map_or(address..address.saturating_add(1), |piece| piece.code());
        let mut has_replaced = false;
        for (place, other) in bounds(self.state).enumerate() {
            if other.start < code.end && code.start < other.end {
                self.remove(place)?;
                has_replaced = true;
            }
        }
        let Some(piece) = piece else { return Some(()) };
        // Earlier samples may have been in the code before we knew of its list. It has been there for at least as long as
        // its table has been registered.
        let since_ns = if !has_replaced && has_registered_table(self.state, &piece, address) {
            registered::changed_ns().max(previous_ns).min(self.time_ns)
        } else {
            self.time_ns
        };
        self.add(piece, since_ns)
    }

    fn remove(&mut self, place: usize) -> Option<()> {
        let [start, end] = self.state.piece_bounds.get(place)?;
        let code = start.load(Relaxed)..end.load(Relaxed);
        self.write(&Notice { time_ns: self.time_ns, code, ..Notice::default() }.to_bytes(), true, true)?;
        end.store(0, Release);
        Some(())
    }

    /// If the table is full, the piece that was sampled longest ago gives way.
    fn free_place(&mut self) -> Option<usize> {
        let unused = Some(PLACES_USED.load(Relaxed)).filter(|&used| used < MAX_PIECES);
        if let Some(place) = bounds(self.state).position(|code| code.is_empty()).or(unused) {
            return Some(place);
        }
        let slots = self.state.pieces.iter().enumerate();
        let (oldest, _) = slots.min_by_key(|(_, slot)| slot.checked_ns.load(Relaxed))?;
        self.remove(oldest)?;
        Some(oldest)
    }

    fn add(&mut self, piece: Piece, since_ns: u64) -> Option<()> {
        let place = self.free_place()?;
        let (slot, [start, end]) = (self.state.pieces.get(place)?, self.state.piece_bounds.get(place)?);
        let Piece { image, check_word, .. } = piece;
        let notice = Notice { time_ns: since_ns, code: piece.code(), image, check_word };
        if self.write_with_bytes(&notice).is_none() {
            self.write(&notice.to_bytes(), true, true)?;
        }
        slot.checked_ns.store(self.time_ns, Relaxed);
        slot.registered_ns.store(0, Relaxed);
        slot.words.store(piece.to_words());
        start.store(piece.start, Relaxed);
        end.store(piece.end, Release);
        PLACES_USED.fetch_max(place.wrapping_add(1), Release);
        Some(())
    }

    /// If this fails part of the way, the collector drops the parts when the next notice begins.
    #[inline(never)]
    fn write_with_bytes(&mut self, notice: &Notice) -> Option<()> {
        let image = notice.image.address..notice.image.address.checked_add(notice.image.length)?;
        let mut left = notice.image.length.checked_add(notice.code.end.wrapping_sub(notice.code.start))?;
        // A page is left for the parts' headers, and for notices without bytes.
        if left > MAX_COPIED_BYTES || !self.writer.has_room(self.ring, (left as usize / 8).wrapping_add(512))
        {
            return None;
        }
        self.write(&notice.to_bytes(), true, false)?;
        let mut buffer = [0; PART_BYTES];
        for bytes in [image, notice.code.clone()] {
            for address in bytes.clone().step_by(PART_BYTES) {
                let part = buffer.get_mut(..(bytes.end.wrapping_sub(address) as usize).min(PART_BYTES))?;
                (&OwnMemory).copy(address, part)?;
                left = left.wrapping_sub(part.len() as u64);
                self.write(part, false, left == 0)?;
            }
        }
        Some(())
    }

    fn write(&mut self, bytes: &[u8], is_first: bool, is_last: bool) -> Option<()> {
        NoticePart { is_first, is_last, bytes }.write(self.writer, self.ring)
    }
}

/// The collector knows of no piece in a forked child.
pub fn forget_all() {
    let Some(state) = state::get() else { return };
    // One more place may have been half written by another of the parent's threads.
    let used = PLACES_USED.swap(0, Relaxed).wrapping_add(1);
    for slot in state.pieces.iter().take(used) {
        // SAFETY: the child has one thread, which takes no samples yet. A slot is made of atomics, for which zero is valid.
        unsafe { core::ptr::from_ref(slot).cast_mut().write_bytes(0, 1) };
    }
}
