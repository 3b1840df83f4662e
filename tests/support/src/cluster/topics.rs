//! Making and changing topics. Each change returns once every live broker shows it.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, BrokerId, CreatePartitionsRequest, CreateTopicsRequest,
    DeleteTopicsRequest, ElectLeadersRequest, IncrementalAlterConfigsRequest,
};

use super::rpc::{Attempt, BROKER_TIMEOUT_MS, Scope, check, check_change, text, topic_name};
use super::{Kafka, RealKafka, Vendor};
use crate::unique;
use crate::wait::retry;

const BROKER_DEFAULT: i16 = -1;
const TOPIC_RESOURCE: i8 = 2;

#[derive(Clone, Copy)]
enum Election {
    Preferred = 0,
    Unclean = 1,
}

/// A topic to be made: by default with a unique name, one partition and a replica on each broker.
#[derive(Debug)]
#[must_use]
pub struct NewTopic<'a> {
    kafka: &'a Kafka,
    topic: CreatableTopic,
}

impl NewTopic<'_> {
    pub fn name(mut self, name: &str) -> Self {
        self.topic.name = topic_name(name);
        self
    }

    pub fn partitions(mut self, count: i32) -> Self {
        self.topic.num_partitions = count;
        self
    }

    pub fn replication_factor(mut self, copies: i16) -> Self {
        self.topic.replication_factor = copies;
        self
    }

    /// The brokers of each partition, leader first: `&[&[1, 2, 3], &[2, 3, 1]]`.
    pub fn replicas(mut self, partitions: &[&[i32]]) -> Self {
        let assignments = (0..).zip(partitions).map(|(index, brokers)| {
            CreatableReplicaAssignment::default()
                .with_partition_index(index)
                .with_broker_ids(broker_ids(brokers))
        });
        self.topic.assignments = assignments.collect();
        self.partitions(BROKER_DEFAULT.into())
    }

    pub fn config(mut self, name: &str, value: &str) -> Self {
        let config = CreatableTopicConfig::default().with_name(text(name));
        self.topic.configs.push(config.with_value(Some(text(value))));
        self
    }

    /// Returns the name, once every partition's leader serves it.
    pub async fn create(self) -> String {
        let Self { kafka, mut topic } = self;
        let name = topic.name.to_string();
        let count = usize::try_from(topic.num_partitions).unwrap_or(topic.assignments.len());
        let placement = topic.assignments.clone();
        if kafka.vendor() == Some(Vendor::Nisshi) {
            // Its one broker leads everything.
            topic.assignments.clear();
            topic.num_partitions = count as i32;
        }
        let request = CreateTopicsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(BROKER_TIMEOUT_MS);
        retry("a topic's creation", || async {
            let result = &kafka.call_controller(5, &request).await?.topics[0];
            check_change(
                result.error_code,
                ResponseError::TopicAlreadyExists,
                &result.error_message,
            )?;
            // With ZooKeeper, a topic exists for a while after it has left the metadata.
            match result.error_code {
                0 => Ok(()),
                _ => kafka.view(Scope::Topic(&name)).await?.partition(0).map(drop),
            }
        })
        .await;
        kafka.created_topics.lock().unwrap().insert(name.clone());
        kafka.partitions_served(&name, count).await;
        if kafka.vendor() == Some(Vendor::Kfake) {
            for wanted in placement {
                kafka.move_leader(&name, wanted.partition_index, *wanted.broker_ids[0]).await;
            }
        }
        name
    }
}

impl Kafka {
    /// Makes a topic and returns its unique name.
    pub async fn topic(&self, partitions: i32) -> String {
        self.new_topic().partitions(partitions).create().await
    }

