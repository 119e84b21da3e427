//! Changing which functions loaded libraries are bound to. Each change is one aligned store of a function for its equal.

use core::ffi::{CStr, c_int, c_void};

use libc::{PF_R, PF_W, PF_X, PROT_EXEC, PROT_READ, PROT_WRITE, PT_GNU_RELRO, PT_LOAD};
use tickscope_probe::modules::Library;

use crate::arch::BINDING_RELOCATIONS;

/// The tags in the dynamic section of each table of relocations, and of its size.
const RELOCATION_TABLES: [(usize, usize); 2] = [(7, 8), (23, 2)];

#[repr(C)]
struct Relocation {
    offset: usize,
    kind: u32,
    symbol: u32,
    addend: isize,
}

/// Does nothing where a sandbox refuses to make the page writable.
///
/// # Safety
///
/// The place is a word of the library's, for which the value is right.
pub unsafe fn overwrite(library: Library<'_>, place: *mut usize, value: usize) -> Option<()> {
    // SAFETY: `getauxval` has no requirements.
    let page_bytes = unsafe { libc::getauxval(libc::AT_PAGESZ) } as usize;
    let page = place as usize & page_bytes.wrapping_neg();
    let flags = library.segment(PT_LOAD, place as usize).filter(|_| place.is_aligned())?.p_flags;
    // Only the pages that lie wholly before the end of that segment have been made read-only.
    let is_sealed = library.segment(PT_GNU_RELRO, page | page_bytes.wrapping_sub(1)).is_some();
    let allowed = [(PF_R, PROT_READ), (if is_sealed { 0 } else { PF_W }, PROT_WRITE), (PF_X, PROT_EXEC)];
    let before = allowed
        .into_iter()
        .filter(|(flag, _)| flags & flag != 0)
        .fold(0, |all, (_, protection)| all | protection);
    // SAFETY: the page only gains a right, and then gets back those that it had.
    unsafe {
        let protect = |protection: c_int| {
            before & PROT_WRITE != 0 || libc::mprotect(page as *mut c_void, page_bytes, protection) == 0
        };
        protect(before | PROT_WRITE).then(|| place.write_volatile(value))?;
        protect(before).then_some(())
    }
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

/// Makes every reference to these names, now or later, lead to these functions in place of the first definitions.
///
/// # Safety
///
/// Each function does what the one that it replaces does.
pub unsafe fn replace(functions: &[(&CStr, usize)]) {
    Library::find(|library| {
        for (name, place) in references(&library) {
            for &(_, address) in functions.iter().filter(|&&(own, _)| own == name) {
                // SAFETY: the word holds the address of the function of that name.
                unsafe { overwrite(library, place, address) };
            }
        }
        None::<()>
    });
    for &(name, address) in functions {
        Library::find(|library| {
            let symbol = library.definition(name)?;
            // SAFETY: the loader adds the bias to a symbol's value.
            Some(unsafe {
                overwrite(library, (&raw mut (*symbol).st_value).cast(), address.wrapping_sub(library.bias))
            })
        });
    }
}
