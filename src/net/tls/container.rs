//! Certificates and keys out of any container. Its format is told by its content.

use der::asn1::AnyRef;
use der::{Decode, Encode, SliceReader};
use rustls::pki_types::{CertificateRevocationListDer, PrivateKeyDer};

use super::material::{Identity, Material, Password, Wanted, der_key};
use super::refusal::ONLY_OPENSSL;
use super::source::Source;
#[cfg(feature = "_keystores")]
use super::{jks, pkcs12};
use crate::error::{Error, Result};

pub(super) fn parse(source: &Source, store: Password<'_>, wanted: Wanted<'_>) -> Result<Material> {
    let bytes = source.bytes.as_slice();
    let material = match (bytes, first_element(bytes)) {
        ([], _) => Err(Error::config("it is empty")),
        ([0xfe, 0xed, 0xfe, 0xed, ..], _) => jks::parse(bytes, store, wanted),
        ([0xce, 0xce, 0xce, 0xce, ..], _) => Err(Error::config(
            "JCEKS is not supported: convert it with keytool -importkeystore -deststoretype PKCS12",
        )),
        // A PKCS#12 store begins with its version, 3, and a key with 0 or 1.
        (_, Some([2, 1, 3, ..])) => pkcs12::parse(bytes, store, wanted),
        (_, Some([2, 1, ..])) => der_key(bytes).map(|key| Material {
            identities: vec![Identity { key, certificates: Vec::new() }],
            ..Material::default()
        }),
        // An encrypted key begins with the name of its algorithm.
        (_, Some([0x30, ..0x80, 6, ..])) => {
            from_blocks(vec![pem::Pem::new("ENCRYPTED PRIVATE KEY", bytes)], wanted)
        }
        (_, Some([0x30, ..])) => {
            Ok(Material { certificates: vec![bytes.to_vec().into()], ..Material::default() })
        }
        _ => pem_blocks(bytes).and_then(|blocks| from_blocks(blocks, wanted)),
    };
    material.map_err(|error| error.context(&source.origin))
}

fn from_blocks(blocks: Vec<pem::Pem>, wanted: Wanted<'_>) -> Result<Material> {
    let (mut certificates, mut key) = (Vec::new(), None);
    for block in blocks {
        match (block.tag(), wanted) {
            ("CERTIFICATE" | "X509 CERTIFICATE", _) => {
                certificates.push(block.into_contents().into())
            }
            (_, Wanted::Certificates) => {}
            ("TRUSTED CERTIFICATE", _) => {
                certificates.extend(without_trust_settings(&block).map(Into::into))
            }
            (_, Wanted::Chain) => {}
            (tag, _) if !tag.ends_with("PRIVATE KEY") => {}
            _ if key.is_some() => return Err(Error::config("it has more than one key")),
            (tag, Wanted::Identities(password, unlock))
                if tag == "ENCRYPTED PRIVATE KEY" || is_locked_the_old_way(&block) =>
            {
                key = Some(unlock(&block, password)?);
            }
            _ => key = Some(der_key(block.contents())?),
        }
    }
    let identity = key.map(|key| Identity { key, certificates: certificates.clone() });
    Ok(Material { certificates, identities: Vec::from_iter(identity) })
}

/// They follow the certificate, and mean nothing for the client's own.
fn without_trust_settings(block: &pem::Pem) -> Option<Vec<u8>> {
    AnyRef::decode(&mut SliceReader::new(block.contents()).ok()?).ok()?.to_der().ok()
}

fn is_locked_the_old_way(key: &pem::Pem) -> bool {
    key.headers().get("Proc-Type").is_some()
}

/// An [`Unlock`](super::material::Unlock) for builds and backends without OpenSSL.
pub(super) fn unlock(key: &pem::Pem, password: Password<'_>) -> Result<PrivateKeyDer<'static>> {
    if is_locked_the_old_way(key) {
        let problem =
            "its key is encrypted in OpenSSL's old way: convert it with openssl pkcs8 -topk8";
        return Err(Error::config(problem).hint(ONLY_OPENSSL));
    }
    pkcs12::decrypt_key(key.contents(), password)
}

pub(super) fn revocation_lists(
    source: &Source,
) -> Result<Vec<CertificateRevocationListDer<'static>>> {
    if first_element(&source.bytes).is_some() {
        return Ok(vec![source.bytes.clone().into()]);
    }
    let blocks = pem_blocks(&source.bytes).map_err(|error| error.context(&source.origin))?;
    let lists = blocks.into_iter().filter(|block| block.tag() == "X509 CRL");
    let lists: Vec<_> = lists.map(|block| block.into_contents().into()).collect();
    if lists.is_empty() { Err(source.refusal("it has no revocation list")) } else { Ok(lists) }
}

/// What follows the header, if `bytes` begin like an ASN.1 sequence and not like text.
pub(super) fn first_element(bytes: &[u8]) -> Option<&[u8]> {
    match bytes {
        [0x30, length @ 0x80..=0x84, rest @ ..] => rest.get(usize::from(length - 0x80)..),
        [0x30, _, rest @ ..] if rest.starts_with(&[2, 1]) => Some(rest),
        _ => None,
    }
}

fn pem_blocks(bytes: &[u8]) -> Result<Vec<pem::Pem>> {
    // Environment variables often have `\n` for a line break, and UTF-16 has a NUL per letter.
    let text =
        String::from_utf8_lossy(bytes).replace("\\n", "\n").replace("\\r", "").replace('\0', "");
    let begun = text.matches("-----BEGIN ").count();
    // The parser's own errors can quote the text.
    match pem::parse_many(&text) {
        _ if begun == 0 => Err(Error::config("it is not PEM, DER, PKCS#12 or JKS")),
        Ok(blocks) if blocks.len() == begun => Ok(blocks),
        _ => Err(Error::config("a PEM block is damaged or incomplete")),
    }
}

#[cfg(not(feature = "_keystores"))]
use {absent as jks, absent as pkcs12};

#[cfg(not(feature = "_keystores"))]
mod absent {
    use super::*;

    pub(super) fn parse(_: &[u8], _: Password<'_>, _: Wanted<'_>) -> Result<Material> {
        Err(crate::Error::needs_feature("a PKCS#12 or JKS store", "keystores"))
    }

    pub(super) fn decrypt_key(_: &[u8], password: Password<'_>) -> Result<PrivateKeyDer<'static>> {
        Err(crate::Error::needs_feature(
            &format!("a key encrypted with {}", password.0),
            "keystores",
        ))
    }
}
