//! Finding the broker that a request must go to, and talking to it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use futures::stream::{self, StreamExt};
use tokio::time::Instant;

use super::metadata::Metadata;
use super::{Admin, BrokerDescription};
use crate::cluster::rpc::Endpoint;
use crate::cluster::{Broker, Cluster, CoordinatorKey, Urgency};
use crate::engine::with_retries;
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::net::{Destination, Failure, Limits, SharedConnection};
use crate::types::{NodeId, TopicPartition, invalid_topic_name};
use crate::util::{Backoff, millis};
use crate::wire::Request;

/// For how long a change that has been made is given to reach every broker.
const SPREAD_LIMIT: Duration = Duration::from_secs(5);

/// Keeps a call on thousands of groups from filling a connection's queue.
const LOOKUPS_AT_ONCE: usize = 64;

/// Who can answer for an item.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Target {
    Any,
    /// Under KRaft, metadata names some broker in its place, which passes requests on.
    Controller,
    Broker(NodeId),
    GroupCoordinator(String),
    TransactionCoordinator(String),
    Leader(TopicPartition),
}

impl Target {
    /// This target, for a topic whose name is valid.
    pub(super) fn for_topic(self, name: &str) -> Result<Self> {
        invalid_topic_name(name).map_or(Ok(self), |problem| Err(Error::config(problem)))
    }

    pub(super) fn leader(partition: &TopicPartition) -> Result<Self> {
        Self::Leader(partition.clone()).for_topic(partition.topic())
    }
}

/// The controller does not lag, so what it says is missing stays so for longer than a call waits.
pub(super) fn controller_verdict(code: ErrorCode, message: Option<String>) -> Result<()> {
    code.check_with(message.as_deref()).map_err(|error| match (error.kind(), code) {
        (ErrorKind::UnknownTopic, _)
        | (_, ErrorCode::PREFERRED_LEADER_NOT_AVAILABLE)
        | (_, ErrorCode::ELIGIBLE_LEADERS_NOT_AVAILABLE) => error.not_retriable(),
        _ => error,
    })
}

/// Where a target is now.
#[derive(Clone)]
pub(super) enum Place {
    Anywhere,
    At(Destination),
}

