//! What to do about a connection that failed.

use std::io::ErrorKind;

use rustls::CertificateError;

fn of_certificate(error: &CertificateError) -> &'static str {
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
    let of_tls = match error {
        ureq::Error::Rustls(error) => Some(error),
        ureq::Error::Io(error) => error.get_ref().and_then(|inner| inner.downcast_ref()),
        _ => None,
    };
    let is_cut_off = matches!(error, ureq::Error::Io(error)
        if matches!(error.kind(), ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe));
    match of_tls {
        Some(rustls::Error::InvalidCertificate(error)) => Some(of_certificate(error)),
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
