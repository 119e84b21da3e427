//! Reading what C passes. Each function here is unsafe because its pointers have to be null or valid.

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char};
use std::path::PathBuf;

use tickscope_os::files::path_from_bytes;

use crate::status::{Outcome, invalid};

/// No struct will ever be this large, so a greater size is one that was never set.
const MAX_STRUCT_BYTES: usize = 4096;

/// Null reads as empty.
pub unsafe fn optional_text<'a>(text: *const c_char) -> Cow<'a, str> {
    // SAFETY: it is a C string.
    if text.is_null() { "".into() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy() }
}

pub fn present<T>(pointer: *const T, name: &str) -> Outcome {
    if pointer.is_null() { Err(invalid(format!("`{name}` is null; it is required"))) } else { Ok(()) }
}

pub unsafe fn text<'a>(text: *const c_char, name: &str) -> Outcome<Cow<'a, str>> {
    // SAFETY: passed on to the caller.
    present(text, name).map(|()| unsafe { optional_text(text) })
}

pub unsafe fn path(path: *const c_char) -> Outcome<PathBuf> {
    present(path, "path")?;
    // SAFETY: it is a C string.
    Ok(path_from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes()))
}

pub unsafe fn list<'a, T>(items: *const T, count: usize, name: &str) -> Outcome<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    present(items, name)?;
    if count > u32::MAX as usize {
        return Err(invalid(format!("`{name}` has {count} items; check the count")));
    }
    // SAFETY: there are that many.
    Ok(unsafe { std::slice::from_raw_parts(items, count) })
}

/// Makes a value only if there is somewhere to put it, and leaves zeros there on failure.
pub unsafe fn deliver<T: Default>(out: *mut T, make: impl FnOnce() -> Outcome<T>) -> Outcome {
    present(out, "out")?;
    // SAFETY: it is writable.
    unsafe {
        out.write(T::default());
        out.write(make()?);
    }
    Ok(())
}

/// Whether a struct that begins with its size has all of `T`.
pub unsafe fn has_size_of<T>(pointer: *const T) -> bool {
    // SAFETY: it begins with its size.
    !pointer.is_null()
        && (size_of::<T>()..=MAX_STRUCT_BYTES).contains(&unsafe { pointer.cast::<usize>().read() })
}

/// A struct that begins with its size. One from a later header is accepted if the fields that we lack are zero.
pub unsafe fn sized<'a, T>(pointer: *const T, name: &str) -> Outcome<&'a T> {
    present(pointer, name)?;
    // SAFETY: it has as many bytes as it says.
    unsafe {
        if !has_size_of(pointer) {
            return Err(invalid(format!("the size in `{name}` is wrong; set it to the struct's sizeof")));
        }
        let all = std::slice::from_raw_parts(pointer.cast::<u8>(), pointer.cast::<usize>().read());
        if all[size_of::<T>()..].iter().any(|&byte| byte != 0) {
            return Err(invalid(format!(
                "`{name}` uses fields that this library is too old for; upgrade it"
            )));
        }
        Ok(&*pointer)
    }
}

pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{fffd}")).unwrap_or_default()
}
