//! Certificates and keys, whatever container they came in.

use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::error::{Error, Result};
use crate::util::Secret;

#[derive(Default)]
pub(super) struct Material {
    pub(super) certificates: Vec<CertificateDer<'static>>,
    /// Empty unless they were wanted.
    pub(super) identities: Vec<Identity>,
}

pub(super) struct Identity {
    pub(super) key: PrivateKeyDer<'static>,
    /// The key's chain, in any order.
    pub(super) certificates: Vec<CertificateDer<'static>>,
}

/// A password, and the setting that it comes from.
#[derive(Clone, Copy)]
pub(super) struct Password<'a>(pub(super) &'static str, pub(super) &'a Secret);

/// What is wanted of a container.
#[derive(Clone, Copy)]
pub(super) enum Wanted<'a> {
    /// Certificates to trust.
    Certificates,
    /// The certificates of a key that is elsewhere.
    Chain,
    /// Keys, which may be locked with this password, and their chains.
    Identities(Password<'a>, Unlock),
}

/// Decrypts a key in PEM. The backends differ in the ciphers that they have for that.
pub(super) type Unlock = fn(&pem::Pem, Password<'_>) -> Result<PrivateKeyDer<'static>>;

impl Password<'_> {
    #[cfg(feature = "_keystores")]
    pub(super) fn refusal(self) -> Error {
        let Self(setting, password) = self;
        Error::config(match password.non_empty() {
            Some(_) => format!("{setting} does not unlock it"),
            None => format!("it is locked, and {setting} is not set"),
        })
    }
}

pub(super) fn der_key(bytes: &[u8]) -> Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::try_from(bytes.to_vec())
        .map_err(|_| Error::config("its key is not in PKCS#8, PKCS#1 or SEC1 form"))
}
