//! Errors, and which code stands for each of klamm's.

use std::ffi::NulError;
use std::fmt;

use klamm::ErrorKind;

pub use crate::types::RDKafkaErrorCode;
use crate::types::{RDKafkaConfRes, RDKafkaRespErr};

/// The result of most calls.
pub type KafkaResult<T> = Result<T, KafkaError>;

/// A status that may stand for a failure.
pub trait IsError {
    /// Whether it does.
    fn is_error(&self) -> bool;
}

impl IsError for RDKafkaRespErr {
    fn is_error(&self) -> bool {
        *self != Self::RD_KAFKA_RESP_ERR_NO_ERROR
    }
}

impl IsError for RDKafkaConfRes {
    fn is_error(&self) -> bool {
        *self != Self::RD_KAFKA_CONF_OK
    }
}

impl IsError for RDKafkaError {
    fn is_error(&self) -> bool {
        self.code != RDKafkaErrorCode::NoError
    }
}

/// What the application should do about a transaction's error.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Remedy {
    Retry,
    Abort,
    /// The producer is finished.
    Replace,
    /// The call was a mistake.
    None,
}

/// The failure of a transaction's call. Two are equal if their codes are.
#[derive(Clone)]
pub struct RDKafkaError {
    pub(crate) code: RDKafkaErrorCode,
    pub(crate) text: String,
    pub(crate) remedy: Remedy,
}

impl RDKafkaError {
    /// Its code.
    pub fn code(&self) -> RDKafkaErrorCode {
        self.code
    }

    /// The name of its code in C, without the common prefix.
    pub fn name(&self) -> String {
        self.code.short_name()
    }

    /// Its cause, in klamm's words.
    pub fn string(&self) -> String {
        self.text.clone()
    }

    /// Whether the producer is finished.
    pub fn is_fatal(&self) -> bool {
        self.remedy == Remedy::Replace
    }

    /// Whether the same call can be made again.
    pub fn is_retriable(&self) -> bool {
        self.remedy == Remedy::Retry
    }

    /// Whether the transaction must be aborted before another begins.
    pub fn txn_requires_abort(&self) -> bool {
        self.remedy == Remedy::Abort
    }
}

impl PartialEq for RDKafkaError {
    fn eq(&self, other: &Self) -> bool {
        self.code == other.code
    }
}

impl Eq for RDKafkaError {}

impl fmt::Debug for RDKafkaError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RDKafkaError({self})")
    }
}

impl fmt::Display for RDKafkaError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for RDKafkaError {}

/// What failed, with a code or a description.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum KafkaError {
    /// An admin call's arguments contradict each other.
    AdminOpCreation(String),
    /// An admin call, as a whole.
    AdminOp(RDKafkaErrorCode),
    /// The client was dropped first.
    Canceled,
    /// A property: the verdict, its reason, the name and the value.
    ClientConfig(RDKafkaConfRes, String, String, String),
    /// Making a client.
    ClientCreation(String),
    /// A commit.
    ConsumerCommit(RDKafkaErrorCode),
    /// Closing a consumer.
    ConsumerQueueClose(RDKafkaErrorCode),
    /// A flush.
    Flush(RDKafkaErrorCode),
    /// The client as a whole.
    Global(RDKafkaErrorCode),
    /// Listing groups.
    GroupListFetch(RDKafkaErrorCode),
    /// Consuming, which goes on.
    MessageConsumption(RDKafkaErrorCode),
    /// Consuming, which has ended.
    MessageConsumptionFatal(RDKafkaErrorCode),
    /// Sending a record.
    MessageProduction(RDKafkaErrorCode),
    /// Looking up metadata or offsets.
    MetadataFetch(RDKafkaErrorCode),
    /// Nothing came in time.
    NoMessageReceived,
    /// Text has a NUL character.
    Nul(NulError),
    /// One partition of a list.
    OffsetFetch(RDKafkaErrorCode),
    /// No failure: this partition has been read to its end.
    PartitionEOF(i32),
    /// Pausing or resuming.
    PauseResume(String),
    /// A rebalance.
    Rebalance(RDKafkaErrorCode),
    /// A seek.
    Seek(String),
    /// Putting an offset in a list.
    SetPartitionOffset(RDKafkaErrorCode),
    /// Storing an offset.
    StoreOffset(RDKafkaErrorCode),
    /// Subscribing or assigning.
    Subscription(String),
    /// A transaction's call.
    Transaction(RDKafkaError),
    /// A call on a mock cluster.
    MockCluster(RDKafkaErrorCode),
}

enum Detail<'a> {
    Code(&'a RDKafkaErrorCode),
    Text(String),
}

