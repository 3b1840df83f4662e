//! One partition that a producer writes to: its leader, its batches, and what becomes of them.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::broker_queue::{Readiness, Slot};
use super::chunks::BOOKKEEPING;
use super::delivery::{Delivery, Outcome, Written};
use super::lanes::{Lanes, Limits, Writer};
use super::ledger::Ledger;
use super::queue::{Answer, Batch, BatchId, Header, OpenBatch, Queue, Rules, Verdict};
use crate::batch::{BatchHeader, BatchWriter, Body, Content, Sequence};
use crate::cluster::Leader;
use crate::engine::RetryState;
use crate::error::{Error, ErrorKind};
use crate::metrics::{Departure, PartitionLoad};
use crate::types::{NodeId, TopicPartition};
use crate::util::{Buffer, Pool};

/// A batch that a sender has been given. It owes the accumulator an [`Answer`] for it.
pub(super) struct Outgoing {
    pub(super) slot: Slot,
    id: BatchId,
    pub(super) partition: TopicPartition,
    pub(super) leader: Leader,
    pub(super) sequence: Sequence,
    pub(super) body: Body,
    pub(super) is_encoded: bool,
}

/// What an answer did, as far as more than the partition is concerned.
pub(super) enum Settled {
    Written,
    Pending,
    /// The broker found a batch of this size too large, and it goes again in halves.
    TooLarge(usize),
    Failed(Error),
}

/// How a partition stands in the budget and in its leader's queue.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Filing {
    pub(super) leader: Option<NodeId>,
    pub(super) held: usize,
    pub(super) readiness: Option<Readiness>,
}

pub(super) struct Partition {
    name: TopicPartition,
    leader: Option<Leader>,
    queue: Queue,
    /// What its batches are charged in all.
    held: usize,
    last_batch_size: usize,
    retry: RetryState,
    /// Set by the first failure under `enable.gapless.guarantee`.
    stopped_by: Option<Error>,
    written: PartitionLoad,
    /// When a batch last failed.
    failed_at: Option<Instant>,
    filed: Filing,
}

impl Partition {
    pub(super) fn new(name: TopicPartition, retry: RetryState) -> Self {
        let (queue, written, filed) = Default::default();
        Self {
            name,
            leader: None,
            queue,
            held: 0,
            last_batch_size: 0,
            retry,
            stopped_by: None,
            written,
            failed_at: None,
            filed,
        }
    }

    pub(super) fn name(&self) -> &TopicPartition {
        &self.name
    }

    pub(super) fn leader(&self) -> Option<NodeId> {
        self.leader.map(|leader| leader.node)
    }

    pub(super) fn queue(&self) -> &Queue {
        &self.queue
    }

    pub(super) fn last_batch_size(&self) -> usize {
        self.last_batch_size
    }

    pub(super) fn last_error(&self) -> Option<&Error> {
        self.retry.last_error()
    }

    pub(super) fn failed_at(&self) -> Option<Instant> {
        self.failed_at
    }

    pub(super) fn note_failure(&mut self, now: Instant) {
        self.failed_at = Some(now);
    }

    pub(super) fn load(&self) -> PartitionLoad {
        PartitionLoad { leader: self.leader(), ..self.written }
    }

    /// Whether nothing would be lost with it but its sequence.
    pub(super) fn is_unused(&self) -> bool {
        self.queue.is_idle() && self.stopped_by.is_none()
    }

    /// The open batch's, which then stays as it is until it is [lent](Self::lend) again.
    fn writer(&mut self) -> Option<&mut BatchWriter> {
        Some(self.queue.open.as_mut()?.writer.recall())
    }

    pub(super) fn lend(&mut self, lane: (&Arc<Lanes>, usize), limits: Limits) {
        let account = self.leader();
        if let Some(OpenBatch { header, writer }) = &mut self.queue.open {
            writer.lend(lane, header.outcome.clone(), account, limits);
        }
    }

    /// For when the terms of its lane no longer hold.
    pub(super) fn recall(&mut self) {
        self.writer();
    }

    /// Zero without an open batch.
    pub(super) fn open_size(&mut self) -> usize {
        self.writer().map_or(0, |writer| writer.size())
    }

    /// Whether `content` would take the open batch beyond `size`.
    pub(super) fn would_outgrow(&mut self, size: usize, content: &Content<'_>) -> bool {
        self.writer().is_some_and(|it| it.size() + it.place(content).size > size)
    }

