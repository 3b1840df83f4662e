//! TLS by rustls, with certificates that can be replaced on disk.

mod config;
mod container;
mod ec_key;
#[cfg(feature = "keystores")]
mod jks;
mod material;
#[cfg(feature = "keystores")]
mod pkcs12;
mod refusal;
mod sources;
mod verifier;

use std::sync::{Arc, Mutex};
use std::time::Duration;

pub(crate) use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::BufReader;
use tokio_rustls::TlsConnector;

#[cfg(feature = "oidc")]
pub(super) use config::for_token_endpoint;
pub(super) use refusal::explain;
use sources::Sources;

use super::Socket;
use super::hangup::broken;
use crate::config::SecuritySettings;
use crate::error::{Error, ErrorKind, Result};
use crate::util::{KIB, emit, lock};

pub(super) struct Tls {
    config: Arc<Mutex<Arc<ClientConfig>>>,
    /// Unless the configuration is the caller's own.
    reloader: Option<Arc<tokio::sync::Mutex<Reloader>>>,
}

impl Tls {
    /// rustls asks for 4 KiB at a time, which would be a system call each.
    const READ_BUFFER: usize = 64 * KIB;
    /// A connection goes on with what it has if the file system takes longer.
    const RELOAD_PATIENCE: Duration = Duration::from_secs(2);

    /// Reads the certificates and keys. This blocks.
    pub(super) fn new(settings: &SecuritySettings, own: Option<Arc<ClientConfig>>) -> Result<Self> {
        if let Some(config) = own {
            return match settings.tls_material().or(config::tuning(settings)) {
                Some(name) => {
                    Err(Error::config(format!("{name} cannot be used with rustls_config")))
                }
                None => Ok(Self { config: Arc::new(config.into()), reloader: None }),
            };
        }
        if !*settings.verify_certificates {
            tracing::warn!(
                "enable.ssl.certificate.verification=false: anyone can pose as a broker"
            );
        }
        let sources = Sources::read(settings)?;
        let config = Arc::new(Mutex::new(config::build(settings, &sources)?));
        let reloader = Reloader { settings: settings.clone(), seen: Some(sources) };
        Ok(Self { config, reloader: Some(Arc::new(reloader.into())) })
    }

    pub(super) async fn connect(
        &self,
        host: &str,
        socket: Box<dyn Socket>,
    ) -> Result<Box<dyn Socket>> {
        // Neither the dot of an absolute name nor the zone of an IPv6 address is in a certificate.
        let name = host.trim_end_matches('.').split('%').next().unwrap_or(host);
        let name = ServerName::try_from(name.to_owned())
            .map_err(|_| Error::config(format!("{host:?} is not a host name that TLS accepts")))?;
        let _ = tokio::time::timeout(Self::RELOAD_PATIENCE, self.reload()).await;
        let connector = TlsConnector::from(lock(&self.config).clone());
        match connector.connect(name, BufReader::with_capacity(Self::READ_BUFFER, socket)).await {
            Ok(stream) => Ok(Box::new(stream)),
            Err(cause) => Err(match explain(&cause).unwrap_or_else(|| broken(cause)) {
                error if error.kind() == ErrorKind::Network => {
                    error.context("the TLS handshake failed")
                }
                refusal => refusal,
            }),
        }
    }

    async fn reload(&self) {
        let Some(reloader) = self.reloader.clone() else { return };
        // The thread keeps the lock, so a file system that hangs takes up only one.
        let (mut reloader, config) = (reloader.lock_owned().await, self.config.clone());
        let reloaded = tokio::task::spawn_blocking(move || {
            reloader.changed().map(|new| new.map(|new| *lock(&config) = new))
        });
        match reloaded.await {
            Ok(Some(Ok(()))) => emit!(info, "using the TLS certificates that are now on disk"),
            Ok(Some(Err(error))) => emit!(warn, %error, "keeping the earlier TLS certificates"),
            Ok(None) | Err(_) => {}
        }
    }
}

struct Reloader {
    settings: SecuritySettings,
    /// What was on disk last time, good or bad, if it could be read. Content is compared because
    /// mounted secrets and quick rewrites can keep their times.
    seen: Option<Sources>,
}

impl Reloader {
    /// What the files make, if they have changed.
    fn changed(&mut self) -> Option<Result<Arc<ClientConfig>>> {
        let sources = Sources::read(&self.settings);
        if sources.as_ref().ok() == self.seen.as_ref() {
            return None;
        }
        self.seen = None;
        Some(sources.and_then(|sources| config::build(&self.settings, self.seen.insert(sources))))
    }
}
