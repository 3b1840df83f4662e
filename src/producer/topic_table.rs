//! A producer's topics, by name and by slot. It notes which partitions have been changed.

use std::collections::HashMap;
use std::sync::Arc;

use super::broker_queue::Slot;
use super::lanes::Lanes;
use super::partition::Partition;
use super::topic::Topic;

#[derive(Default)]
pub(super) struct TopicTable {
    /// A topic keeps its place until it is removed.
    topics: Vec<Option<Topic>>,
    indices: HashMap<Arc<str>, usize>,
    vacant: Vec<usize>,
    changed: Vec<Slot>,
}

impl TopicTable {
    pub(super) fn find(&mut self, name: &str) -> Option<(usize, &mut Topic)> {
        let index = *self.indices.get(name)?;
        Some((index, self.topics[index].as_mut()?))
    }

    pub(super) fn insert(&mut self, topic: Topic) -> usize {
        let index = self.vacant.pop().unwrap_or(self.topics.len());
        self.indices.insert(topic.name().clone(), index);
        match self.topics.get_mut(index) {
            Some(vacant) => *vacant = Some(topic),
            None => self.topics.push(Some(topic)),
        }
        index
    }

    /// No batch may be left in it, and no change that has yet to be filed.
    pub(super) fn remove(&mut self, index: usize) {
        if let Some(topic) = self.topics[index].take() {
            self.indices.remove(topic.name());
            self.vacant.push(index);
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (usize, &Topic)> {
        self.topics.iter().enumerate().filter_map(|(index, topic)| Some((index, topic.as_ref()?)))
    }

    pub(super) fn lanes(&self) -> impl Iterator<Item = &Arc<Lanes>> {
        self.iter().filter_map(|(_, topic)| topic.lanes())
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Topic> {
        self.topics.iter_mut().flatten()
    }

    pub(super) fn topic(&self, index: usize) -> &Topic {
        self.topics[index].as_ref().expect("a topic outlives its slots")
    }

    pub(super) fn topic_mut(&mut self, index: usize) -> &mut Topic {
        self.topics[index].as_mut().expect("a topic outlives its slots")
    }

    pub(super) fn partition(&self, slot: Slot) -> &Partition {
        &self.topic(slot.topic).partitions()[slot.partition]
    }

    pub(super) fn partition_mut(&mut self, slot: Slot) -> &mut Partition {
        self.touch([slot]);
        self.topic_mut(slot.topic).partition_mut(slot.partition)
    }

    /// Counts partitions as changed, because something outside them has.
    pub(super) fn touch(&mut self, slots: impl IntoIterator<Item = Slot>) {
        for slot in slots {
            if self.changed.last() != Some(&slot) {
                self.changed.push(slot);
            }
        }
    }

    pub(super) fn pop_changed(&mut self) -> Option<(Slot, &mut Partition)> {
        let slot = self.changed.pop()?;
        Some((slot, self.topic_mut(slot.topic).partition_mut(slot.partition)))
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    #[test]
    fn a_place_that_is_used_again_does_not_answer_to_its_old_name() {
        let (mut table, topic) =
            (TopicTable::default(), |name: &str| Topic::new(name.into(), 1, Instant::now()));
        let index = table.insert(topic("old"));
        assert!(table.find("old").is_some());
        table.remove(index);
        assert_eq!(table.insert(topic("new")), index);
        assert!(table.find("old").is_none() && table.find("new").is_some());
    }
}
