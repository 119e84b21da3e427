//! Exports the functions for serving and pushing. Every build has them, so that one header and one link line serve
//! every build.

#![cfg_attr(not(all(feature = "serve", feature = "push")), allow(unused_variables))]

#[cfg(feature = "push")]
mod push;
#[cfg(feature = "serve")]
mod serve;
pub mod types;

use std::ffi::{c_char, c_void};

use self::types::{
    tickscope_listen_options, tickscope_push_counts, tickscope_push_options, tickscope_pusher,
    tickscope_server, tickscope_visit_response,
};
use crate::arguments::deliver;
use crate::session::tickscope_session;
use crate::status::{guarded, tickscope_status};

/// Gives `$outcome` if the feature is built in, and otherwise a failure that names the feature.
macro_rules! with_feature {
    ($feature:literal, $outcome:expr) => {{
        #[cfg(feature = $feature)]
        let outcome = $outcome;
        #[cfg(not(feature = $feature))]
        let outcome = Err(crate::status::Failure(
            crate::status::TICKSCOPE_UNSUPPORTED,
            concat!("the library was built without it; build it with `--features ", $feature, "`").into(),
        ));
        outcome
    }};
}

/// Serves the viewer, the JSON routes and `/debug/pprof` on threads of its own. `options` can be null.
/// This needs a library that was built with the feature `serve`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_session_listen(
    session: tickscope_session,
    options: *const tickscope_listen_options,
    out: *mut tickscope_server,
) -> tickscope_status {
    // SAFETY: the pointers are null or valid.
    guarded(|| unsafe { deliver(out, || with_feature!("serve", serve::listen(session, options))) })
}

/// Gives the viewer's URL, which includes the token if the token is a random one. The text is valid until the server is
/// stopped.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_server_url(
    server: tickscope_server,
    out: *mut *const c_char,
) -> tickscope_status {
    // SAFETY: the pointer is null or valid.
    guarded(|| unsafe { deliver(out, || with_feature!("serve", serve::url(server))) })
}

/// Stops the server, and frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_server_stop(server: tickscope_server) -> tickscope_status {
    guarded(|| with_feature!("serve", crate::handles::SERVERS.remove(server.id).map(drop)))
}

/// Answers a request that the host's own server has accepted. `target` is the path below where the routes are mounted,
/// with its query. The call blocks until the profile is made, and any number of threads can make it at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_session_respond(
    session: tickscope_session,
    method: *const c_char,
    target: *const c_char,
    visit: tickscope_visit_response,
    data: *mut c_void,
) -> tickscope_status {
    // SAFETY: the pointers are null or valid.
    guarded(|| with_feature!("serve", unsafe { serve::respond(session, method, target, visit, data) }))
}

/// Lets the viewer show source files that are in `folder`, and also count files with `suffix` as source files. Either
/// can be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_session_allow_source(
    session: tickscope_session,
    folder: *const c_char,
    suffix: *const c_char,
) -> tickscope_status {
    // SAFETY: the pointers are null or valid.
    guarded(|| with_feature!("serve", unsafe { serve::allow_source(session, folder, suffix) }))
}

/// Pushes everything that is sampled from now on to Pyroscope. This needs a library that was built with the feature
/// `push`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_session_push(
    session: tickscope_session,
    options: *const tickscope_push_options,
    out: *mut tickscope_pusher,
) -> tickscope_status {
    // SAFETY: the pointers are null or valid.
    guarded(|| unsafe { deliver(out, || with_feature!("push", push::start(session, options))) })
}

/// Gives the pusher's counts so far.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_pusher_counts(
    pusher: tickscope_pusher,
    out: *mut tickscope_push_counts,
) -> tickscope_status {
    // SAFETY: the pointer is null or valid.
    guarded(|| with_feature!("push", unsafe { push::counts(pusher, out) }))
}

/// Sends the last, shorter interval, gives the server three seconds to take the queued profiles, and frees the pusher.
/// `out` gets the final counts, and can be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_pusher_stop(
    pusher: tickscope_pusher,
    out: *mut tickscope_push_counts,
) -> tickscope_status {
    // SAFETY: the pointer is null or valid.
    guarded(|| with_feature!("push", unsafe { push::stop(pusher, out) }))
}
