//! C passes arguments and environments as arrays of strings. This module reads them.

use core::ffi::{CStr, c_char};

/// Null, or a null-terminated array of C strings.
pub type Strings = *const *const c_char;

unsafe extern "C" {
    pub static mut environ: Strings;
}

/// # Safety
///
/// `array` is null or a null-terminated array of C strings that outlive `'a`.
pub unsafe fn c_strings<'a>(array: Strings) -> impl Iterator<Item = &'a CStr> + Clone {
    let indices = 0..if array.is_null() { 0 } else { usize::MAX };
    // SAFETY: the iterator stops at the terminator.
    indices.map_while(move |index| unsafe {
        array.add(index).read().as_ref().map(|first| CStr::from_ptr(first))
    })
}

/// The value in `variable`, if that has the form `name=value`.
pub fn value_of<'a>(variable: &'a CStr, name: &[u8]) -> Option<&'a [u8]> {
    variable.to_bytes().strip_prefix(name)?.strip_prefix(b"=")
}
