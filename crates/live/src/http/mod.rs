//! A small HTTP server. The ready-made ones bound neither a request's size nor its time, or need a runtime.

mod connection;
mod guard;
mod message;
mod roll;

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use tickscope_os::Unforked;

use self::guard::Guard;
pub use self::guard::{Access, Token};
pub use self::message::{Request, Response};
use self::roll::{Phase, Roll};
use crate::threads::{Latch, OwnWork, repeat};

/// How long a server that is stopped lets answers that are under way finish.
const GRACE: Duration = Duration::from_secs(5);

/// It is told how to ask whether the answer is still wanted.
type Handler = dyn Fn(&Request, &dyn Fn() -> bool) -> Response + Send + Sync;

/// Listening, but not yet answering.
pub struct Bound {
    listener: TcpListener,
    address: SocketAddr,
    guard: Guard,
}

#[derive(Default)]
struct State {
    is_stopping: bool,
    is_listening: bool,
    roll: Roll,
}

struct Shared {
    guard: Guard,
    handler: Box<Handler>,
    state: Latch<State>,
}

impl Shared {
    fn answer(&self, request: &Request, is_wanted: &dyn Fn() -> bool) -> Response {
        let answer = catch_unwind(AssertUnwindSafe(|| (self.handler)(request, is_wanted)));
        answer.unwrap_or_else(|_| Response::error(500, "internal", "Tickscope has a fault; please report it"))
    }

    /// Makes the next large answer. They all come from one thread, because `malloc` keeps freed memory for each thread.
    /// Returns false once there will be no more.
    fn work(&self) -> bool {
        self.state.wait_for(Duration::from_secs(3600), |state| state.is_stopping || state.roll.has_queue());
        let Some((number, request)) = self.state.change(|state| state.roll.take_request()) else {
            let has_ended = self.state.change(|state| state.is_stopping && !state.roll.has_queue());
            self.state.wait_for(Duration::from_millis(100), |state| state.roll.has_room_for_an_answer());
            return !has_ended;
        };
        let response = self.answer(&request, &|| true);
        self.state.change(|state| state.roll.set_phase(number, Phase::Answered(response)));
        true
    }
}

/// It stops when it is dropped.
pub struct Server {
    address: SocketAddr,
    shared: Arc<Shared>,
    pid: u32,
}

/// A port alone is on loopback.
fn resolve(address: &str) -> io::Result<SocketAddr> {
    if let Ok(port) = address.trim_start_matches(':').parse() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let found = address.to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    found.ok_or_else(|| invalid("it is no address; give a port, or one such as 127.0.0.1:6060"))
}

fn invalid(message: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, message.into())
}

/// Where a client on this machine reaches it.
fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            IpAddr::from(Ipv4Addr::LOCALHOST)
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    address
}

impl Bound {
    /// A mistake in the arguments has the kind `InvalidInput`.
    pub fn new(address: &str, access: &Access) -> io::Result<Self> {
        let address = resolve(address)?;
        let guard = Guard::new(access, address.ip())?;
        let listener = TcpListener::bind(address).map_err(|error| match error.kind() {
            io::ErrorKind::AddrInUse => {
                io::Error::new(error.kind(), "the port is in use; choose another, or 0 for any")
            }
            io::ErrorKind::AddrNotAvailable => {
                invalid("this machine does not have that address; choose one that it has")
            }
            io::ErrorKind::PermissionDenied => {
                io::Error::new(error.kind(), "that is not allowed; choose a port above 1023")
            }
            _ => error,
        })?;
        Ok(Self { address: listener.local_addr()?, listener, guard })
    }

    /// With the token only if we made it up: a given one must stay out of logs.
    pub fn url(&self) -> String {
        format!("http://{}/{}", reachable(self.address), self.guard.query())
    }

    /// What to add to [`Self::url`], which names loopback even then.
    pub fn further_reach(&self) -> Option<String> {
        let port = self.address.port();
        self.address
            .ip()
            .is_unspecified()
            .then(|| format!("other machines can reach port {port} too, with no TLS"))
    }

    /// An address that works once, for a browser's command line, which other users can read.
    pub fn ticket_url(&mut self) -> io::Result<String> {
        Ok(format!("http://{}/?ticket={}", reachable(self.address), self.guard.issue_ticket()?))
    }

    pub fn serve(
        self,
        own: OwnWork,
        handler: impl Fn(&Request, &dyn Fn() -> bool) -> Response + Send + Sync + 'static,
    ) -> io::Result<Server> {
        let shared =
            Arc::new(Shared { guard: self.guard, handler: Box::new(handler), state: Latch::default() });
        shared.state.change(|state| state.is_listening = true);
        let worker = Arc::clone(&shared);
        repeat("tickscope-http", own, move || worker.work())?;
        let (ours, unforked) = (Arc::clone(&shared), Unforked::new(&self.listener));
        let mut listener = Some((self.listener, unforked));
        repeat("tickscope-http", own, move || {
            let accepted = listener.as_ref().map(|(listener, _)| listener.accept());
            if ours.state.change(|state| state.is_stopping) {
                listener = None;
                ours.state.change(|state| state.is_listening = false);
                return false;
            }
            match accepted {
                Some(Ok((stream, _))) => connection::admit(stream, &ours, own),
                // Descriptors may have run out.
                _ => _ = ours.state.wait_for(Duration::from_millis(100), |state| state.is_stopping),
            }
            true
        })
        .inspect_err(|_| shared.state.change(|state| state.is_stopping = true))?;
        Ok(Server { address: self.address, shared, pid: std::process::id() })
    }
}

impl Server {
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if self.pid == std::process::id() {
            self.shared.state.change(|state| state.is_stopping = true);
            // This ends the wait for a client.
            let is_woken = TcpStream::connect_timeout(&reachable(self.address), GRACE).is_ok();
            self.shared
                .state
                .wait_for(GRACE, |state| state.roll.is_idle() && !(is_woken && state.is_listening));
        }
    }
}
