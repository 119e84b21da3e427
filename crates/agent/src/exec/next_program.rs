//! This module finds the program that an `exec` or a spawn is about to start, and judges whether it can load the agent.

use core::ffi::{CStr, c_char, c_int};

use tickscope_probe::executable::{self, Buffers};
use tickscope_probe::sys;
use tickscope_wire::Obstacle;

use crate::support::Text;

/// Where glibc looks if `PATH` is not set.
const DEFAULT_PATH: &CStr = c"/bin:/usr/bin";

/// How the caller named the program. Each pointer is null or a C string.
#[derive(Clone, Copy)]
pub enum NextProgram {
    /// By a path from a descriptor's folder, or with an empty path the descriptor's own file.
    At(c_int, *const c_char),
    /// By a name to look for in `PATH`.
    Searched(*const c_char),
}

/// Working memory, for a caller whose stack is small. Any bytes are valid.
pub struct SearchScratch {
    path: Text<4096>,
    buffers: Buffers,
}

impl Default for SearchScratch {
    fn default() -> Self {
        Self { path: Text::EMPTY, buffers: Buffers::default() }
    }
}

impl NextProgram {
    pub fn at(path: *const c_char) -> Self {
        Self::At(libc::AT_FDCWD, path)
    }

    /// Returns the program's process name and what keeps the agent out of it, if anything does.
    /// `can_read_agent` says whether the loader will be able to read the agent's file.
    ///
    /// # Safety
    ///
    /// The pointer is still valid, and nothing is changing the environment.
    pub unsafe fn obstacle(
        self,
        can_read_agent: bool,
        scratch: &mut SearchScratch,
    ) -> Option<([u8; 16], Obstacle)> {
        let (Self::At(_, given) | Self::Searched(given)) = self;
        // SAFETY: passed on to the caller.
        let given = unsafe { CStr::from_ptr(given.as_ref()?) };
        let (folder, path) = match self {
            Self::At(folder, _) => (folder, given),
            Self::Searched(_) if given.to_bytes().contains(&b'/') => (libc::AT_FDCWD, given),
            // SAFETY: passed on to the caller.
            Self::Searched(_) => (libc::AT_FDCWD, unsafe { search(given, &mut scratch.path) }?),
        };
        let name = executable::process_name(path.to_bytes());
        if let Some(obstacle) = executable::obstacle(folder, path, &mut scratch.buffers) {
            return Some((name, obstacle));
        }
        // Shells try each folder of `PATH` by an `exec`, and only the one that is there starts a program.
        let is_kept_out = !can_read_agent && sys::file_status(folder, path, libc::AT_EMPTY_PATH).is_ok();
        is_kept_out.then_some((name, Obstacle::AgentUnreadable))
    }
}

/// Finds the first executable of that name in `PATH`.
///
/// # Safety
///
/// Nothing is changing the environment.
unsafe fn search<'a>(name: &CStr, found: &'a mut Text<4096>) -> Option<&'a CStr> {
    // SAFETY: passed on to the caller.
    let folders =
        unsafe { libc::getenv(c"PATH".as_ptr()).as_ref().map_or(DEFAULT_PATH, |path| CStr::from_ptr(path)) };
    for folder in folders.to_bytes().split(|&byte| byte == b':') {
        let folder = if folder.is_empty() { b"." } else { folder };
        if found.set([folder, b"/", name.to_bytes()]).is_some_and(|path| sys::may_access(path, libc::X_OK)) {
            return Some(found.as_c_str());
        }
    }
    None
}
