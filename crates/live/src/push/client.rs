//! The client checks where profiles are to go, and makes each attempt to send one there.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use tickscope_text::inert;
use ureq::Agent;
use ureq::http::{HeaderName, HeaderValue, Uri};
use ureq::tls::{Certificate, PemItem, parse_pem};

use super::remedies::explain;
use crate::agent::{agent_config, system_certificates};
use crate::error::invalid;
use crate::program::Pprof;

/// A limit on the whole request, or on looking up the name, would have the client start a thread and panic if it could not.
const TIME_FOR_EACH_STEP: Duration = Duration::from_secs(15);
/// A series can have 30 labels. The rest are for the server's own and for those of samples.
const MAX_LABELS: usize = 12;
const MAX_VALUE_BYTES: usize = 1024;

#[derive(Clone)]
pub struct Destination {
    pub url: String,
    pub service: String,
    pub labels: Vec<(String, String)>,
    pub headers: Vec<(String, String)>,
    /// Certificates to trust in place of the system's.
    pub authorities: Option<PathBuf>,
    pub interval: Duration,
}

impl Destination {
    pub const DEFAULT_INTERVAL: Duration = Duration::from_secs(10);

    pub fn new(url: String, service: String) -> Self {
        Self {
            url,
            service,
            labels: Vec::new(),
            headers: Vec::new(),
            authorities: None,
            interval: Self::DEFAULT_INTERVAL,
        }
    }

    pub fn add_basic_auth(&mut self, user: &str, password: &str) {
        let credentials = STANDARD.encode(format!("{user}:{password}"));
        self.headers.push(("Authorization".into(), format!("Basic {credentials}")));
    }

    pub fn add_bearer_token(&mut self, token: &str) {
        self.headers.push(("Authorization".into(), format!("Bearer {token}")));
    }
}

/// Why a profile was not accepted.
pub(super) struct Refusal {
    pub why: String,
    /// Another try would not help.
    pub is_final: bool,
    /// The server may be well, and fail only on this profile.
    pub is_of_profile: bool,
    pub retry_after: Option<Duration>,
}

/// A destination that has been checked.
pub struct Client {
    agent: Agent,
    /// The URL, up to the parameters that differ from one profile to the next.
    address: String,
    headers: Vec<(HeaderName, HeaderValue)>,
    /// The scheme, host and port, for messages. It holds no credentials.
    pub server: String,
    pub interval: Duration,
}

/// The series' name in the form `service{key=value}`, which has no escapes.
fn series_name(Destination { service, labels, .. }: &Destination) -> io::Result<String> {
    let is_made_of = |text: &str, marks: &str| {
        (1..=128).contains(&text.len())
            && text.chars().all(|character| character.is_ascii_alphanumeric() || marks.contains(character))
    };
    if !is_made_of(service, "_.-") {
        return Err(invalid(format!(
            "the service's name is '{service}'; use only letters, digits, '_', '.' and '-'"
        )));
    }
    if labels.len() > MAX_LABELS {
        return Err(invalid(format!("there are {} labels; give at most {MAX_LABELS}", labels.len())));
    }
    for (index, (key, value)) in labels.iter().enumerate() {
        let is_taken = key == "service_name" || labels[..index].iter().any(|(other, _)| other == key);
        if !is_made_of(key, "_") || !key.starts_with(|first: char| first.is_ascii_alphabetic()) || is_taken {
            return Err(invalid(format!(
                "a label's key is '{key}'; give each its own, of a letter and then letters, digits and '_'"
            )));
        }
        if !(1..=MAX_VALUE_BYTES).contains(&value.trim().len())
            || value.contains(|character: char| ",{}=".contains(character) || character.is_control())
        {
            return Err(invalid(format!(
                "the label {key} is '{value}'; give up to {MAX_VALUE_BYTES} bytes with none of , {{ }} ="
            )));
        }
    }
    let labels = Vec::from_iter(labels.iter().map(|(key, value)| format!("{key}={value}")));
    Ok(format!("{service}{{{}}}", labels.join(",")))
}

fn required_system_certificates() -> io::Result<Vec<Certificate<'static>>> {
    let found = system_certificates();
    if found.is_empty() {
        return Err(invalid("the system has no trusted certificates; install them, or name a file of them"));
    }
    Ok(found)
}

fn certificates_in(file: &Path) -> io::Result<Vec<Certificate<'static>>> {
    let pem = if file.is_file() { std::fs::read(file).unwrap_or_default() } else { Vec::new() };
    let mut found = Vec::new();
    for item in parse_pem(&pem) {
        if let Ok(PemItem::Certificate(certificate)) = item {
            found.push(certificate);
        }
    }
    if found.is_empty() {
        return Err(invalid(format!("no certificate can be read from {}; name a PEM file", file.display())));
    }
    Ok(found)
}

