//! A consumer's calls about offsets as values: its own, its group's, and those of any log.

use std::borrow::Borrow;
use std::ops::Range;

use tokio::time::Instant;

use super::baseline::InitialPartitions;
use super::committer::Commit;
use super::handle::Consumer;
use super::lookups;
use super::subscription::Selection;
use crate::checkpoint::Checkpoint;
use crate::cluster::rpc::{EARLIEST, LATEST};
use crate::config::IsolationLevel;
use crate::engine::with_retries;
use crate::error::{Error, Result};
use crate::group::GroupOffsets;
use crate::types::TopicPartition;

impl Consumer {
    /// The partition's position now: the place after all that was handed out. `None` if it is not
    /// assigned, or is still being looked up. For the place after one record, see
    /// [`Position::checkpoint`](crate::Position::checkpoint).
    pub fn checkpoint(&self, partition: &TopicPartition) -> Option<Checkpoint> {
        self.shared().peek().partition(partition).ok()?.checkpoint()
    }

    /// Like [`seek`](Self::seek), and notices if the log has been truncated or the topic created anew
    /// since the checkpoint was taken. That is then a [gap](crate::Gap), or under
    /// `auto.offset.reset=none` an error from receiving.
    ///
    /// # Errors
    ///
    /// If the partition is not assigned, or the offset is negative.
    pub fn restore(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        self.shared().lock().restore(checkpoint, Instant::now())
    }

    /// Adds partitions to those that it was [assigned](Self::assign), and [restores](Self::restore)
    /// each. The others go on undisturbed.
    ///
    /// # Errors
    ///
    /// For a bad partition or offset, or if this consumer was made with `subscribe`. Nothing has then
    /// changed.
    pub fn add_partitions_at(
        &mut self,
        checkpoints: impl IntoIterator<Item = impl Borrow<Checkpoint>>,
    ) -> Result<()> {
        let checkpoints = Vec::from_iter(checkpoints.into_iter().map(|it| it.borrow().clone()));
        checkpoints.iter().try_for_each(Checkpoint::check)?;
        let (mut state, now) = (self.shared().lock(), Instant::now());
        let added = checkpoints.iter().map(|it| it.topic_partition().clone());
        let selection = Selection::partitions(state.assignment().names().into_iter().chain(added))?;
        state.select(selection, now)?;
        checkpoints.iter().try_for_each(|checkpoint| state.restore(checkpoint, now))
    }

    /// Commits exactly these offsets, each with its metadata, even if that goes back or is ahead of
    /// what was handed out. Of several for one partition, the last counts. Unless commits are manual,
    /// the next automatic one may go further.
    ///
    /// It fails for a partition that is not assigned, or whose topic is not the checkpoint's any more.
    /// Unlike a [`Position`](crate::Position), a checkpoint cannot tell whether its partition has had
    /// another owner meanwhile.
    pub fn commit_offsets(&self, offsets: impl IntoIterator<Item = Checkpoint>) -> Commit {
        self.controller().commit_offsets(offsets)
    }

    /// Says that all records before an offset are done, however they were handed out, so that automatic
    /// commits go at least that far. They have its metadata until the next mark. Under
    /// [`CommitMode::Marked`](crate::CommitMode::Marked), use it in place of marking records.
    ///
    /// # Errors
    ///
    /// If commits are manual, the offset is beyond the position, or as for
    /// [`commit_offsets`](Self::commit_offsets).
    pub fn mark_offset(&self, offset: &Checkpoint) -> Result<()> {
        self.controller().mark_offset(offset)
    }

    /// Like [`group_offsets`](Self::group_offsets), for exactly these offsets and their metadata.
    ///
    /// # Errors
    ///
    /// As for `group_offsets` and [`commit_offsets`](Self::commit_offsets). A retriable one if a
    /// partition was assigned so lately that its topic cannot be compared with the checkpoint's yet.
    pub fn group_offsets_at(
        &self,
        offsets: impl IntoIterator<Item = Checkpoint>,
    ) -> Result<GroupOffsets> {
        let offsets = Vec::from_iter(offsets);
        self.shared().lock().commit_call(Instant::now())?.group_offsets_at(&offsets)
    }

