//! AddressSanitizer refuses to start if any library comes before it, in case that replaces `malloc`. The agent switches
//! that check off through the sanitizer's default options.

use core::ffi::{CStr, c_char};

use tickscope_probe::modules::Library;

use crate::binding::rebind;
use crate::support::{Once, Text};

const FUNCTION: &CStr = c"__asan_default_options";
const OUR_OPTION: &CStr = c"verify_asan_link_order=0";

static WITH_PROGRAMS_OPTIONS: Once<Text<2048>> = Once::new();

#[unsafe(no_mangle)]
pub extern "C" fn __asan_default_options() -> *const c_char {
    all_options()
}

extern "C" fn all_options() -> *const c_char {
    WITH_PROGRAMS_OPTIONS.get().map_or(OUR_OPTION, Text::as_c_str).as_ptr()
}

/// Adds the options of the program's own `__asan_default_options`, if it has one. Call it before the sanitizer starts.
pub fn add_programs_options() -> Option<()> {
    let ours = all_options as *const () as usize;
    let programs =
        Library::find(|library| if library.holds(ours) { None } else { library.plain_function(FUNCTION) })?;
    // SAFETY: that is the function's type. The sanitizer calls it this early too, and it returns null or a C string.
    let options = unsafe {
        let options = core::mem::transmute::<usize, extern "C" fn() -> *const c_char>(programs)();
        options.as_ref().map_or(c"", |first| CStr::from_ptr(first))
    };
    WITH_PROGRAMS_OPTIONS.set(Text::join([OUR_OPTION.to_bytes(), b":", options.to_bytes()])?);
    // SAFETY: ours gives the same options, and one more.
    unsafe { rebind::replace(FUNCTION, ours) };
    Some(())
}
