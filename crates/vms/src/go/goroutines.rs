//! The goroutines that are on no thread, and why they wait.
//!
//! A stripped program has no symbol for `allgs`, the slice of all goroutines, nor for `waitReasonStrings`. So its
//! variables are searched for them once. See `runtime2.go` and `proc.go`.

use tickscope_pclntab::Function;
use tickscope_reader::{
    Fields, LockKind, SuspendedTask, Target, Text, Thread, Wait, WaitState, could_be_pointer,
};

use super::detect::GoLayout;
use super::machine::{SAVED_PC, SAVED_SP};
use super::rule::tables;

/// The words of the reader's tables, after the pclntab's.
const ALL_GOROUTINES: usize = 16;
const REASONS: usize = 17;

// The bounds of each kind of variable, in the module data.
const INITIALISED: u64 = 208;
const ZEROED: u64 = 224;
/// A goroutine's saved registers point back to it.
const SAVED_G: u64 = 72;

const RUNNABLE: u32 = 1;
const WAITING: u32 = 4;
/// It is added to a status while the collector scans the stack.
const SCANNED: u32 = 0x1000;
const MAX_GOROUTINES: u64 = 1 << 24;
const MAX_SEARCHED_BYTES: u64 = 64 << 20;
const CHUNK_WORDS: usize = 512;

pub(super) type Reason = Text<48>;

struct Offsets {
    saved_fp: u64,
    /// `atomicstatus`. The id follows it, and the reason is 32 bytes after it.
    status: u64,
    start_pc: u64,
}

impl Offsets {
    fn of(target: &Target<'_>) -> Self {
        let (saved_fp, status, start_pc) = match target.version.minor {
            ..=20 => (104, 144, 312),
            21 | 22 => (104, 144, 296),
            23 | 24 => (104, 152, 304),
            25 => (96, 144, 296),
            _ => (96, 144, 304),
        };
        Self { saved_fp, status, start_pc }
    }
}

/// Calls `visit` with each address in a range and the word there, until it returns true.
fn visit_words(
    thread: &dyn Thread,
    start: u64,
    end: u64,
    mut visit: impl FnMut(u64, u64) -> bool,
) -> Option<()> {
    let mut chunk = [[0; 8]; CHUNK_WORDS];
    for first in (start..end).step_by(CHUNK_WORDS * 8) {
        let words = chunk.get_mut(..CHUNK_WORDS.min(end.wrapping_sub(first) as usize / 8))?;
        if thread.read(first, words.as_flattened_mut()) < words.as_flattened().len() {
            return None;
        }
        if (first..).step_by(8).zip(words).any(|(address, word)| visit(address, u64::from_le_bytes(*word))) {
            break;
        }
    }
    Some(())
}

/// The first variable of a kind that passes a test of its address and its first word. The answer is kept in `slot`.
fn variable(target: &mut Target<'_>, slot: usize, kind: u64, test: impl Fn(u64, u64) -> bool) -> Option<u64> {
    let (thread, module) = (target.thread, target.layout::<GoLayout>().module_data);
    let found = target.tables.get_mut(slot)?;
    if *found == 0 {
        let start = thread.pointer_at(module, kind)?;
        let end = thread.u64_at(module, kind.wrapping_add(8))?.min(start.wrapping_add(MAX_SEARCHED_BYTES));
        visit_words(thread, start, end & !7, |address, word| {
            let is_it = test(address, word);
            *found = if is_it { address } else { 0 };
            is_it
        })?;
    }
    (*found != 0).then_some(*found)
}

