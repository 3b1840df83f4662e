//! The one error type of the crate.

mod code;

use std::fmt::{self, Display};
use std::sync::Arc;

pub use code::ErrorCode;

use crate::types::TopicPartition;

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Any error of your own code, such as a handler or a decoder. `?` and `into` convert to it.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// What went wrong, and what can be done about it.
///
/// The text is for people and includes the whole chain of causes. Programs should ask
/// [`kind`](Self::kind), [`code`](Self::code) and the `is_` methods instead of parsing it.
///
/// A mock can make any error that your code must cope with:
///
/// ```
/// use klamm::{Error, ErrorCode, ErrorKind, TopicPartition};
///
/// let late = Error::new(ErrorKind::Timeout, "no answer");
/// assert!(late.is_retriable());
/// let in_doubt = late.outcome_unknown().with_partition(&TopicPartition::new("orders", 3));
/// assert!(in_doubt.is_outcome_unknown() && !in_doubt.is_retriable());
///
/// let denied = Error::from_code(ErrorCode::TOPIC_AUTHORIZATION_FAILED);
/// assert_eq!(denied.kind(), ErrorKind::Authorization);
/// assert_eq!(denied.code(), Some(ErrorCode::TOPIC_AUTHORIZATION_FAILED));
/// assert!(!denied.is_fatal() && denied.fatal().is_fatal());
/// ```
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    code: Option<ErrorCode>,
    retriable: bool,
    outcome_unknown: bool,
    fatal: bool,
    partition: Option<TopicPartition>,
    offset: Option<i64>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

/// The broad class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting or an argument is invalid, or contradicts another.
    Config,
    /// A broker could not be reached, or the connection broke.
    Network,
    /// A deadline passed. The text names the last cause.
    Timeout,
    /// The peer sent bytes that are not valid Kafka protocol.
    Protocol,
    /// The broker and the client did not accept each other's credentials.
    Authentication,
    /// The broker denied access to a topic, a group or the cluster.
    Authorization,
    /// The broker, or this build of the crate, lacks something that is needed.
    Unsupported,
    /// The topic or the partition does not exist.
    UnknownTopic,
    /// The record is larger than the client or the topic allows.
    RecordTooLarge,
    /// `try_send` found no room in `buffer.memory`.
    BufferFull,
    /// A topic is still being looked up. It is mostly the cause that a timeout names.
    MetadataPending,
    /// The record was not written because another one failed, or its transaction was aborted.
    Aborted,
    /// Fetched data could not be decoded.
    Corrupt,
    /// There is no valid offset to read from, and `auto.offset.reset` is `none`.
    NoValidOffset,
    /// The partition is not, or no longer, assigned to this consumer.
    NotAssigned,
    /// Another instance has taken over this one's identity.
    Fenced,
    /// Records were dropped during a panic or with their stream, so they do not count as processed.
    Unprocessed,
    /// A key or a value could not be converted from or to its type.
    Encoding,
    /// A handler failed on a record, so processing stopped.
    Handler,
    /// A record of a share group could not be acknowledged, so it may be delivered again.
    Unacknowledged,
    /// The broker answered with another error: see [`Error::code`].
    Broker,
    /// The handle was closed, or its background tasks have ended.
    Closed,
    /// A prepared transaction cannot be aborted, because it has been committed.
    Committed,
    /// A prepared transaction is too old for the cluster to tell how it ended.
    Expired,
}

impl Error {
    /// The broad class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The broker's error code, if one caused this error or was the last answer before a timeout.
    pub fn code(&self) -> Option<ErrorCode> {
        self.0.code
    }

    /// Whether the same call may succeed later, and repeating it cannot write anything twice.
    pub fn is_retriable(&self) -> bool {
        self.0.retriable && !self.0.outcome_unknown && !self.0.fatal
    }

    /// Whether the operation may have taken effect in spite of this error.
    pub fn is_outcome_unknown(&self) -> bool {
        self.0.outcome_unknown
    }

    /// Whether the handle is finished, so that every later call fails too.
    pub fn is_fatal(&self) -> bool {
        self.0.fatal
    }

    /// The partition that this error is about, if it is about one.
    pub fn topic_partition(&self) -> Option<&TopicPartition> {
        self.0.partition.as_ref()
    }

    /// The offset that this error is about, if it is about one.
    pub fn offset(&self) -> Option<i64> {
        self.0.offset
    }

