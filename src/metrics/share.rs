//! A share consumer's figures.

use super::figure::{Figure, per_second};
use super::{BrokerMetrics, Histogram, MembershipState};
use crate::health::Health;

snapshot! {
    /// What a share consumer has done. Made by
    /// [`ShareConsumer::metrics`](crate::ShareConsumer::metrics).
    ShareConsumerMetrics as "klamm_share_consumer" {
        /// Records that were handed out.
        records: u64,
        /// Those of them that had been delivered before, to any member.
        redelivered_records: u64,
        /// Records that the application has accepted.
        accepted_records: u64,
        /// Records that it has released or dropped.
        released_records: u64,
        /// Records that it has rejected.
        rejected_records: u64,
        /// Acknowledgements that failed, so that their records may come again.
        failed_acknowledgements: u64,
        /// Records whose locks ran out, or ended with their session.
        lost_locks: u64,
        /// Records that are acquired and not yet handed out.
        waiting_records: usize,
        /// Records that are handed out and not yet acknowledged.
        held_records: usize,
        /// Fetches that brought records.
        fetches: u64,
        /// Fetches that brought none.
        empty_fetches: u64,
        /// For each fetch that brought records, from sending it to its answer.
        fetch_latency: Histogram,
        /// Whether it is a member of its group.
        membership: MembershipState,
        /// The partitions that it takes records from.
        assigned_partitions: usize,
        /// The work that does not advance.
        health: Health,
        /// Its own connections to each broker.
        brokers: Vec<BrokerMetrics>,
    }
}

impl ShareConsumerMetrics {
    /// The rate at which records were handed out.
    pub fn records_per_second(&self) -> f64 {
        per_second(self.records, self.elapsed)
    }
}
