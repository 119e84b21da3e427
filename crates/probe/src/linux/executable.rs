//! Looking at a program's file before it is run, for what would keep the agent out of it.
//!
//! A child of `vfork` may call all of this. A file that cannot be read gets the benefit of the doubt.

use core::ffi::{CStr, c_int};

use tickscope_wire::Obstacle;

use super::abi;
use super::sys::{self, Descriptor};

/// The kernel follows no longer a chain of `#!` lines, and reads no more of each than this.
const MAX_INTERPRETERS: usize = 5;
const HEAD_BYTES: usize = 256;
const PROGRAM_HEADER_BYTES: usize = size_of::<libc::Elf64_Phdr>();
const DYNAMIC_ENTRY_BYTES: usize = 16;
/// A damaged header must not make us read a whole file.
const MAX_DYNAMIC_BYTES: usize = 64 << 10;
const DT_NEEDED: u64 = 1;

/// Working memory, for a caller whose stack is small. Any bytes are valid.
pub struct Buffers {
    head: [u8; 1024],
    interpreter: [u8; HEAD_BYTES],
}

impl Default for Buffers {
    fn default() -> Self {
        Self { head: [0; _], interpreter: [0; _] }
    }
}

pub fn base_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}

/// The name that the kernel would give a process that runs this file.
pub fn process_name(path: &[u8]) -> [u8; 16] {
    let mut name = [0; 16];
    for (place, &byte) in name.iter_mut().take(15).zip(base_name(path)) {
        *place = byte;
    }
    name
}

/// The interpreter that a script's first bytes name.
pub fn interpreter_in(head: &[u8]) -> Option<&[u8]> {
    let mut words = head.strip_prefix(b"#!")?.split(|byte| b" \t\n".contains(byte));
    Some(words.find(|word| !word.is_empty()).unwrap_or_default())
}

/// What would keep the agent out of this program, if anything.
/// `path` is relative to the descriptor `folder`. If it is empty, that descriptor is the file.
pub fn obstacle(folder: c_int, path: &CStr, Buffers { head, interpreter }: &mut Buffers) -> Option<Obstacle> {
    let (mut folder, mut path) = (folder, path);
    for _ in 0..MAX_INTERPRETERS {
        let status = sys::file_status(folder, path, libc::AT_EMPTY_PATH).ok()?;
        // Opening a pipe or a device has effects, and neither can be run.
        if status.st_mode & libc::S_IFMT != libc::S_IFREG || status.st_mode & 0o111 == 0 {
            return None;
        }
        let opened = sys::open_at(folder, path, libc::O_RDONLY | libc::O_NONBLOCK).ok();
        let file = if path.is_empty() { Some(folder as usize) } else { opened.as_ref().map(|file| file.0) };
        let start = file.and_then(|file| read_at(file, 0, head)).unwrap_or_default();
        if let Some(name) = interpreter_in(start.get(..HEAD_BYTES).unwrap_or(start)) {
            interpreter.fill(0);
            interpreter.get_mut(..name.len())?.copy_from_slice(name);
            (folder, path) = (libc::AT_FDCWD, CStr::from_bytes_until_nul(interpreter).ok()?);
            continue;
        }
        if gains_privileges(&status, file) && honours_privileges(folder, path) {
            return Some(Obstacle::Privileged);
        }
        let header = *start.first_chunk::<64>().filter(|header| header.starts_with(b"\x7fELF"))?;
        return obstacle_in_elf(&header, file?, path, head);
    }
    None
}

fn read_at(file: usize, offset: u64, buffer: &mut [u8]) -> Option<&[u8]> {
    let arguments = [file, buffer.as_mut_ptr() as usize, buffer.len(), offset as usize];
    // SAFETY: the buffer is given with its length.
    let length = unsafe { sys::call(libc::SYS_pread64, arguments) }.ok()?;
    buffer.get(..length)
}

