//! Lists of partitions, each with an offset, metadata and an outcome.

use std::collections::HashMap;
use std::fmt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use klamm::{Checkpoint, TopicPartition};

use crate::error::{KafkaError, KafkaResult, RDKafkaErrorCode};

const BEGINNING: i64 = -2;
const END: i64 = -1;
const STORED: i64 = -1000;
const INVALID: i64 = -1001;
const TAIL: i64 = -2000;

/// A place in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offset {
    /// Its oldest record.
    Beginning,
    /// After its newest record.
    End,
    /// Where the group has committed.
    Stored,
    /// None.
    Invalid,
    /// This offset.
    Offset(i64),
    /// This many offsets before its end.
    OffsetTail(i64),
}

impl Offset {
    /// From librdkafka's number for it.
    pub fn from_raw(raw_offset: i64) -> Self {
        match raw_offset {
            BEGINNING => Self::Beginning,
            END => Self::End,
            STORED => Self::Stored,
            INVALID => Self::Invalid,
            ..=TAIL => Self::OffsetTail(TAIL - raw_offset),
            _ => Self::Offset(raw_offset),
        }
    }

    /// librdkafka's number for it. A negative offset has none, nor has a tail that is not positive.
    pub fn to_raw(self) -> Option<i64> {
        match self {
            Self::Beginning => Some(BEGINNING),
            Self::End => Some(END),
            Self::Stored => Some(STORED),
            Self::Invalid => Some(INVALID),
            Self::Offset(offset) => (offset >= 0).then_some(offset),
            Self::OffsetTail(count) => TAIL.checked_sub(count).filter(|_| count > 0),
        }
    }

    fn checked(self) -> KafkaResult<i64> {
        self.to_raw().ok_or(KafkaError::SetPartitionOffset(RDKafkaErrorCode::InvalidArgument))
    }
}

/// rdkafka lets an element of a shared list be changed, so both parts that can be have that built in.
pub(crate) struct Entry {
    pub(crate) partition: TopicPartition,
    offset: AtomicI64,
    metadata: Revisions,
    pub(crate) error: Option<RDKafkaErrorCode>,
}

/// Text that can be replaced while earlier versions are still borrowed.
#[derive(Default)]
struct Revisions(OnceLock<Box<(String, Revisions)>>);

impl Revisions {
    fn all(&self) -> impl Iterator<Item = &(String, Self)> {
        std::iter::successors(self.0.get(), |it| it.1.0.get()).map(|it| &**it)
    }

    fn latest(&self) -> &str {
        self.all().last().map_or("", |it| &it.0)
    }

    fn push(&self, text: &str) {
        while self.latest() != text {
            let end = self.all().last().map_or(self, |it| &it.1);
            _ = end.0.set(Box::new((text.into(), Self::default())));
        }
    }
}

/// One at a time, or a long chain would overflow the stack.
impl Drop for Revisions {
    fn drop(&mut self) {
        let mut next = self.0.take();
        while let Some(mut revision) = next {
            next = revision.1.0.take();
        }
    }
}

impl Entry {
    pub(crate) fn new(partition: TopicPartition, offset: Offset) -> Self {
        let offset = offset.to_raw().unwrap_or(INVALID).into();
        Self { partition, offset, metadata: Revisions::default(), error: None }
    }

    pub(crate) fn at(checkpoint: &Checkpoint) -> Self {
        let entry = Self::new(
            checkpoint.topic_partition().clone(),
            Offset::Offset(checkpoint.next_offset()),
        );
        entry.metadata.push(checkpoint.metadata());
        entry
    }

    /// Its offset, or `Invalid` with the error.
    pub(crate) fn of(partition: TopicPartition, outcome: Result<Offset, RDKafkaErrorCode>) -> Self {
        Self { error: outcome.err(), ..Self::new(partition, outcome.unwrap_or(Offset::Invalid)) }
    }

