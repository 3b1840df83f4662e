//! One partition's queue: what has been fetched and not handed out, still as it arrived.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::ahead::{Helpers, Pieces};
use super::budget::Charge;
use super::progress::Offset;
use crate::batch::{BadBatch, BatchReader, Decoder, Run};
use crate::util::Pool;

/// One partition's part of a fetch response.
pub(super) struct Fetched {
    reader: BatchReader,
    ahead: Pieces,
    /// For the whole response, which it keeps alive. `None` once it has a buffer of its own.
    charge: Option<Arc<Charge>>,
    /// What it counts for in its queue.
    counted: usize,
}

impl Fetched {
    pub(super) fn next_run(&mut self, decoder: &mut Decoder) -> Result<Option<Run>, BadBatch> {
        self.ahead.next_run(&mut self.reader, decoder)
    }
}

/// A run that is being handed out.
struct Decoded {
    run: Arc<Run>,
    next_index: usize,
    charge: Option<Arc<Charge>>,
}

/// Some records of a run. There may be none, if only the position has moved.
pub(super) struct Portion {
    pub(super) run: Arc<Run>,
    pub(super) entries: Range<usize>,
    /// The position after them.
    pub(super) end: Offset,
}

/// Offsets only move forward in it: `position <= fetch_from`.
pub(super) struct FetchBuffer {
    position: Offset,
    fetch_from: Offset,
    /// The epoch of the leader whose log `fetch_from` is known to fit.
    validated_for: i32,
    fetched: VecDeque<Fetched>,
    /// Those of `fetched`, and of one that is out for decoding.
    undecoded_bytes: usize,
    decoded: Option<Decoded>,
    obstacle: Option<Obstacle>,
}

/// Why there is nothing to fetch at `fetch_from`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Obstacle {
    /// The fetched bytes end in something that is no batch.
    BrokenBatch,
    /// That is dealt with once the records before it have been handed out.
    OutOfRange,
}

impl FetchBuffer {
    pub(super) fn new(position: Offset) -> Self {
        Self {
            position,
            fetch_from: position,
            validated_for: -1,
            fetched: VecDeque::new(),
            undecoded_bytes: 0,
            decoded: None,
            obstacle: None,
        }
    }

    /// The next to hand out.
    pub(super) fn position(&self) -> Offset {
        self.position
    }

    pub(super) fn fetch_from(&self) -> Offset {
        self.fetch_from
    }

    pub(super) fn has_records(&self) -> bool {
        self.decoded.is_some() || !self.fetched.is_empty()
    }

    pub(super) fn decoded_records(&self) -> usize {
        self.decoded.as_ref().map_or(0, |it| it.run.entries().len() - it.next_index)
    }

    /// That of the next record, if it is decoded.
    pub(super) fn next_timestamp(&self) -> Option<i64> {
        let Decoded { run, next_index, .. } = self.decoded.as_ref()?;
        Some(run.entries().get(*next_index)?.timestamp)
    }

    /// How many of the next decoded records come before one that is later than `timestamp`.
    pub(super) fn records_until(&self, timestamp: i64, most: usize) -> usize {
        let rest = self.decoded.iter().flat_map(|it| &it.run.entries()[it.next_index..]);
        rest.take(most).take_while(|entry| entry.timestamp <= timestamp).count()
    }

    pub(super) fn undecoded_bytes(&self) -> usize {
        self.undecoded_bytes
    }

    pub(super) fn bytes(&self) -> usize {
        let decoded =
            self.decoded.as_ref().map(|it| it.run.size_of(&it.run.entries()[it.next_index..]));
        self.undecoded_bytes + decoded.unwrap_or(0)
    }

    /// Whether it keeps room in `fetch.buffer.bytes` from others.
    pub(super) fn is_charged(&self) -> bool {
        self.fetched.back().is_some_and(|it| it.charge.is_some())
            || self.decoded.as_ref().is_some_and(|it| it.charge.is_some())
    }

    /// Whether a new leader must first confirm that its log goes as far as what was fetched (KIP-320).
    pub(super) fn needs_validation(&self, leader_epoch: i32) -> bool {
        let epoch = self.fetch_from.epoch;
        epoch >= 0
            && leader_epoch >= 0
            && epoch != leader_epoch
            && self.validated_for != leader_epoch
    }

    pub(super) fn validated(&mut self, leader_epoch: i32) {
        self.validated_for = leader_epoch;
    }

    pub(super) fn can_fetch(&self) -> bool {
        match self.obstacle {
            None => true,
            Some(Obstacle::OutOfRange) => self.undecoded_bytes == 0 && !self.has_records(),
            Some(Obstacle::BrokenBatch) => false,
        }
    }

    pub(super) fn wait_until_drained(&mut self) {
        self.obstacle = Some(Obstacle::OutOfRange);
    }

    /// `end` follows the last whole batch. `is_broken` tells that the bytes after that are no batch.
    pub(super) fn push(
        &mut self,
        reader: BatchReader,
        charge: &Arc<Charge>,
        end: Option<Offset>,
        is_broken: bool,
    ) {
        let counted = reader.remaining();
        self.undecoded_bytes += counted;
        let (ahead, charge) = (Pieces::default(), Some(charge.clone()));
        // Most partitions never have a second, and a queue would begin with room for four.
        self.fetched.reserve_exact(usize::from(self.fetched.is_empty()));
        self.fetched.push_back(Fetched { reader, ahead, charge, counted });
        self.fetch_from = end.unwrap_or(self.fetch_from);
        self.obstacle = is_broken.then_some(Obstacle::BrokenBatch);
    }

