//! Turning calls into raw frames, whose keys tell apart any two functions that take the same address in turn.

use tickscope_reader::{Fields, RawFrame, digest};

use super::calls::Call;
use super::heap::Heap;
use super::live_pc::Position;
use super::proto::Proto;

/// `code` is the prototype, and `detail` is the caller's call if its instruction names this function.
pub const LUA_FUNCTION: u8 = 0;
/// A C function has no name but what its caller calls it. So `code` and `position` are the caller's, and are both in the
/// function's key.
pub const C_FUNCTION: u8 = 1;

/// The bits of `RawFrame::position` that hold a [`Position`].
const POSITION_MASK: u64 = (1 << 33) - 1;

pub fn position_of(frame: &RawFrame) -> Position {
    Position::from_word(frame.position & POSITION_MASK)
}

#[derive(Clone, Copy, Default)]
struct Source {
    address: u64,
    digest: u64,
    is_lua_file: bool,
}

/// Makes the frames of one sample. It remembers the last few chunks, since most callers share one.
#[derive(Default)]
pub struct Keys {
    sources: [Source; 8],
    next: usize,
}

impl Keys {
    #[inline]
    pub fn lua_frame(
        &mut self,
        heap: Heap<'_>,
        proto: &Proto,
        position: Position,
        caller: u64,
    ) -> Option<RawFrame> {
        let source = self.source(heap, proto.source)?;
        let mut position_word = position.to_word();
        // Generated chunks can share their name and shape, and differ only in their lines.
        if !source.is_lua_file {
            position_word |= u64::from(proto.line(heap, position.index)?) << 33;
        }
        let check = digest(&[proto.shape, source.digest]);
        Some(RawFrame {
            kind: LUA_FUNCTION,
            code: proto.address,
            check,
            position: position_word,
            detail: caller,
        })
    }

    /// The frame of the C function that `caller` is calling. Its code tells apart generated chunks that differ only in
    /// which function they call.
    pub fn c_frame(&mut self, heap: Heap<'_>, call: &Call, caller: &Call) -> Option<RawFrame> {
        let proto = caller.proto.as_ref()?;
        let position = Position::at(caller.saved_index()?).to_word();
        let check = digest(&[proto.shape, self.source(heap, proto.source)?.digest, position, call.closure]);
        Some(RawFrame { kind: C_FUNCTION, code: proto.address, check, position, detail: 0 })
    }

    #[inline]
    fn source(&mut self, heap: Heap<'_>, address: u64) -> Option<Source> {
        if address == 0 {
            return Some(Source::default());
        }
        if let Some(&source) = self.sources.iter().find(|source| source.address == address) {
            return Some(source);
        }
        // The string's own hash will not do: Lua leaves it out of a long string, or takes only some of the bytes.
        let string = heap.string(address)?;
        let is_lua_file = heap.first_byte(string)? == b'@'
            && heap.thread.bytes_at(string.start, string.length.saturating_sub(4)) == Some(*b".lua");
        let source = Source { address, digest: heap.digest_string(string)?, is_lua_file };
        *self.sources.get_mut(self.next)? = source;
        self.next = self.next.wrapping_add(1).checked_rem(self.sources.len())?;
        Some(source)
    }
}
