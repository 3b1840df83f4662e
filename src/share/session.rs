//! The share session with one broker: which request comes next, and what its answer means.
//!
//! A session has one request on its way at a time, and lives as long as its connection. When it
//! ends, the broker releases its records. So a failure that leaves it in doubt ends both.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::acquired::PartitionId;
use super::locks::{Batches, Locks};
use super::outbox::Outbox;
use super::pace::FetchSize;
use crate::cluster::{Cluster, Urgency};
use crate::config::Settings;
use crate::engine::{Due, Operation, Recovery, RetryPolicy, RetryState, Survey, Waiting};
use crate::error::{Error, ErrorCode, Result};
use crate::health::{Cause, Reason, Work};
use crate::net::Failure;
use crate::types::{NodeId, TopicPartition};
use crate::util::{from_millis, millis};
use crate::wire::messages::*;

/// The epoch of the next request when there is no session, and that of the request that ends one.
const UNOPENED: i32 = 0;
const CLOSING: i32 = -1;

/// Acknowledgements must wait for the fetch in flight. While some can come, it waits no longer.
pub(super) const SHORT_WAIT: Duration = Duration::from_millis(100);

pub(super) type Names = BTreeMap<PartitionId, TopicPartition>;

pub(super) enum Job {
    Connect,
    Fetch(ShareFetchRequest, Names),
    Acknowledge(ShareAcknowledgeRequest),
}

/// The kinds of request take turns, so that none starves another.
#[derive(Clone, Copy)]
enum Turn {
    Renew,
    Settle,
    Fetch,
}

pub(super) struct Session {
    node: NodeId,
    member_id: String,
    settings: Arc<Settings>,
    cluster: Cluster,
    retries: RetryPolicy,
    /// The assigned partitions that this broker leads.
    pub(super) wanted: Names,
    pub(super) locks: Locks,
    /// Kafka 4.1 cannot renew.
    pub(super) can_renew: bool,
    is_connected: bool,
    /// Whether its last job was to fetch, or to connect for that.
    is_fetching: bool,
    epoch: i32,
    /// The partitions that the broker has in the session.
    joined: BTreeSet<PartitionId>,
    turns: [Turn; 3],
    retry: RetryState,
    /// Only those that are failing.
    partition_retries: BTreeMap<PartitionId, RetryState>,
    /// Counts those that were answered without a pause for a quota.
    fetches: i64,
}

impl Session {
    pub(super) fn new(
        node: NodeId,
        member_id: &str,
        settings: Arc<Settings>,
        cluster: &Cluster,
    ) -> Self {
        let retries = cluster.retries("a share consumer", &settings.common);
        Self {
            node,
            member_id: member_id.into(),
            cluster: cluster.clone(),
            wanted: Names::new(),
            locks: Locks::new(&settings),
            can_renew: true,
            is_connected: false,
            is_fetching: false,
            epoch: UNOPENED,
            joined: BTreeSet::new(),
            turns: [Turn::Renew, Turn::Settle, Turn::Fetch],
            retry: retries.start(),
            partition_retries: BTreeMap::new(),
            fetches: 0,
            retries,
            settings,
        }
    }

    pub(super) fn is_open(&self) -> bool {
        self.epoch != UNOPENED
    }

    /// Whether it has a partition to fetch that is not backing off.
    pub(super) fn can_fetch(&self, now: Instant) -> bool {
        self.retry.due().has_come(now) && self.wanted.keys().any(|id| self.is_ready(id, now))
    }

    pub(super) fn is_fetching(&self) -> bool {
        self.is_fetching
    }

    /// Nobody can tell what a broker has waiting, so it is enough that it answers when asked.
    pub(super) fn survey(&self, wants_records: bool, survey: &mut Survey<'_>) {
        let lately = survey.now().checked_sub(Duration::from_secs(5)).unwrap_or(survey.now());
        for (id, name) in &self.wanted {
            let own_error = self.partition_retries.get(id).and_then(RetryState::last_error);
            let error = own_error.or(self.retry.last_error());
            if !wants_records && !self.is_fetching && error.is_none() {
                continue;
            }
            let progress = error.is_none().then_some(self.fetches);
            let waiting = Waiting::new(Work::Reading(name.clone()), progress);
            survey.note(waiting.paced(*self.settings.share.fetch_max_wait), || {
                match (error, self.cluster.snapshot().destination(self.node)) {
                    (Some(error), _) => Reason::of_lookup(error),
                    (None, Err(error)) => Reason::error(Cause::Failing, &error),
                    (None, Ok(broker)) => {
                        self.cluster.traffic().explain_wait(&broker, lately, "consumer_byte_rate")
                    }
                }
            });
        }
    }

