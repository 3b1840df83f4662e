//! From settings and their files to a rustls configuration.

use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, RootCertStore, SupportedCipherSuite, SupportedProtocolVersion};

use super::material::{Material, Password, Wanted};
use super::sources::{Source, Sources};
use super::verifier::Verifier;
use super::{container, ec_key};
use crate::config::SecuritySettings;
use crate::error::{Error, Result};

pub(super) fn build(settings: &SecuritySettings, sources: &Sources) -> Result<Arc<ClientConfig>> {
    let provider = Arc::new(provider(settings)?);
    let verifier = verifier(settings, sources, &provider)?;
    let identity = identity(settings, sources, &provider)?;
    let builder = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&versions(settings)?)
        .map_err(|_| Error::config("ssl.cipher.suites has none for the enabled versions of TLS"))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    Ok(Arc::new(match identity {
        Some(identity) => {
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
        }
        None => builder.with_no_client_auth(),
    }))
}

/// A setting that changes how TLS is done, if one is given.
pub(super) fn tuning(settings: &SecuritySettings) -> Option<&'static str> {
    let changed = [
        ("ssl.endpoint.identification.algorithm", !settings.verify_hostname.0),
        ("enable.ssl.certificate.verification", !*settings.verify_certificates),
        ("ssl.cipher.suites", !settings.cipher_suites.is_empty()),
        (
            "ssl.enabled.protocols or ssl.protocol",
            !versions(settings).is_ok_and(|it| it.len() == 2),
        ),
    ];
    changed.into_iter().find_map(|(name, is_changed)| is_changed.then_some(name))
}

fn versions(settings: &SecuritySettings) -> Result<Vec<&'static SupportedProtocolVersion>> {
    let allows_newest = match settings.tls_newest_version.to_ascii_uppercase().as_str() {
        "TLSV1.3" | "TLS" | "SSL" | "" => true,
        "TLSV1.2" => false,
        _ => return Err(Error::config("ssl.protocol takes TLSv1.2, TLSv1.3 or TLS")),
    };
    let enabled = &*settings.tls_versions;
    let is_enabled =
        |name| enabled.is_empty() || enabled.iter().any(|it| it.eq_ignore_ascii_case(name));
    let versions =
        [(&TLS13, allows_newest && is_enabled("TLSv1.3")), (&TLS12, is_enabled("TLSv1.2"))];
    let versions: Vec<_> = versions.into_iter().filter(|it| it.1).map(|it| it.0).collect();
    if versions.is_empty() {
        return Err(Error::config(
            "ssl.enabled.protocols and ssl.protocol must allow TLSv1.2 or TLSv1.3",
        ));
    }
    Ok(versions)
}

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds with only a C compiler"
)]
fn cryptography() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

fn provider(settings: &SecuritySettings) -> Result<CryptoProvider> {
    let mut provider = cryptography();
    let listed: Vec<_> = settings.cipher_suites.iter().flat_map(|it| it.split(':')).collect();
    if listed.is_empty() {
        return Ok(provider);
    }
    let name =
        |suite: &SupportedCipherSuite| format!("{:?}", suite.suite()).replace("TLS13", "TLS");
    let all: Vec<_> = provider.cipher_suites.iter().map(name).collect();
    // What is left of a name once the ways in which IANA and OpenSSL differ are taken out.
    let essence = |name: &str| {
        let name = name.to_ascii_uppercase().replace("POLY1305_SHA256", "POLY1305");
        name.replace("TLS", "").replace("WITH", "").replace(['-', '_'], "")
    };
    provider
        .cipher_suites
        .retain(|suite| listed.iter().any(|it| essence(it) == essence(&name(suite))));
    if provider.cipher_suites.is_empty() {
        return Err(Error::config(format!("ssl.cipher.suites names none of {}", all.join(", "))));
    }
    Ok(provider)
}

fn verifier(
    settings: &SecuritySettings,
    sources: &Sources,
    provider: &Arc<CryptoProvider>,
) -> Result<Verifier> {
    if !*settings.verify_certificates {
        return Ok(Verifier::Nothing(
            provider.signature_verification_algorithms.supported_schemes(),
        ));
    }
    let password = Password("ssl.truststore.password", &settings.truststore_password);
    let trusted = trusted(&sources.trusted, password, "ssl.truststore.location")?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.iter().cloned());
    let mut chain = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone());
    if let Some(source) = &sources.revocations {
        chain = chain
            .with_crls(container::revocation_lists(source)?)
            .only_check_end_entity_revocation();
    }
    let chain = chain.build().map_err(|cause| match &sources.revocations {
        Some(source) => source.refusal(cause),
        None => Error::config("there is no usable certificate to trust").caused_by(cause),
    })?;
    let pinned = if sources.trusted.is_empty() { Vec::new() } else { trusted };
    Ok(Verifier::Chain { chain, pinned, checks_name: settings.verify_hostname.0 })
}

