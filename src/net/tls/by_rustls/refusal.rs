//! What rustls's errors mean.

use rustls::{CertificateError, Error, InvalidMessage};

use crate::net::tls::refusal::{Fault, Refusal};

pub(in crate::net::tls) fn classify(error: &Error) -> Option<Refusal> {
    Some(match error {
        Error::InvalidCertificate(problem) => match fault(problem) {
            (fault, Some(words)) => Refusal::Certificate(fault, words.into()),
            (fault, None) => Refusal::Certificate(fault, error.clone().into()),
        },
        Error::AlertReceived(alert) => Refusal::Alert(*alert, error.clone().into()),
        Error::PeerIncompatible(_) => Refusal::NoAgreement(error.clone().into()),
        Error::InvalidMessage(InvalidMessage::InvalidContentType) => Refusal::NotTls,
        _ => return None,
    })
}

/// With words of our own where rustls's are cryptic, or fill a screen with algorithms' numbers.
fn fault(problem: &CertificateError) -> (Fault, Option<&'static str>) {
    use CertificateError::*;
    match problem {
        UnknownIssuer => (Fault::Untrusted, None),
        BadSignature => {
            (Fault::Untrusted, Some("a signature is wrong, or by an RSA key of under 2048 bits"))
        }
        NotValidForNameContext { presented, .. } if presented.is_empty() => {
            (Fault::OnlyCommonName, Some("it has no subjectAltName, which rustls needs"))
        }
        NotValidForName | NotValidForNameContext { .. } => (Fault::OtherName, None),
        Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. } => {
            (Fault::Dates, None)
        }
        Revoked => (Fault::Revoked, None),
        UnknownRevocationStatus => (Fault::NoRevocationList, None),
        UnsupportedSignatureAlgorithmContext { .. }
        | UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => (
            Fault::BeyondRustls,
            Some(
                "its chain has an algorithm that rustls lacks, such as P-521, ECDSA with SHA-512, or SHA-1",
            ),
        ),
        other => match webpki_cause(other) {
            Some(webpki::Error::CaUsedAsEndEntity) => (Fault::OfAuthority, Some("it has CA:TRUE")),
            Some(webpki::Error::UnsupportedCertVersion) => (
                Fault::BeyondRustls,
                Some("it is an X.509 version 1 certificate, which rustls cannot read"),
            ),
            Some(webpki::Error::UnsupportedCriticalExtension) => {
                (Fault::BeyondRustls, Some("it has a critical extension that rustls does not know"))
            }
            _ => (Fault::Other, None),
        },
    }
}

pub(super) fn webpki_cause(problem: &CertificateError) -> Option<&webpki::Error> {
    match problem {
        CertificateError::Other(other) => other.0.downcast_ref(),
        _ => None,
    }
}
