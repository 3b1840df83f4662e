//! Which task works on which record.
//!
//! The driver starts each task with one record. A task costs several times what a quick handler
//! does, so one that is done at once takes further records itself.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::task::{self, AbortHandle, JoinSet};
use tokio::time::Instant;

use super::schedule::{Schedule, Started};
use super::worker::Worker;
use crate::consumer::{Busy, HandlerReport, Handlers, OwnedRecord};
use crate::error::Result;
use crate::metrics::HandlerMetrics;
use crate::types::TopicPartition;
use crate::util::lock;

/// A task takes no record after this. The driver may have to wait for every task's turn before it
/// hears of a rebalance.
const LONGEST_TURN: Duration = Duration::from_micros(100);
/// For a clock that is paused.
const MOST_RECORDS: usize = 256;

pub(super) struct Roster {
    worker: Worker,
    limit: usize,
    board: Mutex<Board>,
    /// Tells the driver that a task has freed memory, which is also how a partition falls idle.
    freed: Notify,
}

pub(super) struct Board {
    pub(super) schedule: Schedule<OwnedRecord>,
    jobs: HashMap<task::Id, Job>,
    is_halted: bool,
    /// Counted here, where the lock is held anyway.
    finished: u64,
}

struct Job {
    /// `None` if the task has found no further record, and is about to end.
    record: Option<Started>,
    task: AbortHandle,
    is_cancelled: bool,
    /// When the task was started, which is at most a turn before its record.
    began: Instant,
}

impl Roster {
    pub(super) fn new(worker: Worker, limit: usize) -> Arc<Self> {
        let board = Board {
            schedule: Schedule::new(),
            jobs: HashMap::new(),
            is_halted: false,
            finished: 0,
        };
        Arc::new(Self { worker, limit, board: Mutex::new(board), freed: Notify::new() })
    }

    pub(super) fn board(&self) -> MutexGuard<'_, Board> {
        lock(&self.board)
    }

    pub(super) async fn freed(&self) {
        self.freed.notified().await;
    }

    /// From now on no task takes a record itself. After a failure only the driver knows which may
    /// still run, and an abort does not reach a task in the middle of its turn.
    pub(super) fn halt(&self) {
        self.board().is_halted = true;
    }

    /// Returns whether there was a record to start a task with.
    pub(super) fn start_task(self: &Arc<Self>, tasks: &mut JoinSet<Result<()>>) -> bool {
        // Held until the job is noted, so that the task finds it.
        let mut board = self.board();
        let Some((started, record)) = board.schedule.start() else { return false };
        let task = tasks.spawn(self.clone().take_turn(record));
        let (record, began) = (Some(started), Instant::now());
        board.jobs.insert(task.id(), Job { record, task, is_cancelled: false, began });
        true
    }

    /// The driver ends the last record, when it finds that the task has ended.
    async fn take_turn(self: Arc<Self>, mut record: OwnedRecord) -> Result<()> {
        let (began, mut records) = (Instant::now(), 0);
        loop {
            self.worker.process(record).await.inspect_err(|_| self.halt())?;
            records += 1;
            if records == MOST_RECORDS || began.elapsed() >= LONGEST_TURN {
                return Ok(());
            }
            let Some(next) = self.next_record() else { return Ok(()) };
            record = next;
        }
    }

    fn next_record(&self) -> Option<OwnedRecord> {
        let mut board = self.board();
        let bytes_before = board.schedule.bytes();
        let record = board.advance(task::id());
        let has_freed = board.schedule.bytes() < bytes_before;
        drop(board);
        if has_freed {
            self.freed.notify_one();
        }
        record
    }
}

impl Handlers for Roster {
    fn report(&self) -> HandlerReport {
        let (board, tally) = (self.board(), &self.worker.tally);
        let (mut busy, mut running) = (BTreeMap::new(), 0);
        for (record, since) in
            board.jobs.values().filter_map(|job| Some((job.record.as_ref()?, job.began)))
        {
            let entry =
                busy.entry(record.partition.clone()).or_insert(Busy { since, failure: None });
            (entry.since, running) = (entry.since.min(since), running + 1);
        }
        for ((partition, offset), error) in lock(&tally.failures).iter() {
            if let Some(entry) = busy.get_mut(partition) {
                entry.failure.get_or_insert_with(|| (*offset, error.clone()));
            }
        }
        let metrics = HandlerMetrics {
            limit: self.limit,
            running,
            waiting: board.schedule.records() - running,
            finished: board.finished,
            retries: tally.retries.load(Relaxed),
            dead_letters: tally.dead_letters.load(Relaxed),
        };
        HandlerReport { metrics, busy }
    }
}

impl Board {
    /// Ends the task's record, and gives it the next.
    fn advance(&mut self, task: task::Id) -> Option<OwnedRecord> {
        // An abort that is on its way must not hit another partition's record.
        let job = self.jobs.get_mut(&task).filter(|job| !job.is_cancelled && !self.is_halted)?;
        self.schedule.end(&job.record.take()?);
        self.finished += 1;
        let (started, record) = self.schedule.start()?;
        job.record = Some(started);
        Some(record)
    }

    /// For a task that has ended. After a failure, its partition's later records do not start.
    pub(super) fn end(&mut self, task: task::Id, has_failed: bool) {
        let Some(Job { record: Some(started), is_cancelled, .. }) = self.jobs.remove(&task) else {
            return;
        };
        self.finished += u64::from(!has_failed && !is_cancelled);
        if has_failed {
            self.schedule.discard_after(&started);
        }
        self.schedule.end(&started);
    }

    /// Gives up all work on `partitions`, which are sorted. Returns the tasks to abort.
    pub(super) fn cancel(&mut self, partitions: &[TopicPartition]) -> Vec<AbortHandle> {
        partitions.iter().for_each(|partition| self.schedule.discard_all(partition));
        let is_affected = |started: &Started| partitions.binary_search(&started.partition).is_ok();
        let affected =
            self.jobs.values_mut().filter(|it| it.record.as_ref().is_some_and(is_affected));
        let cancel = |job: &mut Job| {
            job.is_cancelled = true;
            job.task.clone()
        };
        affected.map(cancel).collect()
    }
}
