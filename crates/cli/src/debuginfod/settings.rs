//! The environment variables of debuginfod's clients, with the names that elfutils gave them.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use ureq::http::{HeaderName, HeaderValue};

/// Some systems name a server by default, so the limits are short enough for a user who never asked for downloads.
const SILENCE: Duration = Duration::from_secs(15);
pub const TIME_FOR_ALL_FILES: Duration = Duration::from_secs(60);

pub struct Settings {
    pub urls: Vec<String>,
    /// Whether there are more, whose files are to be taken only with a good signature.
    pub has_signed_urls: bool,
    pub headers: Vec<(HeaderName, HeaderValue)>,
    /// For how long a server may send nothing.
    pub silence: Duration,
    /// Without this, all files together get [`TIME_FOR_ALL_FILES`].
    pub time_for_each_file: Option<Duration>,
    pub max_bytes: u64,
}

impl Settings {
    /// `None` if no server is named.
    pub fn from_environment() -> Option<Self> {
        let (mut urls, mut has_signed_urls, mut needs_signature) = (Vec::new(), false, false);
        for word in env::var("DEBUGINFOD_URLS").ok()?.split_whitespace() {
            match word.strip_prefix("ima:") {
                Some(policy) => needs_signature = policy == "enforcing",
                None if needs_signature => has_signed_urls = true,
                None => urls.push(word.trim_end_matches('/').to_owned()),
            }
        }
        (has_signed_urls || !urls.is_empty()).then(|| Self {
            urls,
            has_signed_urls,
            headers: headers(),
            silence: limit("DEBUGINFOD_TIMEOUT").map_or(SILENCE, Duration::from_secs),
            time_for_each_file: limit("DEBUGINFOD_MAXTIME").map(Duration::from_secs),
            max_bytes: limit("DEBUGINFOD_MAXSIZE").unwrap_or(u64::MAX),
        })
    }
}

/// Zero or less means that there is no limit.
fn limit(variable: &str) -> Option<u64> {
    let number: i64 = env::var(variable).ok()?.trim().parse().ok()?;
    Some(if number > 0 { number as u64 } else { u64::MAX })
}

fn path(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

pub fn cache_folder() -> Option<PathBuf> {
    let in_home = |name| Some(path("HOME")?.join(name));
    path("DEBUGINFOD_CACHE_PATH")
        .or_else(|| in_home(".debuginfod_client_cache").filter(|older_place| older_place.is_dir()))
        .or_else(|| Some(path("XDG_CACHE_HOME").or_else(|| in_home(".cache"))?.join("debuginfod_client")))
}

fn headers() -> Vec<(HeaderName, HeaderValue)> {
    let text = path("DEBUGINFOD_HEADERS_FILE").and_then(|file| std::fs::read_to_string(file).ok());
    let parse = |line: &str| {
        let (name, value) = line.split_once(':')?;
        Some((name.trim().parse().ok()?, value.trim().parse().ok()?))
    };
    text.unwrap_or_default().lines().filter_map(parse).collect()
}
