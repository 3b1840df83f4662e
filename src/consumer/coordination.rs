//! How a consumer's task for its coordinator stands, and when records must wait for it.

use std::time::Duration;

use tokio::time::Instant;

use super::env::Env;
use crate::engine::Due;
use crate::net::Destination;

pub(super) struct Coordination {
    /// The broker that last answered for the group, and so the one to ask for committed offsets.
    /// A new lookup might name a predecessor that wakes from a pause, with offsets of the past.
    pub(super) known: Option<Destination>,
    is_busy: bool,
    /// Whether the application's turns keep the task from running.
    shares_thread: bool,
    /// After a long turn on such a thread: from when to when records wait for what has become due.
    right_of_way: Option<(Instant, Instant)>,
}

impl Coordination {
    pub(super) fn new(env: &Env) -> Self {
        let is_single_threaded = env.cluster.runtime().metrics().num_workers() == 1;
        let shares_thread =
            is_single_threaded && env.settings.consumer.group_id.non_empty().is_some();
        Self { known: None, is_busy: false, shares_thread, right_of_way: None }
    }

    pub(super) fn is_busy(&self) -> bool {
        self.is_busy
    }

    pub(super) fn begin_job(&mut self) {
        self.is_busy = true;
    }

    pub(super) fn end_job(&mut self, coordinator: Option<&Destination>, env: &Env) {
        let is_own_cluster = |known: &&Destination| known.cluster_id == env.metadata.cluster_id;
        (self.known, self.is_busy) = (coordinator.filter(is_own_cluster).cloned(), false);
    }

    pub(super) fn shares_thread(&self) -> bool {
        self.shares_thread
    }

    /// On a shared thread, makes records wait for the heartbeat or commit that has become due.
    pub(super) fn note_long_turn(&mut self, turn: Duration, now: Instant) {
        let patience = (turn / 10).min(Duration::from_secs(1));
        self.right_of_way = self.shares_thread.then_some((now, now + patience));
    }

    pub(super) fn has_right_of_way(&self) -> bool {
        self.right_of_way.is_some()
    }

    pub(super) fn end_right_of_way(&mut self) {
        self.right_of_way = None;
    }

    /// When the task has had its chance, given when its next job is due.
    #[inline]
    pub(super) fn records_due(&self, job_due: impl FnOnce() -> Due) -> Due {
        match self.right_of_way {
            Some((from, until)) if self.is_busy || job_due().has_come(from) => Due::At(until),
            _ => Due::Now,
        }
    }
}
