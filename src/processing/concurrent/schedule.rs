//! Which record may start next. A state machine without I/O.
//!
//! Records are numbered as they arrive, because offsets can come twice: after a truncation, or when
//! a partition comes back while work from its last assignment is still ending. That work keeps its
//! lane until it has ended, so the order holds even then.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, VecDeque};

use smallvec::SmallVec;

use crate::types::TopicPartition;

/// What a waiting record takes here, with the slack of the maps. A small one has fewer bytes.
pub(super) const BOOKKEEPING: usize = 384;

/// Records that share a lane run one after another.
pub(super) type Lane = Option<u64>;

/// The records of one call, in their order.
pub(super) type Batch<R> = SmallVec<[R; 1]>;

/// Records that have started together. Bring it back to [`Schedule::end`].
pub(super) struct Started {
    pub(super) partition: TopicPartition,
    /// Their numbers, and the lane of each that is the first of its lane here.
    members: Batch<(u64, Lane)>,
}

impl Started {
    pub(super) fn len(&self) -> usize {
        self.members.len()
    }

    fn last_number(&self) -> u64 {
        self.members.last().map_or(0, |(number, _)| *number)
    }
}

pub(super) struct Schedule<R> {
    /// Only those with records that are waiting or running.
    queues: HashMap<TopicPartition, Queue<R>>,
    /// Exactly those with a record that may start, in the order of their turns.
    turns: VecDeque<TopicPartition>,
    bytes: usize,
    records: usize,
    has_freed: bool,
}

struct Queue<R> {
    /// The oldest starts first, so that commits advance and a drain has little to make up.
    ready: BTreeMap<u64, (Lane, R)>,
    /// For each lane that has a record ready or running, those behind it.
    lanes: HashMap<u64, VecDeque<(u64, R)>>,
    /// By the number of their first record.
    buffers: BTreeMap<u64, Buffer>,
    bytes: usize,
    records: usize,
    next_number: u64,
    /// No record from this number on has started.
    frontier: u64,
}

/// Memory that some records share, and that is freed with the last of them.
struct Buffer {
    records: usize,
    bytes: usize,
}

impl<R> Schedule<R> {
    pub(super) fn new() -> Self {
        Self {
            queues: HashMap::new(),
            turns: VecDeque::new(),
            bytes: 0,
            records: 0,
            has_freed: false,
        }
    }

    /// Adds at least one record, which together take `bytes`.
    pub(super) fn add(
        &mut self,
        partition: &TopicPartition,
        records: impl ExactSizeIterator<Item = (Lane, R)>,
        bytes: usize,
    ) {
        self.queues.entry(partition.clone()).or_insert_with(Queue::new);
        self.change(partition, |queue| queue.add(records, bytes));
    }

    /// The next records to run, up to `most` of one partition. Partitions take turns.
    pub(super) fn start(&mut self, most: usize) -> Option<(Started, Batch<R>)> {
        let partition = self.turns.pop_front()?;
        let queue = self.queues.get_mut(&partition)?;
        let (members, records) = queue.take(most);
        if !queue.ready.is_empty() {
            self.turns.push_back(partition.clone());
        }
        Some((Started { partition, members }, records))
    }

    /// Lets the next record of each of their lanes start.
    pub(super) fn end(&mut self, started: &Started) {
        self.change(&started.partition, |queue| {
            started.members.iter().for_each(|(number, lane)| queue.end(*number, *lane));
        });
    }

    /// Keeps only the waiting records that a later one has overtaken. Once they have run, all that
    /// ever started lies before all that did not, so a commit leaves nothing to repeat.
    pub(super) fn drain(&mut self, partition: &TopicPartition) {
        self.change(partition, |queue| queue.discard_from(queue.frontier));
    }

    /// Discards the waiting records that come after those that have failed.
    pub(super) fn discard_after(&mut self, started: &Started) {
        self.change(&started.partition, |queue| queue.discard_from(started.last_number()));
    }

    pub(super) fn discard_all(&mut self, partition: &TopicPartition) {
        self.change(partition, |queue| queue.discard_from(0));
    }

    /// Those with records that are waiting or running.
    pub(super) fn partitions(&self) -> Vec<TopicPartition> {
        self.queues.keys().cloned().collect()
    }

