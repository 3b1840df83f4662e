//! A message that owns its parts.

use super::{Message, OwnedHeaders, Timestamp};

/// A message that owns its parts, and so outlives its client.
#[derive(Clone, Debug)]
pub struct OwnedMessage {
    payload: Option<Vec<u8>>,
    key: Option<Vec<u8>>,
    topic: String,
    timestamp: Timestamp,
    partition: i32,
    offset: i64,
    headers: Option<OwnedHeaders>,
}

macro_rules! setters {
    ($($method:ident($field:ident: $type:ty);)*) => {$(
        #[doc = concat!("The same message with this `", stringify!($field), "`.")]
        pub fn $method(self, $field: $type) -> Self {
            Self { $field, ..self }
        }
    )*};
}

impl OwnedMessage {
    /// A message of these parts, as for a test.
    pub fn new(
        payload: Option<Vec<u8>>,
        key: Option<Vec<u8>>,
        topic: String,
        timestamp: Timestamp,
        partition: i32,
        offset: i64,
        headers: Option<OwnedHeaders>,
    ) -> Self {
        Self { payload, key, topic, timestamp, partition, offset, headers }
    }

    /// Takes its headers out.
    pub fn detach_headers(&mut self) -> Option<OwnedHeaders> {
        self.headers.take()
    }

    setters! {
        replace_headers(headers: Option<OwnedHeaders>);
        set_payload(payload: Option<Vec<u8>>);
        set_key(key: Option<Vec<u8>>);
        set_topic(topic: String);
        set_timestamp(timestamp: Timestamp);
        set_partition(partition: i32);
        set_offset(offset: i64);
    }
}

impl Message for OwnedMessage {
    type Headers = OwnedHeaders;

    fn key(&self) -> Option<&[u8]> {
        self.key.as_deref()
    }

    fn payload(&self) -> Option<&[u8]> {
        self.payload.as_deref()
    }

    fn topic(&self) -> &str {
        &self.topic
    }

    fn partition(&self) -> i32 {
        self.partition
    }

    fn offset(&self) -> i64 {
        self.offset
    }

    fn timestamp(&self) -> Timestamp {
        self.timestamp
    }

    fn headers(&self) -> Option<&OwnedHeaders> {
        self.headers.as_ref()
    }
}
