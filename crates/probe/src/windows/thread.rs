//! The calling thread, as a session knows it.

use core::sync::atomic::Ordering::Relaxed;

use tickscope_wire::event::ThreadKey;

use super::sys;
use super::tls::PlatformState;
use crate::block::Block;
use crate::sink;

/// A thread that a session has been told of. Its whole record is in its block.
pub(crate) type Thread = PlatformState;

impl Thread {
    /// The calling thread's record. The reference must not leave the thread.
    #[inline]
    pub fn current<'a>() -> Option<&'a Self> {
        Some(&Block::current().os).filter(|thread| thread.serial.load(Relaxed) != 0)
    }

    /// The calling thread's key. Another thread that samples it finds the same.
    pub fn key_without_record() -> ThreadKey {
        ThreadKey { tid: sys::tid(), serial: sys::serial_of(sys::this_thread()) }
    }

    #[inline]
    pub fn key(&self) -> ThreadKey {
        ThreadKey { tid: sys::tid(), serial: self.serial.load(Relaxed) }
    }

    /// The lane that the thread tries first. Thread ids are multiples of four.
    #[inline]
    pub fn preferred_lane(&self) -> u32 {
        sink::preferred_lane_for(sys::tid() / 4)
    }
}

/// Gives the calling thread its [`Thread`], so that its isolate events are recorded.
pub fn attach_this_thread() {
    Block::current().os.serial.store(Thread::key_without_record().serial, Relaxed);
}
