//! Switching any runtime on takes these steps: reading its options, setting variables, and claiming its files.

use core::ffi::CStr;

use tickscope_probe::sys;

use super::buffer::Buffer;

/// # Safety
///
/// The value is not used after the variable is changed.
pub unsafe fn variable<'a>(name: &CStr) -> Option<&'a [u8]> {
    // SAFETY: passed on to the caller.
    unsafe { libc::getenv(name.as_ptr()).as_ref().map(|value| CStr::from_ptr(value).to_bytes()) }
}

/// An empty value removes the variable.
///
/// # Safety
///
/// Nothing else is using the environment.
pub unsafe fn set_variable(name: &CStr, mut value: Buffer) -> Option<()> {
    let value = value.terminated()?;
    // SAFETY: passed on to the caller.
    let status = unsafe {
        if value.is_empty() {
            libc::unsetenv(name.as_ptr())
        } else {
            libc::setenv(name.as_ptr(), value.as_ptr(), 1)
        }
    };
    (status == 0).then_some(())
}

pub fn own_path(start: &[u8], end: &[u8]) -> Buffer {
    let mut path = Buffer::of([start]);
    path.put_decimal(sys::pid());
    path.put(end);
    path
}

/// Makes a file for this process that only we can write, in place of a stale one of ours. The runtime would write through
/// whatever stood there.
pub fn claim(start: &[u8], end: &[u8]) -> bool {
    let mut path = own_path(start, end);
    let Some(path) = path.terminated() else { return false };
    let (status, path) = (sys::file_status(libc::AT_FDCWD, path, libc::AT_SYMLINK_NOFOLLOW), path.as_ptr());
    // SAFETY: the path is a C string, and the descriptor is new.
    unsafe {
        if let Ok(status) = status
            && status.st_uid == libc::geteuid()
            && status.st_mode & libc::S_IFMT == libc::S_IFREG
        {
            libc::unlink(path);
        }
        let file = libc::open(path, libc::O_WRONLY | libc::O_CREAT | libc::O_EXCL | libc::O_CLOEXEC, 0o600);
        file >= 0 && libc::close(file) == 0
    }
}

/// V8 and Dart read `_` as `-`.
pub fn is_option(word: &[u8], option: &[u8]) -> bool {
    let plain = |byte: &u8| if *byte == b'_' { b'-' } else { *byte };
    word.iter().map(plain).eq(option.iter().map(plain))
}
