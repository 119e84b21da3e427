//! Finding the innermost frame of one entry into the interpreter.
//!
//! The interpreter stores its base and pc only for the C functions that need them. It lends their registers to other
//! uses, and it writes a function's results over the two slots of its frame. So each reading is checked: a pc must lie
//! in the function at its base.

use tickscope_reader::{Fields, NativeFrame, Thread};

use super::objects::{Callee, INSTRUCTION_BYTES, c_frame, kind, object_in, state};
use super::sites::{BASE, LinkForm, PC, Register, Site};
use super::stack::{Next, caller_by, checked_caller_by, link, link_of, whole_frame};

/// The instructions that fetch a bytecode, and the offsets of those at which [`PC`] has not passed it yet.
const FETCH: [u8; 15] = *b"\x8b\x03\x0f\xb6\xcc\x0f\xb6\xe8\x48\x83\xc3\x04\xc1\xe8\x10";
const BEFORE_ADVANCE: [usize; 4] = [0, 2, 5, 8];
/// The instruction that gives a new frame its link. Until then the slot may hold the link of an earlier call.
const STORE_LINK: [u8; 4] = *b"\x48\x89\x5a\xf8";

/// One entry into the interpreter.
#[derive(Clone, Copy)]
pub struct Activation<'a> {
    pub thread: &'a dyn Thread,
    /// The C frame.
    pub frame: NativeFrame,
    pub state: u64,
    /// Whether the thread's registers are the interpreter's. If not, it is waiting for a call to return.
    pub has_registers: bool,
    /// The stack pointer of the innermost native frame.
    pub leaf_sp: u64,
}

