//! A record to send that owns its parts.

use std::fmt;

use bytes::Bytes;

use super::Record;
use crate::types::Header;

/// A [`Record`] that owns its parts, for a [`ProducerSink`](crate::ProducerSink), a channel, or
/// typed keys and values.
///
/// ```
/// use klamm::RecordBuf;
///
/// let paid = RecordBuf::new("orders", format!("paid {}", 12)).key("o-17");
/// let forgotten = RecordBuf::encode("orders", "o-16", &None::<String>)?;
/// # klamm::Result::<()>::Ok(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct RecordBuf {
    topic: String,
    key: Option<Bytes>,
    value: Option<Bytes>,
    partition: Option<i32>,
    timestamp: Option<i64>,
    headers: Vec<(Bytes, Option<Bytes>)>,
}

impl RecordBuf {
    /// A record with this value, and no key.
    pub fn new(topic: impl Into<String>, value: impl Into<Bytes>) -> Self {
        Self::from_parts(topic, None, Some(value.into()))
    }

    /// A record whose key and value may each be null, as those of a received one may.
    pub fn from_parts(topic: impl Into<String>, key: Option<Bytes>, value: Option<Bytes>) -> Self {
        let topic = topic.into();
        Self { topic, key, value, partition: None, timestamp: None, headers: Vec::new() }
    }

    /// As [`Record::key`].
    pub fn key(mut self, key: impl Into<Bytes>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// As [`Record::partition`].
    pub fn partition(mut self, partition: i32) -> Self {
        self.partition = Some(partition);
        self
    }

    /// As [`Record::timestamp`].
    pub fn timestamp(mut self, millis: i64) -> Self {
        self.timestamp = Some(millis);
        self
    }

    /// Adds a header.
    pub fn header(mut self, key: impl Into<String>, value: impl Into<Bytes>) -> Self {
        self.headers.push((key.into().into(), Some(value.into())));
        self
    }

    /// Adds copies of headers, such as those of a received record.
    pub fn extend_headers<'a>(mut self, headers: impl IntoIterator<Item = Header<'a>>) -> Self {
        let copy = Bytes::copy_from_slice;
        self.headers.extend(headers.into_iter().map(|it| (copy(it.key()), it.value().map(copy))));
        self
    }

    /// The record, borrowed, as `send` takes it.
    pub fn as_record(&self) -> Record<'_> {
        let headers =
            self.headers.iter().map(|(key, value)| Header { key, value: value.as_deref() });
        let record = Record::from_parts(&self.topic, self.key.as_deref(), self.value.as_deref());
        let record = self.partition.into_iter().fold(record, Record::partition);
        self.timestamp.into_iter().fold(record, Record::timestamp).extend_headers(headers)
    }
}

/// Leaves out the key, the value and the headers, which may be private.
impl fmt::Debug for RecordBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecordBuf").field("topic", &self.topic).finish_non_exhaustive()
    }
}
