//! Java's own key store format. The crates for it size allocations from unchecked counts.

use bytes::Buf;
use der::Decode;
use der::asn1::AnyRef;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY as SHA1, SHA1_OUTPUT_LEN, digest};
use rustls::pki_types::CertificateDer;

use super::material::{Identity, Material, Password, Wanted, der_key};
use crate::error::{Error, Result};

/// A key with its chain, or a trusted certificate.
struct Entry<'a> {
    locked_key: Option<&'a [u8]>,
    certificates: Vec<CertificateDer<'static>>,
}

pub(super) fn parse(bytes: &[u8], store: Password<'_>, wanted: Wanted<'_>) -> Result<Material> {
    let damaged = || Error::config("it is a damaged or incomplete JKS store");
    let (content, checksum) = bytes.split_last_chunk::<SHA1_OUTPUT_LEN>().ok_or_else(damaged)?;
    let entries = entries(content).ok_or_else(damaged)?;
    // As in Java, the checksum is verified only if there is a password.
    if store.1.non_empty().is_some()
        && keyed_hash(store, &[b"Mighty Aphrodite", content]) != checksum
    {
        return Err(store.refusal());
    }
    let Wanted::Identities(password, _) = wanted else {
        let leaves = entries.into_iter().filter_map(|entry| entry.certificates.into_iter().next());
        return Ok(Material { certificates: leaves.collect(), ..Material::default() });
    };
    let mut material = Material::default();
    for Entry { locked_key, certificates } in entries {
        let Some(locked) = locked_key else { continue };
        let key = unlock(locked, password).ok_or_else(|| {
            password.refusal().hint("a key can have its own, in ssl.key.password")
        })?;
        material.identities.push(Identity { key: der_key(&key)?, certificates });
    }
    Ok(material)
}

fn entries(mut rest: &[u8]) -> Option<Vec<Entry<'_>>> {
    const KEY: u32 = 1;
    const TRUSTED_CERTIFICATE: u32 = 2;
    let (_magic, version) = (rest.try_get_u32().ok()?, rest.try_get_u32().ok()?);
    let mut entries = Vec::new();
    for _ in 0..rest.try_get_u32().ok()? {
        let kind = rest.try_get_u32().ok()?;
        let (_alias, _date) = (field(&mut rest, 2)?, rest.try_get_u64().ok()?);
        let (locked_key, count) = match kind {
            KEY => (Some(field(&mut rest, 4)?), rest.try_get_u32().ok()?),
            TRUSTED_CERTIFICATE => (None, 1),
            _ => return None,
        };
        let mut certificates = Vec::new();
        for _ in 0..count {
            if version > 1 {
                let _format = field(&mut rest, 2)?;
            }
            certificates.push(field(&mut rest, 4)?.to_vec().into());
        }
        entries.push(Entry { locked_key, certificates });
    }
    rest.is_empty().then_some(entries)
}

/// Takes bytes that follow a length of `width` bytes.
fn field<'a>(rest: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
    let length = rest.try_get_uint(width).ok()?;
    rest.split_off(..usize::try_from(length).ok()?)
}

/// A key is masked with a chain of hashes that starts at a salt, and followed by its own hash.
fn unlock(locked: &[u8], password: Password<'_>) -> Option<Vec<u8>> {
    // The algorithm, of which there is only one, and the data.
    let data = Vec::<AnyRef<'_>>::from_der(locked).ok()?.pop()?;
    let (salt, rest) = data.value().split_first_chunk::<SHA1_OUTPUT_LEN>()?;
    let (masked, checksum) = rest.split_last_chunk::<SHA1_OUTPUT_LEN>()?;
    let chain =
        std::iter::successors(Some(salt.to_vec()), |last| Some(keyed_hash(password, &[last])));
    let key: Vec<_> = masked.iter().zip(chain.skip(1).flatten()).map(|(a, b)| a ^ b).collect();
    (keyed_hash(password, &[&key]) == checksum).then_some(key)
}

fn keyed_hash(password: Password<'_>, parts: &[&[u8]]) -> Vec<u8> {
    let mut input: Vec<_> = password.1.expose().encode_utf16().flat_map(u16::to_be_bytes).collect();
    input.extend(parts.concat());
    digest(&SHA1, &input).as_ref().into()
}
