//! What is behind the functions for pushing. Each is unsafe because its pointers have to be null or valid.

use std::sync::{PoisonError, RwLock};
use std::time::Duration;

use library::{Push, PushCounts, Pusher};

use super::{tickscope_push_counts, tickscope_push_options, tickscope_pusher};
use crate::arguments::{has_size_of, list, optional_text, path, sized, text};
use crate::handles::Handles;
use crate::session::{tickscope_session, with_session};
use crate::status::{Outcome, invalid};

pub(crate) static PUSHERS: Handles<RwLock<Option<Pusher>>> = Handles::new("pusher");

unsafe fn push_from(given: &tickscope_push_options) -> Outcome<Push> {
    // SAFETY: passed on to the caller.
    unsafe {
        let mut push = Push::to(text(given.url, "url")?, text(given.service, "service")?);
        for label in list(given.labels, given.label_count, "labels")? {
            push = push.label(text(label.key, "key")?, text(label.value, "value")?);
        }
        for header in list(given.headers, given.header_count, "headers")? {
            push = push.header(text(header.key, "key")?, text(header.value, "value")?);
        }
        push = if given.interval_ns == 0 {
            push
        } else {
            push.interval(Duration::from_nanos(given.interval_ns))
        };
        push = if given.ca_file.is_null() { push } else { push.ca_file(path(given.ca_file)?) };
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
    // SAFETY: passed on to the caller.
    let push = unsafe { push_from(sized(options, "options")?)? };
    Ok(tickscope_pusher {
        id: PUSHERS.add(RwLock::new(Some(with_session(session, |session| session.push(push))?))),
    })
}

/// Gets the counts only if there is somewhere to put them.
unsafe fn fill(out: *mut tickscope_push_counts, get: impl FnOnce() -> Outcome<PushCounts>) -> Outcome {
    // SAFETY: it is null or valid, and is written only if it says that it has room.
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
    let get = || {
        PUSHERS
            .get(pusher.id)?
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .as_ref()
            .map(Pusher::counts)
            .ok_or_else(|| PUSHERS.stale())
    };
    // SAFETY: passed on to the caller.
    unsafe { fill(out, get) }
}

pub(super) unsafe fn stop(pusher: tickscope_pusher, out: *mut tickscope_push_counts) -> Outcome {
    let stop = || {
        PUSHERS
            .remove(pusher.id)?
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .take()
            .map(Pusher::stop)
            .ok_or_else(|| PUSHERS.stale())
    };
    // SAFETY: passed on to the caller.
    if out.is_null() { stop().map(drop) } else { unsafe { fill(out, stop) } }
}
