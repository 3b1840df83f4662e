//! A place for one connection, which is dialled again with backoff whenever it is needed.

use std::sync::{Arc, Mutex};

use futures::future::{BoxFuture, FutureExt, Shared};
use tokio::runtime::Handle;
use tokio::time::Instant;

use super::cache::Cache;
use super::interests::{Interests, Urgency};
use crate::engine::{RetryPolicy, RetryState};
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::net::{Connection, Connector, Destination, SharedConnection, Tag, Traffic, Watchdog};
use crate::types::BrokerAddress;
use crate::util::{AbortOnDrop, Backoff, LogScope, Pool, lock};

/// For a task on the client's runtime that owns its connection.
pub(crate) struct Link {
    connector: Arc<Connector>,
    cache: Arc<Cache>,
    client_id: Arc<str>,
    traffic: Arc<Traffic>,
    pool: Pool,
    /// What the rest is about.
    address: Option<BrokerAddress>,
    /// As the cache had them before the last attempt.
    rotations: u64,
    retry: RetryState,
    failures: u32,
    connected_at: Option<Instant>,
}

impl Link {
    pub(super) fn new(
        connector: Arc<Connector>,
        cache: Arc<Cache>,
        client_id: Arc<str>,
        traffic: Arc<Traffic>,
        pool: Pool,
    ) -> Self {
        let settings = connector.settings();
        let backoff = Backoff::new(*settings.reconnect_backoff, *settings.reconnect_backoff_max);
        let retry = RetryPolicy::foreground(backoff).start();
        let (address, connected_at) = (None, None);
        Self {
            connector,
            cache,
            client_id,
            traffic,
            pool,
            address,
            rotations: 0,
            retry,
            failures: 0,
            connected_at,
        }
    }

    /// Connects, after waiting out `reconnect.backoff.ms`.
    pub(crate) async fn connect<T: Tag>(&mut self, to: &Destination) -> Result<Connection<T>> {
        self.turn_to(to);
        self.retry.wait().await;
        // A peer that hangs up after every handshake must not be dialled in a tight loop.
        let pause = *self.connector.settings().reconnect_backoff;
        if let Some(at) = self.connected_at.take().filter(|at| at.elapsed() < pause) {
            tokio::time::sleep_until(at + pause).await;
        }
        let connection = self.dial(to).await;
        if connection.is_err() {
            self.cache.request(|interests| interests.request_full(Urgency::Soon));
        }
        connection
    }

    /// Connects at once. During the backoff after a failure, this returns that failure.
    async fn try_connect<T: Tag>(&mut self, to: &Destination) -> Result<Connection<T>> {
        self.turn_to(to);
        match self.retry.last_error() {
            Some(error) if !self.retry.due().has_come(Instant::now()) => Err(error.clone()),
            _ => self.dial(to).await,
        }
    }

    fn turn_to(&mut self, to: &Destination) {
        if self.address.as_ref() != Some(&to.address) {
            (self.address, self.connected_at) = (Some(to.address.clone()), None);
            self.retry.allow_retry();
        }
        let rotations = self.cache.rotations();
        if std::mem::replace(&mut self.rotations, rotations) != rotations {
            self.retry.allow_retry();
        }
    }

    async fn dial<T: Tag>(&mut self, to: &Destination) -> Result<Connection<T>> {
        let settings = self.connector.settings();
        let first = *settings.connection_setup_timeout;
        let doubled = first.saturating_mul(1 << self.failures.min(10));
        let timeout = doubled.min(*settings.connection_setup_timeout_max).max(first);
        let watchdog = watchdog(self.cache.clone(), to);
        let owner = (&self.client_id, &self.traffic);
        match self.connector.connect(to, owner, &self.pool, timeout, watchdog).await {
            Ok(connection) => {
                self.retry.reset();
                (self.failures, self.connected_at) = (0, Some(Instant::now()));
                Ok(connection)
            }
            Err(error) => {
                let error = self.explain(error, to);
                self.failures = self.failures.saturating_add(1);
                self.retry.failed(&error, Instant::now());
                Err(error)
            }
        }
    }

