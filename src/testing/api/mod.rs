//! From the bytes of a request to the bytes of its reply.

mod about;
mod admin;
mod alter;
mod cluster;
mod commits;
mod controller;
mod fetch;
mod group_admin;
mod groups;
mod offsets;
mod produce;
mod share;
mod share_admin;
mod transactions;

use std::collections::BTreeMap;
use std::io;
use std::sync::Weak;

use bytes::{Buf, Bytes};
use tokio::time::Instant;

use self::about::{About, Subject};
use super::acls::Permissions;
use super::faults::{Effect, Fired};
use super::group::Group;
use super::server::Server;
use super::state::State;
use super::storage::{Topic, Topics};
use crate::admin::AclOperation;
use crate::error::ErrorCode;
use crate::types::{NodeId, TopicId};
use crate::wire::messages::*;
use crate::wire::{self, Api, Field, Reader, Request, Segments};

/// Why a connection ends.
pub(super) enum Hangup {
    /// The client left, or the protocol or a fault calls for it.
    Ordinary,
    /// The client sent what cannot be answered, and its author should hear of it.
    Unacceptable(String),
}

impl From<io::Error> for Hangup {
    fn from(_: io::Error) -> Self {
        Self::Ordinary
    }
}

/// The circumstances of one request.
#[derive(Clone)]
struct Call<'a> {
    server: &'a Server,
    broker: NodeId,
    /// Lives as long as the connection does.
    connection: Weak<()>,
    version: i16,
    client_id: String,
    permissions: Permissions,
    /// The error that a fault wants in place of every result.
    fault: Result<(), ErrorCode>,
    /// The errors that faults want in place of one topic's results.
    failed_topics: BTreeMap<String, ErrorCode>,
}

impl Call<'_> {
    /// A group that this broker coordinates, and on which the client may do `operation`.
    fn group<'s>(
        &self,
        state: &'s mut State,
        operation: AclOperation,
        id: &str,
        now: Instant,
    ) -> Result<&'s mut Group, ErrorCode> {
        self.fault?;
        self.permissions.group(operation, id)?;
        let group = state.group(id, now).map_err(|refusal| refusal.code)?;
        (group.coordinator == Some(self.broker)).then_some(group).ok_or(ErrorCode::NOT_COORDINATOR)
    }

    /// A topic on which the client may do `operation`. One that may not is told so whether or not
    /// the topic exists, but an id has to be known before it has a name to check.
    fn topic<'s>(
        &self,
        topics: &'s Topics,
        operation: AclOperation,
        name: &str,
        id: TopicId,
    ) -> Result<&'s Topic, ErrorCode> {
        let topic = topics.find(name, id);
        let name = if id.is_known() { &topic?.name } else { name };
        self.check_topic(operation, name).and(topic)
    }

    /// Whether no fault and no ACL keeps the client from `operation` on a topic.
    fn check_topic(&self, operation: AclOperation, name: &str) -> Result<(), ErrorCode> {
        match self.failed_topics.get(name) {
            Some(code) if *code != ErrorCode::NONE => Err(*code),
            _ => self.permissions.topic(operation, name),
        }
    }

    /// For what names several topics, and fails as a whole.
    fn check_describable<'n>(
        &self,
        topics: impl IntoIterator<Item = &'n String>,
    ) -> Result<(), ErrorCode> {
        topics.into_iter().try_for_each(|name| self.permissions.topic(AclOperation::Describe, name))
    }
}

