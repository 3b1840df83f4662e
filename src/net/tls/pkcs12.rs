//! PKCS#12 stores and encrypted PKCS#8 keys.

use der::asn1::{AnyRef, ObjectIdentifier};
use der::{Encode, Tag, TagNumber};
use p12_keystore::error::Error as StoreError;
use p12_keystore::{CertificateBag, Pkcs12Archive, PrivateKeyBag};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::material::{Identity, Material, Password, Wanted, der_key};
use super::refusal::ONLY_OPENSSL;
use crate::error::{Error, Result};

pub(super) fn parse(bytes: &[u8], password: Password<'_>, wanted: Wanted<'_>) -> Result<Material> {
    let archive = Pkcs12Archive::from_pkcs12(bytes, password.1.expose());
    let Pkcs12Archive { keys, certs, .. } = archive.map_err(|cause| match cause {
        StoreError::MacError(_) | StoreError::UnpadError | StoreError::Pkcs5Error(_) => {
            password.refusal()
        }
        cause => Error::config("it cannot be read as a PKCS#12 store").caused_by(cause),
    })?;
    let mut material =
        Material { certificates: certs.iter().map(der).collect(), ..Material::default() };
    if let Wanted::Identities(..) = wanted {
        for bag in &keys {
            let (key, certificates) = (der_key(bag.key.as_der())?, chain_of(bag, &certs));
            material.identities.push(Identity { key, certificates });
        }
    }
    Ok(material)
}

fn der(bag: &CertificateBag) -> CertificateDer<'static> {
    bag.cert.as_der().to_vec().into()
}

/// The certificates are in no order, and may include those of other keys, or merely trusted ones.
fn chain_of(key: &PrivateKeyBag, all: &[CertificateBag]) -> Vec<CertificateDer<'static>> {
    let mut rest = Vec::from_iter(all);
    let id = key.local_key_id.as_ref().map(AsRef::<[u8]>::as_ref);
    let mut next = rest.iter().position(|bag| bag.local_key_id.as_deref() == id);
    let mut chain = Vec::new();
    while let Some(bag) = next.map(|index| rest.remove(index)) {
        let (subject, issuer) = (bag.cert.subject(), bag.cert.issuer());
        next = rest.iter().position(|other| other.cert.subject() == issuer && issuer != subject);
        chain.push(der(bag));
    }
    chain
}

/// Kafka's guides encrypt keys with ciphers that only PKCS#12 defines, so the key is opened as
/// the one entry of a store.
pub(super) fn decrypt_key(key: &[u8], password: Password<'_>) -> Result<PrivateKeyDer<'static>> {
    let store = store_of(key).map_err(|_| Error::config("its encrypted key is damaged"))?;
    match Pkcs12Archive::from_pkcs12(&store, password.1.expose()) {
        Ok(archive) => {
            der_key(archive.keys.first().ok_or_else(|| password.refusal())?.key.as_der())
        }
        Err(cause) if is_unknown_cipher(&cause) => Err(Error::config(
            "its key is encrypted with an old or rare cipher, such as PBE-MD5-DES",
        )
        .hint(ONLY_OPENSSL)),
        // Without a checksum, a wrong password shows only in the garbage that it yields.
        Err(_) => Err(password.refusal()),
    }
}

fn is_unknown_cipher(cause: &StoreError) -> bool {
    match cause {
        StoreError::DerError(cause) => matches!(cause.kind(), der::ErrorKind::OidUnknown { .. }),
        other => matches!(other, StoreError::UnsupportedEncryptionScheme),
    }
}

fn store_of(encrypted_key: &[u8]) -> der::Result<Vec<u8>> {
    const DATA: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.7.1");
    const KEY_BAG: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.12.10.1.2");
    let wrap = |tag, content: &[u8]| AnyRef::new(tag, content)?.to_der();
    let typed = |oid: ObjectIdentifier, content: &[u8]| {
        let explicit = Tag::ContextSpecific { constructed: true, number: TagNumber(0) };
        wrap(Tag::Sequence, &[oid.to_der()?, wrap(explicit, content)?].concat())
    };
    let list = |entry: &[u8]| typed(DATA, &wrap(Tag::OctetString, &wrap(Tag::Sequence, entry)?)?);
    let safes = list(&list(&typed(KEY_BAG, encrypted_key)?)?)?;
    wrap(Tag::Sequence, &[3u8.to_der()?, safes].concat())
}
