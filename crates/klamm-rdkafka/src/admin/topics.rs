//! Topics and partitions to create.

use klamm::Admin;

use super::{TopicResult, named};
use crate::error::{KafkaError, KafkaResult};

/// For each partition, the brokers that keep it. The first leads it.
pub type PartitionAssignment<'a> = &'a [&'a [i32]];

/// Where a new topic's replicas go.
#[derive(Debug)]
pub enum TopicReplication<'a> {
    /// This many for each partition, or with -1, the broker's default.
    Fixed(i32),
    /// Exactly there.
    Variable(PartitionAssignment<'a>),
}

/// A topic to create.
#[derive(Debug)]
pub struct NewTopic<'a> {
    /// Its name.
    pub name: &'a str,
    /// How many partitions it has, or -1 for the broker's default.
    pub num_partitions: i32,
    /// Where its replicas go.
    pub replication: TopicReplication<'a>,
    /// Its configuration.
    pub config: Vec<(&'a str, &'a str)>,
}

impl<'a> NewTopic<'a> {
    /// One with the broker's configuration.
    pub fn new(name: &'a str, num_partitions: i32, replication: TopicReplication<'a>) -> Self {
        Self { name, num_partitions, replication, config: Vec::new() }
    }

    /// Adds to its configuration.
    pub fn set(mut self, key: &'a str, value: &'a str) -> Self {
        self.config.push((key, value));
        self
    }

    pub(super) fn to_klamm(&self) -> KafkaResult<klamm::NewTopic> {
        let Self { name, num_partitions, .. } = *self;
        let topic =
            self.config.iter().fold(klamm::NewTopic::new(name), |topic, it| topic.set(it.0, it.1));
        match self.replication {
            TopicReplication::Fixed(factor) => {
                let too_many = |_| {
                    KafkaError::AdminOpCreation(format!(
                        "the replication factor {factor} is out of range"
                    ))
                };
                Ok(topic
                    .partitions(num_partitions)
                    .replication_factor(factor.try_into().map_err(too_many)?))
            }
            TopicReplication::Variable(replicas)
                if Ok(replicas.len()) == num_partitions.try_into() =>
            {
                Ok(topic.replicas(replicas.iter().copied()))
            }
            // Programs compare this text.
            TopicReplication::Variable(replicas) => Err(KafkaError::AdminOpCreation(format!(
                "replication configuration for topic '{name}' assigns {} partition(s), which does not \
                 match the specified number of partitions ({num_partitions})",
                replicas.len()
            ))),
        }
    }
}

/// Partitions to add to a topic.
pub struct NewPartitions<'a> {
    /// The topic.
    pub topic_name: &'a str,
    /// How many it has afterwards.
    pub new_partition_count: usize,
    /// Where the added ones go, unless the broker chooses.
    pub assignment: Option<PartitionAssignment<'a>>,
}

impl<'a> NewPartitions<'a> {
    /// The broker chooses where they go.
    pub fn new(topic_name: &'a str, new_partition_count: usize) -> Self {
        Self { topic_name, new_partition_count, assignment: None }
    }

    /// Says where they go.
    pub fn assign(self, assignment: PartitionAssignment<'a>) -> Self {
        Self { assignment: Some(assignment), ..self }
    }
}

/// [`NewPartitions`] that can outlive the call.
pub(super) struct Growth {
    topic: String,
    total: i32,
    replicas: Option<Vec<Vec<i32>>>,
}

impl Growth {
    pub(super) fn new(given: &NewPartitions<'_>) -> KafkaResult<Self> {
        let NewPartitions { topic_name, new_partition_count, assignment } = *given;
        if let Some(count) = assignment.map(<[_]>::len).filter(|it| *it > new_partition_count) {
            // Programs compare this text.
            return Err(KafkaError::AdminOpCreation(format!(
                "partition assignment for topic '{topic_name}' assigns {count} partition(s), which is \
                 more than the requested total number of partitions ({new_partition_count})"
            )));
        }
        let too_many = |_| {
            KafkaError::AdminOpCreation(format!("{new_partition_count} partitions are too many"))
        };
        let replicas = assignment.map(|all| all.iter().map(|it| it.to_vec()).collect());
        Ok(Self {
            topic: topic_name.into(),
            total: new_partition_count.try_into().map_err(too_many)?,
            replicas,
        })
    }

    pub(super) async fn apply(self, admin: Admin, validate_only: bool) -> KafkaResult<TopicResult> {
        let Self { topic, total, replicas } = self;
        let outcome = match replicas {
            _ if validate_only => admin.validate_growth(&topic, total, replicas).await,
            Some(replicas) => admin.grow_topic_onto(&topic, total, replicas).await,
            None => admin.grow_topics([(topic.clone(), total)]).await.into_result().map(drop),
        };
        named(topic, &outcome)
    }
}
