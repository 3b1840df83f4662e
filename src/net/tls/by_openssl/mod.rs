//! TLS by the system's OpenSSL. What no setting decides is left to the system's policy.

mod context;
mod identity;
mod refusal;

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use identity::Identity;
#[cfg(feature = "oidc")]
pub(super) use identity::{sign, unlock};
use openssl::error::ErrorStack;
use openssl::provider::Provider;
use openssl::ssl::{Ssl, SslContext};
pub(super) use refusal::{classify, is_about_client_certificate};
use rustls::pki_types::ServerName;
use tokio::io::BufWriter;
use tokio_openssl::SslStream;

use super::by_rustls::Issuers;
use super::refusal::warn_of_no_certificate;
use super::sources::Sources;
use crate::config::SecuritySettings;
use crate::error::Result;
use crate::net::Socket;
use crate::util::KIB;

/// The most that one TLS record holds. A request is many small segments, and each would become a
/// record and a system call.
const WRITE_BUFFER: usize = 16 * KIB;

pub(in crate::net) struct Context {
    ssl: SslContext,
    checks_name: bool,
    identities: Vec<Identity>,
    /// The identity that a broker asked for last.
    preferred: AtomicUsize,
    has_warned: AtomicBool,
    _providers: Vec<Provider>,
}

impl Context {
    pub(super) fn new(settings: &SecuritySettings, sources: &Sources) -> Result<Self> {
        let providers = context::load_providers(settings)?;
        let ssl = context::build(settings, sources)?;
        let mut identities =
            sources.identities(settings, identity::unlock, |it| Identity::new(it, &ssl))?;
        // Java goes by the broker's order of algorithms, in which RSA comes last.
        identities.sort_by_key(Identity::is_rsa);
        Ok(Self {
            identities,
            ssl,
            checks_name: settings.verify_hostname.0,
            preferred: 0.into(),
            has_warned: false.into(),
            _providers: providers,
        })
    }

    pub(super) fn offer(self: &Arc<Self>) -> Offer {
        let identity = Some(self.preferred.load(Relaxed)).filter(|_| !self.identities.is_empty());
        Offer { context: self.clone(), identity }
    }
}

pub(in crate::net) struct Offer {
    context: Arc<Context>,
    /// Which of the context's to present.
    identity: Option<usize>,
}

impl Offer {
    pub(super) async fn connect<S: Socket>(
        &self,
        name: &ServerName<'_>,
        socket: S,
    ) -> io::Result<impl Socket + use<S>> {
        let mut stream = SslStream::new(self.session(name)?, socket)?;
        match Pin::new(&mut stream).connect().await {
            Ok(()) => Ok(BufWriter::with_capacity(WRITE_BUFFER, stream)),
            Err(cause) => Err(refusal::of_handshake(cause, stream.ssl())),
        }
    }

    fn identity(&self) -> Option<&Identity> {
        self.identity.map(|index| &self.context.identities[index])
    }

    fn session(&self, name: &ServerName<'_>) -> Result<Ssl, ErrorStack> {
        let mut ssl = Ssl::new(&self.context.ssl)?;
        if let ServerName::DnsName(host) = name {
            ssl.set_hostname(host.as_ref())?;
        }
        match name {
            _ if !self.context.checks_name => {}
            ServerName::IpAddress(address) => ssl.param_mut().set_ip((*address).into())?,
            host => ssl.param_mut().set_host(&host.to_str())?,
        }
        self.identity().map(|identity| identity.present_in(&mut ssl)).transpose()?;
        Ok(ssl)
    }

    pub(super) fn has_certificate(&self) -> bool {
        self.identity.is_some()
    }

    /// What to present to a broker that trusts `issuers`, unless it is what this offer does. A
    /// certificate that is refused for another reason stays, or the client would change principal.
    pub(super) fn for_issuers(&self, issuers: &Issuers) -> Option<Self> {
        if issuers.admit(&self.identity()?.chain) {
            return None;
        }
        let context = self.context.clone();
        let identity = context.identities.iter().position(|it| issuers.admit(&it.chain));
        match identity {
            Some(index) => context.preferred.store(index, Relaxed),
            None if context.has_warned.swap(true, Relaxed) => {}
            None => warn_of_no_certificate(),
        }
        Some(Self { context, identity })
    }
}