    pub(crate) fn with_error(self, error: Option<RDKafkaErrorCode>) -> Self {
        Self { error, ..self }
    }

    pub(crate) fn metadata(&self) -> &str {
        self.metadata.latest()
    }

    pub(crate) fn offset(&self) -> Offset {
        Offset::from_raw(self.offset.load(Relaxed))
    }
}

impl Clone for Entry {
    fn clone(&self) -> Self {
        let copy = Self { error: self.error, ..Self::new(self.partition.clone(), self.offset()) };
        copy.metadata.push(self.metadata.latest());
        copy
    }
}

/// One partition of a [`TopicPartitionList`]. Changing it changes the list.
pub struct TopicPartitionListElem<'a>(&'a Entry);

impl TopicPartitionListElem<'_> {
    /// Its topic.
    pub fn topic(&self) -> &str {
        self.0.partition.topic()
    }

    /// Its number, or -1 if it stands for a whole topic.
    pub fn partition(&self) -> i32 {
        self.0.partition.partition()
    }

    /// Its offset.
    pub fn offset(&self) -> Offset {
        self.0.offset()
    }

    /// The text that goes with its commit.
    pub fn metadata(&self) -> &str {
        self.0.metadata.latest()
    }

    /// What became of it in the call that returned the list.
    pub fn error(&self) -> KafkaResult<()> {
        self.0.error.map_or(Ok(()), |code| Err(KafkaError::OffsetFetch(code)))
    }

    /// Fails for an offset that has no [number](Offset::to_raw).
    pub fn set_offset(&mut self, offset: Offset) -> KafkaResult<()> {
        offset.checked().map(|raw| self.0.offset.store(raw, Relaxed))
    }

    /// Sets the text that goes with its commit.
    pub fn set_metadata<M: AsRef<str>>(&mut self, metadata: M) {
        self.0.metadata.push(metadata.as_ref());
    }
}

impl PartialEq for TopicPartitionListElem<'_> {
    fn eq(&self, other: &Self) -> bool {
        (&self.0.partition, self.offset(), self.metadata())
            == (&other.0.partition, other.offset(), other.metadata())
    }
}

impl fmt::Debug for TopicPartitionListElem<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TopicPartitionListElem")
            .field("topic", &self.topic())
            .field("partition", &self.partition())
            .field("offset", &self.offset())
            .field("metadata", &self.metadata())
            .field("error", &self.error())
            .finish()
    }
}

/// Partitions in the order in which they were added. Two lists are equal in any order.
#[derive(Clone, Default)]
pub struct TopicPartitionList(pub(crate) Vec<Entry>);

impl TopicPartitionList {
    /// An empty list.
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty list with room for `capacity` partitions.
    pub fn with_capacity(capacity: usize) -> Self {
        Self(Vec::with_capacity(capacity))
    }

    /// Fails for an offset that has no [number](Offset::to_raw).
    pub fn from_topic_map(topic_map: &HashMap<(String, i32), Offset>) -> KafkaResult<Self> {
        let mut list = Self::with_capacity(topic_map.len());
        for ((topic, partition), offset) in topic_map {
            list.add_partition_offset(topic, *partition, *offset)?;
        }
        Ok(list)
    }

    /// Each partition's offset.
    pub fn to_topic_map(&self) -> HashMap<(String, i32), Offset> {
        self.iter().map(|it| ((it.topic().into(), it.partition()), it.offset())).collect()
    }

    /// How many elements it has.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// How many it has room for.
    pub fn capacity(&self) -> usize {
        self.0.capacity()
    }

