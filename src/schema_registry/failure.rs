//! The converter's errors as klamm's. Its `retriable` is false for a 500, a 429 or a body that
//! breaks off, which would have good records skipped, and its texts quote the registry's address.

use std::error::Error as StdError;

use schema_registry_converter::error::SRCError;
use schema_registry_converter::schema_registry_common::RawError;

use crate::error::{Error, ErrorKind};
use crate::processing::sources;

/// How the converter's own verdicts on a schema or a message index begin. It has no types for them.
const VERDICTS: [&str; 4] = [
    "type ",
    "Could not parse protobuf schema",
    "Could not retrieve name for index",
    "could not find name ",
];

/// What is not known to be final is retriable. The result has no source, since that has the address.
pub(super) fn from_converter(error: SRCError) -> Error {
    let (mut texts, mut kind) = (Vec::new(), ErrorKind::Network);
    for cause in std::iter::once(&error as &dyn StdError).chain(sources(&error)) {
        if let Some(SRCError { error: text, .. }) = cause.downcast_ref() {
            texts.push(text.clone());
            if VERDICTS.iter().any(|verdict| text.starts_with(verdict)) {
                kind = ErrorKind::Encoding;
            } else if text.contains("status 401") || text.contains("status 403") {
                // The body may repeat the credentials that it refuses.
                kind = ErrorKind::Authentication;
                break;
            }
        } else if let Some(RawError { error_code, message, .. }) = cause.downcast_ref() {
            if *error_code != 0 {
                texts.push(format!("{message:.500} (error code {error_code})"));
            }
            if is_final(*error_code) {
                kind = ErrorKind::Encoding;
            }
        } else {
            let text = cause.to_string();
            texts.push(text.split(" for url").next().unwrap_or_default().into());
        }
    }
    let error = Error::new(kind, texts.join(": "));
    if kind == ErrorKind::Encoding {
        error
    } else if texts.iter().any(|text| text.contains("scheme is not http")) {
        error.retriable().hint("for https, turn on a TLS feature of schema_registry_converter")
    } else {
        error.retriable()
    }
}

/// A 404 without one of these codes comes from a wrong path, and says nothing of the schema.
fn is_final(error_code: u32) -> bool {
    let is_missing = matches!(error_code, 40401..=40403);
    let is_refused = matches!(error_code, 409 | 40900..=40999 | 422 | 42200..=42299);
    is_missing || is_refused
}
