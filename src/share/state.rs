//! A share consumer's state machine.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::acquired::{AcquiredRecord, PartitionId, Waiter};
use super::outbox::Outbox;
use super::pace::{FetchSize, Pace};
use super::rotation::Rotation;
use super::session::{Job, Names, SHORT_WAIT, Session};
use super::subscription::Subscription;
use super::unpack::{Batch, Contents, Pick, Unpacked};
use crate::batch::{BadBatch, BatchReader, Corruption, Decoder, Run};
use crate::cluster::{Cluster, Snapshot, Urgency};
use crate::config::Settings;
use crate::engine::{Due, Engine, Lifecycle, Machine, RetryState, Survey, Waiting};
use crate::error::{Error, ErrorKind, Result};
use crate::group::{self, GroupMachine, Membership, Response, View};
use crate::health::{Health, Reason, Work};
use crate::metrics::{ShareConsumerMetrics, Source};
use crate::net::Destination;
use crate::types::{NodeId, TopicPartition};
use crate::util::Pool;
use crate::wire::messages::AcknowledgeType;

pub(super) type Shared = Engine<State>;

pub(super) struct Context {
    pub(super) settings: Arc<Settings>,
    pub(super) cluster: Cluster,
    /// For responses and for decompressed records.
    pub(super) pool: Pool,
}

impl Context {
    pub(super) fn decoder(&self) -> Decoder {
        let settings = &self.settings.share;
        Decoder::new(
            self.pool.clone(),
            *settings.max_decompressed_batch_bytes,
            *settings.check_crcs,
        )
    }
}

pub(super) enum Task {
    Coordinate,
    Fetch(NodeId),
}

pub(super) struct Delivered {
    pub(super) run: Arc<Run>,
    pub(super) pick: Pick,
}

/// What a call to receive does next.
pub(super) enum Next {
    Record(Delivered),
    /// Decode this reader's next run outside the lock, and pass it to [`State::decoded`].
    Decode(BatchReader),
    Nothing,
}

/// A fetch that succeeded as a whole.
pub(super) struct Fetched {
    pub(super) lock_duration: Duration,
    pub(super) is_throttled: bool,
    pub(super) partitions: Vec<Unpacked>,
    pub(super) errors: BTreeMap<PartitionId, Error>,
}

/// A session, and when it was last found to have nothing to do.
struct Scheduled {
    session: Session,
    /// `Now` if it may have been changed since.
    next_poll: Due,
    /// The [demand](State::demand) at that time.
    demand: Option<u64>,
}

pub(super) struct State {
    settings: Arc<Settings>,
    cluster: Cluster,
    lifecycle: Lifecycle,
    outbox: Outbox,
    subscription: Subscription,
    metadata: Arc<Snapshot>,
    membership: Membership,
    /// The sessions end first, and then the member leaves.
    is_leaving: bool,
    routing: RetryState,
    sessions: BTreeMap<NodeId, Scheduled>,
    /// At most one fetch from each broker, since fetches start only when this is empty.
    batches: VecDeque<Batch>,
    pace: Pace,
    rotation: Rotation,
    /// When the application last received or acknowledged.
    last_active: Instant,
    tasks: Vec<Task>,
    started: Instant,
}

impl State {
    pub(super) fn new(
        settings: Arc<Settings>,
        subscription: Subscription,
        cluster: &Cluster,
        now: Instant,
    ) -> Self {
        let retries = cluster.retries("a share consumer", &settings.common);
        Self {
            cluster: cluster.clone(),
            lifecycle: Lifecycle::new(
                "the share consumer",
                &settings.common,
                Some(&settings.share.group_id),
            ),
            outbox: Outbox::default(),
            subscription,
            metadata: cluster.snapshot(),
            membership: Membership::of_share_consumer(&settings, retries.start(), now),
            is_leaving: false,
            routing: retries.start(),
            sessions: BTreeMap::new(),
            batches: VecDeque::new(),
            pace: Pace::new(&settings.share),
            rotation: Rotation::default(),
            last_active: now,
            tasks: vec![Task::Coordinate],
            started: now,
            settings,
        }
    }