    /// Asks the group for its committed offset of any partition.
    ///
    /// # Errors
    ///
    /// Without a `group.id`, if the broker refuses, or after `default.api.timeout.ms`.
    ///
    /// # Cancellation
    ///
    /// Dropping the future has no effect.
    pub async fn committed(&self, partition: &TopicPartition) -> Result<Option<i64>> {
        Ok(self.committed_checkpoint(partition).await?.map(|it| it.next_offset()))
    }

    /// Like [`committed`](Self::committed), with the commit's leader epoch and its metadata.
    ///
    /// # Errors
    ///
    /// As for `committed`.
    ///
    /// # Cancellation
    ///
    /// Dropping the future has no effect.
    pub async fn committed_checkpoint(
        &self,
        partition: &TopicPartition,
    ) -> Result<Option<Checkpoint>> {
        let shared = self.shared();
        if shared.settings.consumer.group_id.non_empty().is_none() {
            return Err(Error::config("only a consumer with a group.id has committed offsets"));
        }
        let ask = || async {
            let found = lookups::committed(shared, std::slice::from_ref(partition), true).await?;
            found.get(partition).cloned()
        };
        let doing = format!("fetching the committed offset of {partition}");
        Ok(with_retries(&shared.settings.common, doing, ask).await?.map(|commit| {
            let is_klamms = InitialPartitions::from_metadata(&commit.metadata).is_some();
            let metadata = if is_klamms { String::new() } else { commit.metadata };
            let plain = Checkpoint::new(partition.clone(), commit.next);
            Checkpoint { leader_epoch: commit.epoch, metadata, ..plain }
        }))
    }

    /// Asks the leader of any partition which offsets it holds. Under `read_committed` they end at
    /// the oldest open transaction.
    ///
    /// # Errors
    ///
    /// If the partition does not exist, the broker refuses, or after `default.api.timeout.ms`.
    ///
    /// # Cancellation
    ///
    /// Dropping the future has no effect.
    pub async fn watermarks(&self, partition: &TopicPartition) -> Result<Range<i64>> {
        let isolation = *self.shared().settings.consumer.isolation_level;
        let list = |target| self.list_offset(partition, target, isolation, "the watermarks");
        let (start, end) = tokio::try_join!(list(EARLIEST), list(LATEST))?;
        Ok(start.ok_or_else(no_offset)?..end.ok_or_else(no_offset)?)
    }

    /// Asks the leader of any partition where its log ends, with the records of open transactions.
    ///
    /// # Errors
    ///
    /// As for [`watermarks`](Self::watermarks).
    ///
    /// # Cancellation
    ///
    /// Dropping the future has no effect.
    pub async fn high_watermark(&self, partition: &TopicPartition) -> Result<i64> {
        let isolation = IsolationLevel::ReadUncommitted;
        self.list_offset(partition, LATEST, isolation, "the end").await?.ok_or_else(no_offset)
    }

    /// Asks the leader of any partition for the offset of the first record whose timestamp is at least
    /// this, in milliseconds since the Unix epoch. `None` if there is none.
    ///
    /// # Errors
    ///
    /// If the timestamp is negative, or as for [`watermarks`](Self::watermarks).
    ///
    /// # Cancellation
    ///
    /// Dropping the future has no effect.
    pub async fn offset_for_time(
        &self,
        partition: &TopicPartition,
        timestamp: i64,
    ) -> Result<Option<i64>> {
        if timestamp < 0 {
            return Err(Error::config(format!("cannot look up time {timestamp}: it is negative")));
        }
        let isolation = *self.shared().settings.consumer.isolation_level;
        self.list_offset(partition, timestamp, isolation, "an offset").await
    }

    async fn list_offset(
        &self,
        partition: &TopicPartition,
        timestamp: i64,
        isolation: IsolationLevel,
        what: &str,
    ) -> Result<Option<i64>> {
        Selection::partitions([partition.clone()])?;
        let shared = self.shared();
        let mut known = shared.cluster.snapshot().leader(partition).ok();
        let ask = || lookups::list_offset(shared, partition, known.take(), timestamp, isolation);
        with_retries(&shared.settings.common, format!("fetching {what} of {partition}"), ask).await
    }
}

fn no_offset() -> Error {
    Error::protocol("the leader named no offset")
}
