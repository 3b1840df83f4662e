//! Creating, deleting and describing topics.

use super::controller::{check_named_once, check_new_partitions, repeated};
use super::{Call, Serve};
use crate::admin::AclOperation::{Create, Delete, Describe, DescribeConfigs};
use crate::error::ErrorCode;
use crate::testing::refusal::{Refusal, refuse};
use crate::testing::state::State;
use crate::util::millis;
use crate::wire::messages::*;

impl Serve for CreateTopicsRequest {
    async fn serve(self, call: &Call<'_>) -> CreateTopicsResponse {
        let default_count = call.server.state().settings.partitions;
        let count = |topic: &CreatableTopic| match topic.num_partitions {
            _ if !topic.assignments.is_empty() => topic.assignments.len() as i64,
            -1 => default_count.into(),
            count => count.max(0).into(),
        };
        let total = self.topics.iter().map(count).sum();
        let repeated = repeated(self.topics.iter().map(|topic| topic.name.clone()));
        let create = |topic: CreatableTopic| {
            let created = call.server.change(|state, _| {
                call.fault?;
                check_new_partitions(state, total)?;
                check_named_once(state, &repeated, &topic.name)?;
                call.check_topic(Create, &topic.name)?;
                state.create_topic(&topic, self.validate_only)
            });
            let result = CreatableTopicResult { name: topic.name, ..Default::default() };
            match created {
                Ok(layout) => CreatableTopicResult {
                    topic_id: layout.id,
                    num_partitions: layout.partitions,
                    replication_factor: layout.replication_factor,
                    configs: Some(Vec::new()),
                    ..result
                },
                Err(Refusal { code, message }) => {
                    CreatableTopicResult { error_code: code, error_message: message, ..result }
                }
            }
        };
        let topics = self.topics.into_iter().map(create).collect();
        CreateTopicsResponse { topics, ..Default::default() }
    }
}

impl Serve for DeleteTopicsRequest {
    async fn serve(self, call: &Call<'_>) -> DeleteTopicsResponse {
        let repeated = repeated(self.topic_names.iter().cloned());
        let delete = |name: String| {
            let deleted = call.server.change(|state, _| {
                call.fault?;
                check_named_once(state, &repeated, &name)?;
                call.check_topic(Describe, &name)?;
                state.topics.get(&name)?;
                call.check_topic(Delete, &name)?;
                state.delete_topic(&name)
            });
            let Refusal { code, message } = deleted.err().unwrap_or_default();
            DeletableTopicResult { name, error_code: code, error_message: message }
        };
        let responses = self.topic_names.into_iter().map(delete).collect();
        DeleteTopicsResponse { responses, ..Default::default() }
    }
}

impl Serve for DescribeConfigsRequest {
    async fn serve(self, call: &Call<'_>) -> DescribeConfigsResponse {
        let state = call.server.state();
        let describe = |resource: DescribeConfigsResource| {
            let (mut configs, refusal) = match configs(&state, call, &resource) {
                Ok(configs) => (configs, Refusal::default()),
                Err(refusal) => (Vec::new(), refusal),
            };
            if let Some(keys) = resource.configuration_keys.filter(|keys| !keys.is_empty()) {
                configs.retain(|config| keys.contains(&config.name));
            }
            DescribeConfigsResult {
                error_code: refusal.code,
                error_message: refusal.message,
                resource_type: resource.resource_type,
                resource_name: resource.resource_name,
                configs,
            }
        };
        let results = self.resources.into_iter().map(describe).collect();
        DescribeConfigsResponse { results, ..Default::default() }
    }
}

fn configs(
    state: &State,
    call: &Call<'_>,
    resource: &DescribeConfigsResource,
) -> Result<Vec<DescribeConfigsResourceResult>, Refusal> {
    const TOPIC: i8 = 2;
    const GROUP: i8 = 32;
    const SET_ON_TOPIC: i8 = 1;
    const SET_ON_BROKER: i8 = 4;
    let config = |name: &str, value: String, config_source| DescribeConfigsResourceResult {
        name: name.into(),
        value: Some(value),
        config_source,
        ..Default::default()
    };
    call.fault?;
    match resource.resource_type {
        TOPIC => {
            call.check_topic(DescribeConfigs, &resource.resource_name)?;
            let topic = &state.topics.get(&resource.resource_name)?.config;
            let own =
                topic.overrides.iter().map(|(name, it)| config(name, it.clone(), SET_ON_TOPIC));
            let others =
                topic.in_effect().into_iter().filter(|it| !topic.overrides.contains_key(it.0));
            Ok(own.chain(others.map(|(name, it)| config(name, it, SET_ON_BROKER))).collect())
        }
        GROUP => {
            call.permissions.group(DescribeConfigs, &resource.resource_name)?;
            Ok([
                ("consumer.heartbeat.interval.ms", state.settings.consumer_heartbeat_interval),
                ("consumer.session.timeout.ms", state.settings.consumer_session_timeout),
            ]
            .map(|(name, value)| config(name, millis(value).to_string(), SET_ON_BROKER))
            .into())
        }
        _ => {
            refuse(ErrorCode::INVALID_REQUEST, "the test cluster describes only topics and groups")
        }
    }
}
