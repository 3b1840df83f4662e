//! What waits for the application to poll, and how far the application has got.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use klamm::{Checkpoint, OwnedRecord, Records, RecordsIntoIter, TopicPartition};
use tokio::sync::Notify;

use crate::error::{KafkaResult, RDKafkaErrorCode};
use crate::runtime::{Signal, lock};
use crate::topic_partition_list::{Offset, TopicPartitionList};

/// An offset that may be unknown.
pub(super) struct Mark(AtomicI64);

impl Default for Mark {
    fn default() -> Self {
        Self((-1).into())
    }
}

impl Mark {
    pub(super) fn get(&self) -> Option<i64> {
        Some(self.0.load(Relaxed)).filter(|it| *it >= 0)
    }

    #[inline]
    pub(super) fn set(&self, offset: Option<i64>) {
        self.0.store(offset.unwrap_or(-1), Relaxed);
    }
}

/// The application's offsets in one partition, for as long as that is assigned.
pub(super) struct Progress {
    /// What it was assigned with.
    pub(super) start: Offset,
    /// After the last record that was polled.
    pub(super) position: Mark,
    pub(super) stored: Mark,
    /// What goes with the stored offset.
    pub(super) metadata: Mutex<String>,
    pub(super) committed: Mark,
}

enum Item {
    Records {
        partition: TopicPartition,
        progress: Arc<Progress>,
        records: RecordsIntoIter,
        size: usize,
    },
    /// A partition's end, which lies beyond any markers.
    End { at: Checkpoint, progress: Arc<Progress> },
}

impl Item {
    fn partition(&self) -> &TopicPartition {
        match self {
            Self::Records { partition, .. } => partition,
            Self::End { at, .. } => at.topic_partition(),
        }
    }

    fn size(&self) -> usize {
        match self {
            Self::Records { size, .. } => *size,
            Self::End { .. } => Queue::OVERHEAD,
        }
    }
}

struct Queue {
    items: VecDeque<Item>,
    size: usize,
    signal: Arc<Signal>,
    /// How often it has been split off, and not yet dropped.
    readers: usize,
}

impl Queue {
    /// It takes no more records from here on. The last that it took can be a whole fetch.
    const FULL: usize = 2 << 20;
    /// What each record and each item counts for, besides its bytes.
    const OVERHEAD: usize = 64;

    fn new(signal: Arc<Signal>) -> Self {
        Self { items: VecDeque::new(), size: 0, signal, readers: 0 }
    }

    /// Returns the signal, if it was empty.
    fn push(&mut self, item: Item) -> Option<Arc<Signal>> {
        self.size += item.size();
        self.items.push_back(item);
        (self.items.len() == 1).then(|| self.signal.clone())
    }

    fn remove(&mut self, partition: &TopicPartition) -> VecDeque<Item> {
        let (removed, kept): (VecDeque<_>, _) =
            self.items.drain(..).partition(|it| it.partition() == partition);
        (self.items, self.size) = (kept, self.size - removed.iter().map(Item::size).sum::<usize>());
        removed
    }
}

/// A call of the context. It comes before any record.
pub(super) enum Callback {
    Assign(Vec<TopicPartition>),
    Revoke(Vec<TopicPartition>),
    Committed(KafkaResult<()>, TopicPartitionList),
}

pub(super) enum Taken {
    Record(OwnedRecord),
    End(i32),
    Callback(Callback),
}

struct State {
    main: Queue,
    split: BTreeMap<TopicPartition, Queue>,
    callbacks: VecDeque<Callback>,
    assigned: BTreeMap<TopicPartition, Arc<Progress>>,
    /// Those that have ever been assigned.
    topics: BTreeSet<String>,
}

impl State {
    fn queue(&mut self, partition: &TopicPartition) -> &mut Queue {
        self.split.get_mut(partition).unwrap_or(&mut self.main)
    }
}

/// Only the pump adds and removes, so what it knows of the assignment is never stale.
pub(super) struct Queues {
    state: Mutex<State>,
    /// Tells the pump that a queue has room.
    pub(super) room: Notify,
    /// Since the pump last looked.
    pub(super) was_polled: AtomicBool,
    pub(super) stores_offsets: bool,
    reports_ends: bool,
}

impl Queues {
    /// Of commits' callbacks. Later ones are dropped while so many are unread.
    const MOST_UNREAD: usize = 256;

    pub(super) fn new(signal: Arc<Signal>, stores_offsets: bool, reports_ends: bool) -> Self {
        let state = State {
            main: Queue::new(signal),
            split: BTreeMap::new(),
            callbacks: VecDeque::new(),
            assigned: BTreeMap::new(),
            topics: BTreeSet::new(),
        };
        Self {
            state: state.into(),
            room: Notify::new(),
            was_polled: false.into(),
            stores_offsets,
            reports_ends,
        }
    }

    /// From a partition's own queue, or from the main one.
    #[inline]
    pub(super) fn take(&self, from: Option<&TopicPartition>) -> Option<Taken> {
        self.was_polled.store(true, Relaxed);
        let mut state = lock(&self.state);
        let queue = match from {
            Some(partition) => state.split.get_mut(partition)?,
            None => match state.callbacks.pop_front() {
                Some(callback) => return Some(Taken::Callback(callback)),
                None => &mut state.main,
            },
        };
        loop {
            if let Item::Records { progress, records, .. } = queue.items.front_mut()?
                && let Some(record) = records.next()
            {
                self.advance(progress, record.offset() + 1);
                if records.len() == 0 {
                    self.pop(queue);
                    self.pass_silent_ends(queue);
                }
                return Some(Taken::Record(record));
            }
            match self.pop(queue)? {
                Item::End { at, progress } => {
                    self.pass_markers(&progress, &at);
                    if self.reports_ends {
                        return Some(Taken::End(at.topic_partition().partition()));
                    }
                }
                Item::Records { .. } => {}
            }
        }
    }

