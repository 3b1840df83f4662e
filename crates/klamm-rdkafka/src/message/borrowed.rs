//! A message that was received, or whose delivery is being reported.

use std::fmt;
use std::marker::PhantomData;
use std::sync::OnceLock;

use klamm::{OwnedRecord, TopicPartition};

use super::{BorrowedHeaders, Message, OwnedMessage, Sent, Timestamp};
use crate::runtime::runtime;

/// A message whose bytes are its client's. One that was received keeps its whole fetch in memory, so
/// [`detach`](Self::detach) what you keep for long.
pub struct BorrowedMessage<'a>(Origin, PhantomData<&'a ()>);

/// Two words, as in rdkafka, since programs keep many and some assert their size.
enum Origin {
    /// One that was received, and has no headers.
    Plain(OwnedRecord),
    /// `None` only while it is dropped.
    Boxed(Option<Box<Boxed>>),
}

enum Boxed {
    /// Its headers are copied when they are first asked for.
    Received(OwnedRecord, OnceLock<Option<BorrowedHeaders>>),
    Sent(Sent, Place),
}

enum View<'a> {
    Received(&'a OwnedRecord),
    Sent(&'a Sent, &'a Place),
}

/// klamm hands a record out again if a panic drops it, and librdkafka does not.
impl Drop for Origin {
    #[inline]
    fn drop(&mut self) {
        if std::thread::panicking() && !matches!(self, Self::Boxed(None)) {
            let origin = std::mem::replace(self, Self::Boxed(None));
            runtime().spawn(async { drop(origin) });
        }
    }
}

/// Where a record went, as far as is known.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub(crate) partition: i32,
    pub(crate) offset: i64,
    pub(crate) timestamp: Timestamp,
}

impl BorrowedMessage<'_> {
    #[inline]
    pub(crate) fn received(record: OwnedRecord) -> Self {
        match record.headers().next() {
            None => Self(Origin::Plain(record), PhantomData),
            Some(_) => Self::boxed(Boxed::Received(record, OnceLock::new())),
        }
    }

    #[inline]
    pub(crate) fn sent(sent: Sent, place: Place) -> Self {
        Self::boxed(Boxed::Sent(sent, place))
    }

    fn boxed(parts: Boxed) -> Self {
        Self(Origin::Boxed(Some(parts.into())), PhantomData)
    }

    #[inline]
    fn view(&self) -> View<'_> {
        match &self.0 {
            Origin::Plain(record) => View::Received(record),
            Origin::Boxed(parts) => match parts.as_deref().expect("it has not been dropped") {
                Boxed::Received(record, _) => View::Received(record),
                Boxed::Sent(sent, place) => View::Sent(sent, place),
            },
        }
    }

    /// The place after it, which is what its commit stores.
    pub(crate) fn checkpoint(&self) -> klamm::Checkpoint {
        let partition = match self.view() {
            View::Received(it) => it.topic_partition().clone(),
            View::Sent(..) => TopicPartition::new(self.topic(), self.partition()),
        };
        klamm::Checkpoint::new(partition, self.offset().saturating_add(1))
    }

    /// The length of its key, which is 0 for none.
    pub fn key_len(&self) -> usize {
        self.key().map_or(0, <[u8]>::len)
    }

    /// The length of its payload, which is 0 for none.
    pub fn payload_len(&self) -> usize {
        self.payload().map_or(0, <[u8]>::len)
    }

    /// A copy that owns its parts.
    pub fn detach(&self) -> OwnedMessage {
        OwnedMessage::new(
            self.payload().map(Vec::from),
            self.key().map(Vec::from),
            self.topic().into(),
            self.timestamp(),
            self.partition(),
            self.offset(),
            self.headers().map(BorrowedHeaders::detach),
        )
    }
}

impl Message for BorrowedMessage<'_> {
    type Headers = BorrowedHeaders;

    #[inline]
    fn key(&self) -> Option<&[u8]> {
        match self.view() {
            View::Received(it) => it.key(),
            View::Sent(sent, _) => sent.key(),
        }
    }

    #[inline]
    fn payload(&self) -> Option<&[u8]> {
        match self.view() {
            View::Received(it) => it.value(),
            View::Sent(sent, _) => sent.payload(),
        }
    }

    fn topic(&self) -> &str {
        match self.view() {
            View::Received(it) => it.topic(),
            View::Sent(sent, _) => sent.topic(),
        }
    }

    fn partition(&self) -> i32 {
        match self.view() {
            View::Received(it) => it.partition(),
            View::Sent(_, place) => place.partition,
        }
    }

    #[inline]
    fn offset(&self) -> i64 {
        match self.view() {
            View::Received(it) => it.offset(),
            View::Sent(_, place) => place.offset,
        }
    }

    fn timestamp(&self) -> Timestamp {
        match self.view() {
            View::Received(it) => match it.timestamp() {
                -1 => Timestamp::NotAvailable,
                millis if it.is_log_append_time() => Timestamp::LogAppendTime(millis),
                millis => Timestamp::CreateTime(millis),
            },
            View::Sent(_, place) => place.timestamp,
        }
    }

    fn headers(&self) -> Option<&BorrowedHeaders> {
        let Origin::Boxed(Some(parts)) = &self.0 else { return None };
        match &**parts {
            Boxed::Received(record, headers) => {
                headers.get_or_init(|| BorrowedHeaders::copy_of(record.headers())).as_ref()
            }
            Boxed::Sent(sent, _) => sent.headers(),
        }
    }
}

const _: () =
    assert!(size_of::<BorrowedMessage<'_>>() == 2 * size_of::<u64>() || size_of::<usize>() < 8);

/// Leaves out the key and the payload, which may be private.
impl fmt::Debug for BorrowedMessage<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message")
            .field("topic", &self.topic())
            .field("partition", &self.partition())
            .field("offset", &self.offset())
            .finish_non_exhaustive()
    }
}
