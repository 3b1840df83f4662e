//! The records that wait for the next batch.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use crate::consumer::{OwnedRecord, Records};
use crate::types::TopicPartition;

#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub(super) records: usize,
    pub(super) bytes: usize,
    pub(super) wait: Duration,
}

/// It holds at most one batch, and the rest of the `Records` that filled it.
pub(super) struct Queue {
    limits: Limits,
    records: VecDeque<OwnedRecord>,
    bytes: usize,
    /// When its first and its last records came.
    arrivals: (Instant, Instant),
}

impl Queue {
    pub(super) fn new(limits: Limits, now: Instant) -> Self {
        Self { limits, records: VecDeque::new(), bytes: 0, arrivals: (now, now) }
    }

    pub(super) fn len(&self) -> usize {
        self.records.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// For how many more records.
    pub(super) fn room(&self) -> usize {
        if self.bytes < self.limits.bytes {
            self.limits.records.saturating_sub(self.len())
        } else {
            0
        }
    }

    /// When its first record has waited long enough.
    pub(super) fn deadline(&self) -> Option<Instant> {
        (!self.is_empty()).then(|| self.arrivals.0 + self.limits.wait)
    }

    /// `partitions` are sorted.
    pub(super) fn has_any_of(&self, partitions: &[TopicPartition]) -> bool {
        self.records.iter().any(|record| is_of(record, partitions))
    }

    pub(super) fn push(&mut self, records: Records, now: Instant) {
        self.arrivals = (if self.is_empty() { now } else { self.arrivals.0 }, now);
        for record in records {
            self.bytes += size_of(&record);
            self.records.push_back(record);
        }
    }

    pub(super) fn take_batch(&mut self) -> Vec<OwnedRecord> {
        let (mut count, mut bytes) = (0, 0);
        for size in self.records.iter().map(size_of) {
            if count > 0 && bytes + size > self.limits.bytes {
                break;
            }
            (count, bytes) = (count + 1, bytes + size);
        }
        (self.bytes, self.arrivals.0) = (self.bytes - bytes, self.arrivals.1);
        self.records.drain(..count).collect()
    }

    /// `partitions` are sorted.
    pub(super) fn discard(&mut self, partitions: &[TopicPartition]) {
        self.records.retain(|record| !is_of(record, partitions));
        self.bytes = self.records.iter().map(size_of).sum();
    }
}

fn is_of(record: &OwnedRecord, partitions: &[TopicPartition]) -> bool {
    partitions.binary_search(record.topic_partition()).is_ok()
}

fn size_of(record: &OwnedRecord) -> usize {
    let len = |part: Option<&[u8]>| part.map_or(0, <[u8]>::len);
    let headers: usize = record.headers().map(|it| it.key().len() + len(it.value())).sum();
    len(record.key()) + len(record.value()) + headers
}