/// The certificates in `sources`, or the platform's if there are none.
fn trusted(
    sources: &[Source],
    password: Password<'_>,
    setting: &str,
) -> Result<Vec<CertificateDer<'static>>> {
    let mut all = Vec::new();
    for source in sources {
        let certificates = container::parse(source, password, Wanted::Certificates)?.certificates;
        if !certificates.iter().any(|it| webpki::anchor_from_trusted_cert(it).is_ok()) {
            return Err(source.refusal("it has no usable certificate"));
        }
        all.extend(certificates);
    }
    if sources.is_empty() {
        all = rustls_native_certs::load_native_certs().certs;
    }
    if all.is_empty() {
        let advice = format!("install its ca-certificates package, or set {setting}");
        return Err(Error::config("this system has no trusted certificates").hint(advice));
    }
    Ok(all)
}

/// This blocks.
#[cfg(feature = "oidc")]
pub(in crate::net) fn for_token_endpoint(settings: &SecuritySettings) -> Result<Arc<ClientConfig>> {
    let mut sources = Source::files("https.ca.location", &settings.oidc_ca_location)?;
    sources.extend(Source::text("https.ca.pem", &settings.oidc_ca_pem));
    let password = Password("https.ca.password", &settings.oidc_ca_password);
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted(&sources, password, "https.ca.location")?);
    let builder = ClientConfig::builder_with_provider(cryptography().into())
        .with_safe_default_protocol_versions()
        .map_err(Error::config)?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth().into())
}

fn identity(
    settings: &SecuritySettings,
    sources: &Sources,
    provider: &CryptoProvider,
) -> Result<Option<CertifiedKey>> {
    let (key_source, chain_source) = match (&sources.keystore, &sources.key, &sources.chain) {
        (None, None, None) => return Ok(None),
        (None, Some(key), Some(chain)) => (key, Some(chain)),
        (Some(both), None, None) | (None, Some(both), None) | (None, None, Some(both)) => {
            (both, None)
        }
        (Some(store), Some(other), _) | (Some(store), _, Some(other)) => {
            return Err(Error::config(format!(
                "give {} or {}, not both",
                store.origin, other.origin
            )));
        }
    };
    let store = Password("ssl.keystore.password", &settings.keystore_password);
    let own = Password("ssl.key.password", &settings.key_password);
    let for_key =
        if own.1.non_empty().is_none() && store.1.non_empty().is_some() { store } else { own };
    let Material { mut certificates, key } =
        container::parse(key_source, store, Wanted::Identity(for_key))?;
    let key = key.ok_or_else(|| {
        key_source.refusal("it has no private key").hint("a separate one goes in ssl.key.location")
    })?;
    if let Some(source) = chain_source {
        certificates = container::parse(source, store, Wanted::Certificates)?.certificates;
    }
    let chain_source = chain_source.unwrap_or(key_source);
    if certificates.is_empty() {
        let advice = "a separate one goes in ssl.certificate.location";
        return Err(chain_source.refusal("it has no certificate").hint(advice));
    }
    let completed = certificates.iter().filter_map(|it| ec_key::completed(&key, it));
    let mut forms = std::iter::once(key.clone_key()).chain(completed);
    let key =
        forms.find_map(|it| provider.key_provider.load_private_key(it).ok()).ok_or_else(|| {
            key_source.refusal(
                "its key is not RSA of 2048 to 4096 bits, ECDSA P-256 or P-384, or Ed25519, or no \
             certificate is for it",
            )
        })?;
    // Searched for, because rustls cannot parse the version 1 certificates that brokers accept.
    let is_for_key = |certificate: &CertificateDer<'_>| {
        key.public_key()
            .is_none_or(|public| certificate.windows(public.len()).any(|it| it == &*public))
    };
    let leaf = certificates.iter().position(is_for_key).ok_or_else(|| {
        chain_source.refusal(format_args!("no certificate is for the key in {}", key_source.origin))
    })?;
    certificates[..=leaf].rotate_right(1);
    Ok(Some(CertifiedKey::new(certificates, key)))
}