    /// The bytes to decode outside the lock, unless a run is still being handed out. They go back to
    /// [`put_back`](Self::put_back).
    pub(super) fn take_undecoded(&mut self) -> Option<Fetched> {
        if self.decoded.is_some() { None } else { self.fetched.pop_front() }
    }

    pub(super) fn put_back(&mut self, mut fetched: Fetched, run: Option<Run>) {
        self.undecoded_bytes -= fetched.counted;
        self.decoded = run.map(|run| Decoded {
            run: Arc::new(run),
            next_index: 0,
            charge: fetched.charge.clone(),
        });
        if !fetched.reader.is_finished() {
            fetched.counted = fetched.reader.remaining();
            self.undecoded_bytes += fetched.counted;
            self.fetched.push_front(fetched);
        }
    }

    /// Sees to it that `helpers` have its next `count` pieces.
    pub(super) fn decode_ahead(&mut self, mut count: usize, helpers: &Helpers) {
        for Fetched { reader, ahead, .. } in self.fetched.iter_mut().take(count + 1) {
            while ahead.len() < count && ahead.extend(reader, helpers) {}
            count = count.saturating_sub(ahead.len());
        }
    }

    /// Up to `most` of the next decoded records, but never the last. The position stays.
    pub(super) fn mid_run(&self, most: usize) -> Option<Portion> {
        let Decoded { run, next_index, .. } = self.decoded.as_ref()?;
        let entries = *next_index..next_index + most.min(self.decoded_records().checked_sub(1)?);
        let next = run.entries()[entries.clone()].last()?.offset.saturating_add(1);
        Some(Portion { run: run.clone(), entries, end: Offset { next, epoch: run.leader_epoch() } })
    }

    /// Moves the position past up to `most` decoded records that lie before `stop_at`.
    pub(super) fn take_portion(&mut self, most: usize, stop_at: Option<i64>) -> Option<Portion> {
        let decoded = self.decoded.as_mut()?;
        let (run, from) = (decoded.run.clone(), decoded.next_index);
        let entries = run.entries();
        let mut to = entries.len().min(from.saturating_add(most));
        let last = entries[from..to].last().map(|entry| entry.offset);
        let next = if let Some(stop_at) = stop_at.filter(|stop_at| last >= Some(*stop_at)) {
            to = entries.partition_point(|entry| entry.offset < stop_at).max(from);
            stop_at
        } else if to < entries.len() {
            entries[to - 1].offset.saturating_add(1)
        } else {
            run.next_offset()
        };
        decoded.next_index = to;
        self.decoded.take_if(|_| to == entries.len());
        self.position = Offset { next, epoch: run.leader_epoch() };
        Some(Portion { run, entries: from..to, end: self.position })
    }

    /// Copies what it has, so that it keeps no response alive, and takes none of their room.
    pub(super) fn detach(&mut self, pool: &Pool) {
        for fetched in &mut self.fetched {
            if fetched.charge.take().is_some() {
                fetched.ahead = Pieces::default();
                fetched.reader.detach(pool);
            }
        }
        if let Some(decoded) = self.decoded.as_mut().filter(|it| it.charge.is_some()) {
            let rest = &decoded.run.entries()[decoded.next_index..];
            let run = Arc::new(decoded.run.copy(rest, |bytes| pool.copy(bytes)));
            *decoded = Decoded { run, next_index: 0, charge: None };
        }
    }

    /// An empty queue at the same position.
    pub(super) fn emptied(&self) -> Self {
        Self { validated_for: self.validated_for, ..Self::new(self.position) }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::batch::{BatchWriter, Content, Sequence};
    use crate::consumer::budget::Budget;
    use crate::util::KIB;

    /// Has decoded one batch of ten records, which is charged all of `budget`.
    fn decoded(budget: &Budget) -> FetchBuffer {
        let (pool, content) = (Pool::new(0), Content::new(None, Some(b"value"), &[], 0));
        let mut writer = BatchWriter::new(&content);
        writer.add_chunk(pool.take(KIB));
        (0..10).for_each(|_| writer.append(writer.place(&content)));
        let body = writer.finish();
        let reader =
            BatchReader::new(body.with_header(&body.header(Sequence::NONE)).into_bytes(), 0, None);
        let mut buffer = FetchBuffer::new(Offset::at(0));
        let charge = Arc::new(budget.reserve(KIB).now_or_never().unwrap());
        buffer.push(reader, &charge, Some(Offset::at(10)), false);
        let mut fetched = buffer.take_undecoded().unwrap();
        let run = fetched.next_run(&mut Decoder::new(pool, KIB, true)).unwrap();
        buffer.put_back(fetched, run);
        buffer
    }

    fn take(buffer: &mut FetchBuffer, most: usize, stop_at: i64) -> (usize, i64) {
        let portion = buffer.take_portion(most, Some(stop_at)).unwrap();
        (portion.entries.len(), portion.end.next)
    }

    #[test]
    fn records_beyond_an_end_stay_for_when_it_is_lifted() {
        let buffer = &mut decoded(&Budget::new(KIB));
        assert_eq!(
            [take(buffer, 4, 7), take(buffer, 4, 7), take(buffer, 4, i64::MAX)],
            [(4, 4), (3, 7), (3, 10)]
        );
        assert!(!buffer.has_records());
    }

    #[test]
    fn detaching_frees_the_room_and_keeps_the_records() {
        let budget = Budget::new(KIB);
        let buffer = &mut decoded(&budget);
        take(buffer, 4, i64::MAX);
        assert!(buffer.is_charged() && budget.try_reserve(1).is_none());
        buffer.detach(&Pool::new(0));
        assert!(!buffer.is_charged() && budget.try_reserve(KIB).is_some());
        assert_eq!(take(buffer, 100, i64::MAX), (6, 10));
    }
}
