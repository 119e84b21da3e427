//! Finding the program, and what would keep the agent out of it.

use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::LittleEndian;
use object::elf::FileHeader64;
use object::read::elf::{FileHeader, ProgramHeader};
use tickscope_os::SeccompTrial;
use tickscope_probe::executable::{self, Buffers};
use tickscope_wire::Obstacle;

use crate::failure::Failure;

// Exit statuses, as a shell gives them.
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// Returns the file to run.
pub fn check(name: &OsStr) -> Result<PathBuf, Failure> {
    let program = find(name)?;
    let mut head = Vec::new();
    let _ = File::open(&program).and_then(|file| file.take(256).read_to_end(&mut head));
    // The kernel's own error would say that the script is missing.
    if let Some(interpreter) =
        executable::interpreter_in(&head).map(|path| Path::new(OsStr::from_bytes(path)))
        && !interpreter.is_file()
    {
        let message = format!(
            "cannot run {}: its interpreter {} is missing; correct its #! line",
            program.display(),
            interpreter.display()
        );
        return Err(Failure::new(message).with_status(NOT_FOUND));
    }
    Ok(program)
}

/// What keeps the agent out of the program, as far as can be told before it runs. The agent finds the other obstacles from inside.
pub fn obstacle(program: &Path, needs_timers: bool) -> Option<Obstacle> {
    if SeccompTrial::SharedMemory.is_fatal() || (needs_timers && SeccompTrial::CpuTimer.is_fatal()) {
        return Some(Obstacle::Seccomp);
    }
    let obstacle = executable::obstacle(libc::AT_FDCWD, &c_path(program), &mut Buffers::default());
    obstacle.or_else(|| is_for_musl(program).then_some(Obstacle::OtherLibc))
}

/// The agent finds this out for itself, but the sampler would then miss the program's start.
fn is_for_musl(program: &Path) -> bool {
    let Ok(file) = File::open(program) else { return false };
    let data = &object::ReadCache::new(file);
    let headers =
        FileHeader64::<LittleEndian>::parse(data).and_then(|file| file.program_headers(LittleEndian, data));
    let mut loaders =
        headers.into_iter().flatten().filter_map(|header| header.interpreter(LittleEndian, data).ok()?);
    loaders.any(|loader| executable::base_name(loader).starts_with(b"ld-musl"))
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
