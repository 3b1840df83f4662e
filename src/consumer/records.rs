//! Received records, borrowed and owned.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::progress::{Completion, Offset};
use crate::batch::{Entry, Headers, Run};
use crate::checkpoint::Checkpoint;
use crate::types::TopicPartition;
use crate::util::Pool;

/// What a [`Records`] and the owned records made from it share.
struct Lease {
    run: Arc<Run>,
    entries: Range<usize>,
    completion: Arc<Completion>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.completion.dropped();
    }
}

/// One share of a lease. Whichever share a panic drops, the records were not processed.
#[derive(Clone)]
struct Hold(Arc<Lease>);

impl Hold {
    #[inline]
    fn entries(&self) -> &[Entry] {
        &self.0.run.entries()[self.0.entries.clone()]
    }

    #[inline]
    fn record(&self, index: usize) -> RecordRef<'_> {
        RecordRef { hold: self, run: &self.0.run, entry: &self.entries()[index], index }
    }

    fn partition(&self) -> &TopicPartition {
        &self.0.completion.assignment.partition
    }
}

impl Drop for Hold {
    #[inline]
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.completion.panicked();
        }
    }
}

/// Consecutive records of one partition, never none.
///
/// Iterating over `&records` borrows each one, and iterating over `records` gives owned ones.
/// Neither copies or allocates. The records lie in the buffer that they were fetched or
/// decompressed into, which stays alive as long as any of them: copy what you keep for long, or
/// call [`shrink_to_fit`](Self::shrink_to_fit).
pub struct Records {
    hold: Hold,
    /// Fewer than the lease has, if some were put back.
    len: usize,
    end: Offset,
}

#[expect(clippy::len_without_is_empty, reason = "it never is")]
impl Records {
    pub(super) fn new(
        run: Arc<Run>,
        entries: Range<usize>,
        completion: Arc<Completion>,
        end: Offset,
    ) -> Self {
        Self { len: entries.len(), hold: Hold(Arc::new(Lease { run, entries, completion })), end }
    }

    /// The records before `offset`, if there are any.
    pub(super) fn before(mut self, offset: i64) -> Option<Self> {
        self.len = self.entries().partition_point(|entry| entry.offset < offset);
        self.end.next = self.end.next.min(offset);
        (self.len > 0).then_some(self)
    }

    pub(super) fn into_first(self) -> OwnedRecord {
        OwnedRecord::new(self.hold, 0)
    }

    /// For a completion [of single records](super::progress::Progress::completion_of_single_records),
    /// which counts on one such call for each.
    #[inline]
    pub(super) fn single(&self, index: usize) -> OwnedRecord {
        OwnedRecord::new(self.hold.clone(), index)
    }

    #[inline]
    fn entries(&self) -> &[Entry] {
        &self.hold.entries()[..self.len]
    }

    /// The records' topic and partition.
    pub fn topic_partition(&self) -> &TopicPartition {
        self.hold.partition()
    }

    /// The records' topic.
    pub fn topic(&self) -> &str {
        self.topic_partition().topic()
    }

    /// The number of the records' partition.
    pub fn partition(&self) -> i32 {
        self.topic_partition().partition()
    }

    /// How many records there are: at least one.
    pub fn len(&self) -> usize {
        self.len
    }

    /// About how many bytes these records take in memory, without others that share their buffer.
    pub fn size(&self) -> usize {
        self.hold.0.run.size_of(self.entries()) + size_of::<(Lease, Run, Completion)>()
    }

    /// Copies these records into a buffer of their [`size`](Self::size), so that keeping them does
    /// not keep a whole fetch alive. It does nothing while owned records made from them exist.
    pub fn shrink_to_fit(&mut self) {
        self.copy_with(Bytes::copy_from_slice);
    }

    /// Like [`shrink_to_fit`](Self::shrink_to_fit), into a buffer that will be used again.
    pub(crate) fn move_to(&mut self, pool: &Pool) {
        self.copy_with(|bytes| pool.copy(bytes));
    }

    fn copy_with(&mut self, copy: impl FnOnce(&[u8]) -> Bytes) {
        if let Some(lease) = Arc::get_mut(&mut self.hold.0) {
            let entries = &lease.run.entries()[lease.entries.clone()][..self.len];
            (lease.run, lease.entries) = (Arc::new(lease.run.copy(entries, copy)), 0..self.len);
        }
    }

