//! Limits the memory and time that a recording may ask of its reader. docs/input-limits.md lists the limits.

use std::fmt;

use tickscope_wire::Settings;

use super::error::{Limit, ReadError};

/// Twice the deepest stack that can be sampled.
pub(super) const MAX_DEPTH: u32 = 2 * *Settings::DEPTHS.end();
/// The names of one stack, end to end: 4 KiB for each frame of the deepest that can be sampled.
pub const MAX_STACK_NAME_BYTES: u64 = 256 << 20;
/// Longer texts are cut, because a name is copied wherever it is shown.
pub(super) const MAX_TEXT_BYTES: usize = 64 << 10;
/// A new frame takes a byte or more in the file, and seldom has ten calls inlined at it.
const MAX_FRAMES_PER_BYTE: u64 = 32;
/// Allowed whatever the size, so that a short recording of deep stacks in changing code opens too.
const SPARE_FRAMES: u64 = 1 << 24;

/// A distinct stack takes a dozen bytes or more, and seldom has a hundred frames.
const MAX_SPELLED_PER_BYTE: u64 = 64;
const SPARE_SPELLED: u64 = 1 << 26;

impl fmt::Display for Limit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Depth => write!(out, "a stack in it is past the limit of {MAX_DEPTH} frames"),
            Self::StackNames => {
                write!(
                    out,
                    "the names of a stack in it are past the limit of {} MiB",
                    MAX_STACK_NAME_BYTES >> 20
                )
            }
            Self::Expansion => write!(
                out,
                "its stacks, names and code expand past the limit of {MAX_FRAMES_PER_BYTE} frames for each of its bytes"
            ),
            Self::FullStacks => write!(
                out,
                "its stacks, written out in full, are past the limit of {MAX_SPELLED_PER_BYTE} frames for each of its bytes"
            ),
        }
    }
}

/// Records refer to one another, so a small file can stand for a product of their numbers. This keeps what is made
/// from a file in proportion to its size. The unit is a frame of a call tree, which takes about 64 bytes.
pub struct Allowance(u64);

impl Allowance {
    pub const FRAME_BYTES: u64 = 64;

    pub fn for_file(bytes: u64) -> Self {
        Self(bytes.saturating_mul(MAX_FRAMES_PER_BYTE).saturating_add(SPARE_FRAMES))
    }

    /// The allowance for work that goes through each stack in full, whose frames take time and no memory.
    pub fn for_full_stacks(bytes: u64) -> Self {
        Self(bytes.saturating_mul(MAX_SPELLED_PER_BYTE).saturating_add(SPARE_SPELLED))
    }

    #[inline]
    pub fn covers(&self, frames: usize) -> bool {
        frames as u64 <= self.0
    }

    pub fn spend(&mut self, frames: u64) -> Result<(), ReadError> {
        self.0 = self.0.checked_sub(frames).ok_or(ReadError::PastLimit(Limit::Expansion))?;
        Ok(())
    }
}
