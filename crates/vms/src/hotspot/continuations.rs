//! Virtual threads, from Java 21 (`continuationFreezeThaw.cpp`, `stackChunkFrameStream_x86.inline.hpp`).
//!
//! A carrier runs one by calling `Continuation.enterSpecial`, whose frame is the *entry*. A thread that yields *freezes* its
//! frames into *chunks* on the heap, and only the innermost are *thawed* when it goes on. The last of those returns to the
//! *barrier*, a stub that thaws some more. So the step from the barrier is to the entry, and the frozen frames lie between.
//!
//! The path to those is `JavaThread` → `Thread.cont` → `Continuation.tail` → `StackChunk.parent`. While frames are being
//! frozen or thawed they are in both places or in neither, and the sample has only the carrier's.

use tickscope_reader::{Fields, NativeFrame, RawFrame, RawFrames, digest};
use tickscope_unwind::Caller;

use super::classes::{self, CONTINUATION, Field, STACK_CHUNK};
use super::code_cache::{Blob, is_in_interpreter, learn_interpreter};
use super::java_thread::current;
use super::jvm::Jvm;
use super::objects::Objects;
use super::tables::Row;
use super::{compiled, interpreted, nmethods};

const MEMO_KIND: u64 = u64::from_le_bytes(*b"jvm cont");
/// Where an entry has the address of the one outside it.
const ENTRY_PARENT: u8 = 8;
const MAX_NESTING: usize = 16;
const MAX_CHUNKS: usize = 4096;
/// What we look for in `enterSpecial` is in this many bytes.
const ENTER_BYTES: u64 = 512;

/// What has to be worked out, because the JVM's tables leave it out.
#[derive(Clone, Copy)]
enum Learned {
    Enter,
    Yield,
    /// The offset of `JavaThread::_cont_entry`.
    EntryOffset,
    /// Where `enterSpecial` goes on after a thread has ended.
    ReturnAddress,
    /// The offset of the frames in a chunk.
    StackOffset,
}

fn learned(jvm: &mut Jvm<'_>, what: Learned) -> Option<u64> {
    jvm.remembered(digest(&[MEMO_KIND, what as u64]), |jvm| match what {
        Learned::Enter => classes::code_of_method(jvm, classes::find(jvm, CONTINUATION)?, b"enterSpecial"),
        Learned::Yield => classes::code_of_method(jvm, classes::find(jvm, CONTINUATION)?, b"doYield"),
        Learned::StackOffset => classes::instance_bytes(jvm, classes::find(jvm, STACK_CHUNK)?),
        Learned::EntryOffset => search_enter(jvm, |_, _, code| match code {
            // mov rax, [r15 + offset]; mov [rsp + 8], rax
            [0x49, 0x8b, 0x87, a, b, c, d, 0x48, 0x89, 0x44, 0x24, ENTRY_PARENT] => {
                Some(u32::from_le_bytes([a, b, c, d]).into())
            }
            _ => None,
        }),
        Learned::ReturnAddress => search_enter(jvm, |jvm, address, code| {
            let [0xe8, a, b, c, d, ..] = code else { return None };
            let next = address.checked_add(5)?;
            let callee =
                Blob::holding(jvm, next.checked_add_signed(i32::from_le_bytes([a, b, c, d]).into())?)?;
            has_our_stubs(jvm, &callee)?.then_some(next)
        }),
    })
}

fn search_enter(jvm: &mut Jvm<'_>, test: fn(&Jvm<'_>, u64, [u8; 12]) -> Option<u64>) -> Option<u64> {
    let enter = learned(jvm, Learned::Enter)?;
    let code = Blob::at(jvm, enter)?.code;
    code.take(ENTER_BYTES as usize).find_map(|address| test(jvm, address, jvm.thread.bytes_at(address, 0)?))
}

fn has_our_stubs(jvm: &Jvm<'_>, blob: &Blob) -> Option<bool> {
    Some(jvm.release >= 21 && blob.name(jvm)?.as_bytes().starts_with(b"StubRoutines (continuation"))
}

pub struct ContinuationStep {
    pub caller: Caller,
    /// The frame is only the barrier's address, in the place of the frozen frames.
    pub is_barrier: bool,
}

/// `None` unless the frame is in one of the stubs that thaw frames or drop them. Those move the stack pointer freely.
pub fn step(jvm: &mut Jvm<'_>, blob: &Blob, frame: &NativeFrame) -> Option<ContinuationStep> {
    // mov rsp, [r15 + offset]
    const BARRIER_START: [u8; 3] = [0x49, 0x8b, 0xa7];
    if !has_our_stubs(jvm, blob)? {
        return None;
    }
    let thread = current(jvm, frame.sp)?;
    let entries = core::iter::successors(innermost_entry(jvm, thread), |&entry| {
        jvm.thread.pointer_at(entry, ENTRY_PARENT.into())
    });
    let entry = entries.take(MAX_NESTING).find(|&entry| entry >= frame.sp)?;
    let enter = learned(jvm, Learned::Enter)?;
    let fp = entry.checked_add(Blob::at(jvm, enter)?.frame_bytes(jvm)?)?.checked_sub(16)?;
    Some(ContinuationStep {
        caller: Caller { return_address: learned(jvm, Learned::ReturnAddress)?, sp: entry, fp },
        is_barrier: !frame.is_interrupted && jvm.thread.bytes_at(frame.pc, 1)? == BARRIER_START,
    })
}

