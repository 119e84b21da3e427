//! Fetching debug files from the debuginfod servers that `DEBUGINFOD_URLS` names.
//!
//! The threads that read symbols ask for a file and wait for it, so sampling never does. The terminal is the program's while
//! that runs, and so what there is to say is kept until the command itself waits for the names.

mod cache;
mod client;
mod server;
mod settings;

use std::io::IsTerminal;
use std::sync::OnceLock;

use tickscope_recorder::lock;
use tickscope_text::{inert, say, share, size};

use self::cache::Cache;
use self::client::Client;
use self::settings::{Settings, cache_folder};
use crate::os::is_stop_pending;
use crate::terminal::Progress;

static CLIENT: OnceLock<Client> = OnceLock::new();

/// Has symbol readers download the debug files that they lack, if the environment names a server.
pub fn enable() {
    let Some(settings) = Settings::from_environment() else { return };
    let Some(folder) = cache_folder() else {
        return say("debug files have no folder to be downloaded to; set DEBUGINFOD_CACHE_PATH");
    };
    tickscope_symbols::use_debug_server(CLIENT.get_or_init(|| Client::new(settings, Cache { folder })));
}

/// Shows how the reading of symbols goes, and any download that it waits for. Dropping it says what went wrong with those.
pub struct NamingProgress {
    /// This is `None` only while being dropped.
    bar: Option<Progress>,
    client: Option<&'static Client>,
    /// A signal from before the wait was meant for the program.
    was_stop_pending: bool,
    /// The module of the last download that has been told of.
    announced: String,
}

impl NamingProgress {
    pub fn new() -> Self {
        Self {
            bar: Some(Progress::new("Reading symbols")),
            client: CLIENT.get(),
            was_stop_pending: is_stop_pending(),
            announced: String::new(),
        }
    }

    pub fn set(&mut self, share_done: f64) {
        let Some(bar) = &mut self.bar else { return };
        let Some(client) = self.client else { return bar.set(share_done) };
        let download = {
            let mut status = lock(&client.status);
            status.is_cancelled |= !self.was_stop_pending && is_stop_pending();
            status.download.clone()
        };
        let Some(download) = download else {
            bar.set_step(None);
            return bar.set(share_done);
        };
        let name = inert(&download.module);
        bar.set(share(download.received, download.length.unwrap_or(0)));
        bar.set_step(Some(format!("Downloading the debug file of {name} ({})", size(download.received))));
        // A log has no bar, and should still show why the command is slow to end.
        let is_slow = download.began.elapsed().as_secs() >= 1;
        if is_slow && !std::io::stderr().is_terminal() && self.announced != download.module {
            say(format!("waiting for the debug file of {name} from {}", download.server));
            self.announced = download.module;
        }
    }
}

impl Drop for NamingProgress {
    fn drop(&mut self) {
        self.bar = None;
        if let Some(client) = self.client {
            let problems = std::mem::take(&mut lock(&client.status).problems);
            for problem in problems {
                say(problem);
            }
        }
    }
}
