//! Messages, their headers and their timestamps.

mod borrowed;
mod bytes;
mod headers;
mod owned;
mod sent;

use std::time::SystemTime;

pub use borrowed::BorrowedMessage;
pub(crate) use borrowed::Place;
pub use bytes::{FromBytes, ToBytes};
pub use headers::{BorrowedHeaders, Header, Headers, HeadersIter, OwnedHeaders};
pub use owned::OwnedMessage;
pub(crate) use sent::{Lengths, Page, Sent};

use crate::error::KafkaError;
use crate::util::millis_to_epoch;

/// What a delivery callback is told: the message, and why it failed if it did.
pub type DeliveryResult<'a> = Result<BorrowedMessage<'a>, (KafkaError, BorrowedMessage<'a>)>;

/// A message's time, in milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timestamp {
    /// It has none.
    NotAvailable,
    /// The producer's.
    CreateTime(i64),
    /// The broker's.
    LogAppendTime(i64),
}

impl Timestamp {
    /// The time, whoever gave it.
    pub fn to_millis(self) -> Option<i64> {
        match self {
            Self::NotAvailable | Self::CreateTime(-1) | Self::LogAppendTime(-1) => None,
            Self::CreateTime(millis) | Self::LogAppendTime(millis) => Some(millis),
        }
    }

    /// A producer's timestamp for this moment.
    pub fn now() -> Self {
        SystemTime::now().into()
    }
}

impl From<i64> for Timestamp {
    fn from(millis: i64) -> Self {
        Self::CreateTime(millis)
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        millis_to_epoch(time).into()
    }
}

/// What borrowed and owned messages have in common.
pub trait Message {
    /// The type of its headers.
    type Headers: Headers;

    /// Its key, unless that is null.
    fn key(&self) -> Option<&[u8]>;

    /// Its value, unless that is null.
    fn payload(&self) -> Option<&[u8]>;

    /// Its topic.
    fn topic(&self) -> &str;

    /// The number of its partition.
    fn partition(&self) -> i32;

    /// Its place in that partition.
    fn offset(&self) -> i64;

    /// Its time.
    fn timestamp(&self) -> Timestamp;

    /// Its headers, if it has any.
    fn headers(&self) -> Option<&Self::Headers>;

    /// Its value, seen as `P`.
    fn payload_view<P: ?Sized + FromBytes>(&self) -> Option<Result<&P, P::Error>> {
        self.payload().map(P::from_bytes)
    }

    /// Its key, seen as `K`.
    fn key_view<K: ?Sized + FromBytes>(&self) -> Option<Result<&K, K::Error>> {
        self.key().map(K::from_bytes)
    }
}
