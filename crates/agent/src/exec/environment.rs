//! Two variables carry the agent from one program to the next: the invitation and `LD_PRELOAD`.
//!
//! A program that starts another with an environment of its own making would drop them. So they are put back here,
//! with a mark by which the new program's agent knows to take them out again.

use core::ffi::{CStr, c_char};

use tickscope_probe::{self as probe, Thread, held, signal, sys};
use tickscope_wire::{Invitation, Obstacle};

use super::next_program::{NextProgram, SearchScratch};
use crate::invitation::{self, ADDED, ADDED_WITH_PRELOAD, Carried, PRELOAD};
use crate::sandbox::withdrawal;
use crate::support::{Strings, Text, c_strings, value_of};
use crate::{handover, signals};

/// A larger environment is left as it is.
const MAX_VARIABLES: usize = 8192;
const MAX_VARIABLES_ON_STACK: usize = 1024;

/// The memory in which an environment is rebuilt. Nothing can be allocated, because `exec` may follow a `vfork`.
/// Any bytes are valid.
struct Scratch<Pointers: ?Sized> {
    preload: Text<4096>,
    invitation: Text<320>,
    search: SearchScratch,
    pointers: Pointers,
}

/// The paths in a value of `LD_PRELOAD`.
fn libraries(preload: &[u8]) -> impl Iterator<Item = &[u8]> {
    preload.split(|byte| b": ".contains(byte)).filter(|library| !library.is_empty())
}

/// Calls `start` with `variables`, changed if need be so that the new program is profiled, or at least so that its
/// loader does not complain of a library that it cannot use. The collector is told of a program that will go unsampled.
///
/// # Safety
///
/// `variables` is null or a null-terminated array of C strings, and the program's name is null or a C string.
pub unsafe fn carrying_agent<T>(program: NextProgram, variables: Strings, start: impl Fn(Strings) -> T) -> T {
    let start = |variables: Strings| {
        signals::with_programs_mask(|| {
            // A pending signal outlives an `exec`.
            if held::is_any() && signal::program_blocks() && probe::is_owner_process() {
                held::hand_to_kernel();
            }
            start(variables)
        })
    };
    let Some(carried) = invitation::carried() else { return start(variables) };
    // SAFETY: passed on to the caller.
    let entries = unsafe { c_strings(variables) };
    let invited = entries.clone().any(|entry| value_of(entry, Invitation::VARIABLE.to_bytes()).is_some());
    // The loader takes the last, if there are several.
    let preload = entries.clone().filter_map(|entry| value_of(entry, PRELOAD)).last();
    let preloaded =
        preload.is_some_and(|list| libraries(list).any(|path| path == carried.agent_path.to_bytes()));
    with_scratch(|scratch| {
        // SAFETY: passed on to the caller.
        let change = match unsafe { predict_loader(program, carried, &mut scratch.search) } {
            Loader::Loads if !preloaded && !invited => Change::AddBoth,
            Loader::Loads if !preloaded => Change::AddPreload,
            Loader::Loads if !invited => Change::AddInvitation,
            Loader::Complains if preloaded => Change::DropPreload,
            _ => return start(variables),
        };
        start(rebuild(scratch, carried, change, entries, preload).unwrap_or(variables))
    })
}

/// What the next program's loader will do about our preload.
enum Loader {
    Loads,
    /// The loader takes no notice. Variables that are there stay, so that the program's own children are sampled.
    Ignores,
    Complains,
}

