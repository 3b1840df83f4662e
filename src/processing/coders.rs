//! Encoders and decoders that hold state, know the topic and can wait.

use std::error::Error as StdError;
use std::panic::AssertUnwindSafe;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;

use super::handling::{HandlerError, describe_panic, sources};
use super::typed::{Decode, DecodeError, Encode, Failure, undecodable_share_record, unencodable};
use crate::consumer::{OwnedRecord, RecordRef};
use crate::error::{BoxError, Error};
use crate::producer::RecordBuf;
use crate::share::ShareRecord;

/// What is being encoded or decoded: the key or the value of a record of some topic.
#[derive(Clone, Copy, Debug)]
pub struct RecordPart<'a> {
    topic: &'a str,
    is_key: bool,
}

impl<'a> RecordPart<'a> {
    /// A key in `topic`.
    pub fn key(topic: &'a str) -> Self {
        Self { topic, is_key: true }
    }

    /// A value in `topic`.
    pub fn value(topic: &'a str) -> Self {
        Self { topic, is_key: false }
    }

    /// The record's topic.
    pub fn topic(&self) -> &'a str {
        self.topic
    }

    /// Whether it is the key, and not the value.
    pub fn is_key(&self) -> bool {
        self.is_key
    }

    pub(crate) fn name(&self) -> &'static str {
        if self.is_key { "key" } else { "value" }
    }
}

/// Writes keys or values of type `T` for [`RecordBuf::encode_with`]. Unlike [`Encode`], it can hold
/// state and wait, as for a schema registry.
pub trait Encoder<T: ?Sized>: Send + Sync {
    /// The bytes of `content`, or `None` for null.
    ///
    /// # Errors
    ///
    /// As for [`Decoder::decode`].
    ///
    /// # Cancellation
    ///
    /// The future may be dropped at any `await`.
    fn encode<'a>(
        &'a self,
        content: &'a T,
        part: RecordPart<'a>,
    ) -> BoxFuture<'a, Result<Option<Bytes>, BoxError>>;
}

/// Reads keys or values as `T`, for [`Consumer::decoding`](crate::Consumer::decoding) and
/// [`RecordRef::decode_with`]. Unlike [`Decode`], it can hold state and wait, as for a schema
/// registry.
///
/// ```
/// use futures::future::BoxFuture;
/// use klamm::{BoxError, Decoder, Error, ErrorKind, RecordPart};
///
/// # struct Vault;
/// # impl Vault { async fn key_of(&self, _: &str) -> std::io::Result<u8> { Ok(0) } }
/// # fn decrypt(_: u8, _: &[u8]) -> std::io::Result<Vec<u8>> { Ok(vec![]) }
/// struct Decrypting(Vault);
///
/// impl Decoder<Vec<u8>> for Decrypting {
///     fn decode<'a>(
///         &'a self,
///         bytes: Option<&'a [u8]>,
///         part: RecordPart<'a>,
///     ) -> BoxFuture<'a, Result<Vec<u8>, BoxError>> {
///         Box::pin(async move {
///             let is_down = |cause| Error::new(ErrorKind::Network, cause);
///             let key = self.0.key_of(part.topic()).await.map_err(is_down)?;
///             Ok(decrypt(key, bytes.ok_or("it is null")?)?)
///         })
///     }
/// }
/// ```
pub trait Decoder<T>: Send + Sync {
    /// Reads `bytes`, which are `None` for null.
    ///
    /// # Errors
    ///
    /// If the record is not at fault, return an [`Error`] that [is retriable](Error::is_retriable),
    /// or an error with such a source. Any other error, and a panic, says that the record is bad.
    ///
    /// # Cancellation
    ///
    /// The future may be dropped at any `await`.
    fn decode<'a>(
        &'a self,
        bytes: Option<&'a [u8]>,
        part: RecordPart<'a>,
    ) -> BoxFuture<'a, Result<T, BoxError>>;
}

/// The [`Encoder`] of all that is [`Encode`], and the [`Decoder`] of all that is [`Decode`] without
/// borrowing. Use it for a string key beside an Avro value.
#[derive(Clone, Copy, Debug, Default)]
pub struct Plain;

impl<T: Encode + ?Sized> Encoder<T> for Plain {
    fn encode<'a>(
        &'a self,
        content: &'a T,
        _: RecordPart<'a>,
    ) -> BoxFuture<'a, Result<Option<Bytes>, BoxError>> {
        let bytes = content.encode().map(|bytes| bytes.map(|it| it.into_owned().into()));
        Box::pin(std::future::ready(bytes))
    }
}

impl<T: for<'a> Decode<'a> + 'static> Decoder<T> for Plain {
    fn decode<'a>(
        &'a self,
        bytes: Option<&'a [u8]>,
        _: RecordPart<'a>,
    ) -> BoxFuture<'a, Result<T, BoxError>> {
        Box::pin(async move { T::decode(bytes) })
    }
}

