//! What is behind the functions for serving. Each is unsafe because its pointers have to be null or valid.

use std::ffi::{CString, c_char, c_void};

use library::{Listen, Server, Session};

use super::{
    TICKSCOPE_LISTEN_NO_TOKEN, tickscope_listen_options, tickscope_response, tickscope_server,
    tickscope_visit_response,
};
use crate::arguments::{c_string, list, optional_text, path, sized, text};
use crate::handles::Handles;
use crate::session::{tickscope_session, with_session};
use crate::status::{Outcome, invalid};
use crate::tags::tickscope_label;

pub(crate) static SERVERS: Handles<(Server, CString)> = Handles::new("server");

unsafe fn listen_from(given: &tickscope_listen_options) -> Outcome<Listen> {
    // SAFETY: passed on to the caller.
    unsafe {
        let listen =
            if given.address.is_null() { Listen::on(0) } else { Listen::on(optional_text(given.address)) };
        let listen = match (given.token.is_null(), given.token_file.is_null(), given.flags) {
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
        list(given.hosts, given.host_count, "hosts")?
            .iter()
            .try_fold(listen, |listen, &host| Ok(listen.allow_host(text(host, "hosts")?)))
    }
}

pub(super) unsafe fn listen(
    session: tickscope_session,
    options: *const tickscope_listen_options,
) -> Outcome<tickscope_server> {
    // SAFETY: passed on to the caller.
    let listen = unsafe {
        match options.is_null() {
            true => Listen::on(0),
            false => listen_from(sized(options, "options")?)?,
        }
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
    [method, target]: [*const c_char; 2],
    visit: tickscope_visit_response,
    data: *mut c_void,
) -> Outcome {
    let visit = visit.ok_or_else(|| invalid("`visit` is null; it is required"))?;
    // SAFETY: passed on to the caller.
    let (method, target) = unsafe { (text(method, "method")?, text(target, "target")?) };
    // The session's lock is let go first, so that a long request does not hold up its end.
    let response = with_session(session, Session::routes)?.respond(&method, &target);
    let texts = Vec::from_iter(response.headers().map(|(name, value)| [name, value].map(c_string)));
    let headers = Vec::from_iter(
        texts.iter().map(|[key, value]| tickscope_label { key: key.as_ptr(), value: value.as_ptr() }),
    );
    let shown = tickscope_response {
        size: size_of::<tickscope_response>(),
        status: response.status().into(),
        headers: headers.as_ptr(),
        header_count: headers.len(),
        body: response.body().as_ptr(),
        body_length: response.body().len(),
    };
    // SAFETY: the caller gave it for us to call, and all that it is shown outlives the call.
    unsafe { visit(data, &shown) };
    Ok(())
}

pub(super) unsafe fn allow_source(
    session: tickscope_session,
    folder: *const c_char,
    suffix: *const c_char,
) -> Outcome {
    let routes = with_session(session, Session::routes)?;
    // SAFETY: passed on to the caller.
    unsafe {
        path(folder).into_iter().for_each(|folder| routes.allow_source_dir(folder));
        text(suffix, "suffix").into_iter().for_each(|suffix| routes.allow_source_suffix(suffix));
    }
    Ok(())
}
