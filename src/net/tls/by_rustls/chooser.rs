//! Which certificate the client presents, if any.
//!
//! As in Java and librdkafka, it is one from an issuer that the broker names. Another would end the
//! handshake, also on a listener that merely requests one.

use std::sync::Arc;
#[cfg(feature = "openssl")]
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use der::Decode;
use der::asn1::AnyRef;
use rustls::client::ResolvesClientCert;
use rustls::pki_types::CertificateDer;
use rustls::sign::CertifiedKey;
use rustls::{SignatureAlgorithm, SignatureScheme};

use super::x509::{Certificate, comparable};
use crate::net::tls::refusal::warn_of_no_certificate;

/// Those that a broker names when it asks for a certificate.
#[derive(Debug)]
pub(in crate::net::tls) struct Issuers(Vec<Vec<u8>>);

impl Issuers {
    fn new(names: &[&[u8]]) -> Self {
        Self(names.iter().filter_map(|it| comparable(AnyRef::from_der(it).ok()?)).collect())
    }

    /// A broker may also trust a client's very certificate, and then names its subject.
    pub(in crate::net::tls) fn admit(&self, chain: &[CertificateDer<'_>]) -> bool {
        let chain = chain.iter().filter_map(|it| Certificate::parse(it));
        let mut names = chain.flat_map(|it| [it.issuer, it.subject]).filter_map(comparable);
        self.0.is_empty() || names.any(|name| self.0.contains(&name))
    }
}

#[derive(Debug)]
pub(super) struct Chooser {
    keys: Vec<Arc<CertifiedKey>>,
    has_warned: AtomicBool,
}

impl Chooser {
    pub(super) fn new(mut keys: Vec<CertifiedKey>) -> Self {
        // Java goes by the broker's order of algorithms, in which RSA comes last.
        keys.sort_by_key(|it| it.key.algorithm() == SignatureAlgorithm::RSA);
        Self { keys: keys.into_iter().map(Arc::new).collect(), has_warned: false.into() }
    }
}

impl ResolvesClientCert for Chooser {
    fn resolve(&self, issuers: &[&[u8]], schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        let issuers = Issuers::new(issuers);
        let chosen = (self.keys.iter())
            .find(|key| key.key.choose_scheme(schemes).is_some() && issuers.admit(&key.cert));
        if chosen.is_none() && self.has_certs() && !self.has_warned.swap(true, Ordering::Relaxed) {
            warn_of_no_certificate();
        }
        chosen.cloned()
    }

    fn has_certs(&self) -> bool {
        !self.keys.is_empty()
    }
}

/// Notes the issuers, and presents nothing.
#[cfg(feature = "openssl")]
#[derive(Debug, Default)]
pub(in crate::net::tls) struct Witness(pub(in crate::net::tls) OnceLock<Issuers>);

#[cfg(feature = "openssl")]
impl ResolvesClientCert for Witness {
    fn resolve(&self, issuers: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.0.get_or_init(|| Issuers::new(issuers));
        None
    }

    fn has_certs(&self) -> bool {
        false
    }
}
