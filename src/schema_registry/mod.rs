//! Avro and Protobuf in Confluent's framing, with schemas from a registry.
//!
//! [`Avro`] and [`Protobuf`] are each an [`Encoder`](crate::Encoder) and a
//! [`Decoder`](crate::Decoder) of their type, and of an `Option` of it, whose `None` is null.
//!
//! Requests go through [`schema_registry_converter`], whose [`SrSettings`] hold the addresses and
//! the credentials. klamm turns on none of its TLS features. For `https`, depend on that crate
//! yourself, with `rustls_tls` or `native_tls`.
//!
//! An error is retriable unless the record is at fault, or the registry says that it has no such
//! schema or refuses one. So a wrong address or password holds records up, and skips none. Errors
//! are never cached, and neither they nor `Debug` show the settings.

mod avro;
mod cache;
mod failure;
mod protobuf;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use avro::Avro;
pub use protobuf::Protobuf;
pub use schema_registry_converter;
#[doc(no_inline)]
pub use schema_registry_converter::async_impl::schema_registry::SrSettings;
#[doc(no_inline)]
pub use schema_registry_converter::schema_registry_common::SuppliedReference;
use schema_registry_converter::schema_registry_common::{SubjectNameStrategy, SuppliedSchema};

use crate::error::BoxError;
use crate::processing::RecordPart;

const MAGIC_BYTE: u8 = 0;

/// How to reach a schema registry, and what its subjects are called.
#[derive(Clone)]
pub struct Registry {
    settings: SrSettings,
    timeout: Duration,
    subject_of: Arc<dyn Fn(RecordPart<'_>) -> String + Send + Sync>,
}

impl Registry {
    /// Makes no request yet.
    pub fn new(settings: SrSettings) -> Self {
        Self {
            settings,
            timeout: Duration::from_secs(60),
            subject_of: Arc::new(|part| format!("{}-{}", part.topic(), part.name())),
        }
    }

    /// How long looking up or registering a schema may take in all, by default a minute. With several
    /// addresses, keep it above the settings' own timeout, after which the next address is tried.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Names the subject that an encoder uses, by default `TOPIC-key` or `TOPIC-value`. For
    /// Confluent's record name strategy, it would be `|_| "shop.Order".into()`.
    #[must_use]
    pub fn subjects(
        mut self,
        subject_of: impl Fn(RecordPart<'_>) -> String + Send + Sync + 'static,
    ) -> Self {
        self.subject_of = Arc::new(subject_of);
        self
    }
}

/// Leaves out the settings, whose addresses and headers may hold credentials.
impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registry").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}

/// Registers `schema` under exactly `subject`, or without one finds the subject's latest.
fn strategy(subject: &str, schema: Option<&SuppliedSchema>) -> SubjectNameStrategy {
    match schema.cloned() {
        Some(mut schema) => {
            schema.name = Some(subject.into());
            SubjectNameStrategy::RecordNameStrategyWithSchema(schema)
        }
        None => SubjectNameStrategy::RecordNameStrategy(subject.into()),
    }
}

/// The schema's id, and all that follows it.
fn split_schema_id(bytes: &[u8]) -> Result<(u32, &[u8]), BoxError> {
    let Some((&[MAGIC_BYTE, id @ ..], rest)) = bytes.split_first_chunk::<5>() else {
        return Err("it does not begin with a zero byte and a schema id".into());
    };
    // A registry answers these as it does a wrong address, which would be retried for ever.
    let id = i32::from_be_bytes(id).try_into().map_err(|_| "its schema id is negative")?;
    Ok((id, rest))
}

/// Extends a format from `T` to `Option<T>`. Null needs no schema, and so no registry.
macro_rules! nullable {
    ($format:ident) => {
        impl<T> Encoder<Option<T>> for $format<T>
        where
            Self: Encoder<T>,
        {
            fn encode<'a>(
                &'a self,
                content: &'a Option<T>,
                part: RecordPart<'a>,
            ) -> BoxFuture<'a, Result<Option<Bytes>, BoxError>> {
                match content {
                    Some(content) => Encoder::<T>::encode(self, content, part),
                    None => Box::pin(async { Ok(None) }),
                }
            }
        }

        impl<T> Decoder<Option<T>> for $format<T>
        where
            Self: Decoder<T>,
        {
            fn decode<'a>(
                &'a self,
                bytes: Option<&'a [u8]>,
                part: RecordPart<'a>,
            ) -> BoxFuture<'a, Result<Option<T>, BoxError>> {
                Box::pin(async move {
                    match bytes {
                        Some(_) => Decoder::<T>::decode(self, bytes, part).await.map(Some),
                        None => Ok(None),
                    }
                })
            }
        }
    };
}

use nullable;
