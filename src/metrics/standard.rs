//! The standard client metrics of KIP-714, under Java's names, from snapshots.

use std::time::Duration;

use super::figure::per_second;
use super::{BrokerMetrics, ConsumerMetrics, Histogram, ProducerMetrics, ShareConsumerMetrics};

pub(crate) struct Point {
    pub(crate) name: String,
    pub(super) node: Option<i32>,
    pub(super) value: Value,
}

#[derive(Clone, Copy)]
pub(super) enum Value {
    Gauge(f64),
    Sum(f64),
}

/// A snapshot that can be pushed.
pub(crate) trait Standard: Default + Send + Sync + 'static {
    /// The figures since `earlier`, and the time that they cover.
    fn period_since(&self, earlier: &Self) -> (Self, Duration);

    /// Gauges are of this snapshot's period, and sums of that of `totals`.
    fn points(&self, totals: &Self) -> Vec<Point>;
}

struct Points {
    /// `producer` or `consumer`.
    client: &'static str,
    points: Vec<Point>,
}

impl Points {
    /// With the metrics that every client has.
    fn new(
        client: &'static str,
        (recent, elapsed): (&[BrokerMetrics], Duration),
        totals: &[BrokerMetrics],
    ) -> Self {
        let mut this = Self { client, points: Vec::new() };
        let opened =
            |brokers: &[BrokerMetrics]| brokers.iter().map(|it| it.connections).sum::<u64>();
        this.add("connection.creation.rate", Value::Gauge(per_second(opened(recent), elapsed)));
        this.add("connection.creation.total", Value::Sum(opened(totals) as f64));
        for broker in recent {
            let first = this.points.len();
            this.latency("node.request.latency", &broker.request_latency);
            this.points[first..].iter_mut().for_each(|point| point.node = broker.id);
        }
        this
    }

    fn add(&mut self, name: &str, value: Value) {
        let name = format!("org.apache.kafka.{}.{name}", self.client);
        self.points.push(Point { name, node: None, value });
    }

    /// Nothing if there was nothing to measure.
    fn latency(&mut self, name: &str, times: &Histogram) {
        self.times(name, times.mean().zip(times.percentile(100.0)));
    }

    fn times(&mut self, name: &str, mean_and_longest: Option<(Duration, Duration)>) {
        if let Some((mean, longest)) = mean_and_longest {
            self.add(&format!("{name}.avg"), Value::Gauge(in_millis(mean)));
            self.add(&format!("{name}.max"), Value::Gauge(in_millis(longest)));
        }
    }
}

fn in_millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

impl Standard for ProducerMetrics {
    fn period_since(&self, earlier: &Self) -> (Self, Duration) {
        (self.since(earlier), self.elapsed - earlier.elapsed)
    }

    fn points(&self, totals: &Self) -> Vec<Point> {
        let mut points = Points::new("producer", (&self.brokers, self.elapsed), &totals.brokers);
        points.latency("request.latency", &self.request_latency);
        points.latency("record.queue.time", &self.queue_time);
        // A response without a pause counts as one of zero.
        let pauses = self.brokers.iter().map(|it| &it.throttle_time);
        let total: Duration = pauses.clone().map(Histogram::total).sum();
        let longest = pauses.filter_map(|it| it.percentile(100.0)).max().unwrap_or_default();
        let mean = (self.requests > 0).then(|| total.div_f64(self.requests as f64));
        points.times("produce.throttle.time", mean.map(|mean| (mean, longest)));
        points.points
    }
}

impl Standard for ConsumerMetrics {
    fn period_since(&self, earlier: &Self) -> (Self, Duration) {
        (self.since(earlier), self.elapsed - earlier.elapsed)
    }

    fn points(&self, totals: &Self) -> Vec<Point> {
        let mut points = Points::new("consumer", (&self.brokers, self.elapsed), &totals.brokers);
        let busy = self.handling.div_duration_f64(self.elapsed).min(1.0);
        points.add("poll.idle.ratio.avg", Value::Gauge(1.0 - busy));
        points.latency("fetch.manager.fetch.latency", &self.fetch_latency);
        points
            .add("coordinator.assigned.partitions", Value::Gauge(self.assigned_partitions as f64));
        points.latency("coordinator.commit.latency", &self.commit_latency);
        points.latency("coordinator.rebalance.latency", &self.rebalance_latency);
        let rebalancing = in_millis(totals.rebalance_latency.total());
        points.add("coordinator.rebalance.latency.total", Value::Sum(rebalancing));
        points.points
    }
}

impl Standard for ShareConsumerMetrics {
    fn period_since(&self, earlier: &Self) -> (Self, Duration) {
        (self.since(earlier), self.elapsed - earlier.elapsed)
    }

    fn points(&self, totals: &Self) -> Vec<Point> {
        let mut points = Points::new("consumer", (&self.brokers, self.elapsed), &totals.brokers);
        points.latency("share.fetch.manager.fetch.latency", &self.fetch_latency);
        points.points
    }
}
