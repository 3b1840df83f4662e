//! One partition's batches: their order, their sequence numbers and their retries.
//!
//! The broker discards a batch whose sequence equals one of the last five that it took from this
//! producer, and refuses one that does not follow the last. So a batch that may have been written
//! keeps its sequence for good, and only the first five may be in flight.
//!
//! A batch that fails leaves a gap in the sequence. The partition then starts again from zero under
//! a higher epoch. Brokers track that per partition, so no other partition is disturbed.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::delivery::Outcome;
use super::lanes::Writer;
use crate::batch::{Body, Sequence};
use crate::config::{Acks, ProducerSettings};
use crate::error::{Error, ErrorCode};
use crate::types::NodeId;
use crate::util::{KIB, Pool, millis, unix_millis};

/// How many batches of a producer a broker remembers for each partition.
const DEDUPLICATION_WINDOW: usize = 5;

/// Java's `batch.size`. Where a larger batch would put more records at risk, it is the limit here too.
pub(super) const SMALL_BATCH: usize = 16 * KIB;

/// Orders batches by age. The pieces of a split batch share its serial number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct BatchId {
    pub(super) serial: u64,
    pub(super) first_record: u32,
}

/// What a batch has from its first record until its outcome.
#[derive(Clone)]
pub(super) struct Header {
    pub(super) id: BatchId,
    pub(super) created: Instant,
    pub(super) outcome: Arc<Outcome>,
    /// Its part of `buffer.memory`.
    pub(super) charged: usize,
}

pub(super) struct OpenBatch {
    pub(super) header: Header,
    pub(super) writer: Writer,
}

/// A batch whose records are final.
pub(super) struct Batch {
    pub(super) header: Header,
    pub(super) body: Body,
    /// Whether it has had its one chance to be compressed.
    pub(super) is_encoded: bool,
    sequence: Option<Sequence>,
    attempts: u32,
    is_in_flight: bool,
    /// Some attempt may have been written. No later error changes that.
    is_in_doubt: bool,
    /// A broker expires a producer id by the timestamps of its last batch, and may do so at any
    /// moment after one as old as this.
    is_backdated: bool,
}

impl Batch {
    fn new(header: Header, body: Body) -> Self {
        Self {
            header,
            body,
            is_encoded: false,
            sequence: None,
            attempts: 0,
            is_in_flight: false,
            is_in_doubt: false,
            is_backdated: false,
        }
    }

    /// Its records' places among those of its outcome.
    pub(super) fn records(&self) -> Range<u32> {
        self.header.id.first_record..self.header.id.first_record + self.body.count()
    }

    pub(super) fn was_sent(&self) -> bool {
        self.sequence.is_some()
    }

    pub(super) fn is_retry(&self) -> bool {
        self.attempts > 1
    }

    pub(super) fn may_be_written(&self) -> bool {
        self.is_in_doubt || self.is_in_flight
    }
}

/// A broker's answer for one batch, or the lack of one.
#[derive(Clone, Debug)]
pub(super) enum Answer {
    Written {
        offset: Option<i64>,
        append_time: Option<i64>,
    },
    /// `culprits` are the records that the broker blamed, by index, each with its reason.
    Refused {
        error: Error,
        culprits: Vec<(u32, String)>,
    },
    /// The request may or may not have arrived.
    Lost(Error),
    /// The request never left.
    Unsent(Error),
}

impl Answer {
    pub(super) fn error(&self) -> Option<&Error> {
        match self {
            Self::Written { .. } => None,
            Self::Refused { error, .. } | Self::Lost(error) | Self::Unsent(error) => Some(error),
        }
    }
}

/// What an [`Answer`] did to its batch.
pub(super) enum Verdict {
    Written(Batch),
    Failed(Batch),
    /// It goes again, after a backoff.
    Retry,
    /// It goes again as soon as the batches before it allow.
    Requeued,
    /// It was replaced by itself and a second half with this id.
    Split {
        second: BatchId,
        /// Its size, if that is what the broker refused.
        refused_size: Option<usize>,
    },
    /// It had expired already.
    Gone,
}

