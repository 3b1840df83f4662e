//! Committing on request, from the consumer or from any other task.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::commit_queue::CommitResults;
use super::records::Position;
use super::state::Shared;
use crate::error::{Error, Result};
use crate::types::TopicPartition;
use crate::util::{LogScope, emit};

/// Commits for a consumer from another task. Made by
/// [`Consumer::committer`](super::Consumer::committer), and cheap to clone.
#[derive(Clone)]
pub struct Committer(pub(super) Arc<Shared>);

impl Committer {
    /// As [`Consumer::commit`](super::Consumer::commit).
    pub fn commit(&self) -> Commit {
        Commit::new(self.0.lock().commit_call(Instant::now()).map(|it| it.commit(None)), &self.0)
    }

    /// As [`Consumer::commit_positions`](super::Consumer::commit_positions).
    pub fn commit_positions(&self, positions: impl IntoIterator<Item = Position>) -> Commit {
        let positions: Vec<_> = positions.into_iter().collect();
        let results =
            self.0.lock().commit_call(Instant::now()).map(|it| it.commit(Some(&positions)));
        Commit::new(results, &self.0)
    }
}

impl fmt::Debug for Committer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Committer").field("group_id", &*self.0.settings.consumer.group_id).finish()
    }
}

/// A commit that is already in the queue. Await it, or [`detach`](Self::detach) it.
///
/// Commits are merged and sent in order, and a partition's offset never goes back unless you seek, or
/// [name the offset](super::Consumer::commit_offsets).
///
/// # Errors
///
/// The failure of the first partition that failed: [`ErrorKind::NotAssigned`](crate::ErrorKind) if
/// it was lost before or meanwhile, the broker's refusal, or a timeout after `default.api.timeout.ms`. A
/// commit during a rebalance waits for its end, and that time does not count.
///
/// # Cancellation
///
/// Dropping this is the same as detaching it: the commit goes on.
#[must_use = "await the commit, or detach it and learn of a failure when you receive"]
pub struct Commit(Result<oneshot::Receiver<CommitResults>>, LogScope);

impl Commit {
    pub(super) fn new(results: Result<oneshot::Receiver<CommitResults>>, shared: &Shared) -> Self {
        Self(results, shared.scope().clone())
    }

    /// Lets the commit go on in the background. If it fails, that is an
    /// [`Event::CommitFailed`](super::Event::CommitFailed), or an error from `recv` or `close`.
    pub fn detach(self) {}

    /// Waits for the result of each partition.
    ///
    /// # Errors
    ///
    /// Only if the consumer is closed or has no `group.id`.
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, the commit goes on.
    pub async fn per_partition(mut self) -> Result<Vec<(TopicPartition, Result<()>)>> {
        poll_fn(|cx| self.poll_results(cx)).await
    }

    fn poll_results(&mut self, cx: &mut Context<'_>) -> Poll<Result<CommitResults>> {
        let outcome = match &mut self.0 {
            Ok(results) => {
                std::task::ready!(Pin::new(results).poll(cx)).map_err(|_| Error::task_ended())
            }
            Err(error) => Err(error.clone()),
        };
        // Leaves nothing for `drop` to report.
        self.0 = Ok(oneshot::channel().1);
        Poll::Ready(outcome)
    }
}

impl Future for Commit {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        self.poll_results(cx).map(|results| results?.into_iter().try_for_each(|(_, result)| result))
    }
}

/// A failure that came before the drop was left to this value to report.
impl Drop for Commit {
    fn drop(&mut self) {
        let unseen = match &mut self.0 {
            Ok(results) => {
                results.try_recv().into_iter().flatten().find_map(|(_, result)| result.err())
            }
            Err(error) => Some(error.clone()),
        };
        if let Some(error) = unseen {
            self.1.run(|| emit!(warn, topic = error.topic(), %error, "a commit failed"));
        }
    }
}

impl fmt::Debug for Commit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Commit").finish_non_exhaustive()
    }
}
