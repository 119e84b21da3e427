//! The guard decides which requests may be answered, by their host name, their origin and their token.

use std::io;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Mutex;

use tickscope_recorder::lock;
use tickscope_text::hex;

use super::message::{Request, Response};
use crate::error::invalid;

const MAX_TOKEN_BYTES: usize = 1024;

#[derive(Clone, Default)]
pub enum Token {
    #[default]
    Random,
    Given(String),
    InFile(PathBuf),
    Off,
}

#[derive(Clone, Default)]
pub struct Access {
    pub token: Token,
    /// The host names to answer to, beside `localhost` and IP addresses.
    pub hosts: Vec<String>,
}

pub struct Guard {
    token: Option<String>,
    is_token_generated: bool,
    /// A secret that can be exchanged for the token, once.
    ticket: Mutex<Option<String>>,
    hosts: Vec<String>,
}

fn random_secret() -> io::Result<String> {
    let mut bytes = [0; 16];
    getrandom::getrandom(&mut bytes)?;
    Ok(hex(&bytes))
}

/// Compares in a time that does not tell where they differ.
fn is_same(given: &str, secret: &str) -> bool {
    let differences = given
        .bytes()
        .zip(secret.bytes())
        .fold(0, |found, (first, second)| std::hint::black_box(found | (first ^ second)));
    given.len() == secret.len() && differences == 0
}

/// The name in a `Host` header, without its port.
fn host_name(host: &str) -> String {
    let name = match host.rsplit_once(':') {
        Some((name, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => name,
        _ => host,
    };
    name.trim_start_matches('[').trim_end_matches([']', '.']).to_ascii_lowercase()
}

impl Guard {
    pub fn new(access: &Access, address: IpAddr) -> io::Result<Self> {
        let token = match &access.token {
            Token::Random => Some(random_secret()?),
            Token::Given(token) => Some(token.clone()),
            Token::InFile(path) => Some(crate::secret::read(path)?),
            Token::Off if address.to_canonical().is_loopback() => None,
            Token::Off => {
                return Err(invalid(
                    "the token can be switched off only on loopback; keep it, or listen on 127.0.0.1",
                ));
            }
        };
        let is_usable = |token: &String| {
            (1..=MAX_TOKEN_BYTES).contains(&token.len()) && token.bytes().all(|byte| byte.is_ascii_graphic())
        };
        if !token.as_ref().is_none_or(is_usable) {
            return Err(invalid(format!(
                "the token must be 1 to {MAX_TOKEN_BYTES} ASCII characters with no space; choose another"
            )));
        }
        if let Some(host) =
            access.hosts.iter().find(|host| host.is_empty() || host.contains(['/', '*', ' ', ',']))
        {
            return Err(invalid(format!("'{host}' is no host name; give one such as app.example.com")));
        }
        let hosts = access.hosts.iter().map(|host| host_name(host)).chain(["localhost".into()]).collect();
        Ok(Self {
            token,
            is_token_generated: matches!(access.token, Token::Random),
            ticket: Mutex::default(),
            hosts,
        })
    }

    /// What to add to the server's URL: the token if we generated it, and otherwise nothing.
    pub fn query(&self) -> String {
        match &self.token {
            Some(token) if self.is_token_generated => format!("?token={token}"),
            _ => String::new(),
        }
    }

    pub fn issue_ticket(&mut self) -> io::Result<String> {
        Ok(lock(&self.ticket).insert(random_secret()?).clone())
    }

    /// Returns what to answer in place of the routes, if anything. `header` gives a header by its name in lower case.
    pub fn intercept<'a>(
        &self,
        request: &Request,
        header: impl Fn(&str) -> Option<&'a str>,
    ) -> Option<Response> {
        let refusal = |status: u16, code: &str, message: &str| {
            if request.is_for_pprof() {
                Response::pprof_error(status, message)
            } else {
                Response::error(status, code, message)
            }
        };
        // A web page can point a name of its own at us, but not an address.
        let host = header("host").unwrap_or_default();
        let name = host_name(host);
        if name.parse::<IpAddr>().is_err() && !self.hosts.contains(&name) {
            let advice = "the server does not go by that host name; allow it, or use an address";
            return Some(refusal(403, "unknown-host", advice));
        }
        let has_other_origin = header("origin")
            .is_some_and(|origin| origin.split_once("://").is_none_or(|(_, site)| site != host));
        let is_embedded_elsewhere =
            header("sec-fetch-site") == Some("cross-site") && header("sec-fetch-dest") != Some("document");
        if has_other_origin || is_embedded_elsewhere {
            return Some(refusal(403, "cross-origin", "another site's page may not ask this server"));
        }
        if let Some(redirect) = self.redeem_ticket(request) {
            return Some(redirect);
        }
        if self.accepts_token(request, header("authorization")) {
            return None;
        }
        let advice = match request.parameter("ticket") {
            Some(_) => "a ticket works only once; open the address that was printed",
            None => {
                "the token is missing or wrong; send it as `Authorization: Bearer TOKEN`, or add ?token=TOKEN"
            }
        };
        Some(refusal(401, "unauthorized", advice).with("WWW-Authenticate", "Bearer"))
    }

    /// If the request has the ticket, this uses it up and returns a redirect to the page, with the token.
    fn redeem_ticket(&self, request: &Request) -> Option<Response> {
        let given = request.parameter("ticket")?;
        lock(&self.ticket).take_if(|ticket| is_same(given, ticket))?;
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(self.token.iter().map(|token| ("token", token)))
            .finish();
        Some(
            Response { status: 303, ..Response::new("text/plain", "") }
                .with("Location", format!("/?{query}")),
        )
    }

    fn accepts_token(&self, request: &Request, authorization: Option<&str>) -> bool {
        let Some(token) = &self.token else { return true };
        if let Some((scheme, given)) = authorization.and_then(|value| value.split_once(' '))
            && scheme.eq_ignore_ascii_case("bearer")
            && is_same(given.trim(), token)
        {
            return true;
        }
        // In a query, a plus that was not escaped reads as a space.
        request.parameter("token").is_some_and(|given| is_same(&given.replace(' ', "+"), token))
    }
}
