//! A [`Class`] is a kind of object that a runtime allocates. Tracing a class records every one of its objects.

use std::ffi::OsString;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use tickscope_text::say;

use crate::error::{Error, Result};
use crate::{environment, registry};

/// The ids of the traced classes. A free slot is zero.
static TRACED: [AtomicU32; 256] = [const { AtomicU32::new(0) }; 256];
/// No slot of `TRACED` from this index on is in use.
static TRACED_END: AtomicUsize = AtomicUsize::new(0);

/// A kind of object, or a pool's name for its blocks. A class is never freed.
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
    /// Makes a class. The same name gives the same class. The class is traced if its name is a line of
    /// `TICKSCOPE_TRACE_CLASSES`.
    pub fn new(name: &str) -> Self {
        let class = Self(registry::intern(vec![name.into()], 0));
        if is_traced_by_environment(name)
            && let Err(error) = class.set_traced(true)
        {
            say(error);
        }
        class
    }

    /// Starts or stops tracing the class. While a class is traced, a session that samples allocations records every
    /// object of it. This fails only if 256 classes are traced already.
    pub fn set_traced(self, traced: bool) -> Result<()> {
        // The catalog's lock makes this thread the only writer.
        let _catalog = registry::catalog();
        let holding = |id: u32| TRACED.iter().find(|slot| slot.load(Relaxed) == id);
        let full = || Error::invalid("256 classes are traced already; stop tracing one of them");
        match (holding(self.0), traced) {
            (Some(slot), false) => slot.store(0, Relaxed),
            (None, true) => holding(0).ok_or_else(full)?.store(self.0, Relaxed),
            _ => {}
        }
        let last_used = TRACED.iter().rposition(|slot| slot.load(Relaxed) != 0);
        TRACED_END.store(last_used.map_or(0, |last| last + 1), Relaxed);
        Ok(())
    }

    /// Returns whether the class is [traced](Self::set_traced).
    #[inline]
    pub fn is_traced(self) -> bool {
        self.0 != 0 && TRACED.iter().take(TRACED_END.load(Relaxed)).any(|slot| slot.load(Relaxed) == self.0)
    }

    /// Converts a number from [`as_raw`](Self::as_raw) back to a class. Any other number gives a class with no name.
    pub const fn from_raw(raw: u32) -> Self {
        Self(raw)
    }

    /// Returns the class as a number, which is never zero. The C API uses the same number.
    pub const fn as_raw(self) -> u32 {
        self.0
    }
}
