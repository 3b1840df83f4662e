//! Keys and values as Rust types.

use std::borrow::Cow;
use std::fmt;

use bytes::Bytes;

use crate::consumer::{OwnedRecord, Position, RecordRef};
use crate::error::{BoxError, Error, ErrorKind};
use crate::producer::RecordBuf;
use crate::share::ShareRecord;
use crate::types::TopicPartition;

/// A type that can be a key or a value of [`RecordBuf::encode`](RecordBuf::encode).
///
/// Strings and bytes are written as they are. `()` and `None` are null. For a format that needs
/// state or has to wait, see [`Encoder`](crate::Encoder).
pub trait Encode {
    /// The bytes, or `None` for null.
    fn encode(&self) -> Result<Option<Cow<'_, [u8]>>, BoxError>;
}

/// A type that a key or a value can be read as, with [`RecordRef::decode`]. It may borrow from the
/// record, as `&str` and `&[u8]` do.
///
/// Of the types here only `Option` takes null, and `()`, which takes and ignores anything. For a
/// format that needs state or has to wait, see [`Decoder`](crate::Decoder).
///
/// ```
/// struct Cents(i64);
///
/// impl klamm::Decode<'_> for Cents {
///     fn decode(bytes: Option<&[u8]>) -> Result<Self, klamm::BoxError> {
///         Ok(Self(i64::from_be_bytes(bytes.ok_or("it is null")?.try_into()?)))
///     }
/// }
/// ```
pub trait Decode<'a>: Sized {
    /// Reads `bytes`, which are `None` for null.
    fn decode(bytes: Option<&'a [u8]>) -> Result<Self, BoxError>;
}

macro_rules! encode_as_bytes {
    ($($type:ty),+) => {$(
        impl Encode for $type {
            fn encode(&self) -> Result<Option<Cow<'_, [u8]>>, BoxError> {
                Ok(Some(Cow::Borrowed(self.as_ref())))
            }
        }
    )+};
}

encode_as_bytes!(str, String, [u8], Vec<u8>, Bytes);

impl<const N: usize> Encode for [u8; N] {
    fn encode(&self) -> Result<Option<Cow<'_, [u8]>>, BoxError> {
        self.as_slice().encode()
    }
}

impl Encode for () {
    fn encode(&self) -> Result<Option<Cow<'_, [u8]>>, BoxError> {
        Ok(None)
    }
}

impl<T: Encode> Encode for Option<T> {
    fn encode(&self) -> Result<Option<Cow<'_, [u8]>>, BoxError> {
        self.as_ref().map_or(Ok(None), T::encode)
    }
}

impl<T: Encode + ?Sized> Encode for &T {
    fn encode(&self) -> Result<Option<Cow<'_, [u8]>>, BoxError> {
        T::encode(self)
    }
}

impl<'a> Decode<'a> for &'a [u8] {
    fn decode(bytes: Option<&'a [u8]>) -> Result<Self, BoxError> {
        Ok(bytes.ok_or("it is null, which only an Option can take")?)
    }
}

impl<'a> Decode<'a> for &'a str {
    fn decode(bytes: Option<&'a [u8]>) -> Result<Self, BoxError> {
        Ok(str::from_utf8(Decode::decode(bytes)?)?)
    }
}

impl Decode<'_> for String {
    fn decode(bytes: Option<&[u8]>) -> Result<Self, BoxError> {
        <&str>::decode(bytes).map(Self::from)
    }
}

impl Decode<'_> for Vec<u8> {
    fn decode(bytes: Option<&[u8]>) -> Result<Self, BoxError> {
        <&[u8]>::decode(bytes).map(Self::from)
    }
}

/// A copy, which does not keep the fetched buffer alive.
impl Decode<'_> for Bytes {
    fn decode(bytes: Option<&[u8]>) -> Result<Self, BoxError> {
        <&[u8]>::decode(bytes).map(Self::copy_from_slice)
    }
}

impl Decode<'_> for () {
    fn decode(_: Option<&[u8]>) -> Result<Self, BoxError> {
        Ok(())
    }
}

impl<'a, T: Decode<'a>> Decode<'a> for Option<T> {
    fn decode(bytes: Option<&'a [u8]>) -> Result<Self, BoxError> {
        bytes.map(|bytes| T::decode(Some(bytes))).transpose()
    }
}

/// A key or a value that is JSON, through serde. Needs the feature `json`.
///
/// A tombstone is not JSON: read a topic that has them as `Option<Json<T>>`.
#[cfg(feature = "json")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Json<T>(pub T);

#[cfg(feature = "json")]
impl<T: serde::Serialize> Encode for Json<T> {
    fn encode(&self) -> Result<Option<Cow<'_, [u8]>>, BoxError> {
        Ok(Some(serde_json::to_vec(&self.0)?.into()))
    }
}

#[cfg(feature = "json")]
impl<'a, T: serde::Deserialize<'a>> Decode<'a> for Json<T> {
    fn decode(bytes: Option<&'a [u8]>) -> Result<Self, BoxError> {
        Ok(Self(serde_json::from_slice(Decode::decode(bytes)?)?))
    }
}

impl<'a> RecordRef<'a> {
    /// The key and the value, as these types. Use `()` for one that you do not need.
    ///
    /// # Errors
    ///
    /// If either cannot be decoded. The consumer is not affected, so you can go on with the next
    /// record.
    pub fn decode<K: Decode<'a>, V: Decode<'a>>(&self) -> Result<(K, V), DecodeError> {
        let failure = |part, cause| DecodeError::new(self, Failure::permanent(part, cause));
        let key = K::decode(self.key()).map_err(|it| failure("key", it))?;
        Ok((key, V::decode(self.value()).map_err(|it| failure("value", it))?))
    }
}

