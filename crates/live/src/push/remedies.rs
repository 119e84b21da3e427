//! This module tells the user what to do about a connection that failed.

use std::io::ErrorKind;

use rustls::CertificateError;

fn certificate_remedy(error: &CertificateError) -> &'static str {
    match error {
        CertificateError::UnknownIssuer => {
            "nothing that is trusted has signed the server's certificate; name a CA file that holds its signer's"
        }
        // `openssl req -x509` makes such a one by default. rustls has no variant for it.
        CertificateError::Other(other) if format!("{other:?}").contains("CaUsedAsEndEntity") => {
            "the server's certificate is marked as an authority's; make it with -addext basicConstraints=CA:FALSE"
        }
        CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => {
            "the server's certificate is for another name; use one from its subjectAltName in the URL"
        }
        _ => "check the server's certificate, and this machine's clock",
    }
}

fn remedy(error: &ureq::Error, has_tls: bool) -> Option<&'static str> {
    let tls_error = match error {
        ureq::Error::Rustls(error) => Some(error),
        ureq::Error::Io(error) => error.get_ref().and_then(|inner| inner.downcast_ref()),
        _ => None,
    };
    let is_cut_off = matches!(error, ureq::Error::Io(error)
        if matches!(error.kind(), ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe));
    match tls_error {
        Some(rustls::Error::InvalidCertificate(error)) => Some(certificate_remedy(error)),
        Some(rustls::Error::InvalidMessage(_)) => {
            Some("if the server has no TLS, begin the URL with http://")
        }
        None if !has_tls && (is_cut_off || matches!(error, ureq::Error::Protocol(_))) => {
            Some("if the server needs TLS, begin the URL with https://")
        }
        _ => None,
    }
}

pub(super) fn explain(error: &ureq::Error, has_tls: bool) -> String {
    remedy(error, has_tls).map_or_else(|| error.to_string(), |remedy| format!("{error}; {remedy}"))
}
