//! The records that one broker has locked for this member, and what it is to be told of them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::acquired::{AcquiredRecord, PartitionId, Waiter};
use super::outbox::Outbox;
use super::unpack::Unpacked;
use crate::config::Settings;
use crate::engine::log;
use crate::error::{Error, ErrorKind, Result};
use crate::wire::messages::{AcknowledgeType, AcknowledgementBatch};

pub(super) type Batches = BTreeMap<PartitionId, Vec<AcknowledgementBatch>>;

const FOR_EVER: Duration = Duration::from_secs(365 * 24 * 3600);

struct Lock {
    acquired: Arc<AcquiredRecord>,
    /// The broker started its timer a little earlier.
    expires: Instant,
    /// Halfway there. `None` once the broker has refused a renewal.
    renew_at: Option<Instant>,
    /// It is not renewed unasked after this. `None` while it waits to be handed out.
    renew_until: Option<Instant>,
    acknowledgement: Option<AcknowledgeType>,
    waiters: Vec<Waiter>,
}

impl Lock {
    fn next_renewal(&self, waiting_until: Instant) -> Option<Instant> {
        let until = self.renew_until.unwrap_or(waiting_until);
        self.renew_at.filter(|at| *at < until && self.acknowledgement.is_none())
    }

    fn lose(&mut self, cause: &Error, outbox: &mut Outbox) {
        _ = self.acquired.loss.set(cause.clone());
        outbox.metrics.lost_locks += u64::from(cause.kind() != ErrorKind::Closed);
        self.acquired.answer(self.waiters.drain(..), Err(cause), outbox);
    }
}

pub(super) struct Locks {
    held: BTreeMap<(PartitionId, i64), Lock>,
    holes: Vec<(PartitionId, Range<i64>, AcknowledgeType)>,
    /// The records in the request that is on its way, with what it says of each.
    sent: Vec<(Arc<AcquiredRecord>, AcknowledgeType, Vec<Waiter>)>,
    duration: Duration,
    max_renewal: Duration,
    /// After this long without a request the connection is closed, and its locks end. Zero is never.
    max_idle: Duration,
}

impl Locks {
    pub(super) fn new(settings: &Settings) -> Self {
        let (max_renewal, max_idle) =
            (*settings.share.max_lock_renewal, *settings.connection.connections_max_idle);
        let (held, holes, sent) = Default::default();
        // Kafka's default, for a broker that names no duration.
        Self { held, holes, sent, duration: Duration::from_secs(30), max_renewal, max_idle }
    }

