//! Changing which functions loaded libraries are bound to. It is for the constructor, when no other thread exists.

use core::ffi::{CStr, c_char, c_int, c_void};

use libc::{
    Elf64_Phdr, Elf64_Sym, PF_R, PF_W, PF_X, PROT_EXEC, PROT_READ, PROT_WRITE, PT_DYNAMIC, PT_GNU_RELRO,
    PT_LOAD,
};

use crate::arch::BINDING_RELOCATIONS;

// Tags in the dynamic section.
const PLT_RELOCATION_BYTES: usize = 2;
const HASH: usize = 4;
const STRINGS: usize = 5;
const SYMBOLS: usize = 6;
const RELOCATIONS: usize = 7;
const RELOCATION_BYTES: usize = 8;
const PLT_RELOCATIONS: usize = 23;
const GNU_HASH: usize = 0x6fff_fef5;

#[repr(C)]
struct Relocation {
    offset: usize,
    kind: u32,
    symbol: u32,
    addend: isize,
}

/// One that was loaded at the start, and so stays for good. The loader has checked its tables.
#[derive(Clone, Copy)]
pub(super) struct Library {
    bias: usize,
    headers: &'static [Elf64_Phdr],
}

impl PartialEq for Library {
    fn eq(&self, other: &Self) -> bool {
        core::ptr::eq(self.headers, other.headers)
    }
}

/// Whether `address` is what the name is bound to by default. A program that is not position-independent answers
/// with a stub of its own for a function whose address it takes, and that counts too.
pub(super) fn is_first(name: &CStr, address: usize) -> bool {
    // SAFETY: the name is a C string, of a symbol that exists.
    let first = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) } as usize;
    first == address || Library::holding(first).is_some_and(|library| !library.defines(name))
}

impl Library {
    pub fn for_each<F: FnMut(Self)>(mut visit: F) {
        unsafe extern "C" fn one<F: FnMut(Library)>(
            info: *mut libc::dl_phdr_info,
            _: usize,
            visit: *mut c_void,
        ) -> c_int {
            // SAFETY: the loader passes a valid `info`, and the closure from below.
            unsafe {
                let headers = core::slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
                (*visit.cast::<F>())(Library { bias: (*info).dlpi_addr as usize, headers });
            }
            0
        }
        // SAFETY: the closure outlives the call.
        unsafe { libc::dl_iterate_phdr(Some(one::<F>), (&raw mut visit).cast()) };
    }

    pub fn holding(address: usize) -> Option<Self> {
        let mut found = None;
        Self::for_each(|library| found = found.or(library.holds(address).then_some(library)));
        found
    }

    fn segment(&self, kind: u32, address: usize) -> Option<&Elf64_Phdr> {
        let offset = address.wrapping_sub(self.bias) as u64;
        self.headers
            .iter()
            .find(|header| header.p_type == kind && offset.wrapping_sub(header.p_vaddr) < header.p_memsz)
    }

    pub fn holds(&self, address: usize) -> bool {
        self.segment(PT_LOAD, address).is_some()
    }

    fn value(&self, tag: usize) -> Option<usize> {
        let header = self.headers.iter().find(|header| header.p_type == PT_DYNAMIC)?;
        let start = self.bias.wrapping_add(header.p_vaddr as usize) as *const [usize; 2];
        // SAFETY: that is the dynamic section, with its size.
        let entries = unsafe { core::slice::from_raw_parts(start, header.p_memsz as usize / 16) };
        entries
            .iter()
            .take_while(|&&[found, _]| found != 0)
            .find(|&&[found, _]| found == tag)
            .map(|&[_, value]| value)
    }

    /// The loader adds the bias only where the dynamic section is writable.
    fn table<T>(&self, tag: usize) -> Option<*mut T> {
        let value = self.value(tag)?;
        [value, value.wrapping_add(self.bias)]
            .into_iter()
            .find(|&address| self.holds(address))
            .map(|address| address as *mut T)
    }

