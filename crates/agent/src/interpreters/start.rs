//! What is found out as the program starts: its folder, and the interpreters that came with it and export their symbols.

use core::ffi::CStr;
use core::ops::Range;

use tickscope_guests::{Architecture, Binary, Interpreter, MAX_INTERPRETERS, Refusal, Symbol};
use tickscope_probe::modules::Library;
use tickscope_probe::sys;
use tickscope_unwind::ProcessMemory;

use crate::support::Once;

// The kinds of symbol.
const VARIABLE: u8 = 1;
const THREAD_LOCAL: u8 = 6;

const MAX_FOLDER_BYTES: usize = 1024;

pub type Interpreters = [Option<Interpreter>; MAX_INTERPRETERS];

/// It stays unset if there are none.
pub static FOUND: Once<Interpreters> = Once::new();

/// The working folder at the start, and the length of its path. A script may change it before the collector can look.
static FOLDER: Once<([u8; MAX_FOLDER_BYTES], usize)> = Once::new();

pub fn note_folder() {
    let mut path = [0; MAX_FOLDER_BYTES];
    if let Some(length) = sys::read_link(c"/proc/self/cwd", &mut path).map(<[u8]>::len) {
        FOLDER.set((path, length));
    }
}

pub fn folder() -> Option<&'static [u8]> {
    let (path, length) = FOLDER.get()?;
    path.get(..*length)
}

pub fn detect() {
    let mut found: Interpreters = Default::default();
    Library::find(|library| {
        Interpreter::detect(&Loaded(library), false, |interpreter| {
            // The collector sees more symbols, and has the last word on those that lack one.
            if interpreter.layout != Err(Refusal::MissingSymbol)
                && let Some(free) = found.iter_mut().find(|slot| slot.is_none())
            {
                *free = Some(interpreter);
            }
        });
        None::<()>
    });
    if found.iter().any(Option::is_some) {
        FOUND.set(found);
    }
}

pub struct Loaded<'a>(pub Library<'a>);

/// The bytes from `address` to the end of the library's readable segment that holds it.
fn bytes_from<'a>(library: &Library<'a>, address: u64) -> Option<&'a [u8]> {
    let (segment, _) =
        library.segments().find(|(segment, flags)| segment.contains(&address) && flags & libc::PF_R != 0)?;
    // SAFETY: the segment is readable while the library is loaded, and the program has not begun to change it.
    Some(unsafe {
        core::slice::from_raw_parts(address as *const u8, segment.end.wrapping_sub(address) as usize)
    })
}

/// A symbol that the library defines, with its kind.
fn definition(library: &Library<'_>, name: &CStr) -> Option<(Symbol, u8)> {
    // SAFETY: it is a symbol of this library.
    let symbol = unsafe { library.definition(name)?.read() };
    let kind = symbol.st_info & 0xf;
    let bias = if kind == THREAD_LOCAL { 0 } else { library.bias as u64 };
    Some((Symbol { address: symbol.st_value.wrapping_add(bias), size: symbol.st_size }, kind))
}

impl ProcessMemory for Loaded<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let in_program = || bytes_from(&Library::program()?, address);
        let bytes = bytes_from(&self.0, address).or_else(in_program).unwrap_or_default();
        for (place, &byte) in buffer.iter_mut().zip(bytes) {
            *place = byte;
        }
        buffer.len().min(bytes.len())
    }
}

impl Binary for Loaded<'_> {
    fn architecture(&self) -> Architecture {
        Architecture::HOST
    }

    fn code(&self) -> Range<u64> {
        let code = self.0.segments().filter(|(_, flags)| flags & libc::PF_X != 0).map(|(segment, _)| segment);
        code.reduce(|all, next| all.start.min(next.start)..all.end.max(next.end)).unwrap_or_default()
    }

    fn variables(&self) -> Range<u64> {
        self.0.variables().unwrap_or_default()
    }

    fn symbol(&self, name: &CStr) -> Option<Symbol> {
        let (symbol, kind) = definition(&self.0, name)?;
        // A program that refers to a library's variable may hold the copy that everyone uses.
        if kind == VARIABLE
            && let Some((copy, VARIABLE)) = Library::program().and_then(|program| definition(&program, name))
        {
            return Some(copy);
        }
        Some(symbol)
    }

    /// Constants lie in a segment of their own after the code, or with an older linker at the end of the code's.
    fn find_text(&self, text: &[u8]) -> Option<u64> {
        let code = self.code();
        let after_code =
            self.0.segments().filter(|(segment, flags)| *flags == libc::PF_R && segment.start >= code.end);
        let others =
            self.0.segments().filter(|(segment, flags)| flags & libc::PF_W == 0 && segment.start < code.end);
        after_code.chain(others).find_map(|(segment, _)| {
            let offset = memchr::memmem::find(bytes_from(&self.0, segment.start)?, text)?;
            segment.start.checked_add(offset as u64)
        })
    }
}