    /// Makes an error. Those of the kinds `Network`, `Timeout`, `BufferFull` and `MetadataPending`
    /// are retriable, and one of the kind `Closed` is fatal.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        use ErrorKind::*;
        Self(Arc::new(Details {
            kind,
            message: message.to_string(),
            code: None,
            retriable: matches!(kind, Network | Timeout | BufferFull | MetadataPending),
            outcome_unknown: false,
            fatal: kind == Closed,
            partition: None,
            offset: None,
            source: None,
        }))
    }

    /// Makes the error that a broker's `code` stands for, retriable if Kafka calls the code so.
    pub fn from_code(code: ErrorCode) -> Self {
        Self::broker(code, None)
    }

    /// Says which partition this error is about.
    #[must_use]
    pub fn with_partition(self, partition: &TopicPartition) -> Self {
        self.edit(|it| it.partition = Some(partition.clone()))
    }

    /// Says which offset this error is about.
    #[must_use]
    pub fn with_offset(self, offset: i64) -> Self {
        self.edit(|it| it.offset = Some(offset))
    }

    /// Makes it [retriable](Self::is_retriable), unless it is fatal or its outcome is unknown.
    #[must_use]
    pub fn retriable(self) -> Self {
        self.edit(|it| it.retriable = true)
    }

    /// Makes it not [retriable](Self::is_retriable).
    #[must_use]
    pub fn not_retriable(self) -> Self {
        self.edit(|it| it.retriable = false)
    }

    /// Says that the operation [may have taken effect](Self::is_outcome_unknown).
    #[must_use]
    pub fn outcome_unknown(self) -> Self {
        self.edit(|it| it.outcome_unknown = true)
    }

    /// Says that the handle [is finished](Self::is_fatal).
    #[must_use]
    pub fn fatal(self) -> Self {
        self.edit(|it| it.fatal = true)
    }

    /// For the field of that name in a log line.
    pub(crate) fn topic(&self) -> Option<&str> {
        self.topic_partition().map(TopicPartition::topic)
    }

    pub(crate) fn config(message: impl Display) -> Self {
        Self::new(ErrorKind::Config, message)
    }

    pub(crate) fn protocol(message: impl Display) -> Self {
        Self::new(ErrorKind::Protocol, message)
    }

    /// For using something that this build leaves out.
    pub(crate) fn needs_feature(what: &str, feature: &str) -> Self {
        Self::new(ErrorKind::Unsupported, format!("{what} needs klamm's cargo feature `{feature}`"))
    }

    /// For a waiter whose background task has ended without answering it.
    pub(crate) fn task_ended() -> Self {
        let message = "a background task ended: it panicked, or the tokio runtime shut down";
        Self::new(ErrorKind::Closed, message)
    }

    /// For an item that a request named and its response does not.
    pub(crate) fn left_out() -> Self {
        Self::protocol("the response leaves it out").retriable()
    }

    /// A passed deadline, with the last thing that went wrong before it.
    pub(crate) fn timeout(message: impl Display, last_cause: Option<Error>) -> Self {
        let timeout = Self::new(ErrorKind::Timeout, message);
        match last_cause {
            Some(cause) => timeout.with_code_of(&cause).caused_by(cause),
            None => timeout,
        }
    }

    /// A broker's error code, with the broker's own explanation if it sent one.
    pub(crate) fn broker(code: ErrorCode, explanation: Option<&str>) -> Self {
        let message = match explanation.filter(|text| !text.is_empty()) {
            Some(text) => format!("{code} ({text})"),
            None => code.to_string(),
        };
        Self::new(code.kind(), message).edit(|it| {
            it.code = Some(code);
            it.retriable = code.is_retriable();
        })
    }

    /// Whether hearing of both would tell no more than hearing of one.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        (self.kind(), self.code()) == (other.kind(), other.code())
    }

    pub(crate) fn caused_by(self, cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        self.caused_by_boxed(Box::new(cause))
    }

    pub(crate) fn caused_by_any(self, cause: Option<Self>) -> Self {
        match cause {
            Some(cause) => self.caused_by(cause),
            None => self,
        }
    }

    pub(crate) fn caused_by_boxed(self, cause: BoxError) -> Self {
        self.edit(|it| {
            it.message = format!("{}: {cause}", it.message);
            it.source = Some(cause.into());
        })
    }

    /// Says what was being done when this error happened.
    pub(crate) fn context(self, context: impl Display) -> Self {
        self.edit(|it| it.message = format!("{context}: {}", it.message))
    }

    /// Says what the reader can do about this error.
    pub(crate) fn hint(self, hint: impl Display) -> Self {
        self.edit(|it| it.message = format!("{}; {hint}", it.message))
    }

    pub(crate) fn with_kind(self, kind: ErrorKind) -> Self {
        self.edit(|it| it.kind = kind)
    }

    pub(crate) fn with_code_of(self, cause: &Self) -> Self {
        self.edit(|it| it.code = cause.code())
    }

    pub(crate) fn without_code(self) -> Self {
        self.edit(|inner| inner.code = None)
    }

    fn edit(mut self, change: impl FnOnce(&mut Details)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }
}

/// Escapes control characters, because the text quotes brokers and ends up on terminals.
impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.message.chars().try_for_each(|it| match it.is_control() {
            true => write!(f, "{}", it.escape_debug()),
            false => write!(f, "{it}"),
        })
    }
}

/// Short, because this is what `unwrap` and a failing `main` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.0.kind)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.0.source.as_deref()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn is_one_pointer_wide() {
        assert_eq!(size_of::<Option<Error>>(), size_of::<usize>());
    }

    #[test]
    fn a_timeout_keeps_its_last_cause() {
        let cause =
            Error::broker(ErrorCode::NOT_ENOUGH_REPLICAS, Some("1 of 2")).context("broker 3");
        let error = Error::timeout("orders-0 timed out", Some(cause));
        assert_eq!(error.to_string(), "orders-0 timed out: broker 3: NOT_ENOUGH_REPLICAS (1 of 2)");
        assert_eq!(error.kind(), ErrorKind::Timeout);
        assert_eq!(error.code(), Some(ErrorCode::NOT_ENOUGH_REPLICAS));
        assert!(std::error::Error::source(&error).is_some());
    }

    #[test]
    fn a_brokers_words_cannot_act_on_a_terminal() {
        let error = Error::broker(ErrorCode::POLICY_VIOLATION, Some("\x1b[2J\r"));
        assert_eq!(format!("{error:?}"), r"Broker: POLICY_VIOLATION (\u{1b}[2J\r)");
    }

    #[test]
    fn an_unknown_outcome_is_never_retriable() {
        let error = Error::timeout("late", None);
        assert!(error.is_retriable());
        assert!(!error.outcome_unknown().is_retriable());
    }
}
