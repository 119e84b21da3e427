//! These options say who may use a server, for `view` and `record --listen`.

use std::io;
use std::path::PathBuf;

use tickscope_live::http::{Access, Bound, Token};
use tickscope_text::reason;

use crate::failure::Failure;

#[derive(clap::Args)]
pub struct AccessArguments {
    /// The token that clients need [default: a random one]
    #[arg(long, group = "secret", help_heading = "Server")]
    token: Option<String>,
    /// A file that holds the token, which unlike an argument other users cannot see
    #[arg(long, value_name = "FILE", group = "secret", help_heading = "Server")]
    token_file: Option<PathBuf>,
    /// Answer every user of this machine; only on loopback
    #[arg(long, group = "secret", help_heading = "Server")]
    no_token: bool,
    /// Also answer to this host name, beside localhost and addresses; may be repeated
    #[arg(long, value_name = "NAME", help_heading = "Server")]
    allow_host: Vec<String>,
}

pub fn cannot(what: &str, error: &io::Error) -> Failure {
    let status = if error.kind() == io::ErrorKind::InvalidInput { 2 } else { 1 };
    Failure::new(format!("cannot {what}: {}", reason(error))).with_status(status)
}

impl AccessArguments {
    #[cfg(can_record)]
    pub fn is_used(&self) -> bool {
        self.has_own_token() || self.no_token || !self.allow_host.is_empty()
    }

    pub fn has_own_token(&self) -> bool {
        self.token.is_some() || self.token_file.is_some()
    }

    pub fn bind(&self, address: &str) -> Result<Bound, Failure> {
        let given = self.token.clone().map(Token::Given).or(self.token_file.clone().map(Token::InFile));
        let token = given.unwrap_or(if self.no_token { Token::Off } else { Token::Random });
        Bound::new(address, &Access { token, hosts: self.allow_host.clone() })
            .map_err(|error| cannot(&format!("listen on {address}"), &error))
    }
}
