//! Which certificate the client presents, if any.
//!
//! As in Java and librdkafka, it is the first from an issuer that the broker names. Another would
//! end the handshake, also on a listener that merely requests one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use der::Decode;
use der::asn1::AnyRef;
use rustls::SignatureScheme;
use rustls::client::ResolvesClientCert;
use rustls::sign::CertifiedKey;

use super::x509::{Certificate, comparable};
use crate::net::tls::refusal::warn_of_no_certificate;

#[derive(Debug)]
pub(super) struct Chooser {
    keys: Vec<Arc<CertifiedKey>>,
    has_warned: AtomicBool,
}

impl Chooser {
    pub(super) fn new(keys: Vec<CertifiedKey>) -> Self {
        Self { keys: keys.into_iter().map(Arc::new).collect(), has_warned: false.into() }
    }
}

impl ResolvesClientCert for Chooser {
    fn resolve(&self, issuers: &[&[u8]], schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        let issuers =
            Vec::from_iter(issuers.iter().filter_map(|it| comparable(AnyRef::from_der(it).ok()?)));
        let chosen = self.keys.iter().find(|key| {
            key.key.choose_scheme(schemes).is_some()
                && (issuers.is_empty() || is_from_any(key, &issuers))
        });
        if chosen.is_none() && self.has_certs() && !self.has_warned.swap(true, Ordering::Relaxed) {
            warn_of_no_certificate();
        }
        chosen.cloned()
    }

    fn has_certs(&self) -> bool {
        !self.keys.is_empty()
    }
}

/// A broker may also trust a client's very certificate, and then names its subject.
fn is_from_any(key: &CertifiedKey, issuers: &[Vec<u8>]) -> bool {
    let chain = key.cert.iter().filter_map(|it| Certificate::parse(it));
    let mut names = chain.flat_map(|it| [it.issuer, it.subject]).filter_map(comparable);
    names.any(|name| issuers.contains(&name))
}