    /// Notes that its task is free for the next job.
    pub(super) fn job_ended(&mut self) {
        self.is_fetching = false;
    }

    fn is_ready(&self, id: &PartitionId, now: Instant) -> bool {
        self.partition_retries.get(id).is_none_or(|retry| retry.due().has_come(now))
    }

    pub(super) fn connected(&mut self, can_renew: bool) {
        (self.is_connected, self.can_renew) = (true, can_renew);
    }

    pub(super) fn poll(
        &mut self,
        fetch_size: Option<FetchSize>,
        last_active: Instant,
        is_closing: bool,
        outbox: &mut Outbox,
        now: Instant,
    ) -> Option<Job> {
        self.locks.expire(outbox, now);
        self.partition_retries.retain(|id, _| self.wanted.contains_key(id));
        if self.wanted.is_empty() {
            self.retry.reset();
        }
        if is_closing {
            // Ending the session releases the others.
            self.locks.release(|id| !self.joined.contains(id));
        }
        for _ in 0..self.turns.len() {
            let job = match self.turns[0] {
                Turn::Renew if !self.can_renew => None,
                Turn::Renew => {
                    let batches = self.locks.take_renewals(last_active, now);
                    self.acknowledge(batches, true)
                }
                Turn::Settle => {
                    let batches = self.locks.take_verdicts();
                    self.acknowledge(batches, false)
                }
                Turn::Fetch => {
                    fetch_size.filter(|_| !is_closing).and_then(|it| self.fetch(it, now))
                }
            };
            self.turns.rotate_left(1);
            if job.is_some() {
                return job;
            }
        }
        if self.is_open() && (is_closing || self.wanted.is_empty() && self.locks.is_empty()) {
            self.epoch = CLOSING;
            return Some(Job::Acknowledge(self.acknowledgement(CLOSING)));
        }
        None
    }

    /// When time alone may give [`poll`](Self::poll) something, after it has found nothing.
    pub(super) fn next_poll(&self, now: Instant) -> Due {
        let retries = self.partition_retries.values().chain([&self.retry]);
        let retries = retries.filter_map(RetryState::retry_at).filter(|at| now < *at);
        retries.chain(self.locks.next_due(self.can_renew, now)).min().into()
    }

    fn take_epoch(&mut self) -> i32 {
        let next = self.epoch.checked_add(1).unwrap_or(1);
        std::mem::replace(&mut self.epoch, next)
    }

    fn acknowledgement(&self, share_session_epoch: i32) -> ShareAcknowledgeRequest {
        ShareAcknowledgeRequest {
            group_id: Some(self.settings.share.group_id.to_string()),
            member_id: Some(self.member_id.clone()),
            share_session_epoch,
            ..Default::default()
        }
    }

    /// A fetch could carry these, but would hold back their outcome until it has records.
    fn acknowledge(&mut self, batches: Batches, is_renew_ack: bool) -> Option<Job> {
        (!batches.is_empty()).then(|| {
            let (epoch, topics) = (self.take_epoch(), by_topic(batches));
            let request = self.acknowledgement(epoch);
            Job::Acknowledge(ShareAcknowledgeRequest { is_renew_ack, topics, ..request })
        })
    }

    fn fetch(&mut self, fetch_size: FetchSize, now: Instant) -> Option<Job> {
        if !self.can_fetch(now) {
            return None;
        }
        self.is_fetching = true;
        if !self.is_connected {
            return Some(Job::Connect);
        }
        let mut names = self.wanted.clone();
        names.retain(|id, _| self.is_ready(id, now));
        let before = std::mem::replace(&mut self.joined, names.keys().copied().collect());
        let forgotten = by_topic(before.difference(&self.joined).map(|id| (*id, Vec::new())));
        let forgotten = forgotten.into_iter().map(|topic| TopicIdPartitions {
            topic_id: topic.topic_id,
            partitions: topic.partitions.iter().map(|it| it.partition_index).collect(),
        });
        let share_session_epoch = self.take_epoch();
        let settings = &self.settings.share;
        let longest = if self.locks.is_empty() { Duration::MAX } else { SHORT_WAIT };
        // The other half is for the partitions' headers, which a broker does not count.
        let receivable = *self.settings.connection.max_response_bytes / 2;
        let request = ShareFetchRequest {
            group_id: Some(settings.group_id.to_string()),
            member_id: Some(self.member_id.clone()),
            share_session_epoch,
            max_wait_ms: millis(longest.min(fetch_size.longest_wait).min(*settings.fetch_max_wait)),
            min_bytes: 1,
            max_bytes: receivable.min(*settings.fetch_max_bytes) as i32,
            max_records: fetch_size.records as i32,
            batch_size: fetch_size.records as i32,
            share_acquire_mode: fetch_size.is_exact.into(),
            is_renew_ack: false,
            topics: by_topic(names.keys().map(|id| (*id, Vec::new()))),
            forgotten_topics_data: forgotten.collect(),
        };
        Some(Job::Fetch(request, names))
    }

