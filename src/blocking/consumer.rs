//! The blocking consumer.

use std::borrow::Borrow;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::runtime::Runtime;
use crate::health::Health;
use crate::metrics::{ConsumerMetrics, Monitor};
use crate::{
    Checkpoint, CommitMode, Controller, Event, Position, Records, Result, SeekTo, TopicPartition,
};

const PRESENT: &str = "only closing takes the consumer";

/// A [`crate::Consumer`] whose calls block.
///
/// When it is dropped, it closes in the background. Call [`close`](Self::close) before the program
/// ends.
#[derive(Debug)]
pub struct Consumer {
    inner: Option<crate::Consumer>,
    runtime: Arc<Runtime>,
}

impl Consumer {
    pub(super) fn new(inner: crate::Consumer, runtime: Arc<Runtime>) -> Self {
        Self { inner: Some(inner), runtime }
    }

    /// Waits for the next records.
    ///
    /// # Errors
    ///
    /// As for [`crate::Consumer::recv`].
    pub fn recv(&mut self) -> Result<Records> {
        let inner = self.inner.as_mut().expect(PRESENT);
        self.runtime.block_on(async { inner.recv().await })
    }

    /// Like [`recv`](Self::recv), or `None` if no records come within `timeout`.
    ///
    /// # Errors
    ///
    /// As for `recv`.
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<Records>> {
        let inner = self.inner.as_mut().expect(PRESENT);
        self.runtime.block_on_for(timeout, async { inner.recv().await })
    }

    /// Waits for the next records, or for a change such as a rebalance.
    ///
    /// # Errors
    ///
    /// As for [`crate::Consumer::next_event`].
    pub fn next_event(&mut self) -> Result<Event> {
        let inner = self.inner.as_mut().expect(PRESENT);
        self.runtime.block_on(async { inner.next_event().await })
    }

    /// Like [`next_event`](Self::next_event), or `None` if nothing happens within `timeout`.
    ///
    /// # Errors
    ///
    /// As for `next_event`.
    pub fn next_event_timeout(&mut self, timeout: Duration) -> Result<Option<Event>> {
        let inner = self.inner.as_mut().expect(PRESENT);
        self.runtime.block_on_for(timeout, async { inner.next_event().await })
    }

    /// As [`crate::Consumer::commit`], and waits for the outcome.
    ///
    /// # Errors
    ///
    /// As for a [`Commit`](crate::Commit).
    pub fn commit(&self) -> Result<()> {
        self.runtime.block_on(async { self.inner.as_ref().expect(PRESENT).commit().await })
    }

    /// As [`crate::Consumer::commit_positions`], and waits for the outcome.
    ///
    /// # Errors
    ///
    /// As for a [`Commit`](crate::Commit).
    pub fn commit_positions(&self, positions: impl IntoIterator<Item = Position>) -> Result<()> {
        self.runtime.block_on(async {
            self.inner.as_ref().expect(PRESENT).commit_positions(positions).await
        })
    }

    /// As [`crate::Consumer::commit_offsets`], and waits for the outcome.
    ///
    /// # Errors
    ///
    /// As for a [`Commit`](crate::Commit).
    pub fn commit_offsets(&self, offsets: impl IntoIterator<Item = Checkpoint>) -> Result<()> {
        self.runtime
            .block_on(async { self.inner.as_ref().expect(PRESENT).commit_offsets(offsets).await })
    }

    /// The offset from which the partition's next records will be handed out.
    ///
    /// # Errors
    ///
    /// As for [`crate::Consumer::position`].
    pub fn position(&self, partition: &TopicPartition) -> Result<i64> {
        self.runtime.block_on(self.inner.as_ref().expect(PRESENT).position(partition))
    }

    /// Asks the group for its committed offset of any partition.
    ///
    /// # Errors
    ///
    /// As for [`crate::Consumer::committed`].
    pub fn committed(&self, partition: &TopicPartition) -> Result<Option<i64>> {
        self.runtime.block_on(self.inner.as_ref().expect(PRESENT).committed(partition))
    }

    /// Asks the leader of any partition which offsets it holds.
    ///
    /// # Errors
    ///
    /// As for [`crate::Consumer::watermarks`].
    pub fn watermarks(&self, partition: &TopicPartition) -> Result<Range<i64>> {
        self.runtime.block_on(self.inner.as_ref().expect(PRESENT).watermarks(partition))
    }

    /// Like [`committed`](Self::committed), with the leader epoch and the metadata.
    ///
    /// # Errors
    ///
    /// As for [`crate::Consumer::committed_checkpoint`].
    pub fn committed_checkpoint(&self, partition: &TopicPartition) -> Result<Option<Checkpoint>> {
        self.runtime.block_on(self.inner.as_ref().expect(PRESENT).committed_checkpoint(partition))
    }

