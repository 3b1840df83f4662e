//! Which task works on which record.
//!
//! The driver starts each task with one record. A task costs several times what a quick handler
//! does, so one that is done at once takes further records itself.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::task::{self, AbortHandle, JoinSet};
use tokio::time::Instant;

use super::options::Options;
use super::schedule::{Batch, Schedule, Started};
use crate::consumer::{Busy, HandlerReport, Handlers, OwnedRecord};
use crate::error::Result;
use crate::metrics::HandlerMetrics;
use crate::processing::handling::Worker;
use crate::types::TopicPartition;
use crate::util::lock;

/// A task takes no record after this. The driver may have to wait for every task's turn before it
/// hears of a rebalance.
const LONGEST_TURN: Duration = Duration::from_micros(100);
/// For a clock that is paused.
const MOST_CALLS: usize = 256;

pub(super) struct Roster {
    worker: Worker<OwnedRecord>,
    limit: usize,
    batch_size: usize,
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
    pub(super) fn new(worker: Worker<OwnedRecord>, options: &Options) -> Arc<Self> {
        let board = Board {
            schedule: Schedule::new(),
            jobs: HashMap::new(),
            is_halted: false,
            finished: 0,
        };
        let Options { limit, batch_size, .. } = *options;
        Arc::new(Self { worker, limit, batch_size, board: Mutex::new(board), freed: Notify::new() })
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

    /// Fails if there is no record to start, or with the time until which the rate limit allows none.
    pub(super) fn start_task(
        self: &Arc<Self>,
        tasks: &mut JoinSet<Result<()>>,
    ) -> Result<(), Option<Instant>> {
        // Held until the job is noted, so that the task finds it.
        let mut board = self.board();
        let (started, batch) = self.start(&mut board.schedule)?;
        let task = tasks.spawn(self.clone().take_turn(batch));
        let (record, began) = (Some(started), Instant::now());
        board.jobs.insert(task.id(), Job { record, task, is_cancelled: false, began });
        Ok(())
    }

    fn start(
        &self,
        schedule: &mut Schedule<OwnedRecord>,
    ) -> Result<(Started, Batch<OwnedRecord>), Option<Instant>> {
        if let Some(time) = self.worker.policy.limited_until() {
            return Err(Some(time));
        }
        let (started, batch) = schedule.start(self.batch_size).ok_or(None)?;
        self.worker.policy.reserve(batch.len());
        Ok((started, batch))
    }

    /// The driver ends the last call's records, when it finds that the task has ended.
    async fn take_turn(self: Arc<Self>, mut batch: Batch<OwnedRecord>) -> Result<()> {
        let (began, mut calls) = (Instant::now(), 0);
        loop {
            self.worker.process(&batch).await.inspect_err(|_| self.halt())?;
            batch.clear();
            calls += 1;
            if calls == MOST_CALLS || began.elapsed() >= LONGEST_TURN {
                return Ok(());
            }
            let Some(next) = self.next_batch() else { return Ok(()) };
            batch = next;
        }
    }

    fn next_batch(&self) -> Option<Batch<OwnedRecord>> {
        let mut board = self.board();
        let bytes_before = board.schedule.bytes();
        let batch = board.advance(task::id(), |schedule| self.start(schedule).ok());
        let has_freed = board.schedule.bytes() < bytes_before;
        drop(board);
        if has_freed {
            self.freed.notify_one();
        }
        batch
    }
}

impl Handlers for Roster {
    fn report(&self) -> HandlerReport {
        let board = self.board();
        let (mut busy, mut running, mut in_hand) = (BTreeMap::new(), 0, 0);
        for (started, since) in
            board.jobs.values().filter_map(|job| Some((job.record.as_ref()?, job.began)))
        {
            let entry =
                busy.entry(started.partition.clone()).or_insert(Busy { since, failure: None });
            entry.since = entry.since.min(since);
            (running, in_hand) = (running + 1, in_hand + started.len());
        }
        let (waiting, finished) = (board.schedule.records() - in_hand, board.finished);
        let metrics =
            HandlerMetrics { limit: self.limit, running, waiting, finished, ..Default::default() };
        self.worker.policy.report(metrics, busy)
    }
}

impl Board {
    /// Ends the task's records, and gives it the next.
    fn advance(
        &mut self,
        task: task::Id,
        start: impl FnOnce(&mut Schedule<OwnedRecord>) -> Option<(Started, Batch<OwnedRecord>)>,
    ) -> Option<Batch<OwnedRecord>> {
        // An abort that is on its way must not hit another partition's record.
        let job = self.jobs.get_mut(&task).filter(|job| !job.is_cancelled && !self.is_halted)?;
        let ended = job.record.take()?;
        self.schedule.end(&ended);
        self.finished += ended.len() as u64;
        let (started, batch) = start(&mut self.schedule)?;
        job.record = Some(started);
        Some(batch)
    }

    /// For a task that has ended. After a failure, its partition's later records do not start.
    pub(super) fn end(&mut self, task: task::Id, has_failed: bool) {
        let Some(Job { record: Some(started), is_cancelled, .. }) = self.jobs.remove(&task) else {
            return;
        };
        self.finished += if has_failed || is_cancelled { 0 } else { started.len() as u64 };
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
