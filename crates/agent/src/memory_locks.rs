//! This interposer makes `mlockall` lock the program's memory, and not ours.
//!
//! The kernel would count our address space toward `ulimit -l`, and refuse a program that fits by itself. For a program
//! with no limit, it would make all of our tables and stacks resident.

use core::ffi::c_int;
use core::ops::Range;

use libc::{MCL_CURRENT, MCL_FUTURE, MCL_ONFAULT};
use tickscope_probe::{self as probe, footprint, sys};

use crate::binding::real;
use crate::interpreters;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mlockall(flags: c_int) -> c_int {
    // SAFETY: `mlockall` takes no pointer.
    let lock_all = |flags: c_int| unsafe { real::mlockall(flags) };
    if !probe::is_sampling() || !probe::is_owner_process() {
        return lock_all(flags);
    }
    if flags & MCL_FUTURE != 0 {
        footprint::expect_locked_mappings();
    }
    let mut programs_bytes = 0_u64;
    let is_valid = flags & !(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT) == 0;
    let measure = |range: Range<u64>| programs_bytes = programs_bytes.saturating_add(length_of(&range));
    if !is_valid || flags & MCL_CURRENT == 0 || for_each_program_mapping(measure).is_none() {
        return lock_all(flags);
    }
    if sys::soft_limit(libc::RLIMIT_MEMLOCK).is_none_or(|limit| programs_bytes > limit) {
        // Only privilege can allow it now. This form asks for that, and makes nothing resident.
        if lock_all(flags | MCL_ONFAULT) != 0 {
            return -1;
        }
    }
    let mut is_refused = false;
    // SAFETY: locking changes no contents. As in the kernel's own loop, a range that cannot be made resident is passed over.
    sys::keeping_errno(|| unsafe {
        // What was locked before is locked again below, and what was asked for the future no longer holds.
        real::munlockall();
        if flags & MCL_FUTURE != 0 {
            lock_all(flags & !MCL_CURRENT);
        }
        let range_flags = if flags & MCL_ONFAULT != 0 { libc::MLOCK_ONFAULT } else { 0 };
        for_each_program_mapping(|range| {
            let has_failed = real::mlock2(range.start, length_of(&range), range_flags) != 0;
            is_refused |= has_failed && ![libc::ENOMEM, libc::EAGAIN].contains(&*libc::__errno_location());
        });
    });
    // A sandbox may allow only the call that the program made.
    if is_refused { lock_all(flags) } else { 0 }
}

/// Stands in for `syscall(SYS_mlockall, flags)`.
pub unsafe extern "C" fn by_number(_number: libc::c_long, flags: c_int) -> libc::c_long {
    // SAFETY: `mlockall` takes no pointer.
    unsafe { mlockall(flags) }.into()
}

fn length_of(range: &Range<u64>) -> u64 {
    range.end.saturating_sub(range.start)
}

/// Visits the process's mappings, less ours. Returns `None` if there is no /proc to list them.
fn for_each_program_mapping(mut visit: impl FnMut(Range<u64>)) -> Option<()> {
    let agent = probe::modules::own_pages()?;
    // The kernel joins neighbouring mappings, so one that it lists can be partly ours.
    for_each_mapping(|mut rest| {
        while !rest.is_empty() {
            let mut next_of_ours = rest.end..rest.end;
            let mut consider = |ours: Range<u64>| {
                if ours.end > rest.start && ours.start < next_of_ours.start {
                    next_of_ours = ours;
                }
            };
            consider(agent.clone());
            footprint::for_each_own_mapping(&mut consider);
            consider(interpreters::addresses());
            consider(crate::generated::addresses());
            if rest.start < next_of_ours.start {
                visit(rest.start..next_of_ours.start);
            }
            rest.start = next_of_ours.end;
        }
    })
}

/// Visits every mapping of the process. `None` if they cannot be listed.
fn for_each_mapping(mut visit: impl FnMut(Range<u64>)) -> Option<()> {
    let maps = sys::open_at(libc::AT_FDCWD, c"/proc/thread-self/maps", libc::O_RDONLY).ok()?;
    // Each line begins with two numbers in hexadecimal, with a hyphen between them.
    let mut numbers = [0_u64; 2];
    let mut field = 0_usize;
    let mut buffer = [0; 512];
    loop {
        let text = maps.read(&mut buffer)?;
        if text.is_empty() {
            return Some(());
        }
        for &byte in text {
            match (char::from(byte).to_digit(16), numbers.get_mut(field)) {
                (Some(digit), Some(number)) => *number = *number << 4 | u64::from(digit),
                _ if byte != b'\n' => field = field.saturating_add(1),
                _ => {
                    let [start, end] = core::mem::take(&mut numbers);
                    // The page for old system calls is the kernel's own.
                    if end < 1 << 63 {
                        visit(start..end);
                    }
                    field = 0;
                }
            }
        }
    }
}
