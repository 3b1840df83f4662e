//! EC keys without their public point. It is optional, and `keytool` leaves it out, but ring wants it.
//! The certificate has it, and ring checks that the two belong together.

use der::asn1::AnyRef;
use der::{Encode, Tag, TagNumber, Tagged};
use rustls::pki_types::PrivateKeyDer;

use super::x509::{Certificate, fields};

/// `key` with the public point of `certificate`. `None` if it is no EC key.
pub(super) fn completed(
    key: &PrivateKeyDer<'_>,
    certificate: &[u8],
) -> Option<PrivateKeyDer<'static>> {
    let sec1 = match key {
        PrivateKeyDer::Sec1(key) => key.secret_sec1_der(),
        PrivateKeyDer::Pkcs8(key) => fields(key.secret_pkcs8_der())?.get(2)?.value(),
        _ => return None,
    };
    let secret = *fields(sec1)?.get(1).filter(|it| it.tag() == Tag::OctetString)?;
    let public_key: Vec<AnyRef<'_>> =
        Certificate::parse(certificate)?.public_key.decode_as().ok()?;
    let [algorithm, point] = *public_key.first_chunk()?;
    Some(PrivateKeyDer::Pkcs8(pkcs8(algorithm, secret, point).ok()?.into()))
}

/// RFC 5208 around RFC 5915.
fn pkcs8(algorithm: AnyRef<'_>, secret: AnyRef<'_>, point: AnyRef<'_>) -> der::Result<Vec<u8>> {
    let wrap = |tag, content: &[u8]| AnyRef::new(tag, content)?.to_der();
    let point =
        wrap(Tag::ContextSpecific { constructed: true, number: TagNumber(1) }, &point.to_der()?)?;
    let sec1 = wrap(Tag::Sequence, &[1u8.to_der()?, secret.to_der()?, point].concat())?;
    let parts = [0u8.to_der()?, algorithm.to_der()?, wrap(Tag::OctetString, &sec1)?];
    wrap(Tag::Sequence, &parts.concat())
}