    /// Asks the leader of any partition where its log ends, with open transactions.
    ///
    /// # Errors
    ///
    /// As for [`crate::Consumer::high_watermark`].
    pub fn high_watermark(&self, partition: &TopicPartition) -> Result<i64> {
        self.runtime.block_on(self.inner.as_ref().expect(PRESENT).high_watermark(partition))
    }

    /// Asks the leader of any partition for its first offset at this time or later.
    ///
    /// # Errors
    ///
    /// As for [`crate::Consumer::offset_for_time`].
    pub fn offset_for_time(
        &self,
        partition: &TopicPartition,
        timestamp: i64,
    ) -> Result<Option<i64>> {
        self.runtime
            .block_on(self.inner.as_ref().expect(PRESENT).offset_for_time(partition, timestamp))
    }

    /// Asks which partitions the subscribed topics have now, whoever owns them.
    ///
    /// # Errors
    ///
    /// As for [`crate::Consumer::subscribed_partitions`].
    pub fn subscribed_partitions(&self) -> Result<Vec<TopicPartition>> {
        self.runtime.block_on(self.inner.as_ref().expect(PRESENT).subscribed_partitions())
    }

    /// Commits what is done, unless commits are manual, and leaves the group. The last [`Records`]
    /// is not done unless you have received again or committed.
    ///
    /// # Errors
    ///
    /// As for [`crate::Consumer::close`].
    pub fn close(mut self) -> Result<()> {
        self.runtime.block_on(self.inner.take().expect(PRESENT).close())
    }
}

/// Declares the calls that never wait, and so are the same as on the async consumer.
macro_rules! forward {
    ($borrow:ident: $(fn $name:ident($($argument:ident: $type:ty),*) $(-> $output:ty)?;)*) => {$(
        forward!(@$borrow $name($($argument: $type),*) $(-> $output)?);
    )*};
    (@shared $name:ident($($argument:ident: $type:ty),*) $(-> $output:ty)?) => {
        #[doc = concat!("As [`crate::Consumer::", stringify!($name), "`].")]
        pub fn $name(&self, $($argument: $type),*) $(-> $output)? {
            self.inner.as_ref().expect(PRESENT).$name($($argument),*)
        }
    };
    (@exclusive $name:ident($($argument:ident: $type:ty),*) $(-> $output:ty)?) => {
        #[doc = concat!("As [`crate::Consumer::", stringify!($name), "`].")]
        pub fn $name(&mut self, $($argument: $type),*) $(-> $output)? {
            self.inner.as_mut().expect(PRESENT).$name($($argument),*)
        }
    };
}

impl Consumer {
    forward! { shared:
        fn assignment() -> Vec<TopicPartition>;
        fn commit_mode() -> CommitMode;
        fn lag(partition: &TopicPartition) -> Option<u64>;
        fn checkpoint(partition: &TopicPartition) -> Option<Checkpoint>;
        fn mark_offset(offset: &Checkpoint) -> Result<()>;
        fn controller() -> Controller;
        fn health() -> Health;
        fn metrics() -> ConsumerMetrics;
        fn monitor() -> Monitor<ConsumerMetrics>;
    }

    forward! { exclusive:
        fn subscribe(topics: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()>;
        fn subscribe_pattern(pattern: &str) -> Result<()>;
        fn unsubscribe() -> Result<()>;
        fn assign(partitions: impl IntoIterator<Item = TopicPartition>) -> Result<()>;
        fn seek(partition: &TopicPartition, to: SeekTo) -> Result<()>;
        fn add_partitions(partitions: impl IntoIterator<Item = TopicPartition>) -> Result<()>;
        fn add_partitions_at(checkpoints: impl IntoIterator<Item = impl Borrow<Checkpoint>>) -> Result<()>;
        fn remove_partitions(partitions: impl IntoIterator<Item = impl Borrow<TopicPartition>>) -> Result<()>;
        fn restore(checkpoint: &Checkpoint) -> Result<()>;
        fn pause_all();
        fn resume_all();
        fn rewind(records: &Records);
        fn put_back(records: Records, offset: i64) -> Option<Records>;
        fn skip_corrupt(partition: &TopicPartition) -> Result<i64>;
        fn pause(partitions: impl IntoIterator<Item = impl Borrow<TopicPartition>>) -> Result<()>;
        fn resume(partitions: impl IntoIterator<Item = impl Borrow<TopicPartition>>) -> Result<()>;
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        if let Some(inner) = self.inner.take() {
            self.runtime.see_through(inner.close());
        }
    }
}
