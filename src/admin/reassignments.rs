//! Moving partitions to other brokers, and electing their leaders.

use std::collections::BTreeMap;

use super::dispatch::{Answers, aim};
use super::metadata::Metadata;
use super::routing::{Access, Peer, Target, controller_verdict};
use super::{Admin, Outcomes, PartitionDescription};
use crate::error::{ErrorCode, Result};
use crate::types::{TopicPartition, by_topic};
use crate::wire::messages::{
    AlterPartitionReassignmentsRequest, ElectLeadersRequest, ElectLeadersTopic,
    ListPartitionReassignmentsRequest, ReassignablePartition, ReassignableTopic,
};

/// A partition on its way to other brokers, which are given by their ids.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reassignment {
    /// The brokers that keep it for now: both the old and the new.
    pub replicas: Vec<i32>,
    /// Those of them that are new.
    pub adding: Vec<i32>,
    /// Those that drop it once the new ones have caught up.
    pub removing: Vec<i32>,
}

/// Which replica [`Admin::elect_leaders`] makes the leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Election {
    /// The partition's first, if that is in sync.
    Preferred,
    /// Any that runs, for a partition without a leader. **Records that it lacks are lost.**
    Unclean,
}

impl Election {
    fn to_wire(self) -> i8 {
        match self {
            Self::Preferred => 0,
            Self::Unclean => 1,
        }
    }

    fn is_over(self, partition: &PartitionDescription) -> bool {
        match self {
            Self::Preferred => partition.leader.as_ref() == partition.replicas.first(),
            Self::Unclean => partition.leader.is_some(),
        }
    }
}

impl Admin {
    /// Begins to move each partition to the given brokers, of which the first is its preferred
    /// leader. It takes the place of a move under way, and may change the number of replicas.
    /// [`list_reassignments`](Self::list_reassignments) has the partition until it has arrived.
    ///
    /// # Errors
    ///
    /// For each partition: the broker's refusal with its own explanation, such as
    /// [`ErrorCode::INVALID_REPLICA_ASSIGNMENT`].
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, each partition may or may not move.
    pub async fn reassign_partitions(
        &self,
        moves: impl IntoIterator<Item = (TopicPartition, impl Into<Vec<i32>>)>,
    ) -> Outcomes<TopicPartition> {
        let targets: &BTreeMap<_, Vec<i32>> =
            &moves.into_iter().map(|(partition, brokers)| (partition, brokers.into())).collect();
        let ask = |peer, partitions| reassign(peer, partitions, |it| Some(targets[it].clone()));
        let items = aim(targets.keys(), at_controller);
        let outcomes = self.dispatch(Access::Change, "reassigning", items, ask).await;
        // Until the move ends, the replicas that it removes are listed after the others.
        self.await_partitions(&outcomes, |name, it| it.replicas.starts_with(&targets[name])).await;
        outcomes
    }

    /// Stops moving partitions, and returns them to the brokers that they had. If an answer is lost
    /// and the retry finds no move, the error says that the outcome is unknown: it may have ended.
    ///
    /// # Errors
    ///
    /// For each partition: [`ErrorCode::NO_REASSIGNMENT_IN_PROGRESS`], or another refusal.
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, each move may or may not go on.
    pub async fn cancel_reassignments(
        &self,
        partitions: impl IntoIterator<Item = TopicPartition>,
    ) -> Outcomes<TopicPartition> {
        let ask = |peer, partitions| reassign(peer, partitions, |_| None);
        let items = aim(partitions, at_controller);
        self.dispatch(Access::Change, "cancelling the reassignment of", items, ask).await
    }

    /// All partitions that are moving to other brokers.
    ///
    /// # Errors
    ///
    /// Only those of [any call](Admin).
    ///
    /// # Cancellation
    ///
    /// Dropping the future has no effect.
    pub async fn list_reassignments(&self) -> Result<BTreeMap<TopicPartition, Reassignment>> {
        let target = Ok(Target::Controller);
        self.dispatch_one(Access::Read, "listing", "reassignments".to_owned(), target, list).await
    }

