//! These are the requests and responses of the routes, whether our server carries them or the program's own.

use serde_json::json;
use tickscope_export::json;
use tickscope_text::inert;

pub struct Request {
    pub method: String,
    /// The path is still percent-encoded.
    pub path: String,
    pub query: Vec<(String, String)>,
    /// Whether the client is Grafana Alloy, as far as we know.
    pub is_from_alloy: bool,
}

impl Request {
    /// `target` is the path with its query.
    pub fn new(method: &str, target: &str) -> Self {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        Self {
            method: method.into(),
            path: path.into(),
            query: form_urlencoded::parse(query.as_bytes()).into_owned().collect(),
            is_from_alloy: false,
        }
    }

    pub fn is_for_pprof(&self) -> bool {
        self.path.starts_with("/debug/pprof")
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.query.iter().find(|(key, _)| key == name).map(|(_, value)| &**value)
    }
}

#[derive(Clone, Debug)]
pub struct Response {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
}

impl Response {
    pub const TEXT: &str = "text/plain; charset=utf-8";

    pub fn new(media_type: &str, body: impl Into<Vec<u8>>) -> Self {
        let headers = [
            ("Content-Type", media_type),
            ("X-Content-Type-Options", "nosniff"),
            ("Cache-Control", "no-store"),
            ("Referrer-Policy", "no-referrer"),
            ("X-Frame-Options", "SAMEORIGIN"),
        ];
        Self {
            status: 200,
            headers: headers.map(|(name, value)| (name, value.into())).into(),
            body: body.into(),
        }
    }

    pub fn json(value: serde_json::Value) -> Self {
        Self::new("application/json", json(value) + "\n")
    }

    /// `code` is for programs, and never changes.
    pub fn error(status: u16, code: &str, message: impl AsRef<str>) -> Self {
        Self { status, ..Self::json(json!({"type": "Error", "code": code, "message": message.as_ref()})) }
    }

    /// `go tool pprof` shows an error's words only in this form.
    pub fn pprof_error(status: u16, message: &str) -> Self {
        Self { status, ..Self::new(Self::TEXT, format!("{}\n", inert(message))) }.with("X-Go-Pprof", "1")
    }

    pub fn with(mut self, header: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((header, value.into()));
        self
    }
}
