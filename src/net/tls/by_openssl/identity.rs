//! The client's keys and their chains, as OpenSSL takes them.

use openssl::error::ErrorStack;
use openssl::pkey::{Id, PKey, Private};
use openssl::provider::Provider;
use openssl::ssl::{Ssl, SslContext};
use openssl::x509::X509;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::refusal::Reason;
use crate::error::{Error, Result};
use crate::net::tls::material::{self, Password};
use crate::net::tls::sources::Unusable;

pub(super) struct Identity {
    key: PKey<Private>,
    leaf: X509,
    issuers: Vec<X509>,
    pub(super) chain: Vec<CertificateDer<'static>>,
}

impl Identity {
    pub(super) fn new(given: material::Identity, context: &SslContext) -> Result<Self, Unusable> {
        let refused = |cause| {
            Unusable::Key(
                Error::config("OpenSSL refuses its key or a certificate")
                    .caused_by(Reason::of(&cause)),
            )
        };
        let key = PKey::private_key_from_der(given.key.secret_der()).map_err(refused)?;
        let chain: Result<Vec<_>, _> =
            given.certificates.iter().map(|it| X509::from_der(it)).collect();
        let mut issuers = chain.map_err(refused)?;
        let is_for_key =
            |certificate: &X509| certificate.public_key().is_ok_and(|it| it.public_eq(&key));
        let leaf = issuers
            .remove(issuers.iter().position(is_for_key).ok_or(Unusable::NoCertificateForKey)?);
        let identity = Self { key, leaf, issuers, chain: given.certificates };
        // This is where the security level applies.
        Ssl::new(context).and_then(|mut ssl| identity.present_in(&mut ssl)).map_err(refused)?;
        Ok(identity)
    }

    pub(super) fn present_in(&self, ssl: &mut Ssl) -> Result<(), ErrorStack> {
        ssl.set_certificate(&self.leaf)?;
        ssl.set_private_key(&self.key)?;
        self.issuers.iter().try_for_each(|issuer| ssl.add_chain_cert(issuer.clone()))
    }

    pub(super) fn is_rsa(&self) -> bool {
        matches!(self.key.id(), Id::RSA | Id::RSA_PSS)
    }
}

/// An [`Unlock`](material::Unlock).
pub(in crate::net::tls) fn unlock(
    key: &pem::Pem,
    password: Password<'_>,
) -> Result<PrivateKeyDer<'static>> {
    let (text, secret) = (pem::encode(key), password.1.expose().as_bytes());
    let decrypt = || {
        PKey::private_key_from_pem_callback(text.as_bytes(), |room| {
            Ok(room.iter_mut().zip(secret).map(|(slot, byte)| *slot = *byte).count())
        })
    };
    // Single DES and its like are in a provider of their own, which is loaded only for this moment.
    let key = decrypt().or_else(|cause| match Provider::try_load(None, "legacy", true) {
        Ok(_legacy) => decrypt(),
        Err(_) => Err(cause),
    });
    match key.and_then(|key| key.private_key_to_pkcs8()) {
        Ok(der) => Ok(PrivateKeyDer::Pkcs8(der.into())),
        Err(cause) if cause.errors().iter().any(is_missing_cipher) => Err(Error::config(
            "its key is encrypted with a cipher that this OpenSSL lacks or forbids",
        )),
        Err(_) => Err(password.refusal()),
    }
}

/// With SHA-256. `None` if the key is not for `algorithm`.
#[cfg(feature = "oidc")]
pub(in crate::net::tls) fn sign(
    key: &PrivateKeyDer<'_>,
    algorithm: crate::config::AssertionAlgorithm,
    message: &[u8],
) -> Option<Vec<u8>> {
    let key = PKey::private_key_from_der(key.secret_der()).ok()?;
    let suits = match algorithm {
        crate::config::AssertionAlgorithm::Rs256 => key.id() == openssl::pkey::Id::RSA,
        crate::config::AssertionAlgorithm::Es256 => {
            key.ec_key().ok()?.group().curve_name() == Some(openssl::nid::Nid::X9_62_PRIME256V1)
        }
    };
    let mut signer =
        openssl::sign::Signer::new(openssl::hash::MessageDigest::sha256(), &key).ok()?;
    signer.sign_oneshot_to_vec(message).ok().filter(|_| suits)
}

/// The garbage that a wrong password yields is "unsupported" too, but by the decoders.
fn is_missing_cipher(error: &openssl::error::Error) -> bool {
    const ERR_LIB_EVP: i32 = 6;
    error.library_code() == ERR_LIB_EVP && error.reason() == Some("unsupported")
}
