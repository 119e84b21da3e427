//! Reading what a runtime that links the library has said of a sleeping thread: its tags and its shadow stack.
//!
//! The runtime's own walker is never called, because the thread can wake at any moment.

use std::mem::offset_of;

use tickscope_guests::Fields;
use tickscope_probe::context::{self, InterpreterFrame};
use tickscope_unwind::ProcessMemory;
use tickscope_wire::event::{Frame, Tags};

pub struct Context {
    pub tags: Tags,
    /// Innermost first, each with its position on the native stack.
    pub shadow: Vec<(u64, Frame)>,
}

impl Context {
    /// It reads the innermost `depth` frames.
    pub fn read(memory: &dyn ProcessMemory, address: u64, depth: usize) -> Option<Self> {
        const FRAME_BYTES: usize = size_of::<InterpreterFrame>();
        let bytes = memory.bytes_at::<{ size_of::<context::Context>() }>(address, 0)?;
        let word = |offset: usize| bytes[offset..].first_chunk().map_or(0, |&word| u64::from_le_bytes(word));
        let tags = Tags {
            isolate: word(offset_of!(context::Context, isolate)),
            labels: word(offset_of!(context::Context, labels)),
            state: word(offset_of!(context::Context, state)) as u32,
            class: 0,
        };
        let is_walkable = tags.state & Tags::UNSAFE_TO_WALK == 0;
        let count =
            if is_walkable { word(offset_of!(context::Context, shadow_depth)) as u32 as usize } else { 0 };
        let mut frames = vec![[0; FRAME_BYTES]; count.min(depth)];
        let first = word(offset_of!(context::Context, shadow))
            .wrapping_add(((count - frames.len()) * FRAME_BYTES) as u64);
        if !frames.is_empty() && memory.read(first, frames.as_flattened_mut()) < frames.len() * FRAME_BYTES {
            return None;
        }
        let placed = |&bytes: &[u8; FRAME_BYTES]| {
            let fields = u128::from_le_bytes(bytes);
            ((fields >> 64) as u64, Frame::interpreted(fields as u32, (fields >> 32) as u32))
        };
        Some(Self { tags, shadow: frames.iter().rev().map(placed).collect() })
    }
}