impl Activation<'_> {
    pub fn top(&self, site: Site) -> Option<Next> {
        match site {
            Site::Linked(Register::Rbp, _) if !self.has_registers => {
                caller_by(self.thread, self.frame.fp, self.saved_pc()?)
            }
            Site::CallbackEdge => {
                let base = self.saved_base()?;
                let link = link_of(self.thread, base)?;
                match caller_by(self.thread, base, link) {
                    Some(next @ Next::Native { .. }) if link & link::TYPE_BITS == link::CONTINUATION => {
                        Some(next)
                    }
                    _ => Some(Next::Native { base }),
                }
            }
            Site::Saved => self.waiting_at(self.saved_base()?),
            // A call that leaves the state alone keeps the base in rbp.
            _ if !self.has_registers && self.is_in_stack(self.frame.fp) => self.waiting_at(self.frame.fp),
            _ if !self.has_registers => self.waiting_at(self.saved_base()?),
            Site::Linked(base, form) => {
                let word = self.register(PC)?;
                let link = match form {
                    LinkForm::Whole => word,
                    LinkForm::LowBitFlipped => word ^ 1,
                    LinkForm::Untyped(link_type) => word & !link::TYPE_BITS | link_type,
                };
                caller_by(self.thread, self.register(base)?, link)
            }
            Site::Continuing => {
                let distance = self.frame.fp.wrapping_sub(self.register(BASE)?);
                caller_by(self.thread, self.frame.fp, distance | link::CONTINUATION)
            }
            Site::Returned { is_negated } => {
                let word = self.register(PC)?;
                Some(Next::Native { base: if is_negated { word.wrapping_neg() } else { word } })
            }
            _ => self.running(matches!(site, Site::Fetching | Site::LeavingTrace)),
        }
    }

    /// The top of an activation that has called C while its base was this one.
    pub fn waiting_at(&self, base: u64) -> Option<Next> {
        match whole_frame(self.thread, base) {
            Some(callee @ Callee::Lua(_)) => {
                let mut pcs = self.possible_pcs(base).map(|pc| pc.wrapping_sub(INSTRUCTION_BYTES));
                Some(Next::Frame { base, pc: pcs.find(|&pc| callee.has_instruction(pc)) })
            }
            Some(_) => Some(Next::Frame { base, pc: None }),
            // A builtin has written its results, and has its link for a pc.
            None => {
                let saved = self.saved_pc().filter(|_| base != self.frame.fp);
                saved
                    .into_iter()
                    .chain(self.possible_pcs(base))
                    .find_map(|link| checked_caller_by(self.thread, base, link))
            }
        }
    }

    /// What [`PC`] may have held at the call. The callee has either left the register alone or pushed it. The C frame
    /// has a copy only for the calls that can fail, and never for those that keep the base in rbp.
    fn possible_pcs(&self, base: u64) -> impl Iterator<Item = u64> {
        const PUSHED_WORDS: usize = 8;
        let pushed = (self.leaf_sp..=self.frame.sp.wrapping_sub(16)).rev().step_by(8).take(PUSHED_WORDS);
        let saved = if base == self.frame.fp { None } else { self.saved_pc() };
        // A callee that is far from the leaf has surely used the register.
        let is_near = self.frame.sp.wrapping_sub(self.leaf_sp) <= 256;
        let register = if is_near { self.register(PC) } else { None };
        register.into_iter().chain(pushed.filter_map(|address| self.thread.read_u64(address))).chain(saved)
    }

    /// The top of an activation that was interrupted at an ordinary instruction.
    fn running(&self, mut is_fetching: bool) -> Option<Next> {
        let (base, pc) = (self.register(BASE)?, self.register(PC)?);
        if let Some(code) = self.thread.bytes_at::<7>(self.frame.pc, 0) {
            if code.starts_with(&STORE_LINK) {
                return caller_by(self.thread, base, pc);
            }
            is_fetching |=
                BEFORE_ADVANCE.iter().filter_map(|&at| FETCH.get(at..)).any(|rest| rest.starts_with(&code));
        }
        // Around a call, the register of the base has an argument or a result.
        let saved_base = self.saved_base()?;
        let mut bases = [base, self.frame.fp, saved_base].into_iter().filter(|&base| self.is_in_stack(base));
        if let Some(next) = bases.clone().find_map(|base| self.explain(base, pc, is_fetching)) {
            return Some(next);
        }
        // The register of the pc has something else.
        match bases.find(|&base| whole_frame(self.thread, base).is_some()) {
            Some(base) => Some(Next::Frame { base, pc: self.pc_before_metamethod(base, pc) }),
            None => checked_caller_by(self.thread, saved_base, self.saved_pc()?),
        }
    }

    /// The frame that this base and this value of [`PC`] stand for, if they fit together.
    fn explain(&self, base: u64, word: u64, is_fetching: bool) -> Option<Next> {
        let thread = self.thread;
        let own_link = link_of(thread, base)?;
        // The function is being called, or is returning and its slot may hold a result.
        if word == own_link && !is_fetching {
            return checked_caller_by(thread, base, word);
        }
        if let Some(callee) = whole_frame(thread, base) {
            let previous = word.wrapping_sub(INSTRUCTION_BYTES);
            // At a function's header there is no instruction before.
            let mut pcs = if is_fetching { [word, word] } else { [previous, word] }.into_iter();
            if let Some(pc) = pcs.find(|&pc| callee.has_instruction(pc)) {
                return Some(Next::Frame { base, pc: Some(pc) });
            }
            // The register has the link for a frame above.
            if word < link::MAX_DISTANCE {
                return Some(Next::Frame { base, pc: self.pc_before_metamethod(base, word) });
            }
        }
        checked_caller_by(thread, base, word)
    }

    /// The saved pc, if `word` is on its way to becoming the link of a metamethod. At other times it may be stale.
    fn pc_before_metamethod(&self, base: u64, word: u64) -> Option<u64> {
        let pc = self.saved_pc()?.wrapping_sub(INSTRUCTION_BYTES);
        let is_fresh = word & link::TYPE_BITS == link::CONTINUATION;
        (is_fresh && Callee::below(self.thread, base)?.has_instruction(pc)).then_some(pc)
    }

    /// Whether the stack has been copied to a new place and is being freed, while the state still points into the old one.
    pub fn is_moving_stack(&self) -> bool {
        const FIRST_BASE: u64 = 32;
        /// In the global state.
        const MAIN_STATE: u64 = 192;
        let Some(stack) = self.thread.u64_at(self.state, state::STACK) else { return false };
        // The first slot of a live stack holds the state, and a coroutine's first frame comes next.
        let owner = self.thread.read_u64(stack).and_then(|value| object_in(value, kind::STATE));
        let globals = self.thread.pointer_at(self.state, state::GLOBALS);
        let is_coroutine =
            globals.and_then(|globals| self.thread.u64_at(globals, MAIN_STATE)) != Some(self.state);
        owner != Some(self.state)
            || self.saved_base().is_some_and(|base| !self.is_in_stack(base))
            || is_coroutine && whole_frame(self.thread, stack.wrapping_add(FIRST_BASE)).is_none()
    }

    pub fn is_in_stack(&self, base: u64) -> bool {
        // A few slots lie past the stack's official end.
        const EXTRA_BYTES: u64 = 128;
        match (self.thread.u64_at(self.state, state::STACK), self.thread.u64_at(self.state, state::STACK_END))
        {
            (Some(start), Some(end)) => {
                base.is_multiple_of(8) && start < base && base < end.saturating_add(EXTRA_BYTES)
            }
            _ => false,
        }
    }

    fn register(&self, register: Register) -> Option<u64> {
        if register == Register::Rbp { Some(self.frame.fp) } else { self.thread.register(register as u16) }
    }

    pub fn saved_base(&self) -> Option<u64> {
        self.thread.pointer_at(self.state, state::BASE)
    }

    fn saved_pc(&self) -> Option<u64> {
        self.thread.u64_at(self.frame.sp, c_frame::SAVED_PC)
    }
}
