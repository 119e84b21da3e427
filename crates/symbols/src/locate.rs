//! Finds the file that a process loaded, and makes sure that it is the same one.

use std::cell::LazyCell;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use object::LittleEndian;
use object::elf::FileHeader64;
use object::read::elf::ProgramHeader;
use rustc_hash::FxHashMap;
use tickscope_os::mappings::{as_path, executable_mappings, is_deleted};
use tickscope_os::process::{Process, ProcessMemory};
use tickscope_wire::event::Load;
use tickscope_wire::fingerprint;

use crate::file::ModuleFile;
use crate::pe;

const VDSO: &str = "linux-vdso.so.1";

/// Files with a build id are kept open, up to this many, because processes mostly load the same ones.
const MAX_REMEMBERED: usize = 128;

/// Finds files, and remembers them by path and build id.
#[derive(Default)]
pub struct Locator(FxHashMap<(Vec<u8>, Vec<u8>), ModuleFile>);

impl Locator {
    /// `pid` is the process that loaded the file, which may be gone.
    pub fn locate(&mut self, load: &Load<Vec<u8>>, pid: u32) -> Option<ModuleFile> {
        let key = (load.path.clone(), load.build_id.clone());
        if let Some(file) = self.0.get(&key) {
            return Some(file.clone());
        }
        let file = locate(load, pid)?;
        if self.0.len() == MAX_REMEMBERED {
            self.0.clear();
        }
        if !load.build_id.is_empty() {
            self.0.insert(key, file.clone());
        }
        Some(file)
    }
}

fn locate(load: &Load<Vec<u8>>, pid: u32) -> Option<ModuleFile> {
    let path = &*as_path(&load.path);
    let process = Process::new(pid);
    if path == Path::new(VDSO) {
        return verified(own_vdso()?, load);
    }
    let open = |place: &Path, shown: &Path| {
        let mut file = verified(ModuleFile::open(place)?, load)?;
        file.path = std::path::absolute(shown).ok()?;
        Some(file)
    };
    let open_absolute = |path: &Path| {
        let as_the_process_sees_it = process.resolve(path)?;
        open(path, path).or_else(|| open(&as_the_process_sees_it, path))
    };
    let mapping = LazyCell::new(|| {
        executable_mappings(pid).into_iter().find(|mapped| mapped.addresses.contains(&load.start))
    });
    let by_executable = || open(&process.executable(), path);
    let by_mapped_path = || open_absolute(&mapping.as_ref()?.path);
    // This reaches a library that has been deleted, but only for root.
    let by_mapping = || {
        let mapped = mapping.as_ref()?;
        open(&process.mapped_file(&mapped.addresses), &mapped.path)
    };
    let from_memory = || verified(ModuleFile::from_process(pid, load.start)?, load);
    if !is_deleted(&load.path) {
        return open_absolute(path)
            .or_else(by_executable)
            .or_else(by_mapped_path)
            .or_else(by_mapping)
            .or_else(|| open(path, path))
            .or_else(from_memory);
    }
    by_executable().or_else(by_mapping).or_else(|| {
        // What is at the path now is another file, but may be the same build installed again.
        let Some(successor) = open_absolute(path) else { return from_memory() };
        // Without a build id only the headers have been compared, and a small change leaves those as they were.
        if load.build_id.is_empty()
            && let Some(loaded) = from_memory()
            && code_of(&loaded) != code_of(&successor)
        {
            return Some(loaded);
        }
        Some(successor)
    })
}

fn code_of(file: &ModuleFile) -> Option<Vec<Arc<[u8]>>> {
    let code = file.elf()?.code();
    code.map(|header| file.read_at(header.p_offset(LittleEndian), header.p_filesz(LittleEndian))).collect()
}