    pub(super) fn subscribe(&mut self, subscription: Subscription, now: Instant) -> Result<()> {
        self.lifecycle.check_running()?;
        self.subscription = subscription;
        self.release_unsubscribed(now);
        self.route(now);
        Ok(())
    }

    fn release_unsubscribed(&mut self, now: Instant) {
        let topics = self.subscription.topics();
        let is_wanted = |pick: &Pick| topics.contains(pick.acquired.source.name.topic());
        let (kept, unwanted): (_, VecDeque<_>) =
            self.batches.drain(..).partition(|it| it.picks.front().is_none_or(is_wanted));
        self.batches = kept;
        self.release(unwanted.into_iter().flat_map(|batch| batch.picks), now);
    }

    fn release(&mut self, picks: impl IntoIterator<Item = Pick>, now: Instant) {
        for pick in picks {
            let (session, outbox) = self.session(pick.acquired.source.node);
            session.locks.acknowledge(&pick.acquired, AcknowledgeType::Release, None, outbox, now);
        }
    }

    pub(super) fn assignment(&self) -> Vec<TopicPartition> {
        self.membership.target().iter().cloned().collect()
    }

    pub(super) fn labels(&self) -> Vec<(&'static str, String)> {
        self.membership.group().labels()
    }

    fn waiting_records(&self) -> usize {
        self.batches.iter().map(|batch| batch.picks.len()).sum()
    }

    fn metrics(&self, health: Health, now: Instant) -> ShareConsumerMetrics {
        ShareConsumerMetrics {
            elapsed: now - self.started,
            waiting_records: self.waiting_records(),
            membership: self.membership.state(now),
            assigned_partitions: self.membership.target().len(),
            health,
            ..self.outbox.metrics.clone()
        }
    }

    pub(super) fn receive_due(&self) -> Due {
        Due::now_if(
            !self.batches.is_empty() || !self.outbox.is_empty() || self.lifecycle.fatal().is_some(),
        )
    }

    pub(super) fn next(&mut self, now: Instant) -> Result<Next> {
        self.last_active = now;
        if let Some(error) = self.take_failure().or_else(|| self.outbox.take_problem()) {
            return Err(error);
        }
        while let Some(batch) = self.batches.front_mut() {
            let run = match &batch.contents {
                Contents::Decoded(run) => run.clone(),
                Contents::Encoded(reader) => return Ok(Next::Decode(reader.clone())),
            };
            let pick = batch.picks.pop_front();
            if batch.picks.is_empty() {
                self.batches.pop_front();
            }
            if let Some(pick) = pick
                && let Some(scheduled) = self.sessions.get_mut(&pick.acquired.source.node)
                && let Some(must_renew) = scheduled.session.locks.hand_out(&pick.acquired, now)
            {
                scheduled.next_poll = scheduled.next_poll.min(Due::now_if(must_renew));
                self.pace.handed_out(now);
                let metrics = &mut self.outbox.metrics;
                (metrics.records, metrics.held_records) =
                    (metrics.records + 1, metrics.held_records + 1);
                metrics.redelivered_records += u64::from(pick.delivery_count > 1);
                return Ok(Next::Record(Delivered { run, pick }));
            }
        }
        self.pace.ran_out(now);
        Ok(Next::Nothing)
    }

    pub(super) fn decoded(&mut self, run: Run) {
        if let Some(batch) = self.batches.front_mut() {
            batch.contents = Contents::Decoded(Arc::new(run));
        }
    }

    pub(super) fn acknowledge(
        &mut self,
        acquired: &AcquiredRecord,
        kind: AcknowledgeType,
        waiter: Option<Waiter>,
        now: Instant,
    ) {
        self.last_active = now;
        let (session, outbox) = self.session(acquired.source.node);
        if kind != AcknowledgeType::Renew {
            outbox.processing.settled(now);
        }
        let metrics = &mut outbox.metrics;
        metrics.held_records -= usize::from(kind != AcknowledgeType::Renew);
        metrics.accepted_records += u64::from(kind == AcknowledgeType::Accept);
        metrics.released_records += u64::from(kind == AcknowledgeType::Release);
        metrics.rejected_records += u64::from(kind == AcknowledgeType::Reject);
        if kind == AcknowledgeType::Renew && !session.can_renew {
            let cause = Error::new(ErrorKind::Unsupported, "renewing needs Kafka 4.2 or later");
            return acquired.answer(waiter, Err(&cause), outbox);
        }
        session.locks.acknowledge(acquired, kind, waiter, outbox, now);
    }