    pub fn new_topic(&self) -> NewTopic<'_> {
        let topic = CreatableTopic::default()
            .with_name(topic_name(&unique("topic")))
            .with_num_partitions(1)
            .with_replication_factor(BROKER_DEFAULT);
        NewTopic { kafka: self, topic }
    }

    /// Zero if the topic does not exist.
    pub async fn partition_count(&self, topic: &str) -> usize {
        retry("metadata", || self.view(Scope::Topic(topic))).await.partitions().count()
    }

    /// Adds partitions until the topic has `total`.
    pub async fn grow_topic(&self, topic: &str, total: i32) {
        if let Some(cluster) = self.embedded() {
            return cluster.grow_topic(topic, total).expect("more partitions");
        }
        let growth = CreatePartitionsTopic::default()
            .with_name(topic_name(topic))
            .with_count(total)
            .with_assignments(None);
        let request = CreatePartitionsRequest::default()
            .with_topics(vec![growth])
            .with_timeout_ms(BROKER_TIMEOUT_MS);
        retry("more partitions", || async {
            let result = &self.call_controller(1, &request).await?.results[0];
            check_change(result.error_code, ResponseError::InvalidPartitions, &result.error_message)
        })
        .await;
        self.partitions_served(topic, total as usize).await;
    }

    pub async fn delete_topic(&self, topic: &str) {
        let topics = [topic.to_owned()];
        retry("a topic's deletion", || self.request_deletion(&topics)).await;
        self.agreed("a topic to vanish", Scope::Topic(topic), |view| {
            view.partitions().count() == 0
        })
        .await;
    }

    /// Returns once the controller has the change; brokers apply it a moment later.
    pub async fn set_topic_config(&self, topic: &str, name: &str, value: &str) {
        if let Some(cluster) = self.embedded() {
            return cluster.set_topic_config(topic, name, value).expect("a new configuration");
        }
        let config = AlterableConfig::default().with_name(text(name)).with_value(Some(text(value)));
        let resource = AlterConfigsResource::default()
            .with_resource_type(TOPIC_RESOURCE)
            .with_resource_name(text(topic))
            .with_configs(vec![config]);
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        retry("a topic's new configuration", || async {
            check(self.call_controller(1, &request).await?.responses[0].error_code)
        })
        .await;
    }

    /// The broker that leads a partition. Waits while there is none.
    pub async fn leader(&self, topic: &str, partition: i32) -> i32 {
        retry("a leader", || async {
            let view = self.view(Scope::Topic(topic)).await?;
            let leader = *view.partition(partition)?.leader_id;
            view.address(leader).map(|_| leader)
        })
        .await
    }

    /// A partition's replicas, the preferred leader first.
    pub async fn replicas(&self, topic: &str, partition: i32) -> Vec<i32> {
        retry("a partition's replicas", || async {
            Ok(plain_ids(
                &self.view(Scope::Topic(topic)).await?.partition(partition)?.replica_nodes,
            ))
        })
        .await
    }

    pub async fn in_sync_replicas(&self, topic: &str, partition: i32) -> Vec<i32> {
        retry("a partition's replicas", || async {
            Ok(plain_ids(&self.view(Scope::Topic(topic)).await?.partition(partition)?.isr_nodes))
        })
        .await
    }

    /// Makes `broker` the leader. If it holds no replica, it takes the place of the first.
    pub async fn move_leader(&self, topic: &str, partition: i32, broker: i32) {
        if let Some(cluster) = self.embedded() {
            return cluster.move_leader(topic, partition, broker).expect("a new leader");
        }
        if self.vendor() == Some(Vendor::Kfake) {
            // See tests/brokers/kfake/main.go. The other replicas are the brokers that follow the leader.
            self.start_reassignment(topic, partition, &[broker]).await;
        } else {
            let mut replicas = self.replicas(topic, partition).await;
            match replicas.iter().position(|&replica| replica == broker) {
                Some(index) => replicas.swap(0, index),
                None => replicas[0] = broker,
            }
            self.set_replicas(topic, partition, &replicas).await;
            self.elect(topic, partition, Election::Preferred).await;
        }
        self.agreed("a new leader", Scope::Topic(topic), |view| {
            view.partition(partition).is_ok_and(|state| state.leader_id == broker)
        })
        .await;
        // A new leader hides the newest records until its followers have fetched from it, and for
        // that long refuses to name the end.
        self.end_offsets(topic).await;
    }

    async fn set_replicas(&self, topic: &str, partition: i32, replicas: &[i32]) {
        self.start_reassignment(topic, partition, replicas).await;
        let replicas = broker_ids(replicas);
        self.agreed("a reassignment to end", Scope::Topic(topic), |view| {
            view.partition(partition).is_ok_and(|state| state.replica_nodes == replicas)
        })
        .await;
    }

    async fn start_reassignment(&self, topic: &str, partition: i32, replicas: &[i32]) {
        let target = ReassignablePartition::default()
            .with_partition_index(partition)
            .with_replicas(Some(broker_ids(replicas)));
        let target =
            ReassignableTopic::default().with_name(topic_name(topic)).with_partitions(vec![target]);
        let request = AlterPartitionReassignmentsRequest::default().with_topics(vec![target]);
        retry("a reassignment to start", || async {
            let reply = self.call_controller(0, &request).await?;
            check(reply.error_code)?;
            check(reply.responses[0].partitions[0].error_code)
        })
        .await;
    }

    async fn elect(&self, topic: &str, partition: i32, election: Election) {
        let target = TopicPartitions::default()
            .with_topic(topic_name(topic))
            .with_partitions(vec![partition]);
        let request = ElectLeadersRequest::default()
            .with_election_type(election as i8)
            .with_topic_partitions(Some(vec![target]));
        retry("an election", || async {
            let reply = self.call_controller(2, &request).await?;
            check(reply.error_code)?;
            let result = &reply.replica_election_results[0].partition_result[0];
            check_change(result.error_code, ResponseError::ElectionNotNeeded, &result.error_message)
        })
        .await;
    }

    pub(super) async fn request_deletion(&self, topics: &[String]) -> Attempt<()> {
        let request = DeleteTopicsRequest::default()
            .with_topic_names(topics.iter().map(|topic| topic_name(topic)).collect())
            .with_timeout_ms(BROKER_TIMEOUT_MS);
        let results = self.call_controller(4, &request).await?.responses;
        results.iter().try_for_each(|result| {
            check_change(
                result.error_code,
                ResponseError::UnknownTopicOrPartition,
                &result.error_message,
            )
        })
    }

    async fn partitions_served(&self, topic: &str, count: usize) {
        self.agreed("a leader for each partition", Scope::Topic(topic), |view| {
            view.partitions().filter(|state| *state.leader_id >= 0).count() == count
        })
        .await;
        // A leader is named in metadata before it has opened its log.
        self.end_offsets(topic).await;
    }
}

impl RealKafka {
    /// Gives a leaderless partition to a replica that is out of sync, which truncates its log.
    pub async fn elect_unclean_leader(&self, topic: &str, partition: i32) {
        self.elect(topic, partition, Election::Unclean).await;
        self.agreed("a new leader", Scope::Topic(topic), |view| {
            view.partition(partition).is_ok_and(|state| *state.leader_id >= 0)
        })
        .await;
    }

    pub async fn reassign(&self, topic: &str, partition: i32, replicas: &[i32]) {
        self.set_replicas(topic, partition, replicas).await;
    }
}

fn broker_ids(brokers: &[i32]) -> Vec<BrokerId> {
    brokers.iter().copied().map(BrokerId).collect()
}

fn plain_ids(brokers: &[BrokerId]) -> Vec<i32> {
    brokers.iter().map(|broker| broker.0).collect()
}
