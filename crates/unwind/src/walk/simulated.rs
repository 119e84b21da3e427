//! Walking the stack of a simulated processor, by its frame pointers.

use core::ops::Range;

use tickscope_wire::event::{Frame, WalkEnd};

use super::output::{FrameWriter, Walk};
use crate::guest::Guest;
use crate::memory::Memory;

/// The state of a simulated processor. Its words are 64 bits, and a frame pointer points at the caller's, with the return address after it.
pub struct SimulatedCpu {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
    /// The return address while there is no frame, or zero if that is at `sp`.
    pub link: u64,
    pub stack: Range<u64>,
    /// Where `stack.start` is in our own memory.
    pub host_address: u64,
}

pub fn walk_simulated(
    cpu: &SimulatedCpu,
    memory: &mut impl Memory,
    guest: &impl Guest,
    frames: &mut [u64],
) -> Walk {
    // The stack's address is only the runtime's word, and no thread that is stopped keeps it mapped.
    memory.distrust();
    let mut frames = FrameWriter::new(frames);
    let end = follow_frame_pointers(cpu, memory, guest, &mut frames).err().unwrap_or(WalkEnd::Root);
    Walk { depth: frames.depth(), end, rule_misses: 0 }
}

fn follow_frame_pointers(
    cpu: &SimulatedCpu,
    memory: &mut impl Memory,
    guest: &impl Guest,
    frames: &mut FrameWriter<'_>,
) -> Result<(), WalkEnd> {
    let mut read = |address: u64| {
        if address < cpu.stack.start || address.saturating_add(8) > cpu.stack.end {
            return Err(WalkEnd::Unreadable);
        }
        memory
            .read(address.wrapping_sub(cpu.stack.start).wrapping_add(cpu.host_address))
            .ok_or(WalkEnd::Unreadable)
    };
    frames.push(Frame::new(cpu.pc, false))?;
    if guest.is_frameless(cpu.pc) {
        let return_address = if cpu.link == 0 { read(cpu.sp)? } else { cpu.link };
        let Some(call) = return_address.checked_sub(1) else { return Ok(()) };
        frames.push(Frame::new(call, false))?;
    }
    let mut sp = cpu.sp;
    let mut fp = cpu.fp;
    while fp != 0 {
        if fp < sp {
            return Err(WalkEnd::NoUnwindInfo);
        }
        let Some(call) = read(fp.wrapping_add(8))?.checked_sub(1) else { break };
        frames.push(Frame::new(call, false))?;
        sp = fp.wrapping_add(16);
        fp = read(fp)?;
    }
    Ok(())
}