    /// The first record.
    pub fn first(&self) -> RecordRef<'_> {
        self.hold.record(0)
    }

    /// The last record.
    pub fn last(&self) -> RecordRef<'_> {
        self.hold.record(self.len() - 1)
    }

    /// The records, in the order of their offsets.
    #[inline]
    pub fn iter(&self) -> RecordsIter<'_> {
        RecordsIter {
            hold: &self.hold,
            run: &self.hold.0.run,
            entries: self.entries().iter().enumerate(),
        }
    }

    /// The position after all of these records.
    pub fn position(&self) -> Position {
        Position {
            completion: self.hold.0.completion.clone(),
            records: 0..self.len(),
            next_offset: self.end.next,
        }
    }

    /// Marks all of these records as done, for [`CommitMode::Marked`](crate::CommitMode::Marked).
    pub fn mark_done(&self) {
        self.hold.0.completion.mark(0..self.len());
    }
}

impl fmt::Debug for Records {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let offsets = self.first().offset()..=self.last().offset();
        f.debug_struct("Records")
            .field("partition", self.topic_partition())
            .field("offsets", &offsets)
            .finish()
    }
}

impl<'a> IntoIterator for &'a Records {
    type Item = RecordRef<'a>;
    type IntoIter = RecordsIter<'a>;

    #[inline]
    fn into_iter(self) -> RecordsIter<'a> {
        self.iter()
    }
}

impl IntoIterator for Records {
    type Item = OwnedRecord;
    type IntoIter = RecordsIntoIter;

    fn into_iter(self) -> RecordsIntoIter {
        RecordsIntoIter { indices: 0..self.len(), hold: self.hold }
    }
}

/// The borrowed records of a [`Records`].
#[derive(Clone)]
pub struct RecordsIter<'a> {
    hold: &'a Hold,
    run: &'a Run,
    entries: std::iter::Enumerate<std::slice::Iter<'a, Entry>>,
}

impl<'a> Iterator for RecordsIter<'a> {
    type Item = RecordRef<'a>;

    #[inline]
    fn next(&mut self) -> Option<RecordRef<'a>> {
        self.entries.next().map(|(index, entry)| RecordRef {
            hold: self.hold,
            run: self.run,
            entry,
            index,
        })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.entries.size_hint()
    }
}

impl DoubleEndedIterator for RecordsIter<'_> {
    fn next_back(&mut self) -> Option<Self::Item> {
        self.entries.next_back().map(|(index, _)| self.hold.record(index))
    }
}

impl ExactSizeIterator for RecordsIter<'_> {}

impl fmt::Debug for RecordsIter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecordsIter").field("remaining", &self.len()).finish()
    }
}

/// The owned records of a [`Records`].
pub struct RecordsIntoIter {
    hold: Hold,
    indices: Range<usize>,
}

impl Iterator for RecordsIntoIter {
    type Item = OwnedRecord;

    #[inline]
    fn next(&mut self) -> Option<OwnedRecord> {
        self.indices.next().map(|index| OwnedRecord::new(self.hold.clone(), index))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.indices.size_hint()
    }
}

impl ExactSizeIterator for RecordsIntoIter {}

impl fmt::Debug for RecordsIntoIter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecordsIntoIter").field("remaining", &self.len()).finish()
    }
}

/// Declares the methods that borrowed and owned records share. `$record` yields a [`RecordRef`].
macro_rules! accessors {
    ($life:lifetime, |$this:ident| $record:expr) => {
        /// The key, or `None` if it is null.
        #[inline]
        pub fn key(&$this) -> Option<&$life [u8]> {
            $record.run.key($record.entry)
        }

        /// The value, or `None` for a tombstone.
        #[inline]
        pub fn value(&$this) -> Option<&$life [u8]> {
            $record.run.value($record.entry)
        }

        /// The key as `Bytes`, without a copy.
        pub fn key_bytes(&$this) -> Option<Bytes> {
            $this.key().map(|key| $record.run.share(key))
        }

        /// The value as `Bytes`, without a copy.
        pub fn value_bytes(&$this) -> Option<Bytes> {
            $this.value().map(|value| $record.run.share(value))
        }

        /// The headers, in order.
        pub fn headers(&$this) -> Headers<$life> {
            $record.run.headers($record.entry)
        }

        /// The value of the last header with this name, unless there is none or it is null.
        pub fn header(&$this, key: &str) -> Option<&$life [u8]> {
            $this.headers().filter(|header| header.key() == key.as_bytes()).last()?.value()
        }

        /// The record's place in its partition.
        #[inline]
        pub fn offset(&$this) -> i64 {
            $record.entry.offset
        }

        /// Milliseconds since the Unix epoch, or -1 if the record has no timestamp.
        #[inline]
        pub fn timestamp(&$this) -> i64 {
            $record.entry.timestamp
        }

        /// Whether the timestamp is the broker's and not the producer's.
        pub fn is_log_append_time(&$this) -> bool {
            $record.run.is_log_append_time()
        }

        /// The record's topic and partition.
        pub fn topic_partition(&$this) -> &$life TopicPartition {
            $record.hold.partition()
        }

        /// The record's topic.
        pub fn topic(&$this) -> &$life str {
            $this.topic_partition().topic()
        }

        /// The number of the record's partition.
        pub fn partition(&$this) -> i32 {
            $this.topic_partition().partition()
        }

        /// The position after this record, which is what a commit of it stores.
        pub fn position(&$this) -> Position {
            let RecordRef { hold, entry, index, .. } = $record;
            let next_offset = entry.offset.saturating_add(1);
            Position { completion: hold.0.completion.clone(), records: index..index + 1, next_offset }
        }

        /// Marks this record as done, for [`CommitMode::Marked`](crate::CommitMode::Marked). Any
        /// task may do so, in any order. In other modes it has no effect.
        pub fn mark_done(&$this) {
            $record.hold.0.completion.mark($record.index..$record.index + 1);
        }
    };
}

