//! Records as a test inspects them.

use std::fmt;
use std::sync::Arc;

use super::storage::Topic;
use crate::batch::{Entry, Headers, Run};
use crate::error::{Error, ErrorKind, Result};
use crate::processing::Decode;
use crate::types::TopicPartition;

/// A record in a [`TestCluster`](super::TestCluster)'s log.
#[derive(Clone)]
pub struct StoredRecord {
    partition: TopicPartition,
    run: Arc<Run>,
    entry: Entry,
}

impl StoredRecord {
    pub(super) fn all_of(topic: &Topic) -> Vec<Self> {
        let mut records = Vec::new();
        for (index, state) in (0..).zip(&topic.partitions) {
            let partition = TopicPartition::new(&topic.name, index);
            for run in state.log.committed_runs().map(Arc::new) {
                let record =
                    |&entry| Self { partition: partition.clone(), run: run.clone(), entry };
                records.extend(run.entries().iter().map(record));
            }
        }
        records
    }

    /// The number of its partition.
    pub fn partition(&self) -> i32 {
        self.partition.partition()
    }

    /// Its place in that partition.
    pub fn offset(&self) -> i64 {
        self.entry.offset
    }

    /// Milliseconds since the Unix epoch.
    pub fn timestamp(&self) -> i64 {
        self.entry.timestamp
    }

    /// The key, or `None` if it is null.
    pub fn key(&self) -> Option<&[u8]> {
        self.run.key(&self.entry)
    }

    /// The value, or `None` for a tombstone.
    pub fn value(&self) -> Option<&[u8]> {
        self.run.value(&self.entry)
    }

    /// The headers, in order.
    pub fn headers(&self) -> Headers<'_> {
        self.run.headers(&self.entry)
    }

    /// The key and the value as these types, like [`RecordRef::decode`](crate::RecordRef::decode).
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Encoding`], if either cannot be decoded.
    pub fn decode<'a, K: Decode<'a>, V: Decode<'a>>(&'a self) -> Result<(K, V)> {
        Ok((self.decode_part("key", self.key())?, self.decode_part("value", self.value())?))
    }

    fn decode_part<'a, T: Decode<'a>>(&self, part: &str, bytes: Option<&'a [u8]>) -> Result<T> {
        T::decode(bytes).map_err(|cause| {
            let (offset, partition) = (self.offset(), &self.partition);
            let message = format!("the {part} at offset {offset} of {partition} cannot be decoded");
            let error = Error::new(ErrorKind::Encoding, message).caused_by_boxed(cause);
            error.with_partition(partition).with_offset(offset)
        })
    }
}

impl fmt::Debug for StoredRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoredRecord")
            .field("partition", &self.partition())
            .field("offset", &self.offset())
            .field("key", &self.key().map(String::from_utf8_lossy))
            .field("value", &self.value().map(String::from_utf8_lossy))
            .finish_non_exhaustive()
    }
}
