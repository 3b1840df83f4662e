//! The cluster, as a client's handles see it.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::Instant;

use super::cache::{Cache, Interest};
use super::general::{General, Reach};
use super::interests::{Creation, Urgency};
use super::link::{Link, SharedLink};
use super::overview::Overview;
use super::refresh::Refresher;
use super::snapshot::{LeaderHint, Snapshot};
use crate::config::{CommonSettings, Settings};
use crate::engine::{Incident, RetryPolicy};
use crate::error::Result;
use crate::metrics::BrokerMetrics;
use crate::net::{Connector, Destination, SharedConnection, Traffic};
use crate::util::{AbortOnDrop, Follower, LogScope, Pool, lock};
use crate::wire::Request;

/// It is cheap to clone. Refreshing stops when the last one is dropped.
#[derive(Clone)]
pub(crate) struct Cluster {
    parts: Arc<Parts>,
    /// That of the connections which are made through this value: one handle's, or the client's.
    traffic: Arc<Traffic>,
    /// Held while the handle owes a broker a last push of its metrics.
    pub(super) pushing: Arc<tokio::sync::Mutex<()>>,
}

struct Parts {
    runtime: Handle,
    connector: Arc<Connector>,
    cache: Arc<Cache>,
    general: Arc<General>,
    incident: Incident,
    overview: Arc<Overview>,
    _refresher: AbortOnDrop,
}

impl Cluster {
    /// Connects to nothing until something is asked.
    pub(crate) fn start(runtime: Handle, connector: Connector, settings: &Settings) -> Self {
        let (connector, cache) = (Arc::new(connector), Arc::<Cache>::default());
        let (traffic, scope) =
            (Arc::<Traffic>::default(), LogScope::new(&settings.common.client_id, None));
        let new_link = {
            let (runtime, connector, cache) = (runtime.clone(), connector.clone(), cache.clone());
            let (traffic, scope) = (traffic.clone(), scope.clone());
            let client_id: Arc<str> = settings.common.client_id.as_str().into();
            move || {
                let (client_id, traffic) = (client_id.clone(), traffic.clone());
                let link =
                    Link::new(connector.clone(), cache.clone(), client_id, traffic, Pool::new(0));
                SharedLink::new(runtime.clone(), scope.clone(), link)
            }
        };
        let general = Arc::new(General::new(settings.connection.clone(), new_link));
        let incident = Incident::default();
        let retry = RetryPolicy::background("reaching the cluster", &settings.common, &incident);
        let refresher = Refresher::new(cache.clone(), general.clone(), settings, retry.start());
        let _refresher = AbortOnDrop(runtime.spawn(scope.wrap(refresher.run())).abort_handle());
        let overview = Arc::new(Overview::new(cache.clone(), traffic.clone()));
        let parts = Parts { runtime, connector, cache, general, incident, overview, _refresher };
        Self { parts: Arc::new(parts), traffic, pushing: Arc::default() }
    }

    /// For a new handle, whose connections are counted on their own as well.
    pub(crate) fn for_handle(&self) -> Self {
        let traffic = self.traffic.add_handle();
        Self { parts: self.parts.clone(), traffic, pushing: Arc::default() }
    }

    /// For a handle that is closing. The process may end as soon as it has.
    pub(crate) async fn await_last_push(&self) {
        drop(self.pushing.lock().await);
    }

    pub(crate) fn traffic(&self) -> &Traffic {
        &self.traffic
    }

    pub(crate) fn broker_metrics(&self) -> Vec<BrokerMetrics> {
        let snapshot = self.snapshot();
        self.traffic.metrics(|address| snapshot.id_at(address), Instant::now())
    }

    pub(crate) fn overview(&self) -> &Arc<Overview> {
        &self.parts.overview
    }

    /// The runtime that every background task and every socket of this client lives on.
    pub(crate) fn runtime(&self) -> &Handle {
        &self.parts.runtime
    }

    /// For background work, whose outages are logged together with the rest of this client's.
    pub(crate) fn retries(&self, activity: &'static str, settings: &CommonSettings) -> RetryPolicy {
        RetryPolicy::background(activity, settings, &self.parts.incident)
    }

    pub(crate) fn snapshot(&self) -> Arc<Snapshot> {
        self.parts.cache.snapshot.get()
    }

    /// Yields a snapshot after every refresh, even one that failed or changed nothing.
    pub(crate) fn snapshots(&self) -> Follower<Arc<Snapshot>> {
        self.parts.cache.snapshot.follow()
    }

