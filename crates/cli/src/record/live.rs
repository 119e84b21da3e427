//! Serving and pushing the program's profiles while it runs.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tickscope_collector::inside::record::RunningProcesses;
use tickscope_live::http::{Bound, Server};
use tickscope_live::push::{Client, Destination, Pusher};
use tickscope_live::routes::Routes;
use tickscope_live::{Host, Program, Status, secret};
use tickscope_probe::sys;
use tickscope_recorder::{Feed, Unsymbolized, lock};
use tickscope_symbols::SymbolReader;
use tickscope_text::{counted, say};

use crate::dump;
use crate::failure::Failure;
use crate::page::SourceArguments;
use crate::serving::{AccessArguments, cannot};
use crate::values::{key_and_value, seconds};

#[derive(clap::Args)]
pub struct LiveArguments {
    /// Serve the viewer, JSON routes and /debug/pprof while the program runs, at a port on loopback or at HOST:PORT
    #[arg(long, value_name = "ADDRESS", help_heading = "Server")]
    listen: Option<String>,
    #[command(flatten)]
    access: AccessArguments,
    #[command(flatten)]
    sources: SourceArguments,
    /// Send profiles to the Pyroscope server at this URL
    #[arg(long, value_name = "URL", help_heading = "Pyroscope")]
    push: Option<String>,
    /// The service's name there [default: the program's]
    #[arg(long, value_name = "NAME", requires = "push", help_heading = "Pyroscope")]
    push_service: Option<String>,
    /// A label for every profile; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value, requires = "push", help_heading = "Pyroscope")]
    push_label: Vec<(String, String)>,
    /// How long each profile covers [default: 10]
    #[arg(long, value_name = "SECONDS", value_parser = seconds, requires = "push", help_heading = "Pyroscope")]
    push_interval: Option<u64>,
    /// A file that holds USER:PASSWORD, or a bearer token
    #[arg(long, value_name = "FILE", requires = "push", help_heading = "Pyroscope")]
    push_credentials_file: Option<PathBuf>,
    /// A header to send, such as X-Scope-OrgID=TENANT; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = key_and_value, requires = "push", help_heading = "Pyroscope")]
    push_header: Vec<(String, String)>,
    /// Trust the certificates in this PEM file, in place of the system's
    #[arg(long, value_name = "FILE", requires = "push", help_heading = "Pyroscope")]
    push_ca_file: Option<PathBuf>,
    #[arg(skip)]
    pub watcher: Option<Rc<dyn Watcher>>,
}

/// Shows the profile while the program runs, as `top` does.
pub trait Watcher {
    fn start(&self, program: Arc<Program>);

    fn stop(&self);
}

/// The socket and the client, made before the program starts so that a mistake in the options stops it. No thread
/// has been started yet.
pub struct Prepared {
    bound: Option<Bound>,
    client: Option<Client>,
}

pub struct Live {
    has_ended: Arc<AtomicBool>,
    server: Option<Server>,
    pusher: Option<(Pusher, String)>,
    watcher: Option<Rc<dyn Watcher>>,
}

/// What the server and the pusher see of the run.
struct Collected {
    feed: Arc<Mutex<Feed>>,
    has_ended: Arc<AtomicBool>,
    running: Arc<Mutex<RunningProcesses>>,
}

impl Host for Collected {
    /// The collector is never more than a few hundredths of a second behind.
    fn catch_up(&self) -> Status {
        if self.has_ended.load(Relaxed) { Status::Ended } else { Status::Sampling }
    }

    fn recent(&self) -> Option<Unsymbolized> {
        lock(&self.feed).recent(sys::now_ns())
    }

    fn dump(
        &self,
        symbols: &mut SymbolReader,
        as_json: bool,
        shows_runtime: bool,
    ) -> Result<Vec<u8>, String> {
        let running = lock(&self.running).clone();
        let (mut dumps, mut failure) = (Vec::new(), "no process is running".to_owned());
        for &pid in &running.pids {
            match running.standing_back(|| dump::take(pid, symbols, shows_runtime)) {
                Ok(taken) => dumps.push(taken),
                // One process of many may just have ended.
                Err(refusal) => failure = refusal.into_message(),
            }
        }
        if dumps.is_empty() {
            return Err(failure);
        }
        let mut body = Vec::new();
        let write = if as_json { dump::write_json } else { dump::write_text };
        write(&dumps, &mut body).map_err(|error| error.to_string())?;
        Ok(body)
    }
}

