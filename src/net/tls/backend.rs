//! The library that `tls.backend` chooses, set up for handshakes.

use std::io;
use std::sync::Arc;

use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::BufReader;
use tokio_rustls::TlsConnector;

#[cfg(feature = "openssl")]
use super::by_openssl;
use super::by_rustls;
use super::refusal::{ONLY_OPENSSL, explain};
use super::sources::Sources;
use crate::config::{SecuritySettings, TlsBackend};
use crate::error::{Error, ErrorKind, Result};
use crate::net::Socket;
use crate::net::hangup::broken;
use crate::util::KIB;

/// Both libraries ask for a few KiB at a time, which would be a system call each.
const READ_BUFFER: usize = 64 * KIB;

pub(super) enum Backend {
    Rustls(Arc<ClientConfig>),
    #[cfg(feature = "openssl")]
    OpenSsl(Arc<by_openssl::Context>),
}

impl Backend {
    pub(super) fn new(settings: &SecuritySettings, sources: &Sources) -> Result<Self> {
        match *settings.tls_backend {
            #[cfg(feature = "openssl")]
            TlsBackend::OpenSsl => {
                Ok(Self::OpenSsl(by_openssl::Context::new(settings, sources)?.into()))
            }
            #[cfg(not(feature = "openssl"))]
            TlsBackend::OpenSsl => Err(Error::needs_feature("tls.backend=openssl", "openssl")),
            TlsBackend::Rustls | TlsBackend::AwsLcRs => {
                by_rustls::config(settings, sources).map(Self::Rustls)
            }
        }
    }

    pub(super) fn offer(&self) -> Offer {
        match self {
            Self::Rustls(config) => Offer::Rustls(config.clone()),
            #[cfg(feature = "openssl")]
            Self::OpenSsl(context) => Offer::OpenSsl(context.offer()),
        }
    }
}

/// A way to shake hands.
pub(in crate::net) enum Offer {
    Rustls(Arc<ClientConfig>),
    #[cfg(feature = "openssl")]
    OpenSsl(by_openssl::Offer),
}

impl Offer {
    /// Shakes hands with a broker.
    pub(in crate::net) async fn connect(
        &self,
        host: &str,
        socket: Box<dyn Socket>,
    ) -> Result<Box<dyn Socket>> {
        self.shake_hands(server_name(host)?, socket).await.map_err(|cause| {
            match explain(&cause).unwrap_or_else(|| broken(cause)) {
                error if error.kind() == ErrorKind::Network => {
                    error.context("the TLS handshake failed")
                }
                refusal => refusal,
            }
        })
    }

    #[cfg(feature = "oidc")]
    pub(in crate::net) async fn connect_to_token_endpoint(
        &self,
        host: &str,
        socket: Box<dyn Socket>,
    ) -> Result<Box<dyn Socket>> {
        let socket = self.shake_hands(server_name(host)?, socket).await;
        socket.map_err(super::refusal::explain_for_token_endpoint)
    }

    async fn shake_hands(
        &self,
        name: ServerName<'static>,
        socket: Box<dyn Socket>,
    ) -> io::Result<Box<dyn Socket>> {
        let socket = BufReader::with_capacity(READ_BUFFER, socket);
        Ok(match self {
            Self::Rustls(config) => {
                Box::new(TlsConnector::from(config.clone()).connect(name, socket).await?)
            }
            #[cfg(feature = "openssl")]
            Self::OpenSsl(offer) => Box::new(offer.connect(&name, socket).await?),
        })
    }

    /// In TLS 1.3, Kafka hangs up without an alert on a client that lacks the curve of its key. This
    /// finds out whether it has, on a connection of its own.
    pub(in crate::net) async fn explain_hangup(
        &self,
        host: &str,
        dial: impl Future<Output = Result<Box<dyn Socket>>>,
    ) -> Option<Error> {
        let probe = match self {
            Self::Rustls(config) => Self::Rustls(by_rustls::probe_for_p521(config)?),
            #[cfg(feature = "openssl")]
            Self::OpenSsl(_) => return None,
        };
        probe.connect(host, dial.await.ok()?).await.ok()?;
        Some(
            Error::new(ErrorKind::Authentication, "the broker has a P-521 key, which rustls lacks")
                .hint(ONLY_OPENSSL),
        )
    }

    /// Another offer, if `error` came of a certificate whose issuer the broker does not trust.
    ///
    /// rustls chooses when the broker names its issuers. OpenSSL's bindings do not show those, so
    /// rustls reads them on a connection of its own.
    #[cfg_attr(not(feature = "openssl"), expect(unused_variables))]
    pub(in crate::net) async fn after_refusal(
        &self,
        error: &Error,
        host: &str,
        dial: impl Future<Output = Result<Box<dyn Socket>>>,
    ) -> Option<Self> {
        match self {
            #[cfg(feature = "openssl")]
            Self::OpenSsl(offer)
                if offer.has_certificate() && by_openssl::is_about_client_certificate(error) =>
            {
                let witness = Arc::<by_rustls::Witness>::default();
                let probe = Self::Rustls(by_rustls::probe_for_issuers(witness.clone())?);
                // The broker may well refuse it, but only after it has named them.
                let _ = probe.connect(host, dial.await.ok()?).await;
                offer.for_issuers(witness.0.get()?).map(Self::OpenSsl)
            }
            _ => None,
        }
    }
}

fn server_name(host: &str) -> Result<ServerName<'static>> {
    // Neither the dot of an absolute name nor the zone of an IPv6 address is in a certificate.
    let name = host.trim_end_matches('.').split('%').next().unwrap_or(host);
    ServerName::try_from(name.to_owned())
        .map_err(|_| Error::config(format!("{host:?} is not a host name that TLS accepts")))
}
