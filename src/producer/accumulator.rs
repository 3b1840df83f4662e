//! A producer's state machine.
//!
//! Sends that find no room in a [lane](super::lanes) [`append`](Accumulator::append) to it, and
//! each broker's sender [drains](Accumulator::drain)
//! and [settles](Accumulator::handle_response) batches. Any of that changes partitions only. Their
//! places in the brokers' queues and in the budget are [derived](Machine::derive) from that.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::broker_queue::{BrokerQueue, Slot};
use super::budget::{Blocked, Budget};
use super::chunks::Growth;
use super::context::Context;
use super::delivery::Delivery;
use super::lanes::Directory;
use super::ledger::{Ledger, Mark};
use super::partition::{Outgoing, Settled};
use super::partitioner::Route;
use super::producer_id::ProducerId;
use super::queue::{Answer, Rules};
use super::sizes::Sizes;
use super::survey::Surveyor;
use super::topic::Topic;
use super::topic_table::TopicTable;
use super::transaction::manager::{Batches, TransactionManager};
use crate::batch::{Content, Sequence};
use crate::cluster::{Cluster, Creation, Snapshot};
use crate::config::Settings;
use crate::engine::{
    Due, Engine, Lifecycle, Machine, Operation, Recovery, RetryPolicy, Survey, log,
};
use crate::error::{Error, ErrorKind, Result};
use crate::health::Cause;
use crate::metrics::{Departure, ProducerMetrics};
use crate::types::{NodeId, invalid_topic_name};
use crate::util::Pool;

pub(super) type Shared = Engine<Accumulator>;

pub(super) enum Task {
    Send(NodeId),
    InitProducerId,
    Transact,
}

pub(super) struct Accumulator {
    config: Config,
    lifecycle: Lifecycle,
    metadata: Arc<Snapshot>,
    topics: TopicTable,
    brokers: BTreeMap<NodeId, BrokerQueue>,
    sizes: Sizes,
    budget: Budget,
    ledger: Ledger,
    producer_id: ProducerId,
    transaction: Option<TransactionManager>,
    tasks: Vec<Task>,
    /// No batch expires before this, and no topic is long idle.
    next_sweep: Instant,
}

/// What never changes.
struct Config {
    cluster: Cluster,
    creation: Creation,
    retries: RetryPolicy,
    pool: Pool,
    directory: Arc<Directory>,
    rules: Rules,
    linger: Duration,
    delivery_timeout: Duration,
    topic_idle: Duration,
    is_gapless: bool,
    started: Instant,
}

impl Accumulator {
    pub(super) fn new(cluster: &Cluster, settings: &Settings, pool: Pool, now: Instant) -> Self {
        let (common, producer) = (&settings.common, &settings.producer);
        let (rules, retries) = (Rules::new(producer), cluster.retries("producing", common));
        let transaction = rules.is_transactional.then(|| {
            let retry = cluster.retries("a transaction", common).start();
            TransactionManager::new(*producer.transaction_timeout, retry)
        });
        Self {
            lifecycle: Lifecycle::new("the producer", common, None),
            metadata: cluster.snapshot(),
            topics: TopicTable::default(),
            brokers: BTreeMap::new(),
            sizes: Sizes::new(producer),
            budget: Budget::new(*producer.buffer_memory),
            ledger: Ledger::new(),
            producer_id: ProducerId::new(
                rules.is_idempotent && !rules.is_transactional,
                retries.start(),
            ),
            tasks: transaction.iter().map(|_| Task::Transact).collect(),
            transaction,
            next_sweep: now,
            config: Config {
                cluster: cluster.clone(),
                creation: Creation::OnRequest.if_allowed(common),
                retries,
                pool,
                directory: Arc::default(),
                rules,
                linger: *producer.linger,
                delivery_timeout: *producer.delivery_timeout,
                topic_idle: *producer.metadata_max_idle,
                is_gapless: *producer.gapless,
                started: now,
            },
        }
    }

    // Sends

    /// For the records that need no lock.
    pub(super) fn directory(&self) -> &Arc<Directory> {
        &self.config.directory
    }

