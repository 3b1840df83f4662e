//! Every batch from its first record until its outcome, and what is told and counted of it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use tokio::time::Instant;

use super::broker_queue::Slot;
use super::delivery::{Fate, Written};
use super::failures::FailureLog;
use super::inbox::{FailedBatch, Notice};
use super::queue::{Batch, BatchId, Header};
use super::unrouted::UnroutedRecord;
use crate::batch::Body;
use crate::error::Error;
use crate::metrics::{Departure, ProducerMetrics};
use crate::types::TopicPartition;

/// The batches that had been begun at some moment.
#[derive(Clone, Copy)]
pub(super) struct Mark(u64);

pub(super) struct Ledger {
    /// Oldest first, with the time of their creation.
    unresolved: BTreeMap<BatchId, (Slot, Instant)>,
    /// The same for records that have no partition yet, with the index of their topic.
    unrouted: BTreeMap<BatchId, (usize, Instant)>,
    next_serial: u64,
    /// Batches with a lower serial number do not linger.
    flushed_below: u64,
    flushed_for: Departure,
    /// Whether one that had been sent has failed since this was last asked.
    has_lost_batch: bool,
    pub(super) failures: FailureLog,
    /// Those that are not read from the state when a snapshot is taken.
    pub(super) metrics: ProducerMetrics,
}

impl Ledger {
    pub(super) fn new() -> Self {
        Self {
            unresolved: BTreeMap::new(),
            unrouted: BTreeMap::new(),
            next_serial: 0,
            flushed_below: 0,
            flushed_for: Departure::Flushed,
            has_lost_batch: false,
            failures: FailureLog::default(),
            metrics: ProducerMetrics::default(),
        }
    }

    pub(super) fn batch_count(&self) -> usize {
        self.unresolved.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.unresolved.is_empty() && self.unrouted.is_empty()
    }

    pub(super) fn oldest(&self) -> Option<(Slot, Instant)> {
        self.unresolved.values().next().copied()
    }

    /// Its id, its topic, and when it was queued.
    pub(super) fn oldest_unrouted(&self) -> Option<(BatchId, usize, Instant)> {
        self.unrouted.first_key_value().map(|(id, (topic, created))| (*id, *topic, *created))
    }

    pub(super) fn slots(&self) -> impl Iterator<Item = Slot> {
        self.unresolved.values().map(|(slot, _)| *slot)
    }

    pub(super) fn next_id(&mut self) -> BatchId {
        self.next_serial += 1;
        BatchId { serial: self.next_serial - 1, first_record: 0 }
    }

    pub(super) fn add_batch(&mut self, id: BatchId, slot: Slot, created: Instant) {
        self.unresolved.insert(id, (slot, created));
    }

    pub(super) fn add_unrouted(&mut self, id: BatchId, topic: usize, created: Instant) {
        self.unrouted.insert(id, (topic, created));
    }

    /// The record must fail, or be in a batch, before the lock is let go.
    pub(super) fn remove_unrouted(&mut self, id: BatchId) {
        self.unrouted.remove(&id);
    }

    /// Notes that `whole` has given some of its records to `second`.
    pub(super) fn split(&mut self, whole: BatchId, second: BatchId) {
        if let Some(entry) = self.unresolved.get(&whole).copied() {
            self.unresolved.insert(second, entry);
        }
    }

    /// Ends the linger of every batch so far, and returns the partitions in which that is news.
    pub(super) fn flush(&mut self, reason: Departure) -> impl Iterator<Item = Slot> {
        let from = BatchId { serial: self.flushed_below, first_record: 0 };
        (self.flushed_below, self.flushed_for) = (self.next_serial, reason);
        self.unresolved.range(from..).map(|(_, (slot, _))| *slot)
    }

    /// Why the batch does not linger, if it does not.
    pub(super) fn flush_reason(&self, id: BatchId) -> Option<Departure> {
        (id.serial < self.flushed_below).then_some(self.flushed_for)
    }

    pub(super) fn mark(&self) -> Mark {
        Mark(self.next_serial)
    }

    pub(super) fn has_settled(&self, mark: Mark) -> bool {
        let oldest = [self.unresolved.keys().next(), self.unrouted.keys().next()];
        oldest.into_iter().flatten().all(|id| id.serial >= mark.0)
    }

    pub(super) fn take_lost_batch(&mut self) -> bool {
        std::mem::take(&mut self.has_lost_batch)
    }

    pub(super) fn succeed(&mut self, batch: &Batch, written: Written, now: Instant) {
        self.metrics.records += u64::from(batch.body.count());
        self.metrics.bytes += batch.body.size() as u64;
        self.metrics.produce_latency.add(now - batch.header.created);
        let (outcome, records) = (&batch.header.outcome, batch.records());
        for watcher in outcome.resolve(records.clone(), Fate::Written(written)) {
            let receipt =
                outcome.receipt(written, watcher.index - records.start, watcher.timestamp);
            watcher.inbox.post(Notice { token: watcher.token, outcome: Ok(receipt) });
        }
        self.unresolved.remove(&batch.header.id);
    }

    /// Fails some records of a batch that has left its queue. The rest must follow under this lock.
    pub(super) fn fail(
        &mut self,
        partition: &TopicPartition,
        batch: &Batch,
        records: Range<u32>,
        error: Error,
    ) {
        self.unresolved.remove(&batch.header.id);
        if records.is_empty() {
            return;
        }
        self.has_lost_batch |= batch.was_sent();
        let error = if batch.may_be_written() {
            let context = format_args!("a record for {partition} may or may not be written");
            error.outcome_unknown().context(context)
        } else {
            error.context(format_args!("a record for {partition} was not written"))
        };
        self.tell_failure(&batch.header, &batch.body, records, error.with_partition(partition));
    }

    pub(super) fn fail_unrouted(&mut self, record: &UnroutedRecord, error: Error) {
        let topic = record.header.outcome.partition().topic();
        let error = error.context(format_args!("a record for topic {topic} was not written"));
        self.tell_failure(&record.header, &record.body, 0..1, error);
    }

    fn tell_failure(&mut self, header: &Header, body: &Body, records: Range<u32>, error: Error) {
        self.metrics.failed_records += records.len() as u64;
        let unshown = self.failures.add(error.clone(), records.len() as u32);
        let fate = Fate::Failed { error: error.clone(), unshown: unshown.clone() };
        let watchers = header.outcome.resolve(records, fate);
        if watchers.is_empty() {
            return;
        }
        let batch = Arc::new(FailedBatch {
            partition: header.outcome.partition().clone(),
            body: body.clone(),
            id: header.id,
            size: header.charged,
            error,
            unshown,
        });
        for watcher in watchers {
            let outcome = Err((batch.clone(), watcher.index));
            watcher.inbox.post(Notice { token: watcher.token, outcome });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flush_concerns_only_the_batches_since_the_last() {
        let (mut ledger, now) = (Ledger::new(), Instant::now());
        let [first, second] = [0, 1].map(|partition| Slot { topic: 0, partition });
        let (empty, old) = (ledger.mark(), ledger.next_id());
        ledger.add_batch(old, first, now);
        assert!(ledger.flush(Departure::Flushed).eq([first]));
        let new = ledger.next_id();
        ledger.add_batch(new, second, now);
        assert_eq!([old, new].map(|id| ledger.flush_reason(id).is_some()), [true, false]);
        assert!(ledger.flush(Departure::Crowded).eq([second]));
        assert!(ledger.has_settled(empty) && !ledger.has_settled(ledger.mark()));
    }
}
