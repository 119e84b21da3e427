//! What the agent and the collector tell each other about gdb's JIT interface.
//!
//! By that interface a compiler keeps a list of ELF *images* in its memory, which describe the code that it has generated.
//! The list begins at a *descriptor*, the variable `__jit_debug_descriptor`.

use core::ffi::CStr;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use crate::atomic::AtomicU64;

pub const DESCRIPTOR: &CStr = c"__jit_debug_descriptor";

/// The first byte of a [`Notice`]. No notice that is a record has this tag.
const TAG: u8 = 120;
/// An image's check word covers two runs of this many bytes.
const CHECKED_BYTES: usize = 2048;

/// Carries the addresses of descriptors from the collector, which can see local symbols, to the agent. The collector
/// fills a word that is zero, and the agent takes it by making it zero again.
#[derive(Clone, Copy)]
pub struct Mailbox<'a>(pub(crate) &'a [AtomicU64]);

impl Mailbox<'_> {
    /// Returns false if there is no room.
    pub fn put(&self, address: u64) -> bool {
        self.0.iter().any(|word| word.compare_exchange(0, address, Relaxed, Relaxed).is_ok())
    }

    #[inline]
    pub fn take(&self) -> Option<u64> {
        let word = self.0.iter().find(|word| word.load(Relaxed) != 0)?;
        Some(word.swap(0, Relaxed)).filter(|&address| address != 0)
    }
}

/// An image in the process's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Image {
    pub address: u64,
    pub length: u64,
    /// The offset at which the names of its symbols end.
    pub names_end: u64,
}

impl Image {
    /// A word that tells the image from its successor at the same address. It is made from the image's start and its last
    /// names, which for a small image is all of it. `read` fills a buffer from an offset.
    pub fn check_word(&self, mut read: impl FnMut(u64, &mut [u8]) -> Option<()>) -> Option<u64> {
        const RUN: u64 = CHECKED_BYTES as u64;
        let second_end = if self.length <= 2 * RUN { self.length } else { self.names_end.min(self.length) };
        let mut check = self.length;
        for run in [0..self.length.min(RUN), second_end.saturating_sub(RUN).max(RUN)..second_end] {
            if run.is_empty() {
                continue;
            }
            let mut buffer = [0; CHECKED_BYTES];
            read(run.start, buffer.get_mut(..run.end.wrapping_sub(run.start) as usize)?)?;
            for &word in buffer.as_chunks().0 {
                check =
                    (check ^ u64::from_le_bytes(word)).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
            }
        }
        Some(check)
    }
}

/// From this time on, `image` describes the code at these addresses. If its length is zero, none does.
///
/// The image's bytes and then the code's follow the notice, unless the ring had no room for them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Notice {
    pub time_ns: u64,
    pub code: Range<u64>,
    pub image: Image,
    pub check_word: u64,
}

impl Notice {
    pub const BYTES: usize = 64;

    pub fn to_bytes(&self) -> [u8; Self::BYTES] {
        let Self { time_ns, code, image, check_word } = self;
        let words = [
            TAG.into(),
            *time_ns,
            code.start,
            code.end,
            image.address,
            image.length,
            image.names_end,
            *check_word,
        ];
        let mut bytes = [0; Self::BYTES];
        for (place, word) in bytes.as_chunks_mut().0.iter_mut().zip(words) {
            *place = word.to_le_bytes();
        }
        bytes
    }

    /// Returns the notice and what follows it, or `None` if the bytes are another kind of notice.
    pub fn split_from(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let (head, rest) = bytes.split_at_checked(Self::BYTES)?;
        let [tag, time_ns, start, end, address, length, names_end, check_word] =
            head.as_chunks().0.first_chunk()?.map(u64::from_le_bytes);
        let notice =
            Self { time_ns, code: start..end, image: Image { address, length, names_end }, check_word };
        (tag == u64::from(TAG)).then_some((notice, rest))
    }
}
