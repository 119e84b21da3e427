//! Finding the module that holds an address, and announcing it to the collector the first time.
//!
//! No hook sees every load and unload. So each walk checks that a library is still the one that was
//! announced, except for the few modules that can never be unloaded.

mod image;
mod library;
mod loader;
mod table;

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32};

use tickscope_unwind::{EhTables, Module, Modules, RuleCache, Trust};
use tickscope_wire::event::{Load, MAX_BUILD_ID, MAX_PATH, Unload};
use tickscope_wire::fingerprint;
use tickscope_wire::ring::{Ring, Writer};

use self::image::{Image, Reader, Span};
pub use self::library::{Library, exported};
use self::loader::Located;
pub use self::loader::refresh_list;
use self::table::Known;
use super::sys;
use crate::mapping::Mapping;
use crate::memory::PAGE;
use crate::sink;

const ELF_HEADER_BYTES: u64 = size_of::<libc::Elf64_Ehdr>() as u64;

pub(crate) static RULES: RuleCache = RuleCache::new();

// A guessed address may point into a library that another thread is unloading. Where `dlclose` is
// hooked, unloading and guessing exclude each other: a walk backs off, and `dlclose` waits.
static UNLOADS_ARE_HOOKED: AtomicBool = AtomicBool::new(false);
static UNLOADING: AtomicU32 = AtomicU32::new(0);
static GUESSING: AtomicU32 = AtomicU32::new(0);

pub(crate) fn learn() {
    loader::learn();
    // SAFETY: `getauxval` has no requirements.
    let [linker, vdso] = [libc::AT_BASE, libc::AT_SYSINFO_EHDR].map(|key| unsafe { libc::getauxval(key) });
    let landmarks = [linker, vdso, libc::dl_iterate_phdr as *const () as u64, learn as *const () as u64];
    let mut slots = table::PERMANENT.iter().zip(&table::PERMANENT_EXTENTS).zip(1..=u16::MAX);
    let mut is_program = true;
    loader::for_each(|info| {
        let (extent, is_program) = (loader::extent(info), core::mem::take(&mut is_program));
        // SAFETY: the loader's lock is held, and the addresses come from it and from the headers.
        let reader = unsafe { Reader::direct() };
        if (is_program || landmarks.iter().any(|landmark| extent.contains(landmark)))
            && let Some(image) =
                Image::from_headers(info.dlpi_phdr as u64, info.dlpi_phnum, info.dlpi_addr, reader)
            && let Some(((slot, [start, end, _]), cache_id)) = slots.next()
        {
            let path = if is_program { program_path() } else { None }.unwrap_or(info.dlpi_name as u64);
            Known { base: extent.start, identity: path, cache_id, image, ..Known::default() }.store(slot);
            start.store(image.start, Relaxed);
            end.store(image.end, Release);
        }
        true
    });
}

/// The loader keeps no name for the program, and by the first sample it may have left /proc behind.
fn program_path() -> Option<u64> {
    let page = Mapping::private(MAX_PATH).ok()?;
    let arguments =
        [libc::AT_FDCWD as usize, c"/proc/self/exe".as_ptr() as usize, page.at(0) as usize, MAX_PATH - 1];
    // SAFETY: the page is writable, and its last byte stays zero. `getauxval` has no requirements.
    unsafe {
        match sys::call(libc::SYS_readlinkat, arguments) {
            Ok(_) => Some(page.leak() as u64),
            Err(_) => Some(libc::getauxval(libc::AT_EXECFN)).filter(|&path| path != 0),
        }
    }
}

/// Promises that every `dlclose` goes through [`while_unloading`].
pub fn hook_unloads() {
    UNLOADS_ARE_HOOKED.store(true, Relaxed);
}

/// Runs `unload` while no walk reads a library on a guess. Not for signal handlers.
pub fn while_unloading<T>(unload: impl FnOnce() -> T) -> T {
    UNLOADING.fetch_add(1, SeqCst);
    while GUESSING.load(SeqCst) != 0 {
        sys::nap();
    }
    let result = unload();
    sys::keeping_errno(report_unloaded);
    // A destructor may have forked, and this may be the child.
    let _ = UNLOADING.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
    result
}

/// Tells the collector of announced libraries that are gone. Not for signal handlers.
pub fn report_unloaded() {
    // Read first, so that anything loaded in their place is announced with a later time.
    let time_ns = sys::now_ns();
    refresh_list();
    for (slot, known) in table::unloadable() {
        if loader::locate(known.image.start).is_none() {
            table::forget(slot);
            let unload = Unload { time_ns, start: known.image.start };
            sink::with_lane_masked(|lane| _ = unload.write(&mut lane.state.writer, lane.ring));
        }
    }
}