    /// Elects a leader for each partition, and gives every broker a moment to show it. A partition
    /// that needs no such election is a success.
    ///
    /// # Errors
    ///
    /// For each partition: [`ErrorCode::PREFERRED_LEADER_NOT_AVAILABLE`] or
    /// [`ErrorCode::ELIGIBLE_LEADERS_NOT_AVAILABLE`] if there is no replica to elect now, or
    /// another refusal.
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, each partition may or may not get a new leader.
    pub async fn elect_leaders(
        &self,
        election: Election,
        partitions: impl IntoIterator<Item = TopicPartition>,
    ) -> Outcomes<TopicPartition> {
        let ask = |peer, partitions| elect(peer, partitions, election);
        let items = aim(partitions, at_controller);
        let outcomes = self.dispatch(Access::Change, "electing the leader of", items, ask).await;
        self.await_partitions(&outcomes, |_, partition| election.is_over(partition)).await;
        outcomes
    }

    /// Waits until every broker `shows` the change to each partition that it can describe.
    async fn await_partitions(
        &self,
        changed: &Outcomes<TopicPartition>,
        shows: impl Fn(&TopicPartition, &PartitionDescription) -> bool + Sync,
    ) {
        let topics = BTreeMap::from_iter(by_topic(changed.successes().map(|(it, ())| (it, it))));
        let shows = |metadata: &Metadata, topic: &str| {
            (topics[topic].iter())
                .all(|name| metadata.partition(name).ok().is_none_or(|it| shows(name, it)))
        };
        self.await_metadata(super::owned(topics.keys()), shows).await;
    }
}

fn at_controller(partition: &TopicPartition) -> Result<Target> {
    Target::Controller.for_topic(partition.topic())
}

/// A `target` of `None` cancels.
async fn reassign(
    peer: Peer,
    partitions: Vec<TopicPartition>,
    target: impl Fn(&TopicPartition) -> Option<Vec<i32>>,
) -> Result<Answers<TopicPartition>> {
    let wanted = partitions.iter().map(|it| {
        (it, ReassignablePartition { partition_index: it.partition(), replicas: target(it) })
    });
    let topics = by_topic(wanted)
        .map(|(name, partitions)| ReassignableTopic { name: name.into(), partitions })
        .collect();
    let request = AlterPartitionReassignmentsRequest { timeout_ms: peer.wait_ms(), topics };
    let response = peer.change(&request).await?;
    response.error_code.check_with(response.error_message.as_deref())?;
    let mut answers = Answers::new();
    for topic in response.responses {
        for it in topic.partitions {
            let outcome = controller_verdict(it.error_code, it.error_message);
            answers.insert(TopicPartition::new(&topic.name, it.partition_index), outcome);
        }
    }
    Ok(answers)
}

async fn list(peer: Peer) -> Result<BTreeMap<TopicPartition, Reassignment>> {
    let request = ListPartitionReassignmentsRequest { timeout_ms: peer.wait_ms(), topics: None };
    let response = peer.read(&request).await?;
    response.error_code.check_with(response.error_message.as_deref())?;
    let mut moves = BTreeMap::new();
    for topic in response.topics {
        for it in topic.partitions {
            let (adding, removing) = (it.adding_replicas, it.removing_replicas);
            let reassignment = Reassignment { replicas: it.replicas, adding, removing };
            moves.insert(TopicPartition::new(&topic.name, it.partition_index), reassignment);
        }
    }
    Ok(moves)
}

async fn elect(
    peer: Peer,
    partitions: Vec<TopicPartition>,
    election: Election,
) -> Result<Answers<TopicPartition>> {
    let topics = by_topic(partitions.iter().map(|it| (it, it.partition())))
        .map(|(topic, partitions)| ElectLeadersTopic { topic: topic.into(), partitions });
    let request = ElectLeadersRequest {
        election_type: election.to_wire(),
        topic_partitions: Some(topics.collect()),
        timeout_ms: peer.wait_ms(),
    };
    let response = peer.change(&request).await?;
    response.error_code.check()?;
    let mut answers = Answers::new();
    for topic in response.replica_election_results {
        for it in topic.partition_result {
            let outcome = match it.error_code {
                ErrorCode::ELECTION_NOT_NEEDED => Ok(()),
                code => controller_verdict(code, it.error_message),
            };
            answers.insert(TopicPartition::new(&topic.topic, it.partition_id), outcome);
        }
    }
    Ok(answers)
}
