//! One topic that a producer writes to: its partitions, and which of them a record goes to.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::lanes::{Directory, Lanes, Limits};
use super::partition::Partition;
use super::queue::Rules;
use super::unrouted::{PartitionerJob, Unrouted};
use crate::batch::{Content, Sequence};
use crate::cluster::{self, Interest, Snapshot, Urgency};
use crate::engine::{RetryPolicy, RetryState, log};
use crate::error::{Error, ErrorKind};
use crate::health::{Cause, Reason};
use crate::types::{NodeId, TopicId, TopicPartition};
use crate::util::KIB;

/// Without a backlog, keyless records move on to another partition after this many bytes.
const STICKY_BYTES: usize = 16 * KIB;

pub(super) struct Topic {
    name: Arc<str>,
    id: TopicId,
    /// `None` once it has been idle for so long that its metadata was let go.
    interest: Option<Interest>,
    /// What its partitions' leaders were taken from, unless one of them lacks a leader.
    routed_by: Option<Arc<cluster::Topic>>,
    /// One for each partition that it has now. `None` without metadata.
    lanes: Option<Arc<Lanes>>,
    /// It never shrinks, because it holds the sequences.
    partitions: Vec<Partition>,
    unrouted: Unrouted,
    /// Set when an unrouted record fails under `enable.gapless.guarantee`. It might have gone to
    /// any partition.
    stopped_by: Option<Error>,
    /// The producer's batch size, but at most `accepted_size`.
    batch_size: usize,
    /// Unlimited until the broker has found a batch too large.
    accepted_size: usize,
    /// Where any thread's keyless records last moved to.
    last_sticky: usize,
    /// The sends that have named a partition which it lacks, and the time of the last.
    overshoots: Option<(RetryState, Instant)>,
    last_used: Instant,
    /// The failure that was last warned of, until its partition is written to again. For a record
    /// that had none, any partition will do.
    warned_of: Option<(Option<usize>, ErrorKind)>,
    /// That of the last batch to fail, in any partition.
    last_failure: Option<Reason>,
}

impl Topic {
    pub(super) fn new(name: Arc<str>, batch_size: usize, now: Instant) -> Self {
        Self {
            name,
            id: TopicId::UNKNOWN,
            interest: None,
            routed_by: None,
            lanes: None,
            partitions: Vec::new(),
            unrouted: Unrouted::default(),
            stopped_by: None,
            batch_size,
            accepted_size: usize::MAX,
            last_sticky: 0,
            overshoots: None,
            last_used: now,
            warned_of: None,
            last_failure: None,
        }
    }

    pub(super) fn name(&self) -> &Arc<str> {
        &self.name
    }

    pub(super) fn partition_count(&self) -> usize {
        self.lanes.as_ref().map_or(0, |lanes| lanes.len())
    }

    pub(super) fn lanes(&self) -> Option<&Arc<Lanes>> {
        self.lanes.as_ref()
    }

    pub(super) fn batch_size(&self) -> usize {
        self.batch_size
    }

    pub(super) fn partitions(&self) -> &[Partition] {
        &self.partitions
    }

    pub(super) fn partition_mut(&mut self, index: usize) -> &mut Partition {
        &mut self.partitions[index]
    }

    pub(super) fn unrouted(&self) -> &Unrouted {
        &self.unrouted
    }

    pub(super) fn unrouted_mut(&mut self) -> &mut Unrouted {
        &mut self.unrouted
    }

    pub(super) fn take_partitioner_job(&mut self) -> Option<PartitionerJob> {
        let partition_count = self.partition_count();
        self.unrouted.take_job(&self.name, partition_count)
    }

    /// Refuses all later records, and returns the error for those.
    pub(super) fn stop(&mut self, cause: &Error) -> Error {
        self.partitions.iter_mut().for_each(Partition::recall);
        let error =
            Error::new(ErrorKind::Aborted, "enable.gapless.guarantee has stopped the topic");
        self.stopped_by.get_or_insert(error.caused_by(cause.clone())).clone()
    }

    /// Why it takes no records, if it does not.
    pub(super) fn refusal(&self) -> Option<&Error> {
        self.stopped_by.as_ref()
    }

    /// Whether nothing would be lost with it but its sequences.
    pub(super) fn is_unused(&self) -> bool {
        self.stopped_by.is_none() && self.partitions.iter().all(Partition::is_unused)
    }

    /// The sequence with the highest epoch that a partition has used, from `first`'s on.
    pub(super) fn newest_sequence(&self, first: Sequence) -> Option<Sequence> {
        let sequences = self.partitions.iter().filter_map(|it| it.queue().next_sequence());
        let current = sequences.filter(|it| {
            it.producer_id == first.producer_id && it.producer_epoch >= first.producer_epoch
        });
        current.max_by_key(|it| it.producer_epoch)
    }

