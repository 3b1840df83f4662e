//! The task that makes the requests which the transaction manager asks for, one at a time.

use tokio::time::Instant;

use super::call::{Action, Call, Reply};
use super::description::Description;
use crate::batch::Sequence;
use crate::cluster::rpc::Endpoint;
use crate::cluster::{Coordinator, CoordinatorKey};
use crate::engine::Due;
use crate::error::{Error, ErrorCode, ErrorKind};
use crate::group::GroupOffsets;
use crate::net::{Failure, SharedConnection};
use crate::producer::accumulator::{Accumulator, Shared};
use crate::types::{TopicPartition, by_topic};
use crate::util::millis;
use crate::wire::Request;
use crate::wire::messages::*;

/// Higher versions of EndTxn and TxnOffsetCommit tell the broker that version 2 is in use.
const LAST_OF_TRANSACTION_V1: i16 = 4;
/// From here on, TxnOffsetCommit names the group's member (KIP-447).
const FENCED_OFFSETS_FROM: i16 = 3;
/// From here on, InitProducerId names the producer that asks (KIP-360).
const CHECKED_INIT_FROM: i16 = 3;
/// How often in a row another coordinator is asked. Brokers that disagree for good must not keep a
/// fenced producer from learning of it.
const MOST_REDISCOVERIES: u8 = 5;

pub(in crate::producer) async fn run(shared: &Shared) {
    let id = shared.settings.producer.transactional_id.to_string();
    let key = CoordinatorKey::Transaction(id.clone());
    let coordinator = Coordinator::new(shared.cluster.clone(), key, &shared.settings.common);
    let mut caller = Caller { shared, id, coordinator, group: None, rediscoveries: 0 };
    let mut waiter = shared.waiter(|accumulator| {
        accumulator.transaction().map_or(Due::Never, |it| it.due(accumulator.batches()))
    });
    loop {
        let (call, sent_at) = waiter.next(|it, now| Some((next_call(it, now)?, now))).await;
        let reply = caller.perform(&call).await;
        let reply = caller.rediscover(&call, reply).await;
        let reply = reply.map_err(|it| it.context(format_args!("transactional.id {}", caller.id)));
        let now = Instant::now();
        if let Some(transaction) = shared.lock().transaction_mut() {
            transaction.handle(&call, reply, now - sent_at, now);
        }
    }
}

/// Of EndTxn and TxnOffsetCommit.
pub(super) fn last_version(is_v2: bool) -> i16 {
    if is_v2 { i16::MAX } else { LAST_OF_TRANSACTION_V1 }
}

fn next_call(accumulator: &mut Accumulator, now: Instant) -> Option<Call> {
    if accumulator.transaction()?.deadline().has_come(now) {
        let cause = accumulator.oldest_cause();
        accumulator.transaction_mut()?.time_out(cause);
        // Its batches fail first.
        return None;
    }
    let batches = accumulator.batches();
    accumulator.transaction_mut()?.poll(batches, now)
}

struct Caller<'a> {
    shared: &'a Shared,
    id: String,
    coordinator: Coordinator,
    /// The group that offsets last went to.
    group: Option<(String, Coordinator)>,
    /// How many there have been since a request last succeeded.
    rediscoveries: u8,
}

