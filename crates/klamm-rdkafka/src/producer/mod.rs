//! Producers: one that you poll, one with a thread that does, and one that returns futures.

pub mod base_producer;
pub mod future_producer;
mod lanes;
mod outbox;
mod records;
mod threaded;
mod transactions;
mod unplaced;

use std::sync::Arc;

#[doc(inline)]
pub use base_producer::{BaseProducer, BaseRecord, DeliveryResult, ThreadedProducer};
#[doc(inline)]
pub use future_producer::{DeliveryFuture, FutureProducer, FutureRecord};

use crate::client::{Client, ClientContext};
use crate::consumer::ConsumerGroupMetadata;
use crate::error::KafkaResult;
use crate::topic_partition_list::TopicPartitionList;
use crate::util::{IntoOpaque, Timeout};

/// A producer's callbacks.
pub trait ProducerContext<Part: Partitioner = NoCustomPartitioner>: ClientContext {
    /// What goes with each record to its [`delivery`](Self::delivery).
    type DeliveryOpaque: IntoOpaque;

    /// Runs once for each record that was queued, on the thread that polls.
    fn delivery(&self, delivery_result: &DeliveryResult<'_>, delivery_opaque: Self::DeliveryOpaque);

    /// What takes the place of the property `partitioner`.
    fn get_custom_partitioner(&self) -> Option<&Part> {
        None
    }
}

/// Stands for no partition.
pub const PARTITION_UA: i32 = -1;

/// Chooses the partitions of records that name none. It sees those without a key only if
/// `sticky.partitioning.linger.ms` is 0.
pub trait Partitioner {
    /// A number below `partition_cnt`. With any other, the record fails.
    fn partition(
        &self,
        topic_name: &str,
        key: Option<&[u8]>,
        partition_cnt: i32,
        is_partition_available: impl Fn(i32) -> bool,
    ) -> i32;
}

/// The type of a partitioner that a context does not have.
#[derive(Clone)]
pub struct NoCustomPartitioner {}

impl Partitioner for NoCustomPartitioner {
    fn partition(&self, _: &str, _: Option<&[u8]>, _: i32, _: impl Fn(i32) -> bool) -> i32 {
        PARTITION_UA
    }
}

/// Ignores deliveries, also those that fail.
#[derive(Clone)]
pub struct DefaultProducerContext;

impl ClientContext for DefaultProducerContext {}

impl ProducerContext for DefaultProducerContext {
    type DeliveryOpaque = ();

    fn delivery(&self, _: &DeliveryResult<'_>, (): ()) {}
}

/// What all producers can do.
pub trait Producer<C = DefaultProducerContext, Part = NoCustomPartitioner>
where
    Part: Partitioner,
    C: ProducerContext<Part>,
{
    /// The client within.
    fn client(&self) -> &Client<C>;

    /// Its callbacks.
    fn context(&self) -> &Arc<C> {
        self.client().context()
    }

    /// How many records are queued, or have yet to be reported.
    fn in_flight_count(&self) -> i32;

    /// Sends what lingers, and polls until no record is in flight.
    fn flush<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()>;

    /// Fails the records that have no outcome yet. The next poll reports them.
    fn purge(&self, flags: PurgeConfig);

    /// Fences earlier producers with this `transactional.id`. Call it once, before any send.
    fn init_transactions<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()>;

    /// Begins a transaction, of which all sends are part until it ends.
    fn begin_transaction(&self) -> KafkaResult<()>;

    /// Has the transaction commit a consumer's offsets. Each is that of the next record to read.
    fn send_offsets_to_transaction<T: Into<Timeout>>(
        &self,
        offsets: &TopicPartitionList,
        cgm: &ConsumerGroupMetadata,
        timeout: T,
    ) -> KafkaResult<()>;

    /// Flushes and commits. After a timeout, call it again.
    fn commit_transaction<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()>;

    /// Aborts, and fails the records that are still queued. After a timeout, call it again.
    fn abort_transaction<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()>;
}

/// Implements [`Producer`]'s methods by those of the field `$inner`.
macro_rules! delegate {
    ($context:ty, $($inner:tt).+) => {
        fn client(&self) -> &$crate::client::Client<$context> {
            self.$($inner).+.client()
        }

        fn in_flight_count(&self) -> i32 {
            self.$($inner).+.in_flight_count()
        }

        fn flush<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()> {
            self.$($inner).+.flush(timeout)
        }

        fn purge(&self, flags: $crate::producer::PurgeConfig) {
            self.$($inner).+.purge(flags);
        }

        fn init_transactions<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()> {
            self.$($inner).+.init_transactions(timeout)
        }

        fn begin_transaction(&self) -> KafkaResult<()> {
            self.$($inner).+.begin_transaction()
        }

        fn send_offsets_to_transaction<T: Into<Timeout>>(
            &self,
            offsets: &$crate::TopicPartitionList,
            cgm: &$crate::consumer::ConsumerGroupMetadata,
            timeout: T,
        ) -> KafkaResult<()> {
            self.$($inner).+.send_offsets_to_transaction(offsets, cgm, timeout)
        }

        fn commit_transaction<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()> {
            self.$($inner).+.commit_transaction(timeout)
        }

        fn abort_transaction<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()> {
            self.$($inner).+.abort_transaction(timeout)
        }
    };
}

use delegate;

/// What [`Producer::purge`] fails. klamm cannot tell the two kinds apart beforehand: `queue` purges
/// both, and `inflight` alone purges nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct PurgeConfig {
    queue: bool,
    inflight: bool,
    non_blocking: bool,
}

macro_rules! flags {
    ($($on:ident, $off:ident: $what:literal;)*) => {$(
        #[doc = concat!("Sets the flag for ", $what, ".")]
        pub fn $on(mut self) -> Self {
            self.$on = true;
            self
        }

        #[doc = concat!("Clears the flag for ", $what, ".")]
        pub fn $off(mut self) -> Self {
            self.$on = false;
            self
        }
    )*};
}

impl PurgeConfig {
    flags! {
        queue, no_queue: "records that have not been sent";
        inflight, no_inflight: "records that await their answer";
        non_blocking, blocking: "not waiting, which a purge never does here";
    }
}
