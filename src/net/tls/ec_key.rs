//! EC keys without their public point. It is optional, and `keytool` leaves it out, but ring wants it.
//! The certificate has it, and ring checks that the two belong together.

use der::asn1::AnyRef;
use der::{Decode, Encode, Tag, TagNumber, Tagged};
use rustls::pki_types::PrivateKeyDer;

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
    let (algorithm, point) = public_key(certificate)?;
    Some(PrivateKeyDer::Pkcs8(pkcs8(algorithm, secret, point).ok()?.into()))
}

fn fields(sequence: &[u8]) -> Option<Vec<AnyRef<'_>>> {
    Vec::from_der(sequence).ok()
}

/// The algorithm and the bits. Only later versions of X.509 begin with their number.
fn public_key(certificate: &[u8]) -> Option<(AnyRef<'_>, AnyRef<'_>)> {
    const PLACE_AFTER_VERSION: usize = 5;
    let signed: Vec<AnyRef<'_>> = fields(certificate)?.first()?.decode_as().ok()?;
    let mut from_serial = signed.into_iter().skip_while(|it| it.tag().is_context_specific());
    let key: Vec<AnyRef<'_>> = from_serial.nth(PLACE_AFTER_VERSION)?.decode_as().ok()?;
    Some((*key.first()?, *key.get(1)?))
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
