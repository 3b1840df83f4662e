//! What the brokers support, and where things are.

use std::collections::BTreeSet;

use tokio::time::Instant;

use super::{Call, Serve, offers};
use crate::admin::AclOperation::{Create, Describe};
use crate::error::ErrorCode;
use crate::testing::brokers::Brokers;
use crate::testing::refusal::{Refusal, refuse};
use crate::testing::state::State;
use crate::testing::storage::{Topic, Topics};
use crate::types::invalid_topic_name;
use crate::wire::Request;
use crate::wire::messages::*;

/// The answer to a version of ApiVersions that is not served.
pub(super) fn too_new() -> ApiVersionsResponse {
    let mut api_keys = offers();
    api_keys.retain(|offer| offer.api_key == ApiVersionsRequest::API.key);
    let error_code = ErrorCode::UNSUPPORTED_VERSION;
    ApiVersionsResponse { error_code, api_keys, ..Default::default() }
}

impl Serve for ApiVersionsRequest {
    async fn serve(self, call: &Call<'_>) -> ApiVersionsResponse {
        let state = call.server.state();
        let checked = call.fault.and_then(|()| match &self.cluster_id {
            expected if expected.is_some() != (self.node_id >= 0) => {
                Err(ErrorCode::INVALID_REQUEST)
            }
            Some(id) if *id != state.cluster_id || self.node_id != call.broker => {
                Err(ErrorCode::REBOOTSTRAP_REQUIRED)
            }
            _ => Ok(()),
        });
        if let Err(error_code) = checked {
            return ApiVersionsResponse { error_code, ..Default::default() };
        }
        let features = [
            ("group.version", state.settings.group_version),
            ("share.version", state.settings.share_version),
            ("transaction.version", state.settings.transaction_version),
        ];
        let features = features.into_iter().filter(|(_, level)| *level > 0).map(|(name, level)| {
            FinalizedFeatureKey {
                name: name.into(),
                max_version_level: level,
                min_version_level: level,
            }
        });
        ApiVersionsResponse {
            api_keys: offers(),
            finalized_features_epoch: 1,
            finalized_features: features.collect(),
            ..Default::default()
        }
    }
}

impl Serve for MetadataRequest {
    async fn serve(self, call: &Call<'_>) -> MetadataResponse {
        if let Err(error_code @ ErrorCode::REBOOTSTRAP_REQUIRED) = call.fault {
            return MetadataResponse { error_code, ..Default::default() };
        }
        let state = &mut *call.server.state();
        let mut wanted = self.topics.unwrap_or_else(|| {
            let visible = state.topics.iter().filter(|it| call.permissions.may_describe(&it.name));
            let names = visible.map(|topic| Some(topic.name.clone()));
            names.map(|name| MetadataRequestTopic { name, ..Default::default() }).collect()
        });
        let mut seen = BTreeSet::new();
        wanted.retain(|topic| seen.insert((topic.name.clone(), topic.topic_id)));
        let may_create = self.allow_auto_topic_creation && state.settings.auto_create_topics;
        let topics = wanted.into_iter().map(|wanted| {
            let found = call.fault.and_then(|()| look_up(state, call, &wanted, may_create));
            found.unwrap_or_else(|error_code| MetadataResponseTopic {
                error_code,
                name: wanted.name,
                topic_id: wanted.topic_id,
                ..Default::default()
            })
        });
        let topics = topics.collect();
        let brokers = state.brokers.endpoints(|_| true).into_iter().map(|endpoint| {
            let NodeEndpoint { node_id, host, port, rack } = endpoint;
            MetadataResponseBroker { node_id, host, port, rack }
        });
        MetadataResponse {
            brokers: brokers.collect(),
            cluster_id: Some(state.cluster_id.clone()),
            controller_id: call.broker,
            topics,
            ..Default::default()
        }
    }
}

