//! Records to send. They borrow their parts, which `send` copies.

use crate::message::{OwnedHeaders, ToBytes};
use crate::util::IntoOpaque;

/// A record for a [`BaseProducer`](super::BaseProducer) or a [`ThreadedProducer`](super::ThreadedProducer).
#[derive(Debug)]
pub struct BaseRecord<'a, K: ToBytes + ?Sized = (), P: ToBytes + ?Sized = (), D: IntoOpaque = ()> {
    /// Its topic.
    pub topic: &'a str,
    /// Its partition, unless the partitioner chooses.
    pub partition: Option<i32>,
    /// Its value, unless that is null.
    pub payload: Option<&'a P>,
    /// Its key, unless that is null.
    pub key: Option<&'a K>,
    /// Milliseconds since the Unix epoch. Without them, or with 0, it gets the time of the send.
    pub timestamp: Option<i64>,
    /// Its headers.
    pub headers: Option<OwnedHeaders>,
    /// What its delivery callback gets.
    pub delivery_opaque: D,
}

/// A record for a [`FutureProducer`](super::FutureProducer).
#[derive(Debug)]
pub struct FutureRecord<'a, K: ToBytes + ?Sized, P: ToBytes + ?Sized> {
    /// Its topic.
    pub topic: &'a str,
    /// Its partition, unless the partitioner chooses.
    pub partition: Option<i32>,
    /// Its value, unless that is null.
    pub payload: Option<&'a P>,
    /// Its key, unless that is null.
    pub key: Option<&'a K>,
    /// Milliseconds since the Unix epoch. Without them, or with 0, it gets the time of the send.
    pub timestamp: Option<i64>,
    /// Its headers.
    pub headers: Option<OwnedHeaders>,
}

macro_rules! setters {
    () => {
        setters!(partition: i32, payload: &'a P, key: &'a K, timestamp: i64, headers: OwnedHeaders);
    };
    ($($field:ident: $type:ty),*) => {$(
        #[doc = concat!("The same record with this `", stringify!($field), "`.")]
        pub fn $field(self, $field: $type) -> Self {
            Self { $field: Some($field), ..self }
        }
    )*};
}

impl<'a, K: ToBytes + ?Sized, P: ToBytes + ?Sized, D: IntoOpaque> BaseRecord<'a, K, P, D> {
    /// An empty record for `topic`, whose delivery callback gets `delivery_opaque`.
    pub fn with_opaque_to(topic: &'a str, delivery_opaque: D) -> Self {
        FutureRecord::to(topic).with(delivery_opaque)
    }

    setters!();

    /// The same record with this `topic`.
    pub fn topic(self, topic: &'a str) -> Self {
        Self { topic, ..self }
    }

    /// The same record with this `delivery_opaque`.
    pub fn delivery_opaque(self, delivery_opaque: D) -> Self {
        Self { delivery_opaque, ..self }
    }

    pub(super) fn split(self) -> (FutureRecord<'a, K, P>, D) {
        let Self { topic, partition, payload, key, timestamp, headers, delivery_opaque } = self;
        (FutureRecord { topic, partition, payload, key, timestamp, headers }, delivery_opaque)
    }
}

impl<'a, K: ToBytes + ?Sized, P: ToBytes + ?Sized> BaseRecord<'a, K, P> {
    /// An empty record for `topic`.
    pub fn to(topic: &'a str) -> Self {
        Self::with_opaque_to(topic, ())
    }
}

impl<'a, K: ToBytes + ?Sized, P: ToBytes + ?Sized> FutureRecord<'a, K, P> {
    /// An empty record for `topic`.
    pub fn to(topic: &'a str) -> Self {
        Self { topic, partition: None, payload: None, key: None, timestamp: None, headers: None }
    }

    setters!();

    pub(super) fn with<D: IntoOpaque>(self, delivery_opaque: D) -> BaseRecord<'a, K, P, D> {
        let Self { topic, partition, payload, key, timestamp, headers } = self;
        BaseRecord { topic, partition, payload, key, timestamp, headers, delivery_opaque }
    }

    #[inline]
    pub(super) fn parts(&self) -> super::outbox::Parts<'_> {
        super::outbox::Parts {
            topic: self.topic,
            key: self.key.map(K::to_bytes),
            payload: self.payload.map(P::to_bytes),
            partition: self.partition.filter(|it| *it != super::PARTITION_UA),
            timestamp: self.timestamp.filter(|it| *it != 0),
            headers: self.headers.as_ref().map(OwnedHeaders::as_borrowed),
        }
    }
}
