//! Publishing snapshots to the recorder of the `metrics` crate.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ::metrics::{Label, counter, describe_counter, describe_gauge, describe_histogram, gauge};

use super::PartitionState::{Failing, Stopped};
use super::figure::Figure;
use super::{
    BrokerMetrics, BrokerState, ClientMetrics, ConsumerMetrics, Departures, HandlerMetrics,
    Histogram, MembershipState, Monitor, PartitionLoad, PartitionProgress, ProducerMetrics,
    ShareConsumerMetrics, UnfinishedRecord,
};
use crate::health::{Health, Status};
use crate::types::TopicPartition;

const INTERVAL: Duration = Duration::from_secs(1);

pub(super) trait Snapshot: Default {
    /// Publishes what has changed since `earlier`.
    fn export(&self, earlier: &Self, labels: &[Label]);
}

macro_rules! export_method {
    ($($snapshot:ty),*) => {$(
        impl Monitor<$snapshot> {
            /// Publishes the figures to the recorder of the `metrics` crate once a second, until the
            /// client is gone. Spawn it. Give `labels` that tell it from your other clients.
            ///
            /// # Cancellation
            ///
            /// If the future is dropped, nothing more is published.
            pub fn export<L, K, V>(self, labels: L) -> impl Future<Output = ()> + Send + use<L, K, V>
            where
                L: IntoIterator<Item = (K, V)>,
                K: Into<String>,
                V: Into<String>,
            {
                let label = |(name, value): (K, V)| Label::new(name.into(), value.into());
                keep_exporting(self, labels.into_iter().map(label).collect())
            }
        }
    )*};
}

export_method!(ClientMetrics, ProducerMetrics, ConsumerMetrics, ShareConsumerMetrics);

async fn keep_exporting<M: Snapshot>(monitor: Monitor<M>, labels: Vec<Label>) {
    let mut earlier = M::default();
    while let Some(latest) = monitor.metrics() {
        latest.export(&earlier, &labels);
        earlier = latest;
        tokio::time::sleep(INTERVAL).await;
    }
    // A recorder cannot forget a gauge, and the last lag would stand for ever.
    M::default().export(&earlier, &labels);
}

#[derive(Clone, Copy)]
pub(super) struct Series<'a> {
    pub(super) name: &'static str,
    pub(super) help: &'static str,
    pub(super) labels: &'a [Label],
}

impl Series<'_> {
    fn count(self, suffix: &str, more: &[Label], increase: u64) {
        let name = format!("{}{suffix}_total", self.name);
        describe_counter!(name.clone(), self.help.trim());
        counter!(name, [self.labels, more].concat()).increment(increase);
    }

    fn set(self, suffix: &str, more: &[Label], level: f64) {
        let name = format!("{}{suffix}", self.name);
        describe_gauge!(name.clone(), self.help.trim());
        gauge!(name, [self.labels, more].concat()).set(level);
    }
}

fn labels_of(partition: &TopicPartition) -> [Label; 2] {
    [
        Label::new("topic", partition.topic().to_owned()),
        Label::new("partition", partition.partition().to_string()),
    ]
}