    /// Notes that a record's handler has failed and it waits for a retry, or with `None`, that this begins.
    pub(super) fn retry(
        &mut self,
        acquired: &AcquiredRecord,
        failure: Option<Error>,
        now: Instant,
    ) {
        self.last_active = now;
        let (session, outbox) = self.session(acquired.source.node);
        session.locks.set_waiting(acquired, failure.is_some(), now);
        failure.into_iter().for_each(|error| outbox.processing.handler_failed(error));
    }

    pub(super) fn report_unacknowledged(&mut self, error: Error) {
        self.outbox.unacknowledged(error);
    }

    /// For a change, after which the session's task looks at it again.
    pub(super) fn session(&mut self, node: NodeId) -> (&mut Session, &mut Outbox) {
        let scheduled = self.sessions.entry(node).or_insert_with(|| {
            self.tasks.push(Task::Fetch(node));
            let member_id = &self.membership.group().member_id;
            let session = Session::new(node, member_id, self.settings.clone(), &self.cluster);
            Scheduled { session, next_poll: Due::Now, demand: None }
        });
        scheduled.next_poll = Due::Now;
        (&mut scheduled.session, &mut self.outbox)
    }

    fn each_session(&self) -> impl Iterator<Item = (NodeId, &Session)> {
        self.sessions.iter().map(|(node, scheduled)| (*node, &scheduled.session))
    }

    fn change_each_session(&mut self, mut change: impl FnMut(&mut Session, &mut Outbox)) {
        for scheduled in self.sessions.values_mut() {
            scheduled.next_poll = Due::Now;
            change(&mut scheduled.session, &mut self.outbox);
        }
    }

    /// While the application wants records, a number that changes with each broker's turn.
    fn demand(&self) -> Option<u64> {
        self.pace.fetch_size().map(|_| self.rotation.turns())
    }

    pub(super) fn session_due(&self, node: NodeId) -> Due {
        let Some(scheduled) = self.sessions.get(&node) else { return Due::Never };
        let has_new_demand = self.demand().is_some_and(|demand| Some(demand) != scheduled.demand);
        scheduled.next_poll.min(Due::now_if(has_new_demand))
    }

    pub(super) fn poll_session(&mut self, node: NodeId, now: Instant) -> Option<Job> {
        self.session(node).0.job_ended();
        self.release_surplus(now);
        let (fetch_size, turn_ends) = self.fetch_size_at(node, now);
        let (demand, is_closing) = (self.demand(), !self.lifecycle.is_running());
        let scheduled = self.sessions.get_mut(&node)?;
        let job =
            scheduled.session.poll(fetch_size, self.last_active, is_closing, &mut self.outbox, now);
        if job.is_none() {
            scheduled.next_poll = scheduled.session.next_poll(now).min(turn_ends.into());
            scheduled.demand = demand;
        }
        job
    }

    /// Releases what an application that has become slow would keep from other workers for longer
    /// than it may hold a record. That costs an attempt, so it is done only on a record's first.
    fn release_surplus(&mut self, now: Instant) {
        let Some(mut kept) = self.pace.forecast(*self.settings.share.max_lock_renewal, now) else {
            return;
        };
        let mut surplus = Vec::new();
        for batch in &mut self.batches {
            let beyond = batch.picks.split_off(kept.min(batch.picks.len()));
            kept -= batch.picks.len();
            let (first_attempts, others): (Vec<_>, _) =
                beyond.into_iter().partition(|pick| pick.delivery_count <= 1);
            batch.picks.extend::<Vec<_>>(others);
            surplus.extend(first_attempts);
        }
        self.release(surplus, now);
    }

