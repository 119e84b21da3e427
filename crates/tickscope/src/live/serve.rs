//! Serves a session's viewer and other routes, from a server of ours or from the host program's own.

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use tickscope_live::http::{self, Access, Bound, Request, Token};
use tickscope_live::routes;
use tickscope_probe::heap::NoSampling;
use tickscope_recorder::lock;

use crate::error::{Error, Result};
use crate::session::Session;

/// Where a [`Server`] listens, and whom it answers.
#[derive(Clone)]
#[must_use]
pub struct Listen {
    address: String,
    access: Access,
}

impl Listen {
    /// Listens on `HOST:PORT`, or on loopback if given a port alone. Port 0 picks a free port. By default, clients need
    /// a random token.
    pub fn on(address: impl ToString) -> Self {
        Self { address: address.to_string(), access: Access::default() }
    }

    fn with_token(self, token: Token) -> Self {
        Self { access: Access { token, ..self.access }, ..self }
    }

    /// Sets the token that clients need.
    pub fn token(self, token: impl Into<String>) -> Self {
        self.with_token(Token::Given(token.into()))
    }

    /// Reads the token that clients need from a file.
    pub fn token_file(self, path: impl Into<PathBuf>) -> Self {
        self.with_token(Token::InFile(path.into()))
    }

    /// Answers every user of the machine, with no token. Listening then fails unless the address is loopback.
    pub fn no_token(self) -> Self {
        self.with_token(Token::Off)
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
    /// Returns the viewer's URL. The URL includes the token if the token is a random one.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Returns the address that the server listens on.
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
    /// The call blocks while the profile is made, and for `/debug/pprof/profile` during the seconds that were asked
    /// for. Any number of threads can call this at once.
    pub fn respond(&self, method: &str, target: &str) -> Response {
        let _no_sampling = NoSampling::begin();
        Response(self.0.respond_for_host(&Request::new(method, target)))
    }

    /// Lets the viewer show source files that are in this folder. By default it shows none.
    pub fn allow_source_dir(&self, folder: impl Into<PathBuf>) {
        lock(&self.0.sources).folders.push(folder.into());
    }

    /// Lets the viewer show source files with this suffix, such as `tiny`, besides the files of well-known languages.
    pub fn allow_source_suffix(&self, suffix: impl Into<String>) {
        lock(&self.0.sources).suffixes.push(suffix.into());
    }
}

/// The answer that [`Routes`] give to a request.
#[derive(Clone)]
pub struct Response(http::Response);

impl Response {
    /// Returns the HTTP status code.
    pub fn status(&self) -> u16 {
        self.0.status
    }

    /// Returns the names and values of the headers. `Content-Length` is not among them.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.headers.iter().map(|(name, value)| (*name, &**value))
    }

    /// Returns the body.
    pub fn body(&self) -> &[u8] {
        &self.0.body
    }

    /// Takes the body, without copying it.
    pub fn into_body(self) -> Vec<u8> {
        self.0.body
    }
}

impl Session {
    /// Returns the routes, which show what the session keeps. For a session that is always on, set a
    /// [window](crate::Options::window).
    pub fn routes(&self) -> Result<Routes> {
        let program = self.live.program(self.id())?;
        let _no_sampling = NoSampling::begin();
        let routes = self.live.routes.get_or_init(|| Arc::new(routes::Routes::new(Arc::clone(program))));
        Ok(Routes(Arc::clone(routes)))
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
        let refused = |error| Error::cannot(format_args!("listen on {address}"), &error);
        let bound = Bound::new(&address, &access).map_err(refused)?;
        let own_work = self.live.program(self.id())?.own_work;
        let url = bound.url();
        let routes = self.routes()?;
        let server = bound
            .serve(own_work, move |request, is_wanted| routes.0.respond(request, is_wanted))
            .map_err(refused)?;
        Ok(Server { server, url })
    }
}

// These are written out so that none of them shows a token.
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
