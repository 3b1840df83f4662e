//! The task that keeps the snapshot fresh.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::cache::Cache;
use super::general::{General, Reach};
use super::interests::{Round, Urgency};
use super::snapshot::Snapshot;
use crate::config::Settings;
use crate::engine::{Due, RetryState};
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::net::{Destination, other_cluster};
use crate::util::{Backoff, OnDrop, emit, lock, sleep_until};
use crate::wire::messages::{
    MetadataRequest, MetadataRequestTopic, MetadataResponse, PushTelemetryRequest,
};

/// Brokers reported stale leader epochs during reassignments until this version of Metadata.
const TRUSTED_EPOCHS_FROM: i16 = 9;

/// Requests that are further apart than this are not one burst, and do not back off.
const QUIET: Duration = Duration::from_secs(5);

/// How often the brokers are listed while one is silent.
const BROKER_CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// A response, and what its broker can do.
struct Answer {
    response: MetadataResponse,
    trust_epochs: bool,
    takes_metrics: bool,
}

pub(super) struct Refresher {
    cache: Arc<Cache>,
    general: Arc<General>,
    timeout: Duration,
    max_age: Duration,
    checks_cluster: bool,
    reach: Reach,
    /// Paces rounds that teach nothing, whether or not they fail.
    backoff: Backoff,
    not_before: Instant,
    last_round: Instant,
    last_full_round: Instant,
    retry: RetryState,
}

impl Refresher {
    pub(super) fn new(
        cache: Arc<Cache>,
        general: Arc<General>,
        settings: &Settings,
        retry: RetryState,
    ) -> Self {
        let (now, connection) = (Instant::now(), &settings.connection);
        Self {
            cache,
            general,
            timeout: *settings.common.request_timeout,
            max_age: *connection.metadata_max_age,
            checks_cluster: *connection.check_cluster_id,
            reach: if *connection.follow_cluster { Reach::AnyCluster } else { Reach::OwnCluster },
            backoff: settings.common.backoff(),
            not_before: now,
            last_round: now,
            last_full_round: now,
            retry,
        }
    }

    /// However the future ends, all who wait for metadata get an error.
    pub(super) fn run(mut self) -> impl Future<Output = ()> {
        let cache = self.cache.clone();
        let on_exit = OnDrop(move || {
            cache.snapshot.change(|snapshot| {
                let snapshot = Arc::make_mut(snapshot);
                (snapshot.round, snapshot.failure) = (u64::MAX, Some(Error::task_ended()));
            });
        });
        async move {
            let _on_exit = on_exit;
            loop {
                let (round, is_repeat) = self.next_round().await;
                self.perform(&round, is_repeat).await;
            }
        }
    }

    /// Also returns whether the round is for attempts that repeat.
    async fn next_round(&self) -> (Round, bool) {
        loop {
            let due = {
                let mut interests = lock(&self.cache.interests);
                let (requests, now) = (interests.requests(), Instant::now());
                let aged = self.not_before.max(self.last_full_round + self.max_age);
                let full =
                    self.due(requests.full).min((!interests.is_empty()).then_some(aged).into());
                let check_at = self.last_round + BROKER_CHECK_INTERVAL;
                let partial = self
                    .due(requests.partial)
                    .min(requests.wants_brokers.then_some(check_at).into());
                if full.min(partial).has_come(now) {
                    let known = self.cache.snapshot.get();
                    // A part can only be added to a whole that is sound.
                    let is_full =
                        full.has_come(now) || known.failure.is_some() || known.brokers.is_empty();
                    let is_repeat = is_full || requests.partial == Urgency::Soon;
                    return (interests.begin_round(is_full), is_repeat);
                }
                full.min(partial)
            };
            tokio::select! {
                biased;
                () = self.cache.refresh_wanted.notified() => {}
                () = sleep_until(due.time()) => {}
            }
        }
    }

    fn due(&self, urgency: Urgency) -> Due {
        match urgency {
            Urgency::Now => Due::Now,
            Urgency::Soon => Due::At(self.not_before),
            Urgency::Routine => Due::Never,
        }
    }

    async fn perform(&mut self, round: &Round, is_repeat: bool) {
        let asked_at = Instant::now();
        let answer = self.ask(round).await;
        self.log_change(answer.as_ref().err());
        let has_learned = self.publish(round, answer, asked_at);
        let is_burst = asked_at - self.last_round < QUIET;
        self.last_round = Instant::now();
        if round.is_full {
            self.last_full_round = self.last_round;
        }
        if has_learned || !is_burst {
            self.backoff.reset();
        } else if is_repeat {
            // Somebody still lacks something, and this broker may be the one that lags.
            self.general.try_another_broker();
        }
        // Or a stream of first requests would put off the full rounds for as long as it lasts.
        if is_repeat {
            self.not_before = self.last_round + self.backoff.next_delay();
        }
    }

