//! Who may be answered.

use std::io;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Mutex;

use tickscope_text::hex;

use super::{Request, Response, invalid};
use crate::threads::lock;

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
    /// Beside `localhost` and addresses.
    pub hosts: Vec<String>,
}

pub(super) struct Guard {
    token: Option<String>,
    is_token_ours: bool,
    ticket: Mutex<Option<String>>,
    hosts: Vec<String>,
}

fn random() -> io::Result<String> {
    let mut bytes = [0; 16];
    getrandom::getrandom(&mut bytes)?;
    Ok(hex(&bytes))
}

/// In a time that does not tell where they differ.
fn is_same(given: &str, secret: &str) -> bool {
    let differences = given
        .bytes()
        .zip(secret.bytes())
        .fold(0, |found, (first, second)| std::hint::black_box(found | (first ^ second)));
    given.len() == secret.len() && differences == 0
}

/// Without its port.
fn host_name(host: &str) -> String {
    let name = host
        .rsplit_once(':')
        .filter(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit()))
        .map_or(host, |(name, _)| name);
    name.trim_start_matches('[').trim_end_matches([']', '.']).to_ascii_lowercase()
}

impl Guard {
    pub fn new(access: &Access, address: IpAddr) -> io::Result<Self> {
        let token = match &access.token {
            Token::Random => Some(random()?),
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
            is_token_ours: matches!(access.token, Token::Random),
            ticket: Mutex::default(),
            hosts,
        })
    }

    pub fn query(&self) -> String {
        self.token.iter().filter(|_| self.is_token_ours).map(|token| format!("?token={token}")).collect()
    }

    pub fn issue_ticket(&mut self) -> io::Result<String> {
        Ok(lock(&self.ticket).insert(random()?).clone())
    }

    /// Returns what to answer in place of the routes. `header` gives a header by its name in lower case.
    pub fn intercept<'a>(
        &self,
        request: &Request,
        header: impl Fn(&str) -> Option<&'a str>,
    ) -> Option<Response> {
        let refusal = |status: u16, code: &str, message: &str| match request.is_for_pprof() {
            true => Response::pprof_error(status, message),
            false => Response::error(status, code, message),
        };
        // A web page can point a name of its own at us, but not an address.
        let host = header("host").unwrap_or_default();
        if host_name(host).parse::<IpAddr>().is_err() && !self.hosts.contains(&host_name(host)) {
            return Some(refusal(
                403,
                "unknown-host",
                "the server does not go by that host name; allow it, or use an address",
            ));
        }
        let is_of_another_site = header("origin")
            .is_some_and(|origin| origin.split_once("://").is_none_or(|(_, site)| site != host))
            || (header("sec-fetch-site") == Some("cross-site")
                && header("sec-fetch-dest") != Some("document"));
        if is_of_another_site {
            return Some(refusal(403, "cross-origin", "another site's page may not ask this server"));
        }
        let is_redeemed = |given: &str| lock(&self.ticket).take_if(|ticket| is_same(given, ticket)).is_some();
        if request.parameter("ticket").is_some_and(is_redeemed) {
            let query = form_urlencoded::Serializer::new(String::new())
                .extend_pairs(self.token.iter().map(|token| ("token", token)))
                .finish();
            return Some(
                Response { status: 303, ..Response::new("text/plain", "") }
                    .with("Location", format!("/?{query}")),
            );
        }
        let token = self.token.as_ref()?;
        let bearer = header("authorization")
            .and_then(|value| value.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        // In a query, a plus that was not escaped reads as a space.
        let in_url = request.parameter("token").map(|given| given.replace(' ', "+"));
        let is_right = bearer
            .map(|(_, given)| given.trim())
            .into_iter()
            .chain(in_url.as_deref())
            .any(|given| is_same(given, token));
        let advice = match request.parameter("ticket") {
            Some(_) => "a ticket works only once; open the address that was printed",
            None => {
                "the token is missing or wrong; send it as `Authorization: Bearer TOKEN`, or add ?token=TOKEN"
            }
        };
        (!is_right).then(|| refusal(401, "unauthorized", advice).with("WWW-Authenticate", "Bearer"))
    }
}
