//! The memory that readers work in, of which each lane has a part.
//!
//! Its addresses are reserved as the process starts, and a lane's part is made writable at its first sample. The signal
//! handler must not have the kernel choose an address: the program may have just unmapped a range that it is about to map
//! again.

use core::mem::MaybeUninit;
use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicUsize};

use tickscope_guests::{Announced, BlockCache, NativeFrame, Placed, RawFrame, Workspace};
use tickscope_probe as probe;
use tickscope_wire::Settings;

use super::start::Interpreters;

const MAX_LANES: usize = Settings::MAX_LANES as usize;
const LARGEST_PAGE: usize = 64 << 10;
const FRAME_BYTES: usize = size_of::<NativeFrame>() + size_of::<(RawFrame, usize)>() + size_of::<Placed>();

/// The reserved addresses, or zeros if there are none. `END` is set last, and read first.
static START: AtomicUsize = AtomicUsize::new(0);
static END: AtomicUsize = AtomicUsize::new(0);
/// Each is used only by the holder of its lane.
static IS_WRITABLE: [AtomicBool; MAX_LANES] = [const { AtomicBool::new(false) }; MAX_LANES];

fn lane_bytes(depth: usize) -> Option<usize> {
    depth.checked_mul(FRAME_BYTES)?.checked_add(size_of::<Header>())?.checked_next_multiple_of(LARGEST_PAGE)
}

/// Call it while the process has no sink: as it starts, and in the child of a `fork`, which has none of the memory.
pub fn reserve(settings: &Settings) -> Option<()> {
    START.store(0, Relaxed);
    END.store(0, Relaxed);
    for is_writable in &IS_WRITABLE {
        is_writable.store(false, Relaxed);
    }
    reserve_late(settings)
}

/// Call it outside the signal handler, in a process that has reserved nothing. Other threads may be taking samples.
pub fn reserve_late(settings: &Settings) -> Option<()> {
    let bytes = lane_bytes(settings.depth as usize)?.checked_mul(settings.lanes as usize)?;
    let start = probe::reserve(bytes).ok()?;
    START.store(start, Relaxed);
    END.store(start.wrapping_add(bytes), Release);
    Some(())
}

pub fn addresses() -> Range<u64> {
    let end = END.load(Acquire);
    if end == 0 { 0..0 } else { START.load(Relaxed) as u64..end as u64 }
}

/// The start of a lane's memory. The three buffers follow. All zeros is valid.
struct Header {
    workspace: Workspace,
    blocks: BlockCache,
    announced: Announced,
    known: MaybeUninit<KnownInterpreters>,
}

/// The lane's copy of the list of interpreters.
#[derive(Default)]
pub struct KnownInterpreters {
    pub list: Interpreters,
    /// The generation of the collector's offers that it was made from, whether memory could be read then, and whether
    /// a JVM had started.
    pub made_for: Option<(u64, bool, bool)>,
}

pub struct LaneMemory<'a> {
    pub workspace: &'a mut Workspace,
    pub blocks: &'a mut BlockCache,
    pub announced: &'a mut Announced,
    pub known: &'a mut KnownInterpreters,
    pub native: &'a mut [NativeFrame],
    pub raw: &'a mut [(RawFrame, usize)],
    pub placed: &'a mut [Placed],
}

/// `None` if no addresses were reserved, or the kernel has no memory to give.
///
/// # Safety
///
/// The caller holds the lane for as long as it uses the result, and `depth` is that of the settings.
pub unsafe fn memory<'a>(lane: usize, depth: usize) -> Option<LaneMemory<'a>> {
    let bytes = lane_bytes(depth)?;
    let end = END.load(Acquire);
    let start = lane.checked_mul(bytes)?.checked_add(START.load(Relaxed))?;
    if start.checked_add(bytes)? > end {
        return None;
    }
    let is_writable = IS_WRITABLE.get(lane)?;
    let is_new = !is_writable.load(Relaxed);
    if is_new {
        // SAFETY: it is this lane's part of the reserved addresses.
        unsafe { probe::commit(start, bytes) }.ok()?;
        is_writable.store(true, Relaxed);
    }
    let header = start as *mut Header;
    // SAFETY: these are separate pieces of that part, all aligned to eight bytes and valid as zeros, and ours by the lane.
    // `known` is set before its first use.
    unsafe {
        let native = header.add(1).cast::<NativeFrame>();
        let raw = native.add(depth).cast::<(RawFrame, usize)>();
        let placed = raw.add(depth).cast::<Placed>();
        let Header { workspace, blocks, announced, known } = &mut *header;
        if is_new {
            known.write(KnownInterpreters::default());
        }
        Some(LaneMemory {
            workspace,
            blocks,
            announced,
            known: known.assume_init_mut(),
            native: core::slice::from_raw_parts_mut(native, depth),
            raw: core::slice::from_raw_parts_mut(raw, depth),
            placed: core::slice::from_raw_parts_mut(placed, depth),
        })
    }
}
