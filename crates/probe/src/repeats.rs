//! The stacks that a lane's allocations had lately. Finding one again takes no walk and no system call.

use tickscope_unwind::{Host, Processor, Repeat};

use crate::arch;
use crate::capture::WalkStart;
use crate::memory::stacks_have_guards;
use crate::os::modules::{ModuleFinder, RULES};

/// The stack pointer chooses a set, in which the stacks take turns to be replaced.
const SETS: usize = 32;
const WAYS: usize = 4;

/// All zeros is valid.
#[repr(C)]
pub(crate) struct Repeats {
    next_way: usize,
    sets: [[Repeat; WAYS]; SETS],
}

/// The stack pointer and its set, unless the stack could have other frames than the machine's, or a protected page.
#[inline]
fn place_of(start: &WalkStart<'_>) -> Option<(u64, usize)> {
    let sp = start.registers.get(Host::SP)?;
    let is_plain = start.skip == 0 && !start.thread.context().has_guest() && !stacks_have_guards();
    is_plain.then_some((sp, (sp.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % SETS))
}

impl Repeats {
    /// # Safety
    ///
    /// The registers are those of a live frame of the calling thread.
    #[inline]
    pub unsafe fn find(&self, start: &WalkStart<'_>) -> Option<&[u64]> {
        // SAFETY: all the words before it have matched, so this one is in a frame that the thread will return through.
        let load = |address: u64| unsafe { (address as *const u64).read_unaligned() };
        self.sets.get(place_of(start)?.1)?.iter().find_map(|repeat| repeat.frames(start.registers, load))
    }

    /// # Safety
    ///
    /// The frames are those of a whole walk from `start`, which the calling thread has just made.
    pub unsafe fn learn(
        &mut self,
        start: &WalkStart<'_>,
        frames: &[u64],
        modules: &mut ModuleFinder<'_>,
    ) -> Option<()> {
        let (sp, set) = place_of(start)?;
        let live = sp..start.thread.stack(Some(sp)).words_end;
        // SAFETY: the word is in the live part of the thread's stack, where the same rule has just led the walk.
        let read =
            |address| live.contains(&address).then(|| unsafe { (address as *const u64).read_unaligned() });
        self.next_way = self.next_way.wrapping_add(1) % WAYS;
        let repeat = self.sets.get_mut(set)?.get_mut(self.next_way)?;
        repeat.learn(start.registers, frames, modules, &RULES, read, arch::strip_signature)
    }
}