impl OwnedRecord {
    /// As [`RecordRef::decode`].
    ///
    /// # Errors
    ///
    /// If the key or the value cannot be decoded.
    pub fn decode<'a, K: Decode<'a>, V: Decode<'a>>(&'a self) -> Result<(K, V), DecodeError> {
        self.borrowed().decode()
    }
}

impl ShareRecord {
    /// As [`RecordRef::decode`].
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Encoding`], if the key or the value cannot be decoded. Another attempt would
    /// fail too, so you may want to [`reject`](Self::reject) the record.
    pub fn decode<'a, K: Decode<'a>, V: Decode<'a>>(&'a self) -> Result<(K, V), Error> {
        let failure = |part, cause| undecodable_share_record(self, Failure::permanent(part, cause));
        let key = K::decode(self.key()).map_err(|it| failure("key", it))?;
        Ok((key, V::decode(self.value()).map_err(|it| failure("value", it))?))
    }
}

/// Why a key or a value could not be converted.
pub(super) struct Failure {
    pub(super) part: &'static str,
    pub(super) cause: BoxError,
    pub(super) is_retriable: bool,
}

impl Failure {
    pub(super) fn permanent(part: &'static str, cause: BoxError) -> Self {
        Self { part, cause, is_retriable: false }
    }

    fn into_error(self, message: String) -> Error {
        let error = Error::new(ErrorKind::Encoding, message).caused_by_boxed(self.cause);
        if self.is_retriable { error.retriable() } else { error }
    }
}

pub(super) fn undecodable_share_record(record: &ShareRecord, failure: Failure) -> Error {
    let (offset, partition) = (record.offset(), record.topic_partition());
    let message = undecodable(failure.part, offset, partition);
    failure.into_error(message).with_partition(partition).with_offset(offset)
}

fn undecodable(part: &str, offset: i64, partition: &TopicPartition) -> String {
    format!("the {part} at offset {offset} of {partition} cannot be decoded")
}

/// A record whose key or value could not be decoded: where it is, and what it holds.
///
/// It has copies of the bytes, so keeping it holds back neither memory nor commits. `?` converts it
/// to an [`Error`] of [`ErrorKind::Encoding`], whose source it is.
pub struct DecodeError(Box<Undecoded>);

struct Undecoded {
    position: Position,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    failure: Failure,
}

impl DecodeError {
    #[cold]
    pub(super) fn new(record: &RecordRef<'_>, failure: Failure) -> Self {
        let (key, value) = (record.key().map(Vec::from), record.value().map(Vec::from));
        Self(Box::new(Undecoded { position: record.position(), key, value, failure }))
    }

    /// Whether the record is not at fault, as when a schema registry is down. Decode it again later,
    /// and do not go past it. Only a [`Decoder`](crate::Decoder) can fail in this way.
    pub fn is_retriable(&self) -> bool {
        self.0.failure.is_retriable
    }

    /// The record's topic and partition.
    pub fn topic_partition(&self) -> &TopicPartition {
        self.0.position.topic_partition()
    }

    /// The record's offset.
    pub fn offset(&self) -> i64 {
        self.0.position.next_offset() - 1
    }

    /// The position after the record. Mark or commit it to go past the record for good.
    pub fn position(&self) -> Position {
        self.0.position.clone()
    }

    /// The record's key, or `None` if it is null.
    pub fn key(&self) -> Option<&[u8]> {
        self.0.key.as_deref()
    }

    /// The record's value, or `None` if it is null.
    pub fn value(&self) -> Option<&[u8]> {
        self.0.value.as_deref()
    }
}

impl fmt::Display for DecodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Failure { part, cause, .. } = &self.0.failure;
        write!(f, "{}: {cause}", undecodable(part, self.offset(), self.topic_partition()))
    }
}

/// Leaves out the key and the value, which may be private.
impl fmt::Debug for DecodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for DecodeError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&*self.0.failure.cause)
    }
}

impl From<DecodeError> for Error {
    fn from(error: DecodeError) -> Self {
        let outer = if error.is_retriable() {
            Self::new(ErrorKind::Encoding, "a record has to wait for its decoder").retriable()
        } else {
            Self::new(ErrorKind::Encoding, "a record is not of the expected type")
        };
        outer.with_partition(error.topic_partition()).with_offset(error.offset()).caused_by(error)
    }
}

impl RecordBuf {
    /// A record with a typed key and value. `&()` and `&None` are null.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Encoding`], with the encoder's error as its source.
    pub fn encode(
        topic: impl Into<String>,
        key: &(impl Encode + ?Sized),
        value: &(impl Encode + ?Sized),
    ) -> Result<Self, Error> {
        Ok(Self::from_parts(topic, encoded("key", key)?, encoded("value", value)?))
    }
}

fn encoded(part: &'static str, content: &(impl Encode + ?Sized)) -> Result<Option<Bytes>, Error> {
    let bytes = content.encode().map_err(|cause| unencodable(Failure::permanent(part, cause)))?;
    Ok(bytes.map(|bytes| bytes.into_owned().into()))
}

pub(super) fn unencodable(failure: Failure) -> Error {
    let message = format!("the {} of a record cannot be encoded", failure.part);
    failure.into_error(message)
}
