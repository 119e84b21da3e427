//! The memory that readers work in. Each lane gets its own at its first sample of a process with an interpreter.

use core::mem::MaybeUninit;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicPtr, AtomicUsize};

use tickscope_guests::{BlockCache, NativeFrame, Placed, RawFrame, Workspace};
use tickscope_probe::Mapping;
use tickscope_wire::Settings;

use super::output::Announced;
use super::start::Interpreters;

const LANES: usize = Settings::MAX_LANES as usize;

/// Each is written only by the holder of its lane.
static MEMORIES: [AtomicPtr<Header>; LANES] = [const { AtomicPtr::new(core::ptr::null_mut()) }; LANES];
/// The size of each, or zero while there is none.
static MEMORY_BYTES: AtomicUsize = AtomicUsize::new(0);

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
    /// The generation of the collector's offers that it was made from, and whether memory could be read then.
    pub made_for: Option<(u64, bool)>,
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

/// `None` if the kernel has no memory to give.
///
/// # Safety
///
/// The caller holds the lane for as long as it uses the result, and `depth` is the same at every call.
pub unsafe fn memory<'a>(lane: usize, depth: usize) -> Option<LaneMemory<'a>> {
    const FRAME_BYTES: usize =
        size_of::<NativeFrame>() + size_of::<(RawFrame, usize)>() + size_of::<Placed>();
    let slot = MEMORIES.get(lane)?;
    let mut header = slot.load(Relaxed);
    let is_new = header.is_null();
    if is_new {
        let bytes = depth
            .checked_mul(FRAME_BYTES)?
            .checked_add(size_of::<Header>())?
            .checked_next_multiple_of(4096)?;
        header = Mapping::private(bytes).ok()?.not_inherited().leak().cast();
        MEMORY_BYTES.store(bytes, Relaxed);
        slot.store(header, Relaxed);
    }
    // SAFETY: these are separate parts of the mapping, all aligned to eight bytes and valid as zeros, and ours by the lane.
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

pub fn for_each_mapping(visit: &mut impl FnMut(Range<u64>)) {
    for slot in &MEMORIES {
        let start = slot.load(Relaxed) as u64;
        if start != 0 {
            visit(start..start.saturating_add(MEMORY_BYTES.load(Relaxed) as u64));
        }
    }
}

/// Call it in the child after a `fork`, which has none of the mappings.
pub fn forget_parent() {
    for slot in &MEMORIES {
        // Only slots that are set are written, which spares the child copying the page.
        if !slot.load(Relaxed).is_null() {
            slot.store(core::ptr::null_mut(), Relaxed);
        }
    }
}