    /// Adds an element that stands for a whole topic.
    pub fn add_topic_unassigned<'a>(&'a mut self, topic: &str) -> TopicPartitionListElem<'a> {
        self.add_partition(topic, -1)
    }

    /// Adds a partition without an offset.
    pub fn add_partition<'a>(
        &'a mut self,
        topic: &str,
        partition: i32,
    ) -> TopicPartitionListElem<'a> {
        self.0.push(Entry::new(TopicPartition::new(topic, partition), Offset::Invalid));
        TopicPartitionListElem(&self.0[self.0.len() - 1])
    }

    /// Adds these two partitions, and those between them.
    pub fn add_partition_range(&mut self, topic: &str, start_partition: i32, stop_partition: i32) {
        (start_partition..=stop_partition)
            .for_each(|partition| _ = self.add_partition(topic, partition));
    }

    /// Adds a partition, and [sets](Self::set_partition_offset) its offset.
    pub fn add_partition_offset(
        &mut self,
        topic: &str,
        partition: i32,
        offset: Offset,
    ) -> KafkaResult<()> {
        self.add_partition(topic, partition);
        self.set_partition_offset(topic, partition, offset)
    }

    /// Fails if the partition is not in the list, or the offset has no [number](Offset::to_raw).
    pub fn set_partition_offset(
        &mut self,
        topic: &str,
        partition: i32,
        offset: Offset,
    ) -> KafkaResult<()> {
        offset.checked()?;
        let element = self.find_partition(topic, partition);
        element
            .ok_or(KafkaError::SetPartitionOffset(RDKafkaErrorCode::UnknownPartition))?
            .set_offset(offset)
    }

    /// Gives every element this offset.
    pub fn set_all_offsets(&mut self, offset: Offset) -> Result<(), KafkaError> {
        self.iter().try_for_each(|mut element| element.set_offset(offset))
    }

    /// The first element for this partition.
    pub fn find_partition(
        &self,
        topic: &str,
        partition: i32,
    ) -> Option<TopicPartitionListElem<'_>> {
        self.iter().find(|it| it.partition() == partition && it.topic() == topic)
    }

    /// All elements.
    pub fn elements(&self) -> Vec<TopicPartitionListElem<'_>> {
        self.iter().collect()
    }

    /// The elements of one topic.
    pub fn elements_for_topic<'a>(&'a self, topic: &str) -> Vec<TopicPartitionListElem<'a>> {
        self.iter().filter(|it| it.topic() == topic).collect()
    }

    fn iter(&self) -> impl Iterator<Item = TopicPartitionListElem<'_>> {
        self.0.iter().map(TopicPartitionListElem)
    }

    pub(crate) fn partitions(&self) -> Vec<TopicPartition> {
        self.0.iter().map(|it| it.partition.clone()).collect()
    }

    /// The elements that have an offset to commit.
    pub(crate) fn checkpoints(&self) -> Vec<Checkpoint> {
        let checkpoint = |entry: &Entry| match entry.offset() {
            Offset::Offset(offset @ 0..) => Some(
                Checkpoint::new(entry.partition.clone(), offset)
                    .with_metadata(entry.metadata.latest()),
            ),
            _ => None,
        };
        self.0.iter().filter_map(checkpoint).collect()
    }
}

impl PartialEq for TopicPartitionList {
    fn eq(&self, other: &Self) -> bool {
        self.count() == other.count()
            && self.iter().all(|ours| {
                other.find_partition(ours.topic(), ours.partition()).is_some_and(|it| it == ours)
            })
    }
}

/// An offset that has no [number](Offset::to_raw) becomes `Invalid`.
impl FromIterator<(String, i32, Offset)> for TopicPartitionList {
    fn from_iter<I: IntoIterator<Item = (String, i32, Offset)>>(iter: I) -> Self {
        let entry =
            |(topic, partition, offset)| Entry::new(TopicPartition::new(topic, partition), offset);
        Self(iter.into_iter().map(entry).collect())
    }
}

impl FromIterator<((String, i32), Offset)> for TopicPartitionList {
    fn from_iter<I: IntoIterator<Item = ((String, i32), Offset)>>(iter: I) -> Self {
        iter.into_iter().map(|((topic, partition), offset)| (topic, partition, offset)).collect()
    }
}

impl fmt::Debug for TopicPartitionList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
