//! The partitions and offsets of an open transaction, and which of them its coordinators have yet
//! to be told of.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::call::Action;
use crate::group::{CommitReceipt, GroupOffsets};
use crate::types::TopicPartition;

#[derive(Default)]
pub(super) struct Contents {
    added: BTreeSet<TopicPartition>,
    to_add: BTreeSet<TopicPartition>,
    added_group: Option<String>,
    offsets: VecDeque<GroupOffsets>,
    /// For the consumers whose offsets it has.
    receipts: BTreeMap<TopicPartition, (CommitReceipt, i64)>,
}

impl Contents {
    pub(super) fn has_added(&self, partition: &TopicPartition) -> bool {
        self.added.contains(partition)
    }

    pub(super) fn has_offsets_to_send(&self) -> bool {
        !self.offsets.is_empty()
    }

    pub(super) fn has_anything_to_send(&self) -> bool {
        !self.to_add.is_empty() || self.has_offsets_to_send()
    }

    /// Only version 1 needs this.
    pub(super) fn add_partition(&mut self, partition: &TopicPartition) {
        if !self.has_added(partition) {
            self.to_add.insert(partition.clone());
        }
    }

    pub(super) fn add_offsets(&mut self, offsets: GroupOffsets) {
        for ((name, offset), receipt) in offsets.offsets.iter().zip(&offsets.receipts) {
            self.receipts.insert(name.clone(), (receipt.clone(), offset.next));
        }
        self.offsets.push_back(offsets);
    }

    pub(super) fn discard_offsets(&mut self) {
        self.offsets.clear();
    }

    pub(super) fn next_action(&self, is_v2: bool) -> Option<Action> {
        if !self.to_add.is_empty() {
            return Some(Action::AddPartitions(self.to_add.iter().cloned().collect()));
        }
        let offsets = self.offsets.front()?;
        let group = &offsets.group.group_id;
        Some(match is_v2 || self.added_group.as_ref() == Some(group) {
            true => Action::CommitOffsets(offsets.clone()),
            false => Action::AddGroup(group.clone()),
        })
    }

    /// Notes that an [action](Self::next_action) has succeeded.
    pub(super) fn note_done(&mut self, action: &Action) {
        match action {
            Action::AddPartitions(partitions) => {
                self.added.extend(partitions.iter().filter_map(|it| self.to_add.take(it)))
            }
            Action::AddGroup(group) => self.added_group = Some(group.clone()),
            Action::CommitOffsets(_) => drop(self.offsets.pop_front()),
            Action::Initialize | Action::End { .. } | Action::AskIfSettled => {}
        }
    }

    /// Tells the consumers that their offsets are committed.
    pub(super) fn confirm_offsets(&self) {
        self.receipts.values().for_each(|(receipt, offset)| receipt.set(*offset));
    }
}