impl Caller<'_> {
    /// Makes a verdict that would end the producer retriable, if its coordinator has been replaced.
    ///
    /// One that wakes from a pause, or is just resigning, judges by a state that is out of date.
    /// Version 2 invites that: records reach the new coordinator by way of their leaders, so nothing
    /// tells the producer of the move before it ends the transaction.
    async fn rediscover(
        &mut self,
        call: &Call,
        reply: Result<Reply, Failure>,
    ) -> Result<Reply, Failure> {
        let Err(failure) = reply else {
            self.rediscoveries = 0;
            return reply;
        };
        let may_ask_another = match call.action {
            // Offsets go to the group's coordinator, whose verdict only aborts.
            Action::CommitOffsets(_) => false,
            // Under version 1, transactions share an epoch. If the other were the one that has been
            // replaced, it would confirm the last commit that it knows of.
            Action::End { commit: true } => call.is_v2,
            _ => true,
        };
        if may_ask_another
            && failure.error.code().is_some_and(ErrorCode::disowns_producer)
            && self.rediscoveries < MOST_REDISCOVERIES
            && self.coordinator.has_been_replaced().await
        {
            self.rediscoveries += 1;
            return Err(Failure { error: failure.error.retriable(), ..failure });
        }
        Err(failure)
    }

    async fn perform(&mut self, call: &Call) -> Result<Reply, Failure> {
        let Sequence { producer_id, producer_epoch, .. } = call.producer.unwrap_or(Sequence::NONE);
        let transactional_id = self.id.clone();
        let max_version = last_version(call.is_v2);
        match &call.action {
            Action::Initialize => {
                if let Some(producer) = call.producer {
                    self.check_for_successor(producer).await?;
                }
                self.initialize(producer_id, producer_epoch).await
            }
            Action::AddPartitions(partitions) => {
                self.add_partitions(partitions, producer_id, producer_epoch).await
            }
            Action::AddGroup(group) => {
                let request = AddOffsetsToTxnRequest {
                    transactional_id,
                    producer_id,
                    producer_epoch,
                    group_id: group.clone(),
                };
                let answer = self.ask(&request, i16::MAX, |response| response.error_code).await;
                answer.map(|_| Reply::Done)
            }
            Action::CommitOffsets(offsets) => {
                let request = TxnOffsetCommitRequest {
                    transactional_id,
                    producer_id,
                    producer_epoch,
                    ..offsets_request(offsets)
                };
                self.commit_offsets(&request, max_version).await
            }
            Action::End { commit } => {
                let request = EndTxnRequest {
                    transactional_id,
                    producer_id,
                    producer_epoch,
                    committed: *commit,
                };
                let EndTxnResponse { producer_id, producer_epoch, .. } =
                    self.ask(&request, max_version, |it| it.error_code).await?;
                Ok(Reply::Ended(Sequence::first(producer_id, producer_epoch).ok()))
            }
            Action::AskIfSettled => match self.describe().await? {
                Some(it) if it.is_ending() => Err(busy().into()),
                _ => Ok(Reply::Done),
            },
        }
    }

    /// A lookup's code must not pass for the coordinator's, which would leave an outcome in doubt.
    async fn connect(&mut self) -> Result<SharedConnection, Error> {
        match self.coordinator.connect().await {
            Err(error) if error.is_retriable() => Err(error.without_code()),
            other => other,
        }
    }

    async fn ask<R: Request>(
        &mut self,
        request: &R,
        max_version: i16,
        code: impl Fn(&R::Response) -> ErrorCode,
    ) -> Result<R::Response, Failure> {
        self.connect().await?;
        let response = self.coordinator.request(request, max_version).await?;
        self.coordinator.check(code(&response)).map_err(|error| error.context(R::API.name))?;
        Ok(response)
    }

    /// As for [`connect`](Self::connect), an error has no code.
    async fn describe(&mut self) -> Result<Option<Description>, Error> {
        self.connect().await?;
        Description::ask(&mut self.coordinator, &self.id).await.map_err(Error::without_code)
    }

    /// A coordinator that is asked for an epoch aborts any open transaction before it looks at the
    /// asker's epoch. That may be a successor's, and prepared. No request can rule that out, but
    /// asking before each attempt leaves only one round trip for a successor to come in.
    async fn check_for_successor(&mut self, producer: Sequence) -> Result<(), Error> {
        match self.describe().await? {
            Some(it) if it.shows_successor_of(producer) => {
                Err(Error::broker(ErrorCode::PRODUCER_FENCED, None))
            }
            Some(it) if it.is_ending() => Err(busy()),
            _ => Ok(()),
        }
    }

    /// With an id and an epoch, this fails instead of fencing a successor. Kafka 2.4 ignores them.
    async fn initialize(
        &mut self,
        producer_id: i64,
        producer_epoch: i16,
    ) -> Result<Reply, Failure> {
        let connection = self.connect().await?;
        // A broker offers the new versions before the cluster has enabled what they mean.
        let is_v2 = connection.peer().feature_level("transaction.version") >= Some(2)
            && connection.peer().version_of::<EndTxnRequest>(i16::MAX)? > LAST_OF_TRANSACTION_V1;
        let request = InitProducerIdRequest {
            transactional_id: Some(self.id.clone()),
            transaction_timeout_ms: millis(*self.shared.settings.producer.transaction_timeout),
            producer_id,
            producer_epoch,
        };
        let InitProducerIdResponse { producer_id, producer_epoch, .. } =
            self.ask(&request, i16::MAX, |it| it.error_code).await?;
        let version = connection.peer().version_of::<InitProducerIdRequest>(i16::MAX)?;
        let producer = Sequence::first(producer_id, producer_epoch)?;
        Ok(Reply::Initialized { producer, is_v2, checks_producer: version >= CHECKED_INIT_FROM })
    }

    async fn add_partitions(
        &mut self,
        partitions: &[TopicPartition],
        producer_id: i64,
        producer_epoch: i16,
    ) -> Result<Reply, Failure> {
        let topics =
            by_topic(partitions.iter().map(|partition| (partition, partition.partition())));
        let request = AddPartitionsToTxnRequest {
            v3_and_below_transactional_id: self.id.clone(),
            v3_and_below_producer_id: producer_id,
            v3_and_below_producer_epoch: producer_epoch,
            v3_and_below_topics: topics
                .map(|(name, partitions)| AddPartitionsToTxnTopic { name: name.into(), partitions })
                .collect(),
        };
        let response = self.coordinator.call(&request).await?;
        let results = response.results_by_topic_v3_and_below.iter().flat_map(|topic| {
            topic
                .results_by_partition
                .iter()
                .map(|it| (topic.name.as_str(), it.partition_index, it.partition_error_code))
        });
        check_partitions(&mut self.coordinator, results.collect(), partitions.len())
    }

    async fn commit_offsets(
        &mut self,
        request: &TxnOffsetCommitRequest,
        max_version: i16,
    ) -> Result<Reply, Failure> {
        let group = &request.group_id;
        self.group.take_if(|(known, _)| known != group);
        let (_, coordinator) = self.group.get_or_insert_with(|| {
            let key = CoordinatorKey::Group(group.clone());
            (
                group.clone(),
                Coordinator::new(self.shared.cluster.clone(), key, &self.shared.settings.common),
            )
        });
        // The transaction's coordinator has answered, so its cluster is the one.
        coordinator.share_cluster_with(&self.coordinator);
        let connection = coordinator.connect().await?;
        if request.generation_id_or_member_epoch >= 0
            && connection.peer().version_of::<TxnOffsetCommitRequest>(i16::MAX)?
                < FENCED_OFFSETS_FROM
        {
            let message = "a group member's offsets need Kafka 2.5 or later to go in a transaction; before that, use assign";
            return Err(Error::new(ErrorKind::Unsupported, message).into());
        }
        let response = coordinator.request(request, max_version).await?;
        let results = response.topics.iter().flat_map(|topic| {
            topic
                .partitions
                .iter()
                .map(|it| (topic.name.as_str(), it.partition_index, it.error_code))
        });
        let count = request.topics.iter().map(|topic| topic.partitions.len()).sum();
        let in_group = |failure: Failure| failure.context(format_args!("group {group}"));
        check_partitions(coordinator, results.collect(), count).map_err(in_group)
    }
}