pub(super) trait Export {
    fn export(&self, earlier: &Self, series: Series<'_>);
}

impl Export for u64 {
    fn export(&self, earlier: &Self, series: Series<'_>) {
        series.count("", &[], self.since(earlier));
    }
}

impl Export for usize {
    fn export(&self, _: &Self, series: Series<'_>) {
        series.set("", &[], *self as f64);
    }
}

/// Not in seconds, because that crate's counters hold whole numbers.
impl Export for Duration {
    fn export(&self, earlier: &Self, series: Series<'_>) {
        series.count("_milliseconds", &[], whole_millis(*self).since(&whole_millis(*earlier)));
    }
}

fn whole_millis(time: Duration) -> u64 {
    time.as_millis() as u64
}

impl Export for Histogram {
    fn export(&self, earlier: &Self, series: Series<'_>) {
        let name = format!("{}_seconds", series.name);
        describe_histogram!(name.clone(), series.help.trim());
        let histogram = ::metrics::histogram!(name, series.labels.to_vec());
        for (time, count) in self.since(earlier).iter() {
            histogram.record_many(time, count as usize);
        }
    }
}

impl Export for Departures {
    fn export(&self, earlier: &Self, series: Series<'_>) {
        for (reason, count) in self.since(earlier).named() {
            series.count("", &[Label::new("reason", reason)], count);
        }
    }
}

/// Only partitions that were written to get a series.
impl Export for BTreeMap<TopicPartition, PartitionLoad> {
    fn export(&self, earlier: &Self, series: Series<'_>) {
        for (partition, load) in self.since(earlier).iter().filter(|(_, it)| it.records > 0) {
            series.count("_bytes", &labels_of(partition), load.bytes);
        }
    }
}

/// A partition that has gone to another member falls to zero, so that sums over members are right.
/// Its offsets become NaN, which `max` passes over.
impl Export for BTreeMap<TopicPartition, PartitionProgress> {
    fn export(&self, earlier: &Self, series: Series<'_>) {
        let gone = earlier.keys().filter(|name| !self.contains_key(name));
        for partition in self.keys().chain(gone) {
            let (progress, labels) = (self.get(partition), labels_of(partition));
            if let Some(lag) = progress.map_or(Some(0), |it| it.lag) {
                series.set("_lag", &labels, lag as f64);
            }
            if let Some(unfinished) = progress.map_or(Some(0), |it| it.unfinished) {
                series.set("_unfinished", &labels, unfinished as f64);
            }
            let offsets = [
                ("_position", progress.and_then(|it| it.position)),
                ("_committed", progress.and_then(|it| it.committed)),
                ("_last_stable_offset", progress.and_then(|it| it.last_stable_offset)),
                ("_high_watermark", progress.and_then(|it| it.high_watermark)),
            ];
            for (suffix, offset) in offsets {
                series.set(suffix, &labels, offset.map_or(f64::NAN, |it| it as f64));
            }
            let is_stuck = progress.is_some_and(|it| {
                it.status == Status::Stuck || matches!(it.state, Failing | Stopped)
            });
            series.set("_stuck", &labels, u8::from(is_stuck).into());
            series.set(
                "_idle_seconds",
                &labels,
                progress.map_or(0.0, |it| it.idle_for.as_secs_f64()),
            );
        }
    }
}

fn level(status: Status) -> f64 {
    match status {
        Status::Healthy => 0.0,
        Status::Degraded => 1.0,
        Status::Stuck => 2.0,
    }
}

impl Export for Health {
    fn export(&self, earlier: &Self, series: Series<'_>) {
        let problems = self.unless_closed();
        series.set("", &[], level(problems.first().map_or(Status::Healthy, |it| it.status())));
        let duration = problems.first().map(|it| it.duration()).unwrap_or_default();
        series.set("_stalled_seconds", &[], duration.as_secs_f64());
        let causes = problems.iter().chain(earlier.unless_closed()).map(|it| it.cause());
        for cause in BTreeSet::from_iter(causes) {
            let worst = problems.iter().find(|it| it.cause() == cause);
            let status = worst.map_or(Status::Healthy, |it| it.status());
            series.set("_causes", &[Label::new("cause", cause.name())], level(status));
        }
    }
}

/// A consumer that has never subscribed gets no series. One that no longer does is not to be missed.
impl Export for MembershipState {
    fn export(&self, earlier: &Self, series: Series<'_>) {
        match (self, earlier) {
            (Self::None, Self::None) => {}
            (Self::None, _) => series.set("", &[], f64::NAN),
            (Self::Outside, _) => series.set("", &[], 0.0),
            (Self::Member, _) => series.set("", &[], 1.0),
        }
    }
}

impl Export for Option<UnfinishedRecord> {
    fn export(&self, _: &Self, series: Series<'_>) {
        series.set("_seconds", &[], self.as_ref().map_or(0.0, |it| it.age.as_secs_f64()));
    }
}

impl Export for Option<HandlerMetrics> {
    fn export(&self, earlier: &Self, series: Series<'_>) {
        let Some(recent) = self.since(earlier).or(earlier.map(|_| Default::default())) else {
            return;
        };
        series.set("_limit", &[], recent.limit as f64);
        series.set("_running", &[], recent.running as f64);
        series.set("_waiting", &[], recent.waiting as f64);
        series.count("_finished", &[], recent.finished);
        series.count("_retries", &[], recent.retries);
        series.count("_dead_letters", &[], recent.dead_letters);
    }
}

impl Export for Vec<BrokerMetrics> {
    fn export(&self, earlier: &Self, series: Series<'_>) {
        // The series of one that is gone, or whose id has become known, must not stand for ever.
        let is_gone = |old: &&BrokerMetrics| {
            !self.iter().any(|it| (it.id, &it.address) == (old.id, &old.address))
        };
        for old in earlier.iter().filter(is_gone) {
            let mut nothing = BrokerMetrics::new(old.address.clone());
            nothing.id = old.id;
            nothing.export(&nothing, series);
        }
        self.iter().for_each(|broker| broker.export(&broker.as_in(earlier), series));
    }
}

impl Export for BrokerMetrics {
    fn export(&self, earlier: &Self, series: Series<'_>) {
        let labels = [
            Label::new("broker", self.id.map(|id| id.to_string()).unwrap_or_default()),
            Label::new("address", self.address.to_string()),
        ];
        series.set("_down", &labels, u8::from(self.state == BrokerState::Down).into());
        series.set("_open_connections", &labels, self.open_connections as f64);
        let round_trip = self.round_trip.filter(|_| self.state == BrokerState::Connected);
        let round_trip = round_trip.map_or(f64::NAN, |it| it.as_secs_f64());
        series.set("_round_trip_seconds", &labels, round_trip);
        let counts = [
            ("_connections", self.connections, earlier.connections),
            ("_errors", self.errors, earlier.errors),
            ("_requests", self.requests, earlier.requests),
            ("_sent_bytes", self.bytes_sent, earlier.bytes_sent),
            ("_received_bytes", self.bytes_received, earlier.bytes_received),
            (
                "_throttled_milliseconds",
                whole_millis(self.throttled),
                whole_millis(earlier.throttled),
            ),
        ];
        for (suffix, latest, earlier) in counts {
            series.count(suffix, &labels, latest.since(&earlier));
        }
    }
}
