//! Asking one debuginfod server for a file. A request has a thread of its own, so that whoever waits for it can give up at
//! any point, even while a name is being looked up.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use tickscope_live::agent::{agent_config, system_certificates};
use tickscope_text::hex;
use ureq::Agent;
use ureq::http::{HeaderName, HeaderValue, StatusCode, Uri};

const CHUNK_BYTES: usize = 128 << 10;
const CHUNKS_IN_FLIGHT: usize = 16;

/// What a request yields: `Found`, any number of `Bytes` and `End`, unless `NotFound` or `Failed` ends it sooner.
pub enum Reply {
    Found { length: Option<u64> },
    Bytes(Vec<u8>),
    End,
    NotFound,
    Failed(io::Error),
}

#[derive(Clone)]
pub struct Server {
    pub url: String,
    /// The URL without any credentials, for messages.
    pub name: String,
    /// `None` for a `file://` URL.
    agent: Option<Agent>,
    headers: Vec<(HeaderName, HeaderValue)>,
}

/// A file's length, if that is known, and its contents.
type Opened = (Option<u64>, Box<dyn Read>);

impl Server {
    /// `None` if the URL is not valid.
    pub fn new(url: &str, headers: &[(HeaderName, HeaderValue)]) -> Option<Self> {
        if url.starts_with("file://") {
            return Some(Self { url: url.into(), name: url.into(), agent: None, headers: Vec::new() });
        }
        let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        let uri: Uri = url.parse().ok()?;
        let scheme = uri.scheme_str().filter(|scheme| ["http", "https"].contains(scheme))?;
        let name = format!("{scheme}://{}", uri.authority()?.as_str().rsplit('@').next()?);
        // Even a server without TLS can redirect to one with it.
        let agent = agent_config(uri.host()?, &system_certificates()).build().into();
        Some(Self { url, name, agent: Some(agent), headers: headers.into() })
    }

    /// Dropping the receiver ends the request, as soon as the server sends more.
    pub fn request(&self, build_id: &[u8]) -> io::Result<Receiver<Reply>> {
        let (replies, receiver) = sync_channel(CHUNKS_IN_FLIGHT);
        let (server, url) = (self.clone(), format!("{}/buildid/{}/debuginfo", self.url, hex(build_id)));
        std::thread::Builder::new().name("debuginfod".into()).spawn(move || {
            let last = server.relay(&url, &replies).unwrap_or_else(Reply::Failed);
            let _ = replies.send(last);
        })?;
        Ok(receiver)
    }

    /// Sends every reply but the last, which it returns.
    fn relay(&self, url: &str, replies: &SyncSender<Reply>) -> io::Result<Reply> {
        let Some((length, mut contents)) = self.open(url)? else { return Ok(Reply::NotFound) };
        let mut reply = Reply::Found { length };
        let mut chunk = vec![0; CHUNK_BYTES];
        while replies.send(reply).is_ok() {
            reply = match contents.read(&mut chunk) {
                Ok(0) => break,
                Ok(count) => Reply::Bytes(chunk[..count].into()),
                Err(error) if error.kind() == ErrorKind::Interrupted => Reply::Bytes(Vec::new()),
                Err(error) => return Err(error),
            };
        }
        Ok(Reply::End)
    }

    fn open(&self, url: &str) -> io::Result<Option<Opened>> {
        let Some(agent) = &self.agent else {
            return match File::open(url.trim_start_matches("file://")) {
                Ok(file) => Ok(Some((Some(file.metadata()?.len()), Box::new(file)))),
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
                Err(error) => Err(error),
            };
        };
        let mut request = agent.get(url);
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        let response = request.call().map_err(ureq::Error::into_io)?;
        match response.status() {
            StatusCode::OK => {
                Ok(Some((response.body().content_length(), Box::new(response.into_body().into_reader()))))
            }
            StatusCode::NOT_FOUND => Ok(None),
            status => Err(io::Error::other(format!("it answered {status}"))),
        }
    }
}
