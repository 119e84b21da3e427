//! Events are the records in a ring. The probe writes each with its `write`, and the collector reads them all with
//! [`Event::decode`]. Times are `CLOCK_MONOTONIC` nanoseconds.

pub use crate::frame::{Frame, MAX_LANE_FUNCTIONS, Source, Tags, WalkEnd};
use crate::guest_events::{CODE_BYTES, FUNCTION, LABEL_SET, SITE};
pub use crate::guest_events::{
    CodeBytes, Function, LabelSet, MAX_CODE_BYTES, MAX_SITE_CALLS, PackedCalls, Site, SiteCall,
};
use crate::heap_events::{BLOCK_CLASS, MANAGED_HEAP, REGION};
pub use crate::heap_events::{BlockClass, BlockKind, ManagedHeap, Owner, Region};
use crate::interpreters::InterpreterWords;
use crate::mark::MARK;
pub use crate::mark::{Mark, MarkKind};
pub use crate::packing::PackedBytes;
use crate::packing::{pack, unpack};
use crate::ring::{Ring, Writer};
use crate::wait::{LockKind, Wait, WaitState};

// The kinds of record, with those in `guest_events.rs`, `heap_events.rs` and `mark.rs`.
const SAMPLE: u32 = 1;
const THREAD: u32 = 2;
const LOAD: u32 = 3;
const UNLOAD: u32 = 4;
const SWITCH: u32 = 5;
const NOTICE: u32 = 6;
const FREE: u32 = 7;
const TIMER_CHOICE: u32 = 8;
const INTERPRETER: u32 = 9;
const GUEST_THREAD_NAME: u32 = 11;
const START_FOLDER: u32 = 12;
const WALL_TIME: u32 = 20;

// A sample's flags. The low two bytes are its source and its walk's end.
const HAS_TAGS: u32 = 1 << 16;
const HAS_BLOCK: u32 = 1 << 17;
/// The block's kind is in the top byte.
const KIND_SHIFT: u32 = 24;

pub const MAX_PATH: usize = 4096;
pub const MAX_BUILD_ID: usize = 64;
/// Room, beyond its frames, for a sample and for the threads and modules that its walk announces.
pub(crate) const MAX_OVERHEAD_WORDS: usize = 1024;

/// A thread. The kernel reuses ids, so the probe numbers threads as well.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ThreadKey {
    pub tid: u32,
    pub serial: u32,
}

impl ThreadKey {
    pub(crate) fn to_word(self) -> u64 {
        pack(self.tid, self.serial)
    }

    pub(crate) fn from_word(word: u64) -> Self {
        let (tid, serial) = unpack(word);
        Self { tid, serial }
    }
}

/// What a sample of an allocation has in place of a weight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Block {
    /// The block's id in the process's table.
    pub id: u64,
    pub size: u64,
    /// The mean sampling interval in bytes when the block was sampled, or 1 if it was certain to be.
    pub interval: u64,
    pub kind: BlockKind,
}

impl Block {
    /// The collector gives ids from here up to the blocks that are in no probe's table: mappings, and Go's objects.
    pub const FIRST_UNLISTED: u64 = 1 << 62;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sample<'a> {
    pub time_ns: u64,
    /// CPU time. From the interrupter, it is the reading of the thread's clock, and the collector does the weighing.
    pub weight_ns: u64,
    pub thread: ThreadKey,
    pub source: Source,
    pub end: WalkEnd,
    pub tags: Tags,
    pub block: Option<Block>,
    /// How many frames at the root end are those of the lane's previous sample, and so are not repeated.
    pub shared_frames: u32,
    /// The other [`Frame`]s, leaf first.
    pub new_frames: &'a [u64],
    pub rule_misses: u32,
}

impl Sample<'_> {
    /// `cost_ns` is called after the frames are copied, so that the handler's time includes the copy.
    #[inline]
    pub fn write(&self, writer: &mut Writer, ring: Ring<'_>, cost_ns: impl FnOnce() -> u32) -> Option<()> {
        let is_tagged = self.tags != Tags::default();
        // Five words are always there. Tags take three more, and so does a block.
        let fixed = match (is_tagged, self.block.is_some()) {
            (false, false) => 5,
            (true, true) => 11,
            _ => 8,
        };
        let mut draft = writer.begin(ring, SAMPLE, self.new_frames.len().checked_add(fixed)?)?;
        let flags = self.source as u32
            | (self.end as u32) << 8
            | if is_tagged { HAS_TAGS } else { 0 }
            | self.block.map_or(0, |block| HAS_BLOCK | (block.kind as u32) << KIND_SHIFT);
        draft.put_all(&[
            self.time_ns,
            self.weight_ns,
            self.thread.to_word(),
            pack(self.shared_frames, flags),
        ]);
        if is_tagged {
            draft.put_all(&[self.tags.isolate, self.tags.labels, pack(self.tags.state, self.tags.class)]);
        }
        if let Some(Block { id, size, interval, .. }) = self.block {
            draft.put_all(&[id, size, interval]);
        }
        draft.put_all(self.new_frames);
        draft.put(pack(self.rule_misses, cost_ns()));
        draft.publish();
        Some(())
    }
}

