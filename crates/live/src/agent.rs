//! This module sets up an HTTP client, for pushing and for the command's downloads.

use std::net::IpAddr;
use std::sync::Arc;

use ureq::Agent;
use ureq::config::ConfigBuilder;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::typestate::AgentScope;

pub fn system_certificates() -> Vec<Certificate<'static>> {
    let found = rustls_native_certs::load_native_certs().certs;
    found.iter().map(|der| Certificate::from_der(der).to_owned()).collect()
}

/// The settings for a client of `host`. It takes no status for an error, and no proxy to this machine.
pub fn agent_config(host: &str, trusted: &[Certificate<'static>]) -> ConfigBuilder<AgentScope> {
    #[allow(
        deprecated,
        reason = "it lacks post-quantum key exchange, but the provider that has that takes minutes to build"
    )]
    let provider = rustls::crypto::ring::default_provider();
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::new_with_certs(trusted))
        .unversioned_rustls_crypto_provider(Arc::new(provider));
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .http_status_as_error(false)
        .user_agent(concat!("tickscope/", env!("CARGO_PKG_VERSION")));
    let host = host.trim_matches(['[', ']']);
    if host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback()) {
        return config.proxy(None);
    }
    config
}
