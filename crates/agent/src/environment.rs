//! The two variables that carry the agent from one program to the next.
//!
//! A program that starts another with an environment of its own making would drop them. They are then
//! put back for the journey, and the new program's agent takes them out again, so that it sees the
//! environment that it was meant to have.

use core::ffi::{CStr, c_char};

use tickscope_probe::modules::Library;
use tickscope_probe::{self as probe, Thread, held, signal, sys};
use tickscope_wire::{Invitation, Obstacle};

use crate::next_program::{NextProgram, SearchRoom};
use crate::once::Once;
use crate::real::Strings;
use crate::text::Text;

const PRELOAD: &[u8] = b"LD_PRELOAD";
/// Ends an invitation that was put back: alone, or together with our preload.
const ADDED: &[u8] = b":added";
const ADDED_WITH_PRELOAD: &[u8] = b":added-with-preload";
/// A larger environment is left as it is.
const MAX_VARIABLES: usize = 8192;
const MAX_VARIABLES_ON_STACK: usize = 1024;

unsafe extern "C" {
    pub static mut environ: Strings;
}

/// Where an environment is rebuilt. Nothing can be allocated, because `exec` may follow a `vfork`. Any bytes are valid.
struct Room<Pointers: ?Sized> {
    preload: Text<4096>,
    invitation: Text<320>,
    search: SearchRoom,
    pointers: Pointers,
}

struct Carried {
    invitation: Text<256>,
    agent_path: &'static CStr,
}

static CARRIED: Once<Carried> = Once::new();

pub fn agent_path() -> Option<&'static CStr> {
    CARRIED.get().map(|carried| carried.agent_path)
}

/// # Safety
///
/// `variables` is null or a null-terminated array of C strings that outlive `'a`.
pub unsafe fn entries<'a>(variables: Strings) -> impl Iterator<Item = &'a CStr> + Clone {
    let places = (0..usize::MAX).take_while(move |_| !variables.is_null());
    // SAFETY: it stops at the terminator.
    places.map_while(move |index| unsafe {
        variables.add(index).read().as_ref().map(|entry| CStr::from_ptr(entry))
    })
}

fn value_of<'a>(entry: &'a CStr, name: &[u8]) -> Option<&'a [u8]> {
    entry.to_bytes().strip_prefix(name)?.strip_prefix(b"=")
}

fn libraries(preload: &[u8]) -> impl Iterator<Item = &[u8]> {
    preload.split(|byte| b": ".contains(byte)).filter(|library| !library.is_empty())
}

/// Reads the invitation, and removes whatever was put back for the journey.
///
/// # Safety
///
/// `variables` is the process's own environment, and no other thread exists.
pub unsafe fn take_invitation(variables: *mut *mut c_char) -> Option<Invitation> {
    let name = Invitation::VARIABLE.to_bytes();
    // SAFETY: the array and its strings are the process's own, and writable.
    unsafe {
        // We run before libc's own constructor, and what we call may look at the environment.
        if environ.is_null() {
            environ = variables as Strings;
        }
        let value = entries(variables as Strings).find_map(|entry| value_of(entry, name))?;
        let (with_preload, alone) = (value.strip_suffix(ADDED_WITH_PRELOAD), value.strip_suffix(ADDED));
        let text = with_preload.or(alone).unwrap_or(value);
        let invitation = Invitation::parse(text)?;

        let own_code = take_invitation as *const () as usize;
        if let Some(path) = Library::find(|library| library.holds(own_code).then_some(library.path)) {
            CARRIED.set(Carried { invitation: Text::join([text])?, agent_path: CStr::from_ptr(path) });
        }
        if with_preload.is_some() {
            remove_our_preload(variables);
        }
        if with_preload.or(alone).is_some() {
            libc::unsetenv(Invitation::VARIABLE.as_ptr());
        }
        Some(invitation)
    }
}

/// # Safety
///
/// As for [`take_invitation`].
unsafe fn remove_our_preload(variables: *mut *mut c_char) -> Option<()> {
    // SAFETY: the entry is the process's own, and it only gets shorter.
    unsafe {
        let mut preloads = entries(variables as Strings).enumerate();
        let (index, value) = preloads.find_map(|(index, entry)| Some((index, value_of(entry, PRELOAD)?)))?;
        let Some(colon) = value.iter().position(|&byte| byte == b':') else {
            libc::unsetenv(c"LD_PRELOAD".as_ptr());
            return Some(());
        };
        // The program's own list follows the colon. Its terminator moves with it.
        let (length, start) = (value.len(), variables.add(index).read().add(const { PRELOAD.len() + 1 }));
        core::ptr::copy(start.add(colon).add(1), start, length.wrapping_sub(colon));
    }
    Some(())
}