/// A request that the brokers carry out.
trait Serve: Request + About {
    async fn serve(self, call: &Call<'_>) -> Self::Response;

    /// `None` if the client waits for the response. Otherwise, what tells that it is a failure.
    fn unanswered(&self) -> Option<fn(&Self::Response) -> bool> {
        None
    }
}

/// Lists the requests. `offered from` advertises older versions than are served, as Kafka does:
/// librdkafka tells a broker's features by them, and then uses the newest.
macro_rules! served {
    ($($(#[$doc:meta])* $name:ident: $request:ident $(, offered from $oldest:literal)?;)*) => {
        /// A kind of request that a [`TestCluster`](super::TestCluster) serves.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ApiKey {
            $($(#[$doc])* $name,)*
        }

        impl ApiKey {
            /// The request with this number in Kafka's protocol, if the cluster serves it.
            pub fn from_number(key: i16) -> Option<Self> {
                $(if key == $request::API.key {
                    return Some(Self::$name);
                })*
                None
            }
        }

        fn offers() -> Vec<ApiVersion> {
            vec![$(ApiVersion {
                api_key: $request::API.key,
                min_version: (*$request::API.versions.start())$(.min($oldest))?,
                max_version: *$request::API.versions.end(),
            },)*]
        }

        async fn dispatch(key: i16, call: Call<'_>, rest: Bytes) -> Result<Option<Segments>, Hangup> {
            $(if key == $request::API.key {
                return exchange::<$request>(ApiKey::$name, call, rest).await;
            })*
            Err(Hangup::Unacceptable(format!("it does not serve requests with API key {key}")))
        }
    };
}

served! {
    /// Writes records.
    Produce: ProduceRequest, offered from 0;
    /// Reads records.
    Fetch: FetchRequest;
    /// Finds a log's start, its end, or an offset by time.
    ListOffsets: ListOffsetsRequest, offered from 1;
    /// Lists brokers, partitions and leaders.
    Metadata: MetadataRequest;
    /// Commits a group's offsets.
    OffsetCommit: OffsetCommitRequest, offered from 2;
    /// Reads a group's offsets.
    OffsetFetch: OffsetFetchRequest, offered from 1;
    /// Finds the coordinator of a group or a transactional id.
    FindCoordinator: FindCoordinatorRequest, offered from 0;
    /// Joins a classic group.
    JoinGroup: JoinGroupRequest, offered from 0;
    /// Keeps a member of a classic group alive.
    Heartbeat: HeartbeatRequest, offered from 0;
    /// Leaves a classic group.
    LeaveGroup: LeaveGroupRequest, offered from 0;
    /// Hands out a classic group's assignments.
    SyncGroup: SyncGroupRequest, offered from 0;
    /// Describes classic groups.
    DescribeGroups: DescribeGroupsRequest;
    /// Describes groups under KIP-848.
    ConsumerGroupDescribe: ConsumerGroupDescribeRequest;
    /// Lists the groups that one broker coordinates.
    ListGroups: ListGroupsRequest;
    /// Deletes groups.
    DeleteGroups: DeleteGroupsRequest;
    /// Deletes a group's offsets.
    OffsetDelete: OffsetDeleteRequest;
    /// Begins every connection.
    ApiVersions: ApiVersionsRequest;
    /// Creates topics.
    CreateTopics: CreateTopicsRequest;
    /// Deletes topics.
    DeleteTopics: DeleteTopicsRequest;
    /// Adds partitions to topics.
    CreatePartitions: CreatePartitionsRequest;
    /// Deletes the oldest records of partitions.
    DeleteRecords: DeleteRecordsRequest;
    /// Changes the properties of a topic.
    IncrementalAlterConfigs: IncrementalAlterConfigsRequest;
    /// Lists ACLs. It is always refused.
    DescribeAcls: DescribeAclsRequest;
    /// Creates ACLs. It is always refused.
    CreateAcls: CreateAclsRequest;
    /// Deletes ACLs. It is always refused.
    DeleteAcls: DeleteAclsRequest;
    /// Gives an idempotent or transactional producer its id and epoch.
    InitProducerId: InitProducerIdRequest;
    /// Finds where a leader's epoch ended.
    OffsetForLeaderEpoch: OffsetForLeaderEpochRequest;
    /// Adds partitions to a transaction, before KIP-890.
    AddPartitionsToTxn: AddPartitionsToTxnRequest;
    /// Adds a group to a transaction, before KIP-890.
    AddOffsetsToTxn: AddOffsetsToTxnRequest;
    /// Commits or aborts a transaction.
    EndTxn: EndTxnRequest;
    /// Makes a group's offsets part of a transaction.
    TxnOffsetCommit: TxnOffsetCommitRequest;
    /// Tells the state of transactions.
    DescribeTransactions: DescribeTransactionsRequest;
    /// Reads the properties of a topic or a group.
    DescribeConfigs: DescribeConfigsRequest;
    /// Joins, stays in and leaves a group under KIP-848.
    ConsumerGroupHeartbeat: ConsumerGroupHeartbeatRequest;
    /// Joins, stays in and leaves a share group.
    ShareGroupHeartbeat: ShareGroupHeartbeatRequest;
    /// Acquires records for a member of a share group.
    ShareFetch: ShareFetchRequest;
    /// Accepts, releases, rejects or renews acquired records.
    ShareAcknowledge: ShareAcknowledgeRequest;
    /// Describes share groups.
    ShareGroupDescribe: ShareGroupDescribeRequest;
    /// Reads where a share group stands.
    DescribeShareGroupOffsets: DescribeShareGroupOffsetsRequest;
    /// Moves a share group.
    AlterShareGroupOffsets: AlterShareGroupOffsetsRequest;
    /// Deletes a share group's offsets.
    DeleteShareGroupOffsets: DeleteShareGroupOffsetsRequest;
}

/// The reply to the request in `frame`, if it has one.
pub(super) async fn answer(
    server: &Server,
    broker: NodeId,
    connection: Weak<()>,
    mut frame: Bytes,
) -> Result<Option<Segments>, Hangup> {
    let (key, version, correlation_id, client_id) = take_header(&mut frame)
        .ok_or_else(|| Hangup::Unacceptable("a request has no whole header".into()))?;
    let permissions = server.acls.permissions(&client_id);
    let call = Call {
        server,
        broker,
        connection,
        version,
        client_id,
        permissions,
        fault: Ok(()),
        failed_topics: BTreeMap::new(),
    };
    let reply = dispatch(key, call, frame).await?;
    Ok(reply.map(|reply| [correlation_id].into_iter().chain(reply).collect()))
}

/// Takes the part of the header that is the same in every version.
fn take_header(frame: &mut Bytes) -> Option<(i16, i16, Bytes, String)> {
    let (key, version) = (frame.try_get_i16().ok()?, frame.try_get_i16().ok()?);
    let correlation_id = Bytes::copy_from_slice(&frame.try_get_i32().ok()?.to_be_bytes());
    let length = frame.try_get_i16().ok()?.max(0) as usize;
    let client_id = String::from_utf8_lossy(frame.get(..length)?).into_owned();
    frame.advance(length);
    Some((key, version, correlation_id, client_id))
}

async fn exchange<R: Serve>(
    key: ApiKey,
    mut call: Call<'_>,
    rest: Bytes,
) -> Result<Option<Segments>, Hangup> {
    let (api, version) = (R::API, call.version);
    let unacceptable = |problem: &dyn std::fmt::Display| {
        Hangup::Unacceptable(format!("a {} request of version {version}: {problem}", api.name))
    };
    if key == ApiKey::ApiVersions && !api.versions.contains(&version) {
        return encode(&cluster::too_new(), api, 0).map(Some);
    } else if !api.versions.contains(&version) {
        return Err(unacceptable(&format_args!("only versions {:?} are served", api.versions)));
    }
    let mut reader = Reader::new(&rest, api.format(version));
    let request = reader.tagged_fields(&mut |_, _| Ok(())).and_then(|()| R::read(&mut reader));
    let request = request.map_err(|malformed| unacceptable(&malformed))?;

    let concerns =
        |topic: &str| request.is_about(&Subject::new(topic, &call.server.state(), &call));
    let Fired { whole: effect, failed_topics } =
        call.server.faults.fire(key, call.broker, concerns);
    call.failed_topics = failed_topics;
    match effect {
        Some(Effect::LoseRequest) => return Err(Hangup::Ordinary),
        Some(Effect::Fail(code)) if code != ErrorCode::NONE => call.fault = Err(code),
        _ => {}
    }
    let unanswered = request.unanswered();
    let response = request.serve(&call).await;
    match effect {
        Some(Effect::LoseReply) => return Err(Hangup::Ordinary),
        Some(Effect::DelayReply(delay)) => tokio::time::sleep(delay).await,
        _ => {}
    }
    match unanswered {
        Some(is_failure) if is_failure(&response) => Err(Hangup::Ordinary),
        Some(_) => Ok(None),
        None => encode(&response, api, version).map(Some),
    }
}

fn encode(response: &impl Field, api: &Api, version: i16) -> Result<Segments, Hangup> {
    let format = api.format(version);
    let body = wire::encode(response, format)
        .map_err(|cause| Hangup::Unacceptable(format!("in a {} response, {cause}", api.name)))?;
    let no_tags = api.response_header_has_tags(version).then(|| Bytes::from_static(&[0]));
    Ok(no_tags.into_iter().chain(body).collect())
}