    /// Brokers that are gone are no news once the bootstrap address leads to another cluster.
    fn explain(&self, error: Error, to: &Destination) -> Error {
        let is_move = |error: &Error| error.code() == Some(ErrorCode::INCONSISTENT_CLUSTER_ID);
        match &self.cache.snapshot.get().failure {
            Some(failure) if is_move(failure) && !is_move(&error) && to.node.is_some() => {
                error.hint(failure)
            }
            _ => error,
        }
    }
}

/// Fails once a broker is silent and metadata no longer has it. A fenced broker is left out of that.
/// Neither is enough alone: a slow broker will answer, and the one that told may lag.
fn watchdog(cache: Arc<Cache>, to: &Destination) -> Watchdog {
    // A bootstrap address need be no broker's.
    let (address, mut is_broker) = (to.address.clone(), to.node.is_some());
    Watchdog::new(move |silent_since| {
        let snapshot = cache.snapshot.get();
        let is_listed = snapshot.has_broker_at(&address);
        is_broker |= is_listed;
        if is_broker && !is_listed && snapshot.asked_at >= Some(silent_since) {
            let message = "it is silent, and the cluster has gone on without it";
            return Err(Error::new(ErrorKind::Network, message));
        }
        if is_broker {
            cache.request(Interests::request_brokers);
        }
        Ok(())
    })
}

/// For any task, on any runtime. The client's own runtime dials and keeps the socket, since the
/// caller's may idle or end.
pub(crate) struct SharedLink {
    runtime: Handle,
    scope: LogScope,
    link: Arc<tokio::sync::Mutex<Link>>,
    attempt: Mutex<Option<Attempt>>,
}

struct Attempt {
    to: Destination,
    outcome: Shared<BoxFuture<'static, Result<SharedConnection>>>,
}

impl Attempt {
    fn serves(&self, to: &Destination) -> bool {
        let is_alive = match self.outcome.clone().now_or_never() {
            Some(outcome) => outcome.is_ok_and(|connection| !connection.is_closed()),
            None => true,
        };
        // The very first connection is what tells the cluster's id.
        let is_same_cluster = self.to.cluster_id.is_none() || self.to.cluster_id == to.cluster_id;
        is_alive && is_same_cluster && self.to.address == to.address
    }
}

impl SharedLink {
    pub(super) fn new(runtime: Handle, scope: LogScope, link: Link) -> Self {
        Self { runtime, scope, link: Arc::new(link.into()), attempt: Mutex::default() }
    }

    /// The open connection, or a new one. During the backoff after a failure, that failure.
    pub(crate) async fn connect(&self, to: &Destination) -> Result<SharedConnection> {
        let outcome = {
            let mut attempt = lock(&self.attempt);
            attempt.take_if(|attempt| !attempt.serves(to));
            attempt.get_or_insert_with(|| self.start(to)).outcome.clone()
        };
        outcome.await
    }

    /// Lets go of the connection. It closes when those who have it are done.
    pub(crate) fn disconnect(&self) {
        *lock(&self.attempt) = None;
    }

    fn start(&self, to: &Destination) -> Attempt {
        let (link, destination) = (self.link.clone(), to.clone());
        let task = self.runtime.spawn(self.scope.wrap(async move {
            link.lock().await.try_connect(&destination).await.map(SharedConnection::start)
        }));
        // The task ends when neither this link nor any caller has the outcome.
        let abort = AbortOnDrop(task.abort_handle());
        let outcome = async move {
            let _abort = abort;
            task.await.unwrap_or_else(|_| Err(Error::task_ended()))
        };
        Attempt { to: to.clone(), outcome: outcome.boxed().shared() }
    }
}
