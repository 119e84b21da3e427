//! One request and its answer, within bounds of size and time.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{MAX_CONNECTIONS, Request, Response, Shared};
use crate::threads::{OwnWork, repeat};

const MAX_HEAD_BYTES: usize = 16 << 10;
const MAX_HEADERS: usize = 100;
const TIME_TO_ASK: Duration = Duration::from_secs(5);
/// An answer gets this long, and a second more for each so many bytes.
const TIME_TO_ANSWER: Duration = Duration::from_secs(20);
const SLOWEST_BYTES_PER_SECOND: usize = 256 << 10;
const TIME_TO_CLOSE: Duration = Duration::from_millis(500);

/// Counts as a connection for as long as it lives.
struct Connection {
    stream: TcpStream,
    shared: Arc<Shared>,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.shared.state.change(|state| state.connections -= 1);
    }
}

pub(super) fn admit(stream: TcpStream, shared: &Arc<Shared>, own: OwnWork) {
    let count = shared.state.change(|state| {
        state.connections += 1;
        state.connections
    });
    let connection = Connection { stream, shared: Arc::clone(shared) };
    if count > MAX_CONNECTIONS {
        // This thread must not wait. The answer is far smaller than a new socket's buffer.
        let busy = Response::error(503, "busy", format!("{MAX_CONNECTIONS} connections are open; try again"))
            .with("Retry-After", "1");
        let _ = connection.stream.set_nonblocking(true).and_then(|()| connection.send(&busy, true));
        let _ = (&connection.stream).read(&mut [0; 4096]);
        return;
    }
    let mut connection = Some(connection);
    let _ = repeat("tickscope-http", own, move || {
        connection.take().map(|connection| connection.attend()).is_some()
    });
}

fn left_until(deadline: Instant) -> io::Result<Option<Duration>> {
    let left = deadline.saturating_duration_since(Instant::now());
    if left.is_zero() { Err(io::ErrorKind::TimedOut.into()) } else { Ok(Some(left)) }
}

impl Connection {
    fn attend(&self) {
        let asked = self.read_request();
        self.shared.state.change(|state| state.answering += 1);
        let _ = match asked {
            Ok(request) => {
                let answer =
                    catch_unwind(AssertUnwindSafe(|| (self.shared.handler)(&request, &|| self.is_wanted())));
                let fault = |_| Response::error(500, "internal", "Tickscope has a fault; please report it");
                self.send(&answer.unwrap_or_else(fault), request.method != "HEAD")
            }
            Err(Some(refusal)) => self.send(&refusal, true),
            Err(None) => Ok(()),
        };
        self.shared.state.change(|state| state.answering -= 1);
        // Closing with input unread would reset the connection, and could cut the answer short.
        let (deadline, _) = (Instant::now() + TIME_TO_CLOSE, self.stream.shutdown(Shutdown::Write));
        while self.receive(&mut [0; 4096], deadline).is_ok_and(|count| count > 0) {}
    }

    fn receive(&self, buffer: &mut [u8], deadline: Instant) -> io::Result<usize> {
        loop {
            self.stream.set_read_timeout(left_until(deadline)?)?;
            match (&self.stream).read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                outcome => return outcome,
            }
        }
    }

    /// The error is what to answer, if anything. No route reads a body.
    fn read_request(&self) -> Result<Request, Option<Response>> {
        let (mut head, mut filled, deadline) = (vec![0; MAX_HEAD_BYTES], 0, Instant::now() + TIME_TO_ASK);
        let too_large = || {
            Response::error(
                431,
                "too-large",
                "the request's head is too large; shorten its address or headers",
            )
        };
        while filled < head.len() {
            filled += match self.receive(&mut head[filled..], deadline) {
                Ok(0) => return Err(None),
                Ok(count) => count,
                Err(_) => {
                    return Err((filled > 0)
                        .then(|| Response::error(408, "too-slow", "the request took too long to arrive")));
                }
            };
            let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
            let mut parsed = httparse::Request::new(&mut headers);
            match parsed.parse(&head[..filled]) {
                Ok(httparse::Status::Partial) => continue,
                Ok(httparse::Status::Complete(_)) => {}
                Err(httparse::Error::TooManyHeaders) => return Err(Some(too_large())),
                Err(_) => {
                    return Err(Some(Response::error(
                        400,
                        "bad-request",
                        "this is not HTTP/1.1; use http://, and not https://",
                    )));
                }
            }
            let request = Request::new(parsed.method.unwrap_or_default(), parsed.path.unwrap_or_default());
            let header = |name: &str| {
                let header = parsed.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?;
                Some(str::from_utf8(header.value).unwrap_or_default())
            };
            return self
                .shared
                .guard
                .intercept(&request, header)
                .map_or(Ok(request), |answer| Err(Some(answer)));
        }
        Err(Some(too_large()))
    }

    /// False once the client has gone or the server is stopping.
    fn is_wanted(&self) -> bool {
        let peeked = self.stream.set_nonblocking(true).and_then(|()| self.stream.peek(&mut [0]));
        let is_there =
            peeked.map_or_else(|error| error.kind() == io::ErrorKind::WouldBlock, |count| count > 0);
        self.stream.set_nonblocking(false).is_ok()
            && is_there
            && !self.shared.state.change(|state| state.is_stopping)
    }

    fn send(&self, response: &Response, with_body: bool) -> io::Result<()> {
        let reason = match response.status {
            200 => "OK",
            303 => "See Other",
            400..500 => "Refused",
            _ => "Failed",
        };
        let headers =
            String::from_iter(response.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
        let (status, length) = (response.status, response.body.len());
        let head = format!(
            "HTTP/1.1 {status} {reason}\r\n{headers}Content-Length: {length}\r\nConnection: close\r\n\r\n"
        );
        let deadline =
            Instant::now() + TIME_TO_ANSWER + Duration::from_secs((length / SLOWEST_BYTES_PER_SECOND) as u64);
        self.stream.set_nodelay(true)?;
        for mut rest in [head.as_bytes(), if with_body { &response.body } else { &[] }] {
            while !rest.is_empty() {
                self.stream.set_write_timeout(left_until(deadline)?)?;
                match (&self.stream).write(rest) {
                    Ok(count) => rest = &rest[count..],
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }
}