    /// Where a keyless record goes, unless it is time to [move on](Self::move_sticky_partition).
    /// `would_wait` tells whether a batch for a broker could not leave now anyway.
    pub(super) fn sticky_partition(
        &mut self,
        content: &Content<'_>,
        would_wait: impl FnOnce(NodeId) -> bool,
    ) -> Option<usize> {
        let lanes = self.lanes.as_ref()?;
        let index = lanes.sticky_partition();
        let (partition, bytes) = (&mut self.partitions[index], lanes.keyless_bytes(index));
        let leader = partition.leader()?;
        let has_had_enough = bytes >= STICKY_BYTES.min(self.batch_size / 2) && {
            let batch_ends =
                partition.open_size() == 0 || partition.would_outgrow(self.batch_size, content);
            // A batch that has to wait may as well fill up.
            batch_ends
                || (bytes >= STICKY_BYTES
                    && !partition.queue().has_closed_batches()
                    && !would_wait(leader))
        };
        (!has_had_enough).then_some(index)
    }

    /// Goes round the partitions in turn, passing over those with longer queues than their
    /// neighbours. Returns the one that it left, and the next.
    pub(super) fn move_sticky_partition(&mut self) -> Option<(usize, usize)> {
        const CANDIDATES: usize = 8;
        let lanes = self.lanes.as_ref()?;
        let (left, count) = (lanes.sticky_partition(), lanes.len());
        let in_turn = (1..=count).map(|step| (self.last_sticky + step) % count);
        let led = in_turn.filter(|index| self.partitions[*index].leader().is_some());
        let next = led.take(CANDIDATES).min_by_key(|index| self.partitions[*index].queue().len());
        self.last_sticky = next.unwrap_or(left);
        lanes.stick_to(self.last_sticky);
        Some((left, self.last_sticky))
    }

    /// Counts a keyless record that was appended to a partition whose lane stays shut.
    pub(super) fn add_keyless_bytes(&self, index: usize, bytes: usize) {
        self.lanes.iter().for_each(|lanes| _ = lanes.add_keyless_bytes(index, bytes));
    }

    /// Lets the next records follow the one that has just been appended to a partition.
    pub(super) fn open_lane(&mut self, index: usize, keyless_bytes: usize, directory: &Directory) {
        let Some(lanes) = &self.lanes else { return };
        directory.remember(lanes);
        let partition = &mut self.partitions[index];
        let keyless_bytes = match lanes.add_keyless_bytes(index, keyless_bytes) {
            _ if partition.leader().is_none() => 0,
            ..STICKY_BYTES => STICKY_BYTES,
            // The batch has to wait, and its sender takes it as soon as that is over.
            _ => usize::MAX,
        };
        partition.lend((lanes, index), Limits { batch_size: self.batch_size, keyless_bytes });
    }

    pub(super) fn resize(&mut self, batch_size: usize) {
        self.batch_size = batch_size.min(self.accepted_size);
    }

    pub(super) fn handle_too_large(&mut self, refused_size: usize) {
        self.accepted_size = self.accepted_size.min(refused_size / 2);
        self.resize(self.batch_size);
        self.partitions.iter_mut().for_each(Partition::recall);
        let (topic, batch_size) = (self.name.clone(), self.batch_size);
        log!(debug, %topic, batch_size, "split a batch that was too large");
    }

    pub(super) fn last_failure(&self) -> Option<&Reason> {
        self.last_failure.as_ref()
    }

    pub(super) fn note_failure(&mut self, index: usize, error: &Error, cause: Cause) {
        self.partitions[index].note_failure(Instant::now());
        self.last_failure = Some(Reason::error(cause, error));
        if self.warned_of.is_none_or(|(_, kind)| kind != error.kind()) {
            self.warned_of = Some((Some(index), error.kind()));
            let (partition, error) = (self.partitions[index].name().clone(), error.clone());
            log!(warn, topic = partition.topic(), %partition, %error, "records are failing");
        }
    }

    pub(super) fn note_unrouted_failure(&mut self, error: &Error) {
        self.last_used = Instant::now();
        if self.warned_of.is_none_or(|(_, kind)| kind != error.kind()) {
            self.warned_of = Some((None, error.kind()));
            let (topic, error) = (self.name.clone(), error.clone());
            log!(warn, topic = &*topic, %error, "records are failing");
        }
    }

    pub(super) fn log_success(&mut self, index: usize) {
        if self.warned_of.take_if(|(failed, _)| failed.is_none_or(|it| it == index)).is_some() {
            let partition = self.partitions[index].name().clone();
            log!(info, topic = partition.topic(), %partition, "records are written again");
        }
    }

    pub(super) fn last_used(&self) -> Instant {
        self.last_used
    }

    pub(super) fn note_use(&mut self, now: Instant) {
        self.last_used = self.last_used.max(now);
    }