    /// Appends any record, or says what it must wait for. `turn` is that of a send that has waited.
    pub(super) fn append(
        &mut self,
        topic: &str,
        route: Route,
        content: &Content<'_>,
        turn: Option<u64>,
    ) -> Result<Delivery, Blocked> {
        // Another thread may have made room in the lane while this one waited for the lock.
        if let Some((outcome, index)) = self.config.directory.try_append(topic, route, content) {
            return Ok(Delivery::new(outcome, index, content.timestamp()));
        }
        let slot = self.route(topic, route, content)?;
        if let Some(refusal) = self.topics.partition(slot).refusal() {
            return Err(Blocked::Refused(refusal));
        }
        self.seal_if_outgrown(slot, content);
        let (batch_size, partition) =
            (self.topics.topic(slot.topic).batch_size(), self.topics.partition_mut(slot));
        let (record_size, room, size_so_far) = partition.measure(content);
        let (last_size, batches, memory) =
            (partition.last_batch_size(), self.ledger.len(), self.budget.limit());
        let growth = Growth { record_size, size_so_far, last_size, batch_size, batches, memory };
        let (account, needs_chunk) = (partition.leader(), record_size > room);
        let available = self.budget.available(account);
        if self.budget.is_anyone_ahead(account, turn)
            || (needs_chunk && growth.least_memory() > available)
        {
            // Lingering batches hold memory that only sending them frees.
            self.topics.touch(self.ledger.flush(Departure::Crowded));
            self.ledger.metrics.blocked_sends += u64::from(turn.is_none());
            return Err(Blocked::Memory { account, bytes: growth.least_memory() });
        }
        if size_so_far == 0 {
            self.begin_batch(slot, content);
        }
        let chunk = needs_chunk.then(|| growth.take_chunk(&self.config.pool, available));
        let partition = self.topics.partition_mut(slot);
        let delivery = partition.append(content, chunk);
        if partition.open_size() >= batch_size {
            partition.seal(Departure::Full, batch_size, &mut self.ledger);
        }
        let keyless_bytes = if route == Route::Sticky { record_size } else { 0 };
        self.topics.topic_mut(slot.topic).open_lane(
            slot.partition,
            keyless_bytes,
            &self.config.directory,
        );
        Ok(delivery)
    }

    /// For a custom partitioner, which must not run under the lock. Asks for it if it is not known.
    pub(super) fn partition_count(&mut self, topic: &str) -> Result<usize, Blocked> {
        self.known_topic(topic).map(|index| self.topics.topic(index).partition_count())
    }

    fn route(&mut self, topic: &str, route: Route, content: &Content<'_>) -> Result<Slot, Blocked> {
        let index = self.known_topic(topic)?;
        let topic = self.topics.topic_mut(index);
        let partition = match route {
            Route::Sticky => topic
                .sticky_partition(content, |node| would_wait(&self.config, &self.brokers, node)),
            _ => route.partition(topic.partition_count()),
        };
        if let Some(partition) = partition {
            return Ok(Slot { topic: index, partition });
        }
        let moved = if route == Route::Sticky { topic.move_sticky_partition() } else { None };
        let Some((left, next)) = moved else {
            self.request_metadata(index);
            return Err(Blocked::Metadata);
        };
        // No further record would come to find that batch full, and end its linger.
        self.seal_if_outgrown(Slot { topic: index, partition: left }, content);
        Ok(Slot { topic: index, partition: next })
    }

    /// The index of a topic whose partitions are known, if records are still taken.
    fn known_topic(&mut self, name: &str) -> Result<usize, Blocked> {
        if let Some(refusal) = self.refusal() {
            return Err(Blocked::Refused(refusal));
        }
        let index = match self.topics.find(name) {
            Some((index, topic)) if topic.partition_count() > 0 => return Ok(index),
            Some((index, _)) => index,
            None => match invalid_topic_name(name) {
                Some(problem) => return Err(Blocked::Refused(Error::config(problem))),
                None => {
                    self.topics.insert(Topic::new(name.into(), self.sizes.batch(), Instant::now()))
                }
            },
        };
        self.request_metadata(index);
        // Another handle of the client may be keeping it fresh, so that no news need come.
        let latest = self.config.cluster.snapshot();
        if latest.topics.contains_key(name) {
            self.handle_metadata(latest, Instant::now());
            self.derive();
            return self.refusal().map_or(Ok(index), |refusal| Err(Blocked::Refused(refusal)));
        }
        Err(Blocked::Metadata)
    }

