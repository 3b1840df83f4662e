//! The present snapshot, and asking for a fresher one.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use super::interests::{Creation, Interests, Urgency};
use super::snapshot::Snapshot;
use crate::error::{ErrorKind, Result};
use crate::util::{Latest, lock};

/// Whoever holds both locks takes that of `interests` first.
#[derive(Default)]
pub(super) struct Cache {
    pub(super) snapshot: Latest<Arc<Snapshot>>,
    pub(super) interests: Mutex<Interests>,
    pub(super) refresh_wanted: Notify,
    rotations: AtomicU64,
}

impl Cache {
    /// Returns the number of the first round that will count.
    pub(super) fn request(&self, request: impl FnOnce(&mut Interests)) -> u64 {
        let mut interests = lock(&self.interests);
        request(&mut interests);
        let round = interests.next_round();
        drop(interests);
        self.refresh_wanted.notify_one();
        round
    }

    /// How often the client's password has been replaced.
    pub(super) fn rotations(&self) -> u64 {
        self.rotations.load(Ordering::Acquire)
    }

    pub(super) fn note_rotation(&self) {
        self.rotations.fetch_add(1, Ordering::Release);
        // The last round still failed, but that says nothing of the next.
        self.snapshot.change_if(|snapshot| {
            let failure = &mut Arc::make_mut(snapshot).failure;
            if let Some(refusal) = failure.take_if(|it| it.kind() == ErrorKind::Authentication) {
                *failure = Some(refusal.with_kind(ErrorKind::Network).retriable());
            }
            false
        });
    }

    /// Whether a round that asked for `topic`, and whose number is at least `round`, has ended.
    pub(super) fn has_asked(&self, topic: &str, round: u64) -> bool {
        let last_round = lock(&self.interests).last_round_of(topic);
        last_round.max(self.snapshot.get().round) >= round
    }

    /// The first snapshot for which `is_fresh` holds, or the reason why its refresh failed.
    pub(super) async fn fresh(&self, is_fresh: impl Fn() -> bool) -> Result<Arc<Snapshot>> {
        let mut snapshots = self.snapshot.follow();
        loop {
            snapshots.take();
            if is_fresh() {
                let snapshot = self.snapshot.get();
                return snapshot.failure.clone().map_or(Ok(snapshot), Err);
            }
            snapshots.changed().await;
        }
    }
}

/// Keeps one topic, or all, in the snapshots.
pub(crate) struct Interest {
    cache: Arc<Cache>,
    topic: Option<Arc<str>>,
    creation: Creation,
}

impl Interest {
    pub(super) fn new(cache: Arc<Cache>, topic: Option<Arc<str>>, creation: Creation) -> Self {
        // No round is asked for, but the first interest starts the routine ones.
        cache.request(|interests| interests.add(topic.as_ref(), creation));
        Self { cache, topic, creation }
    }

    /// Asks for a refresh of this alone, and returns the number of the first round that will count.
    pub(crate) fn request_refresh(&self, urgency: Urgency) -> u64 {
        self.cache.request(|interests| match &self.topic {
            Some(topic) => interests.request_topic(topic, self.creation, urgency),
            None => interests.request_full(urgency),
        })
    }
}

impl Drop for Interest {
    fn drop(&mut self) {
        let mut interests = lock(&self.cache.interests);
        if !interests.remove(self.topic.as_ref(), self.creation) {
            return;
        }
        // What is no longer refreshed must not be there for the next handle to believe.
        self.cache.snapshot.change_if(|snapshot| {
            match &self.topic {
                Some(topic) if interests.wants(topic) => {}
                Some(topic) => Arc::make_mut(snapshot).forget(topic),
                None => Arc::make_mut(snapshot).keep_only(|topic| interests.wants(topic)),
            }
            false
        });
    }
}
