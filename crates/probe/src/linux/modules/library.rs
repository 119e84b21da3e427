//! Reading the dynamic symbols of loaded libraries. None of this is for signal handlers.
//!
//! A `dlsym` that fails allocates, frees, and leaves an error for the program to find. So names are looked for here first.

use core::ffi::{CStr, c_char, c_void};
use core::ops::Range;

use libc::{Elf64_Phdr, Elf64_Sym, PT_DYNAMIC, PT_LOAD, PT_NOTE, PT_PHDR};

use super::image::{self, Image, Span};
use super::{loader, table};
use crate::os::memory::Reader;
use crate::os::sys;

// Tags in the dynamic section.
const HASH: usize = 4;
const STRINGS: usize = 5;
const SYMBOLS: usize = 6;
const STRINGS_BYTES: usize = 10;
const GNU_HASH: usize = 0x6fff_fef5;
const VERSIONS: usize = 0x6fff_fff0;

const NOT_DEFAULT_VERSION: u16 = 0x8000;
pub const INDIRECT_FUNCTION: u8 = 10;

/// A loaded executable or library. The loader has checked its tables, so they are read in place.
#[derive(Clone, Copy)]
pub struct Library<'a> {
    pub bias: usize,
    /// Empty for the program.
    pub path: *const c_char,
    headers: &'a [Elf64_Phdr],
}

/// What `dlsym` gives for a name in the whole process.
pub fn exported(name: &CStr) -> Option<*mut c_void> {
    Library::find(|library| library.definition(name).map(drop))?;
    // SAFETY: the name is a C string. Its library may be outside the global scope, and the program must not see that failure.
    unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        if address.is_null() {
            libc::dlerror();
            return None;
        }
        Some(address)
    }
}

