//! Which of the records that were handed out are done, and so how far a commit may go.
//!
//! Records report to their [`Completion`] through atomics, from any task and without the consumer's
//! lock. [`Progress`] reads the completions when somebody asks.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock};

use tokio::time::Instant;

use super::feedback::{Feedback, Note};
use crate::checkpoint::Checkpoint;
use crate::cluster::rpc::CommittedOffset;
use crate::config::CommitMode;
use crate::engine::log;
use crate::group::{CommitReceipt, Loss};
use crate::types::{TopicId, TopicPartition};

/// The next offset to read, and the leader epoch of the record before it, or -1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Offset {
    pub(super) next: i64,
    pub(super) epoch: i32,
}

impl Offset {
    pub(super) fn at(next: i64) -> Self {
        Self { next, epoch: -1 }
    }
}

impl From<&Checkpoint> for Offset {
    fn from(checkpoint: &Checkpoint) -> Self {
        Self { next: checkpoint.next_offset, epoch: checkpoint.leader_epoch }
    }
}

impl From<&CommittedOffset> for Offset {
    fn from(commit: &CommittedOffset) -> Self {
        Self { next: commit.next, epoch: commit.epoch }
    }
}

/// One period of owning a partition.
pub(super) struct AssignmentEpoch {
    pub(super) partition: TopicPartition,
    feedback: Feedback,
    pub(super) loss: Loss,
    pub(super) receipt: CommitReceipt,
    /// Known before its first record is fetched, if the cluster has ids.
    pub(super) topic_id: OnceLock<TopicId>,
    /// Counts the seeks by a controller.
    steerings: AtomicU32,
}

impl AssignmentEpoch {
    pub(super) fn new(partition: TopicPartition, feedback: Feedback) -> Self {
        let (loss, receipt, topic_id, steerings) = Default::default();
        Self { partition, feedback, loss, receipt, topic_id, steerings }
    }

    pub(super) fn checkpoint(&self, Offset { next, epoch }: Offset) -> Checkpoint {
        let topic_id = self.topic_id.get().copied().unwrap_or_default();
        Checkpoint {
            leader_epoch: epoch,
            topic_id,
            ..Checkpoint::new(self.partition.clone(), next)
        }
    }

    /// Under the consumer's lock.
    pub(super) fn note_steering(&self) {
        self.steerings.fetch_add(1, Relaxed);
    }
}

/// The state of one `Records`, and of the owned records and positions made from it.
pub(super) struct Completion {
    pub(super) assignment: Arc<AssignmentEpoch>,
    pub(super) leader_epoch: i32,
    /// Those of its assignment, when it was handed out.
    steerings: u32,
    is_dropped: AtomicBool,
    has_panicked: AtomicBool,
    /// A bit for each record, in `Marked` mode.
    marks: Box<[AtomicU64]>,
    /// In `Auto` mode, for records that are handed out one by one and so are done one by one: how
    /// many hold each, or will.
    holders: Box<[AtomicU32]>,
}

impl Completion {
    /// In a count of holders.
    const PANICKED: u32 = 1 << 31;

    fn new(assignment: Arc<AssignmentEpoch>, mode: CommitMode, count: usize, end: Offset) -> Self {
        let words = if mode == CommitMode::Marked { count.div_ceil(64) } else { 0 };
        Self {
            steerings: assignment.steerings.load(Relaxed),
            assignment,
            leader_epoch: end.epoch,
            is_dropped: AtomicBool::new(false),
            has_panicked: AtomicBool::new(false),
            marks: (0..words).map(|_| AtomicU64::new(0)).collect(),
            holders: Box::default(),
        }
    }

    /// Whether a controller has moved its partition since it was handed out.
    pub(super) fn is_superseded(&self) -> bool {
        self.steerings != self.assignment.steerings.load(Relaxed)
    }

    #[inline]
    pub(super) fn add_holder(&self, record: usize) {
        if let Some(holders) = self.holders.get(record) {
            holders.fetch_add(1, Relaxed);
        }
    }

    #[inline]
    pub(super) fn remove_holder(&self, record: usize) {
        match self.holders.get(record) {
            Some(holders) if std::thread::panicking() => holders.fetch_or(Self::PANICKED, Release),
            Some(holders) => holders.fetch_sub(1, Release),
            None => return,
        };
    }

