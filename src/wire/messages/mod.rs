//! Every message that this crate sends or receives.

mod acls;
mod admin;
mod alter;
mod cluster;
mod fetch;
mod group;
mod group_admin;
mod offset_admin;
mod offsets;
mod partition_admin;
mod produce;
mod quotas;
mod sasl;
mod scram_admin;
mod share;
mod telemetry;
mod transaction;
mod transaction_admin;

pub(crate) use acls::*;
pub(crate) use admin::*;
pub(crate) use alter::*;
pub(crate) use cluster::*;
pub(crate) use fetch::*;
pub(crate) use group::*;
pub(crate) use group_admin::*;
pub(crate) use offset_admin::*;
pub(crate) use offsets::*;
pub(crate) use partition_admin::*;
pub(crate) use produce::*;
pub(crate) use quotas::*;
pub(crate) use sasl::*;
pub(crate) use scram_admin::*;
pub(crate) use share::*;
pub(crate) use telemetry::*;
pub(crate) use transaction::*;
pub(crate) use transaction_admin::*;

apis! {
    Produce = 0, 3..=13, flexible from 9:
        ProduceRequest => ProduceResponse;
    Fetch = 1, 4..=17, flexible from 12:
        FetchRequest => FetchResponse;
    ListOffsets = 2, 2..=9, flexible from 6:
        ListOffsetsRequest => ListOffsetsResponse;
    Metadata = 3, 4..=13, flexible from 9:
        MetadataRequest => MetadataResponse;
    OffsetCommit = 8, 3..=10, flexible from 8:
        OffsetCommitRequest => OffsetCommitResponse;
    OffsetFetch = 9, 3..=9, flexible from 6:
        OffsetFetchRequest => OffsetFetchResponse;
    FindCoordinator = 10, 1..=4, flexible from 3:
        FindCoordinatorRequest => FindCoordinatorResponse;
    JoinGroup = 11, 2..=9, flexible from 6:
        JoinGroupRequest => JoinGroupResponse;
    Heartbeat = 12, 1..=4, flexible from 4:
        HeartbeatRequest => HeartbeatResponse;
    LeaveGroup = 13, 1..=5, flexible from 4:
        LeaveGroupRequest => LeaveGroupResponse;
    SyncGroup = 14, 1..=5, flexible from 4:
        SyncGroupRequest => SyncGroupResponse;
    DescribeGroups = 15, 1..=5, flexible from 5:
        DescribeGroupsRequest => DescribeGroupsResponse;
    ListGroups = 16, 1..=5, flexible from 3:
        ListGroupsRequest => ListGroupsResponse;
    SaslHandshake = 17, 1..=1, flexible from 32767:
        SaslHandshakeRequest => SaslHandshakeResponse unthrottled;
    ApiVersions = 18, 0..=5, flexible from 3:
        ApiVersionsRequest => ApiVersionsResponse;
    CreateTopics = 19, 2..=7, flexible from 5:
        CreateTopicsRequest => CreateTopicsResponse;
    DeleteTopics = 20, 1..=5, flexible from 4:
        DeleteTopicsRequest => DeleteTopicsResponse;
    DeleteRecords = 21, 0..=2, flexible from 2:
        DeleteRecordsRequest => DeleteRecordsResponse;
    InitProducerId = 22, 0..=5, flexible from 2:
        InitProducerIdRequest => InitProducerIdResponse;
    OffsetForLeaderEpoch = 23, 3..=4, flexible from 4:
        OffsetForLeaderEpochRequest => OffsetForLeaderEpochResponse;
    AddPartitionsToTxn = 24, 0..=3, flexible from 3:
        AddPartitionsToTxnRequest => AddPartitionsToTxnResponse;
    AddOffsetsToTxn = 25, 0..=4, flexible from 3:
        AddOffsetsToTxnRequest => AddOffsetsToTxnResponse;
    EndTxn = 26, 0..=5, flexible from 3:
        EndTxnRequest => EndTxnResponse;
    WriteTxnMarkers = 27, 1..=1, flexible from 1:
        WriteTxnMarkersRequest => WriteTxnMarkersResponse unthrottled;
    TxnOffsetCommit = 28, 0..=5, flexible from 3:
        TxnOffsetCommitRequest => TxnOffsetCommitResponse;
    DescribeAcls = 29, 1..=3, flexible from 2:
        DescribeAclsRequest => DescribeAclsResponse;
    CreateAcls = 30, 1..=3, flexible from 2:
        CreateAclsRequest => CreateAclsResponse;
    DeleteAcls = 31, 1..=3, flexible from 2:
        DeleteAclsRequest => DeleteAclsResponse;
    DescribeConfigs = 32, 1..=4, flexible from 4:
        DescribeConfigsRequest => DescribeConfigsResponse;
    AlterReplicaLogDirs = 34, 1..=2, flexible from 2:
        AlterReplicaLogDirsRequest => AlterReplicaLogDirsResponse;
    DescribeLogDirs = 35, 1..=4, flexible from 2:
        DescribeLogDirsRequest => DescribeLogDirsResponse;
    SaslAuthenticate = 36, 0..=2, flexible from 2:
        SaslAuthenticateRequest => SaslAuthenticateResponse unthrottled;
    CreatePartitions = 37, 0..=3, flexible from 2:
        CreatePartitionsRequest => CreatePartitionsResponse;
    DeleteGroups = 42, 0..=3, flexible from 2:
        DeleteGroupsRequest => DeleteGroupsResponse;
    ElectLeaders = 43, 1..=2, flexible from 2:
        ElectLeadersRequest => ElectLeadersResponse;
    IncrementalAlterConfigs = 44, 0..=1, flexible from 1:
        IncrementalAlterConfigsRequest => IncrementalAlterConfigsResponse;
    AlterPartitionReassignments = 45, 0..=0, flexible from 0:
        AlterPartitionReassignmentsRequest => AlterPartitionReassignmentsResponse;
    ListPartitionReassignments = 46, 0..=0, flexible from 0:
        ListPartitionReassignmentsRequest => ListPartitionReassignmentsResponse;
    OffsetDelete = 47, 0..=0, flexible from 32767:
        OffsetDeleteRequest => OffsetDeleteResponse;
    DescribeClientQuotas = 48, 0..=1, flexible from 1:
        DescribeClientQuotasRequest => DescribeClientQuotasResponse;
    AlterClientQuotas = 49, 0..=1, flexible from 1:
        AlterClientQuotasRequest => AlterClientQuotasResponse;
    DescribeUserScramCredentials = 50, 0..=0, flexible from 0:
        DescribeUserScramCredentialsRequest => DescribeUserScramCredentialsResponse;
    AlterUserScramCredentials = 51, 0..=0, flexible from 0:
        AlterUserScramCredentialsRequest => AlterUserScramCredentialsResponse;
    DescribeProducers = 61, 0..=0, flexible from 0:
        DescribeProducersRequest => DescribeProducersResponse;
    DescribeTransactions = 65, 0..=0, flexible from 0:
        DescribeTransactionsRequest => DescribeTransactionsResponse;
    ListTransactions = 66, 0..=0, flexible from 0:
        ListTransactionsRequest => ListTransactionsResponse;
    ConsumerGroupHeartbeat = 68, 1..=1, flexible from 0:
        ConsumerGroupHeartbeatRequest => ConsumerGroupHeartbeatResponse;
    ConsumerGroupDescribe = 69, 0..=1, flexible from 0:
        ConsumerGroupDescribeRequest => ConsumerGroupDescribeResponse;
    GetTelemetrySubscriptions = 71, 0..=0, flexible from 0:
        GetTelemetrySubscriptionsRequest => GetTelemetrySubscriptionsResponse;
    PushTelemetry = 72, 0..=0, flexible from 0:
        PushTelemetryRequest => PushTelemetryResponse;
    ShareGroupHeartbeat = 76, 1..=1, flexible from 0:
        ShareGroupHeartbeatRequest => ShareGroupHeartbeatResponse;
    ShareGroupDescribe = 77, 1..=1, flexible from 0:
        ShareGroupDescribeRequest => ShareGroupDescribeResponse;
    ShareFetch = 78, 1..=2, flexible from 0:
        ShareFetchRequest => ShareFetchResponse;
    ShareAcknowledge = 79, 1..=2, flexible from 0:
        ShareAcknowledgeRequest => ShareAcknowledgeResponse;
    StreamsGroupDescribe = 89, 0..=0, flexible from 0:
        StreamsGroupDescribeRequest => StreamsGroupDescribeResponse;
    DescribeShareGroupOffsets = 90, 0..=1, flexible from 0:
        DescribeShareGroupOffsetsRequest => DescribeShareGroupOffsetsResponse;
    AlterShareGroupOffsets = 91, 0..=0, flexible from 0:
        AlterShareGroupOffsetsRequest => AlterShareGroupOffsetsResponse;
    DeleteShareGroupOffsets = 92, 0..=0, flexible from 0:
        DeleteShareGroupOffsetsRequest => DeleteShareGroupOffsetsResponse;
}
