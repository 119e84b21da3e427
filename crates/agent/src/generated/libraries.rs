//! Looking at each library before it runs, for gdb's descriptor and for calls that register unwind tables.

use core::ffi::{CStr, c_char};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use libc::Elf64_Sym;
use tickscope_probe::modules::{self, Library};
use tickscope_wire::gdb_jit::DESCRIPTOR;

use super::gdb_lists;
use super::interception::{FUNCTIONS, stand_in_for};
use crate::binding::rebind::{for_each_library, overwrite, references, with_library_at};

// Tags in the dynamic section.
const HASH: usize = 4;
const STRINGS: usize = 5;
const SYMBOLS: usize = 6;
const GNU_HASH: usize = 0x6fff_fef5;

/// How many libraries had ever been loaded at the last examination.
static LOADS: AtomicU64 = AtomicU64::new(0);
static HAS_UNWINDER: AtomicBool = AtomicBool::new(false);

/// Call it from a library's `_init`, while the loader lets no other thread load or unload one.
pub fn examine_new_libraries() {
    let loads = modules::loads_so_far();
    let new_count = loads.wrapping_sub(LOADS.swap(loads, Relaxed));
    if new_count == 0 {
        return;
    }
    let mut count = 0_usize;
    for_each_library(|_| count = count.wrapping_add(1));
    // The loader adds libraries at the end of its list. If some of the new ones have gone, older ones are examined again.
    let first_new = count.saturating_sub(new_count as usize);
    for_each_from(first_new, |library| {
        if let Some(descriptor) = library.plain_function(DESCRIPTOR) {
            gdb_lists::add_descriptor(descriptor as u64);
        }
        if is_unwinder(library) {
            HAS_UNWINDER.store(true, Relaxed);
        }
    });
    if HAS_UNWINDER.load(Relaxed) {
        for_each_from(first_new, |library| {
            // Through an unwinder's own references we also see the calls of a program that uses `dlsym`.
            if (is_unwinder(library) || imports_any(library) == Some(true)) && library.is_relocated() {
                intercept(library);
            }
        });
    }
}

fn for_each_from(first: usize, mut visit: impl FnMut(Library<'_>)) {
    let mut number = 0_usize;
    for_each_library(|library| {
        if number >= first {
            visit(library);
        }
        number = number.wrapping_add(1);
    });
}

fn is_unwinder(library: Library<'_>) -> bool {
    library.definition(c"__register_frame").is_some()
}

/// Whether the library imports any of the functions. Its imports are far fewer than its relocations.
fn imports_any(library: Library<'_>) -> Option<bool> {
    let (symbols, strings) = (library.table::<Elf64_Sym>(SYMBOLS)?, library.table::<c_char>(STRINGS)?);
    // The second word of GNU's table counts the symbols that it leaves out, which are the imports. That of the older
    // table counts all symbols.
    let table = library.table::<u32>(GNU_HASH).or_else(|| library.table(HASH))?;
    // SAFETY: the loader has checked these tables, and the library has that many symbols.
    unsafe {
        let symbols = core::slice::from_raw_parts(symbols, table.add(1).read() as usize);
        Some(symbols.iter().filter(|symbol| symbol.st_shndx == 0).any(|symbol| {
            let name = CStr::from_ptr(strings.add(symbol.st_name as usize));
            FUNCTIONS.iter().any(|&(function, _)| function == name)
        }))
    }
}

fn intercept(library: Library<'_>) {
    for (name, place) in references(&library) {
        let Some(&(_, change)) = FUNCTIONS.iter().find(|&&(function, _)| function == name) else { continue };
        // SAFETY: a relocation is for a word of the library's.
        let bound = unsafe { place.read_unaligned() };
        if let Some(real) = function_behind(library, name, bound)
            && let Some(stand_in) = stand_in_for(real, change)
        {
            // SAFETY: the stand-in calls the function that the word stood for.
            unsafe { overwrite(library, place, stand_in) };
        }
    }
}

/// The function that a library's reference stands for, given what it holds. `None` if it is to be left as it is.
fn function_behind(library: Library<'_>, name: &CStr, bound: usize) -> Option<usize> {
    let is_ours = with_library_at(intercept as *const () as usize, |agent| agent.holds(bound)) == Some(true);
    if bound == 0 || is_ours {
        return None;
    }
    if !library.holds(bound) || library.plain_function(name) == Some(bound) {
        return Some(bound);
    }
    // The loader will bind it at the first call. Its choice among several definitions depends on their versions, and on how
    // their libraries were opened.
    let (mut first, mut definitions) = (None, 0_usize);
    for_each_library(|other| {
        if other.definition(name).is_some() {
            if definitions == 0 {
                first = other.plain_function(name);
            }
            definitions = definitions.wrapping_add(1);
        }
    });
    if definitions == 1 { first } else { None }
}
