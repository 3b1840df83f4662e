//! Changing topics that exist, and refusing ACLs.

use super::controller::{check_named_once, check_new_partitions, repeated};
use super::{Call, Serve};
use crate::admin::AclOperation::{Alter, AlterConfigs, Delete};
use crate::error::ErrorCode;
use crate::testing::refusal::{Refusal, code_of, refuse};
use crate::testing::state::State;
use crate::testing::storage::TopicConfig;
use crate::types::TopicId;
use crate::wire::messages::*;

impl Serve for CreatePartitionsRequest {
    async fn serve(self, call: &Call<'_>) -> CreatePartitionsResponse {
        let added = |topic: &CreatePartitionsTopic| {
            let present = call.server.state().topics.get(&topic.name).ok()?.partitions.len();
            Some((i64::from(topic.count) - present as i64).max(0))
        };
        let total = self.topics.iter().filter_map(added).sum();
        let repeated = repeated(self.topics.iter().map(|topic| topic.name.clone()));
        let grow = |CreatePartitionsTopic { name, count, assignments }| {
            let grown = call.server.change(|state, _| {
                call.fault?;
                check_new_partitions(state, total)?;
                check_named_once(state, &repeated, &name)?;
                call.check_topic(Alter, &name)?;
                if assignments.is_some_and(|it| !it.is_empty()) {
                    let message = "the test cluster places new partitions itself";
                    return refuse(ErrorCode::INVALID_REPLICA_ASSIGNMENT, message);
                } else if state.topics.get(&name)?.partitions.len() as i32 == count {
                    let message = format!("topic {name} already has {count} partitions");
                    return refuse(ErrorCode::INVALID_PARTITIONS, message);
                } else if self.validate_only {
                    return state.topics.check_growth(&name, count).map(drop);
                }
                state.topics.grow(&name, count, &state.brokers)
            });
            let Refusal { code, message } = grown.err().unwrap_or_default();
            CreatePartitionsTopicResult { name, error_code: code, error_message: message }
        };
        let results = self.topics.into_iter().map(grow).collect();
        CreatePartitionsResponse { results, ..Default::default() }
    }
}

impl Serve for IncrementalAlterConfigsRequest {
    async fn serve(self, call: &Call<'_>) -> IncrementalAlterConfigsResponse {
        let repeated = repeated(self.resources.iter().map(|it| it.resource_name.clone()));
        let alter = |resource: AlterConfigsResource| {
            let altered = call.server.change(|state, _| {
                call.fault?;
                check_named_once(state, &repeated, &resource.resource_name)?;
                alter(state, call, &resource, self.validate_only)
            });
            let Refusal { code, message } = altered.err().unwrap_or_default();
            AlterConfigsResourceResponse {
                error_code: code,
                error_message: message,
                resource_type: resource.resource_type,
                resource_name: resource.resource_name,
            }
        };
        let responses = self.resources.into_iter().map(alter).collect();
        IncrementalAlterConfigsResponse { responses, ..Default::default() }
    }
}

fn alter(
    state: &mut State,
    call: &Call<'_>,
    resource: &AlterConfigsResource,
    validate_only: bool,
) -> Result<(), Refusal> {
    const TOPIC: i8 = 2;
    if resource.resource_type != TOPIC {
        return refuse(ErrorCode::INVALID_REQUEST, "the test cluster configures only topics");
    }
    call.check_topic(AlterConfigs, &resource.resource_name)?;
    let repeated = repeated(resource.configs.iter().map(|it| it.name.clone()));
    resource.configs.iter().try_for_each(|it| check_named_once(state, &repeated, &it.name))?;
    let topic = state.topics.get_mut(&resource.resource_name)?;
    let mut overrides = topic.config.overrides.clone();
    for AlterableConfig { name, config_operation, value } in &resource.configs {
        match (*config_operation, value) {
            (AlterableConfig::SET, Some(value)) => overrides.insert(name.clone(), value.clone()),
            (AlterableConfig::DELETE, _) => overrides.remove(name),
            _ => {
                let message = "the test cluster can only set a property to a value, or delete it";
                return refuse(ErrorCode::INVALID_REQUEST, message);
            }
        };
    }
    let config = TopicConfig::new(overrides, &state.settings)?;
    if !validate_only {
        topic.config = config;
    }
    Ok(())
}

impl Serve for DeleteRecordsRequest {
    async fn serve(self, call: &Call<'_>) -> DeleteRecordsResponse {
        let delete = |topic: &str, wanted: &DeleteRecordsPartition| {
            let start = call.server.change(|state, _| delete_records(state, call, topic, wanted));
            DeleteRecordsPartitionResult {
                partition_index: wanted.partition_index,
                low_watermark: start.unwrap_or(-1),
                error_code: code_of(start),
            }
        };
        let topics = self.topics.into_iter().map(|topic| DeleteRecordsTopicResult {
            partitions: topic.partitions.iter().map(|it| delete(&topic.name, it)).collect(),
            name: topic.name,
        });
        DeleteRecordsResponse { topics: topics.collect(), ..Default::default() }
    }
}

/// Returns where the partition then starts.
fn delete_records(
    state: &mut State,
    call: &Call<'_>,
    name: &str,
    wanted: &DeleteRecordsPartition,
) -> Result<i64, ErrorCode> {
    const EVERYTHING: i64 = -1;
    call.fault?;
    let (topic, index) =
        (call.topic(&state.topics, Delete, name, TopicId::UNKNOWN)?, wanted.partition_index);
    let partition = topic.partition(index)?;
    partition.check_leader(call.broker, -1)?;
    if !topic.config.allows_deleting_records {
        return Err(ErrorCode::POLICY_VIOLATION);
    }
    let offset = if wanted.offset == EVERYTHING { partition.log.end() } else { wanted.offset };
    let start = offset.max(partition.log.start());
    state.topics.delete_records(name, index, offset).map(|()| start).map_err(|it| it.code)
}

/// What Kafka answers when it has no authorizer.
fn no_acls(call: &Call<'_>) -> (ErrorCode, Option<String>) {
    let disabled = (
        ErrorCode::SECURITY_DISABLED,
        Some("the test cluster has no ACLs but those of TestCluster::deny".into()),
    );
    call.fault.err().map_or(disabled, |code| (code, None))
}

impl Serve for DescribeAclsRequest {
    async fn serve(self, call: &Call<'_>) -> DescribeAclsResponse {
        let (error_code, error_message) = no_acls(call);
        DescribeAclsResponse { error_code, error_message, ..Default::default() }
    }
}

impl Serve for CreateAclsRequest {
    async fn serve(self, call: &Call<'_>) -> CreateAclsResponse {
        let (error_code, error_message) = no_acls(call);
        let results = vec![AclCreationResult { error_code, error_message }; self.creations.len()];
        CreateAclsResponse { results, ..Default::default() }
    }
}

impl Serve for DeleteAclsRequest {
    async fn serve(self, call: &Call<'_>) -> DeleteAclsResponse {
        let (error_code, error_message) = no_acls(call);
        let result = DeleteAclsFilterResult { error_code, error_message, ..Default::default() };
        DeleteAclsResponse {
            filter_results: vec![result; self.filters.len()],
            ..Default::default()
        }
    }
}
