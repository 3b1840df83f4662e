//! What connections have carried, and how they have fared, for each broker.
//!
//! A request is counted once, for its handle. The client's figures are summed when they are asked for.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use super::peer::Destination;
use crate::error::Error;
use crate::health::{Cause, Reason};
use crate::metrics::{BrokerMetrics, BrokerState};
use crate::types::{BrokerAddress, NodeId};
use crate::util::lock;

/// A broker that nothing has tried to reach for this long may well be back.
const FAILURE_FORGOTTEN: Duration = Duration::from_secs(30);

/// With more addresses than this, those without a connection are forgotten.
const MOST_ADDRESSES: usize = 1024;

/// The accounts of a client, or of one of its handles. They go by address, so that a bootstrap
/// connection goes on as its broker's.
#[derive(Default)]
pub(crate) struct Traffic {
    accounts: Mutex<HashMap<BrokerAddress, Arc<Mutex<Account>>>>,
    handles: Mutex<Vec<Arc<Traffic>>>,
}

#[derive(Clone)]
struct Account {
    /// Its `throttled` includes what is left of the last pause.
    metrics: BrokerMetrics,
    dials: usize,
    failed_at: Option<Instant>,
    /// When the broker last let it connect, or answered.
    worked_at: Option<Instant>,
    /// When the round trip was measured.
    timed_at: Option<Instant>,
    /// The length and the end of the last pause for a quota.
    throttle: Option<(Duration, Instant)>,
}

impl Traffic {
    /// For a new handle of this client.
    pub(crate) fn add_handle(&self) -> Arc<Self> {
        let (mut handles, handle) = (lock(&self.handles), Arc::<Self>::default());
        // The client takes over the figures of those that are gone.
        for gone in handles.extract_if(.., |it| Arc::strong_count(it) == 1) {
            for account in gone.copies() {
                lock(&self.account(&account.metrics.address)).add(&account);
            }
        }
        handles.push(handle.clone());
        handle
    }

    /// For one connection, from the moment that it is dialled.
    pub(crate) fn meter(self: &Arc<Self>, to: &Destination) -> Meter {
        let account = self.account(&to.address);
        {
            let it = &mut *lock(&account);
            (it.metrics.id, it.dials) = (to.node.or(it.metrics.id), it.dials + 1);
        }
        Meter { account, phase: Phase::Dialling, _traffic: self.clone() }
    }

    fn account(&self, address: &BrokerAddress) -> Arc<Mutex<Account>> {
        let mut accounts = lock(&self.accounts);
        if accounts.len() >= MOST_ADDRESSES {
            accounts.retain(|_, account| Arc::strong_count(account) > 1);
        }
        let new = || Arc::new(Mutex::new(Account::new(address)));
        accounts.entry(address.clone()).or_insert_with(new).clone()
    }

    fn copies(&self) -> Vec<Account> {
        lock(&self.accounts).values().map(|account| lock(account).clone()).collect()
    }

    /// Sorted. `id_at` names the broker that metadata has at an address.
    pub(crate) fn metrics(
        &self,
        id_at: impl Fn(&BrokerAddress) -> Option<NodeId>,
        now: Instant,
    ) -> Vec<BrokerMetrics> {
        let (handles, mut sums) = (lock(&self.handles), HashMap::new());
        for mut account in handles.iter().flat_map(|it| it.copies()).chain(self.copies()) {
            // A pause counts as it passes, so that a rate of this is a share of time.
            let left = account.throttle.map_or(Duration::ZERO, |(_, until)| until - now);
            account.metrics.throttled = account.metrics.throttled.saturating_sub(left);
            let address = &account.metrics.address;
            sums.entry(address.clone()).or_insert_with(|| Account::new(address)).add(&account);
        }
        let finish = |sum: Account| BrokerMetrics {
            id: id_at(&sum.metrics.address).or(sum.metrics.id),
            state: sum.state(now),
            ..sum.metrics
        };
        let mut brokers = Vec::from_iter(sums.into_values().map(finish));
        brokers.sort_by_cached_key(|it| (it.id, it.address.to_string()));
        brokers
    }

    /// Why a broker whose requests do not fail has not served work that has waited `since` then.
    pub(crate) fn explain_wait(&self, broker: &Destination, since: Instant, quota: &str) -> Reason {
        let throttle = lock(&self.accounts).get(&broker.address).and_then(|it| lock(it).throttle);
        match throttle.filter(|(_, until)| *until > since) {
            Some((pause, _)) => Reason::new(
                Cause::Throttled,
                format_args!(
                    "{broker} answers, but has throttled this client for {pause:.1?}; it is over its \
                     quota of {quota} or request_percentage"
                ),
            ),
            None => Reason::new(Cause::NoAnswer, format_args!("{broker} has not answered")),
        }
    }
}

impl Account {
    fn new(address: &BrokerAddress) -> Self {
        let (failed_at, worked_at, timed_at, throttle) = Default::default();
        let metrics = BrokerMetrics::new(address.clone());
        Self { metrics, dials: 0, failed_at, worked_at, timed_at, throttle }
    }

