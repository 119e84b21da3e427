//! Getting a debug file from the cache, or else from the first server that has it, within the limits.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use tickscope_recorder::lock;
use tickscope_symbols::DebugServer;
use tickscope_text::{reason, size};

use super::cache::{Cache, Cached, Draft};
use super::server::{Reply, Server};
use super::settings::{Settings, TIME_FOR_ALL_FILES};

const POLL: Duration = Duration::from_millis(50);
/// A linker can be given an id of any length, and this one becomes a file's name.
const MAX_BUILD_ID_BYTES: usize = 64;
const MAX_PROBLEMS: usize = 8;

pub struct Client {
    settings: Settings,
    cache: Cache,
    /// It is held for all of a download, so that two threads never fetch one file. It is `None` until the first.
    session: Mutex<Option<Session>>,
    pub status: Mutex<Status>,
}

/// What the downloading thread shares with the one that shows progress.
#[derive(Default)]
pub struct Status {
    pub download: Option<Download>,
    /// What the user has yet to be told.
    pub problems: Vec<String>,
    pub is_cancelled: bool,
}

#[derive(Clone)]
pub struct Download {
    pub module: String,
    pub server: String,
    pub began: Instant,
    pub received: u64,
    pub length: Option<u64>,
}

struct Session {
    /// Those that have not failed. One that has would cost the same wait for every file.
    servers: Vec<Server>,
    /// Whether every server that is named is still among them. Only then is a miss worth noting for other clients.
    has_every_server: bool,
    time_spent: Duration,
}

/// Why a server gave no file. Each text is for the user.
enum Setback {
    NotFound,
    /// The server may do better with other files.
    OfFile(String),
    OfServer(String),
    /// No other server would do better.
    OfAll(String),
}

impl Client {
    pub fn new(settings: Settings, cache: Cache) -> Self {
        Self { settings, cache, session: Mutex::new(None), status: Mutex::default() }
    }

    fn note(&self, problem: String) {
        let problems = &mut lock(&self.status).problems;
        if problems.len() < MAX_PROBLEMS {
            problems.push(problem);
        }
    }

    fn begin_session(&self) -> Session {
        // A cache that cannot be written is told of when a file has to go into it.
        let _ = self.cache.clean();
        let Settings { urls, headers, has_signed_urls, .. } = &self.settings;
        let servers = Vec::from_iter(urls.iter().filter_map(|url| Server::new(url, headers)));
        if servers.len() < urls.len() {
            self.note("DEBUGINFOD_URLS has a word that is no URL; give URLs with spaces between them".into());
        }
        if *has_signed_urls {
            self.note("the debuginfod servers after ima:enforcing are not asked, because Tickscope checks no signatures".into());
        }
        Session {
            has_every_server: servers.len() == urls.len() && !has_signed_urls,
            servers,
            time_spent: Duration::ZERO,
        }
    }

    fn ask_servers(&self, session: &mut Session, build_id: &[u8], module: &str) -> Option<PathBuf> {
        let mut is_miss = session.has_every_server;
        for server in session.servers.clone() {
            let began = Instant::now();
            let download = Download {
                module: module.into(),
                server: server.name.clone(),
                began,
                received: 0,
                length: None,
            };
            let outcome = self.download(&server, build_id, download, session.time_spent);
            session.time_spent += began.elapsed();
            lock(&self.status).download = None;
            let why = match outcome {
                Ok(path) => return Some(path),
                Err(Setback::NotFound) => continue,
                Err(Setback::OfFile(why)) => why,
                Err(Setback::OfServer(why)) => {
                    session.servers.retain(|other| other.url != server.url);
                    session.has_every_server = false;
                    format!("{why}. It was not asked again")
                }
                Err(Setback::OfAll(why)) => {
                    lock(&self.status).is_cancelled = true;
                    self.note(format!("stopped downloading debug files at that of {module}: {why}"));
                    return None;
                }
            };
            is_miss = false;
            self.note(format!("no debug file of {module} from {}: {why}", server.name));
        }
        if is_miss {
            let _ = self.cache.note_miss(build_id);
        }
        None
    }

