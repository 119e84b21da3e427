//! This module changes which functions loaded libraries are bound to. Each change is one aligned store, which replaces a
//! function by one that does the same.

use core::ffi::{CStr, c_int, c_void};

use libc::{PF_R, PF_W, PF_X, PROT_EXEC, PROT_READ, PROT_WRITE, PT_GNU_RELRO, PT_LOAD};
use tickscope_probe::modules::{INDIRECT_FUNCTION, Library};

use crate::arch::BINDING_RELOCATIONS;

/// The dynamic section's tags for each table of relocations and its size: `DT_RELA` and `DT_RELASZ`, `DT_JMPREL` and
/// `DT_PLTRELSZ`.
const RELOCATION_TABLES: [(usize, usize); 2] = [(7, 8), (23, 2)];

#[repr(C)]
struct Relocation {
    offset: usize,
    kind: u32,
    symbol: u32,
    addend: isize,
}

/// Stores a word in a library, even in a read-only page. Does nothing where a sandbox refuses to make the page writable.
///
/// # Safety
///
/// The place is a word of the library's, for which the value is right.
pub unsafe fn overwrite(library: Library<'_>, place: *mut usize, value: usize) -> Option<()> {
    // SAFETY: `getauxval` has no requirements.
    let page_bytes = unsafe { libc::getauxval(libc::AT_PAGESZ) } as usize;
    let page = place as usize & page_bytes.wrapping_neg();
    let flags = library.segment(PT_LOAD, place as usize)?.p_flags;
    if !place.is_aligned() {
        return None;
    }
    // Only the pages that lie wholly before the end of the RELRO segment have been made read-only.
    let is_sealed = library.segment(PT_GNU_RELRO, page | page_bytes.wrapping_sub(1)).is_some();
    let flags = if is_sealed { flags & !PF_W } else { flags };
    let mut before = 0;
    for (flag, protection) in [(PF_R, PROT_READ), (PF_W, PROT_WRITE), (PF_X, PROT_EXEC)] {
        if flags & flag != 0 {
            before |= protection;
        }
    }
    // SAFETY: the page only gains a right, and then gets back those that it had.
    unsafe {
        let protect = |protection: c_int| {
            before & PROT_WRITE != 0 || libc::mprotect(page as *mut c_void, page_bytes, protection) == 0
        };
        if !protect(before | PROT_WRITE) {
            return None;
        }
        place.write_volatile(value);
        protect(before).then_some(())
    }
}

/// Visits every loaded library, in the order in which they were loaded.
pub fn for_each_library(mut visit: impl FnMut(Library<'_>)) {
    Library::find(|library| {
        visit(library);
        None::<()>
    });
}

/// Asks the library that holds `address`, if there is one.
pub fn with_library_at<T>(address: usize, mut ask: impl FnMut(Library<'_>) -> T) -> Option<T> {
    Library::find(|library| library.holds(address).then(|| ask(library)))
}

/// The names that a library is bound to, each with the word that holds its address.
pub fn references<'a>(library: &'a Library<'_>) -> impl Iterator<Item = (&'a CStr, *mut usize)> {
    let tables = RELOCATION_TABLES.into_iter().filter_map(|(table, bytes)| {
        let count = library.value(bytes)?.checked_div(size_of::<Relocation>())?;
        // SAFETY: that is a table of relocations, with its size.
        Some(unsafe { core::slice::from_raw_parts(library.table::<Relocation>(table)?, count) })
    });
    tables
        .flatten()
        .filter(|found| BINDING_RELOCATIONS.contains(&found.kind) && found.addend == 0)
        .filter_map(|found| {
            // SAFETY: a relocation names one of the library's symbols.
            let (_, name) = unsafe { library.symbol(found.symbol as usize) }?;
            Some((name, library.bias.wrapping_add(found.offset) as *mut usize))
        })
}

/// Makes every reference to this name, now or later, lead to `replacement` in place of the first definition.
///
/// # Safety
///
/// The replacement does what the function that it replaces does.
pub unsafe fn replace(name: &CStr, replacement: usize) {
    for_each_library(|library| {
        if !library.is_relocated() {
            return;
        }
        for (_, place) in references(&library).filter(|&(referred, _)| referred == name) {
            // SAFETY: the word holds the address of the function of that name.
            unsafe { overwrite(library, place, replacement) };
        }
    });
    Library::find(|library| {
        let symbol = library.definition(name)?;
        // SAFETY: passed on to the caller.
        Some(unsafe { set_value(library, symbol, replacement) })
    });
}

/// Makes each later lookup that would find the function `real` under this name find `replacement`.
///
/// # Safety
///
/// The replacement does what the function does.
pub unsafe fn redefine(name: &CStr, real: usize, replacement: usize) {
    // SAFETY: passed on to the caller.
    with_library_at(real, |library| unsafe { set_value(library, library.definition(name)?, replacement) });
}

/// A library that is opened with `RTLD_DEEPBIND` looks in libc before it looks in us. So the symbol of the function
/// that our interposer of this name calls is made to lead to that interposer too.
pub fn interpose_on_direct_lookups(name: &CStr, real: usize) -> Option<()> {
    let own_code = redefine as *const () as usize;
    let interposer = with_library_at(own_code, |agent| agent.plain_function(name))??;
    // SAFETY: the interposer passes its arguments on to that very function.
    unsafe { redefine(name, real, interposer) };
    Some(())
}

/// Makes a symbol lead to `address`.
///
/// # Safety
///
/// The symbol is the library's, and the function at `address` does what the symbol's does.
unsafe fn set_value(library: Library<'_>, symbol: *mut libc::Elf64_Sym, address: usize) -> Option<()> {
    // SAFETY: the loader adds the bias to a symbol's value. It would call an indirect function's value to choose a function.
    unsafe {
        if (*symbol).st_info & 0xf == INDIRECT_FUNCTION {
            return None;
        }
        overwrite(library, (&raw mut (*symbol).st_value).cast(), address.wrapping_sub(library.bias))
    }
}
