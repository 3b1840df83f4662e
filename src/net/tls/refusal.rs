//! Why TLS failed, in words that say what to do.

use std::io;

use rustls::AlertDescription as Alert;

use crate::error::{BoxError, Error, ErrorKind};
use crate::util::emit;

pub(super) const ONLY_OPENSSL: &str = if cfg!(feature = "openssl") {
    "tls.backend=openssl takes it"
} else {
    "tls.backend=openssl takes it, with klamm's cargo feature `openssl`"
};

/// A failure that trying again will not cure, whichever backend had it.
pub(super) enum Refusal {
    Certificate(Fault, BoxError),
    /// The server's alert.
    Alert(Alert, BoxError),
    NoAgreement(BoxError),
    NotTls,
}

/// What is wrong with the server's certificate.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fault {
    Untrusted,
    /// It is a CA's, which rustls takes as a server's only if that very one is trusted.
    OfAuthority,
    OtherName,
    OnlyCommonName,
    Dates,
    Revoked,
    NoRevocationList,
    BeyondRustls,
    #[cfg(feature = "openssl")]
    AgainstPolicy,
    #[cfg(feature = "openssl")]
    IssuerIsNoAuthority,
    Other,
}

fn classify(cause: &io::Error) -> Option<Refusal> {
    let cause = cause.get_ref()?;
    #[cfg(feature = "openssl")]
    if let Some(refusal) = super::by_openssl::classify(cause) {
        return Some(refusal);
    }
    super::by_rustls::classify(cause.downcast_ref()?)
}

pub(super) fn is_about_client_certificate(alert: Alert) -> bool {
    matches!(
        alert,
        Alert::CertificateRequired
            | Alert::BadCertificate
            | Alert::UnsupportedCertificate
            | Alert::CertificateRevoked
            | Alert::CertificateExpired
            | Alert::CertificateUnknown
            | Alert::UnknownCA
            | Alert::AccessDenied
    )
}

/// The error for a broker's connection, if trying again will not cure it.
pub(in crate::net) fn explain(cause: &io::Error) -> Option<Error> {
    let refused = |what, cause| Error::new(ErrorKind::Authentication, what).caused_by_boxed(cause);
    let by_rustls = cause.get_ref()?.is::<rustls::Error>();
    Some(match classify(cause)? {
        Refusal::Certificate(fault, cause) => {
            refused("the broker's certificate is refused", cause).hint(advice(fault))
        }
        Refusal::Alert(alert, cause) if is_about_client_certificate(alert) => refused(
            "the broker wants a client certificate that it trusts",
            cause,
        )
        .hint(
            "check that ssl.keystore.location, or ssl.certificate.location and ssl.key.location, \
                 hold a current one from an issuer that the broker knows",
        ),
        Refusal::NoAgreement(cause)
        | Refusal::Alert(
            Alert::HandshakeFailure | Alert::ProtocolVersion | Alert::InsufficientSecurity,
            cause,
        ) => {
            let error = refused("the broker and the client cannot agree on TLS", cause).hint(
                "check ssl.enabled.protocols and ssl.cipher.suites, and whether the broker wants a \
                 client certificate",
            );
            match by_rustls {
                true => error.hint(format_args!(
                    "if it has a P-521 key or only old ciphers, {ONLY_OPENSSL}"
                )),
                false => error,
            }
        }
        Refusal::Alert(Alert::UnrecognisedName, cause) => {
            refused("the server does not know this host name", cause)
                .hint("use the name that it routes by")
        }
        Refusal::Alert(..) => return None,
        Refusal::NotTls => Error::protocol(
            "its answer is not TLS; check that this is a Kafka port for security.protocol SSL or SASL_SSL",
        ),
    })
}

#[cfg(feature = "oidc")]
pub(super) fn explain_for_token_endpoint(cause: io::Error) -> Error {
    let Some(Refusal::Certificate(fault, cause)) = classify(&cause) else {
        return Error::new(ErrorKind::Network, "the TLS handshake failed").caused_by(cause);
    };
    let error =
        Error::new(ErrorKind::Authentication, "its certificate is refused").caused_by_boxed(cause);
    match fault {
        Fault::BeyondRustls | Fault::OnlyCommonName | Fault::OfAuthority => {
            error.hint(ONLY_OPENSSL)
        }
        Fault::Untrusted => error.hint("a private CA goes in https.ca.location"),
        _ => error,
    }
}

fn advice(fault: Fault) -> String {
    const NO_NAME_CHECK: &str = "ssl.endpoint.identification.algorithm=none checks only the chain";
    match fault {
        Fault::Untrusted => {
            "no trusted CA has signed it: put its CA, and any intermediate one that the \
            broker does not send, in ssl.truststore.location (ssl.ca.location)"
                .into()
        }
        Fault::OfAuthority => format!(
            "rustls needs that very one in ssl.truststore.location (ssl.ca.location); if a trusted CA \
             has signed it, {ONLY_OPENSSL}"
        ),
        Fault::OtherName => {
            format!("its subjectAltName must have the host that is dialled; {NO_NAME_CHECK}")
        }
        Fault::OnlyCommonName => {
            format!("if its common name is the host, {ONLY_OPENSSL}; {NO_NAME_CHECK}")
        }
        Fault::Dates => {
            "it is expired or not yet valid: renew it, or check this machine's clock".into()
        }
        Fault::Revoked => "ssl.crl.location lists it as revoked".into(),
        Fault::NoRevocationList => "ssl.crl.location has no current list from its issuer".into(),
        Fault::BeyondRustls => ONLY_OPENSSL.into(),
        #[cfg(feature = "openssl")]
        Fault::AgainstPolicy => {
            "it is too weak for OpenSSL's security level: issue it again, or lower \
            the level, as with ssl.cipher.suites=DEFAULT:@SECLEVEL=0"
                .into()
        }
        #[cfg(feature = "openssl")]
        Fault::IssuerIsNoAuthority => {
            "its issuer lacks CA:TRUE, which keytool adds with -ext bc".into()
        }
        Fault::Other => "issue it again as a server certificate with a subjectAltName".into(),
    }
}

pub(super) fn warn_of_no_certificate() {
    emit!(warn, "presenting no client certificate: the broker trusts the issuer of none");
}