    /// # Safety
    ///
    /// The library has a symbol of that number.
    unsafe fn symbol(&self, number: usize) -> Option<(*mut Elf64_Sym, &'static CStr)> {
        // SAFETY: passed on to the caller.
        unsafe {
            let symbol = self.table::<Elf64_Sym>(SYMBOLS)?.add(number);
            Some((symbol, CStr::from_ptr(self.table::<c_char>(STRINGS)?.add((*symbol).st_name as usize))))
        }
    }

    fn symbol_count(&self) -> Option<usize> {
        // SAFETY: these are the layouts of the two kinds of hash table. The last chain of GNU's ends with an odd word.
        unsafe {
            let Some(table) = self.table::<u32>(GNU_HASH) else {
                return Some(self.table::<u32>(HASH)?.add(1).read() as usize);
            };
            let [buckets, first, filter_words] = [0, 1, 2].map(|index| table.add(index).read() as usize);
            let starts = core::slice::from_raw_parts(
                table.add(4).cast::<u64>().add(filter_words).cast::<u32>(),
                buckets,
            );
            let last_chain = (*starts.iter().max()? as usize).checked_sub(first)?;
            let last = (last_chain..usize::MAX)
                .find(|&index| starts.as_ptr_range().end.add(index).read() & 1 == 1)?;
            last.checked_add(first)?.checked_add(1)
        }
    }

    fn definitions(&self) -> impl Iterator<Item = (*mut Elf64_Sym, &'static CStr)> {
        // SAFETY: it has that many symbols.
        (0..self.symbol_count().unwrap_or(0)).filter_map(|number| unsafe {
            self.symbol(number).filter(|&(symbol, _)| (*symbol).st_shndx != 0)
        })
    }

    fn defines(&self, name: &CStr) -> bool {
        self.definitions().any(|(_, defined)| defined == name)
    }

    /// Does nothing where a sandbox refuses to make the page writable.
    ///
    /// # Safety
    ///
    /// The place is a word of this library's, for which the value is right.
    unsafe fn overwrite(&self, place: *mut usize, value: usize) -> Option<()> {
        // SAFETY: `getauxval` has no requirements.
        let page_bytes = unsafe { libc::getauxval(libc::AT_PAGESZ) } as usize;
        let page = place as usize & page_bytes.wrapping_neg();
        let flags = self.segment(PT_LOAD, place as usize).filter(|_| place.is_aligned())?.p_flags;
        // Only the pages that lie wholly before the end of that segment have been made read-only.
        let is_sealed = self.segment(PT_GNU_RELRO, page | page_bytes.wrapping_sub(1)).is_some();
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

    /// Binds this library's references to the functions that `target` gives for their names.
    pub fn bind(&self, target: impl Fn(&CStr) -> Option<usize>) {
        for (table, bytes) in [(RELOCATIONS, RELOCATION_BYTES), (PLT_RELOCATIONS, PLT_RELOCATION_BYTES)] {
            let Some((start, bytes)) = self.table::<Relocation>(table).zip(self.value(bytes)) else {
                continue;
            };
            // SAFETY: that is a table of relocations with its size, and each names a symbol and a word that holds its address.
            unsafe {
                let all = core::slice::from_raw_parts(
                    start,
                    bytes.checked_div(size_of::<Relocation>()).unwrap_or(0),
                );
                for relocation in
                    all.iter().filter(|found| BINDING_RELOCATIONS.contains(&found.kind) && found.addend == 0)
                {
                    if let Some(address) =
                        self.symbol(relocation.symbol as usize).and_then(|(_, name)| target(name))
                    {
                        self.overwrite(self.bias.wrapping_add(relocation.offset) as *mut usize, address);
                    }
                }
            }
        }
    }

    /// Makes later lookups of this library's functions find those that `target` gives for their names.
    pub fn export(&self, target: impl Fn(&CStr) -> Option<usize>) {
        for (symbol, address) in self.definitions().filter_map(|(symbol, name)| Some((symbol, target(name)?)))
        {
            // SAFETY: the loader adds the bias to a symbol's value, and the target has the function's type.
            unsafe { self.overwrite((&raw mut (*symbol).st_value).cast(), address.wrapping_sub(self.bias)) };
        }
    }
}