    /// The size that a record would take, the room for it, and the size of its batch so far.
    pub(super) fn measure(&mut self, content: &Content<'_>) -> (usize, usize, usize) {
        match self.writer() {
            Some(writer) => (writer.place(content).size, writer.room(), writer.size()),
            None => (content.size_alone() - BatchHeader::SIZE, 0, 0),
        }
    }

    pub(super) fn begin_batch(&mut self, id: BatchId, first: &Content<'_>, created: Instant) {
        let header =
            Header { id, created, outcome: Outcome::new(self.name.clone()), charged: BOOKKEEPING };
        self.queue.open = Some(OpenBatch { header, writer: Writer::Kept(BatchWriter::new(first)) });
        self.held += BOOKKEEPING;
    }

    /// Appends to the batch that has been begun, in `chunk` if the record needs one.
    pub(super) fn append(&mut self, content: &Content<'_>, chunk: Option<Buffer>) -> Delivery {
        let OpenBatch { header, writer } = self.queue.open.as_mut().expect("it has been begun");
        let writer = writer.recall();
        if let Some(chunk) = chunk {
            header.charged += chunk.capacity();
            self.held += chunk.capacity();
            writer.add_chunk(chunk);
        }
        let delivery = Delivery::new(header.outcome.clone(), writer.count(), content.timestamp());
        writer.append(writer.place(content));
        delivery
    }

    /// Closes the open batch, if there is one, and counts it.
    pub(super) fn seal(&mut self, departure: Departure, batch_size: usize, ledger: &mut Ledger) {
        let Some(size) = self.writer().map(|writer| writer.size()) else { return };
        self.last_batch_size = size;
        self.queue.close_open_batch();
        ledger.metrics.batches.add(departure);
        ledger.metrics.batched_bytes += size as u64;
        ledger.metrics.batch_capacity_bytes += batch_size.max(size) as u64;
    }

    /// When its next batch wants to go, if one may.
    pub(super) fn readiness(
        &self,
        rules: &Rules,
        linger: Duration,
        ledger: &Ledger,
    ) -> Option<Readiness> {
        let next = self.queue.next(self.leader()?, rules)?;
        Some(match self.retry.retry_at() {
            Some(retry_at) if !next.is_open() => Readiness::Firm(retry_at),
            _ if !next.is_open() || ledger.flush_reason(next.header.id).is_some() => {
                Readiness::Firm(next.header.created)
            }
            _ => Readiness::Growing(next.header.created + linger),
        })
    }

    /// Returns how it stood until now, and how it stands.
    pub(super) fn refile(&mut self, readiness: Option<Readiness>) -> (Filing, Filing) {
        if self.queue.len() == 0 {
            self.retry.reset();
        }
        let filing = Filing { leader: self.leader(), held: self.held, readiness };
        (std::mem::replace(&mut self.filed, filing), filing)
    }

    /// The next batch, as one that is in flight. `None` if a new producer id is needed first.
    pub(super) fn send(
        &mut self,
        slot: Slot,
        first: Sequence,
        rules: &Rules,
        ledger: &mut Ledger,
        now: Instant,
    ) -> Option<Outgoing> {
        let leader = self.leader?;
        let (batch, sequence) = self.queue.send(leader.node, first, rules, now)?;
        match batch.is_retry() {
            true => ledger.metrics.retries += 1,
            false => ledger.metrics.queue_time.add(now - batch.header.created),
        }
        self.retry.allow_retry();
        let (id, body, is_encoded) = (batch.header.id, batch.body.clone(), batch.is_encoded);
        Some(Outgoing {
            slot,
            id,
            partition: self.name.clone(),
            leader,
            sequence,
            body,
            is_encoded,
        })
    }

    /// Keeps a batch as the sender has compressed it, and frees the memory that this saves.
    pub(super) fn keep_encoded(&mut self, outgoing: &Outgoing, ledger: &mut Ledger) {
        let Some(batch) = self.queue.batch_mut(outgoing.id) else { return };
        if !batch.is_encoded {
            ledger.metrics.uncompressed_bytes += batch.body.size() as u64;
            ledger.metrics.compressed_bytes += outgoing.body.size() as u64;
        }
        (batch.body, batch.is_encoded) = (outgoing.body.clone(), true);
        let needed = Pool::class_of(outgoing.body.size()) + BOOKKEEPING;
        let saved = batch.header.charged.saturating_sub(needed);
        batch.header.charged -= saved;
        self.held -= saved;
    }