/// Also tells the collector if the program will go unsampled.
///
/// # Safety
///
/// The program's name is null or a C string.
unsafe fn predict_loader(program: NextProgram, carried: &Carried, scratch: &mut SearchScratch) -> Loader {
    if withdrawal::has_withdrawn() {
        return Loader::Complains;
    }
    let can_read_agent = sys::may_access(carried.agent_path, libc::R_OK);
    // SAFETY: passed on to the caller.
    let found = unsafe { program.obstacle(can_read_agent, scratch) };
    let route = invitation::route();
    if let Some((name, obstacle)) = found
        && let Some(route) = route
    {
        handover::report(route, name, obstacle);
    }
    if !can_read_agent {
        return Loader::Complains;
    }
    match found {
        None => Loader::Loads,
        Some((_, Obstacle::OtherProcessor)) => Loader::Complains,
        Some(_) => Loader::Ignores,
    }
}

/// Lends `work` scratch memory. The caller's stack can be tiny, so the far end of its signal stack is used, unless a
/// handler has come near it.
fn with_scratch<T>(work: impl FnOnce(&mut Scratch<[*const c_char]>) -> T) -> T {
    type Large = Scratch<[*const c_char; MAX_VARIABLES]>;
    let is_free = |stack: &libc::stack_t| {
        (probe::stack_position() as usize).wrapping_sub(stack.ss_sp as usize)
            > const { 2 * size_of::<Large>() }
    };
    match Thread::current().and_then(Thread::signal_stack).filter(is_free) {
        // SAFETY: the signal stack is this thread's, aligned, and over three times as large, so handlers keep most of it.
        Some(stack) => work(unsafe { &mut *stack.ss_sp.cast::<Large>() }),
        None => on_stack(work),
    }
}

/// Never inlined, so that only a caller that needs the memory gives up so much stack.
#[inline(never)]
fn on_stack<T>(work: impl FnOnce(&mut Scratch<[*const c_char]>) -> T) -> T {
    work(&mut Scratch {
        preload: Text::EMPTY,
        invitation: Text::EMPTY,
        search: SearchScratch::default(),
        pointers: [core::ptr::null(); MAX_VARIABLES_ON_STACK],
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Change {
    AddInvitation,
    AddPreload,
    AddBoth,
    DropPreload,
}

/// Returns the changed environment, or `None` if it does not fit.
fn rebuild<'a>(
    scratch: &mut Scratch<[*const c_char]>,
    carried: &Carried,
    change: Change,
    entries: impl Iterator<Item = &'a CStr>,
    preload: Option<&[u8]>,
) -> Option<Strings> {
    let ours = carried.agent_path.to_bytes();
    let new_preload = match change {
        Change::AddInvitation => None,
        Change::AddPreload | Change::AddBoth => Some(set_preload(&mut scratch.preload, ours, preload)?),
        Change::DropPreload => {
            let mut others = libraries(preload?).filter(|&path| path != ours);
            match others.next() {
                Some(first) => Some(set_preload(&mut scratch.preload, first, others)?),
                None => None,
            }
        }
    };
    let marker = if change == Change::AddBoth { ADDED_WITH_PRELOAD } else { ADDED };
    let invitation = scratch.invitation.set([
        Invitation::VARIABLE.to_bytes(),
        b"=",
        carried.invitation.as_c_str().to_bytes(),
        marker,
    ])?;

    let kept = entries.filter(|entry| change == Change::AddInvitation || value_of(entry, PRELOAD).is_none());
    let added =
        [new_preload, matches!(change, Change::AddInvitation | Change::AddBoth).then_some(invitation)];
    let mut places = scratch.pointers.iter_mut();
    for entry in kept.map(CStr::as_ptr).chain(added.into_iter().flatten().map(CStr::as_ptr)) {
        *places.next()? = entry;
    }
    *places.next()? = core::ptr::null();
    Some(scratch.pointers.as_ptr())
}

/// Writes `LD_PRELOAD=first:other:...`.
fn set_preload<'a, 't>(
    text: &'t mut Text<4096>,
    first: &'a [u8],
    others: impl IntoIterator<Item = &'a [u8]>,
) -> Option<&'t CStr> {
    text.set([PRELOAD, b"=", first].into_iter().chain(others.into_iter().flat_map(|path| [b":", path])))
}
