//! The calls that the probe makes. None takes a lock or allocates, so they are safe while another thread is suspended.

use windows_sys::Win32::Foundation::{FILETIME, GetLastError, HANDLE, SetLastError};
use windows_sys::Win32::System::Performance::{QueryPerformanceCounter, QueryPerformanceFrequency};
use windows_sys::Win32::System::Threading::{
    GetCurrentProcessId, GetCurrentThread, GetCurrentThreadId, GetThreadTimes, Sleep,
};

use super::ntdll;
pub(crate) use crate::absent::with_signals_blocked;
use crate::errno::Errno;

pub fn pid() -> u32 {
    // SAFETY: it has no arguments and no effect.
    unsafe { GetCurrentProcessId() }
}

#[inline]
pub fn tid() -> u32 {
    // SAFETY: it has no arguments and no effect.
    unsafe { GetCurrentThreadId() }
}

/// A handle that stands for whichever thread uses it.
pub(super) fn this_thread() -> HANDLE {
    // SAFETY: it has no arguments and no effect.
    unsafe { GetCurrentThread() }
}

/// Tells a thread from earlier ones with its id, by when it was made. It is never zero.
pub(super) fn serial_of(thread: HANDLE) -> u32 {
    let [created, exited, kernel, user] = &mut [FILETIME::default(); 4];
    // SAFETY: all four are writable.
    let is_known = keeping_errno(|| unsafe { GetThreadTimes(thread, created, exited, kernel, user) }) != 0;
    if is_known { created.dwLowDateTime.max(1) } else { 1 }
}

/// The clock of every timestamp.
#[inline]
pub fn now_ns() -> u64 {
    let (mut count, mut per_second) = (0, 0);
    // SAFETY: both are writable, and neither call can fail.
    unsafe { (QueryPerformanceCounter(&mut count), QueryPerformanceFrequency(&mut per_second)) };
    (count as u128).wrapping_mul(1_000_000_000).checked_div(per_second as u128).unwrap_or(0) as u64
}

/// The usual interval of the system's clock.
pub fn kernel_tick_ns() -> u64 {
    15_625_000
}

/// Lets a thread that we wait for run, even one of lower priority.
pub(crate) fn nap() {
    // SAFETY: it takes no pointer.
    unsafe { Sleep(1) };
}

pub(crate) fn thread_name() -> [u8; 16] {
    name_of(this_thread())
}

/// The start of a thread's description, padded with zeros.
pub(super) fn name_of(thread: HANDLE) -> [u8; 16] {
    // A counted string, and then its text.
    let mut words = [0_u64; 66];
    let mut name = [0; 16];
    let _ = ntdll::query_thread(thread, ntdll::NAME, &mut words);
    let [lengths, _, text @ ..] = words;
    let units =
        text.into_iter().flat_map(|word| [0, 16, 32, 48].map(|shift| word.wrapping_shr(shift) as u16));
    to_utf8(units.take(usize::from(lengths as u16) / 2), &mut name);
    name
}

/// Converts from UTF-16 as many whole characters as fit.
pub(super) fn to_utf8(units: impl Iterator<Item = u16>, buffer: &mut [u8]) -> &[u8] {
    let mut length = 0_usize;
    for character in
        char::decode_utf16(units).map(|character| character.unwrap_or(char::REPLACEMENT_CHARACTER))
    {
        let Some(place) = buffer.get_mut(length..length.wrapping_add(character.len_utf8())) else { break };
        length = length.wrapping_add(character.encode_utf8(place).len());
    }
    buffer.get(..length).unwrap_or_default()
}

pub(super) fn last_error() -> Errno {
    // SAFETY: it only reads this thread's value.
    Errno(unsafe { GetLastError() } as i32)
}

/// Runs `work` and then puts the thread's last error back.
#[inline]
pub fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    let Errno(saved) = last_error();
    let result = work();
    // SAFETY: it only sets this thread's value.
    unsafe { SetLastError(saved as u32) };
    result
}