    pub(super) fn settle(
        &mut self,
        (outgoing, answer): (&Outgoing, Answer),
        rules: &Rules,
        pool: &Pool,
        ledger: &mut Ledger,
        now: Instant,
    ) -> Settled {
        match (self.queue.settle(outgoing.id, &answer, rules, pool, now), answer) {
            (Verdict::Written(batch), Answer::Written { offset, append_time }) => {
                self.retry.reset();
                self.written.records += u64::from(batch.body.count());
                self.written.bytes += batch.body.size() as u64;
                ledger.succeed(&batch, Written { offset, append_time }, now);
                self.retire(&batch);
                Settled::Written
            }
            (Verdict::Failed(batch), Answer::Refused { error, culprits })
                if !culprits.is_empty() =>
            {
                self.blame(&batch, &error, &culprits, ledger);
                Settled::Failed(error)
            }
            (
                Verdict::Failed(batch),
                Answer::Refused { error, .. } | Answer::Lost(error) | Answer::Unsent(error),
            ) => {
                self.fail(&batch, &error, ledger);
                Settled::Failed(error)
            }
            (
                Verdict::Retry,
                Answer::Refused { error, .. } | Answer::Lost(error) | Answer::Unsent(error),
            ) => {
                // Even a gap in the sequence is routine, and no cause for a warning yet.
                self.retry.failed(&error.retriable().with_partition(&self.name), now);
                // A new leader is a reason to expect another answer at once.
                if self.leader != Some(outgoing.leader) {
                    self.retry.allow_retry();
                }
                Settled::Pending
            }
            (Verdict::Split { second, refused_size }, _) => {
                ledger.split(outgoing.id, second);
                refused_size.map_or(Settled::Pending, Settled::TooLarge)
            }
            _ => Settled::Pending,
        }
    }

    /// Fails the oldest batch, even if it is in flight. Returns how many records it had.
    pub(super) fn fail_first(&mut self, error: &Error, ledger: &mut Ledger) -> Option<u32> {
        let batch = self.queue.abandon_first()?;
        self.fail(&batch, error, ledger);
        Some(batch.body.count())
    }

    /// Fails all that follows a record which has failed, now and later.
    pub(super) fn stop(&mut self, cause: &Error, ledger: &mut Ledger) {
        let error =
            Error::new(ErrorKind::Aborted, "enable.gapless.guarantee has stopped the partition");
        let error = self.stopped_by.get_or_insert(error.caused_by(cause.clone())).clone();
        while self.fail_first(&error, ledger).is_some() {}
    }

    /// Why it takes no records, if it does not.
    pub(super) fn refusal(&self) -> Option<Error> {
        Some(self.stopped_by.clone()?.with_partition(&self.name))
    }

    fn fail(&mut self, batch: &Batch, error: &Error, ledger: &mut Ledger) {
        ledger.fail(&self.name, batch, batch.records(), error.clone());
        self.retire(batch);
    }

    /// Fails a batch in which the broker has named the records at fault.
    fn blame(
        &mut self,
        batch: &Batch,
        error: &Error,
        culprits: &[(u32, String)],
        ledger: &mut Ledger,
    ) {
        let innocent =
            Error::new(ErrorKind::Aborted, "another record of its batch was refused").retriable();
        let (first, mut next) = (batch.records().start, batch.records().start);
        for (index, reason) in culprits {
            ledger.fail(&self.name, batch, next..first + index, innocent.clone());
            next = first + index + 1;
            ledger.fail(&self.name, batch, next - 1..next, error.clone().hint(reason));
        }
        ledger.fail(&self.name, batch, next..batch.records().end, innocent);
        self.retire(batch);
    }

    fn retire(&mut self, batch: &Batch) {
        self.held -= batch.header.charged;
        self.queue.shrink();
    }

    pub(super) fn set_leader(&mut self, leader: Option<Leader>) {
        if self.leader != leader {
            if self.leader.is_none() {
                self.retry.reset();
            }
            self.leader = leader;
            self.recall();
            self.retry.allow_retry();
        }
    }

    pub(super) fn has_leader(&self, leader: Option<Leader>) -> bool {
        self.leader == leader
    }

    /// Notes why its records have no leader to go to.
    pub(super) fn handle_no_leader(&mut self, cause: &Error, now: Instant) {
        self.retry.failed(&cause.clone().with_partition(&self.name), now);
    }

    /// For a topic that was recreated.
    pub(super) fn forget_sequence(&mut self, rules: &Rules) {
        self.queue.forget_sequence(rules);
    }

    /// For a move to another cluster.
    pub(super) fn forget_producer_id(&mut self) {
        self.queue.forget_producer_id();
    }
}