    /// At once, so that a queue without anything to poll is empty, and its next record is announced.
    fn pass_silent_ends(&self, queue: &mut Queue) {
        while let Some(Item::End { at, progress }) =
            queue.items.front().filter(|_| !self.reports_ends)
        {
            self.pass_markers(progress, at);
            self.pop(queue);
        }
    }

    fn pop(&self, queue: &mut Queue) -> Option<Item> {
        let (before, item) = (queue.size, queue.items.pop_front()?);
        queue.size -= item.size();
        if (queue.size..before).contains(&(Queue::FULL / 2)) {
            self.room.notify_one();
        }
        Some(item)
    }

    #[inline]
    fn advance(&self, progress: &Progress, offset: i64) {
        progress.position.set(Some(offset));
        if self.stores_offsets {
            progress.stored.set(Some(offset));
        }
    }

    fn pass_markers(&self, progress: &Progress, end: &Checkpoint) {
        if progress.position.get().is_some_and(|it| it < end.next_offset()) {
            self.advance(progress, end.next_offset());
        }
    }

    /// Callbacks of the application run outside the lock.
    fn change(&self, change: impl FnOnce(&mut State) -> Option<Arc<Signal>>) {
        let filled = change(&mut lock(&self.state));
        filled.inspect(|signal| signal.announce());
    }

    pub(super) fn push_records(&self, records: Records, progress: Arc<Progress>) {
        let (partition, size) =
            (records.topic_partition().clone(), records.size() + records.len() * Queue::OVERHEAD);
        let item = Item::Records { partition, progress, records: records.into_iter(), size };
        self.change(|state| state.queue(item.partition()).push(item));
    }

    pub(super) fn push_end(&self, at: Checkpoint) {
        self.change(|state| {
            let progress = state.assigned.get(at.topic_partition())?.clone();
            let queue = state.queue(at.topic_partition());
            if queue.items.is_empty() && !self.reports_ends {
                self.pass_markers(&progress, &at);
                return None;
            }
            queue.push(Item::End { at, progress })
        });
    }

    pub(super) fn push_callback(&self, callback: Callback) {
        self.change(|state| {
            if state.callbacks.len() < Self::MOST_UNREAD
                || !matches!(callback, Callback::Committed(..))
            {
                state.callbacks.push_back(callback);
            }
            Some(state.main.signal.clone())
        });
    }

    pub(super) fn withdraw_rebalances(&self) {
        lock(&self.state).callbacks.retain(|it| matches!(it, Callback::Committed(..)));
    }

    /// Drops what is queued of a partition, and returns the offset of the first record among that.
    pub(super) fn purge(&self, partition: &TopicPartition) -> Option<i64> {
        let removed = lock(&self.state).queue(partition).remove(partition);
        removed.into_iter().find_map(|item| match item {
            Item::Records { mut records, .. } => records.next().map(|it| it.offset()),
            _ => None,
        })
    }

    /// Gives a partition a queue of its own, with what the main one has of it.
    pub(super) fn split(&self, partition: &TopicPartition) -> Arc<Signal> {
        let state = &mut *lock(&self.state);
        let queue =
            state.split.entry(partition.clone()).or_insert_with(|| Queue::new(Arc::default()));
        state.main.remove(partition).into_iter().for_each(|item| _ = queue.push(item));
        self.room.notify_one();
        queue.readers += 1;
        queue.signal.clone()
    }

    /// Undoes a split, unless the queue has another reader.
    pub(super) fn join(&self, partition: &TopicPartition) {
        self.change(|state| {
            let queue = state.split.get_mut(partition)?;
            queue.readers -= 1;
            if queue.readers > 0 {
                return None;
            }
            let items = state.split.remove(partition)?.items;
            items.into_iter().fold(None, |filled, item| state.main.push(item).or(filled))
        });
        self.room.notify_one();
    }

    /// Whether the queue that this partition goes to is full.
    pub(super) fn is_full(&self, partition: &TopicPartition) -> bool {
        lock(&self.state).queue(partition).size >= Queue::FULL
    }

    pub(super) fn has_split(&self) -> bool {
        !lock(&self.state).split.is_empty()
    }

    pub(super) fn may_have_room(&self) -> bool {
        let state = lock(&self.state);
        state.main.size < Queue::FULL || !state.split.is_empty()
    }

    pub(super) fn progress(&self, partition: &TopicPartition) -> Option<Arc<Progress>> {
        lock(&self.state).assigned.get(partition).cloned()
    }

    /// librdkafka's code for a partition that is not assigned.
    pub(super) fn absence(&self, partition: &TopicPartition) -> RDKafkaErrorCode {
        match lock(&self.state).topics.contains(partition.topic()) {
            true => RDKafkaErrorCode::State,
            false => RDKafkaErrorCode::UnknownPartition,
        }
    }

    pub(super) fn assigned(&self) -> BTreeMap<TopicPartition, Arc<Progress>> {
        lock(&self.state).assigned.clone()
    }

    pub(super) fn add(&self, partition: TopicPartition, start: Offset) {
        let [position, stored, committed] = Default::default();
        let progress = Progress { start, position, stored, metadata: Mutex::default(), committed };
        let mut state = lock(&self.state);
        state.topics.insert(partition.topic().into());
        state.assigned.insert(partition, progress.into());
    }

    pub(super) fn remove(&self, partition: &TopicPartition) {
        lock(&self.state).assigned.remove(partition);
    }
}