/// The producer's settings, as far as they concern a queue.
#[derive(Clone, Copy)]
pub(super) struct Rules {
    pub(super) is_idempotent: bool,
    /// The coordinator then owns the epoch, and a batch that fails aborts the transaction.
    pub(super) is_transactional: bool,
    /// How many batches may be in flight.
    pub(super) window: usize,
    pub(super) retries: u32,
}

impl Rules {
    pub(super) fn new(settings: &ProducerSettings) -> Self {
        let is_idempotent = *settings.idempotence && settings.obstacle_to_idempotence().is_none();
        let window = match settings.max_in_flight.given() {
            _ if is_idempotent => DEDUPLICATION_WINDOW,
            Some(given) => *given,
            // Without sequence numbers, a retry would be overtaken by the batch behind it.
            None => 1,
        };
        // At most once. A request that never left does not count as an attempt.
        let retries = if *settings.acks == Acks::None { 0 } else { *settings.retries };
        let is_transactional = settings.transactional_id.non_empty().is_some();
        Self { is_idempotent, is_transactional, window, retries }
    }
}

/// The batch that may be sent now.
pub(super) struct Next<'a> {
    pub(super) header: &'a Header,
    /// `None` while it takes records.
    pub(super) closed_size: Option<usize>,
}

impl Next<'_> {
    pub(super) fn is_open(&self) -> bool {
        self.closed_size.is_none()
    }
}

#[derive(Default)]
pub(super) struct Queue {
    pub(super) open: Option<OpenBatch>,
    closed: VecDeque<Batch>,
    /// Includes batches that have expired since they were sent.
    in_flight: usize,
    in_flight_to: NodeId,
    next_sequence: Option<Sequence>,
    has_gap: bool,
    /// When the broker last accepted a batch of the current sequence. One that knows nothing of a
    /// producer takes any first sequence, so a second batch could overtake a first that failed.
    confirmed_at: Option<Instant>,
}

impl Queue {
    /// Brokers forget a producer whose last batch is older than `producer.id.expiration.ms`. That
    /// is a day by default, but it can be set far lower.
    const CONFIRMATION_LASTS: Duration = Duration::from_secs(30);

    pub(super) fn len(&self) -> usize {
        self.closed.len() + usize::from(self.open.is_some())
    }

    pub(super) fn oldest_created(&self) -> Option<Instant> {
        let closed = self.closed.front().map(|batch| &batch.header);
        Some(closed.or(self.open.as_ref().map(|open| &open.header))?.created)
    }

    /// Whether it has no batch, and no sender owes it an answer.
    pub(super) fn is_idle(&self) -> bool {
        self.len() == 0 && self.in_flight == 0
    }

    pub(super) fn next_sequence(&self) -> Option<Sequence> {
        self.next_sequence
    }

    pub(super) fn has_closed_batches(&self) -> bool {
        !self.closed.is_empty()
    }

    pub(super) fn close_open_batch(&mut self) {
        if let Some(OpenBatch { header, writer }) = self.open.take() {
            self.closed.push_back(Batch::new(header, writer.into_inner().finish()));
        }
    }

    /// Frees the room that a backlog has left behind.
    pub(super) fn shrink(&mut self) {
        if self.closed.capacity() > (self.closed.len() * 4).max(DEDUPLICATION_WINDOW * 2) {
            self.closed.shrink_to(self.closed.len() * 2);
        }
    }

    pub(super) fn batch_mut(&mut self, id: BatchId) -> Option<&mut Batch> {
        self.closed.iter_mut().find(|batch| batch.header.id == id)
    }

