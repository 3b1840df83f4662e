//! The partitions that a consumer has. One can be changed only through a guard, which files it in the
//! index afterwards. So no change can be forgotten, and none has to say whom it concerns.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::ahead::Helpers;
use super::index::{Index, Needs};
use super::partition::Partition;
use super::precedence::{Precedence, Turn};
use super::records::Position;
use super::session::Changes;
use crate::checkpoint::Checkpoint;
use crate::engine::Due;
use crate::error::{Error, ErrorKind, Result};
use crate::types::{NodeId, TopicPartition};
use crate::util::Pool;

#[derive(Default)]
pub(super) struct Assignment {
    /// Boxed, since the map's nodes are half empty.
    entries: BTreeMap<TopicPartition, Box<Entry>>,
    index: Index,
    /// Where reading stops, if it does. A partition that is not named has nothing to read.
    ends: Option<BTreeMap<TopicPartition, i64>>,
    /// Whether partitions begin paused.
    is_paused: bool,
    precedence: Option<Precedence>,
}

struct Entry {
    partition: Partition,
    filed: Needs,
    /// Whether it waits for a turn among those that are ready.
    is_queued: bool,
}

pub(super) struct PartitionMut<'a> {
    entry: &'a mut Entry,
    index: &'a mut Index,
}

impl Assignment {
    pub(super) fn new(precedence: Option<Precedence>) -> Self {
        Self { precedence, ..Self::default() }
    }

    pub(super) fn index(&self) -> &Index {
        &self.index
    }

    pub(super) fn contains(&self, name: &TopicPartition) -> bool {
        self.entries.contains_key(name)
    }

    /// Sorted.
    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = &Partition> {
        self.entries.values().map(|entry| &entry.partition)
    }

    pub(super) fn names(&self) -> Vec<TopicPartition> {
        self.entries.keys().cloned().collect()
    }

    pub(super) fn get(&self, name: &TopicPartition) -> Option<&Partition> {
        self.entries.get(name).map(|entry| &entry.partition)
    }

    pub(super) fn require(&self, name: &TopicPartition) -> Result<&Partition> {
        self.get(name).ok_or_else(|| not_assigned(name))
    }

