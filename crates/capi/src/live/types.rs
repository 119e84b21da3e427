//! Defines the C types for serving and pushing, which every build has.

use std::ffi::{c_char, c_void};

use crate::tags::tickscope_label;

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

/// Answer every user of the machine, with no token. Listening then fails unless the address is loopback.
pub const TICKSCOPE_LISTEN_NO_TOKEN: u64 = 1;

#[repr(C)]
pub struct tickscope_listen_options {
    pub size: usize,
    /// `HOST:PORT`, or a port alone for loopback. The default is a free port on loopback.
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
    /// The URL of a Pyroscope server, and the service's name there. Both are required.
    pub url: *const c_char,
    pub service: *const c_char,
    pub labels: *const tickscope_label,
    pub label_count: usize,
    /// How long each profile covers. The default is ten seconds.
    pub interval_ns: u64,
    /// The credentials, if any: either `user` and `password`, or `bearer_token`.
    pub user: *const c_char,
    pub password: *const c_char,
    pub bearer_token: *const c_char,
    pub headers: *const tickscope_label,
    pub header_count: usize,
    /// A PEM file of certificates to trust in place of the system's.
    pub ca_file: *const c_char,
}

/// Counts of what has become of a pusher's profiles. Set `size` before the call.
#[repr(C)]
pub struct tickscope_push_counts {
    pub size: usize,
    pub sent: u64,
    pub dropped: u64,
    pub waiting: u64,
    pub retries: u64,
}

/// The answer to a request. It is valid only during the visit.
#[repr(C)]
pub struct tickscope_response {
    pub size: usize,
    pub status: u32,
    /// The headers. `Content-Length` is not among them.
    pub headers: *const tickscope_label,
    pub header_count: usize,
    pub body: *const u8,
    pub body_length: usize,
}

pub type tickscope_visit_response =
    Option<unsafe extern "C" fn(data: *mut c_void, response: *const tickscope_response)>;
