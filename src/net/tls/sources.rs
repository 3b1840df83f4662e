//! Which certificates and keys the TLS settings name, whatever the backend.

use rustls::pki_types::CertificateDer;

use super::container;
use super::material::{Identity, Password, Unlock, Wanted};
use super::source::Source;
use crate::config::SecuritySettings;
use crate::error::{Error, Result};

/// What the user calls the settings for the certificates to trust.
#[derive(PartialEq, Eq)]
struct TrustNames {
    location: &'static str,
    text: &'static str,
    password: &'static str,
}

#[derive(PartialEq, Eq)]
pub(super) struct Sources {
    trust_names: TrustNames,
    pub(super) trusted: Vec<Source>,
    pub(super) revocations: Option<Source>,
    keystore: Option<Source>,
    chain: Option<Source>,
    key: Option<Source>,
}

/// The client's keys, each with certificates. Nothing has checked yet that they belong together.
struct Candidates<'a> {
    identities: Vec<Identity>,
    key_source: &'a Source,
    chain_source: &'a Source,
}

/// Why a backend cannot use an [`Identity`].
pub(super) enum Unusable {
    Key(Error),
    NoCertificateForKey,
}

impl Sources {
    pub(super) fn for_brokers(settings: &SecuritySettings) -> Result<Self> {
        let names = TrustNames {
            location: "ssl.truststore.location",
            text: "ssl.truststore.certificates",
            password: "ssl.truststore.password",
        };
        Self::read(settings, names)
    }

    #[cfg(feature = "oidc")]
    pub(super) fn for_token_endpoint(settings: &SecuritySettings) -> Result<Self> {
        let names = TrustNames {
            location: "https.ca.location",
            text: "https.ca.pem",
            password: "https.ca.password",
        };
        Self::read(settings, names)
    }

    fn read(settings: &SecuritySettings, trust_names: TrustNames) -> Result<Self> {
        let either = |file: Option<Source>, text: Option<Source>| match (file, text) {
            (Some(file), Some(text)) => Err(not_both(&file, &text)),
            (file, text) => Ok(file.or(text)),
        };
        let mut trusted = Source::files(trust_names.location, &settings.truststore_location)?;
        trusted.extend(Source::text(trust_names.text, &settings.ca_pem));
        Ok(Self {
            trust_names,
            trusted,
            revocations: Source::file("ssl.crl.location", &settings.crl_location)?,
            keystore: Source::file("ssl.keystore.location", &settings.keystore_location)?,
            chain: either(
                Source::file("ssl.certificate.location", &settings.certificate_location)?,
                Source::text("ssl.keystore.certificate.chain", &settings.certificate_pem),
            )?,
            key: either(
                Source::file("ssl.key.location", &settings.key_location)?,
                Source::text("ssl.keystore.key", &settings.key_pem),
            )?,
        })
    }

    /// The certificates in one of [`trusted`](Self::trusted).
    pub(super) fn trusted_in(
        &self,
        source: &Source,
        settings: &SecuritySettings,
    ) -> Result<Vec<CertificateDer<'static>>> {
        let password = Password(self.trust_names.password, &settings.truststore_password);
        Ok(container::parse(source, password, Wanted::Certificates)?.certificates)
    }

    pub(super) fn nothing_to_trust(&self) -> Error {
        let advice =
            format!("install its ca-certificates package, or set {}", self.trust_names.location);
        Error::config("this system has no trusted certificates").hint(advice)
    }

    /// What `adopt` makes of the client's keys. One that it refuses is left out, unless all are.
    pub(super) fn identities<T>(
        &self,
        settings: &SecuritySettings,
        unlock: Unlock,
        adopt: impl Fn(Identity) -> Result<T, Unusable>,
    ) -> Result<Vec<T>> {
        let Some(Candidates { identities, key_source, chain_source }) =
            self.candidates(settings, unlock)?
        else {
            return Ok(Vec::new());
        };
        let (mut usable, mut refusal) = (Vec::new(), None);
        for identity in identities {
            match adopt(identity) {
                Ok(adopted) => usable.push(adopted),
                Err(Unusable::Key(error)) => refusal = Some(error.context(&key_source.origin)),
                Err(Unusable::NoCertificateForKey) => {
                    let problem = format!("no certificate is for the key in {}", key_source.origin);
                    refusal = Some(chain_source.refusal(problem));
                }
            }
        }
        match refusal {
            Some(error) if usable.is_empty() => return Err(error),
            Some(error) => tracing::warn!(%error, "leaving out one of the client's keys"),
            None => {}
        }
        Ok(usable)
    }

    fn candidates(
        &self,
        settings: &SecuritySettings,
        unlock: Unlock,
    ) -> Result<Option<Candidates<'_>>> {
        let (key_source, chain_source) = match (&self.keystore, &self.key, &self.chain) {
            (None, None, None) => return Ok(None),
            (None, Some(key), Some(chain)) => (key, Some(chain)),
            (Some(both), None, None) | (None, Some(both), None) | (None, None, Some(both)) => {
                (both, None)
            }
            (Some(store), Some(other), _) | (Some(store), _, Some(other)) => {
                return Err(not_both(store, other));
            }
        };
        let store = Password("ssl.keystore.password", &settings.keystore_password);
        let own = Password("ssl.key.password", &settings.key_password);
        let for_key =
            if own.1.non_empty().is_none() && store.1.non_empty().is_some() { store } else { own };
        let mut identities =
            container::parse(key_source, store, Wanted::Identities(for_key, unlock))?.identities;
        if identities.is_empty() {
            let advice = "a separate one goes in ssl.key.location";
            return Err(key_source.refusal("it has no private key").hint(advice));
        }
        if let Some(source) = chain_source {
            let chain = container::parse(source, store, Wanted::Chain)?.certificates;
            identities.iter_mut().for_each(|identity| identity.certificates.clone_from(&chain));
        }
        let chain_source = chain_source.unwrap_or(key_source);
        if identities.iter().all(|identity| identity.certificates.is_empty()) {
            let advice = "a separate one goes in ssl.certificate.location";
            return Err(chain_source.refusal("it has no certificate").hint(advice));
        }
        Ok(Some(Candidates { identities, key_source, chain_source }))
    }
}

fn not_both(one: &Source, other: &Source) -> Error {
    Error::config(format!("give {} or {}, not both", one.origin, other.origin))
}