    pub(super) fn next(&self, node: NodeId, rules: &Rules) -> Option<Next<'_>> {
        let is_first_try =
            |index| self.closed.get(index).is_some_and(|it| it.is_in_flight && it.attempts == 1);
        let broker_checks_sequence = || {
            let mut in_flight = self.closed.iter().take(self.in_flight);
            self.confirmed_at.is_some() && !self.has_gap && !in_flight.any(|it| it.is_backdated)
        };
        let can_pipeline = || {
            self.in_flight < rules.window
                && self.in_flight_to == node
                && (0..self.in_flight).all(is_first_try)
                && (!rules.is_idempotent || broker_checks_sequence())
        };
        if self.in_flight > 0 && !can_pipeline() {
            return None;
        }
        match self.closed.get(self.in_flight) {
            Some(it) => Some(Next { header: &it.header, closed_size: Some(it.body.size()) }),
            None => self.open.as_ref().map(|it| Next { header: &it.header, closed_size: None }),
        }
    }

    /// Marks the [`next`](Self::next) batch as sent, and returns it with its sequence. `first` is
    /// the first sequence of the producer's id. Returns `None` if a new id is needed first.
    pub(super) fn send(
        &mut self,
        node: NodeId,
        first: Sequence,
        rules: &Rules,
        now: Instant,
    ) -> Option<(&Batch, Sequence)> {
        if self.in_flight == self.closed.len() {
            self.close_open_batch();
        }
        if self.in_flight == 0 {
            let is_of_another_epoch =
                |next: Sequence| Sequence { base_sequence: 0, ..next } != first;
            self.has_gap |=
                rules.is_transactional && self.next_sequence.is_some_and(is_of_another_epoch);
            self.confirmed_at.take_if(|at| now >= *at + Self::CONFIRMATION_LASTS);
            if self.has_gap && !self.closed.iter().any(|batch| batch.is_in_doubt) {
                self.restart_sequence(first, rules)?;
            }
        }
        let batch = self.closed.get_mut(self.in_flight)?;
        if batch.sequence.is_none() && first != Sequence::NONE {
            let sequence = self.next_sequence.unwrap_or(first);
            (batch.sequence, self.next_sequence) =
                (Some(sequence), Some(sequence.after(batch.body.count())));
        }
        batch.attempts = batch.attempts.saturating_add(1);
        batch.is_in_flight = true;
        batch.is_backdated = batch.body.max_timestamp()
            < unix_millis() - i64::from(millis(Self::CONFIRMATION_LASTS));
        (self.in_flight, self.in_flight_to) = (self.in_flight + 1, node);
        Some((batch, batch.sequence.unwrap_or(Sequence::NONE)))
    }

    fn restart_sequence(&mut self, first: Sequence, rules: &Rules) -> Option<()> {
        self.closed.iter_mut().for_each(|batch| batch.sequence = None);
        self.confirmed_at = None;
        self.next_sequence = match self.next_sequence.filter(|_| !rules.is_transactional) {
            Some(old) if old.producer_id == first.producer_id => Some(old.next_epoch()?),
            old => old.and_then(Sequence::next_epoch),
        };
        self.has_gap = false;
        Some(())
    }

    /// For a topic that was recreated, whose brokers know nothing of the sequence so far, or only
    /// of batches that named the topic without its id.
    pub(super) fn forget_sequence(&mut self, rules: &Rules) {
        self.confirmed_at = None;
        // A transaction cannot raise its epoch, and within one a sequence that is used again would
        // be discarded as a duplicate.
        self.has_gap |= self.next_sequence.is_some() && !rules.is_transactional;
    }

    /// For a move to another cluster, which has none of the batches so far.
    pub(super) fn forget_producer_id(&mut self) {
        self.closed.iter_mut().for_each(|batch| batch.sequence = None);
        (self.next_sequence, self.has_gap, self.confirmed_at) = (None, false, None);
    }

    /// Takes in the answer for a batch that was sent.
    pub(super) fn settle(
        &mut self,
        id: BatchId,
        answer: &Answer,
        rules: &Rules,
        pool: &Pool,
        now: Instant,
    ) -> Verdict {
        self.in_flight -= 1;
        let Some(index) = self.closed.iter().position(|batch| batch.header.id == id) else {
            return Verdict::Gone;
        };
        let batch = &mut self.closed[index];
        batch.is_in_flight = false;
        let error = match answer {
            Answer::Written { .. } => {
                self.confirmed_at = (!batch.is_backdated).then_some(now);
                return self.closed.remove(index).map_or(Verdict::Gone, Verdict::Written);
            }
            Answer::Refused { error, .. } => {
                batch.is_in_doubt |= error.code().is_none_or(can_follow_an_append);
                error
            }
            Answer::Lost(error) => {
                batch.is_in_doubt = true;
                error
            }
            Answer::Unsent(error) => {
                batch.attempts -= 1;
                error
            }
        };
        let can_retry = batch.attempts <= rules.retries;
        // A broker refuses a whole batch for one invalid record. A transaction fails anyway.
        let has_many_innocents = matches!(answer, Answer::Refused { culprits, .. }
            if (1..batch.body.count() as usize).contains(&culprits.len()))
            && batch.body.size() > SMALL_BATCH
            && !rules.is_transactional;
        match error.code() {
            Some(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER | ErrorCode::UNKNOWN_PRODUCER_ID)
                if batch.sequence.is_some() =>
            {
                self.settle_out_of_sequence(index, can_retry && !rules.is_transactional)
            }
            Some(ErrorCode::MESSAGE_TOO_LARGE | ErrorCode::RECORD_LIST_TOO_LARGE) => {
                self.split(index, true, pool)
            }
            _ if has_many_innocents => self.split(index, false, pool),
            _ if error.is_retriable() && can_retry => Verdict::Retry,
            _ => self.fail(index),
        }
    }

    fn settle_out_of_sequence(&mut self, index: usize, can_retry: bool) -> Verdict {
        if index > 0 {
            // Only the consequence of an earlier batch's failure.
            self.closed[index].attempts -= 1;
            return Verdict::Requeued;
        }
        self.has_gap = true;
        if self.closed[0].is_in_doubt || !can_retry {
            return self.fail(0);
        }
        // This one is not in the log, so neither is any that follows it in the sequence.
        self.closed.iter_mut().for_each(|batch| batch.is_in_doubt = false);
        Verdict::Retry
    }

    /// Halves a batch within its own range of sequence numbers, so that those behind it stay valid.
    fn split(&mut self, index: usize, is_too_large: bool, pool: &Pool) -> Verdict {
        let batch = &mut self.closed[index];
        let Some([first, second]) = batch.body.halves(pool) else { return self.fail(index) };
        let refused_size = is_too_large.then(|| first.size() + second.size());
        let id = BatchId {
            first_record: batch.header.id.first_record + first.count(),
            ..batch.header.id
        };
        let charged = batch.header.charged / 2;
        let second = Batch {
            sequence: batch.sequence.map(|sequence| sequence.after(first.count())),
            is_in_doubt: batch.is_in_doubt,
            ..Batch::new(Header { id, charged, ..batch.header.clone() }, second)
        };
        batch.header.charged -= charged;
        (batch.body, batch.is_encoded, batch.attempts) = (first, false, 0);
        self.closed.insert(index + 1, second);
        Verdict::Split { second: id, refused_size }
    }

    fn fail(&mut self, index: usize) -> Verdict {
        self.remove(index).map_or(Verdict::Gone, Verdict::Failed)
    }

    /// Gives up on the oldest batch, even if it is in flight.
    pub(super) fn abandon_first(&mut self) -> Option<Batch> {
        if self.closed.is_empty() {
            self.close_open_batch();
        }
        self.remove(0)
    }

    fn remove(&mut self, index: usize) -> Option<Batch> {
        self.closed.remove(index).inspect(|batch| self.has_gap |= batch.sequence.is_some())
    }
}

/// Whether a broker can answer with `code` after it has appended the batch to its log.
fn can_follow_an_append(code: ErrorCode) -> bool {
    code.name().is_none()
        || matches!(
            code,
            ErrorCode::NOT_LEADER_OR_FOLLOWER
                | ErrorCode::KAFKA_STORAGE_ERROR
                | ErrorCode::NETWORK_EXCEPTION
                | ErrorCode::REQUEST_TIMED_OUT
                | ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND
                | ErrorCode::UNKNOWN_SERVER_ERROR
        )
}

#[cfg(test)]
mod tests;
