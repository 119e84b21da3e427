//! The kinds of object that a runtime allocates, and those of which every one is recorded.

use std::ffi::OsString;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use super::registry;
use crate::diagnostics::say;
use crate::environment;
use crate::error::{Error, Result};

/// Each is a class's id, or zero.
static TRACED: [AtomicU32; 256] = [const { AtomicU32::new(0) }; 256];
/// None from this index on is in use.
static TRACED_END: AtomicUsize = AtomicUsize::new(0);

/// A kind of object, or a pool's name for its blocks. It lasts for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Class(u32);

#[inline(always)]
pub(super) fn is_any_traced() -> bool {
    TRACED_END.load(Relaxed) != 0
}

fn is_traced_by_environment(name: &str) -> bool {
    static NAMES: LazyLock<OsString> =
        LazyLock::new(|| environment::variable("TICKSCOPE_TRACE_CLASSES").unwrap_or_default());
    NAMES.to_string_lossy().lines().any(|line| line == name)
}

impl Class {
    /// The same name gives the same class. It is traced if it is on a line of `TICKSCOPE_TRACE_CLASSES`.
    pub fn new(name: &str) -> Self {
        let class = Self(registry::intern(vec![name.into()], 0));
        if is_traced_by_environment(name) {
            class.set_traced(true).unwrap_or_else(say);
        }
        class
    }

    /// While a class is traced, a session that samples allocations records every one of it. It fails only if 256
    /// classes are traced already.
    pub fn set_traced(self, traced: bool) -> Result<()> {
        // Its lock makes this the only writer.
        let _catalog = registry::catalog();
        let holding = |id: u32| TRACED.iter().find(|slot| slot.load(Relaxed) == id);
        let full = || Error::invalid("256 classes are traced already; stop tracing one of them");
        match (holding(self.0), traced) {
            (Some(slot), false) => slot.store(0, Relaxed),
            (None, true) => holding(0).ok_or_else(full)?.store(self.0, Relaxed),
            _ => {}
        }
        TRACED_END.store(
            TRACED.iter().rposition(|slot| slot.load(Relaxed) != 0).map_or(0, |last| last + 1),
            Relaxed,
        );
        Ok(())
    }

    /// Whether it is [traced](Self::set_traced).
    #[inline]
    pub fn is_traced(self) -> bool {
        self.0 != 0 && TRACED.iter().take(TRACED_END.load(Relaxed)).any(|slot| slot.load(Relaxed) == self.0)
    }

    /// Undoes [`as_raw`](Self::as_raw). Any other number gives a class with no name.
    pub const fn from_raw(raw: u32) -> Self {
        Self(raw)
    }

    /// As a number, which is never zero and is the C API's.
    pub const fn as_raw(self) -> u32 {
        self.0
    }
}
