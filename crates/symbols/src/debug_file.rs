//! Finds the separate files that hold a module's debug information, in the places where gdb looks.

use std::io;
use std::path::PathBuf;

use tickscope_os::files::path_from_bytes;
use tickscope_text::hex;

use crate::debug_server;
use crate::file::ModuleFile;
use crate::section::Bytes;

/// Returns `None` also if the module has debug information of its own.
pub(super) fn find(module: &ModuleFile, folders: &[PathBuf]) -> Option<ModuleFile> {
    let elf = module.elf().filter(|elf| elf.section(".debug_info").is_none())?;
    let build_id = elf.build_id.as_deref();
    build_id
        .and_then(|id| by_build_id(id, folders))
        .or_else(|| by_link(module, build_id, folders))
        .or_else(|| debug_server::fetch(build_id?, &module.name()))
}

/// A section that links to another file has its path, a zero byte, and what identifies the file.
fn read_link(file: &ModuleFile, section: &str) -> Option<(PathBuf, Vec<u8>)> {
    let link = Bytes::named(file, section)?;
    let path = link.c_string_at(0)?;
    Some((path_from_bytes(&path), link.after(path.len() + 1)?.whole()?.into_owned()))
}

fn by_link(module: &ModuleFile, build_id: Option<&[u8]>, folders: &[PathBuf]) -> Option<ModuleFile> {
    let (name, padded) = read_link(module, ".gnu_debuglink")?;
    let checksum = u32::from_le_bytes(*padded.last_chunk()?);
    let home = folder_of(module)?;
    let mut places = vec![home.clone(), home.join(".debug")];
    for folder in folders {
        places.extend([folder.join(home.strip_prefix("/").unwrap_or(&home)), folder.clone()]);
    }
    let files = places.iter().filter_map(|place| ModuleFile::open(&place.join(&name)));
    files
        .filter(|file| file.version() != module.version())
        .find(|file| build_id.is_some_and(|id| file.has_build_id(id)) || checksum_of(file) == Some(checksum))
}

/// The file in which `dwz` has put what several debug files share.
pub(super) fn find_supplement(file: &ModuleFile, folders: &[PathBuf]) -> Option<ModuleFile> {
    let (path, build_id) = read_link(file, ".gnu_debugaltlink")?;
    folder_of(file)
        .and_then(|home| ModuleFile::open(&home.join(&path)))
        .filter(|file| file.has_build_id(&build_id))
        .or_else(|| by_build_id(&build_id, folders))
        .or_else(|| debug_server::fetch(&build_id, &path.file_name().unwrap_or_default().to_string_lossy()))
}

/// The compressed symbol table that Fedora and its kin leave in stripped files.
pub(super) fn embedded_symbols(module: &ModuleFile) -> Option<ModuleFile> {
    let compressed = Bytes::named(module, ".gnu_debugdata")?;
    let mut bytes = Vec::new();
    lzma_rs::xz_decompress(&mut &compressed.whole()?[..], &mut bytes).ok()?;
    Some(ModuleFile::in_memory(&module.path, bytes))
}

fn folder_of(file: &ModuleFile) -> Option<PathBuf> {
    Some(file.path.canonicalize().unwrap_or_else(|_| file.path.clone()).parent()?.to_owned())
}

fn by_build_id(build_id: &[u8], folders: &[PathBuf]) -> Option<ModuleFile> {
    let (first, rest) = build_id.split_at_checked(1)?;
    let name = format!(".build-id/{}/{}.debug", hex(first), hex(rest));
    folders
        .iter()
        .filter_map(|folder| ModuleFile::open(&folder.join(&name)))
        .find(|file| file.has_build_id(build_id))
}

fn checksum_of(file: &ModuleFile) -> Option<u32> {
    let mut reader = flate2::CrcReader::new(file.cursor_at(0)?);
    io::copy(&mut reader, &mut io::sink()).ok()?;
    Some(reader.crc().sum())
}