fn innermost_entry(jvm: &mut Jvm<'_>, thread: u64) -> Option<u64> {
    let offset = learned(jvm, Learned::EntryOffset)?;
    jvm.thread.pointer_at(thread, offset)
}

/// Pushes the frames that the barrier below `entry` stands for, or a gap. It returns `None` only at the depth limit.
pub fn push_frozen(
    jvm: &mut Jvm<'_>,
    entry: u64,
    leaf: &NativeFrame,
    frames: &mut RawFrames<'_>,
) -> Option<()> {
    let thawed = frames.len();
    if push_chunks(jvm, entry, leaf, frames).is_some() {
        return Some(());
    }
    if frames.has_overflowed() {
        return None;
    }
    frames.truncate(thawed);
    // No method is at this address, so the sample marks a gap in its place.
    frames.push(RawFrame::default())
}

fn push_chunks(jvm: &mut Jvm<'_>, entry: u64, leaf: &NativeFrame, frames: &mut RawFrames<'_>) -> Option<()> {
    let thread = current(jvm, entry)?;
    // A carrier that has run on may have another virtual thread by now. Only the JDK's own classes can nest continuations.
    if jvm.thread.has_run_on() || innermost_entry(jvm, thread)? != entry {
        return None;
    }
    if is_freezing(jvm, thread, entry, leaf)? {
        frames.truncate(0);
        return Some(());
    }
    let objects = Objects::new(jvm, thread)?;
    let carrier = objects.thread_object(jvm)?;
    let continuation = objects.get(jvm, carrier, Field::ThreadContinuation)?;
    let mut chunk = objects.get(jvm, continuation, Field::ContinuationTail)?;
    let thawed = frames.len();
    for _ in 0..MAX_CHUNKS {
        if chunk == 0 {
            return (frames.len() > thawed && !objects.has_paused(jvm)?).then_some(());
        }
        push_chunk(jvm, chunk, frames)?;
        let parent = objects.get(jvm, chunk, Field::ChunkParent)?;
        // The chunk may have been moved, and its old place used again, while we read it.
        let sp = Field::ChunkSp.of(jvm, chunk)?;
        if objects.may_move_at_any_time() && jvm.thread.read_anew(sp)? != jvm.thread.u32_at(sp, 0)? {
            return None;
        }
        chunk = parent;
    }
    None
}

/// The JVM points the thread's anchor at the entry before it changes a chunk. `doYield` clears the anchor again just before
/// it drops the frames.
fn is_freezing(jvm: &mut Jvm<'_>, thread: u64, entry: u64, leaf: &NativeFrame) -> Option<bool> {
    let code = learned(jvm, Learned::Yield).and_then(|blob| Blob::at(jvm, blob)).map(|blob| blob.code);
    let is_in_yield = code.is_some_and(|code| code.contains(&leaf.pc));
    Some(is_in_yield || jvm.u64(jvm.address(thread, Row::ThreadAnchor)?, Row::AnchorSp)? == entry)
}

/// The frames are laid out as on a stack. But the interpreter's pointers into it are offsets, in words.
fn push_chunk(jvm: &mut Jvm<'_>, chunk: u64, frames: &mut RawFrames<'_>) -> Option<()> {
    const SENDER_SP: u64 = 8;
    const LOCALS: u64 = 56;
    let start = chunk.checked_add(learned(jvm, Learned::StackOffset)?)?;
    let mut bytes_in = |field: Field| {
        let address = field.of(jvm, chunk)?;
        Some(u64::from(jvm.thread.u32_at(address, 0)?).wrapping_mul(8))
    };
    let mut sp = start.checked_add(bytes_in(Field::ChunkSp)?)?;
    // The first updates of Java 21 keep the size of the outermost frame's arguments instead.
    let end = start.checked_add(match bytes_in(Field::ChunkBottom) {
        Some(bottom) => bottom,
        None => bytes_in(Field::ChunkSize)?.checked_sub(bytes_in(Field::ChunkArgumentSize)?)?,
    })?;
    let thread = jvm.thread;
    let follow = |base: u64, below: u64| {
        Some(base.wrapping_add(thread.read_u64(base.checked_sub(below)?)?.wrapping_mul(8)))
    };
    // An interpreted callee extends its caller's frame, which without that begins here.
    let mut unextended_sp = sp;
    while sp.saturating_add(16) < end {
        let pc = thread.read_u64(sp.checked_sub(8)?)?.checked_sub(1)?;
        if !is_in_interpreter(jvm, pc) {
            let blob = Blob::holding(jvm, pc)?;
            if blob.is_nmethod(jvm)? {
                let frame = NativeFrame { pc, sp: unextended_sp, ..NativeFrame::default() };
                frames.push(nmethods::frame(
                    jvm,
                    blob.address,
                    compiled::step(jvm, &blob, &frame, false, true)?.pc,
                )?)?;
                sp = unextended_sp.checked_add(blob.frame_bytes(jvm)?)?;
                unextended_sp = sp;
                continue;
            }
            learn_interpreter(jvm, &blob);
            is_in_interpreter(jvm, pc).then_some(())?;
        }
        let fp = follow(sp.checked_sub(16)?, 0).filter(|fp| (sp..end).contains(fp))?;
        frames.push(interpreted::frame(jvm, fp, false)?)?;
        if follow(fp, LOCALS)?.saturating_add(8) >= end {
            break;
        }
        (sp, unextended_sp) = (fp.checked_add(16)?, follow(fp, SENDER_SP)?);
    }
    Some(())
}