pub(super) fn list(target: &mut Target<'_>, visit: &mut dyn FnMut(u64)) -> Option<()> {
    let (thread, id) = (target.thread, Offsets::of(target).status.wrapping_add(8));
    let begins_with_main = |slice: u64, array: u64| {
        let (length, capacity) = (thread.u64_at(slice, 8)?, thread.u64_at(slice, 16)?);
        let main = thread.pointer_at(array, 0)?;
        let is_slice = (1..=capacity).contains(&length) && capacity <= MAX_GOROUTINES;
        Some(is_slice && thread.u64_at(main, SAVED_G)? == main && thread.u64_at(main, id)? == 1)
    };
    let slice = variable(target, ALL_GOROUTINES, ZEROED, |address, word| {
        could_be_pointer(word) && begins_with_main(address, word) == Some(true)
    })?;
    // The slice only grows, so a length that is read first fits any later array.
    let length = thread.u64_at(slice, 8)?.min(MAX_GOROUTINES);
    let array = thread.pointer_at(slice, 0)?;
    visit_words(thread, array, array.checked_add(length.wrapping_mul(8))?, |_, g| {
        visit(g);
        false
    })
}

/// The runtime's own goroutines are left out, as in Go's tracebacks.
pub(super) fn suspended(target: &mut Target<'_>, g: u64) -> Option<SuspendedTask> {
    let (thread, offsets) = (target.thread, Offsets::of(target));
    let wait = wait_of(reason(target, g)?.as_bytes());
    let tables = tables(target)?;
    let mut start = Text::<16>::default();
    start
        .push_c_string(thread, Function::at(&tables, thread, thread.u64_at(g, offsets.start_pc)?)?.name())?;
    if start.as_bytes().starts_with(b"runtime.") && start.as_bytes() != b"runtime.main" {
        return None;
    }
    let [pc, sp, fp] = [SAVED_PC, SAVED_SP, offsets.saved_fp].map(|offset| thread.u64_at(g, offset));
    let id = thread.u64_at(g, offsets.status.wrapping_add(8))?;
    Some(SuspendedTask { address: g, wait, id, registers: Some([pc?, sp?, fp?]) })
}

/// In the words of Go's tracebacks. `None` for a goroutine that is on a thread or has ended.
pub(super) fn reason(target: &mut Target<'_>, g: u64) -> Option<Reason> {
    const FIRST: &[u8] = b"GC assist marking";
    let (thread, status) = (target.thread, Offsets::of(target).status);
    let mut reason = Reason::default();
    match thread.u32_at(g, status)? & !SCANNED {
        RUNNABLE => reason.push(b"runnable"),
        WAITING => {
            // A string is an address and a length, and the list begins with an empty one.
            let length_of_first = variable(target, REASONS, INITIALISED, |address, word| {
                let text =
                    || thread.bytes_at::<{ FIRST.len() }>(thread.read_u64(address.wrapping_sub(8))?, 0);
                word == FIRST.len() as u64 && text().is_some_and(|text| text == FIRST)
            })?;
            let number = thread.u8_at(g, status.wrapping_add(32))?;
            let string = length_of_first.wrapping_sub(24).wrapping_add(u64::from(number).wrapping_mul(16));
            reason.push_from(thread, thread.u64_at(string, 0)?, thread.u64_at(string, 8)?)?;
        }
        _ => return None,
    }
    Some(reason)
}

fn wait_of(reason: &[u8]) -> Wait {
    match reason {
        b"sync.Mutex.Lock" | b"sync.RWMutex.Lock" | b"sync.RWMutex.RLock" => {
            Wait::for_lock(LockKind::GoLock, 0)
        }
        // Go 1.19 says this of locks too.
        b"semacquire" => Wait { state: WaitState::Futex, kind: LockKind::GoLock, address: 0 },
        b"runnable" | b"preempted" => Wait::of(WaitState::RunQueue),
        b"sleep" => Wait::of(WaitState::Timer),
        b"IO wait" => Wait::of(WaitState::Socket),
        _ if [&b"chan "[..], b"select", b"sync."].iter().any(|start| reason.starts_with(start)) => {
            Wait::of(WaitState::Condition)
        }
        _ => Wait::of(WaitState::Other),
    }
}