fn obstacle_in_elf(header: &[u8; 64], file: usize, path: &CStr, buffer: &mut [u8]) -> Option<Obstacle> {
    // SAFETY: the header is that long, and any bytes are a valid one.
    let header = unsafe { header.as_ptr().cast::<libc::Elf64_Ehdr>().read_unaligned() };
    if header.e_ident[libc::EI_CLASS] != libc::ELFCLASS64 || header.e_machine != abi::ELF_MACHINE {
        return Some(Obstacle::OtherProcessor);
    }
    let table = (header.e_phoff, usize::from(header.e_phnum).wrapping_mul(PROGRAM_HEADER_BYTES));
    let mut has_loader = false;
    let mut dynamic = (0, 0);
    for_each_entry(file, table, buffer, |entry: &[u8; PROGRAM_HEADER_BYTES]| {
        // SAFETY: the entry is that long, and any bytes are a valid one.
        let entry = unsafe { entry.as_ptr().cast::<libc::Elf64_Phdr>().read_unaligned() };
        has_loader |= entry.p_type == libc::PT_INTERP;
        if entry.p_type == libc::PT_DYNAMIC {
            dynamic = (entry.p_offset, (entry.p_filesz as usize).min(MAX_DYNAMIC_BYTES));
        }
    })?;
    if !has_loader {
        // The loader itself has no interpreter, and does preload.
        let name = base_name(path.to_bytes());
        let is_loader = name.starts_with(b"ld-") || name == b"ld.so";
        return (!is_loader).then_some(Obstacle::Static);
    }
    let mut links_a_library = false;
    for_each_entry(file, dynamic, buffer, |entry: &[u8; DYNAMIC_ENTRY_BYTES]| {
        links_a_library |= entry.starts_with(&DT_NEEDED.to_le_bytes());
    })?;
    (!links_a_library).then_some(Obstacle::Static)
}

/// Visits the entries of a table in the file, reading as much at a time as `buffer` holds.
fn for_each_entry<const ENTRY_BYTES: usize>(
    file: usize,
    (offset, bytes): (u64, usize),
    buffer: &mut [u8],
    mut visit: impl FnMut(&[u8; ENTRY_BYTES]),
) -> Option<()> {
    let batch_bytes = buffer.len().wrapping_sub(buffer.len().checked_rem(ENTRY_BYTES)?);
    for done in (0..bytes).step_by(batch_bytes.max(1)) {
        let batch = buffer.get_mut(..bytes.wrapping_sub(done).min(batch_bytes))?;
        for entry in read_at(file, offset.wrapping_add(done as u64), batch)?.as_chunks().0 {
            visit(entry);
        }
    }
    Some(())
}

/// Whether the file is setuid or setgid to somebody else, or has capabilities.
fn gains_privileges(status: &libc::stat, file: Option<usize>) -> bool {
    // SAFETY: these only ask, and the name is a C string.
    unsafe {
        let has_bits = |bits: u32| status.st_mode & bits == bits;
        let user = sys::call(libc::SYS_getuid, []).unwrap_or(0) as u32;
        let has_capabilities = |file| {
            sys::call(libc::SYS_fgetxattr, [file, c"security.capability".as_ptr() as usize, 0, 0]).is_ok()
        };
        (has_bits(libc::S_ISUID) && status.st_uid != user)
            || (has_bits(libc::S_ISGID | libc::S_IXGRP)
                && sys::call(libc::SYS_getgid, []) != Ok(status.st_gid as usize))
            || (user != 0 && file.is_some_and(has_capabilities))
    }
}

/// False under `no_new_privs`, and on a file system that is mounted `nosuid`.
fn honours_privileges(folder: c_int, path: &CStr) -> bool {
    let opened = sys::open_at(folder, path, libc::O_PATH);
    let file = opened.as_ref().map_or(folder as usize, |Descriptor(file)| *file);
    // SAFETY: these only ask, and zeros are a valid `statfs64`, which is the kernel's own layout.
    unsafe {
        let mut mount = core::mem::zeroed::<libc::statfs64>();
        let _ = sys::call(libc::SYS_fstatfs, [file, &raw mut mount as usize]);
        mount.f_flags as u64 & libc::ST_NOSUID == 0
            && sys::call(libc::SYS_prctl, [libc::PR_GET_NO_NEW_PRIVS as usize]) != Ok(1)
    }
}
