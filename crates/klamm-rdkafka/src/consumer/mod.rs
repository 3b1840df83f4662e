//! Consumers: one that you poll, and one that is a stream.

pub mod base_consumer;
mod commits;
mod context;
mod link;
mod lookups;
mod partition_queue;
mod pump;
mod queues;
mod rebalances;
mod settings;
pub mod stream_consumer;

use std::sync::Arc;

#[doc(inline)]
pub use base_consumer::BaseConsumer;
pub use context::{ConsumerContext, DefaultConsumerContext, Rebalance};
pub use link::ConsumerGroupMetadata;
pub(crate) use pump::Offsets;
#[doc(inline)]
pub use stream_consumer::{MessageStream, StreamConsumer};

use crate::client::Client;
use crate::error::KafkaResult;
use crate::groups::GroupList;
use crate::message::BorrowedMessage;
use crate::metadata::Metadata;
use crate::topic_partition_list::{Offset, TopicPartitionList};
use crate::util::Timeout;

/// Whether a commit waits for its result.
#[derive(Clone, Copy, Debug)]
pub enum CommitMode {
    /// It does.
    Sync = 0,
    /// It does not, and a failure is logged.
    Async = 1,
}

/// How a group hands partitions over.
pub enum RebalanceProtocol {
    /// The consumer has yet to join one.
    None,
    /// Every member gives up all, and then gets its new ones.
    Eager,
    /// Only those that move are given up.
    Cooperative,
}

/// Declares [`Consumer`], and implements it for [`StreamConsumer`] by its [`BaseConsumer`].
macro_rules! methods {
    ($($(#[$doc:meta])* fn $name:ident$(<$timeout:ident>)?(&self $(, $argument:ident: $type:ty)*) $(-> $output:ty)?;)*) => {
        /// What all consumers can do.
        pub trait Consumer<C: ConsumerContext = DefaultConsumerContext> {
            /// Its callbacks.
            fn context(&self) -> &Arc<C> {
                self.client().context()
            }

            $($(#[$doc])* fn $name$(<$timeout: Into<Timeout>>)?(&self $(, $argument: $type)*) $(-> $output)?;)*
        }

        impl<C: ConsumerContext, R> Consumer<C> for StreamConsumer<C, R> {
            $(#[inline] fn $name$(<$timeout: Into<Timeout>>)?(&self $(, $argument: $type)*) $(-> $output)? {
                self.base().$name($($argument),*)
            })*
        }
    };
}

methods! {
    /// The client within.
    fn client(&self) -> &Client<C>;
    /// Its place in its group, for a transaction. It has none without a `group.id`.
    fn group_metadata(&self) -> Option<ConsumerGroupMetadata>;
    /// Replaces the subscription. A name that begins with `^` is a pattern.
    fn subscribe(&self, topics: &[&str]) -> KafkaResult<()>;
    /// Leaves the group, once a poll has given up the partitions.
    fn unsubscribe(&self);
    /// Replaces the assignment. A partition without an offset starts at its commit.
    fn assign(&self, assignment: &TopicPartitionList) -> KafkaResult<()>;
    /// Empties the assignment.
    fn unassign(&self) -> KafkaResult<()>;
    /// Adds partitions, none of which it may have.
    fn incremental_assign(&self, assignment: &TopicPartitionList) -> KafkaResult<()>;
    /// Removes partitions, all of which it must have.
    fn incremental_unassign(&self, assignment: &TopicPartitionList) -> KafkaResult<()>;
    /// Makes an assigned partition's next record the one at `offset`.
    fn seek<T>(&self, topic: &str, partition: i32, offset: Offset, timeout: T) -> KafkaResult<()>;
    /// Seeks in several, and returns the list with each one's error.
    fn seek_partitions<T>(&self, topic_partition_list: TopicPartitionList, timeout: T) -> KafkaResult<TopicPartitionList>;
    /// Commits these offsets, each of which is that of the next record to read.
    fn commit(&self, topic_partition_list: &TopicPartitionList, mode: CommitMode) -> KafkaResult<()>;
    /// Commits the stored offsets. It fails with `NoOffset` if none is new.
    fn commit_consumer_state(&self, mode: CommitMode) -> KafkaResult<()>;
    /// Commits this message, and with it all before it in its partition.
    fn commit_message(&self, message: &BorrowedMessage<'_>, mode: CommitMode) -> KafkaResult<()>;
    /// Stores the place after the record at `offset`.
    fn store_offset(&self, topic: &str, partition: i32, offset: i64) -> KafkaResult<()>;
    /// Stores the place after this message.
    fn store_offset_from_message(&self, message: &BorrowedMessage<'_>) -> KafkaResult<()>;
    /// Stores exactly these offsets. It needs `enable.auto.offset.store=false`, and one of them assigned.
    fn store_offsets(&self, tpl: &TopicPartitionList) -> KafkaResult<()>;
    /// The topics and patterns that it subscribes to.
    fn subscription(&self) -> KafkaResult<TopicPartitionList>;
    /// The partitions that it has.
    fn assignment(&self) -> KafkaResult<TopicPartitionList>;
    /// Whether the partitions that are being revoked are already gone.
    fn assignment_lost(&self) -> bool;
    /// The group's commits for the assigned partitions.
    fn committed<T>(&self, timeout: T) -> KafkaResult<TopicPartitionList>;
    /// The group's commits for any partitions.
    fn committed_offsets<T>(&self, tpl: TopicPartitionList, timeout: T) -> KafkaResult<TopicPartitionList>;
    /// In each assigned partition, the first record that is at least as new as `timestamp`.
    fn offsets_for_timestamp<T>(&self, timestamp: i64, timeout: T) -> KafkaResult<TopicPartitionList>;
    /// The same for any partitions, whose offsets are the times. With no such record, it gives `End`.
    fn offsets_for_times<T>(&self, timestamps: TopicPartitionList, timeout: T) -> KafkaResult<TopicPartitionList>;
    /// In each assigned partition, the place after the last record that was polled.
    fn position(&self) -> KafkaResult<TopicPartitionList>;
    /// As [`Client::fetch_metadata`].
    fn fetch_metadata<T>(&self, topic: Option<&str>, timeout: T) -> KafkaResult<Metadata>;
    /// As [`Client::fetch_watermarks`].
    fn fetch_watermarks<T>(&self, topic: &str, partition: i32, timeout: T) -> KafkaResult<(i64, i64)>;
    /// As [`Client::fetch_group_list`].
    fn fetch_group_list<T>(&self, group: Option<&str>, timeout: T) -> KafkaResult<GroupList>;
    /// Stops these partitions' records until they are resumed, also across rebalances.
    fn pause(&self, partitions: &TopicPartitionList) -> KafkaResult<()>;
    /// Goes on after the last record that was polled.
    fn resume(&self, partitions: &TopicPartitionList) -> KafkaResult<()>;
    /// How its group hands partitions over.
    fn rebalance_protocol(&self) -> RebalanceProtocol;
}
