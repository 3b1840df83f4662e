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
pub(super) use refusal::classify;
use rustls::pki_types::ServerName;
use tokio::io::BufWriter;
use tokio_openssl::SslStream;

use super::refusal::warn_of_no_certificate;
use super::sources::Sources;
use crate::config::SecuritySettings;
use crate::error::{Error, Result};
use crate::net::Socket;
use crate::util::KIB;

/// The most that one TLS record holds. A request is many small segments, and each would become a
/// record and a system call.
const WRITE_BUFFER: usize = 16 * KIB;

pub(in crate::net) struct Context {
    ssl: SslContext,
    checks_name: bool,
    identities: Vec<Identity>,
    /// The identity that a broker accepted last.
    preferred: AtomicUsize,
    has_warned: AtomicBool,
    _providers: Vec<Provider>,
}

impl Context {
    pub(super) fn new(settings: &SecuritySettings, sources: &Sources) -> Result<Self> {
        let providers = context::load_providers(settings)?;
        let ssl = context::build(settings, sources)?;
        Ok(Self {
            identities: sources
                .identities(settings, identity::unlock, |it| Identity::new(it, &ssl))?,
            ssl,
            checks_name: settings.verify_hostname.0,
            preferred: 0.into(),
            has_warned: false.into(),
            _providers: providers,
        })
    }

    pub(super) fn offers(self: &Arc<Self>) -> impl Iterator<Item = Offer> {
        let first = self.preferred.load(Relaxed);
        let in_turn = (first..self.identities.len()).chain(0..first);
        in_turn.map(Some).chain([None]).map(|identity| Offer { context: self.clone(), identity })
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

    /// One that has expired stays the client's own, or its renewal would be a change of principal.
    pub(super) fn was_declined(&self, error: &Error) -> bool {
        refusal::is_about_client_certificate(error)
            && self.identity().is_none_or(Identity::is_current)
    }

    pub(super) fn accepted(&self) {
        let context = &self.context;
        match self.identity {
            Some(index) => context.preferred.store(index, Relaxed),
            None if context.identities.is_empty() || context.has_warned.swap(true, Relaxed) => {}
            None => warn_of_no_certificate(),
        }
    }
}
