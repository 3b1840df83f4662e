//! What OpenSSL's errors mean. The numbers are those of its headers.

use std::io;

use openssl::error::ErrorStack;
use openssl::ssl::{self, SslRef};
use openssl::x509::X509VerifyResult;

use crate::error::Error;
use crate::net::tls::refusal::{self, Fault, Refusal};

const ERR_LIB_SSL: i32 = 20;
const SSL_R_CERTIFICATE_VERIFY_FAILED: i32 = 134;
/// A peer's alert is reported as this plus its number.
const SSL_AD_REASON_OFFSET: i32 = 1000;

/// The gist of an [`ErrorStack`], without OpenSSL's source files and line numbers.
#[derive(Debug, thiserror::Error)]
#[error("{text}")]
pub(super) struct Reason {
    text: &'static str,
    /// If it comes from libssl.
    code: Option<i32>,
}

impl Reason {
    pub(super) fn of(stack: &ErrorStack) -> Self {
        let of_ssl = stack.errors().iter().find(|it| it.library_code() == ERR_LIB_SSL);
        let text = of_ssl.or(stack.errors().first()).and_then(|it| it.reason());
        Self { text: text.unwrap_or("it gives no reason"), code: of_ssl.map(|it| it.reason_code()) }
    }

    fn alert(&self) -> Option<rustls::AlertDescription> {
        u8::try_from(self.code? - SSL_AD_REASON_OFFSET).ok().map(Into::into)
    }
}

pub(super) fn of_handshake(cause: ssl::Error, session: &SslRef) -> io::Error {
    match cause.ssl_error().and_then(|stack| Reason::of(stack).code) {
        Some(SSL_R_CERTIFICATE_VERIFY_FAILED) => io::Error::other(session.verify_result()),
        _ => cause.into_io_error().unwrap_or_else(io::Error::other),
    }
}

pub(in crate::net::tls) fn classify(cause: &(dyn std::error::Error + 'static)) -> Option<Refusal> {
    const SSL_R_BAD_SIGNATURE: i32 = 123;
    const SSL_R_WRONG_VERSION_NUMBER: i32 = 267;
    const SSL_R_PACKET_LENGTH_TOO_LONG: i32 = 198;
    /// No protocols or ciphers available, an unsupported protocol, a signature type, a curve or a DH
    /// key that the policy forbids, and a server without secure renegotiation.
    const DISAGREEMENTS: [i32; 7] = [191, 181, 258, 370, 378, 394, 338];
    if let Some(result) = cause.downcast_ref::<X509VerifyResult>() {
        return Some(Refusal::Certificate(fault(*result), Box::new(*result)));
    }
    let reason = Reason::of(cause.downcast_ref::<ssl::Error>()?.ssl_error()?);
    match (reason.alert(), reason.code?) {
        (Some(alert), _) => Some(Refusal::Alert(alert, reason.into())),
        (_, SSL_R_BAD_SIGNATURE) => Some(Refusal::Certificate(Fault::Untrusted, reason.into())),
        (_, SSL_R_WRONG_VERSION_NUMBER | SSL_R_PACKET_LENGTH_TOO_LONG) => Some(Refusal::NotTls),
        (_, code) => DISAGREEMENTS.contains(&code).then(|| Refusal::NoAgreement(reason.into())),
    }
}

pub(in crate::net::tls) fn is_about_client_certificate(error: &Error) -> bool {
    let reason = std::error::Error::source(error).and_then(|cause| cause.downcast_ref());
    reason.and_then(Reason::alert).is_some_and(refusal::is_about_client_certificate)
}

/// By `X509_V_ERR_*`.
fn fault(result: X509VerifyResult) -> Fault {
    match result.as_raw() {
        2 | 7 | 18..=21 | 27 | 28 => Fault::Untrusted,
        3 | 8 | 11 | 12 => Fault::NoRevocationList,
        9 | 10 => Fault::Dates,
        23 => Fault::Revoked,
        24 | 79 => Fault::IssuerIsNoAuthority,
        62 | 64 => Fault::OtherName,
        66..=68 => Fault::AgainstPolicy,
        _ => Fault::Other,
    }
}