/// Calls `start` with `variables`, changed if need be so that the new program is profiled, or at least so that its
/// loader does not complain of a library that it cannot use. The collector is told of a program that will go unsampled.
///
/// # Safety
///
/// `variables` is null or a null-terminated array of C strings, and the program's name is null or a C string.
pub unsafe fn carrying_agent<T>(program: NextProgram, variables: Strings, start: impl Fn(Strings) -> T) -> T {
    let start = |variables: Strings| {
        crate::signals::with_programs_mask(|| {
            // A pending signal outlives an `exec`.
            if held::is_any() && signal::program_blocks() && probe::is_home() {
                held::hand_to_kernel();
            }
            start(variables)
        })
    };
    let Some(carried) = CARRIED.get() else { return start(variables) };
    // SAFETY: passed on to the caller.
    let entries = unsafe { entries(variables) };
    let invited = entries.clone().any(|entry| value_of(entry, Invitation::VARIABLE.to_bytes()).is_some());
    // The loader takes the last, if there are several.
    let preload = entries.clone().filter_map(|entry| value_of(entry, PRELOAD)).last();
    let preloaded =
        preload.is_some_and(|list| libraries(list).any(|path| path == carried.agent_path.to_bytes()));
    with_room(|room| {
        // SAFETY: passed on to the caller.
        let change = match (unsafe { welcome(program, carried, &mut room.search) }, preloaded, invited) {
            (Welcome::Hosts, true, false) => Some(Change::AddInvitation),
            (Welcome::Hosts, false, false) => Some(Change::AddBoth),
            (Welcome::Hosts, false, true) => Some(Change::AddPreload),
            (Welcome::Complains, true, _) => Some(Change::DropPreload),
            _ => None,
        };
        start(change.and_then(|change| rebuild(room, carried, change, entries, preload)).unwrap_or(variables))
    })
}

/// What the next program's loader will do about our preload.
enum Welcome {
    Hosts,
    /// It takes no notice. Variables that are there stay, so that the program's own children are sampled.
    Ignores,
    Complains,
}

/// # Safety
///
/// The program's name is null or a C string.
unsafe fn welcome(program: NextProgram, carried: &Carried, room: &mut SearchRoom) -> Welcome {
    if crate::sandbox::has_withdrawn() {
        return Welcome::Complains;
    }
    let can_read_agent = sys::may_access(carried.agent_path, libc::R_OK);
    // SAFETY: passed on to the caller.
    let found = unsafe { program.obstacle(can_read_agent, room) };
    if let Some(((name, obstacle), route)) = found.zip(crate::route()) {
        route.report(name, obstacle);
    }
    match found {
        _ if !can_read_agent => Welcome::Complains,
        None => Welcome::Hosts,
        Some((_, Obstacle::OtherProcessor)) => Welcome::Complains,
        Some(_) => Welcome::Ignores,
    }
}

/// The caller's stack can be tiny. The far end of its signal stack is free, unless a handler has come near it.
fn with_room<T>(work: impl FnOnce(&mut Room<[*const c_char]>) -> T) -> T {
    type Large = Room<[*const c_char; MAX_VARIABLES]>;
    let is_free = |stack: &libc::stack_t| {
        (probe::stack_position() as usize).wrapping_sub(stack.ss_sp as usize)
            > const { 2 * size_of::<Large>() }
    };
    match Thread::current().and_then(Thread::signal_stack).filter(is_free) {
        // SAFETY: it is this thread's, aligned, and over three times as large, so handlers keep most of it.
        Some(stack) => work(unsafe { &mut *stack.ss_sp.cast::<Large>() }),
        None => on_stack(work),
    }
}

#[inline(never)]
fn on_stack<T>(work: impl FnOnce(&mut Room<[*const c_char]>) -> T) -> T {
    work(&mut Room {
        preload: Text::EMPTY,
        invitation: Text::EMPTY,
        search: SearchRoom::default(),
        pointers: [core::ptr::null(); MAX_VARIABLES_ON_STACK],
    })
}

/// Keeps the agent idle in the programs that this process starts behind our back.
pub fn spoil_invitation() {
    // SAFETY: the value is the process's own, and one byte of it is changed in place.
    unsafe {
        if let Some(first) = libc::getenv(Invitation::VARIABLE.as_ptr()).as_mut().filter(|first| **first != 0)
        {
            *first = b'-' as c_char;
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Change {
    AddInvitation,
    AddPreload,
    AddBoth,
    DropPreload,
}

fn rebuild<'a>(
    room: &mut Room<[*const c_char]>,
    carried: &Carried,
    change: Change,
    entries: impl Iterator<Item = &'a CStr>,
    preload: Option<&[u8]>,
) -> Option<Strings> {
    let ours = carried.agent_path.to_bytes();
    let name = [PRELOAD, b"="];
    let new_preload = match change {
        Change::AddInvitation => None,
        Change::AddPreload | Change::AddBoth => {
            Some(room.preload.set(
                name.into_iter().chain([ours]).chain(preload.into_iter().flat_map(|list| [b":", list])),
            )?)
        }
        Change::DropPreload => {
            let mut others = libraries(preload?).filter(|&path| path != ours);
            match others.next() {
                Some(first) => Some(
                    room.preload
                        .set(name.into_iter().chain([first]).chain(others.flat_map(|path| [b":", path])))?,
                ),
                None => None,
            }
        }
    };
    let marker = if change == Change::AddBoth { ADDED_WITH_PRELOAD } else { ADDED };
    let invitation = room.invitation.set([
        Invitation::VARIABLE.to_bytes(),
        b"=",
        carried.invitation.as_c_str().to_bytes(),
        marker,
    ])?;

    let kept = entries.filter(|entry| change == Change::AddInvitation || value_of(entry, PRELOAD).is_none());
    let added =
        [new_preload, matches!(change, Change::AddInvitation | Change::AddBoth).then_some(invitation)];
    let mut places = room.pointers.iter_mut();
    for entry in kept.map(CStr::as_ptr).chain(added.into_iter().flatten().map(CStr::as_ptr)) {
        *places.next()? = entry;
    }
    *places.next()? = core::ptr::null();
    Some(room.pointers.as_ptr())
}
