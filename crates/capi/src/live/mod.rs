//! Serving and pushing. The functions are always there, so that one header and one link line serve every build.

#![cfg_attr(not(all(feature = "serve", feature = "push")), allow(unused_variables))]

#[cfg(feature = "push")]
pub(crate) mod push;
#[cfg(feature = "serve")]
pub(crate) mod serve;

use std::ffi::{c_char, c_void};

use crate::arguments::deliver;
use crate::session::tickscope_session;
use crate::status::{guarded, tickscope_status};
use crate::tags::tickscope_label;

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

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct tickscope_server {
    pub id: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct tickscope_pusher {
    pub id: u64,
}

/// Answer every user of the machine. It is refused unless the address is loopback.
pub const TICKSCOPE_LISTEN_NO_TOKEN: u64 = 1;

#[repr(C)]
pub struct tickscope_listen_options {
    pub size: usize,
    /// `HOST:PORT`, or a port alone for loopback. The default is any free port there.
    pub address: *const c_char,
    /// The token that clients need, or a file that holds it. The default is a random one.
    pub token: *const c_char,
    pub token_file: *const c_char,
    /// Further host names to answer to. `localhost` and addresses always work.
    pub hosts: *const *const c_char,
    pub host_count: usize,
    pub flags: u64,
}

#[repr(C)]
pub struct tickscope_push_options {
    pub size: usize,
    /// A Pyroscope server's, and the service's name there. Both are required.
    pub url: *const c_char,
    pub service: *const c_char,
    pub labels: *const tickscope_label,
    pub label_count: usize,
    /// How long each profile covers. The default is ten seconds.
    pub interval_ns: u64,
    /// Either these two, or a bearer token.
    pub user: *const c_char,
    pub password: *const c_char,
    pub bearer_token: *const c_char,
    pub headers: *const tickscope_label,
    pub header_count: usize,
    /// A PEM file of certificates to trust in place of the system's.
    pub ca_file: *const c_char,
}

/// Set `size` before the call.
#[repr(C)]
pub struct tickscope_push_counts {
    pub size: usize,
    pub sent: u64,
    pub dropped: u64,
    pub waiting: u64,
    pub retries: u64,
}

/// It is valid only during the visit.
#[repr(C)]
pub struct tickscope_response {
    pub size: usize,
    pub status: u32,
    /// Without the length.
    pub headers: *const tickscope_label,
    pub header_count: usize,
    pub body: *const u8,
    pub body_length: usize,
}

pub type tickscope_visit_response =
    Option<unsafe extern "C" fn(data: *mut c_void, response: *const tickscope_response)>;

/// Serves the viewer, the JSON routes and `/debug/pprof` on threads of its own. `options` can be null.
/// It needs a library that was built with the feature `serve`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_session_listen(
    session: tickscope_session,
    options: *const tickscope_listen_options,
    out: *mut tickscope_server,
) -> tickscope_status {
    // SAFETY: the pointers are null or valid.
    guarded(|| unsafe { deliver(out, || with_feature!("serve", serve::listen(session, options))) })
}

/// The viewer's address, with the token if that is a random one. It is valid until the server is stopped.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_server_url(
    server: tickscope_server,
    out: *mut *const c_char,
) -> tickscope_status {
    // SAFETY: the pointer is null or valid.
    guarded(|| unsafe { deliver(out, || with_feature!("serve", serve::url(server))) })
}

#[unsafe(no_mangle)]
pub extern "C" fn tickscope_server_stop(server: tickscope_server) -> tickscope_status {
    guarded(|| with_feature!("serve", serve::SERVERS.remove(server.id).map(drop)))
}

/// Answers a request that the host's own server has accepted. `target` is the path below where the routes are mounted,
/// with its query. It blocks until the profile is made, and any number of threads can call it at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_session_respond(
    session: tickscope_session,
    method: *const c_char,
    target: *const c_char,
    visit: tickscope_visit_response,
    data: *mut c_void,
) -> tickscope_status {
    // SAFETY: the pointers are null or valid.
    guarded(|| with_feature!("serve", unsafe { serve::respond(session, [method, target], visit, data) }))
}

/// Lets the viewer show source files that are in a folder, and also take those with a suffix for source. Either can be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_session_allow_source(
    session: tickscope_session,
    folder: *const c_char,
    suffix: *const c_char,
) -> tickscope_status {
    // SAFETY: the pointers are null or valid.
    guarded(|| with_feature!("serve", unsafe { serve::allow_source(session, folder, suffix) }))
}

/// Pushes everything that is sampled from now on to Pyroscope. It needs a library that was built with the feature `push`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_session_push(
    session: tickscope_session,
    options: *const tickscope_push_options,
    out: *mut tickscope_pusher,
) -> tickscope_status {
    // SAFETY: the pointers are null or valid.
    guarded(|| unsafe { deliver(out, || with_feature!("push", push::start(session, options))) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_pusher_counts(
    pusher: tickscope_pusher,
    out: *mut tickscope_push_counts,
) -> tickscope_status {
    // SAFETY: the pointer is null or valid.
    guarded(|| with_feature!("push", unsafe { push::counts(pusher, out) }))
}

/// Sends the last, shorter interval, gives the server three seconds to take what waits, and frees the pusher. `out` can be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_pusher_stop(
    pusher: tickscope_pusher,
    out: *mut tickscope_push_counts,
) -> tickscope_status {
    // SAFETY: the pointer is null or valid.
    guarded(|| with_feature!("push", unsafe { push::stop(pusher, out) }))
}