    fn request_metadata(&mut self, index: usize) {
        let (topic, config) = (self.topics.topic_mut(index), &self.config);
        topic.note_use(Instant::now());
        topic.request_metadata(|name| config.cluster.watch_topic(name, config.creation));
    }

    /// Why no records are taken: for good once it is closed, or else until the next transaction.
    fn refusal(&self) -> Option<Error> {
        let failure = || self.transaction.as_ref()?.failure().cloned();
        self.lifecycle.check_running().err().or_else(failure)
    }

    fn seal_if_outgrown(&mut self, slot: Slot, content: &Content<'_>) {
        let batch_size = self.topics.topic(slot.topic).batch_size();
        if self.topics.partition_mut(slot).would_outgrow(batch_size, content) {
            self.topics.partition_mut(slot).seal(Departure::Full, batch_size, &mut self.ledger);
        }
    }

    fn begin_batch(&mut self, slot: Slot, first: &Content<'_>) {
        let now = Instant::now();
        let id = self.ledger.begin_batch(slot, now);
        if self.budget.is_anyone_waiting() {
            // They ended the linger of all older batches, and need this one's memory too.
            self.topics.touch(self.ledger.flush(Departure::Crowded));
        }
        self.topics.topic_mut(slot.topic).note_use(now);
        let partition = self.topics.partition_mut(slot);
        partition.begin_batch(id, first, now);
        if let Some(transaction) = &mut self.transaction {
            transaction.include(partition.name(), now);
        }
        if partition.leader().is_none() {
            self.request_metadata(slot.topic);
        }
    }

    /// As [`Topic::handle_overshoot`].
    pub(super) fn handle_overshoot(&mut self, topic: &str, error: Error, now: Instant) -> Error {
        match self.topics.find(topic) {
            Some((_, topic)) => topic.handle_overshoot(error, &self.config.retries, now),
            None => error,
        }
    }

    pub(super) fn budget_mut(&mut self) -> &mut Budget {
        &mut self.budget
    }

    // The handle

    pub(super) fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub(super) fn ledger_mut(&mut self) -> &mut Ledger {
        &mut self.ledger
    }

    /// Ends the linger of every batch so far.
    pub(super) fn flush(&mut self) -> Mark {
        self.topics.touch(self.ledger.flush(Departure::Flushed));
        self.ledger.mark()
    }

    /// Takes no more records, and sends those that it has. `close.timeout.ms` counts from `began`.
    pub(super) fn close(&mut self, began: Option<Instant>) {
        match began {
            Some(began) => self.lifecycle.close(None, began),
            None => self.lifecycle.stop(None),
        }
        self.flush();
    }

    pub(super) fn metrics(&self, now: Instant) -> ProducerMetrics {
        let partitions = self.topics.iter().flat_map(|(_, topic)| topic.partitions());
        let outcomes = self.transaction.as_ref().map(TransactionManager::outcomes);
        ProducerMetrics {
            committed_transactions: outcomes.map_or(0, |it| it.commits),
            aborted_transactions: outcomes.map_or(0, |it| it.aborts),
            aborts_in_a_row: outcomes.map_or(0, |it| it.aborts_in_a_row as usize),
            elapsed: now - self.config.started,
            buffered_bytes: self.budget.used(),
            buffer_limit_bytes: self.budget.limit(),
            blocked: self.budget.waited(now),
            partitions: partitions.map(|it| (it.name().clone(), it.load())).collect(),
            ..self.ledger.metrics.clone()
        }
    }

    /// What is keeping the oldest record from being written, as far as is known.
    pub(super) fn oldest_cause(&self) -> Option<Error> {
        Some(self.surveyor().explain(self.topics.partition(self.ledger.oldest()?.0)).into_error())
    }