    /// Takes in a fetch that succeeded as a whole, and the errors of its partitions.
    pub(super) fn fetched(
        &mut self,
        (lock_duration, is_throttled): (Duration, bool),
        mut errors: BTreeMap<PartitionId, Error>,
        outbox: &mut Outbox,
        now: Instant,
    ) {
        self.retry.reset();
        self.fetches += i64::from(!is_throttled);
        self.locks.set_duration(lock_duration);
        for id in self.joined.clone() {
            if let Some(error) = errors.remove(&id) {
                self.handle_partition_error(id, &error, outbox);
                let retry =
                    self.partition_retries.entry(id).or_insert_with(|| self.retries.start());
                outbox.failed(retry, &error, now);
            } else if let Some(mut retry) = self.partition_retries.remove(&id) {
                retry.reset();
            }
        }
    }

    pub(super) fn acknowledged(
        &mut self,
        response: &ShareAcknowledgeResponse,
        outbox: &mut Outbox,
        now: Instant,
    ) {
        self.locks.set_duration(from_millis(response.acquisition_lock_timeout_ms));
        let mut outcomes = BTreeMap::<_, Result<()>>::new();
        for topic in &response.responses {
            for it in &topic.partitions {
                let id = (topic.topic_id, it.partition_index);
                let outcome = it.error_code.check_with(it.error_message.as_deref());
                let outcome = outcome.map_err(|error| match it.error_code {
                    ErrorCode::REQUEST_TIMED_OUT | ErrorCode::UNKNOWN_SERVER_ERROR => {
                        error.outcome_unknown()
                    }
                    _ => error,
                });
                if let Err(error) = &outcome {
                    self.handle_partition_error(id, error, outbox);
                }
                outcomes.insert(id, outcome);
            }
        }
        self.locks.answered(&outcomes, outbox, now);
    }

    /// Locks live in the leader's memory, and a new leader knows nothing of them.
    fn handle_partition_error(&mut self, id: PartitionId, error: &Error, outbox: &mut Outbox) {
        if Recovery::of(Operation::ShareSession, error) == Recovery::RefreshMetadata {
            self.locks.lose_partition(id, error, outbox);
            self.cluster.request_refresh(Urgency::Soon);
        }
    }

    /// The connection is gone, and the session with it.
    pub(super) fn ended(&mut self, failure: &Failure, outbox: &mut Outbox) {
        (self.is_connected, self.epoch) = (false, UNOPENED);
        self.joined.clear();
        self.locks.lose_all(&failure.error, failure.maybe_received, outbox);
    }

    pub(super) fn failed(&mut self, failure: Failure, outbox: &mut Outbox, now: Instant) {
        self.ended(&failure, outbox);
        self.back_off(failure.error, outbox, now);
    }

    /// Keeps the session and its locks. If the broker has not, the next request will show that.
    pub(super) fn back_off(&mut self, error: Error, outbox: &mut Outbox, now: Instant) {
        let error = error.context(format_args!("share session with broker {}", self.node));
        outbox.failed(&mut self.retry, &error, now);
        self.cluster.request_refresh(Urgency::Soon);
    }
}

/// `partitions` must be sorted.
fn by_topic(
    partitions: impl IntoIterator<Item = (PartitionId, Vec<AcknowledgementBatch>)>,
) -> Vec<ShareTopic> {
    let mut topics: Vec<ShareTopic> = Vec::new();
    for ((topic_id, partition_index), acknowledgement_batches) in partitions {
        let partition = SharePartition { partition_index, acknowledgement_batches };
        match topics.last_mut() {
            Some(last) if last.topic_id == topic_id => last.partitions.push(partition),
            _ => topics.push(ShareTopic { topic_id, partitions: vec![partition] }),
        }
    }
    topics
}
