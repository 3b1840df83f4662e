//! What a producer has waiting, for the watchdog, and why. A timeout names the same cause.

use std::time::Duration;

use super::broker_queue::BrokerQueue;
use super::dispatcher::Dispatcher;
use super::partition::Partition;
use super::producer_id::ProducerId;
use super::topic::Topic;
use super::transaction::manager::{Batches, TransactionManager};
use super::unrouted::UnroutedRecord;
use crate::cluster::{Cluster, Snapshot};
use crate::engine::{Survey, Waiting};
use crate::error::Error;
use crate::health::{Cause, Reason, Status, Work};
use crate::types::TopicPartition;

/// The parts of a producer's state that say why its records wait.
pub(super) struct Surveyor<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) metadata: &'a Snapshot,
    pub(super) dispatcher: &'a Dispatcher,
    pub(super) producer_id: &'a ProducerId,
    pub(super) transaction: Option<&'a TransactionManager>,
    pub(super) linger: Duration,
}

impl Surveyor<'_> {
    /// `has_waiting_sends` tells whether any send is waiting for metadata.
    pub(super) fn topic(&self, topic: &Topic, has_waiting_sends: bool, survey: &mut Survey<'_>) {
        let waiting = || Waiting::new(Work::Topic(topic.name().clone()), None);
        if let Some(refusal) = topic.refusal() {
            let waiting = waiting().at_least(Status::Stuck, true);
            survey.note(waiting, || Reason::error(Cause::Stopped, refusal));
        } else if !topic.unrouted().is_empty() {
            let is_missing = self.metadata.partition_count(topic.name()) == Some(0);
            let waiting = waiting().at_least(Status::Degraded, is_missing);
            survey.note(waiting, || self.explain_unrouted(topic));
        } else if topic.is_watched() && (has_waiting_sends || survey.is_recent(topic.last_used())) {
            self.metadata.survey_topic(topic.name(), survey);
        }
        for partition in topic.partitions() {
            let has_failed = partition.failed_at().is_some_and(|at| survey.is_recent(at));
            let failure = topic.last_failure().filter(|_| has_failed);
            let refusal = partition.refusal();
            if partition.queue().len() == 0 && failure.is_none() && refusal.is_none() {
                continue;
            }
            let written = partition.load().records as i64;
            let waiting = Waiting::new(Work::Delivery(partition.name().clone()), Some(written))
                .continuing(Work::Topic(topic.name().clone()), partition.queue().oldest_created())
                .paced(self.linger)
                .at_least(Status::Degraded, failure.is_some())
                .at_least(Status::Stuck, refusal.is_some());
            let is_empty = partition.queue().len() == 0;
            survey.note(waiting, || match (&refusal, failure) {
                (Some(refusal), _) => Reason::error(Cause::Stopped, refusal),
                (None, Some(it)) if is_empty || it.cause == Cause::Failing => it.clone(),
                (None, _) => self.explain(partition),
            });
        }
    }

    /// One that the application keeps open is not waiting: `transaction.timeout.ms` ends that.
    pub(super) fn transaction(&self, batches: Batches, survey: &mut Survey<'_>) {
        let Some(manager) = self.transaction else { return };
        let abort = manager.outcomes().repeated_abort();
        let abort = abort.filter(|(_, at)| manager.is_open() || survey.is_recent(*at));
        if abort.is_none() && !manager.awaits_coordinator(batches) {
            return;
        }
        let waiting = Waiting::new(Work::Transaction, Some(manager.outcomes().commits as i64));
        // While aborts keep completing, a request that is retried on the way is not the cause.
        let is_aborting = abort.as_ref().is_some_and(|(_, at)| survey.is_recent(*at));
        survey.note(waiting.at_least(Status::Degraded, abort.is_some()), || {
            match (manager.last_error().filter(|_| !is_aborting), &abort) {
                (Some(error), _) => Reason::failing(error),
                (None, Some((cause, _))) => Reason::error(Cause::Aborted, cause),
                (None, None) => Reason::new(Cause::NoAnswer, "its coordinator has not answered"),
            }
        });
    }

    /// What is keeping the topic's oldest unrouted record from its partition.
    pub(super) fn explain_unrouted(&self, topic: &Topic) -> Reason {
        let partition = topic.unrouted().iter().next().and_then(UnroutedRecord::partition);
        let lack = match partition.filter(|it| *it as usize >= topic.partition_count()) {
            Some(it) => {
                self.metadata.leader(&TopicPartition::shared(topic.name().clone(), it)).err()
            }
            None => self.metadata.topic(topic.name()).err(),
        };
        match lack {
            Some(error) => Reason::of_lookup(&error),
            None => Reason::new(Cause::NoAnswer, "the partitioner has not chosen a partition yet"),
        }
    }

    /// What is keeping the partition's oldest record from being written, as far as is known.
    pub(super) fn explain(&self, partition: &Partition) -> Reason {
        let queue = partition.leader().and_then(|leader| self.dispatcher.queue(leader));
        if let Some(error) = queue.and_then(BrokerQueue::connect_error).or(partition.last_error()) {
            return Reason::of_lookup(error);
        }
        let leader = self.metadata.leader(partition.name());
        let broker = match leader.and_then(|it| self.metadata.destination(it.node)) {
            Ok(broker) => broker,
            Err(error) => return Reason::of_lookup(&error),
        };
        let (lack, error) = match self.transaction {
            Some(it) if it.first_sequence().is_none() => ("no producer id", it.last_error()),
            Some(it) if !it.may_send_to(partition.name()) => {
                ("no place for its partition in the transaction", it.last_error())
            }
            None if self.producer_id.get().is_none() => {
                ("no producer id", self.producer_id.last_error())
            }
            _ => {
                let since = partition.queue().oldest_created();
                let since = since.unwrap_or_else(tokio::time::Instant::now);
                return self.cluster.traffic().explain_wait(&broker, since, "producer_byte_rate");
            }
        };
        let cause = if error.is_some() { Cause::Failing } else { Cause::NoAnswer };
        Reason::error(cause, &Error::timeout(format_args!("there is {lack} yet"), error.cloned()))
    }
}