/// For an import: the load that is meant by a mapping of a file's bytes, from `offset` on, at `addresses`. The file is
/// returned only if it has the build id, where one is given. One that has been rebuilt since comes from perf's cache.
pub fn load_of_mapping(
    path: &[u8],
    addresses: Range<u64>,
    offset: u64,
    build_id: &[u8],
) -> (Load<Vec<u8>>, Option<ModuleFile>) {
    let mut load = Load {
        time_ns: 0,
        start: addresses.start,
        end: addresses.end,
        bias: addresses.start.wrapping_sub(offset),
        headers: 0,
        build_id: build_id.to_vec(),
        path: path.to_vec(),
    };
    let check = |file: ModuleFile| {
        let elf = file.elf()?;
        let own_id = elf.build_id.clone().unwrap_or_default();
        // perf pads an id with zeros.
        if !build_id.is_empty() && (own_id.is_empty() || !build_id.starts_with(&own_id)) {
            return None;
        }
        let header = elf.code().find(|header| {
            offset < header.p_offset(LittleEndian).saturating_add(header.p_filesz(LittleEndian))
        })?;
        let address_less_offset = header.p_vaddr(LittleEndian).wrapping_sub(header.p_offset(LittleEndian));
        Some((file, own_id, address_less_offset))
    };
    let in_place = if path == b"[vdso]" { own_vdso() } else { ModuleFile::open(&as_path(path)) };
    let cached = || {
        let mut file = in_perfs_cache(build_id)?;
        file.path = as_path(path);
        Some(file)
    };
    let Some((mut file, own_id, address_less_offset)) = in_place.and_then(check).or_else(|| check(cached()?))
    else {
        return (load, None);
    };
    load.build_id = own_id;
    load.bias = load.bias.wrapping_sub(address_less_offset);
    file.code_offset = offset;
    (load, Some(file))
}

/// `perf record` keeps a copy of each file that it has sampled, under its build id.
fn in_perfs_cache(build_id: &[u8]) -> Option<ModuleFile> {
    let digits: String = build_id.iter().map(|byte| format!("{byte:02x}")).collect();
    let (first, rest) = digits.split_at_checked(2)?;
    let chosen = std::env::var_os("PERF_BUILDID_DIR").map(PathBuf::from);
    let entry = chosen
        .or_else(|| Some(std::env::home_dir()?.join(".debug")))?
        .join(".build-id")
        .join(first)
        .join(rest);
    [entry.join("elf"), entry.join("vdso"), entry].iter().find_map(|place| ModuleFile::open(place))
}

/// The path to put in the recording.
pub fn shown_path(load: &Load<Vec<u8>>, file: Option<&ModuleFile>) -> String {
    file.map_or_else(|| as_path(&load.path), |file| file.path.clone()).to_string_lossy().into_owned()
}

/// Returns the file if it is the one that was loaded. Only its headers are read, because the collector waits meanwhile.
fn verified(mut file: ModuleFile, load: &Load<Vec<u8>>) -> Option<ModuleFile> {
    if pe::fingerprint_of(&file).is_some_and(|headers| headers == load.headers) {
        return Some(file);
    }
    let elf = file.elf()?;
    let is_same = if load.build_id.is_empty() {
        fingerprint(object::bytes_of_slice(&elf.segments)) == load.headers
    } else {
        file.has_build_id(&load.build_id)
    };
    let code_offset = elf.code().next()?.p_offset(LittleEndian);
    file.code_offset = code_offset;
    is_same.then_some(file)
}

/// A copy of this process's vDSO. Every process on a kernel has the same one.
pub(crate) fn own_vdso() -> Option<ModuleFile> {
    // The list of mappings would give its extent too, but can take so long to read that new threads go unsampled.
    let (start, memory) = (tickscope_os::vdso_start()?, Process::current().open_memory()?);
    let read = |length: usize| {
        let mut bytes = vec![0; length];
        (memory.read(start, &mut bytes) == length).then_some(bytes)
    };
    let first = read(size_of::<FileHeader64<LittleEndian>>())?;
    let (header, _) = object::from_bytes::<FileHeader64<LittleEndian>>(&first).ok()?;
    // The section headers come last.
    let headers_bytes =
        usize::from(header.e_shnum.get(LittleEndian)) * usize::from(header.e_shentsize.get(LittleEndian));
    let bytes = read(header.e_shoff.get(LittleEndian) as usize + headers_bytes)?;
    Some(ModuleFile::in_memory(Path::new(VDSO), bytes))
}
