//! What connections have carried, and how they have fared, for each broker.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use smallvec::SmallVec;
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
    /// A handle's traffic is its client's too.
    client: Option<Arc<Traffic>>,
}

struct Account {
    metrics: BrokerMetrics,
    dials: usize,
    /// When something last failed, unless it has connected or answered since.
    failed_at: Option<Instant>,
    /// The length and the end of the last pause for a quota.
    throttle: Option<(Duration, Instant)>,
}

impl Traffic {
    pub(crate) fn within(client: Arc<Self>) -> Self {
        Self { accounts: Mutex::default(), client: Some(client) }
    }

    /// For one connection, from the moment that it is dialled.
    pub(crate) fn meter(&self, to: &Destination) -> Meter {
        let owners = std::iter::successors(Some(self), |it| it.client.as_deref());
        let accounts = owners.map(|it| it.account(&to.address)).collect();
        let meter = Meter { accounts, phase: Phase::Dialling };
        meter.note(|it| (it.metrics.id, it.dials) = (to.node.or(it.metrics.id), it.dials + 1));
        meter
    }

    fn account(&self, address: &BrokerAddress) -> Arc<Mutex<Account>> {
        let mut accounts = lock(&self.accounts);
        if accounts.len() >= MOST_ADDRESSES {
            accounts.retain(|_, account| Arc::strong_count(account) > 1);
        }
        let new = || {
            let metrics = BrokerMetrics::new(address.clone());
            Arc::new(Mutex::new(Account { metrics, dials: 0, failed_at: None, throttle: None }))
        };
        accounts.entry(address.clone()).or_insert_with(new).clone()
    }

    /// Sorted. `id_at` names the broker that metadata has at an address.
    pub(crate) fn metrics(
        &self,
        id_at: impl Fn(&BrokerAddress) -> Option<NodeId>,
        now: Instant,
    ) -> Vec<BrokerMetrics> {
        let of = |account: &Account| BrokerMetrics {
            id: id_at(&account.metrics.address).or(account.metrics.id),
            state: account.state(now),
            // What is left of a pause counts as it passes, so that a rate of this is a share of time.
            throttled: account
                .metrics
                .throttled
                .saturating_sub(account.throttle.map_or(Duration::ZERO, |(_, until)| until - now)),
            ..account.metrics.clone()
        };
        let mut brokers = Vec::from_iter(lock(&self.accounts).values().map(|it| of(&lock(it))));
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
    fn state(&self, now: Instant) -> BrokerState {
        match (self.metrics.open_connections, self.dials, self.failed_at) {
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
    accounts: SmallVec<[Arc<Mutex<Account>>; 2]>,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Dialling,
    Open,
    Closed,
}

/// A request that has had its response, or that wants none and has been written.
pub(super) struct Exchange {
    pub(super) bytes_sent: usize,
    pub(super) bytes_received: usize,
    pub(super) latency: Option<Duration>,
    /// Whether the broker was allowed to hold it.
    pub(super) could_wait: bool,
}

impl Meter {
    fn note(&self, change: impl Fn(&mut Account)) {
        self.accounts.iter().for_each(|account| change(&mut lock(account)));
    }

    pub(super) fn opened(&mut self, round_trip: Duration) {
        self.phase = Phase::Open;
        self.note(|it| {
            (it.dials, it.failed_at) = (it.dials - 1, None);
            it.metrics.connections += 1;
            it.metrics.open_connections += 1;
            it.metrics.round_trip = Some(round_trip);
        });
    }

    pub(super) fn exchanged(&self, exchange: Exchange) {
        self.note(|Account { metrics, failed_at, .. }| {
            *failed_at = None;
            metrics.requests += 1;
            metrics.bytes_sent += exchange.bytes_sent as u64;
            metrics.bytes_received += exchange.bytes_received as u64;
            exchange.latency.inspect(|latency| metrics.request_latency.add(*latency));
            metrics.round_trip =
                exchange.latency.filter(|_| !exchange.could_wait).or(metrics.round_trip);
        });
    }

    pub(super) fn throttled(&self, pause: Duration, now: Instant) {
        self.note(|it| {
            // The pauses that pipelined requests are given overlap.
            let from = it.throttle.map_or(now, |(_, until)| until.max(now));
            let until = from.max(now + pause);
            it.metrics.throttled += until - from;
            it.metrics.throttle_time.add(pause);
            it.throttle = Some((pause, until));
        });
    }

    /// For a dial that has failed, or a connection that has with requests on it.
    pub(super) fn failed(&self, error: &Error, now: Instant) {
        self.note(|it| {
            it.metrics.errors += 1;
            (it.metrics.last_error, it.failed_at) = (Some(error.clone()), Some(now));
        });
    }

    pub(super) fn closed(&mut self) {
        match std::mem::replace(&mut self.phase, Phase::Closed) {
            Phase::Dialling => self.note(|it| it.dials -= 1),
            Phase::Open => self.note(|it| it.metrics.open_connections -= 1),
            Phase::Closed => {}
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.closed();
    }
}
