//! Committing again what a group has already, so that it neither expires nor stays undone.
//!
//! Brokers expire an offset `offsets.retention.minutes` after its commit: at any time if its group
//! has no members, and under KIP-848 as soon as the last one has gone. And a commit that was given
//! up on can still arrive, and replace a later one.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use futures::channel::oneshot;
use tokio::time::Instant;

use super::assignment::Assignment;
use super::partition::Partition;
use super::progress::Offset;
use crate::cluster::Coordinator;
use crate::cluster::rpc::{self, CommittedOffset, GroupMetadata, PartitionCommit};
use crate::config::{CommitMode, GroupProtocol};
use crate::group::RenewalEnd;
use crate::net::Failure;
use crate::types::{TopicId, TopicPartition};
use crate::util::emit;

/// A quarter of the shortest retention that brokers allow, since few clients may ask what it is.
pub(crate) const RENEWAL_INTERVAL: Duration = Duration::from_secs(15);

/// The interval while a commit may arrive late.
const REPAIR_INTERVAL: Duration = Duration::from_secs(1);

/// Who keeps a consumer's commits from expiring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Renewer {
    Consumer,
    /// A plain commit that arrived late could undo a transaction's, and repeat its output.
    Transactions,
}

/// One partition's commits that got no answer, and may yet arrive.
#[derive(Default)]
struct LateCommits {
    /// Oldest first, each with the time by which it will have arrived if it ever does.
    offsets: VecDeque<(i64, Instant)>,
    /// How many of them were sent before the commit that the group is known to have.
    superseded: usize,
}

impl LateCommits {
    const MOST: usize = 64;

    fn add(&mut self, offset: i64, now: Instant) {
        if self.offsets.len() == Self::MOST {
            self.offsets.pop_front();
            self.superseded = self.superseded.saturating_sub(1);
        }
        self.offsets.push_back((offset, now + Failure::LATEST_ARRIVAL));
    }

    fn supersede(&mut self) {
        self.superseded = self.offsets.len();
    }

    /// Those that would undo the commit of `committed`.
    fn threats(&self, committed: Offset, now: Instant) -> impl Iterator<Item = i64> {
        let possible = self.offsets.iter().take(self.superseded).filter(move |it| now < it.1);
        possible.map(|(offset, _)| *offset).filter(move |offset| *offset != committed.next)
    }
}

pub(super) struct Renewals {
    renewer: Renewer,
    is_member: bool,
    can_expire: bool,
    /// They outlast an assignment, since a partition can come back before they have arrived.
    late: BTreeMap<TopicPartition, LateCommits>,
    last_end: RenewalEnd,
    /// One for partitions that closing is about to release.
    put_aside: Option<Renewal>,
}

impl Renewals {
    pub(super) fn new(renewer: Renewer, is_member: bool, protocol: GroupProtocol) -> Self {
        let can_expire = !is_member || protocol != GroupProtocol::Classic;
        let (late, last_end) = Default::default();
        Self { renewer, is_member, can_expire, late, last_end, put_aside: None }
    }

    /// Whether the age of a commit counts. A classic group's offsets last while it has members, and
    /// for the whole retention after that.
    pub(super) fn can_expire(&self) -> bool {
        self.can_expire
    }

    /// `None` if this consumer leaves its commits to age.
    pub(super) fn interval(&self, mode: CommitMode) -> Option<Duration> {
        // A classic member can be part of a KIP-848 group, where Java's automatic commits would
        // keep the offsets. Renewing also adds the metadata that another client's commits lack.
        let is_needed = self.can_expire || mode != CommitMode::Manual;
        (is_needed && self.renewer == Renewer::Consumer).then_some(RENEWAL_INTERVAL)
    }

    pub(super) fn last_end(&self) -> RenewalEnd {
        self.last_end.clone()
    }

    pub(super) fn note_unanswered(&mut self, commits: &[PartitionCommit], now: Instant) {
        self.late.retain(|_, late| late.offsets.back().is_some_and(|(_, until)| now < *until));
        for commit in commits {
            self.late.entry(commit.partition.clone()).or_default().add(commit.offset.next, now);
        }
    }

    pub(super) fn leave_cluster(&mut self) {
        self.late.clear();
        self.put_aside = None;
    }

    /// Notes that the group has `stored` for the partition.
    pub(super) fn confirm(
        &mut self,
        partition: &mut Partition,
        stored: Offset,
        mode: CommitMode,
        now: Instant,
    ) {
        partition.commits.confirm(stored);
        if let Some(late) = self.late.get_mut(partition.name()) {
            late.supersede();
        }
        self.schedule(partition, mode, now);
    }

