//! The parts of the client's own certificates that rustls does not give. Nothing is verified here.

use der::asn1::AnyRef;
use der::{Decode, Tagged};

pub(super) struct Certificate<'a> {
    pub(super) issuer: AnyRef<'a>,
    pub(super) subject: AnyRef<'a>,
    pub(super) public_key: AnyRef<'a>,
}

impl<'a> Certificate<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let signed: Vec<AnyRef<'_>> = fields(bytes)?.first()?.decode_as().ok()?;
        // Only later versions of X.509 begin with their number.
        let from_serial =
            Vec::from_iter(signed.into_iter().skip_while(|it| it.tag().is_context_specific()));
        let [_serial, _algorithm, issuer, _dates, subject, public_key] =
            *from_serial.first_chunk()?;
        Some(Self { issuer, subject, public_key })
    }
}

pub(super) fn fields(sequence: &[u8]) -> Option<Vec<AnyRef<'_>>> {
    Vec::from_der(sequence).ok()
}

/// What names are compared by. Tools differ in the type of string that they give one attribute,
/// and letter case does not count.
pub(super) fn comparable(name: AnyRef<'_>) -> Option<Vec<u8>> {
    let mut text = Vec::new();
    for set in name.decode_as::<Vec<AnyRef<'_>>>().ok()? {
        let mut attributes = der::SliceReader::new(set.value()).ok()?;
        while let Ok(kind_and_value) = Vec::<AnyRef<'_>>::decode(&mut attributes) {
            let [kind, value] = kind_and_value.try_into().ok()?;
            text.extend([kind.value(), &value.value().to_ascii_lowercase(), b"\0"].concat());
        }
    }
    Some(text)
}