    fn surveyor(&self) -> Surveyor<'_> {
        Surveyor {
            cluster: &self.config.cluster,
            metadata: &self.metadata,
            brokers: &self.brokers,
            producer_id: &self.producer_id,
            transaction: self.transaction.as_ref(),
            linger: self.config.linger,
        }
    }

    // Transactions

    pub(super) fn transaction(&self) -> Option<&TransactionManager> {
        self.transaction.as_ref()
    }

    /// Any change can let the partitions with batches send, or stop them.
    pub(super) fn transaction_mut(&mut self) -> Option<&mut TransactionManager> {
        self.topics.touch(self.ledger.slots());
        self.transaction.as_mut()
    }

    pub(super) fn batches(&self) -> Batches {
        Batches {
            are_unresolved: !self.ledger.is_empty(),
            are_in_flight: self.brokers.values().any(BrokerQueue::has_requests_in_flight),
        }
    }

    // Senders

    pub(super) fn metadata(&self) -> &Snapshot {
        &self.metadata
    }

    pub(super) fn connect_due(&self, node: NodeId) -> Due {
        let has_batches = self.brokers.get(&node).is_some_and(|queue| !queue.is_empty());
        Due::now_if(has_batches && self.metadata.brokers.contains_key(&node))
    }

    pub(super) fn handle_connect(&mut self, node: NodeId, failure: Option<&Error>, now: Instant) {
        let is_leader = self.budget.is_leader(node);
        self.broker(node).handle_connect(failure.filter(|_| is_leader), now);
    }

    pub(super) fn send_due(&self, node: NodeId) -> Due {
        let queue = self.brokers.get(&node).filter(|_| self.first_sequence().is_some());
        queue.map_or(Due::Never, BrokerQueue::due)
    }

    fn first_sequence(&self) -> Option<Sequence> {
        match &self.transaction {
            Some(transaction) => transaction.first_sequence(),
            None => self.producer_id.get(),
        }
    }

    /// The batches for one request to `node`, sorted by partition. Without a linger, those that come
    /// next grow for up to `spacing`.
    pub(super) fn drain(&mut self, node: NodeId, spacing: Duration, now: Instant) -> Vec<Outgoing> {
        let (Some(first), Some(queue)) = (self.first_sequence(), self.brokers.get(&node)) else {
            return Vec::new();
        };
        let (rules, request_size) = (self.config.rules, self.sizes.request(queue.useful_size()));
        let (mut room, mut chosen) = (request_size, Vec::new());
        for slot in queue.ready(now) {
            let partition = self.topics.partition_mut(slot);
            let Some(next) = partition.queue().next(node, &rules) else { continue };
            let (open, closed_size) = (next.is_open().then_some(next.header.id), next.closed_size);
            let size = closed_size.unwrap_or_else(|| partition.open_size());
            // The first always fits: half of a split batch can, by its timestamps, outgrow the whole.
            let Some(left) = room.checked_sub(size.min(request_size)) else { break };
            room = left;
            chosen.push((slot, open));
        }
        chosen.sort_unstable();
        let mut batches = Vec::with_capacity(chosen.len());
        for (slot, open) in chosen {
            let batch_size = self.topics.topic(slot.topic).batch_size();
            let partition = self.topics.partition_mut(slot);
            if let Some(id) = open {
                let unflushed = if self.config.linger.is_zero() {
                    Departure::Ready
                } else {
                    Departure::Lingered
                };
                partition.seal(
                    self.ledger.flush_reason(id).unwrap_or(unflushed),
                    batch_size,
                    &mut self.ledger,
                );
            }
            match partition.send(slot, first, &rules, &mut self.ledger, now) {
                Some(batch) => batches.push(batch),
                None => self.producer_id.discard(),
            }
        }
        if !batches.is_empty() {
            let let_grow_until = self.config.linger.is_zero().then(|| now + spacing);
            self.broker(node).request_sent(let_grow_until);
        }
        batches
    }

    pub(super) fn keep_encoded<'a>(&mut self, batches: impl Iterator<Item = &'a Outgoing>) {
        for batch in batches {
            self.topics.partition_mut(batch.slot).keep_encoded(batch, &mut self.ledger);
        }
    }

    /// Takes in what became of each batch of one request. The sender would now like requests of
    /// `useful_size`.
    pub(super) fn handle_response<'a>(
        &mut self,
        node: NodeId,
        answers: impl Iterator<Item = (&'a Outgoing, Answer)>,
        useful_size: usize,
        now: Instant,
    ) {
        for (batch, answer) in answers {
            let (slot, Config { rules, pool, .. }) = (batch.slot, &self.config);
            let offset = if let Answer::Written { offset, .. } = answer { offset } else { None };
            let settled = self.topics.partition_mut(slot).settle(
                (batch, answer),
                rules,
                pool,
                &mut self.ledger,
                now,
            );
            match settled {
                Settled::Written => {
                    self.topics.topic_mut(slot.topic).log_success(slot.partition);
                    if let (Some(transaction), Some(offset)) = (&mut self.transaction, offset) {
                        transaction.note_written(&batch.partition, offset);
                    }
                }
                Settled::Pending => {}
                Settled::TooLarge(size) => self.topics.topic_mut(slot.topic).handle_too_large(size),
                Settled::Failed(error) => self.handle_failure(slot, &error, Cause::Failing),
            }
        }
        self.broker(node).request_settled(useful_size);
        let useful = self.brokers.values().map(BrokerQueue::useful_size).max().unwrap_or(0);
        if let Some(batch_size) = self.sizes.follow(useful) {
            self.topics.iter_mut().for_each(|topic| topic.resize(batch_size));
        }
    }

    pub(super) fn handle_producer_id(&mut self, response: Result<Sequence>, now: Instant) {
        self.producer_id.handle_response(&response, now);
        let Err(error) = response else { return };
        match Recovery::of(Operation::InitProducerId, &error) {
            Recovery::EndHandle => self.end(error),
            Recovery::Fail => {
                while let Some((slot, _)) = self.ledger.oldest() {
                    self.fail_partition(slot, &error);
                }
            }
            _ => {}
        }
    }

    fn broker(&mut self, node: NodeId) -> &mut BrokerQueue {
        self.brokers.entry(node).or_insert_with(|| {
            self.tasks.push(Task::Send(node));
            BrokerQueue::new(self.config.retries.start())
        })
    }

    // Failures

    /// What follows when a batch has failed.
    fn handle_failure(&mut self, slot: Slot, error: &Error, cause: Cause) {
        self.topics.topic_mut(slot.topic).note_failure(slot.partition, error, cause);
        let partition = self.topics.partition_mut(slot);
        if error.is_fatal() {
            self.end(error.clone());
        } else if let Some(transaction) = &mut self.transaction {
            transaction.fail(error.clone().context(partition.name()));
        } else if self.config.is_gapless {
            partition.stop(error, &mut self.ledger);
        }
    }

    /// Fails a partition's batches for a cause that waiting will not cure.
    fn fail_partition(&mut self, slot: Slot, error: &Error) {
        while self.topics.partition_mut(slot).fail_first(error, &mut self.ledger).is_some() {
            self.handle_failure(slot, error, Cause::Failing);
        }
    }

    /// Returns how many records were left.
    fn fail_all(&mut self, reason: &Error) -> u64 {
        let mut records = 0;
        while let Some((slot, _)) = self.ledger.oldest() {
            let error = match self.oldest_cause() {
                Some(cause) if reason.kind() == ErrorKind::Timeout => {
                    reason.clone().caused_by(cause)
                }
                _ => reason.clone(),
            };
            let failed = self.topics.partition_mut(slot).fail_first(&error, &mut self.ledger);
            records += u64::from(failed.expect("an unresolved batch is in its queue"));
        }
        records
    }

    fn expire_batches(&mut self, now: Instant) {
        let limit = self.config.delivery_timeout;
        while let Some((slot, _)) =
            self.ledger.oldest().filter(|(_, created)| now >= *created + limit)
        {
            let message = format_args!("delivery.timeout.ms ({limit:?}) passed");
            let reason = self.surveyor().explain(self.topics.partition(slot));
            let (cause, error) = (reason.cause, Error::timeout(message, Some(reason.into_error())));
            self.topics.partition_mut(slot).fail_first(&error, &mut self.ledger);
            self.handle_failure(slot, &error, cause);
        }
    }

    // Metadata

    fn route_topic(&mut self, index: usize, now: Instant) {
        let (Config { rules, retries, .. }, metadata) = (&self.config, self.metadata.clone());
        self.topics.topic_mut(index).begin_routing(&metadata, (rules, self.sizes.batch()), retries);
        for partition in 0..self.topics.topic(index).partitions().len() {
            let slot = Slot { topic: index, partition };
            let leader = metadata.leader(self.topics.partition(slot).name());
            if !self.topics.partition(slot).has_leader(leader.as_ref().ok().copied()) {
                self.topics.partition_mut(slot).set_leader(leader.as_ref().ok().copied());
            }
            match leader {
                Err(_) if self.topics.partition(slot).queue().len() == 0 => {}
                Err(error) if Recovery::of(Operation::FindLeader, &error).is_retry() => {
                    self.topics.partition_mut(slot).handle_no_leader(&error, now)
                }
                Err(error) => self.fail_partition(slot, &error),
                Ok(_) => {}
            }
        }
        self.topics.topic_mut(index).finish_routing();
    }

    /// Another cluster may have given this producer's id to someone else, and would then discard
    /// its records as that producer's duplicates.
    fn leave_cluster(&mut self) {
        if self.transaction.is_some() {
            let error = Error::new(ErrorKind::Closed, "the client has moved to another cluster");
            return self.end(error.hint("make a new transactional producer"));
        }
        self.producer_id.discard();
        for topic in self.topics.iter_mut() {
            (0..topic.partitions().len())
                .for_each(|index| topic.partition_mut(index).forget_producer_id());
        }
        self.topics.touch(self.ledger.slots());
    }

    /// Lets go of an idle topic's leaders, and of the topic unless something in it is still needed.
    ///
    /// If it is used again, its sequences start from zero. Brokers would take those for duplicates
    /// under an epoch that they have seen, so later partitions begin at a higher one.
    fn forget_topic(&mut self, index: usize) {
        for partition in 0..self.topics.topic(index).partitions().len() {
            self.topics.partition_mut(Slot { topic: index, partition }).set_leader(None);
        }
        self.refile();
        let (partitions, Some(first)) =
            (self.topics.topic(index).partitions(), self.first_sequence())
        else {
            return;
        };
        let sequences = partitions.iter().filter_map(|it| it.queue().next_sequence());
        let current = sequences.filter(|it| {
            it.producer_id == first.producer_id && it.producer_epoch >= first.producer_epoch
        });
        let used = current.max_by_key(|it| it.producer_epoch);
        // Only the coordinator can raise a transactional producer's epoch.
        if !partitions.iter().all(|it| it.is_unused())
            || (used.is_some() && self.transaction.is_some())
        {
            return;
        }
        if let Some(used) = used {
            self.producer_id.skip_past(used);
        }
        self.topics.remove(index);
    }

    // What follows from the rest

    /// Brings each changed partition's place in the budget and in its leader's queue up to date.
    fn refile(&mut self) {
        while let Some((slot, partition)) = self.topics.pop_changed() {
            let may_send =
                self.transaction.as_ref().is_none_or(|it| it.may_send_to(partition.name()));
            let readiness =
                partition.readiness(&self.config.rules, self.config.linger, &self.ledger);
            let (old, new) = partition.refile(readiness.filter(|_| may_send));
            if (old.leader, old.held) != (new.leader, new.held) {
                self.budget.transfer((old.leader, old.held), (new.leader, new.held));
            }
            if (old.leader, old.readiness) == (new.leader, new.readiness) {
                continue;
            }
            if let Some(node) = old.leader {
                let is_leader = self.budget.is_leader(node);
                let queue = self.broker(node);
                old.readiness.into_iter().for_each(|readiness| queue.remove(slot, readiness));
                if !is_leader {
                    queue.relieve();
                }
            }
            if let Some(queue) = new.leader.map(|node| self.broker(node)) {
                new.readiness.into_iter().for_each(|readiness| queue.add(slot, readiness));
            }
        }
    }

    fn follow_transaction(&mut self) {
        let Some(transaction) = &self.transaction else { return };
        match (transaction.fatal(), transaction.failure()) {
            (Some(fatal), _) if !self.lifecycle.has_ended() => self.end(fatal.clone()),
            (None, Some(failure)) if !self.ledger.is_empty() => _ = self.fail_all(&failure.clone()),
            _ => {}
        }
        if let Some(transaction) =
            self.transaction.as_mut().filter(|_| self.ledger.take_lost_batch())
        {
            transaction.note_lost_batch();
        }
    }

    fn producer_id_due(&self) -> Due {
        self.producer_id.request_due(!self.brokers.is_empty(), !self.ledger.is_empty())
    }
}

