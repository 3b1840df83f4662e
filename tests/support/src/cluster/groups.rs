//! What a coordinator knows about a group.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{
    ApiKey, ApiVersionsRequest, DescribeConfigsRequest, DescribeGroupsRequest,
    FindCoordinatorRequest, GroupId, IncrementalAlterConfigsRequest, OffsetCommitRequest,
    OffsetFetchRequest,
};
use kafka_protocol::protocol::Request;

use super::rpc::{Attempt, Scope, call, check, text, topic_name};
use super::{Kafka, Vendor};
use crate::wait::retry;

/// A classic group, as its coordinator describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupState {
    /// Such as `Stable` or `Empty`; `Dead` if there is no such classic group.
    pub state: String,
    /// The assignor that the members agreed on.
    pub assignor: String,
    /// The `client.id` of each member, sorted.
    pub clients: Vec<String>,
}

impl Kafka {
    /// Whether the brokers speak the final form of KIP-848, as they do from Kafka 4.0 on.
    pub async fn has_consumer_protocol(&self) -> bool {
        let request = ApiVersionsRequest::default();
        let offers = retry("the API versions", || self.call_controller(0, &request)).await.api_keys;
        let key = ApiKey::ConsumerGroupHeartbeat as i16;
        offers.iter().any(|offer| offer.api_key == key && offer.max_version >= 1)
    }

    /// The broker that coordinates a group.
    pub async fn coordinator(&self, group: &str) -> i32 {
        retry("a coordinator", || self.find_coordinator(group)).await.0
    }

    /// A group's committed offsets in a topic, by partition. Partitions without one are left out.
    pub async fn committed(&self, group: &str, topic: &str) -> BTreeMap<i32, i64> {
        self.fetch_offsets(group, topic, false).await
    }

    /// The same, but never out of date. Since Kafka 4, a new coordinator otherwise answers as of
    /// its high watermark, which can trail a commit that the old one has shown.
    pub async fn stably_committed(&self, group: &str, topic: &str) -> BTreeMap<i32, i64> {
        self.fetch_offsets(group, topic, self.has_consumer_protocol().await).await
    }

    async fn fetch_offsets(&self, group: &str, topic: &str, is_stable: bool) -> BTreeMap<i32, i64> {
        // In these versions, Nisshi tells only of partitions that are named.
        let mut named = None;
        if self.vendor() == Some(Vendor::Nisshi) {
            let all = (0..self.partition_count(topic).await as i32).collect();
            let wanted = OffsetFetchRequestTopic::default().with_name(topic_name(topic));
            named = Some(vec![wanted.with_partition_indexes(all)]);
        }
        let request =
            OffsetFetchRequest::default().with_group_id(GroupId(text(group))).with_topics(named);
        let request = request.with_require_stable(is_stable);
        retry("committed offsets", || async {
            let reply = self.call_coordinator(group, 6 + i16::from(is_stable), &request).await?;
            // kfake's way to say that there are none.
            if reply.error_code != ResponseError::GroupIdNotFound.code() {
                check(reply.error_code)?;
            }
            let topics = reply.topics.iter().filter(|found| found.name.as_str() == topic);
            topics
                .flat_map(|found| &found.partitions)
                .filter(|found| request.topics.is_none() || found.committed_offset >= 0)
                .map(|found| {
                    check(found.error_code)
                        .map(|()| (found.partition_index, found.committed_offset))
                })
                .collect()
        })
        .await
    }

    /// Commits an offset for a group that has no members.
    pub async fn commit(&self, group: &str, topic: &str, partition: i32, offset: i64) {
        let commit = OffsetCommitRequestPartition::default()
            .with_partition_index(partition)
            .with_committed_offset(offset);
        let commit = OffsetCommitRequestTopic::default()
            .with_name(topic_name(topic))
            .with_partitions(vec![commit]);
        let request = OffsetCommitRequest::default()
            .with_group_id(GroupId(text(group)))
            .with_topics(vec![commit]);
        retry("a commit", || async {
            check(
                self.call_coordinator(group, 8, &request).await?.topics[0].partitions[0].error_code,
            )
        })
        .await;
    }

    /// Gives a KIP-848 group on Apache Kafka 45 seconds in place of the cluster's six, which a broker
    /// on a busy machine can take to answer.
    pub async fn lengthen_session(&self, group: &str) {
        if self.embedded().is_none() {
            self.set_group_config(group, "consumer.session.timeout.ms", "45000").await;
        }
    }

    /// Returns once every broker has it: leaders apply some of a share group's settings.
    pub async fn set_group_config(&self, group: &str, name: &str, value: &str) {
        const GROUP_RESOURCE: i8 = 32;
        let (name, value) = (text(name), Some(text(value)));
        let config = AlterableConfig::default().with_name(name.clone()).with_value(value.clone());
        let resource = AlterConfigsResource::default()
            .with_resource_type(GROUP_RESOURCE)
            .with_resource_name(text(group))
            .with_configs(vec![config]);
        let change = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        retry("a group's new configuration", || async {
            check(self.call_controller(1, &change).await?.responses[0].error_code)
        })
        .await;

        let resource = DescribeConfigsResource::default()
            .with_resource_type(GROUP_RESOURCE)
            .with_resource_name(text(group))
            .with_configuration_keys(Some(vec![name]));
        let query = DescribeConfigsRequest::default().with_resources(vec![resource]);
        retry("the brokers to apply it", || async {
            for address in self.view(Scope::Brokers).await?.addresses().values() {
                let configs = &call(address, 2, &query).await?.results[0].configs;
                if !configs.iter().any(|config| config.value == value) {
                    return Err(format!("{configs:?}"));
                }
            }
            Ok(())
        })
        .await;
    }

    pub async fn classic_group(&self, group: &str) -> GroupState {
        let request = DescribeGroupsRequest::default().with_groups(vec![GroupId(text(group))]);
        retry("a group's description", || async {
            let found = &self.call_coordinator(group, 5, &request).await?.groups[0];
            check(found.error_code)?;
            let mut clients: Vec<_> =
                found.members.iter().map(|member| member.client_id.to_string()).collect();
            clients.sort();
            Ok(GroupState {
                state: found.group_state.to_string(),
                assignor: found.protocol_data.to_string(),
                clients,
            })
        })
        .await
    }

    async fn find_coordinator(&self, group: &str) -> Attempt<(i32, String)> {
        let request = FindCoordinatorRequest::default().with_key(text(group));
        let reply = self.call_controller(3, &request).await?;
        check(reply.error_code)?;
        Ok((*reply.node_id, format!("{}:{}", reply.host, reply.port)))
    }

    async fn call_coordinator<R: Request>(
        &self,
        group: &str,
        version: i16,
        request: &R,
    ) -> Attempt<R::Response> {
        call(&self.find_coordinator(group).await?.1, version, request).await
    }
}