    pub(super) fn is_busy_with(&self, partition: &TopicPartition) -> bool {
        self.queues.contains_key(partition)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.queues.is_empty()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Those that are waiting or running.
    pub(super) fn records(&self) -> usize {
        self.records
    }

    /// Whether any bytes have been freed since this was last asked.
    pub(super) fn take_freed(&mut self) -> bool {
        std::mem::take(&mut self.has_freed)
    }

    /// The part of its bytes that lies in no buffer.
    pub(super) fn bookkeeping(&self) -> usize {
        self.records * BOOKKEEPING
    }

    pub(super) fn bytes_of(&self, partition: &TopicPartition) -> usize {
        self.queues.get(partition).map_or(0, |queue| queue.bytes)
    }

    /// Changes a queue, and keeps the rest in step with it.
    fn change(&mut self, partition: &TopicPartition, change: impl FnOnce(&mut Queue<R>)) {
        let Some(queue) = self.queues.get_mut(partition) else { return };
        let had_turn = !queue.ready.is_empty();
        let (bytes_before, records_before) = (queue.bytes, queue.records);
        change(queue);
        self.bytes = self.bytes - bytes_before + queue.bytes;
        self.has_freed |= queue.bytes < bytes_before;
        self.records = self.records - records_before + queue.records;
        match (had_turn, !queue.ready.is_empty()) {
            (false, true) => self.turns.push_back(partition.clone()),
            (true, false) => self.turns.retain(|other| other != partition),
            _ => {}
        }
        if queue.buffers.is_empty() {
            self.queues.remove(partition);
        }
    }
}

impl<R> Queue<R> {
    fn new() -> Self {
        let (ready, lanes, buffers) = Default::default();
        Self { ready, lanes, buffers, bytes: 0, records: 0, next_number: 0, frontier: 0 }
    }

    fn add(&mut self, records: impl ExactSizeIterator<Item = (Lane, R)>, bytes: usize) {
        let buffer = Buffer { records: records.len(), bytes: bytes + records.len() * BOOKKEEPING };
        self.bytes += buffer.bytes;
        self.records += buffer.records;
        self.buffers.insert(self.next_number, buffer);
        for (lane, record) in records {
            let number = self.next_number;
            self.next_number += 1;
            match lane.map(|lane| self.lanes.entry(lane)) {
                Some(Entry::Occupied(behind)) => behind.into_mut().push_back((number, record)),
                free => {
                    free.map(Entry::or_default);
                    self.ready.insert(number, (lane, record));
                }
            }
        }
    }

    /// The oldest records that are ready, or wait only for others among them.
    fn take(&mut self, most: usize) -> (Batch<(u64, Lane)>, Batch<R>) {
        let (mut members, mut records) = (Batch::new(), Batch::new());
        // The next record of each lane that is taken.
        let mut followers = BTreeMap::new();
        while let Some((number, lane, record, is_first)) = self.take_oldest(&mut followers) {
            members.push((number, lane.filter(|_| is_first)));
            records.push(record);
            self.frontier = self.frontier.max(number + 1);
            if records.len() == most {
                break;
            }
            followers.extend(lane.and_then(|lane| Some((self.lanes.get(&lane)?.front()?.0, lane))));
        }
        (members, records)
    }

    /// With its number, its lane, and whether it is the first of that to be taken.
    fn take_oldest(&mut self, followers: &mut BTreeMap<u64, u64>) -> Option<(u64, Lane, R, bool)> {
        let is_oldest = |number: &u64| self.ready.keys().next().is_none_or(|it| number < it);
        let Some(follower) = followers.first_entry().filter(|it| is_oldest(it.key())) else {
            let (number, (lane, record)) = self.ready.pop_first()?;
            return Some((number, lane, record, true));
        };
        let lane = follower.remove();
        let (number, record) = self.lanes.get_mut(&lane)?.pop_front()?;
        Some((number, Some(lane), record, false))
    }

    fn end(&mut self, number: u64, lane: Lane) {
        self.release(number);
        let Some(Entry::Occupied(mut behind)) = lane.map(|lane| self.lanes.entry(lane)) else {
            return;
        };
        match behind.get_mut().pop_front() {
            Some((number, record)) => drop(self.ready.insert(number, (lane, record))),
            None => drop(behind.remove()),
        }
    }

