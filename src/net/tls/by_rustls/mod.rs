//! From settings and their files to a rustls configuration.

mod chooser;
mod ec_key;
mod refusal;
mod suites;
mod verifier;
mod x509;

use std::sync::Arc;

use chooser::Chooser;
#[cfg(feature = "openssl")]
pub(super) use chooser::{Issuers, Witness};
pub(super) use refusal::classify;
use rustls::client::WebPkiServerVerifier;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::sign::CertifiedKey;
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, RootCertStore, SignatureScheme};
use verifier::Verifier;

use super::container;
use super::material::Identity;
use super::refusal::ONLY_OPENSSL;
use super::sources::{Sources, Unusable};
use super::versions::Versions;
use crate::config::{SecuritySettings, TlsBackend};
use crate::error::{Error, ErrorKind, Result};

pub(super) fn config(settings: &SecuritySettings, sources: &Sources) -> Result<Arc<ClientConfig>> {
    if let Some(setting) = settings.openssl_option() {
        let error = Error::new(ErrorKind::Unsupported, format!("rustls has no {setting}"));
        return Err(error.hint(ONLY_OPENSSL));
    }
    let provider = Arc::new(suites::only_listed(provider(*settings.tls_backend)?, settings)?);
    let verifier = verifier(settings, sources, &provider)?;
    let keys =
        sources.identities(settings, container::unlock, |it| certified_key(it, &provider))?;
    let Versions { tls12, tls13 } = Versions::new(settings)?;
    let versions =
        Vec::from_iter(tls13.then_some(&TLS13).into_iter().chain(tls12.then_some(&TLS12)));
    let builder = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&versions)
        .map_err(|_| Error::config("ssl.cipher.suites has none for the enabled versions of TLS"))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    Ok(Arc::new(builder.with_client_cert_resolver(Arc::new(Chooser::new(keys)))))
}

/// A configuration that only a server with a P-521 key completes, if `config` lacks that curve. It
/// checks nothing, so its connections are for nothing else.
pub(super) fn probe_for_p521(config: &ClientConfig) -> Option<Arc<ClientConfig>> {
    let (provider, p521) = (config.crypto_provider(), SignatureScheme::ECDSA_NISTP521_SHA512);
    if provider.signature_verification_algorithms.supported_schemes().contains(&p521) {
        return None;
    }
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&[&TLS13])
        .ok()?;
    let builder = builder
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier::Nothing(vec![p521])));
    Some(builder.with_no_client_auth().into())
}

/// A configuration that shows `witness` whom a server trusts, if the build has a provider. It checks
/// nothing, so its connections are for nothing else.
#[cfg(feature = "openssl")]
pub(super) fn probe_for_issuers(witness: Arc<Witness>) -> Option<Arc<ClientConfig>> {
    let provider = Arc::new(provider(TlsBackend::Rustls).ok()?);
    let mut schemes = provider.signature_verification_algorithms.supported_schemes();
    schemes.push(SignatureScheme::ECDSA_NISTP521_SHA512);
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().ok()?;
    let builder =
        builder.dangerous().with_custom_certificate_verifier(Arc::new(Verifier::Nothing(schemes)));
    Some(builder.with_client_cert_resolver(witness).into())
}

/// Never the process's default provider, which is the program's to choose.
pub(super) fn provider(backend: TlsBackend) -> Result<CryptoProvider> {
    #[cfg(feature = "tls")]
    if backend == TlsBackend::Rustls {
        #[allow(deprecated, reason = "it lacks post-quantum key exchange, but builds quickly")]
        return Ok(rustls::crypto::ring::default_provider());
    }
    #[cfg(feature = "aws-lc-rs")]
    if matches!(backend, TlsBackend::Rustls | TlsBackend::AwsLcRs) {
        return Ok(rustls::crypto::aws_lc_rs::default_provider());
    }
    Err(match backend {
        TlsBackend::AwsLcRs => Error::needs_feature("tls.backend=aws-lc-rs", "aws-lc-rs"),
        _ => Error::needs_feature("tls.backend=rustls", "tls").hint("or set tls.backend=openssl"),
    })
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
    let trusted = trusted(settings, sources)?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.iter().cloned());
    let mut chain = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone());
    if let Some(source) = &sources.revocations {
        chain = chain
            .with_crls(container::revocation_lists(source)?)
            .only_check_end_entity_revocation();
    }
    let chain = chain.build().map_err(|cause| match &sources.revocations {
        Some(source) => {
            source.refusal(cause).hint(format_args!("if it is in version 1, {ONLY_OPENSSL}"))
        }
        None => Error::config("there is no usable certificate to trust").caused_by(cause),
    })?;
    let pinned = if sources.trusted.is_empty() { Vec::new() } else { trusted };
    Ok(Verifier::Chain { chain, pinned, checks_name: settings.verify_hostname.0 })
}

/// The certificates in `sources`, or the platform's if there are none.
fn trusted(settings: &SecuritySettings, sources: &Sources) -> Result<Vec<CertificateDer<'static>>> {
    if sources.trusted.is_empty() {
        let platform = rustls_native_certs::load_native_certs().certs;
        return if platform.is_empty() { Err(sources.nothing_to_trust()) } else { Ok(platform) };
    }
    let (mut all, mut unread) = (Vec::new(), None);
    for source in &sources.trusted {
        let certificates = sources.trusted_in(source, settings)?;
        if source.has_trust_settings() {
            unread =
                Some(source.refusal("rustls cannot read a TRUSTED CERTIFICATE").hint(ONLY_OPENSSL));
        } else if !certificates.iter().any(|it| webpki::anchor_from_trusted_cert(it).is_ok()) {
            return Err(source.refusal("it has no usable certificate"));
        }
        all.extend(certificates);
    }
    match unread {
        Some(error) if all.is_empty() => return Err(error),
        Some(error) => tracing::warn!(%error, "leaving out some of the certificates to trust"),
        None => {}
    }
    Ok(all)
}

fn certified_key(identity: Identity, provider: &CryptoProvider) -> Result<CertifiedKey, Unusable> {
    let Identity { key, mut certificates } = identity;
    let completed = certificates.iter().filter_map(|it| ec_key::completed(&key, it));
    let mut forms = std::iter::once(key.clone_key()).chain(completed);
    let key = forms.find_map(|it| provider.key_provider.load_private_key(it).ok()).ok_or_else(|| {
        let problem = "its key is not RSA of 2048 to 4096 bits, ECDSA P-256 or P-384, or Ed25519, or no \
                       certificate is for it";
        Unusable::Key(Error::config(problem).hint(ONLY_OPENSSL))
    })?;
    // Searched for, because rustls cannot parse the version 1 certificates that brokers accept.
    let is_for_key = |certificate: &CertificateDer<'_>| {
        key.public_key()
            .is_none_or(|public| certificate.windows(public.len()).any(|it| it == &*public))
    };
    let leaf = certificates.iter().position(is_for_key).ok_or(Unusable::NoCertificateForKey)?;
    certificates[..=leaf].rotate_right(1);
    Ok(CertifiedKey::new(certificates, key))
}