impl Library<'_> {
    /// The first answer, asking the libraries in the order in which they were loaded.
    pub fn find<T>(mut ask: impl FnMut(Library<'_>) -> Option<T>) -> Option<T> {
        let mut answer = None;
        loader::for_each(|info| {
            // SAFETY: the loader gives the address and number of the headers, and holds its lock meanwhile.
            let headers = unsafe { core::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
            answer = ask(Library { bias: info.dlpi_addr as usize, path: info.dlpi_name, headers });
            answer.is_none()
        });
        answer
    }

    /// The program itself. Unlike [`Self::find`], this calls nothing that a sanitizer stands in front of.
    pub fn program() -> Option<Self> {
        // SAFETY: the kernel, or the loader if it was run by name, gives the address and number of the headers.
        let headers: &[Elf64_Phdr] = unsafe {
            let first = core::ptr::NonNull::new(libc::getauxval(libc::AT_PHDR) as *mut Elf64_Phdr)?;
            core::slice::from_raw_parts(first.as_ptr(), libc::getauxval(libc::AT_PHNUM) as usize)
        };
        let own = headers.iter().find(|header| header.p_type == PT_PHDR)?;
        let bias = (headers.as_ptr() as usize).wrapping_sub(own.p_vaddr as usize);
        Some(Self { bias, path: c"".as_ptr(), headers })
    }

    /// The library or program that holds this code. Unlike [`Self::find`], this takes no lock.
    ///
    /// # Safety
    ///
    /// Whatever holds the code stays loaded while the result is used.
    pub unsafe fn running(code: usize) -> Option<Self> {
        if let Some(program) = Self::program().filter(|program| program.holds(code)) {
            return Some(program);
        }
        // SAFETY: passed on to the caller. An old loader's list can be out of date, so then the kernel copies.
        let reader = if loader::is_live() { unsafe { Reader::in_place() } } else { Reader::BY_KERNEL };
        let located = loader::locate(code as u64)?.read(&reader)?;
        let Span { start, length } = Image::at(located.base, located.bias, &reader)?.headers;
        let count = (length as usize).checked_div(size_of::<Elf64_Phdr>())?;
        let first = Some(start as *const Elf64_Phdr).filter(|first| first.is_aligned())?;
        // SAFETY: the headers have just been read there.
        let headers = unsafe { core::slice::from_raw_parts(first, count) };
        Some(Self { bias: located.bias as usize, path: located.name as *const c_char, headers })
            .filter(|library| library.holds(code))
    }

    pub fn has_note(&self, owner: &[u8; 4], kind: u32) -> bool {
        // SAFETY: a library stays loaded for as long as there is a `Library` for it.
        let reader = unsafe { Reader::in_place() };
        self.headers.iter().filter(|header| header.p_type == PT_NOTE).any(|notes| {
            let span = Span { start: (self.bias as u64).wrapping_add(notes.p_vaddr), length: notes.p_filesz };
            image::find_note(span, notes.p_align, (owner, kind), &reader).is_some()
        })
    }

    /// The segment of this type that holds `address`.
    pub fn segment(&self, kind: u32, address: usize) -> Option<&Elf64_Phdr> {
        let offset = address.wrapping_sub(self.bias) as u64;
        self.headers
            .iter()
            .find(|header| header.p_type == kind && offset.wrapping_sub(header.p_vaddr) < header.p_memsz)
    }

    /// The addresses of its loaded segments, each with its flags.
    pub fn segments(&self) -> impl Iterator<Item = (Range<u64>, u32)> {
        self.headers.iter().filter(|header| header.p_type == PT_LOAD).map(|header| {
            let start = (self.bias as u64).wrapping_add(header.p_vaddr);
            (start..start.saturating_add(header.p_memsz), header.p_flags)
        })
    }

    /// The part of the last writable segment that comes from the file.
    pub fn variables(&self) -> Option<Range<u64>> {
        let mut headers = self.headers.iter();
        let header = headers.rfind(|header| header.p_type == PT_LOAD && header.p_flags & libc::PF_W != 0)?;
        let start = (self.bias as u64).wrapping_add(header.p_vaddr);
        Some(start..start.saturating_add(header.p_filesz))
    }

    /// Whether the loader has bound the library's references. It lists a library that another thread is opening before
    /// that, and tells `_dl_find_object` of it only afterwards.
    pub fn is_relocated(&self) -> bool {
        let Some(first) = self.headers.iter().find(|header| header.p_type == PT_LOAD) else { return false };
        let start = (self.bias as u64).wrapping_add(first.p_vaddr);
        if loader::is_live() {
            return loader::locate(start).is_some();
        }
        let is_starting = table::own_pages().is_none();
        is_starting
            || table::permanent_extent(start).is_some()
            || table::is_from_start(start.wrapping_sub(first.p_offset))
            || sys::thread_count() == Some(1)
    }

    pub fn holds(&self, address: usize) -> bool {
        self.segment(PT_LOAD, address).is_some()
    }

    /// The value of a tag in the dynamic section.
    pub fn value(&self, tag: usize) -> Option<usize> {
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

    /// The table that a tag points to. The loader adds the bias only where the dynamic section is writable.
    pub fn table<T>(&self, tag: usize) -> Option<*mut T> {
        let value = self.value(tag)?;
        [value, value.wrapping_add(self.bias)]
            .into_iter()
            .find(|&address| self.holds(address))
            .map(|address| address as *mut T)
    }

    /// A dynamic symbol and its name.
    ///
    /// # Safety
    ///
    /// The library has a symbol of that number.
    pub unsafe fn symbol(&self, number: usize) -> Option<(*mut Elf64_Sym, &CStr)> {
        // SAFETY: passed on to the caller.
        unsafe {
            let symbol = self.table::<Elf64_Sym>(SYMBOLS)?.add(number);
            Some((symbol, CStr::from_ptr(self.table::<c_char>(STRINGS)?.add((*symbol).st_name as usize))))
        }
    }

    /// Where its function of that name is, unless the loader has to choose among several for this processor.
    pub fn plain_function(&self, name: &CStr) -> Option<usize> {
        // SAFETY: it is a symbol of this library.
        let symbol = unsafe { self.definition(name)?.read() };
        (symbol.st_info & 0xf != INDIRECT_FUNCTION).then(|| self.bias.wrapping_add(symbol.st_value as usize))
    }

    /// Where a version of its function is that only programs built against an older release use.
    pub fn older_function(&self, name: &CStr) -> Option<usize> {
        // SAFETY: it is a symbol of this library.
        let symbol = unsafe { self.version_of(name, NOT_DEFAULT_VERSION)?.read() };
        Some(self.bias.wrapping_add(symbol.st_value as usize))
    }

    /// Whether this is among the names of its symbols, versions and libraries.
    pub fn has_string(&self, text: &CStr) -> bool {
        let Some((strings, bytes)) = self.table::<u8>(STRINGS).zip(self.value(STRINGS_BYTES)) else {
            return false;
        };
        // SAFETY: that is the table of strings, with its size.
        let strings = unsafe { core::slice::from_raw_parts(strings, bytes) };
        strings.split(|&byte| byte == 0).any(|string| string == text.to_bytes())
    }

    /// Its symbol of that name, if it defines one: the default version, or failing that any.
    pub fn definition(&self, name: &CStr) -> Option<*mut Elf64_Sym> {
        self.version_of(name, 0)
    }

    /// `preferred` is zero for the default version, or [`NOT_DEFAULT_VERSION`].
    fn version_of(&self, name: &CStr, preferred: u16) -> Option<*mut Elf64_Sym> {
        // SAFETY: these are the layouts of the two kinds of hash table. Each chain of GNU's ends with an odd word. There is a
        // version for each symbol.
        unsafe {
            let matching = |number: usize| {
                let (symbol, _) =
                    self.symbol(number).filter(|&(symbol, own)| own == name && (*symbol).st_shndx != 0)?;
                let version = self.table::<u16>(VERSIONS).map_or(0, |versions| versions.add(number).read());
                Some((symbol, version & NOT_DEFAULT_VERSION != preferred))
            };
            let best_of = |numbers: &mut dyn Iterator<Item = usize>| {
                numbers.filter_map(matching).min_by_key(|&(_, rank)| rank).map(|(symbol, _)| symbol)
            };
            let Some(table) = self.table::<u32>(GNU_HASH) else {
                return best_of(&mut (0..self.table::<u32>(HASH)?.add(1).read() as usize));
            };
            let [buckets, first, filter_words] = [0, 1, 2].map(|index| table.add(index).read() as usize);
            let filter = table.add(4).cast::<u64>();
            let hash = name
                .to_bytes()
                .iter()
                .fold(5381_u32, |hash, &byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
            // Every process looks for dozens of names as it starts, and each page that is touched is a fault.
            if filter.add((hash as usize / 64).checked_rem(filter_words)?).read() >> (hash % 64) & 1 == 0 {
                return None;
            }
            let starts = filter.add(filter_words).cast::<u32>();
            let start = Some(starts.add((hash as usize).checked_rem(buckets)?).read() as usize)
                .filter(|&start| start != 0 && start >= first)?;
            let hash_of = |number: usize| starts.add(buckets).add(number.wrapping_sub(first)).read();
            let last = (start..usize::MAX).find(|&number| hash_of(number) & 1 == 1)?;
            best_of(&mut (start..=last).filter(|&number| hash_of(number) | 1 == hash | 1))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_with_several_versions_is_found_in_its_default_one() {
        for name in [
            c"pthread_cond_wait",
            c"pthread_cond_timedwait",
            c"pthread_cond_signal",
            c"posix_spawn",
            c"posix_spawnp",
            c"realpath",
            c"glob",
            c"nftw",
        ] {
            let found = Library::find(|library| library.plain_function(name));
            assert_eq!(found, Some(exported(name).unwrap() as usize), "{name:?}");
        }
    }
}
