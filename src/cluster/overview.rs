//! The health and the figures of a client as a whole.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::time::Instant;

use super::cache::Cache;
use crate::health::{Checkup, Health, Problem, Reason, Status, Work};
use crate::metrics::{ClientMetrics, Source};
use crate::net::Traffic;
use crate::util::lock;

/// A client that needs no metadata does not ask again, and the cluster may well be back.
const FAILURE_FORGOTTEN: Duration = Duration::from_secs(60);

pub(crate) struct Overview {
    cache: Arc<Cache>,
    traffic: Arc<Traffic>,
    handles: Mutex<Vec<Weak<dyn Checkup>>>,
    started: Instant,
}

impl Overview {
    pub(super) fn new(cache: Arc<Cache>, traffic: Arc<Traffic>) -> Self {
        Self { cache, traffic, handles: Mutex::default(), started: Instant::now() }
    }

    pub(super) fn add(&self, handle: Weak<dyn Checkup>) {
        let mut handles = lock(&self.handles);
        handles.retain(|it| it.strong_count() > 0);
        handles.push(handle);
    }

    /// Whoever needs metadata has work waiting of its own, so this alone is never worse than degraded.
    pub(crate) fn own_health(&self) -> Health {
        let snapshot = self.cache.snapshot.get();
        let failure = snapshot
            .failure
            .as_ref()
            .zip(snapshot.failing.filter(|(_, last)| last.elapsed() < FAILURE_FORGOTTEN));
        Health::new(Vec::from_iter(failure.map(|(error, (since, _))| Problem {
            status: Status::Degraded,
            owner: "the client".into(),
            work: Work::All,
            since,
            reason: Reason::failing(error),
        })))
    }
}

impl Checkup for Overview {
    fn health(&self) -> Health {
        let mut problems = self.own_health().problems().to_vec();
        let handles = lock(&self.handles).clone();
        for handle in handles.iter().filter_map(Weak::upgrade) {
            problems.extend_from_slice(handle.health().unless_closed());
        }
        Health::new(problems)
    }
}

impl Source<ClientMetrics> for Overview {
    fn snapshot(&self) -> ClientMetrics {
        let (snapshot, now) = (self.cache.snapshot.get(), Instant::now());
        ClientMetrics {
            elapsed: now - self.started,
            health: self.health(),
            brokers: self.traffic.metrics(|address| snapshot.id_at(address), now),
        }
    }
}