impl KafkaError {
    /// Its code, if it has one.
    pub fn rdkafka_error_code(&self) -> Option<RDKafkaErrorCode> {
        match (self, self.parts().1) {
            (Self::Transaction(error), _) => Some(error.code),
            (_, Detail::Code(code)) => Some(*code),
            (_, Detail::Text(_)) => None,
        }
    }

    fn parts(&self) -> (&'static str, Detail<'_>) {
        use Detail::{Code, Text};
        match self {
            Self::AdminOpCreation(text) => ("Admin operation creation error", Text(text.clone())),
            Self::AdminOp(code) => ("Admin operation error", Code(code)),
            Self::Canceled => ("Canceled", Text("the client was dropped".into())),
            Self::ClientConfig(_, reason, name, value) => {
                ("Client config error", Text(format!("{reason} {name} {value}")))
            }
            Self::ClientCreation(text) => ("Client creation error", Text(text.clone())),
            Self::ConsumerCommit(code) => ("Consumer commit error", Code(code)),
            Self::ConsumerQueueClose(code) => ("Consumer queue close error", Code(code)),
            Self::Flush(code) => ("Flush error", Code(code)),
            Self::Global(code) => ("Global error", Code(code)),
            Self::GroupListFetch(code) => ("Group list fetch error", Code(code)),
            Self::MessageConsumption(code) => ("Message consumption error", Code(code)),
            Self::MessageConsumptionFatal(code) => {
                ("(Fatal) Message consumption error", Code(code))
            }
            Self::MessageProduction(code) => ("Message production error", Code(code)),
            Self::MetadataFetch(code) => ("Meta data fetch error", Code(code)),
            Self::NoMessageReceived => ("No message received", Text("the time was up".into())),
            Self::Nul(error) => ("FFI nul error", Text(error.to_string())),
            Self::OffsetFetch(code) => ("Offset fetch error", Code(code)),
            Self::PartitionEOF(partition) => ("Partition EOF", Text(partition.to_string())),
            Self::PauseResume(text) => ("Pause/resume error", Text(text.clone())),
            Self::Rebalance(code) => ("Rebalance error", Code(code)),
            Self::Seek(text) => ("Seek error", Text(text.clone())),
            Self::SetPartitionOffset(code) => ("Set partition offset error", Code(code)),
            Self::StoreOffset(code) => ("Store offset error", Code(code)),
            Self::Subscription(text) => ("Subscription error", Text(text.clone())),
            Self::Transaction(error) => ("Transaction error", Text(error.string())),
            Self::MockCluster(code) => ("Mock cluster error", Code(code)),
        }
    }
}

impl fmt::Display for KafkaError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.parts() {
            (what, Detail::Code(code)) => write!(f, "{what}: {code}"),
            (what, Detail::Text(text)) => write!(f, "{what}: {text}"),
        }
    }
}

impl fmt::Debug for KafkaError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "KafkaError ({self})")
    }
}

impl std::error::Error for KafkaError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match (self, self.parts().1) {
            (Self::Transaction(error), _) => Some(error),
            (_, Detail::Code(code)) => Some(code),
            (_, Detail::Text(_)) => None,
        }
    }
}

impl From<NulError> for KafkaError {
    fn from(error: NulError) -> Self {
        Self::Nul(error)
    }
}

/// A code alone would lose klamm's words, which name the cause.
pub(crate) fn logged_code_of(error: &klamm::Error) -> RDKafkaErrorCode {
    log::debug!("{error}");
    code_of(error)
}

/// The code that librdkafka gives the same failure.
pub(crate) fn code_of(error: &klamm::Error) -> RDKafkaErrorCode {
    use RDKafkaErrorCode::*;
    let brokers = error.code().map(|code| {
        RDKafkaRespErr::from_number(i16::from(code).into()).map_or(Unknown, Into::into)
    });
    match error.kind() {
        ErrorKind::Timeout => OperationTimedOut,
        ErrorKind::Authentication => Authentication,
        ErrorKind::NotAssigned => AssignmentLost,
        ErrorKind::NoValidOffset => AutoOffsetReset,
        ErrorKind::Fenced if brokers != Some(FencedInstanceId) => Fenced,
        kind => brokers.unwrap_or(match kind {
            ErrorKind::Config => InvalidArgument,
            ErrorKind::Network => BrokerTransportFailure,
            ErrorKind::Protocol | ErrorKind::Corrupt => BadMessage,
            ErrorKind::Unsupported => UnsupportedFeature,
            ErrorKind::UnknownTopic => UnknownTopicOrPartition,
            ErrorKind::RecordTooLarge => MessageSizeTooLarge,
            ErrorKind::BufferFull => QueueFull,
            ErrorKind::Closed | ErrorKind::Aborted => State,
            _ => Fail,
        }),
    }
}
