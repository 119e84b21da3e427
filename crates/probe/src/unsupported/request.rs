//! Samples on demand, which always fail.

use core::ffi::c_void;

use crate::capture::{Captured, RequestError};
use crate::errno::Errno;

/// # Safety
///
/// It has no requirements here.
pub unsafe fn sample_context(_: *const c_void, _: &mut [u64]) -> Option<Captured> {
    None
}

pub fn sample_thread(_tid: u32, _timeout_ns: u64, _: &mut [u64]) -> Result<Captured, RequestError> {
    Err(RequestError::Refused(Errno(0)))
}