    /// The first record that was dropped during a panic.
    fn first_panicked(&self) -> Option<usize> {
        match &*self.holders {
            [] => self.has_panicked.load(Acquire).then_some(0),
            holders => holders.iter().position(|it| it.load(Acquire) & Self::PANICKED != 0),
        }
    }

    /// How many records from the first on have no holder left.
    fn released_prefix(&self) -> usize {
        self.holders.iter().take_while(|holders| holders.load(Acquire) == 0).count()
    }

    pub(super) fn dropped(&self) {
        self.is_dropped.store(true, Release);
    }

    pub(super) fn panicked(&self) {
        self.has_panicked.store(true, Release);
        self.assignment.feedback.send(Note::Panicked);
    }

    pub(super) fn mark(&self, records: Range<usize>) {
        let mut next = records.start;
        while let Some(word) = self.marks.get(next / 64).filter(|_| next < records.end) {
            let count = (records.end - next).min(64 - next % 64);
            word.fetch_or(u64::MAX >> (64 - count) << (next % 64), Release);
            next += count;
        }
    }

    /// How many records from the first on are marked.
    fn marked_prefix(&self) -> usize {
        let mut ones =
            self.marks.iter().map(|word| word.load(Acquire).trailing_ones() as usize).enumerate();
        ones.find(|(_, ones)| *ones < 64)
            .map_or(self.marks.len() * 64, |(word, ones)| word * 64 + ones)
    }
}

/// A stretch of the partition that the application has been given, or that had nothing to give.
struct DeliveredRange {
    /// `None` once it is done or abandoned.
    completion: Option<Arc<Completion>>,
    /// The number of the receive call that returned it.
    call: u64,
    /// `None` if it had nothing to give.
    handed_out_at: Option<Instant>,
    offsets: Offsets,
    end: Offset,
}

/// The offsets of a range's records. Only those that are done one by one need more than the first.
enum Offsets {
    Consecutive(Range<i64>),
    Scattered(Box<[i64]>),
    /// From a record that was dropped without a mark to the end of the last that was handed out since.
    /// Only a mark by number can finish these, so there is no use in telling them apart.
    Abandoned {
        from: Offset,
        until: i64,
    },
}

impl Offsets {
    fn get(&self, index: usize) -> Option<i64> {
        match self {
            Self::Consecutive(range) => range.clone().nth(index),
            Self::Scattered(offsets) => offsets.get(index).copied(),
            Self::Abandoned { from, until } => (from.next..*until).nth(index),
        }
    }

    fn len(&self) -> usize {
        match self {
            Self::Consecutive(range) => range.clone().count(),
            Self::Scattered(offsets) => offsets.len(),
            Self::Abandoned { from, until } => (from.next..*until).count(),
        }
    }

    fn last(&self) -> Option<i64> {
        self.get(self.len().checked_sub(1)?)
    }
}

impl DeliveredRange {
    fn is_abandoned(&self) -> bool {
        matches!(self.offsets, Offsets::Abandoned { .. })
    }

    /// Takes in the next range, for one that is abandoned.
    fn absorb(&mut self, next: &Self) {
        if let (Offsets::Abandoned { until, .. }, Some(last)) =
            (&mut self.offsets, next.offsets.last())
        {
            *until = last.saturating_add(1);
        }
        self.end = next.end;
    }

    /// Abandons it from its first open record on, if nobody can mark that any more.
    fn abandon_if_out_of_reach(&mut self, calls: u64) {
        let is_out_of_reach = self.completion.as_mut().is_some_and(|it| Arc::get_mut(it).is_some());
        if is_out_of_reach
            && let Some(offset) = self.first_open(CommitMode::Marked, calls)
            && let Some(completion) = self.completion.take()
        {
            let partition = completion.assignment.partition.clone();
            // An application that marks by number does so all the time. The watchdog warns of the rest.
            log!(debug, topic = partition.topic(), %partition, offset, "a record was dropped without mark_done");
            let until = self.offsets.last().unwrap_or(offset).saturating_add(1);
            let from = Offset { next: offset, epoch: completion.leader_epoch };
            self.offsets = Offsets::Abandoned { from, until };
        }
    }

