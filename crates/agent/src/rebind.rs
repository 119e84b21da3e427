//! Changing which functions loaded libraries are bound to. Each change is one aligned store of a function for its equal.

use core::ffi::{CStr, c_int, c_void};

use libc::{PF_R, PF_W, PF_X, PROT_EXEC, PROT_READ, PROT_WRITE, PT_GNU_RELRO, PT_LOAD};
use tickscope_probe::modules::{INDIRECT_FUNCTION, Library};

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
        library.is_relocated().then_some(())?;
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
            // SAFETY: passed on to the caller.
            Some(unsafe { set_value(library, symbol, address) })
        });
    }
}

/// Makes each later lookup that would find the function `real` under this name find `replacement`.
///
/// # Safety
///
/// The replacement does what the function does.
pub unsafe fn redefine(name: &CStr, real: usize, replacement: usize) {
    Library::find(|library| {
        let symbol = library.holds(real).then(|| library.definition(name))??;
        // SAFETY: passed on to the caller.
        unsafe { set_value(library, symbol, replacement) }
    });
}

/// A library that is opened with `RTLD_DEEPBIND` looks in libc before it looks in us. So the symbol of the function that our
/// interposer of this name calls is made to lead to that interposer too.
pub fn interpose_on_direct_lookups(name: &CStr, real: usize) -> Option<()> {
    let own_code = redefine as *const () as usize;
    let interposer = Library::find(|library| library.holds(own_code).then(|| library.plain_function(name)))??;
    // SAFETY: the interposer passes its arguments on to that very function.
    unsafe { redefine(name, real, interposer) };
    Some(())
}

/// # Safety
///
/// The symbol is the library's, and the function at `address` does what the symbol's does.
unsafe fn set_value(library: Library<'_>, symbol: *mut libc::Elf64_Sym, address: usize) -> Option<()> {
    // SAFETY: the loader adds the bias to a symbol's value. It would call that of an indirect function to choose one.
    unsafe {
        ((*symbol).st_info & 0xf != INDIRECT_FUNCTION).then_some(())?;
        overwrite(library, (&raw mut (*symbol).st_value).cast(), address.wrapping_sub(library.bias))
    }
}
