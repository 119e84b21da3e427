//! Sampling a thread by suspending it.
//!
//! It may hold any lock, the heap's and the loader's among them. So until it is resumed, we take none and allocate nothing.

use core::ffi::c_void;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};

use tickscope_unwind::Registers;
use tickscope_wire::event::ThreadKey;
use windows_sys::Win32::Foundation::{ERROR_INVALID_PARAMETER, HANDLE, WAIT_TIMEOUT};
use windows_sys::Win32::System::Diagnostics::Debug::{
    CONTEXT, CONTEXT_CONTROL_AMD64, CONTEXT_INTEGER_AMD64, GetThreadContext,
};
use windows_sys::Win32::System::Threading::{
    OpenThread, ResumeThread, SuspendThread, THREAD_GET_CONTEXT, THREAD_QUERY_INFORMATION,
    THREAD_SUSPEND_RESUME, THREAD_SYNCHRONIZE, WaitForSingleObject,
};

use super::stack::TargetThread;
use super::{ntdll, sys};
use crate::announce::ThreadAnnouncer;
use crate::capture::{self, Captured, RequestError, WalkStart};

/// A thread of this process. No other gets its id while this lives.
pub struct ThreadHandle {
    handle: OwnedHandle,
    tid: u32,
    /// The address of the thread's environment block.
    environment: u64,
    /// Where the thread's block was last found, or zero.
    block: u64,
    pub(super) announcer: ThreadAnnouncer,
}

#[repr(C, align(16))]
struct Aligned(CONTEXT);

fn registers(at: &CONTEXT) -> Registers {
    Registers::all([
        at.Rax, at.Rdx, at.Rcx, at.Rbx, at.Rsi, at.Rdi, at.Rbp, at.Rsp, at.R8, at.R9, at.R10, at.R11, at.R12,
        at.R13, at.R14, at.R15, at.Rip,
    ])
}

/// The lock of the process's environment block, which is taken before a thread is suspended.
///
/// `ExitProcess` takes it before it ends all other threads, so it cannot end us with the exiting thread left suspended for
/// good. It also keeps two threads from suspending each other.
struct PebLock;

impl PebLock {
    fn take() -> Self {
        // SAFETY: it has no requirements, and is released once.
        unsafe { ntdll::RtlAcquirePebLock() };
        Self
    }
}

impl Drop for PebLock {
    fn drop(&mut self) {
        // SAFETY: this thread has taken it.
        unsafe { ntdll::RtlReleasePebLock() };
    }
}

/// Resumes the thread when dropped.
struct Suspension(HANDLE);

impl Drop for Suspension {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and its thread was suspended once.
        unsafe { ResumeThread(self.0) };
    }
}

impl ThreadHandle {
    pub fn new(tid: u32) -> Result<Self, RequestError> {
        let rights =
            THREAD_SUSPEND_RESUME | THREAD_GET_CONTEXT | THREAD_QUERY_INFORMATION | THREAD_SYNCHRONIZE;
        // SAFETY: it takes no pointer.
        let handle = unsafe { OpenThread(rights, 0, tid) };
        if handle.is_null() {
            let error = sys::last_error();
            let is_gone = error.0 as u32 == ERROR_INVALID_PARAMETER;
            return Err(if is_gone { RequestError::ThreadGone } else { RequestError::Refused(error) });
        }
        // SAFETY: the handle is new, and nothing else owns it.
        let handle = unsafe { OwnedHandle::from_raw_handle(handle) };
        let mut basics = [0; 6];
        let _ = ntdll::query_thread(handle.as_raw_handle(), ntdll::BASIC_INFORMATION, &mut basics);
        // The id may have gone to another process's thread. The system ignores its lowest bits.
        let [_, environment, pid, own_tid, ..] = basics;
        let is_ours = pid == sys::pid().into() && own_tid == tid.into() && environment != 0;
        if !is_ours {
            return Err(RequestError::ThreadGone);
        }
        Ok(Self { handle, tid, environment, block: 0, announcer: ThreadAnnouncer::default() })
    }

    pub fn key(&self) -> ThreadKey {
        ThreadKey { tid: self.tid, serial: sys::serial_of(self.handle()) }
    }

    pub fn name(&self) -> [u8; 16] {
        sys::name_of(self.handle())
    }

    /// Whether the scheduler has the thread waiting. `None` if it does not say.
    pub fn is_waiting(&self) -> Option<bool> {
        const WAITING: u32 = 5;
        let mut words = [0; 10];
        ntdll::query_thread(self.handle(), ntdll::SCHEDULING, &mut words)?;
        let [.., switches_and_state, _] = words;
        Some((switches_and_state >> 32) as u32 == WAITING)
    }

    pub fn handle(&self) -> HANDLE {
        self.handle.as_raw_handle()
    }

    pub fn is_alive(&self) -> bool {
        // SAFETY: the handle is open.
        unsafe { WaitForSingleObject(self.handle(), 0) == WAIT_TIMEOUT }
    }

    /// Calls `walk` while the thread, which must not be the caller, is suspended. `walk` must not lock, allocate or wait.
    pub(super) fn while_suspended<T>(
        &mut self,
        walk: impl FnOnce(&WalkStart<'_>) -> T,
    ) -> Result<T, RequestError> {
        let mut context = Aligned(CONTEXT {
            ContextFlags: CONTEXT_CONTROL_AMD64 | CONTEXT_INTEGER_AMD64,
            ..CONTEXT::default()
        });
        let handle = self.handle();
        let _lock = PebLock::take();
        // SAFETY: the handle is open, and the context is aligned and writable. Suspending only asks, and it is the reading of the
        // context that waits until the thread has stopped. It stays so until `_suspension` is dropped.
        unsafe {
            // It fails for a thread that has begun to end.
            if SuspendThread(handle) == u32::MAX {
                return Err(RequestError::ThreadGone);
            }
            let _suspension = Suspension(handle);
            if GetThreadContext(handle, &mut context.0) == 0 || !self.is_alive() {
                return Err(RequestError::ThreadGone);
            }
            let thread = &TargetThread::suspended(self.tid, self.environment, &mut self.block);
            Ok(walk(&WalkStart { thread, registers: &registers(&context.0), skip: 0 }))
        }
    }
}

/// Samples a thread of this process. The probe must have been prepared.
pub fn sample_thread(tid: u32, _timeout_ns: u64, frames: &mut [u64]) -> Result<Captured, RequestError> {
    if tid == sys::tid() {
        return Ok(capture::sample_here(0, frames));
    }
    // SAFETY: the thread is suspended at those registers.
    let walk = |walk_start: &WalkStart<'_>| unsafe { capture::on_demand(walk_start, frames) };
    sys::keeping_errno(|| ThreadHandle::new(tid)?.while_suspended(walk))
}

/// Samples the code that an exception interrupted.
///
/// # Safety
///
/// `context` is null or the `CONTEXT` of an exception that this thread is handling, and the probe has been prepared.
pub unsafe fn sample_context(context: *const c_void, frames: &mut [u64]) -> Option<Captured> {
    // SAFETY: passed on to the caller.
    unsafe {
        let registers = &registers(context.cast::<CONTEXT>().as_ref()?);
        Some(capture::on_demand(
            &WalkStart { thread: &TargetThread::this_thread(), registers, skip: 0 },
            frames,
        ))
    }
}