    /// The offset of the first record that is not done.
    fn first_open(&mut self, mode: CommitMode, calls: u64) -> Option<i64> {
        if self.is_abandoned() {
            return self.offsets.get(0);
        }
        let completion = self.completion.as_ref()?;
        let open = match mode {
            CommitMode::Marked => self.offsets.get(completion.marked_prefix()),
            // Asking for each of these was a call, but none has followed the last.
            _ if !completion.holders.is_empty() => {
                let followed = self.offsets.len().saturating_sub(usize::from(calls <= self.call));
                self.offsets.get(completion.released_prefix().min(followed))
            }
            _ if calls > self.call
                && completion.is_dropped.load(Acquire)
                && !completion.has_panicked.load(Acquire) =>
            {
                None
            }
            _ => self.offsets.get(0),
        };
        let open = open.filter(|offset| *offset < self.end.next);
        self.completion.take_if(|_| open.is_none());
        open
    }
}

/// The first record of a partition that was handed out and is not finished.
#[derive(Clone, Copy)]
pub(super) struct Unfinished {
    pub(super) offset: i64,
    /// The number of the receive call that returned it.
    pub(super) call: u64,
    pub(super) handed_out_at: Instant,
}

/// Holds one entry for each range that the application can still finish, and one between any two.
pub(super) struct Progress {
    /// It can change only before the first records are handed out.
    pub(super) mode: CommitMode,
    /// Everything before this is done. `None` until there is a position.
    done: Option<Offset>,
    /// Only the last can be abandoned.
    ranges: VecDeque<DeliveredRange>,
    compact_at: usize,
    /// In `Manual` mode, which tracks no more: the last records, for as long as their turn lasts.
    latest: Option<(Unfinished, Arc<Completion>)>,
}

impl Progress {
    pub(super) fn new(mode: CommitMode) -> Self {
        let (done, ranges, latest) = Default::default();
        Self { mode, done, ranges, compact_at: 0, latest }
    }

    /// Notes that a receive call, given by its number and its time, returns records with these
    /// offsets, after which the position is `end`.
    pub(super) fn hand_out(
        &mut self,
        assignment: Arc<AssignmentEpoch>,
        records: impl ExactSizeIterator<Item = i64> + DoubleEndedIterator + Clone,
        end: Offset,
        call: (u64, Instant),
    ) -> Arc<Completion> {
        let completion = Arc::new(Completion::new(assignment, self.mode, records.len(), end));
        self.track(completion.clone(), records, end, call);
        completion
    }

    /// For up to `count` records that are each handed out by a call of their own.
    pub(super) fn completion_of_single_records(
        &self,
        assignment: Arc<AssignmentEpoch>,
        count: usize,
        end: Offset,
    ) -> Arc<Completion> {
        let counted = if self.mode == CommitMode::Auto { count } else { 0 };
        let holders = (0..counted).map(|_| AtomicU32::new(1)).collect();
        Arc::new(Completion { holders, ..Completion::new(assignment, self.mode, count, end) })
    }

    /// As [`hand_out`](Self::hand_out), for the first records of `completion`.
    pub(super) fn track(
        &mut self,
        completion: Arc<Completion>,
        records: impl ExactSizeIterator<Item = i64> + DoubleEndedIterator + Clone,
        end: Offset,
        (call, now): (u64, Instant),
    ) {
        let are_done_singly = !completion.marks.is_empty() || !completion.holders.is_empty();
        let first = records.clone().next().unwrap_or(end.next);
        if self.mode == CommitMode::Manual {
            self.latest =
                Some((Unfinished { offset: first, call, handed_out_at: now }, completion));
            return;
        }
        let range = first..first.saturating_add(records.len() as i64);
        let offsets = match records.clone().next_back() {
            Some(last) if are_done_singly && !range.contains(&last) => {
                Offsets::Scattered(records.collect())
            }
            _ => Offsets::Consecutive(range),
        };
        let (completion, handed_out_at) = (Some(completion), Some(now));
        self.push(DeliveredRange { completion, call, handed_out_at, offsets, end }, call);
    }

    /// Notes that the position has moved on to `end` without a record.
    pub(super) fn pass(&mut self, end: Offset, calls: u64) {
        let (completion, handed_out_at, offsets) = (None, None, Offsets::Consecutive(0..0));
        self.push(DeliveredRange { completion, call: 0, handed_out_at, offsets, end }, calls);
    }

    /// Notes that the position was set. What lies from there on will be handed out again.
    pub(super) fn seek(&mut self, to: Offset, calls: u64) {
        self.ranges
            .retain(|delivered| delivered.offsets.get(0).unwrap_or(delivered.end.next) < to.next);
        self.ranges
            .iter_mut()
            .filter(|delivered| delivered.end.next > to.next)
            .for_each(|delivered| delivered.end = to);
        self.done = self.done.filter(|done| done.next < to.next).or(Some(to));
        self.latest = None;
        self.pass(to, calls);
    }

