//! Checks and converts the arguments that C passes. The unsafe functions need pointers that are null or valid.

use std::borrow::Cow;
use std::ffi::{CStr, c_char};
use std::path::PathBuf;

use tickscope_os::files::path_from_bytes;

use crate::status::{Failure, Outcome, invalid};

/// No struct will ever be this large, so a greater size is one that was never set.
const MAX_STRUCT_BYTES: usize = 4096;

/// Reads a text that can be null, which counts as empty.
pub unsafe fn optional_text<'a>(text: *const c_char) -> Cow<'a, str> {
    // SAFETY: a pointer that is not null is a C string.
    if text.is_null() { "".into() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy() }
}

fn missing(name: &str) -> Failure {
    invalid(format!("`{name}` is null; it is required"))
}

fn present<T>(pointer: *const T, name: &str) -> Outcome {
    if pointer.is_null() { Err(missing(name)) } else { Ok(()) }
}

/// Unwraps a callback that must not be null.
pub fn required<F>(callback: Option<F>, name: &str) -> Outcome<F> {
    callback.ok_or_else(|| missing(name))
}

pub unsafe fn text<'a>(text: *const c_char, name: &str) -> Outcome<Cow<'a, str>> {
    present(text, name)?;
    // SAFETY: the caller gives a C string.
    Ok(unsafe { optional_text(text) })
}

pub unsafe fn path(path: *const c_char) -> Outcome<PathBuf> {
    present(path, "path")?;
    // SAFETY: a pointer that is not null is a C string.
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
    // SAFETY: the caller gives `count` items at this pointer, which is not null.
    Ok(unsafe { std::slice::from_raw_parts(items, count) })
}

/// Writes the result of `make` to `out`, or zeros if it fails. If `out` is null, `make` is not called.
pub unsafe fn deliver<T: Default>(out: *mut T, make: impl FnOnce() -> Outcome<T>) -> Outcome {
    present(out, "out")?;
    // SAFETY: `out` is not null, so it is writable.
    unsafe {
        out.write(T::default());
        out.write(make()?);
    }
    Ok(())
}

/// Whether a struct that begins with its size is large enough to be a `T`.
pub unsafe fn has_size_of<T>(pointer: *const T) -> bool {
    // SAFETY: a struct that is not null begins with its size.
    !pointer.is_null()
        && (size_of::<T>()..=MAX_STRUCT_BYTES).contains(&unsafe { pointer.cast::<usize>().read() })
}

/// Checks a struct that begins with its size. A struct from a later header is accepted if the fields that we lack are
/// zero.
pub unsafe fn sized<'a, T>(pointer: *const T, name: &str) -> Outcome<&'a T> {
    present(pointer, name)?;
    // SAFETY: the struct has as many bytes as its size says.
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

/// Like [`sized`], for a struct that had only `first_size` bytes in an earlier header. The fields that a caller lacks are
/// zero, which has to be valid for all of them.
pub unsafe fn extended<T>(pointer: *const T, name: &str, first_size: usize) -> Outcome<T> {
    present(pointer, name)?;
    // SAFETY: the struct has as many bytes as its size says, and is plain data.
    unsafe {
        if pointer.cast::<usize>().read() != first_size {
            return sized(pointer, name).map(|whole| std::ptr::read(whole));
        }
        let mut copy = std::mem::MaybeUninit::<T>::zeroed();
        copy.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(pointer.cast(), first_size);
        Ok(copy.assume_init())
    }
}