impl Place {
    pub(super) fn node(&self) -> Option<NodeId> {
        match self {
            Self::Anywhere => None,
            Self::At(broker) => broker.node,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    /// Has a connection of its own, because the broker waits for the rest of the cluster.
    Change,
}

/// Whether a broker may have received a change to which there has been no answer.
#[derive(Clone, Default)]
pub(super) struct Unanswered(Arc<AtomicBool>);

impl Unanswered {
    pub(super) fn get(&self) -> bool {
        self.0.load(Relaxed)
    }
}

/// The broker that an attempt talks to.
pub(super) struct Peer {
    cluster: Cluster,
    /// `None` for whichever broker answers first.
    connection: Option<SharedConnection>,
    access: Access,
    timeout: Duration,
    unanswered: Unanswered,
}

impl Peer {
    /// Whether this broker is known to serve `R`.
    pub(super) fn offers<R: Request>(&self) -> bool {
        self.connection.as_ref().is_some_and(|it| it.peer().version_of::<R>(i16::MAX).is_ok())
    }

    /// For how long the broker may wait for a change to be made.
    pub(super) fn wait_ms(&self) -> i32 {
        millis(self.timeout)
    }

    pub(super) async fn read<R: Request>(&self, request: &R) -> Result<R::Response> {
        match &self.connection {
            Some(connection) => Ok(connection.call(request, self.timeout).await?),
            None => self.cluster.ask_any(&self.cluster.snapshot(), request, self.timeout).await,
        }
    }

    pub(super) async fn change<R: Request>(&self, request: &R) -> Result<R::Response> {
        self.change_up_to(i16::MAX, request).await
    }

    async fn change_up_to<R: Request>(&self, max_version: i16, request: &R) -> Result<R::Response> {
        let no_broker = || Error::config("a change must go to one broker");
        let connection = self.connection.as_ref().ok_or_else(no_broker)?;
        // The broker itself waits for up to one request timeout.
        let limits = Limits { max_version, ..Limits::from(self.timeout * 2) };
        self.unanswered.0.store(true, Relaxed);
        let outcome = connection.call(request, limits).await;
        self.unanswered.0.store(outcome.as_ref().is_err_and(|it| it.maybe_received), Relaxed);
        Ok(outcome?)
    }
}

impl Endpoint for Peer {
    async fn request<R: Request>(
        &mut self,
        request: &R,
        max_version: i16,
    ) -> Result<R::Response, Failure> {
        Ok(match self.access {
            Access::Read => self.read(request).await?,
            Access::Change => self.change_up_to(max_version, request).await?,
        })
    }
}

impl Admin {
    pub(super) async fn peer(
        &self,
        place: &Place,
        access: Access,
        unanswered: Unanswered,
    ) -> Result<Peer> {
        let cluster = self.cluster.clone();
        cluster.bootstrapped().await?;
        let connection = match (place, access) {
            (Place::Anywhere, _) => None,
            (Place::At(broker), Access::Read) => Some(cluster.general(broker).await?),
            (Place::At(broker), Access::Change) => {
                Some(cluster.shared_link(&self.settings).connect(broker).await?)
            }
        };
        Ok(Peer {
            cluster,
            connection,
            access,
            timeout: *self.settings.request_timeout,
            unanswered,
        })
    }

    pub(super) async fn reader(&self, place: Place) -> Result<Peer> {
        self.peer(&place, Access::Read, Unanswered::default()).await
    }

    /// Finds each item's place. A retry comes with the time to wait for.
    pub(super) async fn locate<K>(
        &self,
        items: Vec<(K, Target)>,
        retry_at: Option<Instant>,
    ) -> Vec<(K, Result<Place>)> {
        if let Some(retry_at) = retry_at {
            tokio::time::sleep_until(retry_at).await;
            self.cluster.try_another_broker();
        }
        let targets: BTreeSet<Target> = items.iter().map(|(_, target)| target.clone()).collect();
        let metadata = &self.metadata_for(&targets).await;
        let find = |target: Target| async move {
            let place = self.find(&target, metadata, retry_at.is_some()).await;
            (target, place)
        };
        let places: BTreeMap<_, _> =
            stream::iter(targets).map(find).buffer_unordered(LOOKUPS_AT_ONCE).collect().await;
        items.into_iter().map(|(item, target)| (item, places[&target].clone())).collect()
    }

    /// One request for all the targets that need it, and none if there are none.
    async fn metadata_for(&self, targets: &BTreeSet<Target>) -> Result<Metadata> {
        let (mut topics, mut names_a_broker) = (BTreeSet::new(), false);
        for target in targets {
            match target {
                Target::Leader(partition) => drop(topics.insert(partition.topic().to_owned())),
                Target::Broker(_) => names_a_broker = true,
                _ => {}
            }
        }
        if topics.is_empty() && !names_a_broker {
            return Ok(Metadata::empty());
        }
        self.reader(Place::Anywhere).await?.metadata(Some(Vec::from_iter(topics))).await
    }

    async fn find(
        &self,
        target: &Target,
        metadata: &Result<Metadata>,
        is_retry: bool,
    ) -> Result<Place> {
        let metadata = metadata.as_ref().map_err(Error::clone);
        let broker = match target {
            Target::Any => return Ok(Place::Anywhere),
            Target::Controller => self.controller(is_retry).await,
            Target::Broker(node) => metadata?.broker(*node),
            Target::Leader(partition) => metadata?.leader(partition),
            Target::GroupCoordinator(id) => {
                return self.coordinator(CoordinatorKey::Group(id.clone())).await;
            }
            Target::TransactionCoordinator(id) => {
                return self.coordinator(CoordinatorKey::Transaction(id.clone())).await;
            }
        };
        Ok(self.place_of(&broker?))
    }

    async fn coordinator(&self, key: CoordinatorKey) -> Result<Place> {
        key.locate(&self.cluster, *self.settings.request_timeout).await.map(Place::At)
    }

    pub(super) fn place_of(&self, broker: &Broker) -> Place {
        Place::At(self.cluster.snapshot().destination_of(broker))
    }

    /// A first attempt trusts what is known: refreshes that change nothing back off, and would
    /// slow a series of calls to one a second.
    async fn controller(&self, is_retry: bool) -> Result<Broker> {
        let mut snapshot = self.cluster.snapshot();
        if is_retry || snapshot.controller.is_none() {
            snapshot = self.cluster.refresh(Urgency::Soon).await?;
        }
        let controller =
            snapshot.controller.ok_or_else(|| Error::broker(ErrorCode::NOT_CONTROLLER, None))?;
        snapshot.broker(controller).cloned()
    }

    /// Joins what every running broker lists. `ask` gives a broker's refusal as its inner error.
    pub(super) async fn ask_every_broker<T, F: Future<Output = Result<Result<Vec<T>>>>>(
        &self,
        doing: &str,
        ask: impl Fn(Peer) -> F,
    ) -> Result<Vec<T>> {
        let ask = &ask;
        let attempt = || async {
            let metadata = self.reader(Place::Anywhere).await?.metadata(Some(Vec::new())).await?;
            let mut lists = Vec::new();
            for BrokerDescription { id, address, .. } in metadata.cluster.brokers {
                lists.push(async move {
                    let peer = self.reader(self.place_of(&Broker { id, address })).await?;
                    ask(peer).await?.map_err(|error| error.context(format_args!("broker {id}")))
                });
            }
            try_join_all(lists).await
        };
        Ok(with_retries(&self.settings, doing, attempt).await?.into_iter().flatten().collect())
    }

    /// Waits until each broker `shows` a change, so that the next call finds it whichever it asks.
    /// The change has been made, so a broker that fails or is slow is no reason for an error.
    pub(super) async fn await_spread<F: Future<Output = Result<bool>>>(
        &self,
        shows: impl Fn(Peer, NodeId) -> F,
    ) {
        let (shows, mut polls) = (&shows, Vec::new());
        for broker in self.cluster.snapshot().brokers.clone().into_values() {
            polls.push(async move {
                let mut backoff =
                    Backoff::new(Duration::from_millis(10), Duration::from_millis(200));
                while !shows(self.reader(self.place_of(&broker)).await?, broker.id).await? {
                    tokio::time::sleep(backoff.next_delay()).await;
                }
                Ok::<_, Error>(())
            });
        }
        let limit = SPREAD_LIMIT.min(*self.settings.api_timeout);
        _ = tokio::time::timeout(limit, join_all(polls)).await;
    }
}