    /// What to fetch from `node`, or if it is another broker's turn, when that ends at the latest.
    fn fetch_size_at(
        &mut self,
        node: NodeId,
        now: Instant,
    ) -> (Option<FetchSize>, Option<Instant>) {
        let brokers = self.each_session().filter(|(_, session)| !session.wanted.is_empty()).count();
        let fetch_size = self.pace.fetch_size();
        let Some(fetch_size) = fetch_size.filter(|it| it.records == 1 && brokers > 1) else {
            return (fetch_size, None);
        };
        let can_use_turn = |(holder, _): &(NodeId, Instant)| {
            self.sessions.get(holder).is_some_and(|it| it.session.can_fetch(now))
        };
        if self.rotation.current(now).filter(can_use_turn).is_none() {
            let ready =
                self.each_session().filter(|(_, it)| it.can_fetch(now) && !it.is_fetching());
            let ready: Vec<_> = ready.map(|(node, _)| node).collect();
            self.rotation.advance(&ready, now);
        }
        match self.rotation.current(now) {
            Some((holder, _)) if holder == node => {
                let is_idle = self.rotation.has_come_round(brokers);
                let longest_wait = if is_idle { SHORT_WAIT } else { Duration::ZERO };
                (Some(FetchSize { longest_wait, ..fetch_size }), None)
            }
            turn => (None, turn.map(|(_, ends)| ends)),
        }
    }

    pub(super) fn fetched(
        &mut self,
        node: NodeId,
        fetched: Fetched,
        sent_at: Instant,
        now: Instant,
    ) {
        let (session, outbox) = self.session(node);
        session.fetched((fetched.lock_duration, fetched.is_throttled), fetched.errors, outbox, now);
        if fetched.partitions.is_empty() {
            outbox.metrics.empty_fetches += 1;
        } else {
            outbox.metrics.fetches += 1;
            outbox.metrics.fetch_latency.add(now - sent_at);
        }
        self.rotation.answered(node, !fetched.partitions.is_empty());
        for unpacked in fetched.partitions {
            let (session, outbox) = self.session(node);
            session.locks.acquire(&unpacked, outbox, now);
            if let Some(bad) = unpacked.damage {
                self.damaged(&unpacked.source.name, bad, now);
            }
            if self.lifecycle.is_running() && !unpacked.batches.is_empty() {
                self.batches.extend(unpacked.batches);
                self.pace.supplied();
                // The next demand is a new one, even if no turn has begun in between.
                self.sessions.values_mut().for_each(|it| it.demand = None);
            }
        }
        self.release_unsubscribed(now);
    }

    fn damaged(&mut self, name: &TopicPartition, bad: BadBatch, now: Instant) {
        let message = format!("{name}: the batch at offset {} was released", bad.offset);
        let lacks_codec = matches!(bad.cause, Corruption::MissingFeature(_));
        let error = Error::new(ErrorKind::Corrupt, message).caused_by(bad.cause);
        let error = error.with_partition(name).with_offset(bad.offset);
        match lacks_codec {
            // Going on would use up the attempts of every record in the topic.
            true => self.close(Some(error.with_kind(ErrorKind::Unsupported)), now),
            false => self.outbox.problem(error),
        }
    }

    fn with_view<T>(&mut self, action: impl FnOnce(&mut Membership, &View<'_>) -> T) -> T {
        let (wants_to_be_member, owned) = (!self.is_leaving, &BTreeSet::new());
        let view = View {
            wants_to_be_member,
            topics: self.subscription.topics(),
            pattern: None,
            owned,
            snapshot: &self.metadata,
        };
        action(&mut self.membership, &view)
    }

    /// Gives each assigned partition to the session with its leader.
    fn route(&mut self, now: Instant) {
        self.with_view(Membership::update_target);
        let mut problem = self.membership.lacks_metadata().then(|| {
            let unknown = || Error::new(ErrorKind::MetadataPending, "no broker knows it");
            self.metadata
                .failure
                .clone()
                .unwrap_or_else(unknown)
                .context("an assigned topic cannot be found")
        });
        let mut routes = BTreeMap::<NodeId, Names>::new();
        for partition in self.membership.target() {
            match self.metadata.leader(partition) {
                Ok(leader) => {
                    let id = (leader.topic_id, partition.partition());
                    routes.entry(leader.node).or_default().insert(id, partition.clone());
                }
                Err(error) => problem = Some(error),
            }
        }
        match problem {
            Some(error) => {
                self.outbox.failed(&mut self.routing, &error, now);
                self.cluster.request_refresh(Urgency::Soon);
            }
            None => self.routing.reset(),
        }
        self.change_each_session(|session, _| session.wanted.clear());
        for (node, wanted) in routes {
            self.session(node).0.wanted = wanted;
        }
    }

    /// Begins to close, unless that has begun.
    pub(super) fn close(&mut self, fatal: Option<Error>, now: Instant) {
        self.lifecycle.close(fatal.map(Error::fatal), now);
        self.batches.clear();
        self.change_each_session(|_, _| ());
    }

    /// A failed acknowledgement comes first, since a fatal error repeats and would hide it.
    pub(super) fn take_failure(&mut self) -> Option<Error> {
        self.outbox.take_unacknowledged().or_else(|| self.lifecycle.fatal().cloned())
    }
}

impl Machine for State {
    type Context = Context;
    type Metadata = Arc<Snapshot>;
    type Task = Task;