    /// Notes that the application has declared all records before `offset` done.
    pub(super) fn mark_before(&mut self, offset: Offset, now: Instant) {
        while self.ranges.front().is_some_and(|oldest| oldest.end.next <= offset.next) {
            self.done = self.ranges.pop_front().map(|delivered| delivered.end);
        }
        let Some(oldest) = self.ranges.front_mut() else { return };
        if let Offsets::Abandoned { from, .. } = &mut oldest.offsets
            && from.next < offset.next
        {
            (*from, oldest.handed_out_at) = (offset, Some(now));
        } else if let Some(completion) = &oldest.completion {
            let is_before = |index: &usize| oldest.offsets.get(*index) < Some(offset.next);
            completion.mark(0..(0..oldest.offsets.len()).take_while(is_before).count());
        }
    }

    /// How far everything is done, after `calls` receive calls.
    pub(super) fn done(&mut self, calls: u64) -> Option<Offset> {
        while let Some(oldest) = self.ranges.front_mut() {
            match (oldest.first_open(self.mode, calls), &oldest.offsets) {
                (None, _) => self.done = self.ranges.pop_front().map(|delivered| delivered.end),
                (_, Offsets::Abandoned { from, .. }) => return Some(*from),
                (open, offsets) if open == offsets.get(0) => break,
                (Some(open), _) => return Some(Offset { next: open, epoch: oldest.end.epoch }),
            }
        }
        self.done
    }

    /// Whether records are done that came after one which is not.
    pub(super) fn has_overtaken_record(&mut self, calls: u64) -> bool {
        let mut later = self.ranges.iter_mut().skip(1).filter(|it| it.handed_out_at.is_some());
        later.any(|delivered| delivered.first_open(self.mode, calls).is_none())
    }

    pub(super) fn first_unfinished(&mut self, calls: u64) -> Option<Unfinished> {
        self.latest.take_if(|(first, it)| first.call < calls || it.is_dropped.load(Acquire));
        self.done(calls);
        let Some(oldest) = self.ranges.front_mut() else { return Some(self.latest.as_ref()?.0) };
        let offset = oldest.first_open(self.mode, calls)?;
        Some(Unfinished { offset, call: oldest.call, handed_out_at: oldest.handed_out_at? })
    }

    /// The offset of the first record that was dropped during a panic, and has yet to come again.
    pub(super) fn first_panicked(&self) -> Option<i64> {
        self.ranges.iter().filter(|_| self.mode == CommitMode::Auto).find_map(|delivered| {
            let offset = delivered.offsets.get(delivered.completion.as_ref()?.first_panicked()?)?;
            (offset < delivered.end.next).then_some(offset)
        })
    }

    fn push(&mut self, delivered: DeliveredRange, calls: u64) {
        if self.mode == CommitMode::Manual {
            return;
        }
        self.done(calls);
        if self.ranges.len() >= self.compact_at {
            self.compact(calls);
            self.compact_at = 8 + self.ranges.len() * 2;
        }
        match self.ranges.back_mut() {
            Some(last) if last.is_abandoned() => last.absorb(&delivered),
            _ => self.ranges.push_back(delivered),
        }
    }