/// A sampled block has been freed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Free {
    pub id: u64,
    pub time_ns: u64,
    /// The block was not freed, but has turned out to hold a pool's objects. Those are counted instead, so it is as if the
    /// block had never been sampled.
    pub is_pool_chunk: bool,
}

impl Free {
    #[inline]
    pub fn write(&self, writer: &mut Writer, ring: Ring<'_>) -> Option<()> {
        let mut draft = writer.begin(ring, FREE, 3)?;
        draft.put_all(&[self.id, self.time_ns, self.is_pool_chunk.into()]);
        draft.publish();
        Some(())
    }
}

/// A thread's first event, or its new name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Thread {
    pub key: ThreadKey,
    pub time_ns: u64,
    /// The name is padded with zeros.
    pub name: [u8; 16],
    /// False if the thread is only known to allocate or to exist. It then needs no perf event yet.
    pub wants_timer: bool,
}

impl Thread {
    pub fn write(&self, writer: &mut Writer, ring: Ring<'_>) -> Option<()> {
        let mut draft = writer.begin(ring, THREAD, 5)?;
        draft.put_all(&[self.key.to_word(), self.time_ns, self.wants_timer.into()]);
        draft.put_bytes(&self.name);
        draft.publish();
        Some(())
    }
}

/// A thread has begun or ceased to switch too often for a perf event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimerChoice {
    pub thread: ThreadKey,
    pub time_ns: u64,
    pub wants_perf: bool,
}

impl TimerChoice {
    pub fn write(&self, writer: &mut Writer, ring: Ring<'_>) -> Option<()> {
        let mut draft = writer.begin(ring, TIMER_CHOICE, 3)?;
        draft.put_all(&[self.thread.to_word(), self.time_ns, self.wants_perf.into()]);
        draft.publish();
        Some(())
    }
}

/// From the sampler: time for which a thread did not run, or for which it held others up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WallTime {
    pub thread: ThreadKey,
    pub time_ns: u64,
    pub amount_ns: u64,
    pub wait: Wait,
    /// The amount goes to the stacks that the thread ran from this time on. With `None` it goes to that of its last sleep.
    pub running_since_ns: Option<u64>,
}

impl WallTime {
    pub fn write(&self, writer: &mut Writer, ring: Ring<'_>) -> Option<()> {
        let Wait { state, kind, address } = self.wait;
        let mut draft = writer.begin(ring, WALL_TIME, 6)?;
        draft.put_all(&[self.thread.to_word(), self.time_ns, self.amount_ns]);
        draft.put_all(&[pack(state as u32, kind as u32), address, self.running_since_ns.unwrap_or(0)]);
        draft.publish();
        Some(())
    }
}

/// An executable or library, announced when a walk first meets it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Load<Bytes> {
    pub time_ns: u64,
    pub start: u64,
    pub end: u64,
    /// An address in memory less the same address in the file's own terms.
    pub bias: u64,
    /// The [`crate::fingerprint`] of the program headers, which identifies a file that has no build id.
    pub headers: u64,
    pub build_id: Bytes,
    pub path: Bytes,
}

impl Load<&[u8]> {
    pub fn write(&self, writer: &mut Writer, ring: Ring<'_>) -> Option<()> {
        let length =
            self.build_id.len().div_ceil(8).checked_add(self.path.len().div_ceil(8))?.checked_add(6)?;
        let mut draft = writer.begin(ring, LOAD, length)?;
        let lengths = pack(self.build_id.len() as u32, self.path.len() as u32);
        draft.put_all(&[self.time_ns, self.start, self.end, self.bias, self.headers, lengths]);
        draft.put_bytes(self.build_id);
        draft.put_bytes(self.path);
        draft.publish();
        Some(())
    }
}

/// The module that began at `start` is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unload {
    pub time_ns: u64,
    pub start: u64,
}

impl Unload {
    pub fn write(&self, writer: &mut Writer, ring: Ring<'_>) -> Option<()> {
        let mut draft = writer.begin(ring, UNLOAD, 2)?;
        draft.put_all(&[self.time_ns, self.start]);
        draft.publish();
        Some(())
    }
}