/// Describes the module that holds `address` now. It takes the loader's lock, so it is not for signal handlers.
pub fn describe(address: u64, mut accept: impl FnMut(Load<&[u8]>)) {
    // SAFETY: the loader's lock is held, and the addresses come from it and from the headers.
    let reader = unsafe { Reader::direct() };
    let mut describe = |info: &libc::dl_phdr_info| {
        let image = Image::from_headers(info.dlpi_phdr as u64, info.dlpi_phnum, info.dlpi_addr, reader)?;
        let permanent =
            table::PERMANENT.iter().filter_map(Known::load).find(|known| known.image.start == image.start);
        let path = permanent.map_or(info.dlpi_name as u64, |known| known.identity);
        with_load(&image, path, 0, reader, &mut accept)
    };
    loader::for_each(|info| !loader::extent(info).contains(&address) || describe(info).is_none());
}

fn with_load<T>(
    image: &Image,
    path: u64,
    time_ns: u64,
    reader: Reader,
    accept: impl FnOnce(Load<&[u8]>) -> T,
) -> Option<T> {
    let (mut build_id, mut path_buffer) = ([0; MAX_BUILD_ID], [0; MAX_PATH]);
    Some(accept(Load {
        time_ns,
        start: image.start,
        end: image.end,
        bias: image.bias,
        headers: image.headers_fingerprint(reader)?,
        build_id: image.read_build_id(reader, &mut build_id)?,
        path: reader.path(path, &mut path_buffer).unwrap_or_default(),
    }))
}

pub(crate) fn forget_parent() {
    UNLOADING.store(0, Relaxed);
    GUESSING.store(0, Relaxed);
    loader::forget_parent();
}

