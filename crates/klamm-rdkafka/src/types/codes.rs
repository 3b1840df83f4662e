//! Error codes, under their Rust names and their C names.

macro_rules! codes {
    ($($name:ident = $number:literal, $c_name:ident;)*) => {
        /// An error code: a broker's if it is positive or -1, and otherwise the client's own.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        #[expect(missing_docs, reason = "the names are those of Kafka's protocol guide")]
        pub enum RDKafkaErrorCode {
            $($name = $number,)*
        }

        /// The same codes as [`RDKafkaErrorCode`], under their names in C.
        #[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
        #[repr(i32)]
        #[expect(missing_docs, non_camel_case_types)]
        pub enum RDKafkaRespErr {
            $($c_name = $number,)*
        }

        impl From<RDKafkaRespErr> for RDKafkaErrorCode {
            fn from(code: RDKafkaRespErr) -> Self {
                match code {
                    $(RDKafkaRespErr::$c_name => Self::$name,)*
                }
            }
        }

        impl RDKafkaRespErr {
            pub(crate) fn of(code: RDKafkaErrorCode) -> Self {
                match code {
                    $(RDKafkaErrorCode::$name => Self::$c_name,)*
                }
            }

            pub(crate) fn from_number(number: i32) -> Option<Self> {
                match number {
                    $($number => Some(Self::$c_name),)*
                    _ => None,
                }
            }
        }
    };
}