/// As in Kafka, the answer that creates a topic still calls it unknown.
fn look_up(
    state: &mut State,
    call: &Call<'_>,
    wanted: &MetadataRequestTopic,
    may_create: bool,
) -> Result<MetadataResponseTopic, ErrorCode> {
    let name = wanted.name.as_deref().unwrap_or_default();
    if !wanted.topic_id.is_known() {
        // A fault's code must not pass for a topic that is yet to be created.
        call.check_topic(Describe, name)?;
    }
    match call.topic(&state.topics, Describe, name, wanted.topic_id) {
        Ok(topic) => Ok(describe(topic, &state.brokers)),
        Err(code) if wanted.topic_id.is_known() => Err(code),
        Err(_) if invalid_topic_name(name).is_some() => Err(ErrorCode::INVALID_TOPIC_EXCEPTION),
        Err(code) if may_create => {
            call.permissions.topic(Create, name)?;
            let topic = CreatableTopic {
                name: name.into(),
                num_partitions: Topics::DEFAULT.into(),
                replication_factor: Topics::DEFAULT,
                ..Default::default()
            };
            match state.create_topic(&topic, false) {
                // Kafka answers before it has tried, so a name that collides just stays unknown.
                Err(refusal) if refusal.code != ErrorCode::INVALID_TOPIC_EXCEPTION => {
                    Err(refusal.code)
                }
                _ => Err(code),
            }
        }
        Err(code) => Err(code),
    }
}

fn describe(topic: &Topic, brokers: &Brokers) -> MetadataResponseTopic {
    let partitions = (0..).zip(&topic.partitions).map(|(partition_index, partition)| {
        let (isr_nodes, offline_replicas) =
            partition.replicas.iter().partition(|id| brokers.is_running(**id));
        MetadataResponsePartition {
            error_code: partition
                .leader
                .map_or(ErrorCode::LEADER_NOT_AVAILABLE, |_| ErrorCode::NONE),
            partition_index,
            leader_id: partition.leader.unwrap_or(-1),
            leader_epoch: partition.epoch,
            replica_nodes: partition.replicas.clone(),
            isr_nodes,
            offline_replicas,
        }
    });
    MetadataResponseTopic {
        name: Some(topic.name.clone()),
        topic_id: topic.id,
        partitions: partitions.collect(),
        ..Default::default()
    }
}

impl Serve for FindCoordinatorRequest {
    async fn serve(self, call: &Call<'_>) -> FindCoordinatorResponse {
        const FIRST_BATCHED_VERSION: i16 = 4;
        let find = |key: String| match coordinator(call, self.key_type, &key) {
            Ok(NodeEndpoint { node_id, host, port, .. }) => {
                FoundCoordinator { key, node_id, host, port, ..Default::default() }
            }
            Err(Refusal { code: error_code, message: error_message }) => {
                let host = String::new();
                FoundCoordinator { key, node_id: -1, host, port: -1, error_code, error_message }
            }
        };
        if call.version >= FIRST_BATCHED_VERSION {
            let coordinators = self.coordinator_keys.into_iter().map(find).collect();
            return FindCoordinatorResponse { coordinators, ..Default::default() };
        }
        let FoundCoordinator { node_id, host, port, error_code, error_message, .. } =
            find(self.key);
        FindCoordinatorResponse {
            error_code,
            error_message,
            node_id,
            host,
            port,
            ..Default::default()
        }
    }
}

fn coordinator(call: &Call<'_>, key_type: i8, key: &str) -> Result<NodeEndpoint, Refusal> {
    const GROUP: i8 = 0;
    const TRANSACTION: i8 = 1;
    call.fault?;
    let mut state = call.server.state();
    let broker = match key_type {
        GROUP => {
            call.permissions.group(Describe, key)?;
            state.coordinator(key, Instant::now())?
        }
        TRANSACTION => {
            call.permissions.transactional_id(Describe, key)?;
            state.transaction_coordinator(key)?
        }
        _ => return refuse(ErrorCode::INVALID_REQUEST, "the test cluster has no such coordinator"),
    };
    Ok(state.brokers.endpoint(broker).ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)?)
}
