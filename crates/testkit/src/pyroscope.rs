//! A stand-in for Pyroscope's `/ingest`, which holds every push to that server's rules and default limits.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use crate::Pprof;

pub trait Stream: Read + Write + Send {}
impl<T: Read + Write + Send> Stream for T {}

#[derive(Debug)]
pub struct Pushed {
    pub series: String,
    /// In seconds since 1970.
    pub from: u64,
    pub until: u64,
    /// By their names in lower case.
    pub headers: BTreeMap<String, String>,
    pub profile: Pprof,
}

/// `None` for a push that broke a rule.
type Log = Arc<Mutex<Vec<Option<Pushed>>>>;

pub struct Pyroscope {
    pub port: u16,
    log: Log,
}

impl Pyroscope {
    /// It answers with these statuses, and then with 200. At 0 it never answers.
    pub fn start(statuses: &'static [u16]) -> Self {
        Self::behind(statuses, |stream| Box::new(stream))
    }

    pub fn behind(
        statuses: &'static [u16],
        wrap: impl Fn(TcpStream) -> Box<dyn Stream> + Send + 'static,
    ) -> Self {
        let (listener, log) = (TcpListener::bind("127.0.0.1:0").expect("a port"), Log::default());
        let server = Self { port: listener.local_addr().expect("its address").port(), log: Arc::clone(&log) };
        std::thread::spawn(move || {
            let (mut statuses, mut unanswered) = (statuses.iter().copied(), Vec::new());
            for stream in listener.incoming().flatten() {
                let mut stream = BufReader::new(wrap(stream));
                let Some((head, body)) = read_request(&mut stream) else { continue };
                let (status, pushed) = (
                    statuses.next().unwrap_or(200),
                    catch_unwind(AssertUnwindSafe(|| check(&head, &body))).ok(),
                );
                if status == 200 || pushed.is_none() {
                    log.lock().expect("the log").push(pushed);
                }
                match status {
                    0 => unanswered.push(stream),
                    _ => {
                        // The server gives 422 for its rate limit too, and only the text tells.
                        let why = if status == 422 {
                            "pushing IngestInput-pprof failed resource_exhausted"
                        } else {
                            "\x1b[2J"
                        };
                        let answer = format!(
                            "HTTP/1.1 {status} X\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{why}",
                            why.len()
                        );
                        let _ = stream
                            .get_mut()
                            .write_all(answer.as_bytes())
                            .and_then(|()| stream.get_mut().flush());
                    }
                }
            }
        });
        server
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn count(&self) -> usize {
        self.log.lock().expect("the log").len()
    }

    /// What it has accepted so far.
    #[track_caller]
    pub fn take(&self) -> Vec<Pushed> {
        self.log
            .lock()
            .expect("the log")
            .drain(..)
            .map(|pushed| pushed.expect("a push broke a rule"))
            .collect()
    }
}

fn read_request(stream: &mut impl BufRead) -> Option<(Vec<String>, Vec<u8>)> {
    let head: Vec<String> =
        stream.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length =
        head.iter().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok())?;
    let mut body = vec![0; length];
    stream.read_exact(&mut body).ok().map(|()| (head, body))
}

fn unescaped(text: &str) -> String {
    let mut pieces = text.split('%');
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |done, piece| {
        format!("{done}{}{}", char::from(u8::from_str_radix(&piece[..2], 16).expect("hex")), &piece[2..])
    })
}

fn check(head: &[String], body: &[u8]) -> Pushed {
    let query = head[0]
        .strip_prefix("POST /ingest?")
        .and_then(|rest| rest.strip_suffix(" HTTP/1.1"))
        .expect("the route");
    let query = BTreeMap::from_iter(query.split('&').filter_map(|pair| pair.split_once('=')));
    let (series, profile) = (unescaped(query["name"]), Pprof::parse(body));
    let [from, until] =
        [query["from"], query["until"]].map(|seconds| seconds.parse::<u64>().expect("seconds"));
    let now = std::time::UNIX_EPOCH.elapsed().expect("a date").as_secs();
    assert!(
        query["format"] == "pprof"
            && from <= until
            && from == profile.time_ns / 1_000_000_000
            && (now - 3600..now + 600).contains(&from)
    );

    let is_name = |name: &str, marks: &str| {
        !name.is_empty()
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || marks.contains(letter))
    };
    let is_key = |key: &str| {
        is_name(key, "_") && !key.starts_with("__") && !key.starts_with(|first: char| first.is_ascii_digit())
    };
    let (service, labels) =
        series.strip_suffix('}').and_then(|series| series.split_once('{')).expect("labels in braces");
    let labels = Vec::from_iter(
        labels.split_terminator(',').map(|label| label.split_once('=').expect("a key and a value")),
    );
    assert!(is_name(service, "_.-") && labels.iter().all(|(key, _)| is_key(key)));

    assert!(
        (1..=16_000).contains(&profile.samples.len())
            && profile.plain_bytes + series.len() <= 2 << 20
            && profile.deepest <= 1000
    );
    assert!(profile.types.iter().all(|kind| !kind.contains('-')));
    assert!(profile.types.iter().any(|kind| ["cpu", "wall", "alloc_space"].contains(&&**kind)));
    for (_, values, own) in &profile.samples {
        // The server adds a few labels of its own.
        assert!(
            values.iter().all(|&value| value >= 0)
                && own.keys().all(|key| is_key(key))
                && own.len() + labels.len() <= 24
        );
    }
    let headers = head[1..]
        .iter()
        .filter_map(|line| line.split_once(": "))
        .map(|(name, value)| (name.to_lowercase(), value.into()));
    Pushed { series, from, until, headers: headers.collect(), profile }
}
