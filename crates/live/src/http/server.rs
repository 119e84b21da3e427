//! This module binds the server's address, starts its threads, and stops them.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use tickscope_os::CloseOnFork;

use super::connection;
use super::guard::{Access, Guard};
use super::message::{Request, Response};
use super::shared::Shared;
use crate::error::invalid;
use crate::threads::{Monitor, OwnWork, repeat};

/// How long a server that is stopped lets answers that are under way finish.
const GRACE: Duration = Duration::from_secs(5);

/// A server that is listening, but not yet answering.
pub struct Bound {
    listener: TcpListener,
    address: SocketAddr,
    guard: Guard,
}

/// A running server, which stops when it is dropped.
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

/// The address at which a client on this machine reaches a server that listens at `address`.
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

    /// The address to show the user. It has the token only if we generated that: a given one must stay out of logs.
    pub fn url(&self) -> String {
        format!("http://{}/{}", reachable(self.address), self.guard.query())
    }

    /// A warning for a server that listens on every interface, since [`Self::url`] names loopback even then.
    pub fn further_reach(&self) -> Option<String> {
        let port = self.address.port();
        let is_on_every_interface = self.address.ip().is_unspecified();
        is_on_every_interface.then(|| format!("other machines can reach port {port} too, with no TLS"))
    }

    /// An address that works once, for a browser's command line, which other users can read.
    pub fn ticket_url(&mut self) -> io::Result<String> {
        Ok(format!("http://{}/?ticket={}", reachable(self.address), self.guard.issue_ticket()?))
    }

    pub fn serve(
        self,
        own_work: OwnWork,
        handler: impl Fn(&Request, &dyn Fn() -> bool) -> Response + Send + Sync + 'static,
    ) -> io::Result<Server> {
        let shared =
            Arc::new(Shared { guard: self.guard, handler: Box::new(handler), state: Monitor::default() });
        shared.state.change(|state| state.is_listening = true);
        let worker = Arc::clone(&shared);
        repeat("tickscope-http", own_work, move || worker.work())?;
        let acceptor = Arc::clone(&shared);
        let unforked = CloseOnFork::new(&self.listener);
        // The port is closed before `is_listening` is cleared, so it is free when a `Server` has been dropped.
        let mut listener = Some((self.listener, unforked));
        let accept = move || {
            let accepted = listener.as_ref().map(|(listener, _)| listener.accept());
            if acceptor.state.change(|state| state.is_stopping) {
                listener = None;
                acceptor.state.change(|state| state.is_listening = false);
                return false;
            }
            match accepted {
                Some(Ok((stream, _))) => connection::admit(stream, &acceptor, own_work),
                // Descriptors may have run out.
                _ => _ = acceptor.state.wait_for(Duration::from_millis(100), |state| state.is_stopping),
            }
            true
        };
        if let Err(error) = repeat("tickscope-http", own_work, accept) {
            shared.state.change(|state| state.is_stopping = true);
            return Err(error);
        }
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
        // A forked child has none of the server's threads.
        if self.pid == std::process::id() {
            self.shared.state.change(|state| state.is_stopping = true);
            // This ends the wait for a client.
            let is_woken = TcpStream::connect_timeout(&reachable(self.address), GRACE).is_ok();
            self.shared
                .state
                .wait_for(GRACE, |state| state.connections.is_idle() && !(is_woken && state.is_listening));
        }
    }
}