/// A thread enters or leaves an isolate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IsolateSwitch {
    pub thread: ThreadKey,
    pub time_ns: u64,
    pub isolate: u64,
    pub entered: bool,
}

impl IsolateSwitch {
    #[inline]
    pub fn write(&self, writer: &mut Writer, ring: Ring<'_>) -> Option<()> {
        let mut draft = writer.begin(ring, SWITCH, 3)?;
        draft.put_all(&[self.thread.to_word(), self.time_ns, self.isolate << 1 | u64::from(self.entered)]);
        draft.publish();
        Some(())
    }
}

/// A piece of something that a runtime tells the collector. Only the collector reads the bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NoticePart<Bytes> {
    pub is_first: bool,
    pub is_last: bool,
    pub bytes: Bytes,
}

pub const MAX_NOTICE_PART: usize = 32 << 10;

impl NoticePart<&[u8]> {
    pub fn write(&self, writer: &mut Writer, ring: Ring<'_>) -> Option<()> {
        let mut draft = writer.begin(ring, NOTICE, self.bytes.len().div_ceil(8).checked_add(1)?)?;
        draft.put(pack(self.bytes.len() as u32, u32::from(self.is_first) | u32::from(self.is_last) << 1));
        draft.put_bytes(self.bytes);
        draft.publish();
        Some(())
    }
}

/// An interpreter, announced when a walk first meets its code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interpreter<'a>(pub &'a InterpreterWords);

impl Interpreter<'_> {
    pub fn write(&self, writer: &mut Writer, ring: Ring<'_>) -> Option<()> {
        let mut draft = writer.begin(ring, INTERPRETER, self.0.len())?;
        draft.put_all(self.0);
        draft.publish();
        Some(())
    }
}

/// The working folder in which the program began, to which an interpreter's paths may be relative.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StartFolder<Bytes>(pub Bytes);

impl StartFolder<&[u8]> {
    pub fn write(&self, writer: &mut Writer, ring: Ring<'_>) -> Option<()> {
        let mut draft = writer.begin(ring, START_FOLDER, self.0.len().div_ceil(8).checked_add(1)?)?;
        draft.put(self.0.len() as u64);
        draft.put_bytes(self.0);
        draft.publish();
        Some(())
    }
}

/// The name that an interpreted program has given a thread. It takes the place of the kernel's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GuestThreadName<Bytes> {
    pub thread: ThreadKey,
    pub name: Bytes,
}