fn classify(part: &'static str, cause: BoxError) -> Failure {
    let error: &(dyn StdError + 'static) = &*cause;
    let outermost = std::iter::once(error).chain(sources(error)).find_map(|it| it.downcast_ref());
    if outermost.is_some_and(Error::is_retriable) {
        // So that a handler's `?` waits for the outage to end, and sends no dead letter.
        Failure { part, cause: HandlerError::transient(cause).into(), is_retriable: true }
    } else {
        Failure::permanent(part, cause)
    }
}

/// A panic becomes an error, or one bad record would end each process that comes to it.
async fn attempt<'a, T>(
    part: RecordPart<'a>,
    call: impl FnOnce(RecordPart<'a>) -> BoxFuture<'a, Result<T, BoxError>>,
) -> Result<T, Failure> {
    match AssertUnwindSafe(async { call(part).await }).catch_unwind().await {
        Ok(outcome) => outcome.map_err(|cause| classify(part.name(), cause)),
        Err(panic) => Err(Failure::permanent(part.name(), describe_panic(&*panic).into())),
    }
}

async fn decode_both<K, V>(
    topic: &str,
    (key, keys): (Option<&[u8]>, &dyn Decoder<K>),
    (value, values): (Option<&[u8]>, &dyn Decoder<V>),
) -> Result<(K, V), Failure> {
    let key = attempt(RecordPart::key(topic), |part| keys.decode(key, part)).await?;
    Ok((key, attempt(RecordPart::value(topic), |part| values.decode(value, part)).await?))
}

impl RecordRef<'_> {
    /// The key and the value, as these decoders read them. It is meant for handlers, where `?` has
    /// the record tried again for as long as the error [is retriable](DecodeError::is_retriable).
    ///
    /// In a loop of your own, the next `recv` finishes this record whether it was decoded or not.
    /// Use [`Consumer::decoding`](crate::Consumer::decoding) there.
    ///
    /// # Errors
    ///
    /// If either decoder fails or panics.
    ///
    /// # Cancellation
    ///
    /// Dropping the future has no effect on the record, which can be decoded again.
    pub async fn decode_with<K, V>(
        &self,
        keys: &dyn Decoder<K>,
        values: &dyn Decoder<V>,
    ) -> Result<(K, V), DecodeError> {
        let decoded = decode_both(self.topic(), (self.key(), keys), (self.value(), values)).await;
        decoded.map_err(|failure| DecodeError::new(self, failure))
    }
}

impl OwnedRecord {
    /// As [`RecordRef::decode_with`].
    ///
    /// # Errors
    ///
    /// If either decoder fails or panics.
    ///
    /// # Cancellation
    ///
    /// Dropping the future has no effect on the record, which can be decoded again.
    pub async fn decode_with<K, V>(
        &self,
        keys: &dyn Decoder<K>,
        values: &dyn Decoder<V>,
    ) -> Result<(K, V), DecodeError> {
        self.borrowed().decode_with(keys, values).await
    }
}

impl ShareRecord {
    /// As [`RecordRef::decode_with`].
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Encoding`](crate::ErrorKind), if either decoder fails or panics. If that
    /// [is retriable](Error::is_retriable), keep the record and try again: each
    /// [`release`](Self::release) counts towards the broker's limit on deliveries.
    ///
    /// # Cancellation
    ///
    /// Dropping the future has no effect on the record, which can be decoded again.
    pub async fn decode_with<K, V>(
        &self,
        keys: &dyn Decoder<K>,
        values: &dyn Decoder<V>,
    ) -> Result<(K, V), Error> {
        let decoded = decode_both(self.topic(), (self.key(), keys), (self.value(), values)).await;
        decoded.map_err(|failure| undecodable_share_record(self, failure))
    }
}

impl RecordBuf {
    /// A record whose key and value are written by these encoders.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Encoding`](crate::ErrorKind), if either encoder fails or panics. It
    /// [is retriable](Error::is_retriable) if the encoder's error is, and a handler's `?` then
    /// counts as [transient](HandlerError::transient).
    ///
    /// # Cancellation
    ///
    /// Dropping the future sends no record, though a schema may have been registered.
    pub async fn encode_with<K: ?Sized, V: ?Sized>(
        topic: impl Into<String>,
        keys: &dyn Encoder<K>,
        key: &K,
        values: &dyn Encoder<V>,
        value: &V,
    ) -> Result<Self, Error> {
        let topic = topic.into();
        let key = attempt(RecordPart::key(&topic), |part| keys.encode(key, part));
        let key = key.await.map_err(unencodable)?;
        let value = attempt(RecordPart::value(&topic), |part| values.encode(value, part));
        let value = value.await.map_err(unencodable)?;
        Ok(Self::from_parts(topic, key, value))
    }
}
