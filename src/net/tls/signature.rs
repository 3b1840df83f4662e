//! Signing a JWT with the key in the settings, by the same library as TLS.

use der::Decode;
use der::asn1::UintRef;
use rustls::SignatureScheme;

use super::material::{Password, Unlock, Wanted};
use super::source::Source;
use super::{by_rustls, container};
use crate::config::{AssertionAlgorithm, SecuritySettings, TlsBackend};
use crate::error::{Error, Result};

/// The signature as JWS has it (RFC 7518). This blocks.
pub(in crate::net) fn sign_assertion(
    settings: &SecuritySettings,
    message: &[u8],
) -> Result<Vec<u8>> {
    let file = Source::file(
        "sasl.oauthbearer.assertion.private.key.file",
        &settings.assertion_key_location,
    )?;
    let text =
        || Source::text("sasl.oauthbearer.assertion.private.key.pem", &settings.assertion_key_pem);
    let source = file.or_else(text).ok_or_else(|| Error::config("there is no key to sign with"))?;
    let password = Password(
        "sasl.oauthbearer.assertion.private.key.passphrase",
        &settings.assertion_key_password,
    );
    let key = |unlock: Unlock| {
        let material = container::parse(&source, password, Wanted::Identities(password, unlock))?;
        let identity = material.identities.into_iter().next();
        identity.map(|it| it.key).ok_or_else(|| source.refusal("it has no private key"))
    };
    let algorithm = *settings.assertion_algorithm;
    let (scheme, needed) = match algorithm {
        AssertionAlgorithm::Rs256 => (SignatureScheme::RSA_PKCS1_SHA256, "RS256 needs an RSA key"),
        AssertionAlgorithm::Es256 => {
            (SignatureScheme::ECDSA_NISTP256_SHA256, "ES256 needs a P-256 key")
        }
    };
    let signature = match *settings.tls_backend {
        #[cfg(feature = "openssl")]
        TlsBackend::OpenSsl => {
            super::by_openssl::sign(&key(super::by_openssl::unlock)?, algorithm, message)
        }
        #[cfg(not(feature = "openssl"))]
        TlsBackend::OpenSsl => return Err(Error::needs_feature("tls.backend=openssl", "openssl")),
        backend => {
            let loaded = by_rustls::provider(backend)?
                .key_provider
                .load_private_key(key(container::unlock)?);
            let loaded = loaded.map_err(|_| {
                let problem =
                    "its key is not RSA of 2048 to 4096 bits, or P-256 with its public point";
                source.refusal(problem).hint(super::refusal::ONLY_OPENSSL)
            })?;
            loaded.choose_scheme(&[scheme]).and_then(|signer| signer.sign(message).ok())
        }
    };
    let signature = match algorithm {
        AssertionAlgorithm::Rs256 => signature,
        AssertionAlgorithm::Es256 => signature.as_deref().and_then(side_by_side),
    };
    signature.ok_or_else(|| source.refusal(needed).hint("see sasl.oauthbearer.assertion.algorithm"))
}

/// The two numbers of an ECDSA signature, out of their ASN.1 and padded to the curve's size.
fn side_by_side(signature: &[u8]) -> Option<Vec<u8>> {
    const SIZE: usize = 32;
    let mut bytes = Vec::new();
    for number in Vec::<UintRef<'_>>::from_der(signature).ok()? {
        bytes.resize(bytes.len() + SIZE.checked_sub(number.as_bytes().len())?, 0);
        bytes.extend(number.as_bytes());
    }
    Some(bytes)
}

#[cfg(test)]
mod tests {
    #[test]
    fn short_and_negative_looking_numbers_get_the_curves_size() {
        let signature = [&[0x30, 38, 2, 1, 7, 2, 33, 0][..], &[0xff; 32]].concat();
        assert_eq!(
            super::side_by_side(&signature),
            Some([&[0; 31][..], &[7], &[0xff; 32]].concat())
        );
    }
}
