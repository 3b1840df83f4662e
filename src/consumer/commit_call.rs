//! The application's calls that commit or mark offsets, or hand them to a transaction.

use std::collections::{BTreeMap, BTreeSet};

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::assignment::Assignment;
use super::commit_queue::{CommitQueue, CommitResults, furthest_of};
use super::env::Env;
use super::ownership::Ownership;
use super::progress::Offset;
use super::records::Position;
use crate::checkpoint::Checkpoint;
use crate::config::CommitMode;
use crate::error::{Error, ErrorKind, Result};
use crate::group::GroupOffsets;
use crate::types::TopicPartition;

/// One such call, on a consumer that is running and has a group.
pub(super) struct CommitCall<'a> {
    pub(super) env: &'a mut Env,
    pub(super) assignment: &'a mut Assignment,
    pub(super) commits: &'a mut CommitQueue,
    pub(super) ownership: &'a Ownership,
    /// Counts the application's calls to receive.
    pub(super) calls: u64,
    pub(super) now: Instant,
}

impl CommitCall<'_> {
    /// Commits `positions`, or without any, all that was handed out or marked.
    pub(super) fn commit(self, positions: Option<&[Position]>) -> oneshot::Receiver<CommitResults> {
        self.commits.commit(positions, (self.assignment, self.env), self.calls, self.now)
    }

    pub(super) fn commit_offsets(
        self,
        offsets: &[Checkpoint],
    ) -> Result<oneshot::Receiver<CommitResults>> {
        offsets.iter().try_for_each(Checkpoint::check)?;
        Ok(self.commits.commit_offsets(offsets, (self.assignment, self.env), self.now))
    }

    pub(super) fn mark_offset(self, offset: &Checkpoint) -> Result<()> {
        offset.check()?;
        self.env.events.check_not_lost(offset.topic_partition())?;
        self.commits.mark(&mut *self.assignment.require_for(offset)?, offset, self.now)
    }

    pub(super) fn group_offsets(
        self,
        positions: &[Position],
        caught_up: &BTreeSet<TopicPartition>,
    ) -> Result<GroupOffsets> {
        self.require_manual_commits()?;
        if let Some(stale) = positions.iter().find(|it| !self.assignment.is_current(it)) {
            let name = stale.topic_partition();
            let message = format!("{name} has been given up since its records were received");
            return Err(Error::new(ErrorKind::NotAssigned, message).with_partition(name));
        }
        let (mut furthest, _) = furthest_of(positions, self.assignment);
        let position =
            |name: &TopicPartition| Some((name.clone(), self.assignment.get(name)?.position()?));
        furthest.extend(caught_up.iter().filter_map(position));
        self.offer(furthest)
    }

    pub(super) fn group_offsets_at(self, offsets: &[Checkpoint]) -> Result<GroupOffsets> {
        self.require_manual_commits()?;
        for offset in offsets {
            offset.check()?;
            self.env.events.check_not_lost(offset.topic_partition())?;
            let mut partition = self.assignment.require_for(offset)?;
            let name = offset.topic_partition();
            let listed = self.env.metadata.topic(name.topic()).map(|topic| topic.id);
            if offset.topic_id.is_known()
                && !partition.has_seen_topic()
                && listed.ok() != Some(offset.topic_id)
            {
                let message =
                    format!("the topic of {name} has yet to be compared with the checkpoint's");
                return Err(Error::new(ErrorKind::MetadataPending, message)
                    .retriable()
                    .with_partition(name));
            }
            partition.commits.set_metadata(offset);
        }
        self.offer(offsets.iter().map(|it| (it.topic_partition().clone(), it.into())).collect())
    }

    fn require_manual_commits(&self) -> Result<()> {
        if self.commits.mode() != CommitMode::Manual {
            let message = "offsets in a transaction need enable.auto.commit=false, or the timer would commit aborted work";
            return Err(Error::config(message));
        }
        Ok(())
    }

    fn offer(self, offsets: BTreeMap<TopicPartition, Offset>) -> Result<GroupOffsets> {
        self.commits.offer(self.ownership.group(self.env), offsets, self.assignment, self.now)
    }
}