/// The modules, as one walk sees them.
pub(crate) struct Finder<'a> {
    /// `None` for a sample on demand, which no collector hears of.
    lane: Option<(&'a mut Writer, Ring<'a>)>,
    sink_serial: u32,
    began_ns: u64,
    /// The earliest time at which all the modules met count as loaded; `None` if one could not be announced.
    valid_ns: Option<u64>,
    guessing: bool,
    /// Stacks pass back and forth between a few libraries.
    recent: [Option<(Module, Option<EhTables<'a>>)>; 3],
}

impl<'a> Finder<'a> {
    #[inline]
    pub fn new(writer: &'a mut Writer, ring: Ring<'a>, sink_serial: u32, began_ns: u64) -> Self {
        Self { lane: Some((writer, ring)), sink_serial, began_ns, valid_ns: Some(began_ns), ..Self::silent() }
    }

    #[inline]
    pub fn silent() -> Self {
        Self { lane: None, sink_serial: 0, began_ns: 0, valid_ns: None, guessing: false, recent: [None; 3] }
    }

    /// Ends the walk, and returns the time to give its sample.
    #[inline]
    pub fn finish(self) -> Option<u64> {
        if self.guessing {
            GUESSING.fetch_sub(1, Release);
        }
        self.valid_ns
    }

    #[inline]
    fn permanent(&mut self, address: u64) -> Option<Module> {
        let (module, known_to) = table::PERMANENT_EXTENTS.iter().zip(1..=u16::MAX).find_map(
            |([start, end, known_to], cache_id)| {
                let module = Module { end: end.load(Acquire), start: start.load(Relaxed), cache_id };
                module.contains(address).then_some((module, known_to))
            },
        )?;
        if self.lane.is_some() && known_to.load(Relaxed) != self.sink_serial.into() {
            self.announce_permanent(&module)?;
            known_to.store(self.sink_serial.into(), Relaxed);
        }
        Some(module)
    }

    #[cold]
    fn announce_permanent(&mut self, module: &Module) -> Option<()> {
        let known = table::permanent(module.cache_id)?;
        // SAFETY: the module is never unloaded, and `identity` is the address of its path.
        self.announce(&known.image, known.identity, 0, unsafe { Reader::direct() })
    }

    fn unloadable(&mut self, address: u64, trust: Trust) -> Option<Known> {
        let mut answer = loader::locate(address)?;
        let hooked = UNLOADS_ARE_HOOKED.load(Relaxed);
        if trust == Trust::Guessed && hooked && !self.guessing {
            GUESSING.fetch_add(1, SeqCst);
            if UNLOADING.load(SeqCst) != 0 {
                GUESSING.fetch_sub(1, Release);
                return None;
            }
            self.guessing = true;
            // An unload may have ended between the first answer and now.
            answer = loader::locate(address)?;
        }
        let reader = match loader::is_live() && (trust == Trust::Certain || hooked) {
            // SAFETY: the loader's answer is current, and either this thread's frames or `GUESSING` keep the module loaded.
            true => unsafe { Reader::direct() },
            false => Reader::CHECKED,
        };
        let located = answer.read(reader)?;
        let same = table::find(located.base)
            .filter(|known| Some(known.identity) == identify(&known.image, located, reader));
        let known = match same {
            Some(known) if known.known_to == self.sink_serial || self.lane.is_none() => known,
            _ => self.meet(same, located, reader)?,
        };
        self.valid_ns = self.valid_ns.map(|valid| valid.max(known.since_ns));
        Some(known).filter(|known| (known.image.start..known.image.end).contains(&address))
    }

    #[cold]
    fn meet(&mut self, same: Option<Known>, located: Located, reader: Reader) -> Option<Known> {
        let image = Image::at(located.base, located.bias, reader).filter(|image| image.end <= located.end)?;
        let known = Known {
            base: located.base,
            identity: identify(&image, located, reader)?,
            cache_id: same.map_or_else(table::new_cache_id, |known| known.cache_id),
            known_to: self.sink_serial,
            since_ns: self.began_ns,
            image,
        };
        self.announce(&image, located.name, self.began_ns, reader)?;
        table::insert(&known);
        Some(known)
    }

    #[cold]
    fn announce(&mut self, image: &Image, path: u64, time_ns: u64, reader: Reader) -> Option<()> {
        let Some((writer, ring)) = &mut self.lane else { return Some(()) };
        let written = with_load(image, path, time_ns, reader, |load| load.write(writer, *ring))?;
        self.valid_ns = written.and(self.valid_ns);
        written
    }
}

/// A number that changes if another module has taken the place of `image`.
/// It reads only the first page, which every module has.
#[inline]
fn identify(image: &Image, located: Located, reader: Reader) -> Option<u64> {
    let in_first_page =
        |(start, length): (u64, u64)| start.wrapping_sub(located.base).saturating_add(length) <= PAGE;
    let contents = if image.build_id.1 >= 8 && in_first_page(image.build_id) {
        reader.word(image.build_id.0)?
    } else {
        // Tools such as BOLT move the program headers. The ELF header says where to, and where the file ends.
        let headers =
            if in_first_page(image.headers) { image.headers } else { (located.base, ELF_HEADER_BYTES) };
        identify_by_name(located.name, headers, reader)?
    };
    Some(contents ^ located.end)
}

/// Every walk through such a module comes here, so the buffers are small.
#[inline(never)]
fn identify_by_name(name: u64, (start, length): Span, reader: Reader) -> Option<u64> {
    let mut buffer = [0; 1024];
    let name = reader.path(name, &mut buffer).map(digest).or_else(|| digest_of_long_path(name, reader))?;
    let headers = buffer.get_mut(..length.min(1024) as usize)?;
    reader.copy(start, headers).map(|()| name.rotate_left(1) ^ digest(headers))
}

#[cold]
#[inline(never)]
fn digest_of_long_path(address: u64, reader: Reader) -> Option<u64> {
    reader.path(address, &mut [0; MAX_PATH]).map(digest)
}

fn digest(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let mix = |hash: u64, &word| {
        (hash.rotate_left(29) ^ u64::from_le_bytes(word)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    };
    words.iter().fold(fingerprint(rest), mix)
}

impl Finder<'_> {
    #[inline(never)]
    fn library(&mut self, address: u64, trust: Trust) -> Option<Module> {
        if let Some(&(module, _)) = self.recent.iter().flatten().find(|(module, _)| module.contains(address))
        {
            return Some(module);
        }
        let Known { image, cache_id, .. } = self.unloadable(address, trust)?;
        let module = Module { start: image.start, end: image.end, cache_id };
        self.recent.rotate_right(1);
        // SAFETY: the module is kept loaded as `unloadable` says. One race is left, and documented: where `dlclose` is
        // not hooked, a guess into a library unloaded during this very walk.
        self.recent[0] = Some((module, unsafe { image.tables() }));
        Some(module)
    }
}

impl<'a> Modules for Finder<'a> {
    type Tables = EhTables<'a>;

    #[inline]
    fn find(&mut self, address: u64, trust: Trust) -> Option<Module> {
        self.permanent(address).or_else(|| self.library(address, trust))
    }

    fn tables(&self, module: &Module) -> Option<EhTables<'a>> {
        match table::permanent(module.cache_id) {
            // SAFETY: the module is never unloaded.
            Some(known) => unsafe { known.image.tables() },
            None => self.recent.iter().flatten().find(|(other, _)| other.start == module.start)?.1,
        }
    }
}