impl GuestThreadName<&[u8]> {
    pub fn write(&self, writer: &mut Writer, ring: Ring<'_>) -> Option<()> {
        let mut draft = writer.begin(ring, GUEST_THREAD_NAME, self.name.len().div_ceil(8).checked_add(2)?)?;
        draft.put_all(&[self.thread.to_word(), self.name.len() as u64]);
        draft.put_bytes(self.name);
        draft.publish();
        Some(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event<'a> {
    Sample { sample: Sample<'a>, cost_ns: u32 },
    Free(Free),
    BlockClass(BlockClass<PackedBytes<'a>>),
    ManagedHeap(ManagedHeap<PackedBytes<'a>>),
    Region(Region),
    Thread(Thread),
    TimerChoice(TimerChoice),
    WallTime(WallTime),
    Load(Load<PackedBytes<'a>>),
    Unload(Unload),
    Switch(IsolateSwitch),
    Mark(Mark),
    Notice(NoticePart<PackedBytes<'a>>),
    Interpreter(Interpreter<'a>),
    StartFolder(StartFolder<PackedBytes<'a>>),
    Function(Function<PackedBytes<'a>>),
    Site(Site<PackedCalls<'a>>),
    CodeBytes(CodeBytes<PackedBytes<'a>>),
    LabelSet(LabelSet<PackedBytes<'a>>),
    GuestThreadName(GuestThreadName<PackedBytes<'a>>),
}

impl<'a> Event<'a> {
    /// Returns `None` for a record that the probe cannot have written.
    pub fn decode(kind: u32, words: &'a [u64]) -> Option<Self> {
        match (kind, words) {
            (SAMPLE, _) => Self::decode_sample(words),
            (FREE, &[id, time_ns, flag]) => Some(Self::Free(Free { id, time_ns, is_pool_chunk: flag != 0 })),
            (THREAD, &[key, time_ns, wants_timer, low, high]) => {
                let name = (u128::from(high) << 64 | u128::from(low)).to_le_bytes();
                Some(Self::Thread(Thread {
                    key: ThreadKey::from_word(key),
                    time_ns,
                    name,
                    wants_timer: wants_timer != 0,
                }))
            }
            (TIMER_CHOICE, &[thread, time_ns, wants_perf]) => Some(Self::TimerChoice(TimerChoice {
                thread: ThreadKey::from_word(thread),
                time_ns,
                wants_perf: wants_perf != 0,
            })),
            (WALL_TIME, &[thread, time_ns, amount_ns, kinds, address, since_ns]) => {
                let (state, kind) = unpack(kinds);
                let (state, kind) =
                    (WaitState::from_number(state as u8)?, LockKind::from_number(kind as u8)?);
                Some(Self::WallTime(WallTime {
                    thread: ThreadKey::from_word(thread),
                    time_ns,
                    amount_ns,
                    wait: Wait { state, kind, address },
                    running_since_ns: (since_ns != 0).then_some(since_ns),
                }))
            }
            (LOAD, &[time_ns, start, end, bias, headers, lengths, ref rest @ ..]) if start < end => {
                let (build_id_length, path_length) = unpack(lengths);
                let (build_id, rest) = PackedBytes::split_from(rest, build_id_length, MAX_BUILD_ID)?;
                let (path, _) = PackedBytes::split_from(rest, path_length, MAX_PATH)?;
                Some(Self::Load(Load { time_ns, start, end, bias, headers, build_id, path }))
            }
            (SWITCH, &[thread, time_ns, word]) => Some(Self::Switch(IsolateSwitch {
                thread: ThreadKey::from_word(thread),
                time_ns,
                isolate: word >> 1,
                entered: word & 1 == 1,
            })),
            (NOTICE, &[shape, ref rest @ ..]) => {
                let (length, flags) = unpack(shape);
                let (bytes, _) = PackedBytes::split_from(rest, length, MAX_NOTICE_PART)?;
                Some(Self::Notice(NoticePart { is_first: flags & 1 != 0, is_last: flags & 2 != 0, bytes }))
            }
            (INTERPRETER, _) => Some(Self::Interpreter(Interpreter(words.try_into().ok()?))),
            (START_FOLDER, &[length, ref rest @ ..]) => Some(Self::StartFolder(StartFolder(
                PackedBytes::split_from(rest, length as u32, MAX_PATH)?.0,
            ))),
            (BLOCK_CLASS, _) => BlockClass::decode(words).map(Self::BlockClass),
            (MANAGED_HEAP, _) => ManagedHeap::decode(words).map(Self::ManagedHeap),
            (MARK, _) => Mark::decode(words).map(Self::Mark),
            (REGION, _) => Region::decode(words).map(Self::Region),
            (FUNCTION, _) => Function::decode(words).map(Self::Function),
            (SITE, _) => Site::decode(words).map(Self::Site),
            (LABEL_SET, _) => LabelSet::decode(words).map(Self::LabelSet),
            (CODE_BYTES, _) => CodeBytes::decode(words).map(Self::CodeBytes),
            (GUEST_THREAD_NAME, &[thread, length, ref rest @ ..]) => {
                let (name, _) = PackedBytes::split_from(rest, length as u32, MAX_PATH)?;
                Some(Self::GuestThreadName(GuestThreadName { thread: ThreadKey::from_word(thread), name }))
            }
            (UNLOAD, &[time_ns, start]) => Some(Self::Unload(Unload { time_ns, start })),
            _ => None,
        }
    }

    fn decode_sample(words: &'a [u64]) -> Option<Self> {
        let &[time_ns, weight_ns, thread, shape, ref rest @ .., costs] = words else { return None };
        let mut rest = rest;
        let (shared_frames, flags) = unpack(shape);
        let (rule_misses, cost_ns) = unpack(costs);
        if flags % (1 << KIND_SHIFT) >= HAS_BLOCK << 1 {
            return None;
        }
        let mut tags = Tags::default();
        if flags & HAS_TAGS != 0 {
            let &[isolate, labels, word] = rest.split_off(..3)? else { return None };
            let (state, class) = unpack(word);
            tags = Tags { isolate, labels, state, class };
        }
        let mut block = None;
        if flags & HAS_BLOCK != 0 {
            let &[id, size, interval] = rest.split_off(..3)? else { return None };
            block = Some(Block {
                id,
                size,
                interval,
                kind: BlockKind::from_number((flags >> KIND_SHIFT) as u8)?,
            });
        }
        let sample = Sample {
            time_ns,
            weight_ns,
            thread: ThreadKey::from_word(thread),
            source: Source::from_number(flags as u8)?,
            end: WalkEnd::from_number((flags >> 8) as u8)?,
            tags,
            block,
            shared_frames,
            new_frames: rest,
            rule_misses,
        };
        Some(Self::Sample { sample, cost_ns })
    }
}