    /// Keeps `topic` in the snapshots from the next refresh on, for as long as the value lives.
    pub(crate) fn watch_topic(&self, topic: Arc<str>, creation: Creation) -> Interest {
        Interest::new(self.parts.cache.clone(), Some(topic), creation)
    }

    /// The same for every topic of the cluster.
    pub(crate) fn watch_all_topics(&self) -> Interest {
        Interest::new(self.parts.cache.clone(), None, Creation::Never)
    }

    /// Asks for a refresh of all that is watched, and returns the number of the first round that
    /// will count. Requests merge.
    pub(crate) fn request_refresh(&self, urgency: Urgency) -> u64 {
        self.parts.cache.request(|interests| interests.request_full(urgency))
    }

    /// The number of the first round that begins after this call.
    pub(crate) fn next_round(&self) -> u64 {
        lock(&self.parts.cache.interests).next_round()
    }

    /// Whether what the snapshot says of `topic` is from round `round` or a later one.
    pub(crate) fn has_asked(&self, topic: &str, round: u64) -> bool {
        self.parts.cache.has_asked(topic, round)
    }

    /// A snapshot from a refresh that began after this call, or the reason why that refresh failed.
    pub(crate) async fn refresh(&self, urgency: Urgency) -> Result<Arc<Snapshot>> {
        let round = self.request_refresh(urgency);
        self.parts.cache.fresh(|| self.snapshot().round >= round).await
    }

    /// A snapshot that has the brokers and the cluster's id, which every connection is held to.
    pub(crate) async fn bootstrapped(&self) -> Result<Arc<Snapshot>> {
        let snapshot = self.snapshot();
        if snapshot.brokers.is_empty() { self.refresh(Urgency::Soon).await } else { Ok(snapshot) }
    }

    /// Looks something up in fresh metadata of `topic`. After a failure, another broker is asked.
    pub(crate) async fn look_up<T>(
        &self,
        topic: &str,
        find: impl Fn(&Snapshot) -> Result<T>,
    ) -> Result<T> {
        let interest = self.watch_topic(topic.into(), Creation::Never);
        let round = interest.request_refresh(Urgency::Now);
        let snapshot = self.parts.cache.fresh(|| self.has_asked(topic, round)).await?;
        find(&snapshot).inspect_err(|_| self.try_another_broker())
    }

    /// Takes in what brokers said of partitions' new leaders.
    pub(crate) fn apply_hints(&self, hints: &[LeaderHint]) {
        if !hints.is_empty() {
            self.parts.cache.snapshot.change_if(|snapshot| {
                hints.iter().filter(|hint| Arc::make_mut(snapshot).apply_hint(hint)).count() > 0
            });
        }
    }

    /// After this, no login that was refused earlier fails a call.
    pub(crate) fn note_new_password(&self) {
        self.parts.cache.note_rotation();
    }

    /// For a task that owns its connection. Responses are read into buffers from `pool`.
    pub(crate) fn link(&self, settings: &CommonSettings, pool: Pool) -> Link {
        let (client_id, traffic) = (settings.client_id.as_str().into(), self.traffic.clone());
        Link::new(self.parts.connector.clone(), self.parts.cache.clone(), client_id, traffic, pool)
    }

    /// For requests that may block a connection, from any task.
    pub(crate) fn shared_link(&self, settings: &CommonSettings) -> SharedLink {
        let scope = LogScope::new(&settings.client_id, LogScope::current().group());
        SharedLink::new(self.parts.runtime.clone(), scope, self.link(settings, Pool::new(0)))
    }

    /// The connection that all handles share, for requests that the broker answers at once.
    pub(crate) async fn general(&self, to: &Destination) -> Result<SharedConnection> {
        self.parts.general.link(&to.address, Reach::OwnCluster).connect(to).await
    }

    /// Asks whichever broker of `snapshot`'s cluster answers first. The request must be safe to send
    /// to several.
    pub(crate) async fn ask_any<R: Request>(
        &self,
        snapshot: &Snapshot,
        request: &R,
        timeout: Duration,
    ) -> Result<R::Response> {
        let general = &self.parts.general;
        Ok(general.ask_any(snapshot, Reach::OwnCluster, (request, timeout), |_, _| Ok(())).await?.0)
    }

    /// Makes the next [`ask_any`](Self::ask_any) prefer another broker than the last one did.
    pub(crate) fn try_another_broker(&self) {
        self.parts.general.try_another_broker();
    }
}
