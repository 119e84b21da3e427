//! Finding the module that holds an address, and announcing it to the collector the first time.
//!
//! No hook sees every load and unload. So each walk checks that a library is still the one that was
//! announced, except for the modules that were loaded with the program, which stay for good.
//!
//! A library is read in place only while it cannot be unloaded: it is one of those, or this thread was interrupted
//! in it. Otherwise the kernel copies from it. A caller's library can go, since a thread need not return to it.

mod image;
mod library;
mod loader;
mod table;

use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use tickscope_unwind::{EhTables, Module, Modules, RuleCache, Trust};
use tickscope_wire::event::{Load, MAX_BUILD_ID, MAX_PATH, Unload};
use tickscope_wire::fingerprint;
use tickscope_wire::ring::{Ring, Writer};

use self::image::{Image, Span};
pub use self::library::{INDIRECT_FUNCTION, Library, exported};
use self::loader::Answer;
pub use self::loader::{lock_may_be_lost, refresh_list};
use self::table::Known;
use super::reader::{Reader, kernel_copies};
use super::sys;
use crate::mapping::Mapping;
use crate::memory::{PAGE, page_of};
use crate::sink;

const ELF_HEADER_BYTES: u64 = size_of::<libc::Elf64_Ehdr>() as u64;

pub(crate) static RULES: RuleCache = RuleCache::new();

/// `is_first` says that no library has been loaded by `dlopen` yet.
pub(crate) fn learn(is_first: bool) {
    loader::learn();
    // SAFETY: `getauxval` has no requirements.
    let [linker, vdso] = [libc::AT_BASE, libc::AT_SYSINFO_EHDR].map(|key| unsafe { libc::getauxval(key) });
    let landmarks = [linker, vdso, libc::dl_iterate_phdr as *const () as u64, learn as *const () as u64];
    let mut slots = table::PERMANENT.iter().zip(&table::PERMANENT_EXTENTS).zip(1..=u16::MAX);
    let mut others = table::FROM_START.iter();
    let (mut is_program, mut is_past_linker) = (true, false);
    loader::for_each(|info| {
        let (extent, is_program) = (loader::extent(info), core::mem::take(&mut is_program));
        // SAFETY: the loader's lock is held, so nothing is unloaded.
        let reader = &unsafe { Reader::in_place() };
        if (is_program || landmarks.iter().any(|landmark| extent.contains(landmark)))
            && let Some(image) =
                Image::from_headers(info.dlpi_phdr as u64, info.dlpi_phnum, info.dlpi_addr, reader)
            && let Some(((slot, [start, end, _]), cache_id)) = slots.next()
        {
            let path = if is_program { program_path() } else { None }.unwrap_or(info.dlpi_name as u64);
            Known { base: extent.start, identity: path, cache_id, image, ..Known::default() }.store(slot);
            start.store(image.start, Relaxed);
            end.store(image.end, Release);
        } else if (is_first || !is_past_linker)
            && let Some(slot) = others.next()
        {
            // `dlopen` adds to the end of the list, so whatever is before the loader itself came with the program.
            slot.store(extent.start, Relaxed);
        }
        is_past_linker |= linker == 0 || extent.contains(&linker);
        true
    });
}

fn permanent_extent(address: u64) -> Option<Range<u64>> {
    let mut extents =
        table::PERMANENT_EXTENTS.iter().map(|[start, end, _]| start.load(Relaxed)..end.load(Acquire));
    extents.find(|extent| extent.contains(&address))
}

/// All the pages of the module that this code is in. It takes no lock.
pub fn own_pages() -> Option<Range<u64>> {
    let extent = permanent_extent(learn as *const () as u64)?;
    Some(page_of(extent.start)..page_of(extent.end.saturating_add(PAGE - 1)))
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
    // SAFETY: it is used only while the loader's lock is held, so nothing is unloaded.
    let reader = &unsafe { Reader::in_place() };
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
    reader: &Reader,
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
    /// Where the thread will go on after the handler, or zero.
    interrupted_pc: u64,
    /// Stacks pass back and forth between a few libraries.
    recent: [Option<(Module, EhTables<Reader>)>; 3],
}

impl<'a> Finder<'a> {
    #[inline]
    pub fn new(writer: &'a mut Writer, ring: Ring<'a>, sink_serial: u32, began_ns: u64) -> Self {
        Self { lane: Some((writer, ring)), sink_serial, began_ns, valid_ns: Some(began_ns), ..Self::silent() }
    }

    #[inline]
    pub fn silent() -> Self {
        Self {
            lane: None,
            sink_serial: 0,
            began_ns: 0,
            valid_ns: None,
            interrupted_pc: 0,
            recent: [const { None }; 3],
        }
    }

    /// The program cannot unload the library at `pc` without crashing by itself, so that one is read the fast way.
    #[inline]
    pub fn interrupted_at(&mut self, pc: u64) {
        self.interrupted_pc = pc;
    }

    /// Ends the walk, and returns the time to give its sample.
    #[inline]
    pub fn finish(self) -> Option<u64> {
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
        self.announce(&known.image, known.identity, 0, &unsafe { Reader::in_place() })
    }

