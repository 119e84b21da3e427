//! Finding the file behind a mapping, and keeping what a walk needs of it for all processes.

use std::cell::{Cell, OnceCell};
use std::ffi::CStr;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use tickscope_os::mappings::{Mapped, as_path};
use tickscope_os::outside::{CodeMapping, Task};
use tickscope_symbols::{FileLookup, FileVersion, Image, ModuleFile, UnwindSections};

/// Each holds a descriptor.
const MAX_KEPT: usize = 512;

/// The functions of libc that wait on a futex in a known structure.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LockFunction {
    Mutex,
    ReadWrite,
    /// It waits for the condition, and then for its mutex.
    Condition,
}

const LOCK_FUNCTIONS: [(&CStr, LockFunction); 12] = [
    (c"pthread_mutex_lock", LockFunction::Mutex),
    (c"pthread_mutex_timedlock", LockFunction::Mutex),
    (c"pthread_mutex_clocklock", LockFunction::Mutex),
    (c"pthread_rwlock_rdlock", LockFunction::ReadWrite),
    (c"pthread_rwlock_wrlock", LockFunction::ReadWrite),
    (c"pthread_rwlock_timedrdlock", LockFunction::ReadWrite),
    (c"pthread_rwlock_timedwrlock", LockFunction::ReadWrite),
    (c"pthread_rwlock_clockrdlock", LockFunction::ReadWrite),
    (c"pthread_rwlock_clockwrlock", LockFunction::ReadWrite),
    (c"pthread_cond_wait", LockFunction::Condition),
    (c"pthread_cond_timedwait", LockFunction::Condition),
    (c"pthread_cond_clockwait", LockFunction::Condition),
];

pub struct KnownImage {
    pub image: Image,
    pub cache_id: u16,
    /// It has been searched for interpreters in vain.
    pub is_plain: Cell<bool>,
    sections: OnceCell<Option<UnwindSections>>,
    functions: OnceCell<Vec<Range<u64>>>,
    lock_functions: OnceCell<Vec<(Range<u64>, LockFunction)>>,
}

impl KnownImage {
    pub fn sections(&self) -> Option<&UnwindSections> {
        self.sections.get_or_init(|| self.image.unwind_sections()).as_ref()
    }

    /// The extent of the function that the tables have there. Addresses are in the file's own terms.
    pub fn function_at(&self, address: u64) -> Option<Range<u64>> {
        let functions = self.functions.get_or_init(|| self.image.functions());
        let function = functions.get(functions.partition_point(|function| function.end <= address))?;
        function.contains(&address).then(|| function.clone())
    }

    pub fn lock_function_at(&self, address: u64) -> Option<LockFunction> {
        let functions = self.lock_functions.get_or_init(|| {
            let Some(lookup) = FileLookup::new(&self.image.file) else { return Vec::new() };
            let found =
                LOCK_FUNCTIONS.iter().filter_map(|&(name, function)| Some((lookup.symbol(name)?, function)));
            found.map(|(symbol, function)| (symbol.value..symbol.value + symbol.size, function)).collect()
        });
        Some(functions.iter().find(|(extent, _)| extent.contains(&address))?.1)
    }
}

#[derive(Default)]
pub struct Images {
    by_version: FxHashMap<FileVersion, Rc<KnownImage>>,
    vdso: Option<Rc<KnownImage>>,
    count: u64,
    /// They are of this process, whose descriptors are the program's. A file is then opened only while it is read.
    pub are_own: bool,
}

/// The places at which we may reach a mapping's file: under the process's root or ours, or by the kernel's own links.
fn find_file(task: Task, mapping: &CodeMapping, is_own: bool) -> Option<ModuleFile> {
    let (path, Range { start, end }) = (as_path(&mapping.path), &mapping.addresses);
    let under_root = if is_own { path.clone() } else { task.path("root").join(path.strip_prefix("/").ok()?) };
    let mapped = PathBuf::from(format!("/proc/{}/map_files/{start:x}-{end:x}", task.tid));
    for place in [&under_root, &path, &task.path("exe"), &mapped] {
        if place.metadata().is_ok_and(|facts| facts.ino() == mapping.inode)
            && let Some(file) = ModuleFile::open(place)
        {
            return Some(file);
        }
    }
    // An overlay file system can show another inode than that of the file which is mapped.
    if mapping.path.ends_with(b" (deleted)") { None } else { ModuleFile::open(&under_root) }
}

impl Images {
    pub fn of_mapping(&mut self, task: Task, mapping: &CodeMapping) -> Option<Rc<KnownImage>> {
        if mapping.path == b"[vdso]" {
            if self.vdso.is_none() {
                self.vdso = Some(self.number(Image::vdso()?));
            }
            return self.vdso.clone();
        }
        // A program that was run from memory has a name like generated code's.
        let is_program = || task.path("exe").metadata().is_ok_and(|facts| facts.ino() == mapping.inode);
        if !Mapped::new(0..0, 0, &mapping.path).is_of_a_file() && (mapping.inode == 0 || !is_program()) {
            return None;
        }
        let Some(file) = find_file(task, mapping, self.are_own) else {
            return Some(
                self.number(Image::read(ModuleFile::from_process(task.tid, mapping.addresses.start)?)?),
            );
        };
        if let Some(known) = self.by_version.get(&file.version()) {
            return Some(Rc::clone(known));
        }
        if self.are_own || self.by_version.len() >= MAX_KEPT {
            self.by_version.retain(|_, known| Rc::strong_count(known) > 1);
        }
        let version = file.version();
        let mut image = Image::read(file)?;
        if self.are_own {
            image.file.close();
        }
        let known = self.number(image);
        self.by_version.insert(version, Rc::clone(&known));
        Some(known)
    }

    /// Once the ids have run out, an image's rules stay out of the cache.
    fn number(&mut self, image: Image) -> Rc<KnownImage> {
        self.count += 1;
        Rc::new(KnownImage {
            image,
            cache_id: self.count.try_into().unwrap_or(0),
            is_plain: Cell::new(false),
            sections: OnceCell::new(),
            functions: OnceCell::new(),
            lock_functions: OnceCell::new(),
        })
    }
}
