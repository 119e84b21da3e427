//! Turning the counts of Go's own sampler into allocations and frees.
//!
//! Go counts a stack's sampled objects and their frees, but not which one was freed or when. So an allocation is dated between
//! two readings, and a free is taken to be of the youngest object that a collection can have looked at.

use std::sync::{Arc, LazyLock};

use tickscope_format::records::Definition;
use tickscope_guests::{Fields, GoBucket, GoCounts, GoHeap, Interpreter};
use tickscope_os::process::{Paged, Process, RemoteMemory, WritableMemory};
use tickscope_probe::sys;
use tickscope_recorder::catalog::Reference;
use tickscope_recorder::{Allocation, Metadata, Update};
use tickscope_wire::event::{Block, BlockKind, Frame, Free, Tags, ThreadKey, WalkEnd};

use crate::inside::classes::SPARE_CLASS_ID;

const PAUSE_NS: u64 = 10_000_000;
/// Reading takes at most one part in this many of the time.
const REST_FACTOR: u64 = 50;
/// Past these, the counts are taken for garbage or left out.
const MAX_BUCKETS: usize = 1 << 20;
const MAX_NEW_OBJECTS: u64 = 1 << 22;
/// The ids of mappings are below these.
const FIRST_ID: u64 = Block::FIRST_UNLISTED + (1 << 60);
/// Go does not say which thread allocated.
const THREAD: ThreadKey = ThreadKey { tid: 0, serial: u32::MAX };

/// Nor does it say what type an object has.
static CLASS: LazyLock<[Reference; 1]> = LazyLock::new(|| {
    [Reference::Definition(Arc::new(Definition {
        id: SPARE_CLASS_ID,
        texts: vec!["[Go]".into()],
        ..Definition::default()
    }))]
});

struct Bucket {
    place: GoBucket,
    /// Root first.
    frames: Vec<u64>,
    end: WalkEnd,
    /// Go always samples a processor's first allocation, which is mostly a new thread's. Those stand only for themselves.
    starts_thread: bool,
    allocated: u64,
    /// The ids of its live blocks, oldest first.
    live: Vec<u64>,
}

pub struct GoReader {
    memory: Arc<RemoteMemory>,
    heap: GoHeap,
    /// The rate to give a program that has no use for its sampler itself.
    own_rate: Option<(u64, WritableMemory)>,
    /// The last rate that was not zero.
    rate: u64,
    list: Option<u64>,
    newest: u64,
    buckets: Vec<Bucket>,
    blocks: u64,
    read_ns: u64,
    due_ns: u64,
}