impl Machine for Accumulator {
    type Context = Context;
    type Metadata = Arc<Snapshot>;
    type Task = Task;

    fn lifecycle(&self) -> &Lifecycle {
        &self.lifecycle
    }

    fn handle_metadata(&mut self, metadata: Arc<Snapshot>, now: Instant) {
        let earlier = std::mem::replace(&mut self.metadata, metadata);
        if self.metadata.has_left_cluster_of(&earlier) {
            self.leave_cluster();
        }
        let stale = self.topics.iter().filter(|(_, topic)| !topic.is_routed_by(&self.metadata));
        let stale = Vec::from_iter(stale.map(|(index, _)| index));
        stale.iter().for_each(|index| self.route_topic(*index, now));
        if !stale.is_empty() {
            self.config.directory.publish(self.topics.lanes());
        }
        // Those that still lack something will ask again.
        self.budget.wake_those_awaiting_metadata();
    }

    fn poll_timeout(&self) -> Due {
        Due::At(self.next_sweep)
            .min(self.producer_id_due())
            .min(Due::now_if(!self.tasks.is_empty()))
    }

    fn handle_timeout(&mut self, now: Instant) {
        if self.producer_id_due().has_come(now) {
            self.producer_id.request_sent();
            self.tasks.push(Task::InitProducerId);
        }
        if now < self.next_sweep {
            return;
        }
        self.expire_batches(now);
        if let Some(cutoff) = now.checked_sub(self.config.topic_idle) {
            self.topics.iter_mut().for_each(|topic| topic.expire(cutoff));
        }
        let idle = self.topics.iter().filter(|(_, topic)| !topic.is_watched());
        for index in Vec::from_iter(idle.map(|(index, _)| index)) {
            self.forget_topic(index);
        }
        self.config.directory.publish(self.topics.lanes());
        self.config.pool.sweep(now);
        // A batch that begins later expires later, so no send has to wake the driver.
        let expiry =
            self.ledger.oldest().map_or(now, |(_, created)| created) + self.config.delivery_timeout;
        self.next_sweep =
            expiry.min(now + self.config.topic_idle / 2).max(now + Duration::from_millis(1));
    }