/// A received record, borrowed from its [`Records`].
#[derive(Clone, Copy)]
pub struct RecordRef<'a> {
    hold: &'a Hold,
    run: &'a Run,
    entry: &'a Entry,
    index: usize,
}

impl<'a> RecordRef<'a> {
    accessors!('a, |self| *self);

    /// The same record, free to move to another task. Nothing is copied.
    #[inline]
    pub fn to_owned(&self) -> OwnedRecord {
        self.hold.0.completion.add_holder(self.index);
        OwnedRecord::new(self.hold.clone(), self.index)
    }
}

/// Leaves out the key and the value, which may be private.
impl fmt::Debug for RecordRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("Record");
        debug
            .field("partition", self.topic_partition())
            .field("offset", &self.offset())
            .finish_non_exhaustive()
    }
}

/// A received record that can be kept, and moved to another task.
///
/// Under [`CommitMode::Auto`](crate::CommitMode::Auto), the [`Records`] that it came from is not
/// done while it lives.
pub struct OwnedRecord {
    hold: Hold,
    index: u32,
    attempt: u32,
}

impl OwnedRecord {
    /// A batch counts its records in 32 bits.
    #[inline]
    fn new(hold: Hold, index: usize) -> Self {
        Self { hold, index: index as u32, attempt: 1 }
    }

    pub(crate) fn with_attempt(mut self, attempt: u32) -> Self {
        self.attempt = attempt;
        self
    }

    accessors!('_, |self| self.borrowed());

    /// The same record, borrowed.
    #[inline]
    pub fn borrowed(&self) -> RecordRef<'_> {
        self.hold.record(self.index as usize)
    }

    /// How often [a handler](crate::Concurrent) has been given this record, this time included. It is 1
    /// again after a restart or a rebalance, and outside a handler.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }
}

impl Clone for OwnedRecord {
    fn clone(&self) -> Self {
        self.borrowed().to_owned().with_attempt(self.attempt)
    }
}

impl Drop for OwnedRecord {
    #[inline]
    fn drop(&mut self) {
        self.hold.0.completion.remove_holder(self.index as usize);
    }
}

impl fmt::Debug for OwnedRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.borrowed().fmt(f)
    }
}

/// The place after a received record, to commit or to mark later. It does not keep the record's
/// bytes.
///
/// It belongs to the assignment that the record came from. Once the partition has been revoked or
/// lost, committing it does nothing, even if the partition has come back.
#[derive(Clone)]
pub struct Position {
    pub(super) completion: Arc<Completion>,
    records: Range<usize>,
    next_offset: i64,
}

impl Position {
    /// The record's topic and partition.
    pub fn topic_partition(&self) -> &TopicPartition {
        &self.completion.assignment.partition
    }

    /// The offset at which reading would go on: one more than the record's.
    pub fn next_offset(&self) -> i64 {
        self.next_offset
    }

    /// The same place as a value, which can be stored and outlasts the assignment.
    pub fn checkpoint(&self) -> Checkpoint {
        self.completion.assignment.checkpoint(self.offset())
    }

    /// Marks the record, or the [`Records`], that this was taken from as done.
    pub fn mark_done(&self) {
        self.completion.mark(self.records.clone());
    }

    pub(super) fn offset(&self) -> Offset {
        Offset { next: self.next_offset, epoch: self.completion.leader_epoch }
    }
}

impl fmt::Debug for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Position")
            .field("partition", self.topic_partition())
            .field("next_offset", &self.next_offset)
            .finish()
    }
}
