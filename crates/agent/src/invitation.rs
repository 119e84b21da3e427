//! The invitation is the variable in the environment by which `record` asks for samples, and says where to send them.
//!
//! If a parent's agent had to put the invitation or the preload back (see `exec::environment`), it marked the invitation.
//! They are removed again here, so that the program sees the environment that it was meant to have.

use core::ffi::{CStr, c_char};

use tickscope_probe::Route;
use tickscope_wire::Invitation;

use crate::binding::rebind::with_library_at;
use crate::support::{Once, Strings, Text, c_strings, environ, value_of};

pub const PRELOAD: &[u8] = b"LD_PRELOAD";
/// The mark at the end of an invitation that was put back alone.
pub const ADDED: &[u8] = b":added";
/// The mark at the end of an invitation that was put back together with our preload.
pub const ADDED_WITH_PRELOAD: &[u8] = b":added-with-preload";

/// The two values that carry the agent into the next program.
pub struct Carried {
    /// The invitation's text, with no mark.
    pub invitation: Text<256>,
    pub agent_path: &'static CStr,
}

static INVITATION: Once<Invitation> = Once::new();
static CARRIED: Once<Carried> = Once::new();

pub fn get() -> Option<&'static Invitation> {
    INVITATION.get()
}

pub fn carried() -> Option<&'static Carried> {
    CARRIED.get()
}

/// The way to the collector.
pub fn route() -> Option<Route<'static>> {
    Some(Route { invitation: get()?, agent_path: carried()?.agent_path.to_bytes() })
}

pub fn uses_interrupter() -> bool {
    get().is_some_and(|invitation| invitation.settings.interrupter)
}

/// Reads the invitation, and removes whatever a parent's agent put back.
///
/// # Safety
///
/// `variables` is the process's own environment, and no other thread exists.
pub unsafe fn accept(variables: *mut *mut c_char) -> Option<()> {
    let name = Invitation::VARIABLE.to_bytes();
    // SAFETY: the array and its strings are the process's own, and writable.
    unsafe {
        // We run before libc's own constructor, and what we call may look at the environment.
        if environ.is_null() {
            environ = variables as Strings;
        }
        let value = c_strings(variables as Strings).find_map(|entry| value_of(entry, name))?;
        let with_preload = value.strip_suffix(ADDED_WITH_PRELOAD);
        let alone = value.strip_suffix(ADDED);
        let text = with_preload.or(alone).unwrap_or(value);
        let invitation = Invitation::parse(text)?;

        let own_code = accept as *const () as usize;
        if let Some(path) = with_library_at(own_code, |agent| agent.path) {
            CARRIED.set(Carried { invitation: Text::join([text])?, agent_path: CStr::from_ptr(path) });
        }
        if with_preload.is_some() {
            remove_our_preload(variables);
        }
        if with_preload.or(alone).is_some() {
            libc::unsetenv(Invitation::VARIABLE.as_ptr());
        }
        INVITATION.set(invitation);
    }
    Some(())
}

/// # Safety
///
/// As for [`accept`].
unsafe fn remove_our_preload(variables: *mut *mut c_char) -> Option<()> {
    // SAFETY: the entry is the process's own, and it only gets shorter.
    unsafe {
        let mut all = c_strings(variables as Strings).enumerate();
        let (index, value) = all.find_map(|(index, entry)| Some((index, value_of(entry, PRELOAD)?)))?;
        let Some(colon) = value.iter().position(|&byte| byte == b':') else {
            libc::unsetenv(c"LD_PRELOAD".as_ptr());
            return Some(());
        };
        // The program's own list follows the colon. Its terminator moves with it.
        let length = value.len();
        let start = variables.add(index).read().add(const { PRELOAD.len() + 1 });
        core::ptr::copy(start.add(colon).add(1), start, length.wrapping_sub(colon));
    }
    Some(())
}

/// Makes the invitation invalid, to keep the agent idle in the programs that this process starts past our interposers.
pub fn invalidate() {
    // SAFETY: the value is the process's own, and one byte of it is changed in place.
    unsafe {
        if let Some(first) = libc::getenv(Invitation::VARIABLE.as_ptr()).as_mut()
            && *first != 0
        {
            *first = b'-' as c_char;
        }
    }
}
