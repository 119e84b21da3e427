//! The viewer and the other routes, in a server of ours or of the host's.

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use tickscope_live::http::{self, Access, Bound, Request, Token};
use tickscope_live::{lock, routes};
use tickscope_probe::heap::Quiet;

use super::cannot;
use crate::{Result, Session};

/// Where a [`Server`] listens, and whom it answers.
#[derive(Clone)]
#[must_use]
pub struct Listen {
    address: String,
    access: Access,
}

impl Listen {
    /// `HOST:PORT`, or a port alone for loopback. Port 0 is any that is free. Clients need a random token.
    pub fn on(address: impl ToString) -> Self {
        Self { address: address.to_string(), access: Access::default() }
    }

    fn with(self, token: Token) -> Self {
        Self { access: Access { token, ..self.access }, ..self }
    }

    /// The token that clients need.
    pub fn token(self, token: impl Into<String>) -> Self {
        self.with(Token::Given(token.into()))
    }

    /// A file that holds the token.
    pub fn token_file(self, path: impl Into<PathBuf>) -> Self {
        self.with(Token::InFile(path.into()))
    }

    /// Answers every user of the machine. It is refused unless the address is loopback.
    pub fn no_token(self) -> Self {
        self.with(Token::Off)
    }

    /// Also answers to this host name. `localhost` and addresses always work.
    pub fn allow_host(mut self, name: impl Into<String>) -> Self {
        self.access.hosts.push(name.into());
        self
    }
}

/// Serves a session's [`Routes`] on threads of its own, until it is dropped.
#[must_use = "the server stops when it is dropped"]
pub struct Server {
    server: http::Server,
    url: String,
}

impl Server {
    /// The viewer's. It has the token if that is a random one.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.server.address()
    }
}

/// A session's routes, to mount in the host's own server. That server has to decide who may ask.
#[derive(Clone)]
pub struct Routes(Arc<routes::Routes>);

impl Routes {
    /// Answers a request. `target` is the path below where the routes are mounted, with its query.
    ///
    /// It blocks while the profile is made, and for `/debug/pprof/profile` during the seconds that were asked for.
    /// Any number of threads can call it at once.
    pub fn respond(&self, method: &str, target: &str) -> Response {
        let _quiet = Quiet::begin();
        Response(self.0.respond_for_host(&Request::new(method, target)))
    }

    /// Lets the viewer show source files that are in this folder. It shows none otherwise.
    pub fn allow_source_dir(&self, folder: impl Into<PathBuf>) {
        lock(&self.0.sources).folders.push(folder.into());
    }

    /// Lets it show those whose names end like this, as in `tiny`, beside those of well-known languages.
    pub fn allow_source_suffix(&self, suffix: impl Into<String>) {
        lock(&self.0.sources).suffixes.push(suffix.into());
    }
}

/// What [`Routes`] answer.
#[derive(Clone)]
pub struct Response(http::Response);

impl Response {
    /// The HTTP status.
    pub fn status(&self) -> u16 {
        self.0.status
    }

    /// Names and values, without the length.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.headers.iter().map(|(name, value)| (*name, &**value))
    }

    /// The body.
    pub fn body(&self) -> &[u8] {
        &self.0.body
    }

    /// The body, without a copy.
    pub fn into_body(self) -> Vec<u8> {
        self.0.body
    }
}

impl Session {
    /// The routes, which show what the session keeps. For a session that is always on, set a [window](crate::Options::window).
    pub fn routes(&self) -> Result<Routes> {
        let (program, _quiet) = (self.program()?, Quiet::begin());
        Ok(self
            .live
            .routes
            .get_or_init(|| Routes(Arc::new(routes::Routes::new(Arc::clone(program)))))
            .clone())
    }

    /// Serves the [routes](Self::routes) over HTTP.
    ///
    /// ```
    /// let session = tickscope::Options::new().window(100_000).start()?;
    /// let server = session.listen(tickscope::Listen::on(0))?;
    /// eprintln!("Profile: {}", server.url());
    /// # Ok::<(), tickscope::Error>(())
    /// ```
    pub fn listen(&self, Listen { address, access }: Listen) -> Result<Server> {
        let refused = |error| cannot(format_args!("listen on {address}"), &error);
        let (bound, own_work) = (Bound::new(&address, &access).map_err(refused)?, self.program()?.own_work);
        let (url, routes) = (bound.url(), self.routes()?);
        let server = bound
            .serve(own_work, move |request, is_wanted| routes.0.respond(request, is_wanted))
            .map_err(refused)?;
        Ok(Server { server, url })
    }
}

// None of these shows a token.
impl fmt::Debug for Listen {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Listen").field("address", &self.address).finish_non_exhaustive()
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Server").field("address", &self.address()).finish_non_exhaustive()
    }
}

impl fmt::Debug for Routes {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Routes").finish_non_exhaustive()
    }
}

impl fmt::Debug for Response {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Response").field("status", &self.status()).finish_non_exhaustive()
    }
}
