//! Looking at each library before it runs, for gdb's descriptor and for calls that register unwind tables.

use core::ffi::{CStr, c_char};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use libc::Elf64_Sym;
use tickscope_probe::modules::Library;
use tickscope_wire::gdb_jit::DESCRIPTOR;

use super::gdb_lists;
use super::interception::{FUNCTIONS, stand_in_for};
use crate::binding::rebind::{for_each_library, overwrite, references, with_library_at};

// Tags in the dynamic section.
const HASH: usize = 4;
const STRINGS: usize = 5;
const SYMBOLS: usize = 6;
const GNU_HASH: usize = 0x6fff_fef5;

/// How many libraries have been examined, and the bias of the last. The loader adds new ones at the end of its list.
static EXAMINED: AtomicUsize = AtomicUsize::new(0);
static LAST_BIAS: AtomicUsize = AtomicUsize::new(0);
/// How many libraries came with the program. They stay at the front of the list.
static FROM_START: AtomicUsize = AtomicUsize::new(0);
static HAS_UNWINDER: AtomicBool = AtomicBool::new(false);

/// Call it from a library's `_init`.
pub fn examine_new_libraries() {
    examine(false);
}

/// Call it after a `dlclose`, because the next library can take both the place and the bias of the last.
pub fn note_unload() {
    EXAMINED.store(0, Relaxed);
}

/// `is_first` says that no library has been loaded by `dlopen` yet.
pub fn examine(is_first: bool) {
    let mut first_new = EXAMINED.load(Relaxed);
    let (mut count, mut last_bias, mut is_list_intact) = (0_usize, 0, false);
    for_each_library(|library| {
        count = count.wrapping_add(1);
        is_list_intact |= count == first_new && library.bias == LAST_BIAS.load(Relaxed);
        last_bias = library.bias;
    });
    if !is_list_intact {
        first_new = FROM_START.load(Relaxed);
    }
    if first_new == count {
        return;
    }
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
                intercept(library, is_first);
            }
        });
    }
    EXAMINED.store(count, Relaxed);
    LAST_BIAS.store(last_bias, Relaxed);
    if is_first {
        FROM_START.store(count, Relaxed);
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

fn intercept(library: Library<'_>, is_first: bool) {
    for (name, place) in references(&library) {
        let Some(&(_, change)) = FUNCTIONS.iter().find(|&&(function, _)| function == name) else { continue };
        // SAFETY: a relocation is for a word of the library's.
        let bound = unsafe { place.read_unaligned() };
        if let Some(real) = function_behind(library, name, bound, is_first)
            && let Some(stand_in) = stand_in_for(real, change)
        {
            // SAFETY: the stand-in calls the function that the word stood for.
            unsafe { overwrite(library, place, stand_in) };
        }
    }
}

/// The function that a library's reference stands for, given what it holds. `None` if it is to be left as it is.
fn function_behind(library: Library<'_>, name: &CStr, bound: usize, is_first: bool) -> Option<usize> {
    let is_ours = with_library_at(examine as *const () as usize, |agent| agent.holds(bound)) == Some(true);
    if bound == 0 || is_ours {
        return None;
    }
    if !library.holds(bound) || library.plain_function(name) == Some(bound) {
        return Some(bound);
    }
    // The loader will bind it at the first call. Among libraries that came with the program it takes the first definition.
    // For a later library its choice among several depends on how that was opened, which we cannot see.
    let (mut first, mut definitions) = (None, 0_usize);
    for_each_library(|other| {
        if other.definition(name).is_some() {
            if definitions == 0 {
                first = other.plain_function(name);
            }
            definitions = definitions.wrapping_add(1);
        }
    });
    if is_first || definitions == 1 { first } else { None }
}
