//! A producer's figures.

use std::collections::BTreeMap;
use std::time::Duration;

use super::figure::{Figure, per_second, ratio};
use super::{BrokerMetrics, Histogram};
use crate::health::Health;
use crate::types::{Compression, TopicPartition};

snapshot! {
    /// What a producer has done. Made by [`Producer::metrics`](crate::Producer::metrics).
    ProducerMetrics as "klamm_producer" with ProducerSetup {
        /// Records that were acknowledged.
        records: u64,
        /// The size of their batches, as sent.
        bytes: u64,
        /// Records that were queued, and ended as not written or unknown.
        failed_records: u64,
        /// Attempts to write a batch that were followed by another.
        retries: u64,
        /// Produce requests that were answered.
        requests: u64,
        /// Batches that were finished, by why they took no more records.
        batches: Departures,
        /// The size of those batches, before compression.
        batched_bytes: u64,
        /// What they could have held, by batch.size.
        batch_capacity_bytes: u64,
        /// What was given to the codec.
        uncompressed_bytes: u64,
        /// What came out of it.
        compressed_bytes: u64,
        /// The part of buffer.memory that is in use.
        buffered_bytes: usize,
        /// All of buffer.memory.
        buffer_limit_bytes: usize,
        /// Sends that found the buffer full, and waited or were refused.
        blocked_sends: u64,
        /// For how long at least one send was waiting for the buffer.
        blocked: Duration,
        /// The pauses that brokers imposed for a quota, summed over the brokers.
        throttled: Duration,
        /// For each batch, from the queueing of its first record to its acknowledgement.
        produce_latency: Histogram,
        /// For each batch, from the queueing of its first record until it is first sent.
        queue_time: Histogram,
        /// For each request, from sending it to its answer.
        request_latency: Histogram,
        /// What each partition of the topics in use has acknowledged.
        partitions: BTreeMap<TopicPartition, PartitionLoad>,
        /// Transactions that were committed.
        committed_transactions: u64,
        /// Transactions that were aborted, by the application or by a failure.
        aborted_transactions: u64,
        /// Those of them since the last commit.
        aborts_in_a_row: usize,
        /// The work that does not advance.
        health: Health,
        /// Its own connections to each broker.
        brokers: Vec<BrokerMetrics>,
    }
}

/// What advice needs to know besides the figures.
#[derive(Clone, Debug, Default)]
pub(crate) struct ProducerSetup {
    pub(crate) linger: Duration,
    pub(crate) compression: Compression,
    pub(crate) brokers: usize,
}

impl ProducerMetrics {
    /// The rate of acknowledged records.
    pub fn records_per_second(&self) -> f64 {
        per_second(self.records, self.elapsed)
    }

    /// The rate of acknowledged bytes, after compression.
    pub fn bytes_per_second(&self) -> f64 {
        per_second(self.bytes, self.elapsed)
    }

    /// The average size of a batch before compression. `None` without batches.
    pub fn mean_batch_bytes(&self) -> Option<f64> {
        ratio(self.batched_bytes, self.batches.total())
    }

    /// How full batches were, from 0 to 1. `None` without batches.
    pub fn batch_fill(&self) -> Option<f64> {
        ratio(self.batched_bytes, self.batch_capacity_bytes)
    }

    /// How many times smaller compression made batches. `None` if none was compressed.
    pub fn compression_ratio(&self) -> Option<f64> {
        ratio(self.uncompressed_bytes, self.compressed_bytes)
    }
}

/// How many batches left for each reason.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Departures {
    /// They had reached `batch.size`.
    pub full: u64,
    /// `linger.ms` had passed, for them or for another batch in their request.
    pub lingered: u64,
    /// There is no linger, and the connection was ready.
    pub ready: u64,
    /// A flush, a close or the end of a transaction wanted them sent.
    pub flushed: u64,
    /// Sends were waiting for their memory.
    pub crowded: u64,
}

/// One of the [`Departures`].
#[derive(Clone, Copy, Debug)]
pub(crate) enum Departure {
    Full,
    Lingered,
    Ready,
    Flushed,
    Crowded,
}

impl Departures {
    /// All of them.
    pub fn total(&self) -> u64 {
        self.named().iter().map(|(_, count)| count).sum()
    }

    pub(super) fn named(&self) -> [(&'static str, u64); 5] {
        let Self { full, lingered, ready, flushed, crowded } = *self;
        [
            ("full", full),
            ("lingered", lingered),
            ("ready", ready),
            ("flushed", flushed),
            ("crowded", crowded),
        ]
    }

    pub(crate) fn add(&mut self, departure: Departure) {
        *match departure {
            Departure::Full => &mut self.full,
            Departure::Lingered => &mut self.lingered,
            Departure::Ready => &mut self.ready,
            Departure::Flushed => &mut self.flushed,
            Departure::Crowded => &mut self.crowded,
        } += 1;
    }
}

impl Figure for Departures {
    fn since(&self, earlier: &Self) -> Self {
        Self {
            full: self.full.since(&earlier.full),
            lingered: self.lingered.since(&earlier.lingered),
            ready: self.ready.since(&earlier.ready),
            flushed: self.flushed.since(&earlier.flushed),
            crowded: self.crowded.since(&earlier.crowded),
        }
    }
}

/// What one partition has acknowledged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionLoad {
    /// The records.
    pub records: u64,
    /// The size of their batches, as sent.
    pub bytes: u64,
    /// The broker that leads it now, if one does.
    pub leader: Option<i32>,
}

impl Figure for BTreeMap<TopicPartition, PartitionLoad> {
    fn since(&self, earlier: &Self) -> Self {
        let mut recent = self.clone();
        for (name, load) in &mut recent {
            // A topic that was idle for long is forgotten, and counts from zero again.
            if let Some(earlier) = earlier.get(name).filter(|it| it.records <= load.records) {
                load.records -= earlier.records;
                load.bytes = load.bytes.since(&earlier.bytes);
            }
        }
        recent
    }
}