/// What a coordinator answers while it writes markers.
fn busy() -> Error {
    Error::broker(ErrorCode::CONCURRENT_TRANSACTIONS, None)
}

fn offsets_request(offsets: &GroupOffsets) -> TxnOffsetCommitRequest {
    let partitions = offsets.offsets.iter().map(|(name, commit)| {
        let partition = TxnOffsetCommitRequestPartition {
            partition_index: name.partition(),
            committed_offset: commit.next,
            committed_leader_epoch: commit.epoch,
            committed_metadata: Some(commit.metadata.clone()),
        };
        (name, partition)
    });
    TxnOffsetCommitRequest {
        group_id: offsets.group.group_id.clone(),
        generation_id_or_member_epoch: offsets.group.generation,
        member_id: offsets.group.member_id.clone(),
        group_instance_id: offsets.group.instance_id.clone(),
        topics: by_topic(partitions)
            .map(|(name, partitions)| TxnOffsetCommitRequestTopic { name: name.into(), partitions })
            .collect(),
        ..Default::default()
    }
}

/// Succeeds only if all `expected` partitions did. Otherwise the most telling error counts.
fn check_partitions(
    coordinator: &mut Coordinator,
    results: Vec<(&str, i32, ErrorCode)>,
    expected: usize,
) -> Result<Reply, Failure> {
    let failed = results.iter().filter(|(.., code)| *code != ErrorCode::NONE);
    match failed
        .min_by_key(|(.., code)| (*code == ErrorCode::OPERATION_NOT_ATTEMPTED, code.is_retriable()))
    {
        Some((topic, partition, code)) => Err(coordinator
            .handle_error(Error::broker(*code, None))
            .context(format_args!("{topic}-{partition}"))
            .into()),
        None if results.len() < expected => Err(Error::left_out().context("a partition").into()),
        None => Ok(Reply::Done),
    }
}