    /// Merges neighbours that are done, and all that follows a record which was dropped without a mark.
    fn compact(&mut self, calls: u64) {
        for mut delivered in std::mem::take(&mut self.ranges) {
            if let Some(last) = self.ranges.back_mut().filter(|it| it.is_abandoned()) {
                last.absorb(&delivered);
                continue;
            }
            if self.mode == CommitMode::Marked {
                delivered.abandon_if_out_of_reach(calls);
            }
            let open = delivered.first_open(self.mode, calls);
            match self.ranges.back_mut() {
                Some(last) if last.completion.is_none() && open.is_none() => {
                    last.end = delivered.end;
                    last.handed_out_at = last.handed_out_at.or(delivered.handed_out_at);
                }
                _ => self.ranges.push_back(delivered),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn started(mode: CommitMode) -> Progress {
        let mut progress = Progress::new(mode);
        progress.seek(Offset::at(0), 0);
        progress
    }

    fn hand_out(progress: &mut Progress, offsets: &[i64], end: i64, call: u64) -> Arc<Completion> {
        let assignment =
            Arc::new(AssignmentEpoch::new(TopicPartition::new("t", 0), Feedback::default()));
        progress.hand_out(
            assignment,
            offsets.iter().copied(),
            Offset::at(end),
            (call, Instant::now()),
        )
    }

    fn done(progress: &mut Progress, calls: u64) -> i64 {
        progress.done(calls).unwrap().next
    }

    #[test]
    fn auto_needs_both_a_drop_and_another_call() {
        let mut progress = started(CommitMode::Auto);
        let first = hand_out(&mut progress, &[0, 1], 2, 1);
        let second = hand_out(&mut progress, &[2], 3, 2);
        second.dropped();
        assert_eq!(done(&mut progress, 2), 0);
        first.dropped();
        assert_eq!((done(&mut progress, 2), done(&mut progress, 3)), (2, 3));
    }

    #[test]
    fn a_drop_during_a_panic_is_never_done() {
        let mut progress = started(CommitMode::Auto);
        let completion = hand_out(&mut progress, &[4, 5], 6, 1);
        completion.panicked();
        completion.dropped();
        assert_eq!((done(&mut progress, 9), progress.first_panicked()), (0, Some(4)));
    }

    #[test]
    fn marks_in_any_order_yield_the_finished_prefix_across_gaps() {
        let offsets: Vec<_> = (0..200).map(|index| index * 3).collect();
        let mut progress = started(CommitMode::Marked);
        let completion = hand_out(&mut progress, &offsets, 700, 1);
        progress.pass(Offset::at(701), 1);
        let mut unmarked: Vec<_> = (0..offsets.len()).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut unmarked);
        while let Some(index) = unmarked.pop() {
            completion.mark(index..index + 1);
            assert_eq!(
                done(&mut progress, 1),
                unmarked.iter().min().map_or(701, |first| offsets[*first])
            );
        }
    }

    #[test]
    fn a_seek_back_undoes_what_lies_behind_it_and_a_seek_ahead_waits_for_the_unfinished() {
        let mut progress = started(CommitMode::Marked);
        let completion = hand_out(&mut progress, &[0, 1, 2, 3], 4, 1);
        progress.seek(Offset::at(2), 1);
        completion.mark(0..4);
        assert_eq!(done(&mut progress, 1), 2);

        let completion = hand_out(&mut progress, &[2, 3], 4, 2);
        progress.seek(Offset::at(50), 2);
        assert_eq!(done(&mut progress, 2), 2);
        completion.mark(0..2);
        assert_eq!(done(&mut progress, 2), 50);
    }

    #[test]
    fn marks_by_number_and_seeks_in_any_order_finish_exactly_what_is_marked() {
        for seed in 0..300 {
            let (mut progress, mut random) =
                (started(CommitMode::Marked), fastrand::Rng::with_seed(seed));
            let (mut position, mut open) = (0, std::collections::BTreeSet::new());
            for _ in 0..200 {
                match random.u8(..20) {
                    0 => {
                        position = random.i64(0..position + 20);
                        open.retain(|it| *it < position);
                        progress.seek(Offset::at(position), 1);
                    }
                    1 => {
                        let mark = random.i64(0..=position);
                        open.retain(|it| *it >= mark);
                        progress.mark_before(Offset::at(mark), Instant::now());
                        assert!(open.is_empty() || done(&mut progress, 1) >= mark, "seed {seed}");
                    }
                    _ => {
                        let offsets = [position, position + 1];
                        position += random.i64(2..4);
                        open.extend(offsets);
                        hand_out(&mut progress, &offsets, position, 1);
                    }
                }
                let first_open = open.first().copied().unwrap_or(position);
                assert!(done(&mut progress, 1) <= first_open, "seed {seed}");
            }
        }
    }

    #[test]
    fn neither_a_held_record_nor_a_forgotten_one_makes_the_list_grow() {
        for is_held in [true, false] {
            let mut progress = started(CommitMode::Marked);
            let _first = Some(hand_out(&mut progress, &[0], 1, 1)).filter(|_| is_held);
            (1..5000)
                .for_each(|offset| hand_out(&mut progress, &[offset], offset + 1, 1).mark(0..1));
            assert!(progress.ranges.len() < 20);
            assert_eq!(done(&mut progress, 1), 0);
        }
    }
}