    pub(super) fn get_mut(&mut self, name: &TopicPartition) -> Option<PartitionMut<'_>> {
        Some(PartitionMut { entry: self.entries.get_mut(name)?, index: &mut self.index })
    }

    pub(super) fn require_mut(&mut self, name: &TopicPartition) -> Result<PartitionMut<'_>> {
        self.get_mut(name).ok_or_else(|| not_assigned(name))
    }

    /// A partition that needs no filing for as long as it keeps a record of its run.
    pub(super) fn in_mid_run(&mut self, name: &TopicPartition) -> Option<&mut Partition> {
        Some(&mut self.entries.get_mut(name)?.partition).filter(|it| it.is_in_mid_run())
    }

    pub(super) fn change(&mut self, name: &TopicPartition, change: impl FnOnce(&mut Partition)) {
        if let Some(mut partition) = self.get_mut(name) {
            change(&mut partition);
        }
    }

    pub(super) fn change_each(&mut self, mut change: impl FnMut(&mut Partition)) {
        for entry in self.entries.values_mut() {
            change(&mut PartitionMut { entry, index: &mut self.index });
        }
    }

    /// Whether `position` is from the present assignment of its partition.
    pub(super) fn is_current(&self, position: &Position) -> bool {
        let partition = self.get(position.topic_partition());
        partition.is_some_and(|it| Arc::ptr_eq(it.assignment(), &position.completion.assignment))
    }

    pub(super) fn insert(&mut self, mut partition: Partition) {
        let name = partition.name().clone();
        partition.set_stop_at(end_of(&self.ends, &name));
        let count = self.entries.len();
        if let Some(share) = self.share(count) {
            partition.set_share(share);
        }
        partition.set_paused(self.is_paused);
        let entry = Box::new(Entry { partition, filed: Needs::default(), is_queued: false });
        drop(PartitionMut {
            entry: self.entries.entry(name).or_insert(entry),
            index: &mut self.index,
        });
        self.review_share(count);
    }

    pub(super) fn remove(&mut self, name: &TopicPartition) -> Option<Partition> {
        let entry = self.entries.remove(name)?;
        self.index.update(name, &entry.filed, &Needs::default());
        self.review_share(self.entries.len() + 1);
        Some(entry.partition)
    }

    /// The count is rounded, so that few changes of it concern the other partitions.
    fn share(&self, partitions: usize) -> Option<usize> {
        Some(self.precedence.as_ref()?.share(partitions.next_power_of_two()))
    }

    fn review_share(&mut self, earlier_count: usize) {
        let earlier = self.share(earlier_count);
        if let Some(share) = self.share(self.entries.len()).filter(|it| Some(*it) != earlier) {
            self.change_each(|partition| partition.set_share(share));
        }
    }

    pub(super) fn set_all_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
        self.change_each(|partition| partition.set_paused(is_paused));
    }

    /// The partition for which an offset may be committed.
    pub(super) fn require_for(&mut self, offset: &Checkpoint) -> Result<PartitionMut<'_>> {
        let name = offset.topic_partition();
        let partition = self.require_mut(name)?;
        if partition.topic_id().conflicts_with(offset.topic_id) {
            return Err(recreated_since(name));
        }
        Ok(partition)
    }

    pub(super) fn set_ends(&mut self, ends: Option<BTreeMap<TopicPartition, i64>>) {
        self.change_each(|partition| partition.set_stop_at(end_of(&ends, partition.name())));
        self.ends = ends;
    }

    #[inline]
    pub(super) fn next_turn(&self) -> Option<Turn> {
        match &self.precedence {
            Some(precedence) => precedence.next_turn(self),
            None => self.index.has_ready().then(|| Turn::at_once(0)),
        }
    }

    /// When there is something to hand out.
    #[inline]
    pub(super) fn records_due(&self) -> Due {
        self.next_turn().map_or(Due::Never, |turn| turn.due)
    }

    /// Whether a partition's records are compared with the others' once they are decoded.
    pub(super) fn goes_by_timestamps(&self) -> bool {
        self.precedence.as_ref().is_some_and(Precedence::goes_by_timestamps)
    }

    /// The partition whose turn it is. If it has more afterwards, it goes behind the others.
    pub(super) fn take_turn(&mut self, turn: &Turn) -> Option<PartitionMut<'_>> {
        let name = self.index.take_ready(turn.place)?;
        let entry = self.entries.get_mut(&name)?;
        entry.is_queued = false;
        Some(PartitionMut { entry, index: &mut self.index })
    }

    /// Gives `helpers` the batches whose turns come next. That changes no partition's needs.
    pub(super) fn decode_ahead(&mut self, helpers: &Helpers) {
        let turns = || self.index.ready().take(helpers.window());
        let count = helpers.window() / turns().count().max(1);
        for name in turns() {
            let partition = self.entries.get_mut(name).map(|entry| &mut entry.partition);
            if let Some(buffer) =
                partition.filter(|it| it.takes_records()).and_then(Partition::buffer_mut)
            {
                buffer.decode_ahead(count, helpers);
            }
        }
        helpers.start();
    }

    pub(super) fn take_changes(&mut self, node: NodeId) -> Changes {
        self.index.take_changes(node)
    }

    pub(super) fn take_new_source(&mut self) -> Option<NodeId> {
        self.index.take_new_source()
    }

    /// For a fetcher that has no room in `fetch.buffer.bytes`.
    pub(super) fn make_room(&mut self, pool: &Pool) {
        for name in self.index.in_the_way().clone() {
            self.change(&name, |partition| partition.make_room(pool));
        }
    }
}

fn end_of(ends: &Option<BTreeMap<TopicPartition, i64>>, name: &TopicPartition) -> Option<i64> {
    ends.as_ref().map(|ends| ends.get(name).copied().unwrap_or(0))
}

pub(super) fn recreated_since(partition: &TopicPartition) -> Error {
    let message = format!("the checkpoint is from before the topic of {partition} was recreated");
    Error::new(ErrorKind::NotAssigned, message).with_partition(partition)
}

fn not_assigned(partition: &TopicPartition) -> Error {
    let message = format!("{partition} is not assigned to this consumer");
    Error::new(ErrorKind::NotAssigned, message).with_partition(partition)
}

impl Deref for PartitionMut<'_> {
    type Target = Partition;

    fn deref(&self) -> &Partition {
        &self.entry.partition
    }
}

impl DerefMut for PartitionMut<'_> {
    fn deref_mut(&mut self) -> &mut Partition {
        &mut self.entry.partition
    }
}

impl Drop for PartitionMut<'_> {
    fn drop(&mut self) {
        let Entry { partition, filed, is_queued } = self.entry;
        let needs = partition.needs();
        if needs != *filed {
            self.index.update(partition.name(), filed, &needs);
            *filed = needs;
        }
        if needs.is_ready && !std::mem::replace(is_queued, true) {
            self.index.push_ready(partition.name());
        }
    }
}