    fn schedule(&self, partition: &mut Partition, mode: CommitMode, now: Instant) {
        let repair = self.threatened_commit(partition, now).map(|_| REPAIR_INTERVAL);
        partition.commits.renew_after(repair.or(self.interval(mode)), now);
    }

    /// The offsets that would undo the partition's commit if they arrived.
    fn threats(&self, partition: &Partition, now: Instant) -> impl Iterator<Item = i64> {
        let late = self.late.get(partition.name()).zip(partition.commits.stored());
        late.into_iter().flat_map(move |(late, stored)| late.threats(stored, now))
    }

    /// The partition's commit, if a late one may undo it.
    pub(super) fn threatened_commit(&self, partition: &Partition, now: Instant) -> Option<Offset> {
        self.threats(partition, now).next().and(partition.commits.stored())
    }

    pub(super) fn begin(
        &mut self,
        group: GroupMetadata,
        names: BTreeSet<TopicPartition>,
        assignment: &mut Assignment,
        mode: CommitMode,
        now: Instant,
    ) -> Renewal {
        let mut items = Vec::new();
        for name in names {
            let Some(mut partition) = assignment.get_mut(&name) else { continue };
            self.schedule(&mut partition, mode, now);
            items.push(Item {
                name,
                topic_id: partition.topic_id(),
                own: partition.commits.stored(),
                expected: partition.commits.expected(),
                threats: self.threats(&partition, now).collect(),
                metadata: partition.commits.metadata(partition.commits.expected()),
            });
        }
        let (_end, last_end) = RenewalEnd::new();
        self.last_end = last_end;
        Renewal { group, items, restores: self.is_member || mode != CommitMode::Manual, _end }
    }

    pub(super) fn put_aside(&mut self, renewal: Option<Renewal>) {
        self.put_aside = renewal;
    }

    pub(super) fn has_one_put_aside(&self) -> bool {
        self.put_aside.is_some()
    }

    pub(super) fn take_put_aside(&mut self) -> Option<Renewal> {
        self.put_aside.take()
    }
}

/// One reading of some partitions' commits, and one writing of them. They are read first because a
/// transaction, an operator or a consumer outside the group may have moved them.
pub(super) struct Renewal {
    group: GroupMetadata,
    items: Vec<Item>,
    /// Whether a commit that has vanished is written again. One that merely looks on must not.
    restores: bool,
    _end: oneshot::Sender<()>,
}

struct Item {
    name: TopicPartition,
    topic_id: TopicId,
    own: Option<Offset>,
    expected: Option<i64>,
    threats: Vec<i64>,
    metadata: String,
}

impl Item {
    /// What to write, if anything, now that the group is found to have `stored`.
    fn renewed(&self, stored: Option<&CommittedOffset>, restores: bool) -> Option<CommittedOffset> {
        let own = self.own.map(|Offset { next, epoch }| CommittedOffset {
            next,
            epoch,
            metadata: self.metadata.clone(),
        });
        let Some(stored) = stored else { return own.filter(|_| restores) };
        if self.threats.contains(&stored.next) {
            return own;
        }
        // Whoever has moved it, or is about to, could be undone by this write.
        if self.expected.is_some_and(|expected| expected != stored.next) {
            return None;
        }
        let metadata = if stored.metadata.is_empty() { &self.metadata } else { &stored.metadata };
        Some(CommittedOffset { metadata: metadata.clone(), ..*stored })
    }
}

impl Renewal {
    /// Returns the commits that got no answer. No failure is reported: nobody asked for this, and
    /// the next renewal makes up for it.
    pub(super) async fn perform(self, coordinator: &mut Coordinator) -> Vec<PartitionCommit> {
        let names: Vec<_> = self.items.iter().map(|item| item.name.clone()).collect();
        let stored =
            rpc::fetch_offsets(coordinator, &self.group.group_id, Some(&names), true).await;
        let stored = stored.unwrap_or_else(|error| {
            emit!(debug, %error, "reading commits to renew them failed");
            Default::default()
        });
        let renewed = self.items.iter().filter_map(|item| {
            let offset = item.renewed(stored.get(&item.name).ok()?.as_ref(), self.restores)?;
            Some(PartitionCommit { partition: item.name.clone(), topic_id: item.topic_id, offset })
        });
        let renewed: Vec<_> = renewed.collect();
        if !renewed.is_empty()
            && let Err(failure) = rpc::commit_offsets(coordinator, &self.group, &renewed).await
        {
            emit!(debug, error = %failure.error, "renewing commits failed");
            if failure.maybe_received {
                return renewed;
            }
        }
        Vec::new()
    }
}
