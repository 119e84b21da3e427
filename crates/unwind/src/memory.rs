//! What a walk asks of the memory of the thread that it walks.

/// On a stack whose bounds are unknown, such as a signal stack, a larger frame is taken for garbage.
pub const MAX_FOREIGN_FRAME: u64 = 1 << 20;

/// How far an address can be believed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    /// The thread is running this code or will return to it, so it cannot be unloaded now.
    Certain,
    /// A guess led here, so the address may be stale or no address at all.
    Guessed,
}

/// The memory of one thread, for the length of one walk. No address, however wild, may fault.
///
/// The probe has its own, which loads from the live stack. [`crate::ProcessStack`] serves everything else.
pub trait Memory {
    /// The word at `address`.
    fn read(&mut self, address: u64) -> Option<u64>;

    /// The word at `address`, if it can be had without preparation, such as checking or copying its page.
    fn read_directly(&self, address: u64) -> Option<u64>;

    /// The eight bytes at an instruction, or as many as can be read.
    fn read_code(&mut self, pc: u64) -> Option<u64>;

    /// Says that the addresses to come follow from a guess. That holds for the rest of the walk.
    fn distrust(&mut self) {}

    /// [`Trust::Guessed`] once [`Self::distrust`] has been called.
    fn trust(&self) -> Trust {
        Trust::Guessed
    }

    /// Whether a frame pointer could point at `address`, given that the stack pointer is at `sp`.
    fn could_be_frame(&self, sp: u64, address: u64) -> bool;

    /// Whether no frame can lie above `sp`.
    fn is_stack_top(&self, sp: u64) -> bool;

    /// A register that is the same in every frame, by its DWARF number.
    fn fixed_register(&self, _number: u16) -> Option<u64> {
        None
    }

    /// A return address without the signature that the processor may have put in its upper bits.
    #[inline]
    fn strip_signature(&self, return_address: u64) -> u64 {
        return_address
    }
}