    /// Returns the library that holds `address`, and how it may be read.
    fn unloadable(&mut self, address: u64, trust: Trust) -> Option<(Known, Reader)> {
        // Asked first: if no unload is under way now, the answer below cannot be that of a library already unmapped.
        let is_on_stack = trust == Trust::Certain && !loader::may_be_unloading();
        let answer = loader::locate(address)?;
        let base = answer.extent().start;
        let earlier = table::find(base);
        let is_from_start = earlier.map_or_else(|| table::is_from_start(base), |known| known.is_from_start);
        // The list of an older glibc can be out of date, so it is relied on only where there is no other way.
        let is_leaf = loader::is_live() && answer.extent().contains(&self.interrupted_pc);
        let stays = is_from_start || (is_on_stack && (is_leaf || !kernel_copies()));
        // SAFETY: the library is never unloaded, or this thread is running it. Only where the kernel will not copy do we
        // rely on the program to keep a library that has a frame on the stack.
        let reader = if stays { unsafe { Reader::in_place() } } else { Reader::BY_KERNEL };
        let can_be_read = stays || kernel_copies();
        let same = earlier.filter(|known| {
            is_from_start || !can_be_read || Some(known.identity) == identify(&known.image, answer, &reader)
        });
        let known = match same {
            Some(known) if known.known_to == self.sink_serial || self.lane.is_none() => known,
            _ => self.meet(same, answer, is_from_start, &reader)?,
        };
        self.valid_ns = self.valid_ns.map(|valid| valid.max(known.since_ns));
        (known.image.start..known.image.end).contains(&address).then_some((known, reader))
    }

    #[cold]
    fn meet(
        &mut self,
        same: Option<Known>,
        answer: Answer,
        is_from_start: bool,
        reader: &Reader,
    ) -> Option<Known> {
        let located = answer.read(reader)?;
        let image = Image::at(located.base, located.bias, reader).filter(|image| image.end <= located.end)?;
        let known = Known {
            base: located.base,
            identity: identify(&image, answer, reader)?,
            cache_id: same.map_or_else(table::new_cache_id, |known| known.cache_id),
            is_from_start,
            known_to: self.sink_serial,
            since_ns: self.began_ns,
            image,
        };
        self.announce(&image, located.name, self.began_ns, reader)?;
        table::insert(&known);
        Some(known)
    }

    #[cold]
    fn announce(&mut self, image: &Image, path: u64, time_ns: u64, reader: &Reader) -> Option<()> {
        let Some((writer, ring)) = &mut self.lane else { return Some(()) };
        let written = with_load(image, path, time_ns, reader, |load| load.write(writer, *ring))?;
        self.valid_ns = written.and(self.valid_ns);
        written
    }
}

/// A number that changes if another module has taken the place of `image`.
/// It reads only the first page, which every module has.
#[inline]
fn identify(image: &Image, answer: Answer, reader: &Reader) -> Option<u64> {
    let extent = answer.extent();
    let in_first_page =
        |(start, length): (u64, u64)| start.wrapping_sub(extent.start).saturating_add(length) <= PAGE;
    let contents = if image.build_id.1 >= 8 && in_first_page(image.build_id) {
        reader.word(image.build_id.0)?
    } else {
        // Tools such as BOLT move the program headers. The ELF header says where to, and where the file ends.
        let headers =
            if in_first_page(image.headers) { image.headers } else { (extent.start, ELF_HEADER_BYTES) };
        identify_by_name(answer.read(reader)?.name, headers, reader)?
    };
    Some(contents ^ extent.end)
}

/// Every walk through such a module comes here, so the buffers are small.
#[inline(never)]
fn identify_by_name(name: u64, (start, length): Span, reader: &Reader) -> Option<u64> {
    let mut buffer = [0; 1024];
    let name = reader.path(name, &mut buffer).map(digest).or_else(|| digest_of_long_path(name, reader))?;
    let headers = buffer.get_mut(..length.min(1024) as usize)?;
    reader.copy(start, headers).map(|()| name.rotate_left(1) ^ digest(headers))
}

#[cold]
#[inline(never)]
fn digest_of_long_path(address: u64, reader: &Reader) -> Option<u64> {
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
        let (Known { image, cache_id, .. }, reader) = self.unloadable(address, trust)?;
        let module = Module { start: image.start, end: image.end, cache_id };
        self.recent.rotate_right(1);
        self.recent[0] = Some((module, image.tables(reader)));
        Some(module)
    }
}

impl Modules for Finder<'_> {
    type Tables = EhTables<Reader>;

    #[inline]
    fn find(&mut self, address: u64, trust: Trust) -> Option<Module> {
        self.permanent(address).or_else(|| self.library(address, trust))
    }

    fn tables(&self, module: &Module) -> Option<EhTables<Reader>> {
        if let Some(known) = table::permanent(module.cache_id) {
            // SAFETY: the module is never unloaded.
            return Some(known.image.tables(unsafe { Reader::in_place() }));
        }
        let (_, tables) = self.recent.iter().flatten().find(|(other, _)| other.start == module.start)?;
        Some(tables.clone())
    }
}