    /// `time_spent` is that of the downloads before this one.
    fn download(
        &self,
        server: &Server,
        build_id: &[u8],
        mut download: Download,
        time_spent: Duration,
    ) -> Result<PathBuf, Setback> {
        let replies = server.request(build_id).map_err(|error| Setback::OfAll(reason(&error)))?;
        let unwritable = |error: io::Error| {
            let folder = self.cache.folder.display();
            Setback::OfAll(format!("cannot write to {folder}: {}; set DEBUGINFOD_CACHE_PATH", reason(&error)))
        };
        let mut draft: Option<Draft> = None;
        loop {
            lock(&self.status).download = Some(download.clone());
            match (self.next_reply(&replies, download.began, time_spent)?, &mut draft) {
                (Reply::NotFound, _) => return Err(Setback::NotFound),
                (Reply::Failed(error), _) => return Err(Setback::OfServer(reason(&error))),
                (Reply::Found { length }, _) => {
                    download.length = length;
                    draft = Some(self.cache.begin(build_id).map_err(unwritable)?);
                }
                (Reply::Bytes(bytes), Some(draft)) => {
                    download.received += bytes.len() as u64;
                    draft.file.write_all(&bytes).map_err(unwritable)?;
                }
                _ => break,
            }
            if download.received.max(download.length.unwrap_or(0)) > self.settings.max_bytes {
                let limit = size(self.settings.max_bytes);
                return Err(Setback::OfFile(format!("it is larger than {limit}; raise DEBUGINFOD_MAXSIZE")));
            }
        }
        match draft.filter(|draft| draft.has_build_id(build_id)) {
            Some(draft) => draft.keep().map_err(unwritable),
            None => Err(Setback::OfFile("what came is damaged, or has another build id".into())),
        }
    }

    fn next_reply(
        &self,
        replies: &Receiver<Reply>,
        began: Instant,
        time_spent: Duration,
    ) -> Result<Reply, Setback> {
        let Settings { silence, time_for_each_file, .. } = self.settings;
        let silent_since = Instant::now();
        loop {
            if lock(&self.status).is_cancelled {
                return Err(Setback::OfAll("interrupted".into()));
            }
            if let Some(limit) = time_for_each_file.filter(|&limit| began.elapsed() > limit) {
                return Err(Setback::OfFile(format!(
                    "it took over {} s; raise DEBUGINFOD_MAXTIME",
                    limit.as_secs()
                )));
            }
            if time_for_each_file.is_none() && time_spent + began.elapsed() > TIME_FOR_ALL_FILES {
                let limit = TIME_FOR_ALL_FILES.as_secs();
                return Err(Setback::OfAll(format!(
                    "they took {limit} s; set DEBUGINFOD_MAXTIME to the seconds that each may take"
                )));
            }
            match replies.recv_timeout(POLL) {
                Ok(reply) => return Ok(reply),
                Err(RecvTimeoutError::Timeout) if silent_since.elapsed() <= silence => {}
                Err(RecvTimeoutError::Timeout) => {
                    let limit = silence.as_secs();
                    return Err(Setback::OfServer(format!(
                        "it sent nothing for {limit} s; check it, or raise DEBUGINFOD_TIMEOUT"
                    )));
                }
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Setback::OfServer("the request broke off".into()));
                }
            }
        }
    }
}

impl DebugServer for Client {
    fn fetch(&self, build_id: &[u8], name: &str) -> Option<PathBuf> {
        if !(1..=MAX_BUILD_ID_BYTES).contains(&build_id.len()) {
            return None;
        }
        let mut session = lock(&self.session);
        match self.cache.look_up(build_id) {
            Cached::File(path) => Some(path),
            Cached::Miss => None,
            Cached::Nothing if lock(&self.status).is_cancelled => None,
            Cached::Nothing => {
                self.ask_servers(session.get_or_insert_with(|| self.begin_session()), build_id, name)
            }
        }
    }
}
