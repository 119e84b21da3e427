//! Finding the program, and refusing one that preloading cannot reach.

use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use object::elf::FileHeader64;
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian, ReadCache};

use tickscope_profile::machine_code::Architecture;

use crate::failure::Failure;

// As a shell gives them.
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;
/// The kernel follows no longer a chain of `#!` lines.
const MAX_INTERPRETERS: usize = 5;

/// Returns the file to run.
pub fn check(name: &OsStr) -> Result<PathBuf, Failure> {
    let program = find(name)?;
    let mut current = program.clone();
    for _ in 0..MAX_INTERPRETERS {
        let mut head = Vec::new();
        // A program that we may run but not read gets the benefit of the doubt.
        let file = File::open(&current).ok().filter(|file| file.take(256).read_to_end(&mut head).is_ok());
        if let Some(line) = head.strip_prefix(b"#!") {
            let interpreter =
                line.split(|byte| b" \t\n".contains(byte)).find(|word| !word.is_empty()).unwrap_or_default();
            current = OsStr::from_bytes(interpreter).into();
            if !current.is_file() {
                let message = format!(
                    "cannot run {}: its interpreter {} is missing; correct its #! line",
                    program.display(),
                    current.display()
                );
                return Err(Failure::new(message).with_status(NOT_FOUND));
            }
            continue;
        }
        let elf = file.filter(|_| head.starts_with(b"\x7fELF"));
        return match gains_privileges(&current).or_else(|| cannot_preload(elf?, &current)) {
            Some(why) => Err(Failure::new(format!("cannot profile {}: {why}", current.display()))),
            None => Ok(program),
        };
    }
    Ok(program)
}

fn c_path(path: &Path) -> CString {
    CString::new(path.as_os_str().as_bytes()).unwrap_or_default()
}

fn can_run(path: &Path) -> bool {
    // SAFETY: the path is a C string.
    path.is_file() && unsafe { libc::access(c_path(path).as_ptr(), libc::X_OK) } == 0
}

fn find(name: &OsStr) -> Result<PathBuf, Failure> {
    let is_path = name.as_bytes().contains(&b'/');
    let search = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    let in_folder = |folder: PathBuf| {
        if folder.as_os_str().is_empty() { Path::new(".").join(name) } else { folder.join(name) }
    };
    let places: Vec<PathBuf> =
        if is_path { vec![name.into()] } else { std::env::split_paths(&search).map(in_folder).collect() };
    if let Some(found) = places.iter().find(|place| can_run(place)) {
        return Ok(found.clone());
    }
    let shown = name.to_string_lossy();
    let (why, status) = match places.iter().find(|place| place.is_file() || (is_path && place.exists())) {
        Some(place) if place.is_dir() => ("it is a folder; name a program".into(), NOT_EXECUTABLE),
        Some(_) => {
            ("it is not executable; `chmod +x` it, or name its interpreter first".into(), NOT_EXECUTABLE)
        }
        None if is_path => ("there is no such file; check the path".into(), NOT_FOUND),
        None if Path::new(name).is_file() => {
            (format!("it is not in PATH; for the one in this folder, write ./{shown}"), NOT_FOUND)
        }
        None => ("it is not in PATH; check the name, or give its path".into(), NOT_FOUND),
    };
    Err(Failure::new(format!("cannot run {shown}: {why}")).with_status(status))
}

/// The loader ignores `LD_PRELOAD` for such a program.
fn gains_privileges(path: &Path) -> Option<String> {
    let (metadata, path) = (path.metadata().ok()?, c_path(path));
    // SAFETY: these only ask. The path and the name are C strings, and `mount` is writable.
    let (user, group, has_capabilities, honours_them) = unsafe {
        let mut mount = std::mem::zeroed::<libc::statvfs>();
        libc::statvfs(path.as_ptr(), &mut mount);
        let capabilities =
            libc::getxattr(path.as_ptr(), c"security.capability".as_ptr(), std::ptr::null_mut(), 0);
        (libc::getuid(), libc::getgid(), capabilities > 0, mount.f_flag & libc::ST_NOSUID == 0)
    };
    let what = match metadata.mode() {
        _ if !honours_them => return None,
        mode if mode & libc::S_ISUID != 0 && metadata.uid() != user => "is setuid",
        mode if mode & libc::S_ISGID != 0 && mode & libc::S_IXGRP != 0 && metadata.gid() != group => {
            "is setgid"
        }
        _ if has_capabilities && user != 0 => "has file capabilities",
        _ => return None,
    };
    Some(format!(
        "it {what}, so nothing can be preloaded into it; profile a plain copy, or run tickscope as its owner"
    ))
}

fn cannot_preload(mut file: File, path: &Path) -> Option<String> {
    file.rewind().ok()?;
    let data = ReadCache::new(file);
    let header = FileHeader64::<LittleEndian>::parse(&data).ok();
    let Some(header) =
        header.filter(|header| header.e_machine(LittleEndian).0 == Architecture::HOST.elf_machine())
    else {
        return Some(format!(
            "it is not a 64-bit program for {}; build it for this machine",
            std::env::consts::ARCH
        ));
    };
    let mut headers = header.program_headers(LittleEndian, &data).ok()?.iter();
    let is_named = |path: &[u8], start: &[u8]| {
        path.rsplit(|&byte| byte == b'/').next().is_some_and(|name| name.starts_with(start))
    };
    match headers.find_map(|header| header.interpreter(LittleEndian, &data).ok()?) {
        Some(loader) if is_named(loader, b"ld-musl") => {
            Some("it uses musl, and the agent needs glibc; build it against glibc".into())
        }
        // The loader itself has no interpreter, and does preload.
        None if !is_named(path.canonicalize().ok()?.as_os_str().as_bytes(), b"ld-") => {
            Some("it is statically linked, so nothing can be preloaded into it; link it dynamically".into())
        }
        _ => None,
    }
}
