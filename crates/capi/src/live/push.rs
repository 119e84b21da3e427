//! Implements the functions for pushing. Each is unsafe because its pointers have to be null or valid.

use std::sync::RwLock;
use std::time::Duration;

use library::{Push, PushCounts, Pusher};

use super::types::{tickscope_push_counts, tickscope_push_options, tickscope_pusher};
use crate::arguments::{has_size_of, list, optional_text, path, sized, text};
use crate::handles::PUSHERS;
use crate::session::{tickscope_session, with_session};
use crate::status::{Outcome, invalid};

unsafe fn push_from(given: &tickscope_push_options) -> Outcome<Push> {
    // SAFETY: the pointers are null or valid.
    unsafe {
        let mut push = Push::to(text(given.url, "url")?, text(given.service, "service")?);
        for label in list(given.labels, given.label_count, "labels")? {
            push = push.label(text(label.key, "key")?, text(label.value, "value")?);
        }
        for header in list(given.headers, given.header_count, "headers")? {
            push = push.header(text(header.key, "key")?, text(header.value, "value")?);
        }
        if given.interval_ns != 0 {
            push = push.interval(Duration::from_nanos(given.interval_ns));
        }
        if !given.ca_file.is_null() {
            push = push.ca_file(path(given.ca_file)?);
        }
        match [given.user, given.password, given.bearer_token].map(|pointer| !pointer.is_null()) {
            [false, false, false] => Ok(push),
            [true, true, false] => {
                Ok(push.basic_auth(&optional_text(given.user), &optional_text(given.password)))
            }
            [false, false, true] => Ok(push.bearer_token(&optional_text(given.bearer_token))),
            _ => Err(invalid("give either both `user` and `password`, or `bearer_token`")),
        }
    }
}

pub(super) unsafe fn start(
    session: tickscope_session,
    options: *const tickscope_push_options,
) -> Outcome<tickscope_pusher> {
    // SAFETY: the pointers are null or valid.
    let push = unsafe { push_from(sized(options, "options")?)? };
    let pusher = with_session(session, |session| session.push(push))?;
    Ok(tickscope_pusher { id: PUSHERS.add(RwLock::new(Some(pusher))) })
}

/// Writes the counts to `out`. If `out` is unusable, `get` is not called.
unsafe fn fill(out: *mut tickscope_push_counts, get: impl FnOnce() -> Outcome<PushCounts>) -> Outcome {
    // SAFETY: `out` is null or valid, and is written only if it says that it has room.
    unsafe {
        if !has_size_of(out) {
            return Err(invalid("`out` is null or its size is wrong; set that to the struct's sizeof"));
        }
        let PushCounts { sent, dropped, waiting, retries, .. } = get()?;
        out.write(tickscope_push_counts { size: (*out).size, sent, dropped, waiting, retries });
    }
    Ok(())
}

pub(super) unsafe fn counts(pusher: tickscope_pusher, out: *mut tickscope_push_counts) -> Outcome {
    // SAFETY: the pointers are null or valid.
    unsafe { fill(out, || PUSHERS.with(pusher.id, Pusher::counts)) }
}

pub(super) unsafe fn stop(pusher: tickscope_pusher, out: *mut tickscope_push_counts) -> Outcome {
    let stop = || PUSHERS.take(pusher.id).map(Pusher::stop);
    // SAFETY: the pointers are null or valid.
    if out.is_null() { stop().map(drop) } else { unsafe { fill(out, stop) } }
}