fn http_agent(host: &str, trusted: &[Certificate<'static>]) -> Agent {
    // A redirect could take the profile or the credentials elsewhere.
    agent_config(host, trusted)
        .timeout_connect(Some(TIME_FOR_EACH_STEP))
        .timeout_send_request(Some(TIME_FOR_EACH_STEP))
        .timeout_send_body(Some(TIME_FOR_EACH_STEP))
        .timeout_recv_response(Some(TIME_FOR_EACH_STEP))
        .timeout_recv_body(Some(TIME_FOR_EACH_STEP))
        .max_redirects(0)
        .build()
        .into()
}

fn is_final(status: u16, body: &str) -> bool {
    match status {
        408 | 429 | 500.. => false,
        // Pyroscope gives this for its own outages and rate limits too. Only the text says that the profile is at fault.
        422 => body.contains("parsing IngestInput") || body.contains("invalid_argument"),
        _ => true,
    }
}

impl Client {
    /// Nothing is sent yet. A mistake has the kind `InvalidInput`, and never repeats a secret.
    pub fn new(destination: &Destination) -> io::Result<Self> {
        let wrong_url = || invalid("the server's URL is wrong; give one such as http://localhost:4040");
        let uri = destination.url.parse::<Uri>().map_err(|_| wrong_url())?;
        let (Some(scheme @ ("http" | "https")), Some(authority)) = (uri.scheme_str(), uri.authority()) else {
            return Err(wrong_url());
        };
        if uri.query().is_some() || authority.host().is_empty() {
            return Err(wrong_url());
        }
        if authority.as_str().contains('@') {
            return Err(invalid(
                "the server's URL has credentials in it; give them apart, so that they stay out of logs",
            ));
        }
        if !(Duration::from_secs(1)..=Duration::from_secs(600)).contains(&destination.interval) {
            return Err(invalid("the interval is out of range; give one from 1 to 600 seconds"));
        }
        let headers = destination.headers.iter().map(|(name, value)| {
            let parsed = name.trim().parse().ok().zip(value.trim().parse().ok());
            parsed.ok_or_else(|| invalid("a header or a credential is not one line of text; check it"))
        });
        let server = format!("{scheme}://{authority}");
        let query = form_urlencoded::Serializer::new(String::new())
            .append_pair("name", &series_name(destination)?)
            .finish();
        let path = uri.path().trim_end_matches('/').trim_end_matches("/ingest");
        let address = format!("{server}{path}/ingest?{query}&format=pprof&spyName=tickscope");
        let trusted = match (scheme, destination.authorities.as_deref()) {
            ("https", None) => required_system_certificates()?,
            ("https", Some(file)) => certificates_in(file)?,
            (_, None) => Vec::new(),
            (_, Some(_)) => {
                return Err(invalid(
                    "certificates are named, but the URL has no TLS; begin it with https://",
                ));
            }
        };
        Ok(Self {
            agent: http_agent(authority.host(), &trusted),
            address,
            headers: headers.collect::<io::Result<_>>()?,
            server,
            interval: destination.interval,
        })
    }

    pub(super) fn send(&self, profile: &Pprof) -> Result<(), Refusal> {
        let [from, until] = [profile.from_ns, profile.until_ns].map(|time_ns| time_ns / 1_000_000_000);
        let url = format!("{}&from={from}&until={until}", self.address);
        let mut request = self.agent.post(url).content_type("application/octet-stream");
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        let mut response = request.send(&profile.bytes[..]).map_err(|error| Refusal {
            why: explain(&error, self.server.starts_with("https")),
            is_final: false,
            is_of_profile: false,
            retry_after: None,
        })?;
        let status = response.status();
        let mut body = Vec::new();
        let _ = response.body_mut().as_reader().take(4096).read_to_end(&mut body);
        if status.is_success() {
            return Ok(());
        }
        let advice = match status.as_u16() {
            401 | 403 => "; check the credentials",
            300..=399 | 404 | 405 => "; check the URL",
            _ => "",
        };
        let retry_after =
            response.headers().get("retry-after").and_then(|value| value.to_str().ok()?.parse().ok());
        let body = String::from_utf8_lossy(&body);
        let answer = format!("{status} {}", inert(&String::from_iter(body.trim().chars().take(200))));
        Err(Refusal {
            why: format!("{}{advice}", answer.trim_end()),
            is_final: is_final(status.as_u16(), &body),
            is_of_profile: matches!(status.as_u16(), 422 | 500),
            retry_after: retry_after.map(Duration::from_secs),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::is_final;

    #[test]
    fn a_422_is_final_only_if_the_profile_is_at_fault() {
        assert!(is_final(422, "parsing IngestInput-pprof failed: unexpected EOF"));
        assert!(is_final(422, "pushing IngestInput-pprof failed invalid_argument: too many labels"));
        assert!(!is_final(422, "pushing IngestInput-pprof failed resource_exhausted: push rate limit"));
        assert!(!is_final(422, "pushing IngestInput-pprof failed: too many unhealthy instances"));
    }
}
