//! Walking the stack of a simulated processor, by its frame pointers.

use core::ops::Range;

use tickscope_wire::event::{Frame, WalkEnd};

use crate::{Guest, Memory, Walk};

/// Its words are 64 bits, and a frame pointer points at the caller's, with the return address after it.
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
    let capacity = frames.len();
    let mut places = frames.iter_mut();
    let put =
        |address: u64| places.next().map(|place| *place = Frame::new(address, false).0).ok_or(WalkEnd::Depth);
    let end = follow(cpu, memory, guest, put).err().unwrap_or(WalkEnd::Root);
    Walk { depth: capacity.wrapping_sub(places.len()), end, rule_misses: 0 }
}

fn follow(
    cpu: &SimulatedCpu,
    memory: &mut impl Memory,
    guest: &impl Guest,
    mut put: impl FnMut(u64) -> Result<(), WalkEnd>,
) -> Result<(), WalkEnd> {
    let mut read = |address: u64| {
        let is_inside = cpu.stack.start <= address && address.saturating_add(8) <= cpu.stack.end;
        let host_address =
            is_inside.then(|| address.wrapping_sub(cpu.stack.start).wrapping_add(cpu.host_address));
        host_address.and_then(|address| memory.read(address)).ok_or(WalkEnd::Unreadable)
    };
    put(cpu.pc)?;
    if guest.is_frameless(cpu.pc) {
        let return_address = if cpu.link == 0 { read(cpu.sp)? } else { cpu.link };
        let Some(call) = return_address.checked_sub(1) else { return Ok(()) };
        put(call)?;
    }
    let (mut sp, mut fp) = (cpu.sp, cpu.fp);
    while fp != 0 {
        if fp < sp {
            return Err(WalkEnd::NoUnwindInfo);
        }
        let Some(call) = read(fp.wrapping_add(8))?.checked_sub(1) else { break };
        put(call)?;
        (sp, fp) = (fp.wrapping_add(16), read(fp)?);
    }
    Ok(())
}