    fn renewal_interval(&self) -> Duration {
        if self.max_idle.is_zero() {
            self.duration / 2
        } else {
            self.duration.min(self.max_idle) / 2
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    pub(super) fn set_duration(&mut self, duration: Duration) {
        if !duration.is_zero() {
            self.duration = duration;
        }
    }

    pub(super) fn acquire(&mut self, unpacked: &Unpacked, outbox: &mut Outbox, now: Instant) {
        let id = unpacked.source.id;
        let mut replaced = Vec::new();
        for (range, kind) in &unpacked.holes {
            let stale: Vec<_> =
                self.held.range((id, range.start)..(id, range.end)).map(|(key, _)| *key).collect();
            replaced.extend(stale.iter().filter_map(|key| self.held.remove(key)));
            self.holes.push((id, range.clone(), *kind));
        }
        for pick in unpacked.batches.iter().flat_map(|batch| &batch.picks) {
            let lock = Lock {
                acquired: pick.acquired.clone(),
                expires: now + self.duration,
                renew_at: Some(now + self.renewal_interval()),
                renew_until: None,
                acknowledgement: None,
                waiters: Vec::new(),
            };
            replaced.extend(self.held.insert(pick.acquired.key(), lock));
        }
        for mut lock in replaced {
            lock.lose(&ended("its lock ended, and the broker has delivered it anew"), outbox);
        }
    }

    fn find(&mut self, acquired: &AcquiredRecord) -> Result<&mut Lock> {
        match acquired.loss.get() {
            Some(cause) => Err(cause.clone()),
            None => self.held.get_mut(&acquired.key()).ok_or_else(|| ended("its lock has ended")),
        }
    }

    /// `None` if the lock is gone. Otherwise, whether its renewal is overdue.
    pub(super) fn hand_out(&mut self, acquired: &AcquiredRecord, now: Instant) -> Option<bool> {
        let renew_until = now + self.max_renewal;
        let lock = self.find(acquired).ok().filter(|lock| now < lock.expires)?;
        lock.renew_until = Some(renew_until);
        Some(lock.next_renewal(renew_until).is_some_and(|at| at <= now))
    }

    /// Has it renewed for as long as it waits for a retry, and after that as if it had just been handed out.
    pub(super) fn set_waiting(
        &mut self,
        acquired: &AcquiredRecord,
        is_waiting: bool,
        now: Instant,
    ) {
        let renew_until = now + if is_waiting { FOR_EVER } else { self.max_renewal };
        if let Ok(lock) = self.find(acquired) {
            lock.renew_until = Some(renew_until);
        }
    }

    pub(super) fn acknowledge(
        &mut self,
        acquired: &AcquiredRecord,
        kind: AcknowledgeType,
        waiter: Option<Waiter>,
        outbox: &mut Outbox,
        now: Instant,
    ) {
        let renew_until = now + self.max_renewal;
        match self.find(acquired) {
            Ok(lock) => {
                (lock.acknowledgement, lock.renew_until) = (Some(kind), Some(renew_until));
                lock.waiters.extend(waiter);
            }
            Err(cause) => acquired.answer(waiter, Err(&cause), outbox),
        }
    }

    /// Releases the undecided records of some partitions.
    pub(super) fn release(&mut self, of: impl Fn(&PartitionId) -> bool) {
        for (_, lock) in self.held.iter_mut().filter(|((id, _), _)| of(id)) {
            if lock.acknowledgement.is_none_or(|kind| kind == AcknowledgeType::Renew) {
                lock.acknowledgement = Some(AcknowledgeType::Release);
            }
        }
    }

    /// Forgets the locks that have run out. A broker refuses all acknowledgements of a partition
    /// that come together with a late one.
    pub(super) fn expire(&mut self, outbox: &mut Outbox, now: Instant) {
        if self.held.values().any(|lock| lock.expires <= now) {
            let (duration, limit) = (self.duration, self.max_renewal);
            let cause = ended(format_args!(
                "its lock of {duration:?} ran out; locks are renewed for {limit:?} \
                 (share.lock.renewal.max.ms), if the broker allows it"
            ));
            self.lose_where(|lock| lock.expires <= now, &cause, outbox);
        }
    }

    pub(super) fn lose_partition(&mut self, id: PartitionId, cause: &Error, outbox: &mut Outbox) {
        self.lose_where(|lock| lock.acquired.source.id == id, cause, outbox);
    }

    /// `may_have_arrived` is about the request that was on its way.
    pub(super) fn lose_all(&mut self, cause: &Error, may_have_arrived: bool, outbox: &mut Outbox) {
        let of_sent =
            if may_have_arrived { cause.clone().outcome_unknown() } else { cause.clone() };
        for (acquired, _, waiters) in self.sent.drain(..) {
            acquired.answer(waiters, Err(&of_sent), outbox);
        }
        self.holes.clear();
        self.lose_where(|_| true, cause, outbox);
    }

    fn lose_where(&mut self, is_lost: impl Fn(&Lock) -> bool, cause: &Error, outbox: &mut Outbox) {
        let before = self.held.len();
        self.held.retain(|_, lock| {
            let is_lost = is_lost(lock);
            if is_lost {
                lock.lose(cause, outbox);
            }
            !is_lost
        });
        let (count, cause) = (before - self.held.len(), cause.clone());
        if count > 0 {
            log!(info, count, %cause, "records lost their locks");
        }
    }

    /// When a lock may next need renewing, or runs out. Records that are yet to be handed out count
    /// too, so that handing one out need not wake the session.
    pub(super) fn next_due(&self, can_renew: bool, now: Instant) -> Option<Instant> {
        let due = |lock: &Lock| {
            lock.renew_at
                .filter(|at| can_renew && now < *at)
                .map_or(lock.expires, |at| at.min(lock.expires))
        };
        self.held.values().map(due).min()
    }

    /// Takes the renewals that are due. They travel alone, because a group can forbid them.
    ///
    /// A lock that runs out costs its record an attempt. So those of waiting records are renewed
    /// too, unless the application has been stuck since `last_active`.
    pub(super) fn take_renewals(&mut self, last_active: Instant, now: Instant) -> Batches {
        let waiting_until = last_active + self.max_renewal;
        let mut ranges = Vec::new();
        for (&(id, offset), lock) in &mut self.held {
            let is_asked =
                lock.acknowledgement.take_if(|kind| *kind == AcknowledgeType::Renew).is_some();
            if is_asked || lock.next_renewal(waiting_until).is_some_and(|at| at <= now) {
                ranges.push((id, offset..offset + 1, AcknowledgeType::Renew));
                self.sent.push((
                    lock.acquired.clone(),
                    AcknowledgeType::Renew,
                    std::mem::take(&mut lock.waiters),
                ));
            }
        }
        batches(ranges)
    }

    /// Takes all that ends a lock.
    pub(super) fn take_verdicts(&mut self) -> Batches {
        let mut ranges = std::mem::take(&mut self.holes);
        self.held.retain(|&(id, offset), lock| match lock.acknowledgement {
            None | Some(AcknowledgeType::Renew) => true,
            Some(kind) => {
                ranges.push((id, offset..offset + 1, kind));
                self.sent.push((lock.acquired.clone(), kind, std::mem::take(&mut lock.waiters)));
                false
            }
        });
        batches(ranges)
    }

    /// Takes in the broker's answer to what was last taken.
    pub(super) fn answered(
        &mut self,
        outcomes: &BTreeMap<PartitionId, Result<()>>,
        outbox: &mut Outbox,
        now: Instant,
    ) {
        let (interval, mut refusal) = (self.renewal_interval(), None);
        for (acquired, kind, waiters) in std::mem::take(&mut self.sent) {
            let unanswered = || Err(Error::left_out().outcome_unknown());
            let outcome = outcomes.get(&acquired.source.id).cloned().unwrap_or_else(unanswered);
            if outcome.is_ok() && matches!(kind, AcknowledgeType::Accept | AcknowledgeType::Reject)
            {
                outbox.processing.finished();
            }
            // Only a renewal leaves its lock here.
            if let Some(lock) = self.held.get_mut(&acquired.key()) {
                lock.renew_at = match &outcome {
                    Ok(()) => Some(now + interval),
                    Err(error) if error.is_retriable() => Some(now + interval / 8),
                    Err(error) => {
                        refusal = Some(error.clone().with_partition(&acquired.source.name));
                        None
                    }
                };
                lock.expires = if outcome.is_ok() { now + self.duration } else { lock.expires };
            }
            acquired.answer(waiters, outcome.as_ref().copied(), outbox);
        }
        if let Some(error) = refusal {
            log!(warn, topic = error.topic(), %error, "a broker refused to renew locks");
        }
    }
}

fn ended(how: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Unacknowledged, how)
}

/// In ascending order, as a broker demands, and with neighbours of one kind joined.
fn batches(mut ranges: Vec<(PartitionId, Range<i64>, AcknowledgeType)>) -> Batches {
    ranges.sort_by_key(|(id, range, _)| (*id, range.start));
    let mut all = Batches::new();
    for (id, range, kind) in ranges {
        let (batches, last_offset) = (all.entry(id).or_default(), range.end - 1);
        match batches.last_mut() {
            Some(it)
                if it.last_offset + 1 == range.start && it.acknowledge_types == [kind as i8] =>
            {
                it.last_offset = last_offset;
            }
            _ => batches.push(AcknowledgementBatch {
                first_offset: range.start,
                last_offset,
                acknowledge_types: vec![kind as i8],
            }),
        }
    }
    all
}