impl LiveArguments {
    pub fn is_used(&self) -> bool {
        self.listen.is_some() || self.push.is_some() || self.watcher.is_some()
    }

    pub fn prepare(&self, program: &Path) -> Result<Prepared, Failure> {
        if self.listen.is_none() && (self.access.is_used() || self.sources.is_used()) {
            return Err(Failure::usage("the options for the server and the viewer need --listen"));
        }
        let client = self
            .push
            .as_ref()
            .map(|url| self.client(url, program))
            .transpose()
            .map_err(|error| cannot("push", &error))?;
        Ok(Prepared {
            bound: self.listen.as_ref().map(|address| self.access.bind(address)).transpose()?,
            client,
        })
    }

    fn client(&self, url: &str, program: &Path) -> std::io::Result<Client> {
        let name = program.file_name().unwrap_or_default().to_string_lossy();
        let name = name
            .replace(|character: char| !character.is_ascii_alphanumeric() && !"-.".contains(character), "_");
        let mut destination = Destination {
            labels: self.push_label.clone(),
            headers: self.push_header.clone(),
            authorities: self.push_ca_file.clone(),
            interval: self.push_interval.map_or(Destination::DEFAULT_INTERVAL, Duration::from_nanos),
            ..Destination::new(url.into(), self.push_service.clone().unwrap_or(name))
        };
        if let Some(credentials) = self.push_credentials_file.as_deref().map(secret::read).transpose()? {
            match credentials.split_once(':') {
                Some((user, password)) => destination.add_basic_auth(user, password),
                None => destination.add_bearer_token(&credentials),
            }
        }
        Client::new(&destination)
    }
}

impl Prepared {
    /// Call it before the program can write anything.
    pub fn announce(&self) {
        if let Some(bound) = &self.bound {
            say(format!("listening on {}", bound.url()));
            for reach in bound.further_reach().iter() {
                say(reach);
            }
        }
    }

    /// The program runs by now, so a failure is only told of.
    pub fn start(
        self,
        arguments: &LiveArguments,
        feed: &Arc<Mutex<Feed>>,
        running: &Arc<Mutex<RunningProcesses>>,
        debug_folders: &[PathBuf],
        shows_runtime: bool,
    ) -> Live {
        let has_ended = Arc::<AtomicBool>::default();
        let host = Collected {
            feed: Arc::clone(feed),
            has_ended: Arc::clone(&has_ended),
            running: Arc::clone(running),
        };
        let program = Program::new(
            Box::new(host),
            |work| work(),
            Arc::clone(feed),
            SymbolReader::new(debug_folders.into()),
            shows_runtime,
        );
        let tell = |error: std::io::Error| _ = cannot("start a thread", &error).report();
        let server = self.bound.and_then(|bound| {
            program.now(|feed, _| feed.keep_recent());
            let routes = Routes::new(Arc::clone(&program));
            if arguments.sources.is_used() {
                *lock(&routes.sources) = arguments.sources.allowed();
            }
            bound
                .serve(program.own_work, move |request, is_wanted| routes.respond(request, is_wanted))
                .map_err(tell)
                .ok()
        });
        let pusher = self.client.and_then(|client| {
            let server = client.server.clone();
            Some((Pusher::start(&program, client, |message| say(message)).map_err(tell).ok()?, server))
        });
        if let Some(watcher) = &arguments.watcher {
            watcher.start(program);
        }
        Live { has_ended, server, pusher, watcher: arguments.watcher.clone() }
    }
}

impl Live {
    /// Call it once the feed has had everything.
    pub fn stop(self, is_quiet: bool) {
        self.has_ended.store(true, Relaxed);
        drop(self.server);
        if let Some(watcher) = self.watcher {
            watcher.stop();
        }
        let Some((counts, server)) = self.pusher.map(|(pusher, server)| (pusher.stop(), server)) else {
            return;
        };
        if counts.dropped > 0 || !is_quiet {
            say(format!(
                "pushed {} to {server}, and dropped {}",
                counted(counts.sent, "profile"),
                counts.dropped
            ));
        }
    }
}
