//! A connection carries one request and its answer, within bounds of size and time.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::message::{Request, Response};
use super::shared::Shared;
use super::table::{MAX_CONNECTIONS, Phase};
use crate::threads::{OwnWork, repeat};

const MAX_HEAD_BYTES: usize = 16 << 10;
const MAX_HEADERS: usize = 100;
const TIME_TO_ASK: Duration = Duration::from_secs(5);
const TIME_IN_QUEUE: Duration = Duration::from_secs(60);
/// An answer gets this long, and a second more for each so many bytes.
const TIME_TO_ANSWER: Duration = Duration::from_secs(20);
const SLOWEST_BYTES_PER_SECOND: usize = 256 << 10;
/// An answer is written in pieces of this size, each of which shows that the client is reading.
const PIECE_BYTES: usize = 64 << 10;
const TIME_TO_CLOSE: Duration = Duration::from_millis(500);

/// A connection is in the table for as long as it lives, unless it has had to give way.
struct Connection {
    number: u64,
    stream: Arc<TcpStream>,
    shared: Arc<Shared>,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.shared.state.change(|state| state.connections.close(self.number));
    }
}

fn busy(why: String) -> Response {
    Response::error(503, "busy", why).with("Retry-After", "1")
}

/// Gives a new connection a thread, or refuses it if the table is full.
pub fn admit(stream: TcpStream, shared: &Arc<Shared>, own_work: OwnWork) {
    let stream = Arc::new(stream);
    let number = shared.state.change(|state| state.connections.admit(&stream));
    // No connection in the table has the number zero.
    let connection = Connection { number: number.unwrap_or(0), stream, shared: Arc::clone(shared) };
    if number.is_none() {
        // This thread must not wait. The answer is far smaller than a new socket's buffer.
        let refusal = busy(format!("{MAX_CONNECTIONS} requests are being answered; try again"));
        let _ = connection.stream.set_nonblocking(true).and_then(|()| connection.send(&refusal, true));
        let _ = (&*connection.stream).read(&mut [0; 4096]);
        return;
    }
    // The connection is taken out, so that it is served once even if that panics.
    let mut connection = Some(connection);
    let _ = repeat("tickscope-http", own_work, move || {
        let Some(connection) = connection.take() else { return false };
        connection.serve();
        true
    });
}

fn left_until(deadline: Instant) -> io::Result<Option<Duration>> {
    let left = deadline.saturating_duration_since(Instant::now());
    if left.is_zero() { Err(io::ErrorKind::TimedOut.into()) } else { Ok(Some(left)) }
}

impl Connection {
    fn serve(&self) {
        let (response, with_body) = match self.read_request() {
            Ok(request) => {
                let with_body = request.method != "HEAD";
                (self.answer(request), with_body)
            }
            Err(refusal) => (refusal, true),
        };
        if let Some(response) = response {
            let _ = self.send(&response, with_body);
        }
        self.set_phase(Phase::Idle);
        // Closing with input unread would reset the connection, and could cut the answer short.
        let deadline = Instant::now() + TIME_TO_CLOSE;
        let _ = self.stream.shutdown(Shutdown::Write);
        while self.receive(&mut [0; 4096], deadline).is_ok_and(|count| count > 0) {}
    }

    fn set_phase(&self, phase: Phase) -> Option<Phase> {
        self.shared.state.change(|state| state.connections.set_phase(self.number, phase))
    }

    /// Returns `None` if the connection has had to give way.
    fn answer(&self, request: Request) -> Option<Response> {
        // A scraper's answers are small and mostly waiting, so they do not queue.
        if request.is_for_pprof() {
            self.set_phase(Phase::Working)?;
            return Some(self.shared.answer(&request, &|| self.is_wanted()));
        }
        self.set_phase(Phase::Queued(request))?;
        loop {
            self.shared.state.wait_for(TIME_IN_QUEUE, |state| {
                matches!(state.connections.phase(self.number), None | Some(Phase::Answered(_)))
            });
            // Leave the queue, unless the worker is at this request. The outcome is the previous phase.
            let outcome = self.shared.state.change(|state| match state.connections.phase(self.number)? {
                Phase::Working => Some(Phase::Working),
                Phase::Answered(response) => {
                    state.connections.set_phase(self.number, Phase::Sending(response.body.len()))
                }
                _ => state.connections.set_phase(self.number, Phase::Sending(0)),
            });
            match outcome? {
                Phase::Working => {}
                Phase::Answered(response) => return Some(response),
                _ => return Some(busy("other requests kept the server for too long; try again".into())),
            }
        }
    }

    fn receive(&self, buffer: &mut [u8], deadline: Instant) -> io::Result<usize> {
        loop {
            self.stream.set_read_timeout(left_until(deadline)?)?;
            match (&*self.stream).read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                outcome => return outcome,
            }
        }
    }

    /// The error is what to answer, if anything. No route reads a body.
    fn read_request(&self) -> Result<Request, Option<Response>> {
        let too_large = || {
            let advice = "the request's head is too large; shorten its address or headers";
            Some(Response::error(431, "too-large", advice))
        };
        let deadline = Instant::now() + TIME_TO_ASK;
        let mut head = vec![0; MAX_HEAD_BYTES];
        let mut filled = 0;
        while filled < head.len() {
            filled += match self.receive(&mut head[filled..], deadline) {
                Ok(0) => return Err(None),
                Ok(count) => count,
                Err(_) if filled == 0 => return Err(None),
                Err(_) => {
                    return Err(Some(Response::error(
                        408,
                        "too-slow",
                        "the request took too long to arrive",
                    )));
                }
            };
            let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
            let mut parsed = httparse::Request::new(&mut headers);
            match parsed.parse(&head[..filled]) {
                Ok(httparse::Status::Partial) => continue,
                Ok(httparse::Status::Complete(_)) => {}
                Err(httparse::Error::TooManyHeaders) => return Err(too_large()),
                Err(_) => {
                    let advice = "this is not HTTP/1.1; use http://, and not https://";
                    return Err(Some(Response::error(400, "bad-request", advice)));
                }
            }
            let mut request =
                Request::new(parsed.method.unwrap_or_default(), parsed.path.unwrap_or_default());
            let header = |name: &str| {
                let header = parsed.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?;
                Some(str::from_utf8(header.value).unwrap_or_default())
            };
            // Alloy was once called Grafana Agent.
            request.is_from_alloy = header("user-agent")
                .is_some_and(|agent| agent.starts_with("Alloy/") || agent.starts_with("GrafanaAgent/"));
            return match self.shared.guard.intercept(&request, header) {
                Some(answer) => Err(Some(answer)),
                None => Ok(request),
            };
        }
        Err(too_large())
    }

    /// Returns false once the client has gone or the server is stopping.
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
        let status = response.status;
        let length = response.body.len();
        let head = format!(
            "HTTP/1.1 {status} {reason}\r\n{headers}Content-Length: {length}\r\nConnection: close\r\n\r\n"
        );
        let deadline =
            Instant::now() + TIME_TO_ANSWER + Duration::from_secs((length / SLOWEST_BYTES_PER_SECOND) as u64);
        self.stream.set_nodelay(true)?;
        for mut rest in [head.as_bytes(), if with_body { &response.body } else { &[] }] {
            while !rest.is_empty() {
                self.stream.set_write_timeout(left_until(deadline)?)?;
                self.set_phase(Phase::Sending(length));
                match (&*self.stream).write(&rest[..rest.len().min(PIECE_BYTES)]) {
                    Ok(count) => rest = &rest[count..],
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }
}
