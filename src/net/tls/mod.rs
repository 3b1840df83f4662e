//! TLS by rustls or OpenSSL, with certificates that can be replaced on disk.

mod backend;
#[cfg(feature = "openssl")]
mod by_openssl;
mod by_rustls;
mod container;
#[cfg(feature = "_keystores")]
mod jks;
mod material;
#[cfg(feature = "_keystores")]
mod pkcs12;
mod refusal;
#[cfg(feature = "oidc")]
mod signature;
mod source;
mod sources;
mod versions;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use backend::Backend;
pub(super) use backend::Offer;
pub(super) use refusal::explain;
pub(crate) use rustls::ClientConfig;
#[cfg(feature = "oidc")]
pub(super) use signature::sign_assertion;
use sources::Sources;
use versions::Versions;

use crate::config::{SecuritySettings, TlsBackend};
use crate::error::{Error, Result};
use crate::util::{emit, lock};

pub(super) struct Tls {
    backend: Arc<Mutex<Backend>>,
    /// Unless the configuration is the caller's own.
    reloader: Option<Arc<tokio::sync::Mutex<Reloader>>>,
}

impl Tls {
    /// A connection goes on with what it has if the file system takes longer.
    const RELOAD_PATIENCE: Duration = Duration::from_secs(2);

    /// Reads the certificates and keys. This blocks.
    pub(super) fn new(settings: &SecuritySettings, own: Option<Arc<ClientConfig>>) -> Result<Self> {
        if let Some(config) = own {
            return match settings.tls_material().or(tuning(settings)) {
                Some(name) => {
                    Err(Error::config(format!("{name} cannot be used with rustls_config")))
                }
                None => {
                    Ok(Self { backend: Arc::new(Backend::Rustls(config).into()), reloader: None })
                }
            };
        }
        if !*settings.verify_certificates {
            tracing::warn!(
                "enable.ssl.certificate.verification=false: anyone can pose as a broker"
            );
        }
        let sources = Sources::for_brokers(settings)?;
        let backend = Arc::new(Mutex::new(Backend::new(settings, &sources)?));
        let reloader = Reloader { settings: settings.clone(), seen: Some(sources) };
        Ok(Self { backend, reloader: Some(Arc::new(reloader.into())) })
    }

    /// The way to shake hands with the files of the moment.
    pub(super) async fn offer(&self) -> Offer {
        let _ = tokio::time::timeout(Self::RELOAD_PATIENCE, self.reload()).await;
        lock(&self.backend).offer()
    }

    async fn reload(&self) {
        let Some(reloader) = self.reloader.clone() else { return };
        // The thread keeps the lock, so a file system that hangs takes up only one.
        let (mut reloader, backend) = (reloader.lock_owned().await, self.backend.clone());
        let reloaded = tokio::task::spawn_blocking(move || {
            reloader.changed().map(|new| new.map(|new| *lock(&backend) = new))
        });
        match reloaded.await {
            Ok(Some(Ok(()))) => emit!(info, "using the TLS certificates that are now on disk"),
            Ok(Some(Err(error))) => emit!(warn, %error, "keeping the earlier TLS certificates"),
            Ok(None) | Err(_) => {}
        }
    }
}

/// A setting that changes how TLS is done, if one is given.
fn tuning(settings: &SecuritySettings) -> Option<&'static str> {
    let has_both_versions = Versions::new(settings).is_ok_and(|it| it.tls12 && it.tls13);
    let changed = [
        ("tls.backend", *settings.tls_backend != TlsBackend::Rustls),
        ("ssl.endpoint.identification.algorithm", !settings.verify_hostname.0),
        ("enable.ssl.certificate.verification", !*settings.verify_certificates),
        ("ssl.cipher.suites", !settings.cipher_suites.is_empty()),
        ("ssl.enabled.protocols or ssl.protocol", !has_both_versions),
    ];
    let changed = changed.into_iter().find_map(|(name, is_changed)| is_changed.then_some(name));
    changed.or(settings.openssl_option())
}

struct Reloader {
    settings: SecuritySettings,
    /// What was on disk last time, good or bad, if it could be read. Content is compared because
    /// mounted secrets and quick rewrites can keep their times.
    seen: Option<Sources>,
}

impl Reloader {
    /// What the files make, if they have changed.
    fn changed(&mut self) -> Option<Result<Backend>> {
        let sources = Sources::for_brokers(&self.settings);
        if sources.as_ref().ok() == self.seen.as_ref() {
            return None;
        }
        self.seen = None;
        Some(sources.and_then(|sources| Backend::new(&self.settings, self.seen.insert(sources))))
    }
}

/// `settings` are those of the endpoint, not of the brokers. This blocks.
#[cfg(feature = "oidc")]
pub(super) fn for_token_endpoint(settings: &SecuritySettings) -> Result<Offer> {
    let backend = Backend::new(settings, &Sources::for_token_endpoint(settings)?)?;
    Ok(backend.offer())
}