    /// For a send or a record that waits for metadata. Only that may create the topic.
    pub(super) fn request_metadata(&mut self, watch: impl FnOnce(Arc<str>) -> Interest) {
        let urgency = if self.interest.is_none() { Urgency::Now } else { Urgency::Soon };
        self.interest.get_or_insert_with(|| watch(self.name.clone())).request_refresh(urgency);
    }

    pub(super) fn is_watched(&self) -> bool {
        self.interest.is_some()
    }

    /// Lets go of its metadata, if it has had no records since `cutoff`.
    pub(super) fn expire(&mut self, cutoff: Instant) {
        let has_batches = || self.partitions.iter().any(|it| it.queue().len() > 0);
        if self.last_used <= cutoff && self.unrouted.is_empty() && !has_batches() {
            self.stop_watching();
        }
    }

    pub(super) fn stop_watching(&mut self) {
        (self.interest, self.routed_by, self.lanes) = (None, None, None);
    }

    /// `error` is that of a send to a partition which the topic lacks. It is final once sends have
    /// kept getting it for longer than brokers lag.
    pub(super) fn handle_overshoot(
        &mut self,
        error: Error,
        retries: &RetryPolicy,
        now: Instant,
    ) -> Error {
        // After a pause this long, the partition may well have been added.
        const FORGOTTEN_AFTER: Duration = Duration::from_secs(10);
        let recent = self.overshoots.take().filter(|(_, last)| now < *last + FORGOTTEN_AFTER);
        let mut retry = recent.map_or_else(|| retries.unlogged().start(), |(retry, _)| retry);
        retry.failed(&error, now);
        self.overshoots.insert((retry, now)).0.confirm_unknown(error, now)
    }

    /// Whether `snapshot` has nothing new for it. To an unrouted record, the same answer again is news.
    pub(super) fn is_routed_by(&self, snapshot: &Snapshot) -> bool {
        let known = self.routed_by.as_ref().zip(snapshot.topics.get(&self.name));
        let is_same = known.is_some_and(|(ours, theirs)| Arc::ptr_eq(ours, theirs));
        self.interest.is_none() || (is_same && self.unrouted.is_empty())
    }

    /// Adopts the topic's id and its number of partitions. Their leaders come next, and then
    /// [`finish_routing`](Self::finish_routing).
    pub(super) fn begin_routing(
        &mut self,
        snapshot: &Snapshot,
        (rules, batch_size): (&Rules, usize),
        retries: &RetryPolicy,
    ) {
        self.routed_by = snapshot.topics.get(&self.name).cloned();
        let count = self.routed_by.as_ref().map_or(0, |known| known.partition_count());
        if count != self.partition_count() {
            self.lanes = (count > 0).then(|| {
                (self.last_sticky, self.overshoots) = (fastrand::usize(..count), None);
                Arc::new(Lanes::new(self.name.clone(), count, self.last_sticky))
            });
        }
        let Some(known) = &self.routed_by else { return };
        if std::mem::replace(&mut self.id, known.id).conflicts_with(known.id) {
            let name = self.name.clone();
            log!(warn, topic = &*name, "the topic was deleted and created again");
            (self.batch_size, self.accepted_size) = (batch_size, usize::MAX);
            self.partitions.iter_mut().for_each(|partition| partition.forget_sequence(rules));
        }
        for number in self.partitions.len()..count {
            let name = TopicPartition::shared(self.name.clone(), number as i32);
            self.partitions.push(Partition::new(name, retries.start()));
        }
    }

    /// Asks again if a partition that is needed has no leader. Keyless records pass over such a one,
    /// so it is needed even if none is queued for it.
    pub(super) fn finish_routing(&mut self) {
        let is_stranded = |(index, partition): (usize, &Partition)| {
            partition.leader().is_none()
                && (index < self.partition_count() || partition.queue().len() > 0)
        };
        if let Some(interest) = &self.interest
            && self.partitions.iter().enumerate().any(is_stranded)
        {
            self.routed_by = None;
            interest.request_refresh(Urgency::Soon);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::CommonSettings;

    #[test]
    fn keyless_records_go_round_the_partitions_that_have_a_leader() {
        let snapshot = Snapshot::example(1, &[(1, 0), (-1, 0), (2, 0)]);
        let rules = Rules { is_idempotent: true, is_transactional: false, window: 5, retries: 0 };
        let retries = RetryPolicy::foreground(CommonSettings::default().backoff());
        let mut topic = Topic::new("t".into(), 1000, Instant::now());
        topic.begin_routing(&snapshot, (&rules, 1000), &retries);
        for partition in &mut topic.partitions {
            partition.set_leader(snapshot.leader(partition.name()).ok());
        }
        let mut visited = [(); 4].map(|()| topic.move_sticky_partition().unwrap().1);
        visited.sort();
        assert_eq!(visited, [0, 0, 2, 2]);
    }
}
