//! Aborting a transaction that hangs, and telling it from one that could still commit.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::partitions::{self, to_wire};
use super::{ProducerDescription, coordinator, describe};
use crate::admin::dispatch::{Answers, aim};
use crate::admin::outcomes::is_echo;
use crate::admin::routing::{Access, Peer, Target};
use crate::admin::{Admin, Outcomes};
use crate::error::{Error, ErrorCode, Result};
use crate::types::TopicPartition;
use crate::util::unix_millis;
use crate::wire::messages::{ListTransactionsRequest, WritableTxnMarker, WriteTxnMarkersRequest};

/// The default of `transaction.max.timeout.ms`.
const LONGEST_TRANSACTION_MINUTES: i64 = 15;

impl Admin {
    /// Aborts, in one partition, a transaction that no coordinator will ever end.
    /// [`describe_producers`](Self::describe_producers) tells its `start_offset`. If an answer is
    /// lost and the retry finds it ended, that is a success.
    ///
    /// A transaction that could still commit would then lack these records, so the call refuses:
    ///
    /// - One that its coordinator knows. [`fence_producer`](Self::fence_producer) aborts that.
    /// - One whose producer can still add to it. Fence the producer, and call again.
    /// - One that no transactional id is found for, until its last timestamp is 15 minutes old.
    ///
    /// The client needs `Describe` on the topic `__transaction_state` and on **all** transactional
    /// ids. If an ACL hides only some from it, just those 15 minutes protect their transactions.
    ///
    /// # Errors
    ///
    /// [`ErrorCode::RESOURCE_NOT_FOUND`] if no open transaction begins at that offset, or
    /// [`ErrorCode::INVALID_TXN_STATE`] for one of those refusals.
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, the transaction may or may not be aborted.
    pub async fn abort_hanging_transaction(
        &self,
        partition: &TopicPartition,
        start_offset: i64,
    ) -> Result<()> {
        let (item, leader) = (|| partition.clone(), || Target::leader(partition));
        let find = |peer| async move { owner(&peer, partition, start_offset).await };
        let doing = "finding the transaction in";
        let producer = &self.dispatch_one(Access::Read, doing, item(), leader(), find).await?;
        self.check_that_it_hangs(partition, producer).await.map_err(|error| {
            let doing = format_args!("the transaction in {partition} is left open");
            error.context(doing).with_partition(partition)
        })?;

        let is_marker_sent = &AtomicBool::new(false);
        let abort = |peer| async move {
            // The check holds only for a transaction that was the same before it and after it.
            if owner(&peer, partition, start_offset).await? != *producer {
                return Err(may_be_live("its producer is still writing"));
            }
            is_marker_sent.store(true, Relaxed);
            write_abort_marker(&peer, partition, producer).await
        };
        let doing = "aborting the transaction in";
        let outcome = self.dispatch_one(Access::Change, doing, item(), leader(), abort).await;
        match is_marker_sent.load(Relaxed) && is_echo(&outcome, ErrorCode::RESOURCE_NOT_FOUND) {
            true => Ok(()),
            false => outcome,
        }
    }

    async fn check_that_it_hangs(
        &self,
        partition: &TopicPartition,
        producer: &ProducerDescription,
    ) -> Result<()> {
        let ids = self.transactional_ids_of(producer.producer_id).await?;
        // Brokers list an id that is hidden from this client no more than one that has expired.
        let long_ago = unix_millis() - LONGEST_TRANSACTION_MINUTES * 60_000;
        if ids.is_empty() && producer.last_timestamp.is_some_and(|it| it > long_ago) {
            let reason = format!(
                "no transactional id is found for it, and its last write is less than \
                 {LONGEST_TRANSACTION_MINUTES} minutes old"
            );
            return Err(may_be_live(&reason).hint("check that this client may describe all ids"));
        }
        for (id, known) in self.describe_transactions(ids).await.into_result()? {
            if known.partitions.contains(partition) {
                let reason = format!("it belongs to transactional id {id}");
                return Err(may_be_live(&reason).hint("fence its producer to abort it"));
            }
            // The marker aborts all that the partition has of its epoch by the time it arrives.
            if known.producer_id == producer.producer_id
                && known.producer_epoch <= producer.producer_epoch
            {
                let reason = format!("the producer of transactional id {id} can still add to it");
                return Err(may_be_live(&reason).hint("fence that producer first"));
            }
        }
        Ok(())
    }

