//! Some allocators have extra entry points: their own `operator new` and `delete`, and names such as `mi_malloc`.
//!
//! Hooks for these cannot be exported. Programs test for them through weak symbols, and a plugin's own `operator new` would
//! give way to ours. So only where an allocator does have one, whatever is bound to it is bound to our hook instead.

use core::ffi::CStr;
use core::sync::atomic::Ordering::Relaxed;

use tickscope_probe::modules::Library;

use super::c;
use super::names::{OWN, STANDARD};
use super::roles::{HEAP_OWNS, Role};
use super::sampling::HOOKS_NEST;
use crate::binding::rebind;

/// Whether the library that has `malloc` calls allocating functions by the names that we export.
fn calls_exported_hooks(allocator: Library<'_>) -> bool {
    let allocates = |name: &CStr| name != c"free" && c::REAL.iter().any(|real| real.name == name);
    // glibc's references are for its other functions, such as `strdup`.
    allocator.definition(c"gnu_get_libc_version").is_none()
        && rebind::references(&allocator).any(|(name, _)| allocates(name))
}

/// Finds the extra entry points that this process has, and hooks them.
pub fn hook_extras() {
    let Some(malloc) = c::MALLOC.resolve() else { return };
    let Some(hooks_nest) = rebind::with_library_at(malloc, calls_exported_hooks) else { return };
    HOOKS_NEST.store(hooks_nest, Relaxed);
    HEAP_OWNS.resolve();
    let mut is_any_found = false;
    for (table, needs_malloc) in [(STANDARD, true), (OWN, false)] {
        for extra in table {
            // A standard name that another library defines first is not the allocator's to serve. And a program that
            // has an allocator linked in calls it unseen.
            let is_allocators = Library::find(|library| {
                // SAFETY: the path is a C string.
                let is_program = unsafe { *library.path } == 0;
                library.definition(extra.real.name)?;
                Some(library.holds(malloc) || !(needs_malloc || is_program))
            });
            if is_allocators == Some(true) && extra.real.resolve().is_some() {
                is_any_found = true;
            }
        }
    }
    if is_any_found {
        rebind_all(malloc);
    }
}

fn rebind_all(malloc: usize) {
    let found = || STANDARD.iter().chain(OWN).filter(|extra| extra.real.is_found());
    // A short list to search for each reference of each library.
    let mut hooks = [None; 256];
    for (place, extra) in hooks.iter_mut().zip(found()) {
        *place = Some(extra);
    }
    rebind::for_each_library(|library| {
        for (name, place) in rebind::references(&library) {
            let Some(extra) = hooks.iter().map_while(|&extra| extra).find(|extra| extra.real.name == name)
            else {
                continue;
            };
            // An allocator's functions call each other, and a block must be counted by the outermost alone.
            let is_inside = library.holds(malloc) || library.holds(extra.real.address());
            let is_direct = is_inside && !matches!(extra.role, Role::Frees | Role::DestroysHeap);
            let target = if is_direct { extra.real.address() } else { extra.hook as usize };
            // SAFETY: the word holds the address of the function of that name, whose work the hook does too.
            unsafe { rebind::overwrite(library, place, target) };
        }
    });
    for extra in found() {
        // SAFETY: the hook passes its arguments on to that very function.
        unsafe { rebind::redefine(extra.real.name, extra.real.address(), extra.hook as usize) };
    }
}