codes! {
    Begin = -200, RD_KAFKA_RESP_ERR__BEGIN;
    BadMessage = -199, RD_KAFKA_RESP_ERR__BAD_MSG;
    BadCompression = -198, RD_KAFKA_RESP_ERR__BAD_COMPRESSION;
    BrokerDestroy = -197, RD_KAFKA_RESP_ERR__DESTROY;
    Fail = -196, RD_KAFKA_RESP_ERR__FAIL;
    BrokerTransportFailure = -195, RD_KAFKA_RESP_ERR__TRANSPORT;
    CriticalSystemResource = -194, RD_KAFKA_RESP_ERR__CRIT_SYS_RESOURCE;
    Resolve = -193, RD_KAFKA_RESP_ERR__RESOLVE;
    MessageTimedOut = -192, RD_KAFKA_RESP_ERR__MSG_TIMED_OUT;
    PartitionEOF = -191, RD_KAFKA_RESP_ERR__PARTITION_EOF;
    UnknownPartition = -190, RD_KAFKA_RESP_ERR__UNKNOWN_PARTITION;
    FileSystem = -189, RD_KAFKA_RESP_ERR__FS;
    UnknownTopic = -188, RD_KAFKA_RESP_ERR__UNKNOWN_TOPIC;
    AllBrokersDown = -187, RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN;
    InvalidArgument = -186, RD_KAFKA_RESP_ERR__INVALID_ARG;
    OperationTimedOut = -185, RD_KAFKA_RESP_ERR__TIMED_OUT;
    QueueFull = -184, RD_KAFKA_RESP_ERR__QUEUE_FULL;
    ISRInsufficient = -183, RD_KAFKA_RESP_ERR__ISR_INSUFF;
    NodeUpdate = -182, RD_KAFKA_RESP_ERR__NODE_UPDATE;
    SSL = -181, RD_KAFKA_RESP_ERR__SSL;
    WaitingForCoordinator = -180, RD_KAFKA_RESP_ERR__WAIT_COORD;
    UnknownGroup = -179, RD_KAFKA_RESP_ERR__UNKNOWN_GROUP;
    InProgress = -178, RD_KAFKA_RESP_ERR__IN_PROGRESS;
    PreviousInProgress = -177, RD_KAFKA_RESP_ERR__PREV_IN_PROGRESS;
    ExistingSubscription = -176, RD_KAFKA_RESP_ERR__EXISTING_SUBSCRIPTION;
    AssignPartitions = -175, RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
    RevokePartitions = -174, RD_KAFKA_RESP_ERR__REVOKE_PARTITIONS;
    Conflict = -173, RD_KAFKA_RESP_ERR__CONFLICT;
    State = -172, RD_KAFKA_RESP_ERR__STATE;
    UnknownProtocol = -171, RD_KAFKA_RESP_ERR__UNKNOWN_PROTOCOL;
    NotImplemented = -170, RD_KAFKA_RESP_ERR__NOT_IMPLEMENTED;
    Authentication = -169, RD_KAFKA_RESP_ERR__AUTHENTICATION;
    NoOffset = -168, RD_KAFKA_RESP_ERR__NO_OFFSET;
    Outdated = -167, RD_KAFKA_RESP_ERR__OUTDATED;
    TimedOutQueue = -166, RD_KAFKA_RESP_ERR__TIMED_OUT_QUEUE;
    UnsupportedFeature = -165, RD_KAFKA_RESP_ERR__UNSUPPORTED_FEATURE;
    WaitCache = -164, RD_KAFKA_RESP_ERR__WAIT_CACHE;
    Interrupted = -163, RD_KAFKA_RESP_ERR__INTR;
    KeySerialization = -162, RD_KAFKA_RESP_ERR__KEY_SERIALIZATION;
    ValueSerialization = -161, RD_KAFKA_RESP_ERR__VALUE_SERIALIZATION;
    KeyDeserialization = -160, RD_KAFKA_RESP_ERR__KEY_DESERIALIZATION;
    ValueDeserialization = -159, RD_KAFKA_RESP_ERR__VALUE_DESERIALIZATION;
    Partial = -158, RD_KAFKA_RESP_ERR__PARTIAL;
    ReadOnly = -157, RD_KAFKA_RESP_ERR__READ_ONLY;
    NoEnt = -156, RD_KAFKA_RESP_ERR__NOENT;
    Underflow = -155, RD_KAFKA_RESP_ERR__UNDERFLOW;
    InvalidType = -154, RD_KAFKA_RESP_ERR__INVALID_TYPE;
    Retry = -153, RD_KAFKA_RESP_ERR__RETRY;
    PurgeQueue = -152, RD_KAFKA_RESP_ERR__PURGE_QUEUE;
    PurgeInflight = -151, RD_KAFKA_RESP_ERR__PURGE_INFLIGHT;
    Fatal = -150, RD_KAFKA_RESP_ERR__FATAL;
    Inconsistent = -149, RD_KAFKA_RESP_ERR__INCONSISTENT;
    GaplessGuarantee = -148, RD_KAFKA_RESP_ERR__GAPLESS_GUARANTEE;
    PollExceeded = -147, RD_KAFKA_RESP_ERR__MAX_POLL_EXCEEDED;
    UnknownBroker = -146, RD_KAFKA_RESP_ERR__UNKNOWN_BROKER;
    NotConfigured = -145, RD_KAFKA_RESP_ERR__NOT_CONFIGURED;
    Fenced = -144, RD_KAFKA_RESP_ERR__FENCED;
    Application = -143, RD_KAFKA_RESP_ERR__APPLICATION;
    AssignmentLost = -142, RD_KAFKA_RESP_ERR__ASSIGNMENT_LOST;
    Noop = -141, RD_KAFKA_RESP_ERR__NOOP;
    AutoOffsetReset = -140, RD_KAFKA_RESP_ERR__AUTO_OFFSET_RESET;
    LogTruncation = -139, RD_KAFKA_RESP_ERR__LOG_TRUNCATION;
    InvalidDifferentRecord = -138, RD_KAFKA_RESP_ERR__INVALID_DIFFERENT_RECORD;
    DestroyBroker = -137, RD_KAFKA_RESP_ERR__DESTROY_BROKER;
    End = -100, RD_KAFKA_RESP_ERR__END;
    Unknown = -1, RD_KAFKA_RESP_ERR_UNKNOWN;
    NoError = 0, RD_KAFKA_RESP_ERR_NO_ERROR;
    OffsetOutOfRange = 1, RD_KAFKA_RESP_ERR_OFFSET_OUT_OF_RANGE;
    InvalidMessage = 2, RD_KAFKA_RESP_ERR_INVALID_MSG;
    UnknownTopicOrPartition = 3, RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART;
    InvalidMessageSize = 4, RD_KAFKA_RESP_ERR_INVALID_MSG_SIZE;
    LeaderNotAvailable = 5, RD_KAFKA_RESP_ERR_LEADER_NOT_AVAILABLE;
    NotLeaderForPartition = 6, RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION;
    RequestTimedOut = 7, RD_KAFKA_RESP_ERR_REQUEST_TIMED_OUT;
    BrokerNotAvailable = 8, RD_KAFKA_RESP_ERR_BROKER_NOT_AVAILABLE;
    ReplicaNotAvailable = 9, RD_KAFKA_RESP_ERR_REPLICA_NOT_AVAILABLE;
    MessageSizeTooLarge = 10, RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE;
    StaleControllerEpoch = 11, RD_KAFKA_RESP_ERR_STALE_CTRL_EPOCH;
    OffsetMetadataTooLarge = 12, RD_KAFKA_RESP_ERR_OFFSET_METADATA_TOO_LARGE;
    NetworkException = 13, RD_KAFKA_RESP_ERR_NETWORK_EXCEPTION;
    CoordinatorLoadInProgress = 14, RD_KAFKA_RESP_ERR_COORDINATOR_LOAD_IN_PROGRESS;
    CoordinatorNotAvailable = 15, RD_KAFKA_RESP_ERR_COORDINATOR_NOT_AVAILABLE;
    NotCoordinator = 16, RD_KAFKA_RESP_ERR_NOT_COORDINATOR;
    InvalidTopic = 17, RD_KAFKA_RESP_ERR_TOPIC_EXCEPTION;
    MessageBatchTooLarge = 18, RD_KAFKA_RESP_ERR_RECORD_LIST_TOO_LARGE;
    NotEnoughReplicas = 19, RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS;
    NotEnoughReplicasAfterAppend = 20, RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS_AFTER_APPEND;
    InvalidRequiredAcks = 21, RD_KAFKA_RESP_ERR_INVALID_REQUIRED_ACKS;
    IllegalGeneration = 22, RD_KAFKA_RESP_ERR_ILLEGAL_GENERATION;
    InconsistentGroupProtocol = 23, RD_KAFKA_RESP_ERR_INCONSISTENT_GROUP_PROTOCOL;
    InvalidGroupId = 24, RD_KAFKA_RESP_ERR_INVALID_GROUP_ID;
    UnknownMemberId = 25, RD_KAFKA_RESP_ERR_UNKNOWN_MEMBER_ID;
    InvalidSessionTimeout = 26, RD_KAFKA_RESP_ERR_INVALID_SESSION_TIMEOUT;
    RebalanceInProgress = 27, RD_KAFKA_RESP_ERR_REBALANCE_IN_PROGRESS;
    InvalidCommitOffsetSize = 28, RD_KAFKA_RESP_ERR_INVALID_COMMIT_OFFSET_SIZE;
    TopicAuthorizationFailed = 29, RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED;
    GroupAuthorizationFailed = 30, RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED;
    ClusterAuthorizationFailed = 31, RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED;
    InvalidTimestamp = 32, RD_KAFKA_RESP_ERR_INVALID_TIMESTAMP;
    UnsupportedSASLMechanism = 33, RD_KAFKA_RESP_ERR_UNSUPPORTED_SASL_MECHANISM;
    IllegalSASLState = 34, RD_KAFKA_RESP_ERR_ILLEGAL_SASL_STATE;
    UnsupportedVersion = 35, RD_KAFKA_RESP_ERR_UNSUPPORTED_VERSION;
    TopicAlreadyExists = 36, RD_KAFKA_RESP_ERR_TOPIC_ALREADY_EXISTS;
    InvalidPartitions = 37, RD_KAFKA_RESP_ERR_INVALID_PARTITIONS;
    InvalidReplicationFactor = 38, RD_KAFKA_RESP_ERR_INVALID_REPLICATION_FACTOR;
    InvalidReplicaAssignment = 39, RD_KAFKA_RESP_ERR_INVALID_REPLICA_ASSIGNMENT;
    InvalidConfig = 40, RD_KAFKA_RESP_ERR_INVALID_CONFIG;
    NotController = 41, RD_KAFKA_RESP_ERR_NOT_CONTROLLER;
    InvalidRequest = 42, RD_KAFKA_RESP_ERR_INVALID_REQUEST;
    UnsupportedForMessageFormat = 43, RD_KAFKA_RESP_ERR_UNSUPPORTED_FOR_MESSAGE_FORMAT;
    PolicyViolation = 44, RD_KAFKA_RESP_ERR_POLICY_VIOLATION;
    OutOfOrderSequenceNumber = 45, RD_KAFKA_RESP_ERR_OUT_OF_ORDER_SEQUENCE_NUMBER;
    DuplicateSequenceNumber = 46, RD_KAFKA_RESP_ERR_DUPLICATE_SEQUENCE_NUMBER;
    InvalidProducerEpoch = 47, RD_KAFKA_RESP_ERR_INVALID_PRODUCER_EPOCH;
    InvalidTransactionalState = 48, RD_KAFKA_RESP_ERR_INVALID_TXN_STATE;
    InvalidProducerIdMapping = 49, RD_KAFKA_RESP_ERR_INVALID_PRODUCER_ID_MAPPING;
    InvalidTransactionTimeout = 50, RD_KAFKA_RESP_ERR_INVALID_TRANSACTION_TIMEOUT;
    ConcurrentTransactions = 51, RD_KAFKA_RESP_ERR_CONCURRENT_TRANSACTIONS;
    TransactionCoordinatorFenced = 52, RD_KAFKA_RESP_ERR_TRANSACTION_COORDINATOR_FENCED;
    TransactionalIdAuthorizationFailed = 53, RD_KAFKA_RESP_ERR_TRANSACTIONAL_ID_AUTHORIZATION_FAILED;
    SecurityDisabled = 54, RD_KAFKA_RESP_ERR_SECURITY_DISABLED;
    OperationNotAttempted = 55, RD_KAFKA_RESP_ERR_OPERATION_NOT_ATTEMPTED;
    KafkaStorageError = 56, RD_KAFKA_RESP_ERR_KAFKA_STORAGE_ERROR;
    LogDirNotFound = 57, RD_KAFKA_RESP_ERR_LOG_DIR_NOT_FOUND;
    SaslAuthenticationFailed = 58, RD_KAFKA_RESP_ERR_SASL_AUTHENTICATION_FAILED;
    UnknownProducerId = 59, RD_KAFKA_RESP_ERR_UNKNOWN_PRODUCER_ID;
    ReassignmentInProgress = 60, RD_KAFKA_RESP_ERR_REASSIGNMENT_IN_PROGRESS;
    DelegationTokenAuthDisabled = 61, RD_KAFKA_RESP_ERR_DELEGATION_TOKEN_AUTH_DISABLED;
    DelegationTokenNotFound = 62, RD_KAFKA_RESP_ERR_DELEGATION_TOKEN_NOT_FOUND;
    DelegationTokenOwnerMismatch = 63, RD_KAFKA_RESP_ERR_DELEGATION_TOKEN_OWNER_MISMATCH;
    DelegationTokenRequestNotAllowed = 64, RD_KAFKA_RESP_ERR_DELEGATION_TOKEN_REQUEST_NOT_ALLOWED;
    DelegationTokenAuthorizationFailed = 65, RD_KAFKA_RESP_ERR_DELEGATION_TOKEN_AUTHORIZATION_FAILED;
    DelegationTokenExpired = 66, RD_KAFKA_RESP_ERR_DELEGATION_TOKEN_EXPIRED;
    InvalidPrincipalType = 67, RD_KAFKA_RESP_ERR_INVALID_PRINCIPAL_TYPE;
    NonEmptyGroup = 68, RD_KAFKA_RESP_ERR_NON_EMPTY_GROUP;
    GroupIdNotFound = 69, RD_KAFKA_RESP_ERR_GROUP_ID_NOT_FOUND;
    FetchSessionIdNotFound = 70, RD_KAFKA_RESP_ERR_FETCH_SESSION_ID_NOT_FOUND;
    InvalidFetchSessionEpoch = 71, RD_KAFKA_RESP_ERR_INVALID_FETCH_SESSION_EPOCH;
    ListenerNotFound = 72, RD_KAFKA_RESP_ERR_LISTENER_NOT_FOUND;
    TopicDeletionDisabled = 73, RD_KAFKA_RESP_ERR_TOPIC_DELETION_DISABLED;
    FencedLeaderEpoch = 74, RD_KAFKA_RESP_ERR_FENCED_LEADER_EPOCH;
    UnknownLeaderEpoch = 75, RD_KAFKA_RESP_ERR_UNKNOWN_LEADER_EPOCH;
    UnsupportedCompressionType = 76, RD_KAFKA_RESP_ERR_UNSUPPORTED_COMPRESSION_TYPE;
    StaleBrokerEpoch = 77, RD_KAFKA_RESP_ERR_STALE_BROKER_EPOCH;
    OffsetNotAvailable = 78, RD_KAFKA_RESP_ERR_OFFSET_NOT_AVAILABLE;
    MemberIdRequired = 79, RD_KAFKA_RESP_ERR_MEMBER_ID_REQUIRED;
    PreferredLeaderNotAvailable = 80, RD_KAFKA_RESP_ERR_PREFERRED_LEADER_NOT_AVAILABLE;
    GroupMaxSizeReached = 81, RD_KAFKA_RESP_ERR_GROUP_MAX_SIZE_REACHED;
    FencedInstanceId = 82, RD_KAFKA_RESP_ERR_FENCED_INSTANCE_ID;
    EligibleLeadersNotAvailable = 83, RD_KAFKA_RESP_ERR_ELIGIBLE_LEADERS_NOT_AVAILABLE;
    ElectionNotNeeded = 84, RD_KAFKA_RESP_ERR_ELECTION_NOT_NEEDED;
    NoReassignmentInProgress = 85, RD_KAFKA_RESP_ERR_NO_REASSIGNMENT_IN_PROGRESS;
    GroupSubscribedToTopic = 86, RD_KAFKA_RESP_ERR_GROUP_SUBSCRIBED_TO_TOPIC;
    InvalidRecord = 87, RD_KAFKA_RESP_ERR_INVALID_RECORD;
    UnstableOffsetCommit = 88, RD_KAFKA_RESP_ERR_UNSTABLE_OFFSET_COMMIT;
    ThrottlingQuotaExceeded = 89, RD_KAFKA_RESP_ERR_THROTTLING_QUOTA_EXCEEDED;
    ProducerFenced = 90, RD_KAFKA_RESP_ERR_PRODUCER_FENCED;
    ResourceNotFound = 91, RD_KAFKA_RESP_ERR_RESOURCE_NOT_FOUND;
    DuplicateResource = 92, RD_KAFKA_RESP_ERR_DUPLICATE_RESOURCE;
    UnacceptableCredential = 93, RD_KAFKA_RESP_ERR_UNACCEPTABLE_CREDENTIAL;
    InconsistentVoterSet = 94, RD_KAFKA_RESP_ERR_INCONSISTENT_VOTER_SET;
    InvalidUpdateVersion = 95, RD_KAFKA_RESP_ERR_INVALID_UPDATE_VERSION;
    FeatureUpdateFailed = 96, RD_KAFKA_RESP_ERR_FEATURE_UPDATE_FAILED;
    PrincipalDeserializationFailure = 97, RD_KAFKA_RESP_ERR_PRINCIPAL_DESERIALIZATION_FAILURE;
    UnknownTopicId = 100, RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_ID;
    InconsistentTopicId = 103, RD_KAFKA_RESP_ERR_INCONSISTENT_TOPIC_ID;
    FencedMemberEpoch = 110, RD_KAFKA_RESP_ERR_FENCED_MEMBER_EPOCH;
    UnreleasedInstanceId = 111, RD_KAFKA_RESP_ERR_UNRELEASED_INSTANCE_ID;
    UnsupportedAssignor = 112, RD_KAFKA_RESP_ERR_UNSUPPORTED_ASSIGNOR;
    StaleMemberEpoch = 113, RD_KAFKA_RESP_ERR_STALE_MEMBER_EPOCH;
    MismatchedEndpointType = 114, RD_KAFKA_RESP_ERR_MISMATCHED_ENDPOINT_TYPE;
    UnsupportedEndpointType = 115, RD_KAFKA_RESP_ERR_UNSUPPORTED_ENDPOINT_TYPE;
    UnknownControllerId = 116, RD_KAFKA_RESP_ERR_UNKNOWN_CONTROLLER_ID;
    UnknownSubscriptionId = 117, RD_KAFKA_RESP_ERR_UNKNOWN_SUBSCRIPTION_ID;
    TelemetryTooLarge = 118, RD_KAFKA_RESP_ERR_TELEMETRY_TOO_LARGE;
    InvalidRegistration = 119, RD_KAFKA_RESP_ERR_INVALID_REGISTRATION;
    TransactionAbortable = 120, RD_KAFKA_RESP_ERR_TRANSACTION_ABORTABLE;
    InvalidRecordState = 121, RD_KAFKA_RESP_ERR_INVALID_RECORD_STATE;
    ShareSessionNotFound = 122, RD_KAFKA_RESP_ERR_SHARE_SESSION_NOT_FOUND;
    InvalidShareSessionEpoch = 123, RD_KAFKA_RESP_ERR_INVALID_SHARE_SESSION_EPOCH;
    FencedStateEpoch = 124, RD_KAFKA_RESP_ERR_FENCED_STATE_EPOCH;
    InvalidVoterKey = 125, RD_KAFKA_RESP_ERR_INVALID_VOTER_KEY;
    DuplicateVoter = 126, RD_KAFKA_RESP_ERR_DUPLICATE_VOTER;
    VoterNotFound = 127, RD_KAFKA_RESP_ERR_VOTER_NOT_FOUND;
    InvalidRegularExpression = 128, RD_KAFKA_RESP_ERR_INVALID_REGULAR_EXPRESSION;
    RebootstrapRequired = 129, RD_KAFKA_RESP_ERR_REBOOTSTRAP_REQUIRED;
    StreamsInvalidTopology = 130, RD_KAFKA_RESP_ERR_STREAMS_INVALID_TOPOLOGY;
    StreamsInvalidTopologyEpoch = 131, RD_KAFKA_RESP_ERR_STREAMS_INVALID_TOPOLOGY_EPOCH;
    StreamsTopologyFenced = 132, RD_KAFKA_RESP_ERR_STREAMS_TOPOLOGY_FENCED;
    ShareSessionLimitReached = 133, RD_KAFKA_RESP_ERR_SHARE_SESSION_LIMIT_REACHED;
    EndAll = 134, RD_KAFKA_RESP_ERR_END_ALL;
}