    fn add(&mut self, other: &Self) {
        self.metrics.add(&other.metrics);
        self.dials += other.dials;
        self.worked_at = self.worked_at.max(other.worked_at);
        if other.failed_at > self.failed_at {
            self.failed_at = other.failed_at;
            self.metrics.last_error.clone_from(&other.metrics.last_error);
        }
        if other.timed_at > self.timed_at {
            (self.timed_at, self.metrics.round_trip) = (other.timed_at, other.metrics.round_trip);
        }
    }

    fn state(&self, now: Instant) -> BrokerState {
        let failed_at = self.failed_at.filter(|at| Some(*at) >= self.worked_at);
        match (self.metrics.open_connections, self.dials, failed_at) {
            // A connection that is idle would not notice.
            (_, dials, Some(at)) if dials > 0 || now < at + FAILURE_FORGOTTEN => BrokerState::Down,
            (1.., _, _) => BrokerState::Connected,
            (0, 1.., _) => BrokerState::Connecting,
            (0, 0, _) => BrokerState::Idle,
        }
    }
}

/// One connection's part in the accounts.
pub(crate) struct Meter {
    account: Arc<Mutex<Account>>,
    phase: Phase,
    /// Keeps the client from taking over figures that can still change.
    _traffic: Arc<Traffic>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Dialling,
    Open,
    Closed,
}

impl Meter {
    pub(super) fn opened(&mut self, round_trip: Duration, now: Instant) {
        self.phase = Phase::Open;
        let it = &mut *lock(&self.account);
        (it.dials, it.worked_at, it.timed_at) = (it.dials - 1, Some(now), Some(now));
        it.metrics.connections += 1;
        it.metrics.open_connections += 1;
        it.metrics.round_trip = Some(round_trip);
    }

    /// For a request that wants no response.
    pub(super) fn written(&self, bytes: usize) {
        let metrics = &mut lock(&self.account).metrics;
        metrics.requests += 1;
        metrics.bytes_sent += bytes as u64;
    }

    /// `could_wait` tells whether the broker was allowed to hold the request.
    pub(super) fn answered(
        &self,
        (bytes_sent, bytes_received): (usize, usize),
        could_wait: bool,
        sent_at: Instant,
        now: Instant,
    ) {
        let (it, latency) = (&mut *lock(&self.account), now - sent_at);
        it.worked_at = Some(now);
        it.metrics.requests += 1;
        it.metrics.bytes_sent += bytes_sent as u64;
        it.metrics.bytes_received += bytes_received as u64;
        it.metrics.request_latency.add(latency);
        if !could_wait {
            (it.metrics.round_trip, it.timed_at) = (Some(latency), Some(now));
        }
    }

    pub(super) fn throttled(&self, pause: Duration, now: Instant) {
        let it = &mut *lock(&self.account);
        // The pauses that pipelined requests are given overlap.
        let from = it.throttle.map_or(now, |(_, until)| until.max(now));
        let until = from.max(now + pause);
        it.metrics.throttled += until - from;
        it.metrics.throttle_time.add(pause);
        it.throttle = Some((pause, until));
    }

    /// For a dial that has failed, or a connection that has with requests on it.
    pub(super) fn failed(&self, error: &Error, now: Instant) {
        let it = &mut *lock(&self.account);
        it.metrics.errors += 1;
        (it.metrics.last_error, it.failed_at) = (Some(error.clone()), Some(now));
    }

    pub(super) fn closed(&mut self) {
        match std::mem::replace(&mut self.phase, Phase::Closed) {
            Phase::Dialling => lock(&self.account).dials -= 1,
            Phase::Open => lock(&self.account).metrics.open_connections -= 1,
            Phase::Closed => {}
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.closed();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_keeps_the_figures_of_a_handle_that_is_gone_and_goes_by_the_latest_news() {
        let to =
            Destination { address: BrokerAddress::new("b", 1), node: Some(1), cluster_id: None };
        let (client, start) = (Traffic::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        let summary = |seconds| {
            let it = client.metrics(|_| None, at(seconds)).remove(0);
            (it.state, it.request_latency.count(), it.errors, it.throttled.as_secs())
        };
        let mut meter = client.add_handle().meter(&to);
        meter.opened(Duration::ZERO, at(0));
        meter.answered((1, 1), false, at(0), at(1));
        meter.throttled(Duration::from_secs(10), at(1));
        client.add_handle().meter(&to).failed(&Error::config("refused"), at(2));
        assert_eq!(summary(3), (BrokerState::Down, 1, 1, 2));
        meter.answered((1, 1), false, at(3), at(4));
        assert_eq!(summary(4), (BrokerState::Connected, 2, 1, 3));

        drop(meter);
        let _only = client.add_handle();
        assert_eq!((summary(99), lock(&client.handles).len()), ((BrokerState::Idle, 2, 1, 10), 1));
    }
}
