//! A producer's state machine.
//!
//! Sends that find no room in a [lane](super::lanes) [`append`](Accumulator::append) to it, and
//! each broker's sender [drains](Accumulator::drain)
//! and [settles](Accumulator::handle_response) batches. Any of that changes partitions only. Their
//! places in the brokers' queues and in the budget are [derived](Machine::derive) from that.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::broker_queue::{BrokerQueue, Slot};
use super::budget::{Blocked, Budget};
use super::context::Context;
use super::delivery::Delivery;
use super::dispatcher::Dispatcher;
use super::intake::Intake;
use super::lanes::Directory;
use super::ledger::{Ledger, Mark};
use super::partition::{Outgoing, Settled};
use super::partitioner::Route;
use super::producer_id::ProducerId;
use super::queue::{Answer, BatchId, Rules};
use super::router::Router;
use super::survey::Surveyor;
use super::topic::Topic;
use super::topic_table::TopicTable;
use super::transaction::manager::{Batches, TransactionManager};
use super::unrouted::PartitionerJob;
use crate::batch::{Content, Sequence};
use crate::cluster::{Cluster, Snapshot};
use crate::config::Settings;
use crate::engine::{Due, Engine, Lifecycle, Machine, Operation, Recovery, Survey, log};
use crate::error::{Error, ErrorKind, Result};
use crate::health::{Cause, Reason};
use crate::metrics::{Departure, ProducerMetrics};
use crate::types::{NodeId, invalid_topic_name};
use crate::util::Pool;

pub(super) type Shared = Engine<Accumulator>;

pub(super) enum Task {
    Send(NodeId),
    InitProducerId,
    Transact,
    AskPartitioner(PartitionerJob),
}

pub(super) struct Accumulator {
    config: Config,
    lifecycle: Lifecycle,
    router: Router,
    topics: TopicTable,
    dispatcher: Dispatcher,
    budget: Budget,
    ledger: Ledger,
    producer_id: ProducerId,
    transaction: Option<TransactionManager>,
    tasks: Vec<Task>,
    /// No record expires before this, and no topic is long idle.
    next_sweep: Instant,
}

