//! Implements the functions for serving. Each is unsafe because its pointers have to be null or valid.

use std::ffi::{c_char, c_void};

use library::{Listen, Session};

use super::types::{
    TICKSCOPE_LISTEN_NO_TOKEN, tickscope_listen_options, tickscope_response, tickscope_server,
    tickscope_visit_response,
};
use crate::arguments::{list, optional_text, path, required, sized, text};
use crate::handles::SERVERS;
use crate::session::{tickscope_session, with_session};
use crate::status::{Outcome, invalid};
use crate::strings::c_string;
use crate::tags::CLabels;

unsafe fn listen_from(given: &tickscope_listen_options) -> Outcome<Listen> {
    // SAFETY: the pointers are null or valid.
    unsafe {
        let listen =
            if given.address.is_null() { Listen::on(0) } else { Listen::on(optional_text(given.address)) };
        let mut listen = match (given.token.is_null(), given.token_file.is_null(), given.flags) {
            (true, true, 0) => listen,
            (false, true, 0) => listen.token(optional_text(given.token)),
            (true, false, 0) => listen.token_file(path(given.token_file)?),
            (true, true, TICKSCOPE_LISTEN_NO_TOKEN) => listen.no_token(),
            _ => {
                return Err(invalid(
                    "give at most one of `token`, `token_file` and TICKSCOPE_LISTEN_NO_TOKEN, and no other flag",
                ));
            }
        };
        for &host in list(given.hosts, given.host_count, "hosts")? {
            listen = listen.allow_host(text(host, "hosts")?);
        }
        Ok(listen)
    }
}

pub(super) unsafe fn listen(
    session: tickscope_session,
    options: *const tickscope_listen_options,
) -> Outcome<tickscope_server> {
    let listen = if options.is_null() {
        Listen::on(0)
    } else {
        // SAFETY: the options are valid, and the pointers in them are null or valid.
        unsafe { listen_from(sized(options, "options")?)? }
    };
    let server = with_session(session, |session| session.listen(listen))?;
    let url = c_string(server.url());
    Ok(tickscope_server { id: SERVERS.add((server, url)) })
}

pub(super) fn url(server: tickscope_server) -> Outcome<*const c_char> {
    Ok(SERVERS.get(server.id)?.1.as_ptr())
}

pub(super) unsafe fn respond(
    session: tickscope_session,
    method: *const c_char,
    target: *const c_char,
    visit: tickscope_visit_response,
    data: *mut c_void,
) -> Outcome {
    let visit = required(visit, "visit")?;
    // SAFETY: the pointers are null or valid.
    let (method, target) = unsafe { (text(method, "method")?, text(target, "target")?) };
    // The session's lock is released first, so that a long request does not hold up stopping the session.
    let response = with_session(session, Session::routes)?.respond(&method, &target);
    let headers = CLabels::new(response.headers());
    let shown = tickscope_response {
        size: size_of::<tickscope_response>(),
        status: response.status().into(),
        headers: headers.list.as_ptr(),
        header_count: headers.list.len(),
        body: response.body().as_ptr(),
        body_length: response.body().len(),
    };
    // SAFETY: the caller gave `visit` to be called with `data`, and the response outlives the call.
    unsafe { visit(data, &shown) };
    Ok(())
}

pub(super) unsafe fn allow_source(
    session: tickscope_session,
    folder: *const c_char,
    suffix: *const c_char,
) -> Outcome {
    let routes = with_session(session, Session::routes)?;
    // SAFETY: the pointers are null or valid.
    unsafe {
        if !folder.is_null() {
            routes.allow_source_dir(path(folder)?);
        }
        if !suffix.is_null() {
            routes.allow_source_suffix(optional_text(suffix));
        }
    }
    Ok(())
}