    /// A plain listing silently lacks the part of the coordinators' log that is offline or moving.
    /// Here each part is listed by a broker that shows that it has it.
    async fn transactional_ids_of(&self, producer_id: i64) -> Result<BTreeSet<String>> {
        let log = self.describe_topics(["__transaction_state"]).await.into_only()?;
        let items = aim((0..log.partitions.len()).map(probe), |id: &String| coordinator(id));
        let ask = |peer, probes| list_between_probes(peer, probes, producer_id);
        let lists = self.dispatch(Access::Read, "asking the coordinator of", items, ask).await;
        Ok(lists.into_result()?.into_values().flatten().collect())
    }
}

/// A transactional id that nobody uses. Kafka spreads ids over its log by Java's string hash, whose
/// base is 31, so `n` of these in a row fall into `n` different partitions.
fn probe(number: usize) -> String {
    let digits = [31 * 31 * 31, 31 * 31, 31, 1].map(|unit| b'A' + (number / unit % 31) as u8);
    "klamm-probe-".chars().chain(digits.map(char::from)).collect()
}

/// The producer's ids, for each probe that the broker coordinates both before and after it lists them.
async fn list_between_probes(
    peer: Peer,
    probes: Vec<String>,
    producer_id: i64,
) -> Result<Answers<String, Vec<String>>> {
    let request =
        ListTransactionsRequest { producer_id_filters: vec![producer_id], ..Default::default() };
    let mut before = describe(&peer, probes.clone()).await?;
    let listed = peer.read(&request).await?;
    listed.error_code.check()?;
    let mut after = describe(&peer, probes.clone()).await?;

    let ids = Vec::from_iter(listed.transaction_states.into_iter().map(|it| it.transactional_id));
    let answers = probes.into_iter().map(|probe| {
        let coordinated =
            [&mut before, &mut after].into_iter().try_for_each(|answers| {
                match answers.remove(&probe).ok_or_else(Error::left_out)? {
                    Err(error) if error.code() == Some(ErrorCode::TRANSACTIONAL_ID_NOT_FOUND) => {
                        Ok(())
                    }
                    answer => answer.map(drop),
                }
            });
        (probe, coordinated.map(|()| ids.clone()))
    });
    Ok(answers.collect())
}

fn may_be_live(reason: &str) -> Error {
    Error::broker(ErrorCode::INVALID_TXN_STATE, Some(reason))
}

/// The producer whose open transaction begins at `start_offset`.
async fn owner(
    peer: &Peer,
    partition: &TopicPartition,
    start_offset: i64,
) -> Result<ProducerDescription> {
    let producers = partitions::describe(peer, std::slice::from_ref(partition)).await?;
    let mut producers = Outcomes(producers).into_only()?.into_iter();
    producers.find(|it| it.transaction_start_offset == Some(start_offset)).ok_or_else(|| {
        let explanation = format!("no open transaction begins at offset {start_offset}");
        Error::broker(ErrorCode::RESOURCE_NOT_FOUND, Some(&explanation))
    })
}

async fn write_abort_marker(
    peer: &Peer,
    partition: &TopicPartition,
    producer: &ProducerDescription,
) -> Result<()> {
    let marker = WritableTxnMarker {
        producer_id: producer.producer_id,
        producer_epoch: producer.producer_epoch,
        transaction_result: false,
        topics: to_wire(std::slice::from_ref(partition)),
        // A higher epoch than the partition has seen could fence the real coordinator.
        coordinator_epoch: producer.coordinator_epoch.unwrap_or(0),
    };
    let response = peer.change(&WriteTxnMarkersRequest { markers: vec![marker] }).await?;
    let topics = response.markers.into_iter().flat_map(|it| it.topics);
    topics.flat_map(|it| it.partitions).next().ok_or_else(Error::left_out)?.error_code.check()
}