    fn lifecycle(&self) -> &Lifecycle {
        &self.lifecycle
    }

    fn handle_metadata(&mut self, metadata: Arc<Snapshot>, now: Instant) {
        if metadata.has_left_cluster_of(&self.metadata) {
            self.membership.leave_cluster(Error::new(ErrorKind::Network, "the client has moved"));
        }
        self.metadata = metadata;
        self.route(now);
    }

    fn poll_timeout(&self) -> Due {
        Due::now_if(!self.tasks.is_empty())
    }

    /// Each session keeps its own times.
    fn handle_timeout(&mut self, _: Instant) {}

    fn poll_task(&mut self) -> Option<Task> {
        self.tasks.pop()
    }

    fn survey(&mut self, survey: &mut Survey<'_>) {
        if !self.lifecycle.is_running() {
            return;
        }
        survey.note(self.membership.waiting(), || self.membership.explain_wait());
        self.subscription
            .topics()
            .iter()
            .for_each(|topic| self.metadata.survey_topic(topic, survey));
        for partition in self.membership.target() {
            if let Err(error) = self.metadata.leader(partition) {
                let waiting = Waiting::new(Work::Reading(partition.clone()), None);
                survey.note(waiting, || Reason::of_lookup(&error));
            }
        }
        self.each_session().for_each(|(_, it)| it.survey(self.demand().is_some(), survey));
        let patience = (self.last_active, *self.settings.share.max_lock_renewal);
        let records = (self.outbox.metrics.held_records, self.waiting_records());
        self.outbox.processing.survey(records, patience, survey);
    }

    fn derive(&mut self) {
        if !self.lifecycle.is_closing() || self.each_session().any(|(_, session)| session.is_open())
        {
            return;
        }
        if !std::mem::replace(&mut self.is_leaving, true) {
            self.with_view(Membership::update_target);
        }
        if self.membership.is_outside() {
            self.end(self.lifecycle.refusal());
        }
    }

    fn end(&mut self, reason: Error) {
        self.lifecycle.stop(Some(reason.clone()));
        self.lifecycle.end();
        self.batches.clear();
        self.subscription.stop_watching();
        self.change_each_session(|session, outbox| session.locks.lose_all(&reason, true, outbox));
    }
}

impl GroupMachine for State {
    type Errand = Infallible;

    fn metadata(&self) -> &Snapshot {
        &self.metadata
    }

    fn coordinator_due(&self) -> Due {
        self.membership.due()
    }

    fn poll_coordinator(&mut self, now: Instant) -> Option<group::Job<Infallible>> {
        self.with_view(|membership, view| membership.poll(view, now)).map(group::Job::Membership)
    }

    fn handle_group_response(
        &mut self,
        response: Option<Response>,
        _: Option<&Destination>,
        sent_at: Instant,
        now: Instant,
    ) {
        match response.and_then(|response| self.membership.handle_response(response, sent_at, now))
        {
            Some(error) if error.is_fatal() => return self.close(Some(error), now),
            report => self.outbox.repeated(report),
        }
        self.route(now);
    }
}

impl Source<ShareConsumerMetrics> for Shared {
    fn snapshot(&self) -> ShareConsumerMetrics {
        let (brokers, state) = (self.cluster.broker_metrics(), self.peek());
        ShareConsumerMetrics { brokers, ..state.metrics(state.health(), Instant::now()) }
    }
}
