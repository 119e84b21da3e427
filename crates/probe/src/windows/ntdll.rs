//! The parts of ntdll that `windows-sys` lacks. All have been there since Vista, and are in Wine.

use core::ffi::{CStr, c_void};

use windows_sys::Win32::Foundation::{HANDLE, UNICODE_STRING};
use windows_sys::Win32::System::LibraryLoader::{GetModuleHandleA, GetProcAddress};

/// What the loader says of a module that comes or goes.
#[repr(C)]
pub struct Notification {
    flags: u32,
    pub path: *const UNICODE_STRING,
    name: *const UNICODE_STRING,
    pub base: u64,
    pub bytes: u32,
}

/// The start of the loader's record of a module.
#[repr(C)]
pub struct LoadedModule {
    links: [usize; 6],
    pub base: u64,
    entry_point: u64,
    pub bytes: u32,
    pub path: UNICODE_STRING,
}

#[link(name = "ntdll", kind = "raw-dylib")]
unsafe extern "system" {
    pub fn LdrRegisterDllNotification(
        flags: u32,
        notify: unsafe extern "system" fn(reason: u32, *const Notification, data: *mut c_void),
        data: *mut c_void,
        cookie: *mut *mut c_void,
    ) -> i32;
    pub fn LdrEnumerateLoadedModules(
        flags: u32,
        visit: unsafe extern "system" fn(*const LoadedModule, data: *mut c_void, stop: *mut u8),
        data: *mut c_void,
    ) -> i32;
    pub fn RtlAcquirePebLock();
    pub fn RtlReleasePebLock();

}

// Classes of `query_thread`.
pub const BASIC_INFORMATION: i32 = 0;
pub const NAME: i32 = 38;
pub const SCHEDULING: i32 = 40;

/// Asks for one class of facts about a thread. It is only a system call, and takes no lock.
pub fn query_thread(thread: HANDLE, class: i32, words: &mut [u64]) -> Option<()> {
    use windows_sys::Wdk::System::Threading::NtQueryInformationThread;
    // SAFETY: the buffer is given with its length.
    let status = unsafe {
        NtQueryInformationThread(
            thread,
            class,
            words.as_mut_ptr().cast(),
            size_of_val(words) as u32,
            core::ptr::null_mut(),
        )
    };
    (status >= 0).then_some(())
}

/// The address of an export of a library that is loaded, or zero. It takes the loader's lock.
pub fn export(library: &CStr, name: &CStr) -> u64 {
    // SAFETY: both are C strings, and the system's libraries are never unloaded.
    unsafe {
        let module = GetModuleHandleA(library.as_ptr().cast());
        if module.is_null() {
            return 0;
        }
        GetProcAddress(module, name.as_ptr().cast()).map_or(0, |function| function as usize as u64)
    }
}
