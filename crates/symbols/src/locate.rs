//! Finding the file that a process loaded, and making sure that it is the same one.

use std::fs::File;
use std::path::{Path, PathBuf};

use object::elf::{FileHeader64, PF_X, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian, Object, ReadCache};
use rustc_hash::FxHashMap;
use tickscope_os::files;
use tickscope_os::mappings::{Mapped, as_path, executable_mappings};
use tickscope_wire::event::Load;
use tickscope_wire::fingerprint;

use super::file::ModuleFile;
use super::pe;

const VDSO: &str = "linux-vdso.so.1";

/// Files with a build id are kept open, up to this many, because processes mostly load the same ones.
const MAX_REMEMBERED: usize = 128;

#[derive(Default)]
pub struct Locator(FxHashMap<(Vec<u8>, Vec<u8>), ModuleFile>);

impl Locator {
    /// `pid` is the process that loaded it, which may be gone.
    pub fn locate(&mut self, load: &Load<Vec<u8>>, pid: u32) -> Option<ModuleFile> {
        let key = (load.path.clone(), load.build_id.clone());
        if let Some(file) = self.0.get(&key) {
            return Some(file.clone());
        }
        let file = locate(load, pid)?;
        if self.0.len() == MAX_REMEMBERED {
            self.0.clear();
        }
        self.0.extend((!load.build_id.is_empty()).then(|| (key, file.clone())));
        Some(file)
    }
}

fn locate(load: &Load<Vec<u8>>, pid: u32) -> Option<ModuleFile> {
    let (path, process) = (&*as_path(&load.path), PathBuf::from(format!("/proc/{pid}")));
    if path == Path::new(VDSO) {
        return verified(own_vdso()?, load);
    }
    let open = |place: &Path, shown: &Path| {
        let mut file = verified(ModuleFile::open(place)?, load)?;
        file.path = std::path::absolute(shown).ok()?;
        Some(file)
    };
    let as_the_process_sees_it = |path: &Path| {
        let place = match (path.strip_prefix("/proc/self"), path.strip_prefix("/")) {
            (Ok(rest), _) => process.join(rest),
            (_, Ok(rest)) => process.join("root").join(rest),
            _ => return None,
        };
        open(path, path).or_else(|| open(&place, path))
    };
    let mapped =
        || executable_mappings(pid).into_iter().find(|mapped| mapped.addresses.contains(&load.start));
    as_the_process_sees_it(path)
        .or_else(|| open(&process.join("exe"), path))
        .or_else(|| {
            let Mapped { addresses, path: real_path, .. } = mapped()?;
            // Only this reaches a library that has been deleted, and only for root.
            let link = process.join(format!("map_files/{:x}-{:x}", addresses.start, addresses.end));
            as_the_process_sees_it(&real_path).or_else(|| open(&link, &real_path))
        })
        .or_else(|| open(path, path))
}

/// For an import: what it means that a file's bytes from `offset` on are mapped at `addresses`. The file is used only if
/// it has the build id, where one is given.
pub fn load_of_mapping(
    path: &[u8],
    addresses: std::ops::Range<u64>,
    offset: u64,
    build_id: &[u8],
) -> (Load<Vec<u8>>, Option<ModuleFile>) {
    let file = if path == b"[vdso]" { own_vdso() } else { ModuleFile::open(&as_path(path)) };
    let described = file.as_ref().and_then(|file| {
        file.with_elf(|elf| {
            let own_id = elf.build_id().ok()?.unwrap_or_default();
            // perf pads an id with zeros.
            (build_id.is_empty() || build_id.starts_with(own_id)).then_some(())?;
            let mut code = elf.elf_program_headers().iter().filter(|header| {
                header.p_type(LittleEndian) == PT_LOAD && header.p_flags(LittleEndian).contains(PF_X)
            });
            let header = code.find(|header| {
                offset < header.p_offset(LittleEndian).saturating_add(header.p_filesz(LittleEndian))
            })?;
            Some((own_id.to_vec(), header.p_vaddr(LittleEndian).wrapping_sub(header.p_offset(LittleEndian))))
        })
    });
    let file = file.filter(|_| described.is_some()).map(|mut file| {
        file.code_offset = offset;
        file
    });
    let (build_id, shift) = described.unwrap_or((build_id.to_vec(), 0));
    let bias = addresses.start.wrapping_sub(offset.wrapping_add(shift));
    (
        Load {
            time_ns: 0,
            start: addresses.start,
            end: addresses.end,
            bias,
            headers: 0,
            build_id,
            path: path.to_vec(),
        },
        file,
    )
}

/// The path to put in the recording.
pub fn shown_path(load: &Load<Vec<u8>>, file: Option<&ModuleFile>) -> String {
    file.map_or_else(|| as_path(&load.path), |file| file.path.clone()).to_string_lossy().into_owned()
}

/// Reads only the headers, because the collector waits for it.
fn verified(mut file: ModuleFile, load: &Load<Vec<u8>>) -> Option<ModuleFile> {
    if pe::fingerprint_of(&file).is_some_and(|headers| headers == load.headers) {
        return Some(file);
    }
    let data = ReadCache::new(file.cursor()?);
    let headers =
        FileHeader64::<LittleEndian>::parse(&data).ok()?.program_headers(LittleEndian, &data).ok()?;
    let notes = headers.iter().filter_map(|header| header.notes(LittleEndian, &data).ok()?).flatten();
    let build_id = notes
        .map_while(Result::ok)
        .find(|note| note.name() == b"GNU" && note.n_type(LittleEndian) == object::elf::NT_GNU_BUILD_ID);
    let same = match build_id.filter(|_| !load.build_id.is_empty()) {
        Some(note) => note.desc() == load.build_id,
        None => load.build_id.is_empty() && fingerprint(object::bytes_of_slice(headers)) == load.headers,
    };
    let is_code = |header: &&object::elf::ProgramHeader64<LittleEndian>| {
        header.p_type(LittleEndian) == PT_LOAD && header.p_flags(LittleEndian).contains(PF_X)
    };
    file.code_offset = headers.iter().find(is_code)?.p_offset(LittleEndian);
    same.then_some(file)
}

/// Every process on a kernel has the same one.
fn own_vdso() -> Option<ModuleFile> {
    let Mapped { addresses, .. } =
        executable_mappings("self").into_iter().find(|mapped| mapped.path == Path::new("[vdso]"))?;
    let mut bytes = vec![0; (addresses.end - addresses.start) as usize];
    files::read_at(&File::open("/proc/self/mem").ok()?, &mut bytes, addresses.start)
        .ok()
        .filter(|&read| read == bytes.len())?;
    Some(ModuleFile::in_memory(Path::new(VDSO), bytes))
}
