//! The arena is the memory that one process shares with the collector. It holds a header, a ring for each lane,
//! a ring for a runtime's notices, the offers of interpreters, lists of unwind rules, and the table of sampled blocks.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::atomic::AtomicU64;
use crate::blocks::Blocks;
use crate::counter::Counter;
use crate::dart::DartLog;
use crate::gdb_jit::Mailbox;
use crate::interpreters::Offers;
use crate::ring::Ring;
use crate::rule_lists::RuleLists;

// Word offsets. Fields with different writers are a cache line apart.
/// Written by the collector.
const CLOSED: usize = 0;
const GDB_DESCRIPTORS: usize = 1;
/// Written by the probe, like the counters.
const LANES_USED: usize = 8;
const DART_LOG: usize = 9;
const COUNTERS: usize = 16;
/// For each lane: the probe's `head`, and the collector's `tail` one line later.
const POSITIONS: usize = 96;
const LINE_WORDS: usize = 8;
const PAGE_WORDS: usize = 512;
/// 1 MiB: what a compiler can register between two of the collector's reads without having to wait.
const NOTICE_WORDS: usize = 1 << 17;

/// The size of an arena. Each side derives it from [`crate::Settings`], never from shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ArenaLayout {
    pub lanes: usize,
    /// The capacity of each lane's ring: a power of two.
    pub lane_words: usize,
    /// The capacity of the table of blocks, or zero if there is none.
    pub blocks: u32,
}

impl ArenaLayout {
    /// The offset of a lane's `head`. The ring of notices counts as one more lane, here and in [`Self::ring_at`].
    #[inline]
    fn head_at(lane: usize) -> usize {
        lane.saturating_mul(2 * LINE_WORDS).saturating_add(POSITIONS)
    }

    /// The offset of a lane's ring. The header before the first is padded to whole pages.
    #[inline]
    fn ring_at(&self, lane: usize) -> usize {
        let header =
            Self::head_at(self.lanes.saturating_add(1)).saturating_add(PAGE_WORDS - 1) & !(PAGE_WORDS - 1);
        lane.saturating_mul(self.lane_words).saturating_add(header)
    }

    fn offers_at(&self) -> usize {
        self.ring_at(self.lanes).saturating_add(NOTICE_WORDS)
    }

    /// They begin on the page of the offers, which every sample reads anyway.
    fn rule_lists_at(&self) -> usize {
        self.offers_at().saturating_add(Offers::WORDS)
    }

    fn blocks_at(&self) -> usize {
        self.offers_at()
            .saturating_add(const { (Offers::WORDS + RuleLists::WORDS).next_multiple_of(PAGE_WORDS) })
    }

    pub fn words(&self) -> usize {
        self.blocks_at().saturating_add(Blocks::words_for(self.blocks))
    }

    pub fn bytes(&self) -> usize {
        self.words().saturating_mul(8)
    }
}

/// A view of an arena. All zeros is a valid, empty one.
#[derive(Clone, Copy)]
pub struct Arena<'a> {
    words: &'a [AtomicU64],
    layout: ArenaLayout,
}

impl<'a> Arena<'a> {
    /// Parts that lie beyond the end of `words` read as absent.
    pub fn new(words: &'a [AtomicU64], layout: ArenaLayout) -> Self {
        Self { words, layout }
    }

    pub fn layout(&self) -> ArenaLayout {
        self.layout
    }

    #[inline]
    pub fn ring(&self, lane: usize) -> Option<Ring<'a>> {
        if lane < self.layout.lanes { self.ring_of(lane, self.layout.lane_words) } else { None }
    }

    pub fn blocks(&self) -> Option<Blocks<'a>> {
        Blocks::new(self.words.get(self.layout.blocks_at()..)?, self.layout.blocks)
    }

    #[inline]
    pub fn offers(&self) -> Option<Offers<'a>> {
        Offers::new(self.words.get(self.layout.offers_at()..)?)
    }

    #[inline]
    pub fn rule_lists(&self) -> Option<RuleLists<'a>> {
        RuleLists::new(self.words.get(self.layout.rule_lists_at()..)?)
    }

    #[inline]
    pub fn gdb_descriptors(&self) -> Mailbox<'a> {
        Mailbox(self.words.get(GDB_DESCRIPTORS..LANES_USED).unwrap_or_default())
    }

    pub fn notices(&self) -> Option<Ring<'a>> {
        self.ring_of(self.layout.lanes, NOTICE_WORDS)
    }

    #[inline]
    fn ring_of(&self, lane: usize, words: usize) -> Option<Ring<'a>> {
        let head = ArenaLayout::head_at(lane);
        let words = self.words.get(self.layout.ring_at(lane)..)?.get(..words)?;
        Ring::new(self.words.get(head)?, self.words.get(head.checked_add(LINE_WORDS)?)?, words)
    }

    #[inline]
    fn load(&self, index: usize) -> u64 {
        self.words.get(index).map_or(0, |word| word.load(Relaxed))
    }

    /// Tells the probe that nobody will read any more, so that it can stop its timers.
    pub fn close(&self) {
        if let Some(word) = self.words.get(CLOSED) {
            word.store(1, Relaxed);
        }
    }

    #[inline]
    pub fn is_closed(&self) -> bool {
        self.load(CLOSED) == 1
    }

    pub fn set_dart_log(&self, log: DartLog) {
        if let Some(word) = self.words.get(DART_LOG) {
            word.store(log as u64, Release);
        }
    }

    pub fn dart_log(&self) -> DartLog {
        DartLog::from_word(self.words.get(DART_LOG).map_or(0, |word| word.load(Acquire)))
    }

    pub fn mark_lane_used(&self, lane: usize) {
        if let Some(word) = self.words.get(LANES_USED) {
            word.fetch_max((lane as u64).saturating_add(1), Relaxed);
        }
    }

    /// Lanes from this number up have never been written.
    pub fn lanes_used(&self) -> usize {
        (self.load(LANES_USED) as usize).min(self.layout.lanes)
    }

    pub fn count(&self, counter: Counter, amount: u64) {
        if let Some(word) = self.words.get(COUNTERS.wrapping_add(counter as usize)) {
            word.fetch_add(amount, Relaxed);
        }
    }

    pub fn counter(&self, counter: Counter) -> u64 {
        self.load(COUNTERS.wrapping_add(counter as usize))
    }
}

const _: () = assert!(COUNTERS + Counter::ALL.len() <= POSITIONS);
