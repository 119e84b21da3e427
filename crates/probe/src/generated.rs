//! The hook by which the agent gives a walk the unwind tables that a program has registered for its generated code.

use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Release};

use tickscope_unwind::{FunctionEntry, Rule};
use tickscope_wire::Arena;

static HOOK: AtomicPtr<Hook> = AtomicPtr::new(core::ptr::null_mut());

/// It is asked for every frame outside the modules. It may put off the sample's time, or clear it to give the sample up.
type FindRule =
    fn(address: u64, is_interrupted: bool, &Arena<'_>, began_ns: u64, &mut Option<u64>) -> Option<Rule>;

pub struct Hook {
    pub rule: FindRule,
    pub entry: fn(address: u64) -> Option<FunctionEntry>,
}

pub fn set_hook(hook: &'static Hook) {
    HOOK.store(core::ptr::from_ref(hook).cast_mut(), Release);
}

#[inline]
pub(crate) fn hook() -> Option<&'static Hook> {
    // SAFETY: it is null, or came from a static reference.
    unsafe { HOOK.load(Acquire).as_ref() }
}