    async fn ask(&self, round: &Round) -> Result<Answer> {
        let known = self.cache.snapshot.get();
        let request = request((!round.wants_all).then_some(&round.topics), false);
        let accept = |response: &_, to: &_| self.accept(response, to);
        let (mut response, connection) =
            self.general.ask_any(&known, self.reach, (&request, self.timeout), accept).await?;
        let version = connection.peer().version_of::<MetadataRequest>(i16::MAX)?;
        if round.wants_all {
            // A listing leaves out a topic that is denied just as one that does not exist.
            let listed = names_in(&response, |_| true);
            let unlisted = round.topics.iter().filter(|name| !listed.contains(&***name));
            let unlisted = unlisted.cloned().collect();
            self.ask_also(&known, unlisted, false, &mut response).await?;
        }
        // The flag covers a whole request, and a topic that has just vanished must not come back.
        let found = names_in(&response, |code| code != ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
        let is_new =
            |name: &&Arc<str>| !known.topics.contains_key(*name) && !found.contains(&***name);
        let to_create = round.creatable.iter().filter(is_new).cloned().collect();
        self.ask_also(&known, to_create, true, &mut response).await?;
        // A broker offers the request only if it has a plug-in for such metrics.
        let takes_metrics = connection.peer().version_of::<PushTelemetryRequest>(i16::MAX).is_ok();
        Ok(Answer { response, trust_epochs: version >= TRUSTED_EPOCHS_FROM, takes_metrics })
    }

    async fn ask_also(
        &self,
        known: &Snapshot,
        topics: Vec<Arc<str>>,
        create: bool,
        response: &mut MetadataResponse,
    ) -> Result<()> {
        // After a move, the next round asks the new cluster.
        let has_moved = known.cluster_id.is_some() && known.cluster_id != response.cluster_id;
        if !topics.is_empty() && !has_moved {
            let (request, accept) =
                (request(Some(&topics), create), |it: &_, to: &_| self.accept(it, to));
            let asking =
                self.general.ask_any(known, Reach::OwnCluster, (&request, self.timeout), accept);
            let (more, _) = asking.await?;
            response.topics.extend(more.topics);
        }
        Ok(())
    }

    fn accept(&self, response: &MetadataResponse, to: &Destination) -> Result<()> {
        response.error_code.check().map_err(Error::retriable)?;
        match (&to.cluster_id, &response.cluster_id) {
            (Some(expected), Some(found)) if expected != found && self.checks_cluster => {
                Err(other_cluster(found, expected))
            }
            _ if response.brokers.is_empty() => {
                Err(Error::new(ErrorKind::Network, "it knows of no brokers"))
            }
            _ => Ok(()),
        }
    }

    fn log_change(&mut self, failure: Option<&Error>) {
        // Until the first answer, and with nothing to watch, whoever asked is told of the failure.
        let is_in_background = !self.cache.snapshot.get().brokers.is_empty()
            && !lock(&self.cache.interests).is_empty();
        match failure {
            Some(error) if is_in_background => self.retry.failed(error, Instant::now()),
            Some(_) => {}
            None => self.retry.reset(),
        }
    }

    /// Returns whether anything was learned.
    fn publish(&self, round: &Round, answer: Result<Answer>, asked_at: Instant) -> bool {
        let mut interests = lock(&self.cache.interests);
        let (mut has_learned, mut new_cluster) = (false, None);
        self.cache.snapshot.change_if(|known| {
            let Answer { response, trust_epochs, takes_metrics } = match answer {
                Ok(answer) => answer,
                Err(error) => {
                    let known = Arc::make_mut(known);
                    (known.round, known.failure) = (round.number, Some(error));
                    known.failing =
                        Some((known.failing.map_or(asked_at, |it| it.0), Instant::now()));
                    if !interests.is_empty() {
                        interests.request_full(Urgency::Soon);
                    }
                    return true;
                }
            };
            let mut asked = round.topics.clone();
            asked.extend(known.topics.keys().filter(|_| round.wants_all).cloned());
            let mut next = known.updated(&response, &asked, trust_epochs, Instant::now());
            if !round.is_full
                && (&next.brokers, &next.cluster_id) != (&known.brokers, &known.cluster_id)
            {
                // The other topics' leaders will have changed too.
                interests.request_full(Urgency::Now);
                return false;
            }
            if next.has_doubts() {
                interests.request_full(Urgency::Soon);
            }
            interests.end_round(round, |topic| next.topics.contains_key(topic));
            next.keep_only(|topic| interests.wants(topic));
            self.general.forget_all_but(&next);
            if round.is_full {
                // A listing of all topics says nothing of those that are not there.
                next.absent.retain(|topic, _| round.topics.binary_search(topic).is_ok());
                next.is_complete = round.wants_all && interests.wants_all();
                (next.round, next.answered_round) = (round.number, round.number);
                has_learned = !next.same_facts(known) && !next.has_doubts();
                if next.has_left_cluster_of(known) {
                    self.general.disconnect_all();
                    new_cluster = next.cluster_id.clone();
                }
                *known = Arc::new(next);
            } else {
                has_learned = known.differs_from_part(&next) && !next.has_doubts();
                Arc::make_mut(known).merge(next);
            }
            let known = Arc::make_mut(known);
            (known.asked_at, known.takes_metrics) = (Some(asked_at), takes_metrics);
            known.failing = None;
            round.is_full || !round.topics.is_empty()
        });
        drop(interests);
        if let Some(cluster_id) = new_cluster {
            emit!(warn, cluster_id, "the client has moved to another cluster");
        }
        has_learned
    }
}

/// `None` asks for all topics.
fn request(topics: Option<&Vec<Arc<str>>>, create: bool) -> MetadataRequest {
    let by_name = |name: &Arc<str>| MetadataRequestTopic {
        name: Some(name.to_string()),
        ..Default::default()
    };
    MetadataRequest {
        topics: topics.map(|names| names.iter().map(by_name).collect()),
        allow_auto_topic_creation: create,
        ..Default::default()
    }
}

fn names_in(response: &MetadataResponse, counts: impl Fn(ErrorCode) -> bool) -> HashSet<&str> {
    let topics = response.topics.iter().filter(|topic| counts(topic.error_code));
    topics.filter_map(|topic| topic.name.as_deref()).collect()
}
