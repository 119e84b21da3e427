//! This module has the JVM load us as a JVMTI agent.

use core::ffi::CStr;

use tickscope_probe::sys;
use tickscope_wire::runtimes::{JAVA_OPTION, Runtime, SwitchedOn};

use super::buffer::Buffer;
use super::setup::{set_variable, variable};
use crate::binding::real;
use crate::invitation;
use crate::support::Once;

const JAVA_VARIABLE: &CStr = c"JAVA_TOOL_OPTIONS";
/// A JVM that is to write an archive of its classes refuses to start with an agent.
const ARCHIVING: [&[u8]; 6] = [
    b"ArchiveClassesAtExit",
    b"-Xshare:dump",
    b"AutoCreateSharedArchive",
    b"RecordDynamicDumpInfo",
    b"AOTCacheOutput",
    b"AOTConfiguration",
];

/// How many bytes of the JVM's options are ours.
static ADDED_FOR_JAVA: Once<usize> = Once::new();

fn asks_for_archive(text: &[u8]) -> bool {
    ARCHIVING.iter().any(|option| text.windows(option.len()).any(|part| part == *option))
}

/// A pipe cannot be read without taking its text away, and so is taken to ask.
fn file_asks_for_archive(path: &[u8]) -> bool {
    let mut path = Buffer::of([path]);
    let Some(path) = path.terminated() else { return false };
    let Ok(status) = sys::file_status(libc::AT_FDCWD, path, 0) else { return false };
    if status.st_mode & libc::S_IFMT != libc::S_IFREG {
        return status.st_mode & libc::S_IFMT == libc::S_IFIFO;
    }
    let mut text = [0_u8; 4096];
    // SAFETY: the path is a C string, `text` is writable, and the descriptor is new.
    unsafe {
        let file = real::open64(path.as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC, 0);
        // The reads overlap by more than any option's length.
        let asks = (0..status.st_size).step_by(4000).any(|offset| {
            let length = libc::pread(file, text.as_mut_ptr().cast(), text.len(), offset);
            text.get(..length as usize).is_some_and(asks_for_archive)
        });
        libc::close(file);
        asks
    }
}

unsafe fn will_archive<'a>(arguments: impl Iterator<Item = &'a [u8]>) -> bool {
    // SAFETY: passed on to the caller.
    let lists = [JAVA_VARIABLE, c"JDK_JAVA_OPTIONS", c"_JAVA_OPTIONS"].map(|name| unsafe { variable(name) });
    let mut words =
        lists.into_iter().flatten().flat_map(|list| list.split(u8::is_ascii_whitespace)).chain(arguments);
    words.any(|word| {
        let file = [&b"@"[..], b"-XX:VMOptionsFile=", b"-XX:Flags="]
            .into_iter()
            .find_map(|start| word.strip_prefix(start));
        asks_for_archive(word) || file.is_some_and(file_asks_for_archive)
    })
}

/// # Safety
///
/// The JVM has not started, and nothing else is using the environment.
pub(super) unsafe fn switch_on<'a>(arguments: impl Iterator<Item = &'a [u8]>) -> Option<SwitchedOn> {
    // These characters would end the path, and a JVM that cannot load an agent does not start.
    let path = invitation::carried()?.agent_path.to_bytes();
    if path.iter().any(|byte| b"='\"".contains(byte) || byte.is_ascii_whitespace()) {
        return None;
    }
    let mut options = Buffer::of([b"-agentpath:", path, b" ", JAVA_OPTION.as_bytes()]);
    // SAFETY: passed on to the caller.
    unsafe {
        if will_archive(arguments) {
            return None;
        }
        let users = variable(JAVA_VARIABLE).unwrap_or_default();
        // The launcher can start itself again.
        let users = users.strip_prefix(options.contents()?).map_or(users, <[u8]>::trim_ascii_start);
        options.put(if users.is_empty() { b"" } else { b" " });
        ADDED_FOR_JAVA.set(options.contents()?.len());
        options.put(users);
        set_variable(JAVA_VARIABLE, options)?;
    }
    Some(SwitchedOn { runtime: Some(Runtime::Java), ..SwitchedOn::default() })
}

/// Takes our options out again, so that no child is told to load an agent that it may not be able to read.
///
/// # Safety
///
/// The JVM has read its options, and has started no thread.
pub(super) unsafe fn restore_options() -> Option<()> {
    // SAFETY: passed on to the caller.
    unsafe {
        set_variable(JAVA_VARIABLE, Buffer::of([variable(JAVA_VARIABLE)?.get(*ADDED_FOR_JAVA.get()?..)?]))
    }
}
