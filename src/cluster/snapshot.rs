//! What is known of the cluster at one moment, and how a broker's answer changes it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::engine::{Survey, Waiting};
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::health::{Reason, Status, Work};
use crate::net::Destination;
use crate::types::{BrokerAddress, NodeId, TopicId, TopicPartition};
use crate::wire::messages::{
    LeaderIdAndEpoch, MetadataResponse, MetadataResponseTopic, NodeEndpoint,
};

/// For how long answers that look older than what is known are put down to a lagging broker.
const GRACE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Broker {
    pub(crate) id: NodeId,
    pub(crate) address: BrokerAddress,
}

impl Broker {
    /// `None` if the fields say that there is no such broker.
    pub(crate) fn from_wire(id: NodeId, host: &str, port: i32) -> Option<Self> {
        let address = BrokerAddress::new(host, port.try_into().ok()?);
        (id >= 0 && !host.is_empty()).then_some(Self { id, address })
    }
}

/// Where a partition's requests go, and what they must name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Leader {
    pub(crate) node: NodeId,
    /// -1 if the cluster has no epochs that can be trusted.
    pub(crate) epoch: i32,
    pub(crate) topic_id: TopicId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Partition {
    leader: NodeId,
    leader_epoch: i32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Topic {
    pub(crate) id: TopicId,
    pub(crate) is_internal: bool,
    partitions: Vec<Partition>,
    /// The id that it had before it was last recreated.
    former_id: TopicId,
    /// Since when answers have looked older than this.
    doubted_since: Option<Instant>,
}

impl Topic {
    pub(crate) fn partition_count(&self) -> usize {
        self.partitions.len()
    }

    /// `None` for a topic that does not exist, or does not list its partitions from zero up.
    fn from_wire(topic: &MetadataResponseTopic, trust_epochs: bool) -> Option<Self> {
        let mut partitions: Vec<_> = topic.partitions.iter().collect();
        partitions.sort_unstable_by_key(|it| it.partition_index);
        let is_complete = (0..).zip(&partitions).all(|(index, it)| it.partition_index == index);
        let epoch = |epoch| if trust_epochs { epoch } else { -1 };
        (topic.error_code == ErrorCode::NONE && !partitions.is_empty() && is_complete).then(|| {
            Self {
                id: topic.topic_id,
                is_internal: topic.is_internal,
                partitions: (partitions.iter())
                    .map(|it| Partition {
                        leader: it.leader_id,
                        leader_epoch: epoch(it.leader_epoch),
                    })
                    .collect(),
                former_id: TopicId::UNKNOWN,
                doubted_since: None,
            }
        })
    }

    /// What to believe after `answer`: whichever is newer, until an older answer has persisted.
    fn merge(&self, answer: Option<Self>, now: Instant) -> Option<Self> {
        let doubted_since = Some(self.doubted_since.unwrap_or(now));
        if self.doubted_since.is_some_and(|since| now >= since + GRACE) {
            return answer;
        }
        let mut answer = match answer {
            Some(answer) if !answer.id.is_known() || answer.id != self.former_id => answer,
            _ => return Some(Self { doubted_since, ..self.clone() }),
        };
        if answer.id.conflicts_with(self.id) {
            return Some(Self { former_id: self.id, ..answer });
        }
        answer.former_id = self.former_id;
        answer.id = if answer.id.is_known() { answer.id } else { self.id };
        for (index, known) in self.partitions.iter().enumerate() {
            match answer.partitions.get_mut(index) {
                Some(told) if (0..known.leader_epoch).contains(&told.leader_epoch) => {
                    *told = *known
                }
                Some(_) => continue,
                None => answer.partitions.push(*known),
            }
            answer.doubted_since = doubted_since;
        }
        Some(answer)
    }
}

/// A broker's word, in an error, on who leads a partition now (KIP-951).
#[derive(Debug)]
pub(crate) struct LeaderHint {
    partition: TopicPartition,
    leader: Partition,
    endpoint: Option<Broker>,
}

impl LeaderHint {
    pub(crate) fn new(
        partition: TopicPartition,
        leader: &LeaderIdAndEpoch,
        endpoints: &[NodeEndpoint],
    ) -> Option<Self> {
        let endpoint = endpoints.iter().find(|it| it.node_id == leader.leader_id);
        (leader.leader_id >= 0 && leader.leader_epoch >= 0).then(|| Self {
            partition,
            leader: Partition { leader: leader.leader_id, leader_epoch: leader.leader_epoch },
            endpoint: endpoint.and_then(|it| Broker::from_wire(it.node_id, &it.host, it.port)),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Absence {
    code: ErrorCode,
    /// Not so for a denial, unless it was only that of the topic's creation.
    does_not_exist: bool,
}

/// Holds only the topics that some handle has an interest in.
#[derive(Clone, Debug, Default)]
pub(crate) struct Snapshot {
    /// The last round that asked for all topics, or that failed.
    pub(crate) round: u64,
    /// The last of them that succeeded, and so how fresh the rest is.
    pub(crate) answered_round: u64,
    /// When the last round began that succeeded, and so how fresh the brokers are.
    pub(super) asked_at: Option<Instant>,
    /// Why the last refresh failed, if it did.
    pub(crate) failure: Option<Error>,
    /// When the first of the refreshes that have failed in a row began, and when the last ended.
    pub(super) failing: Option<(Instant, Instant)>,
    /// Whether the broker that last answered takes pushed metrics (KIP-714).
    pub(super) takes_metrics: bool,
    /// Whether `topics` has every topic of the cluster.
    pub(crate) is_complete: bool,
    pub(crate) controller: Option<NodeId>,
    pub(crate) brokers: BTreeMap<NodeId, Broker>,
    pub(crate) topics: HashMap<Arc<str>, Arc<Topic>>,
    /// What the broker said of topics that were asked for and are not in `topics`.
    pub(super) absent: HashMap<Arc<str>, Absence>,
    pub(crate) cluster_id: Option<String>,
}

impl Snapshot {
    /// The topic, or why it is not known.
    pub(crate) fn topic(&self, name: &str) -> Result<&Topic> {
        if let Some(topic) = self.topics.get(name) {
            return Ok(topic);
        }
        let error = match (&self.failure, self.absent.get(name)) {
            (Some(failure), _) => failure.clone(),
            (None, Some(absence)) => Error::broker(absence.code, None),
            (None, None) => Error::new(ErrorKind::MetadataPending, "no broker has answered yet"),
        };
        Err(error.context(format_args!("no metadata for topic {name}")))
    }

    /// Lists a topic that a handle needs, unless it is known.
    pub(crate) fn survey_topic(&self, name: &Arc<str>, survey: &mut Survey<'_>) {
        if let Err(error) = self.topic(name) {
            let is_missing = self.partition_count(name) == Some(0);
            let waiting = Waiting::new(Work::Topic(name.clone()), None);
            survey
                .note(waiting.at_least(Status::Degraded, is_missing), || Reason::of_lookup(&error));
        }
    }

    /// How many partitions the topic has: zero if a broker said that it does not exist, and `None`
    /// if none has been asked or would tell.
    pub(crate) fn partition_count(&self, name: &str) -> Option<usize> {
        if let Some(topic) = self.topics.get(name) {
            return Some(topic.partition_count());
        }
        self.absent.get(name).filter(|absence| absence.does_not_exist).map(|_| 0)
    }

    /// The partition's leader, or why it has none.
    pub(crate) fn leader(&self, partition: &TopicPartition) -> Result<Leader> {
        let topic = self.topic(partition.topic())?;
        let index = usize::try_from(partition.partition()).ok();
        let Some(known) = index.and_then(|index| topic.partitions.get(index)) else {
            let explanation = format!("the topic has {} partitions", topic.partition_count());
            return Err(Error::broker(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, Some(&explanation))
                .context(partition));
        };
        if !self.brokers.contains_key(&known.leader) {
            let leaderless = || Error::broker(ErrorCode::LEADER_NOT_AVAILABLE, None);
            return Err(self
                .failure
                .clone()
                .unwrap_or_else(leaderless)
                .context(format_args!("{partition} has no leader")));
        }
        Ok(Leader { node: known.leader, epoch: known.leader_epoch, topic_id: topic.id })
    }

    pub(crate) fn broker(&self, node: NodeId) -> Result<&Broker> {
        let gone =
            || Error::new(ErrorKind::Network, format!("broker {node} is not in the cluster"));
        self.brokers.get(&node).ok_or_else(gone)
    }

    pub(super) fn has_broker_at(&self, address: &BrokerAddress) -> bool {
        self.id_at(address).is_some()
    }

    pub(super) fn id_at(&self, address: &BrokerAddress) -> Option<NodeId> {
        self.brokers.values().find(|broker| broker.address == *address).map(|broker| broker.id)
    }

    pub(crate) fn destination(&self, node: NodeId) -> Result<Destination> {
        self.broker(node).map(|broker| self.destination_of(broker))
    }

    /// For a broker of this cluster that may be newer than the snapshot.
    pub(crate) fn destination_of(&self, broker: &Broker) -> Destination {
        let (address, cluster_id) = (broker.address.clone(), self.cluster_id.clone());
        Destination { address, node: Some(broker.id), cluster_id }
    }

    /// Whether the broker that was dialled is at another address now, or in another cluster. Before
    /// Kafka 4.4, whoever has taken over its address does not say so.
    pub(crate) fn has_moved(&self, dialled: &Destination) -> bool {
        let broker = dialled.node.and_then(|node| self.brokers.get(&node));
        self.cluster_id != dialled.cluster_id
            || broker.is_some_and(|broker| broker.address != dialled.address)
    }

    /// Whether this is of another cluster than `earlier`.
    pub(crate) fn has_left_cluster_of(&self, earlier: &Self) -> bool {
        earlier.cluster_id.is_some() && earlier.cluster_id != self.cluster_id
    }

    pub(super) fn forget(&mut self, topic: &str) {
        self.topics.remove(topic);
        self.absent.remove(topic);
    }

    /// For a snapshot that no longer has to be complete.
    pub(super) fn keep_only(&mut self, is_wanted: impl Fn(&str) -> bool) {
        self.is_complete = false;
        self.topics.retain(|topic, _| is_wanted(topic));
        self.absent.retain(|topic, _| is_wanted(topic));
    }

    /// Takes over what `part`, which was asked for fewer topics, says of them.
    pub(super) fn merge(&mut self, part: Self) {
        part.topics.keys().chain(part.absent.keys()).for_each(|topic| self.forget(topic));
        self.topics.extend(part.topics);
        self.absent.extend(part.absent);
    }

    /// Whether `part` has news of any of its topics.
    pub(super) fn differs_from_part(&self, part: &Self) -> bool {
        part.topics.iter().any(|(name, topic)| self.topics.get(name) != Some(topic))
            || part.absent.iter().any(|(name, absence)| self.absent.get(name) != Some(absence))
    }

    /// Whether some answer looked stale, so that another should be sought.
    pub(super) fn has_doubts(&self) -> bool {
        self.topics.values().any(|topic| topic.doubted_since.is_some())
    }

    pub(super) fn same_facts(&self, other: &Self) -> bool {
        (&self.brokers, &self.topics, &self.absent)
            == (&other.brokers, &other.topics, &other.absent)
    }

    /// This snapshot brought up to date by `response`. `asked` names topics that count as
    /// missing if the response leaves them out.
    pub(super) fn updated(
        &self,
        response: &MetadataResponse,
        asked: &[Arc<str>],
        trust_epochs: bool,
        now: Instant,
    ) -> Self {
        let brokers = response
            .brokers
            .iter()
            .filter_map(|it| Broker::from_wire(it.node_id, &it.host, it.port));
        let mut next = Self {
            controller: Some(response.controller_id).filter(|id| *id >= 0),
            brokers: brokers.map(|broker| (broker.id, broker)).collect(),
            cluster_id: response.cluster_id.clone().or_else(|| self.cluster_id.clone()),
            ..Self::default()
        };
        let is_same_cluster = self.cluster_id.is_none() || self.cluster_id == next.cluster_id;
        let mut answers: HashMap<&str, _> = asked.iter().map(|name| (&**name, None)).collect();
        answers
            .extend(response.topics.iter().filter_map(|it| Some((it.name.as_deref()?, Some(it)))));
        // A second entry for such a topic is the answer to creating it.
        let unknown = response
            .topics
            .iter()
            .filter(|it| it.error_code == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
        let unknown: HashSet<_> = unknown.filter_map(|it| it.name.as_deref()).collect();
        for (name, answer) in answers {
            let does_not_exist = unknown.contains(name);
            let code = answer.map(|it| it.error_code).filter(|code| *code != ErrorCode::NONE);
            let code = code.unwrap_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
            let told = answer.and_then(|it| Topic::from_wire(it, trust_epochs));
            let known = self.topics.get_key_value(name);
            let believed = match known {
                Some((_, known)) if is_same_cluster && code.is_retriable() => {
                    known.merge(told, now)
                }
                _ => told,
            };
            let name = known.map_or_else(|| name.into(), |(name, _)| name.clone());
            match believed {
                Some(topic) => drop(next.topics.insert(name, Arc::new(topic))),
                None => drop(next.absent.insert(name, Absence { code, does_not_exist })),
            }
        }
        next
    }

    /// Returns whether the hint was newer than what was known, and usable.
    pub(super) fn apply_hint(&mut self, hint: &LeaderHint) -> bool {
        let index = hint.partition.partition() as usize;
        let is_reachable =
            hint.endpoint.is_some() || self.brokers.contains_key(&hint.leader.leader);
        let is_news = |topic: &&mut Arc<Topic>| {
            topic
                .partitions
                .get(index)
                .is_some_and(|known| known.leader_epoch < hint.leader.leader_epoch)
        };
        let Some(topic) =
            self.topics.get_mut(hint.partition.topic()).filter(is_news).filter(|_| is_reachable)
        else {
            return false;
        };
        Arc::make_mut(topic).partitions[index] = hint.leader;
        self.brokers.extend(hint.endpoint.clone().map(|broker| (broker.id, broker)));
        true
    }
}

#[cfg(test)]
impl Snapshot {
    /// A cluster of brokers 1 to 3 with one topic `t`, whose partitions have these leaders and
    /// epochs.
    pub(crate) fn example(topic_id: u128, leaders: &[(NodeId, i32)]) -> Self {
        Self::default().updated(&tests::response(topic_id, leaders), &[], true, Instant::now())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::messages::{MetadataResponseBroker, MetadataResponsePartition};

    pub(super) fn response(topic_id: u128, leaders: &[(NodeId, i32)]) -> MetadataResponse {
        let broker = |node_id| MetadataResponseBroker {
            node_id,
            host: "b".into(),
            port: node_id,
            rack: None,
        };
        let partitions = (0..).zip(leaders).map(|(partition_index, &(leader_id, leader_epoch))| {
            MetadataResponsePartition {
                partition_index,
                leader_id,
                leader_epoch,
                ..Default::default()
            }
        });
        let topic = MetadataResponseTopic {
            name: Some("t".into()),
            topic_id: TopicId(topic_id),
            partitions: partitions.collect(),
            ..Default::default()
        };
        MetadataResponse {
            brokers: (1..=3).map(broker).collect(),
            topics: vec![topic],
            ..Default::default()
        }
    }

    fn leaders(snapshot: &Snapshot) -> Vec<NodeId> {
        snapshot
            .topics
            .get("t")
            .map_or(vec![], |topic| topic.partitions.iter().map(|it| it.leader).collect())
    }

    fn told(
        snapshot: &Snapshot,
        topic_id: u128,
        leaders: &[(NodeId, i32)],
        now: Instant,
    ) -> Snapshot {
        snapshot.updated(&response(topic_id, leaders), &["t".into()], true, now)
    }

    #[test]
    fn a_lower_epoch_is_ignored_but_an_equal_or_absent_one_is_not() {
        let known = Snapshot::example(1, &[(1, 5), (1, 5), (1, 5)]);
        let next = told(&known, 1, &[(2, 4), (2, 5), (2, -1)], Instant::now());
        assert_eq!((leaders(&next), next.has_doubts()), (vec![1, 2, 2], true));
    }

    #[test]
    fn older_answers_win_once_they_persist() {
        let (known, start) = (Snapshot::example(1, &[(1, 5), (1, 5)]), Instant::now());
        for older in [&[(2, 4), (2, 4)][..], &[(1, 5)], &[]] {
            let doubted = told(&known, 1, older, start);
            assert_eq!(leaders(&told(&doubted, 1, older, start + GRACE / 2)), [1, 1]);
            let settled = told(&doubted, 1, older, start + GRACE);
            assert_eq!(leaders(&settled), older.iter().map(|it| it.0).collect::<Vec<_>>());
            assert!(!settled.has_doubts());
        }
    }

    #[test]
    fn a_recreated_topic_is_accepted_at_once_and_does_not_flip_back() {
        let now = Instant::now();
        let recreated = told(&Snapshot::example(1, &[(1, 5), (1, 5)]), 2, &[(3, 0)], now);
        assert_eq!(leaders(&recreated), [3]);
        assert_eq!(leaders(&told(&recreated, 1, &[(1, 5), (1, 5)], now)), [3]);
    }

    #[test]
    fn a_hint_needs_a_higher_epoch_and_an_address() {
        let mut snapshot = Snapshot::example(1, &[(1, 5)]);
        let mut hint = |leader_id, leader_epoch, endpoints: &[NodeEndpoint]| {
            let leader = LeaderIdAndEpoch { leader_id, leader_epoch };
            snapshot.apply_hint(
                &LeaderHint::new(TopicPartition::new("t", 0), &leader, endpoints).unwrap(),
            )
        };
        assert!(!hint(2, 5, &[]));
        assert!(!hint(9, 6, &[]));
        assert!(hint(
            9,
            6,
            &[NodeEndpoint { node_id: 9, host: "new".into(), port: 1, rack: None }]
        ));
        assert_eq!(snapshot.leader(&TopicPartition::new("t", 0)).unwrap().node, 9);
    }
}