    fn poll_task(&mut self) -> Option<Task> {
        self.tasks.pop()
    }

    fn survey(&mut self, survey: &mut Survey<'_>) {
        for (_, topic) in self.topics.iter() {
            self.surveyor().topic(topic, self.budget.is_anyone_awaiting_metadata(), survey);
        }
        self.surveyor().transaction(self.batches(), survey);
    }

    fn derive(&mut self) {
        self.follow_transaction();
        self.refile();
        self.budget.grant();
        if self.budget.has_waiting_sends() && self.refusal().is_some() {
            self.budget.wake_all();
        }
        // A transaction that has failed leaves no batch open, so that needs no bar.
        match self.lifecycle.is_running() {
            true => self.config.directory.bar(self.budget.crowded_accounts()),
            false => self.config.directory.bar_all(),
        }
        let is_in_transaction = self.transaction.as_ref().is_some_and(TransactionManager::is_open);
        if self.lifecycle.is_closing() && self.ledger.is_empty() && !is_in_transaction {
            self.lifecycle.end();
        }
        if self.lifecycle.has_ended() {
            // A handle that is kept must not keep its client refreshing these.
            self.topics.iter_mut().for_each(Topic::stop_watching);
        }
    }

    fn end(&mut self, reason: Error) {
        let reason = reason.fatal();
        self.lifecycle.stop(Some(reason.clone()));
        self.lifecycle.end();
        if let Some(transaction) = &mut self.transaction {
            transaction.stop(reason.clone());
        }
        let records = self.fail_all(&reason);
        if records > 0 && reason.kind() == ErrorKind::Closed {
            log!(
                error,
                records,
                "a producer ended with records unsent; await its close() before exiting"
            );
        }
    }
}

/// Whether a batch for `node` could not leave now, even if it were closed.
fn would_wait(config: &Config, brokers: &BTreeMap<NodeId, BrokerQueue>, node: NodeId) -> bool {
    !config.linger.is_zero() || brokers.get(&node).is_none_or(BrokerQueue::has_requests_in_flight)
}
