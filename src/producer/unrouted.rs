//! The records that `try_send` has queued before their partition could be known.
//!
//! Each has a place in the ledger, and is charged what a batch of its own would take. So it can move
//! to its partition the moment that is known, however full the buffer is, and no later record can
//! overtake it. A batch that it begins there takes over its id and its age, which keeps a flush
//! waiting for it and `delivery.timeout.ms` running.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::partitioner::Route;
use super::queue::{BatchId, Header};
use crate::batch::Body;

pub(super) struct UnroutedRecord {
    pub(super) header: Header,
    /// A batch of this record alone.
    pub(super) body: Body,
    /// `None` until the custom partitioner has been asked.
    pub(super) route: Option<Route>,
    /// The first round of metadata that began after it was queued. No older denial can fail it.
    pub(super) round: u64,
}

impl UnroutedRecord {
    /// The partition that it names, if it does.
    pub(super) fn partition(&self) -> Option<i32> {
        self.route?.fixed()
    }
}

/// Records for the custom partitioner, which must not run under the lock.
pub(super) struct PartitionerJob {
    pub(super) topic: Arc<str>,
    pub(super) partition_count: usize,
    pub(super) records: Vec<(BatchId, Body)>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Partitioning {
    #[default]
    Done,
    Needed,
    Running,
}

/// One topic's, oldest first.
#[derive(Default)]
pub(super) struct Unrouted {
    records: BTreeMap<BatchId, UnroutedRecord>,
    partitioning: Partitioning,
}

impl Unrouted {
    pub(super) fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &UnroutedRecord> {
        self.records.values()
    }

    /// Whether some may belong in any partition, so that all later records must wait too.
    pub(super) fn awaits_partitioner(&self) -> bool {
        self.partitioning != Partitioning::Done && !self.is_empty()
    }

    pub(super) fn push(&mut self, record: UnroutedRecord) {
        if record.route.is_none() && self.partitioning == Partitioning::Done {
            self.partitioning = Partitioning::Needed;
        }
        self.records.insert(record.header.id, record);
    }

    pub(super) fn remove(&mut self, id: BatchId) -> Option<UnroutedRecord> {
        let record = self.records.remove(&id);
        if self.is_empty() {
            self.partitioning = Partitioning::Done;
        }
        record
    }

    /// Those that can move now, if the topic has `partition_count` partitions.
    pub(super) fn routable(&self, partition_count: usize) -> Vec<(BatchId, Route)> {
        if partition_count == 0 || self.awaits_partitioner() {
            return Vec::new();
        }
        let fits = |it: &&UnroutedRecord| {
            it.partition().is_none_or(|partition| (partition as usize) < partition_count)
        };
        self.iter().filter(fits).filter_map(|it| Some((it.header.id, it.route?))).collect()
    }

    /// What the partitioner must be asked, unless it is being asked already.
    pub(super) fn take_job(
        &mut self,
        topic: &Arc<str>,
        partition_count: usize,
    ) -> Option<PartitionerJob> {
        if partition_count == 0 || self.partitioning != Partitioning::Needed {
            return None;
        }
        self.partitioning = Partitioning::Running;
        let unasked = self.iter().filter(|it| it.route.is_none());
        let records = unasked.map(|it| (it.header.id, it.body.clone())).collect();
        Some(PartitionerJob { topic: topic.clone(), partition_count, records })
    }

    /// Takes in the partitioner's choices.
    pub(super) fn finish_job(&mut self, routes: impl Iterator<Item = (BatchId, Route)>) {
        for (id, route) in routes {
            self.records.entry(id).and_modify(|record| record.route = Some(route));
        }
        let is_done = self.iter().all(|it| it.route.is_some());
        self.partitioning = if is_done { Partitioning::Done } else { Partitioning::Needed };
    }
}