    fn discard_from(&mut self, first: u64) {
        let mut discarded = Vec::new();
        for behind in self.lanes.values_mut() {
            let kept = behind.partition_point(|(number, _)| *number < first);
            discarded.extend(behind.drain(kept..).map(|(number, _)| number));
        }
        for (number, (lane, _)) in self.ready.split_off(&first) {
            lane.map(|lane| self.lanes.remove(&lane));
            discarded.push(number);
        }
        discarded.into_iter().for_each(|number| self.release(number));
    }

    fn release(&mut self, number: u64) {
        let Some((&first, buffer)) = self.buffers.range_mut(..=number).next_back() else { return };
        buffer.records -= 1;
        self.records -= 1;
        if buffer.records == 0 {
            self.bytes -= buffer.bytes;
            self.buffers.remove(&first);
            // Or each partition would keep the room for the most that it has ever had.
            self.lanes.shrink_to(self.lanes.len() + self.lanes.len() / 4);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn partition(index: i32) -> TopicPartition {
        TopicPartition::new("t", index)
    }

    fn start_all<R>(schedule: &mut Schedule<R>) -> (Vec<Started>, Vec<R>) {
        let started = std::iter::from_fn(|| schedule.start(1));
        started.map(|(started, mut batch)| (started, batch.remove(0))).unzip()
    }

    #[test]
    fn a_drain_leaves_an_unbroken_prefix_with_each_lane_in_order() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let lanes: Vec<Lane> = (0..60).map(|_| random.u64(..6).checked_sub(1)).collect();
            let mut schedule = Schedule::new();
            for first in [0, 20, 40] {
                schedule.add(&partition(0), (first..first + 20).map(|it| (lanes[it], it)), 100);
            }
            let (mut running, mut ended) = (Vec::<(Started, Batch<usize>)>::new(), Vec::new());
            let (drain_after, most) = (random.usize(1..60), [1, 1, 3, 25][seed as usize % 4]);
            while !schedule.is_idle() {
                while let Some((started, batch)) =
                    (running.len() < 4).then(|| schedule.start(most)).flatten()
                {
                    assert!(batch.len() <= most && batch.is_sorted());
                    for &record in &batch {
                        let mut ahead = (0..record).filter(|it| lanes[*it] == lanes[record]);
                        let has_run = |it| ended.contains(&it) || batch.contains(&it);
                        assert!(lanes[record].is_none() || ahead.all(has_run));
                    }
                    running.push((started, batch));
                }
                let (started, batch) = running.swap_remove(random.usize(..running.len()));
                schedule.end(&started);
                ended.extend(batch);
                if ended.len() >= drain_after {
                    schedule.drain(&partition(0));
                }
            }
            ended.sort();
            assert_eq!(ended, Vec::from_iter(0..ended.len()), "seed {seed}");
            assert!(running.is_empty() && schedule.turns.is_empty() && schedule.bytes() == 0);
        }
    }

    #[test]
    fn work_from_an_earlier_assignment_holds_its_lane_and_no_other() {
        let mut schedule = Schedule::new();
        schedule.add(&partition(0), [(Some(1), "old"), (Some(1), "unstarted")].into_iter(), 0);
        let (old, _) = start_all(&mut schedule);
        schedule.discard_all(&partition(0));
        schedule.add(&partition(0), [(Some(1), "again"), (Some(2), "other")].into_iter(), 0);
        assert_eq!(start_all(&mut schedule).1, ["other"]);
        schedule.end(&old[0]);
        assert_eq!(start_all(&mut schedule).1, ["again"]);
    }

    #[test]
    fn partitions_take_turns_and_one_record_keeps_its_whole_buffer_charged() {
        let mut schedule = Schedule::new();
        schedule.add(&partition(0), [(None, 'a'), (None, 'b')].into_iter(), 1000);
        schedule.add(&partition(1), [(None, 'c')].into_iter(), 0);
        let (all_started, records) = start_all(&mut schedule);
        assert_eq!(records, ['a', 'c', 'b']);
        all_started[1..].iter().for_each(|started| schedule.end(started));
        assert_eq!(schedule.bytes(), 1000 + 2 * BOOKKEEPING);
    }
}
