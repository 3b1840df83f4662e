//! A record to send that owns its parts.

use std::fmt;

use bytes::Bytes;

use super::Record;
use crate::batch::{Entry, Run};
use crate::types::Header;

/// A [`Record`] that owns its parts, for a [`ProducerSink`](crate::ProducerSink), a channel, or
/// typed keys and values. A failed record [comes back](crate::Report::take_record) as one.
///
/// ```
/// use klamm::RecordBuf;
///
/// let paid = RecordBuf::new("orders", format!("paid {}", 12)).key("o-17");
/// let forgotten = RecordBuf::encode("orders", "o-16", &None::<String>)?;
///
/// let mut copy = paid.clone();
/// copy.set_topic(format!("{}-archive", paid.get_topic()));
/// assert_eq!(copy.get_key().unwrap(), "o-17");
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

    /// A copy of one record of a batch.
    pub(super) fn copy_of(topic: &str, run: &Run, entry: &Entry) -> Self {
        let copy = Bytes::copy_from_slice;
        Self::from_parts(topic, run.key(entry).map(copy), run.value(entry).map(copy))
            .timestamp(entry.timestamp)
            .extend_headers(run.headers(entry))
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

    /// Its topic.
    pub fn get_topic(&self) -> &str {
        &self.topic
    }

    /// Its key, unless that is null.
    pub fn get_key(&self) -> Option<&Bytes> {
        self.key.as_ref()
    }

    /// Its value, unless that is null.
    pub fn get_value(&self) -> Option<&Bytes> {
        self.value.as_ref()
    }

    /// The partition that it names, if it does.
    pub fn get_partition(&self) -> Option<i32> {
        self.partition
    }

    /// Its timestamp in milliseconds since the Unix epoch, unless it is to get the time of sending.
    pub fn get_timestamp(&self) -> Option<i64> {
        self.timestamp
    }

    /// Its headers, in order.
    pub fn get_headers(&self) -> impl ExactSizeIterator<Item = Header<'_>> + Clone {
        self.headers.iter().map(|(key, value)| Header { key, value: value.as_deref() })
    }

    /// Sends it to another topic.
    pub fn set_topic(&mut self, topic: impl Into<String>) {
        self.topic = topic.into();
    }

    /// Replaces its key. `None` is null.
    pub fn set_key(&mut self, key: Option<Bytes>) {
        self.key = key;
    }

    /// Replaces its value. `None` is null.
    pub fn set_value(&mut self, value: Option<Bytes>) {
        self.value = value;
    }

    /// Names a partition. `None` leaves the choice to the producer.
    pub fn set_partition(&mut self, partition: Option<i32>) {
        self.partition = partition;
    }

    /// Replaces its timestamp. `None` gives it the time of sending.
    pub fn set_timestamp(&mut self, millis: Option<i64>) {
        self.timestamp = millis;
    }

    /// Removes the headers for which `keep` is false. [`header`](Self::header) adds one.
    pub fn retain_headers(&mut self, mut keep: impl FnMut(Header<'_>) -> bool) {
        self.headers.retain(|(key, value)| keep(Header { key, value: value.as_deref() }));
    }

    /// The record, borrowed, as `send` takes it.
    pub fn as_record(&self) -> Record<'_> {
        let mut record =
            Record::from_parts(&self.topic, self.key.as_deref(), self.value.as_deref());
        (record.partition, record.timestamp) = (self.partition, self.timestamp);
        record.extend_headers(self.get_headers())
    }
}

/// Leaves out the key, the value and the headers, which may be private.
impl fmt::Debug for RecordBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecordBuf").field("topic", &self.topic).finish_non_exhaustive()
    }
}
