//! Steering a consumer from other tasks.

use std::borrow::Borrow;
use std::fmt;
use std::sync::Arc;

use tokio::time::Instant;

use super::committer::{Commit, Committer};
use super::records::Position;
use super::state::Shared;
use super::subscription::Selection;
use crate::checkpoint::Checkpoint;
use crate::error::Result;
use crate::types::{SeekTo, TopicPartition};

/// Pauses, moves, resubscribes and commits for a consumer from any task, also while
/// [`concurrently`](crate::Consumer::concurrently), [`split`](crate::Consumer::split) or
/// [`ExactlyOnce`](crate::ExactlyOnce) has it. Made by
/// [`Consumer::controller`](crate::Consumer::controller), and cheap to clone. It does not keep the
/// consumer open.
///
/// A pause or a seek decides what the consumer hands out next. What it has handed out already, also
/// to the queues of `concurrently` and `split`, is still processed.
///
/// ```no_run
/// # async fn database_is_down() {}
/// # async fn database_is_up() {}
/// # fn example(consumer: klamm::Consumer) {
/// let controller = consumer.controller();
/// tokio::spawn(async move {
///     database_is_down().await;
///     controller.pause_all();
///     database_is_up().await;
///     controller.resume_all();
/// });
/// # }
/// ```
#[derive(Clone)]
pub struct Controller(pub(super) Arc<Shared>);

impl Controller {
    /// As [`Consumer::assignment`](crate::Consumer::assignment).
    pub fn assignment(&self) -> Vec<TopicPartition> {
        self.0.peek().assignment().names()
    }

    /// As [`Consumer::pause`](crate::Consumer::pause).
    ///
    /// # Errors
    ///
    /// If one of them is not assigned. None is then paused.
    pub fn pause(
        &self,
        partitions: impl IntoIterator<Item = impl Borrow<TopicPartition>>,
    ) -> Result<()> {
        self.set_paused(partitions, true)
    }

    /// As [`Consumer::resume`](crate::Consumer::resume).
    ///
    /// # Errors
    ///
    /// If one of them is not assigned. None is then resumed.
    pub fn resume(
        &self,
        partitions: impl IntoIterator<Item = impl Borrow<TopicPartition>>,
    ) -> Result<()> {
        self.set_paused(partitions, false)
    }

    fn set_paused(
        &self,
        partitions: impl IntoIterator<Item = impl Borrow<TopicPartition>>,
        is_paused: bool,
    ) -> Result<()> {
        let partitions = Vec::from_iter(partitions.into_iter().map(|it| it.borrow().clone()));
        self.0.lock().set_paused(&partitions, is_paused, Instant::now())
    }

    /// As [`Consumer::pause_all`](crate::Consumer::pause_all).
    pub fn pause_all(&self) {
        self.0.lock().set_all_paused(true, Instant::now());
    }

    /// As [`Consumer::resume_all`](crate::Consumer::resume_all).
    pub fn resume_all(&self) {
        self.0.lock().set_all_paused(false, Instant::now());
    }

    /// As [`Consumer::seek`](crate::Consumer::seek). Whoever has earlier records of the partition can
    /// no longer [rewind](crate::Consumer::rewind) to them, so an aborted step does not undo this.
    ///
    /// # Errors
    ///
    /// If the partition is not assigned, or `to` is negative.
    pub fn seek(&self, partition: &TopicPartition, to: SeekTo) -> Result<()> {
        let mut state = self.0.lock();
        state.seek(partition, to, Instant::now())?;
        state.partition(partition).map(|it| it.assignment().note_steering())
    }

    /// As [`Consumer::restore`](crate::Consumer::restore), and otherwise like [`seek`](Self::seek).
    ///
    /// # Errors
    ///
    /// If the partition is not assigned, or the offset is negative.
    pub fn restore(&self, checkpoint: &Checkpoint) -> Result<()> {
        let mut state = self.0.lock();
        state.restore(checkpoint, Instant::now())?;
        state.partition(checkpoint.topic_partition()).map(|it| it.assignment().note_steering())
    }

    /// As [`Consumer::subscribe`](crate::Consumer::subscribe).
    ///
    /// # Errors
    ///
    /// For a bad topic name, or if the consumer was made with `assign`.
    pub fn subscribe(&self, topics: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
        let selection = Selection::topics(topics)?;
        self.0.lock().select(selection, Instant::now())
    }

    /// As [`Consumer::subscribe_pattern`](crate::Consumer::subscribe_pattern).
    ///
    /// # Errors
    ///
    /// For a bad pattern, or if the consumer was made with `assign`.
    pub fn subscribe_pattern(&self, pattern: &str) -> Result<()> {
        let selection = Selection::pattern(pattern)?;
        self.0.lock().select(selection, Instant::now())
    }

    /// As [`Consumer::commit`](crate::Consumer::commit). Under `ExactlyOnce` it has nothing to commit,
    /// since input is done only once its step has committed it.
    pub fn commit(&self) -> Commit {
        let is_transactional = self.0.peek().assignment_mut().1.is_transactional;
        if is_transactional { self.commit_positions([]) } else { self.committer().commit() }
    }

    /// As [`Consumer::commit_positions`](crate::Consumer::commit_positions).
    pub fn commit_positions(&self, positions: impl IntoIterator<Item = Position>) -> Commit {
        self.committer().commit_positions(positions)
    }

    /// As [`Consumer::commit_offsets`](crate::Consumer::commit_offsets).
    pub fn commit_offsets(&self, offsets: impl IntoIterator<Item = Checkpoint>) -> Commit {
        let offsets = Vec::from_iter(offsets);
        let results =
            self.0.lock().commit_call(Instant::now()).and_then(|it| it.commit_offsets(&offsets));
        Commit::new(results, &self.0)
    }

    /// As [`Consumer::mark_offset`](crate::Consumer::mark_offset).
    ///
    /// # Errors
    ///
    /// As for that.
    pub fn mark_offset(&self, offset: &Checkpoint) -> Result<()> {
        self.0.lock().commit_call(Instant::now())?.mark_offset(offset)
    }

    fn committer(&self) -> Committer {
        Committer(self.0.clone())
    }
}

impl fmt::Debug for Controller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Controller").field("group_id", &*self.0.settings.consumer.group_id).finish()
    }
}