/// What never changes.
struct Config {
    pool: Pool,
    rules: Rules,
    linger: Duration,
    delivery_timeout: Duration,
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
            router: Router::new(cluster, settings, retries.clone()),
            topics: TopicTable::default(),
            dispatcher: Dispatcher::new(producer, retries.clone()),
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
                pool,
                rules,
                linger: *producer.linger,
                delivery_timeout: *producer.delivery_timeout,
                is_gapless: *producer.gapless,
                started: now,
            },
        }
    }

    // Sends

    /// For the records that need no lock.
    pub(super) fn directory(&self) -> &Arc<Directory> {
        self.router.directory()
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
        if let Some((outcome, index)) = self.directory().try_append(topic, route, content) {
            return Ok(Delivery::new(outcome, index, content.timestamp()));
        }
        let index = self.known_topic(topic)?;
        self.intake().append(index, route, content, turn)
    }

    /// For a custom partitioner, which must not run under the lock. Asks for it if it is not known.
    pub(super) fn partition_count(&mut self, topic: &str) -> Result<usize, Blocked> {
        self.known_topic(topic).map(|index| self.topics.topic(index).partition_count())
    }

    /// As [`Router::obstacle`], for a send that is blocked by metadata.
    pub(super) fn obstacle(&mut self, topic: &str, partition: Option<i32>) -> Option<Error> {
        self.router.obstacle(self.topics.find(topic)?.1, partition, Instant::now())
    }

    /// The index of a topic, if it still takes records.
    fn open_topic(&mut self, name: &str) -> Result<usize, Blocked> {
        if let Some(refusal) = self.refusal() {
            return Err(Blocked::Refused(refusal));
        }
        if let Some((index, topic)) = self.topics.find(name) {
            return topic.refusal().map_or(Ok(index), |it| Err(Blocked::Refused(it.clone())));
        }
        if let Some(problem) = invalid_topic_name(name) {
            return Err(Blocked::Refused(Error::config(problem)));
        }
        Ok(self.topics.insert(Topic::new(
            name.into(),
            self.dispatcher.batch_size(),
            Instant::now(),
        )))
    }

    /// The same, if its partitions are known.
    fn known_topic(&mut self, name: &str) -> Result<usize, Blocked> {
        let index = self.open_topic(name)?;
        if self.topics.topic(index).partition_count() > 0 {
            return Ok(index);
        }
        self.router.request_metadata(self.topics.topic_mut(index));
        // Another handle of the client may be keeping it fresh, so that no news need come.
        let latest = self.router.cluster().snapshot();
        if !latest.topics.contains_key(name) {
            return Err(Blocked::Metadata);
        }
        self.handle_metadata(latest, Instant::now());
        self.derive();
        self.open_topic(name)
    }

    /// Why no records are taken: for good once it is closed, or else until the next transaction.
    fn refusal(&self) -> Option<Error> {
        let failure = || self.transaction.as_ref()?.refusal();
        self.lifecycle.check_running().err().or_else(failure)
    }

    fn intake(&mut self) -> Intake<'_> {
        Intake {
            topics: &mut self.topics,
            budget: &mut self.budget,
            ledger: &mut self.ledger,
            transaction: self.transaction.as_mut(),
            router: &self.router,
            dispatcher: &self.dispatcher,
            pool: &self.config.pool,
        }
    }

    pub(super) fn budget_mut(&mut self) -> &mut Budget {
        &mut self.budget
    }

    // Unrouted records

    /// As [`Intake::queue_unrouted`], for a record that is blocked by metadata.
    pub(super) fn queue_unrouted(
        &mut self,
        topic: &str,
        route: Option<Route>,
        content: &Content<'_>,
    ) -> Result<Delivery, Blocked> {
        let index = self.open_topic(topic)?;
        self.intake().queue_unrouted(index, route, content)
    }

    /// Takes in what the custom partitioner made of a topic's unrouted records.
    pub(super) fn handle_routes(
        &mut self,
        topic: &str,
        routes: &[(BatchId, Result<Route>)],
        now: Instant,
    ) {
        let Some((index, _)) = self.topics.find(topic) else { return };
        for (id, route) in routes {
            if let Err(error) = route {
                self.fail_unrouted(index, *id, error);
            }
        }
        let chosen = routes.iter().filter_map(|(id, route)| Some((*id, *route.as_ref().ok()?)));
        self.topics.topic_mut(index).unrouted_mut().finish_job(chosen);
        self.advance_unrouted(index, now);
        self.budget.wake_those_awaiting_metadata();
    }

    /// Moves a topic's unrouted records to their partitions, as far as those are known.
    fn advance_unrouted(&mut self, index: usize, now: Instant) {
        let topic = self.topics.topic(index);
        for (id, route) in topic.unrouted().routable(topic.partition_count()) {
            self.intake().move_unrouted(index, id, route);
            // The next one's chunk must fit the memory that is really left.
            self.refile();
        }
        let topic = self.topics.topic_mut(index);
        self.tasks.extend(topic.take_partitioner_job().map(Task::AskPartitioner));
        for (id, error) in self.router.judge_unrouted(topic, now) {
            self.fail_unrouted(index, id, &error);
        }
    }

    fn fail_unrouted(&mut self, index: usize, id: BatchId, error: &Error) {
        if !self.intake().fail_unrouted(index, id, error.clone()) {
            return;
        }
        let topic = self.topics.topic_mut(index);
        topic.note_unrouted_failure(error);
        if error.is_fatal() {
            self.end(error.clone());
        } else if let Some(transaction) = &mut self.transaction {
            transaction.fail(error.clone().context(format_args!("topic {}", topic.name())));
        } else if self.config.is_gapless {
            let later = topic.unrouted().iter().map(|it| it.header.id).filter(|it| *it > id);
            let (later, stopped) = (Vec::from_iter(later), topic.stop(error));
            for id in later {
                self.intake().fail_unrouted(index, id, stopped.clone());
            }
        }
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
        let reason = match (self.ledger.oldest(), self.ledger.oldest_unrouted()) {
            (batch, Some((_, topic, queued))) if batch.is_none_or(|(_, begun)| queued < begun) => {
                self.surveyor().explain_unrouted(self.topics.topic(topic))
            }
            (batch, _) => self.surveyor().explain(self.topics.partition(batch?.0)),
        };
        Some(reason.into_error())
    }

    fn surveyor(&self) -> Surveyor<'_> {
        Surveyor {
            cluster: self.router.cluster(),
            metadata: self.router.metadata(),
            dispatcher: &self.dispatcher,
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
            are_in_flight: self.dispatcher.has_requests_in_flight(),
        }
    }

    // Senders

    pub(super) fn metadata(&self) -> &Snapshot {
        self.router.metadata()
    }

    pub(super) fn connect_due(&self, node: NodeId) -> Due {
        let has_batches = self.dispatcher.queue(node).is_some_and(|queue| !queue.is_empty());
        Due::now_if(has_batches && self.metadata().brokers.contains_key(&node))
    }

    pub(super) fn handle_connect(&mut self, node: NodeId, failure: Option<&Error>, now: Instant) {
        let failure = failure.filter(|_| self.budget.is_leader(node));
        self.dispatcher.handle_connect(node, failure, now);
    }

    pub(super) fn send_due(&self, node: NodeId) -> Due {
        let queue = self.dispatcher.queue(node).filter(|_| self.first_sequence().is_some());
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
        let Some(first) = self.first_sequence() else { return Vec::new() };
        let chosen = self.dispatcher.choose(node, &mut self.topics, &mut self.ledger, now);
        let mut batches = Vec::with_capacity(chosen.len());
        for slot in chosen {
            let partition = self.topics.partition_mut(slot);
            match partition.send(slot, first, &self.config.rules, &mut self.ledger, now) {
                Some(batch) => batches.push(batch),
                None => self.producer_id.discard(),
            }
        }
        if !batches.is_empty() {
            self.dispatcher.request_sent(node, now + spacing);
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
        if let Some(batch_size) = self.dispatcher.request_settled(node, useful_size) {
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

    pub(super) fn abandon_all(&mut self) {
        let error = Error::new(ErrorKind::Aborted, "the application has abandoned the record");
        while let Some((slot, _)) = self.ledger.oldest() {
            self.fail_partition(slot, &error);
        }
        while let Some((id, index, _)) = self.ledger.oldest_unrouted() {
            self.fail_unrouted(index, id, &error);
        }
    }

    /// Returns how many records were left.
    fn fail_all(&mut self, reason: &Error) -> u64 {
        let with_cause = |cause: Reason| match reason.kind() {
            ErrorKind::Timeout => reason.clone().caused_by(cause.into_error()),
            _ => reason.clone(),
        };
        let mut records = 0;
        while let Some((slot, _)) = self.ledger.oldest() {
            let error = with_cause(self.surveyor().explain(self.topics.partition(slot)));
            let failed = self.topics.partition_mut(slot).fail_first(&error, &mut self.ledger);
            records += u64::from(failed.expect("an unresolved batch is in its queue"));
        }
        while let Some((id, index, _)) = self.ledger.oldest_unrouted() {
            let error = with_cause(self.surveyor().explain_unrouted(self.topics.topic(index)));
            assert!(self.intake().fail_unrouted(index, id, error), "it is in its topic");
            records += 1;
        }
        records
    }

    /// Fails what has used up `delivery.timeout.ms`, and returns when that can next happen.
    fn expire_records(&mut self, now: Instant) -> Instant {
        let limit = self.config.delivery_timeout;
        let timeout = |reason: Reason| {
            let message = format_args!("delivery.timeout.ms ({limit:?}) passed");
            Error::timeout(message, Some(reason.into_error()))
        };
        while let Some((slot, created)) = self.ledger.oldest()
            && now >= created + limit
        {
            let reason = self.surveyor().explain(self.topics.partition(slot));
            let (cause, error) = (reason.cause, timeout(reason));
            self.topics.partition_mut(slot).fail_first(&error, &mut self.ledger);
            self.handle_failure(slot, &error, cause);
        }
        while let Some((id, index, created)) = self.ledger.oldest_unrouted()
            && now >= created + limit
        {
            let error = timeout(self.surveyor().explain_unrouted(self.topics.topic(index)));
            self.fail_unrouted(index, id, &error);
        }
        // What begins later expires later, so no send has to wake the driver.
        let batch = self.ledger.oldest().map_or(now, |(_, created)| created);
        self.ledger.oldest_unrouted().map_or(batch, |(.., created)| created.min(batch)) + limit
    }

    // Metadata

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

    /// Removes an idle topic, unless something in it is still needed.
    ///
    /// If it is used again, its sequences start from zero. Brokers would take those for duplicates
    /// under an epoch that they have seen, so later partitions begin at a higher one.
    fn forget_topic(&mut self, index: usize) {
        let (topic, Some(first)) = (self.topics.topic(index), self.first_sequence()) else {
            return;
        };
        let used = topic.newest_sequence(first);
        // Only the coordinator can raise a transactional producer's epoch.
        if !topic.is_unused() || (used.is_some() && self.transaction.is_some()) {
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
            self.dispatcher.refile(slot, (old, new), &self.budget);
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
        self.producer_id.request_due(self.dispatcher.has_brokers(), self.ledger.batch_count() > 0)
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
        if self.router.adopt(metadata) {
            self.leave_cluster();
        }
        let stale = self.router.stale_topics(&self.topics);
        for &index in &stale {
            for (slot, error) in
                self.router.route(&mut self.topics, index, self.dispatcher.batch_size(), now)
            {
                self.fail_partition(slot, &error);
            }
            self.advance_unrouted(index, now);
            self.topics.topic_mut(index).finish_routing();
        }
        if !stale.is_empty() {
            self.router.publish(&self.topics);
        }
        // Those that still lack something will ask again.
        self.budget.wake_those_awaiting_metadata();
    }

    fn poll_timeout(&self) -> Due {
        Due::At(self.next_sweep)
            .min(self.producer_id_due())
            .min(Due::now_if(!self.tasks.is_empty() || self.dispatcher.lacks_a_sender()))
    }

    fn handle_timeout(&mut self, now: Instant) {
        if self.producer_id_due().has_come(now) {
            self.producer_id.request_sent();
            self.tasks.push(Task::InitProducerId);
        }
        if now < self.next_sweep {
            return;
        }
        let expiry = self.expire_records(now);
        let idle = self.router.expire(&mut self.topics, now);
        self.refile();
        idle.into_iter().for_each(|index| self.forget_topic(index));
        self.router.publish(&self.topics);
        self.config.pool.sweep(now);
        self.next_sweep =
            expiry.min(self.router.next_expiry(now)).max(now + Duration::from_millis(1));
    }

    fn poll_task(&mut self) -> Option<Task> {
        self.tasks.pop().or_else(|| self.dispatcher.poll_new_sender().map(Task::Send))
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
            true => self.directory().bar(self.budget.crowded_accounts()),
            false => self.directory().bar_all(),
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