impl GoReader {
    /// The error says why the heap cannot be read, as a clause.
    pub fn new(
        pid: u32,
        memory: Option<Arc<RemoteMemory>>,
        go: &Interpreter,
        rate: Option<u64>,
    ) -> Result<Self, &'static str> {
        const UNKNOWN: &str = "this version or build of it is not known";
        let memory = memory.ok_or("its memory may not be read")?;
        let heap = GoHeap::find(&Paged::new(&memory), &go.layout.map_err(|_| UNKNOWN)?).ok_or(UNKNOWN)?;
        let mut own_rate = None;
        if memory.u8_at(heap.is_unused, 0) == Some(1) {
            let rate = rate.ok_or("its sampler is off, and --no-runtime-options keeps it so")?;
            // If the memory that we have read is still there, then no `exec` came before this opening.
            let writable = Process::new(pid).open_memory_to_write().filter(|_| !memory.is_gone());
            own_rate = Some((rate, writable.ok_or("its sampler is off, and its memory may not be written")?));
        }
        let read_ns = sys::now_ns();
        let (buckets, list) = Default::default();
        Ok(Self { memory, heap, own_rate, rate: 0, list, newest: 0, buckets, blocks: 0, read_ns, due_ns: 0 })
    }

    pub fn poll(&mut self, accept: &mut impl FnMut(Update<'_>)) -> Option<()> {
        let now_ns = Some(sys::now_ns()).filter(|&now_ns| now_ns >= self.due_ns)?;
        self.read(now_ns, accept);
        (self.read_ns, self.due_ns) = (now_ns, now_ns + PAUSE_NS.max((sys::now_ns() - now_ns) * REST_FACTOR));
        Some(())
    }

    fn read(&mut self, now_ns: u64, accept: &mut impl FnMut(Update<'_>)) -> Option<()> {
        let memory = Arc::clone(&self.memory);
        match (memory.u64_at(self.heap.rate, 0)?, &mut self.own_rate) {
            // Go clears the rate as it starts. After that, a zero is the program's own wish.
            (0, Some((rate, writable))) if self.buckets.is_empty() => {
                writable.write_word(self.heap.rate, *rate).ok()?
            }
            (0, _) => {}
            (rate, _) => self.rate = rate,
        }
        if self.list.is_none() {
            self.list = Some(self.heap.find_list(&Paged::new(&memory))?);
            accept(Update::Metadata(Metadata::Thread { key: THREAD, name: "[goroutines]".into() }));
        }
        self.add_new_buckets(&memory);
        // Buckets lie close together. Counts that are on their way from one set to another differ between two readings.
        let [first, second] = [(); 2].map(|()| Paged::new(&memory));
        for bucket in &mut self.buckets {
            let counts = bucket.place.counts(&first)?;
            let has_changed = (counts.allocated, counts.allocated.saturating_sub(counts.freed))
                != (bucket.allocated, bucket.live.len() as u64);
            if has_changed && let Some(counts) = lesser(counts, bucket.place.counts(&second)?) {
                bucket.catch_up(counts, self.rate, self.read_ns..now_ns, &mut self.blocks, accept);
            }
        }
        Some(())
    }

    fn add_new_buckets(&mut self, memory: &RemoteMemory) -> Option<()> {
        let newest = memory.u64_at(self.list?, 0)?;
        let (memory, mut address, mut new) = (Paged::new(memory), newest, Vec::new());
        while address != self.newest && self.buckets.len() + new.len() < MAX_BUCKETS {
            let place = GoBucket::at(&memory, address)?;
            let mut returns = Vec::new();
            self.heap.visit_stack(&memory, place, |address| returns.push(address))?;
            let is_whole = returns.last().is_some_and(|&root| self.heap.is_root(&memory, root));
            let frames =
                returns.iter().rev().map(|address| Frame::new(address.wrapping_sub(1), true).0).collect();
            let end = if is_whole { WalkEnd::Root } else { WalkEnd::Depth };
            let starts_thread =
                returns.iter().any(|&address| self.heap.is_in(&memory, address, b"runtime.allocm"));
            new.push(Bucket { place, frames, end, starts_thread, allocated: 0, live: Vec::new() });
            address = place.next;
        }
        self.newest = newest;
        self.buckets.append(&mut new);
        Some(())
    }
}

/// Go adds a set of counts to another before it clears it, so a reading can be too high for a moment.
fn lesser(first: GoCounts, second: GoCounts) -> Option<GoCounts> {
    let (allocated, freed) = (first.allocated.min(second.allocated), first.freed.min(second.freed));
    (freed <= allocated).then_some(GoCounts { allocated, freed, unswept: first.unswept })
}

impl Bucket {
    fn catch_up(
        &mut self,
        counts: GoCounts,
        rate: u64,
        times: std::ops::Range<u64>,
        blocks: &mut u64,
        accept: &mut impl FnMut(Update<'_>),
    ) {
        let new = counts.allocated.saturating_sub(self.allocated).min(MAX_NEW_OBJECTS);
        for index in 0..new {
            *blocks += 1;
            let block = Block {
                id: FIRST_ID + *blocks,
                size: self.place.object_bytes,
                interval: if self.starts_thread { 1 } else { rate.max(1) },
                kind: BlockKind::Collected,
            };
            let time_ns = times.start + (times.end - times.start) / (2 * new) * (2 * index + 1);
            let allocation = Allocation {
                thread: THREAD,
                time_ns,
                tags: Tags { class: SPARE_CLASS_ID as u32, ..Tags::default() },
                end: self.end,
                block,
                is_carried: false,
            };
            accept(Update::Allocation(allocation, &self.frames, &*CLASS));
            self.live.push(block.id);
        }
        self.allocated += new;
        let frees =
            counts.freed.saturating_sub(self.allocated - self.live.len() as u64).min(self.live.len() as u64)
                as usize;
        let swept = self.live.len().saturating_sub(counts.unswept as usize).max(frees);
        for id in self.live.drain(swept - frees..swept) {
            accept(Update::Free(Free { id, time_ns: times.end, is_pool_chunk: false }));
        }
    }
}
