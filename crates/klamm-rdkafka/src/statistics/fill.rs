//! From klamm's metrics to librdkafka's figures.

use std::time::Duration;

use klamm::metrics::{
    BrokerMetrics, BrokerState, ConsumerMetrics, Histogram, MembershipState, PartitionState,
    ProducerMetrics,
};

use super::{Broker, ConsumerGroup, Partition, Statistics, Topic, Unknown, Window};
use crate::util::current_time_millis;

/// librdkafka's number for no offset.
const INVALID: i64 = -1001;

impl Statistics {
    pub(crate) fn unknown() -> Self {
        Unknown::unknown()
    }

    pub(crate) fn partition(&mut self, name: &klamm::TopicPartition) -> &mut Partition {
        let topic = self
            .topics
            .entry(name.topic().into())
            .or_insert_with(|| Topic { topic: name.topic().into(), ..Topic::unknown() });
        let partition = name.partition();
        topic
            .partitions
            .entry(partition)
            .or_insert_with(|| Partition { partition, ..Partition::unknown() })
    }

    pub(crate) fn add_producer(&mut self, metrics: &ProducerMetrics, in_flight: usize) {
        (self.msg_cnt, self.msg_size) = (in_flight as u64, metrics.buffered_bytes as u64);
        (self.txmsgs, self.txmsg_bytes) = (metrics.records as i64, metrics.bytes as i64);
        for (name, load) in &metrics.partitions {
            let (partition, leader) = (self.partition(name), load.leader.unwrap_or(-1));
            (partition.broker, partition.leader) = (leader, leader);
            (partition.txmsgs, partition.txbytes) = (load.records, load.bytes);
        }
    }

    pub(crate) fn add_consumer(&mut self, metrics: &ConsumerMetrics) {
        (self.rxmsgs, self.rxmsg_bytes) = (metrics.records as i64, metrics.bytes as i64);
        let is_member = metrics.membership == MembershipState::Member;
        self.cgrp = (metrics.membership != MembershipState::None).then(|| ConsumerGroup {
            state: if is_member { "up" } else { "wait-coord" }.into(),
            join_state: if is_member { "steady" } else { "wait-join" }.into(),
            rebalance_cnt: metrics.rebalances as i64,
            assignment_size: metrics.assigned_partitions as i32,
            ..ConsumerGroup::unknown()
        });
        for (name, progress) in &metrics.partitions {
            let partition = self.partition(name);
            partition.desired = true;
            partition.fetch_state = match progress.state {
                PartitionState::Seeking => "offset-wait",
                PartitionState::Stopped | PartitionState::Revoking => "stopped",
                _ => "active",
            }
            .into();
            partition.next_offset = progress.position.unwrap_or(INVALID);
            partition.committed_offset = progress.committed.unwrap_or(INVALID);
            partition.hi_offset = progress.high_watermark.unwrap_or(INVALID);
            partition.ls_offset = progress.last_stable_offset.unwrap_or(INVALID);
        }
    }

    pub(crate) fn finish(&mut self, brokers: &[BrokerMetrics], age: Duration) {
        (self.ts, self.age, self.time) = (micros(age), micros(age), current_time_millis() / 1000);
        let total =
            |figure: fn(&BrokerMetrics) -> u64| brokers.iter().map(figure).sum::<u64>() as i64;
        (self.tx, self.tx_bytes) = (total(|it| it.requests), total(|it| it.bytes_sent));
        (self.rx, self.rx_bytes) = (self.tx, total(|it| it.bytes_received));
        self.brokers = brokers.iter().map(broker).map(|it| (it.name.clone(), it)).collect();
    }
}

impl Partition {
    /// Takes the application's own offsets, which trail klamm's.
    pub(crate) fn add_offsets(
        &mut self,
        position: Option<i64>,
        stored: Option<i64>,
        is_read_committed: bool,
    ) {
        (self.app_offset, self.stored_offset) =
            (position.unwrap_or(INVALID), stored.unwrap_or(INVALID));
        let end = if is_read_committed { self.ls_offset } else { self.hi_offset };
        let lag = |offset: i64| if (0..=end).contains(&offset) { end - offset } else { -1 };
        (self.consumer_lag, self.consumer_lag_stored) =
            (lag(self.committed_offset), lag(self.stored_offset));
    }
}

fn broker(metrics: &BrokerMetrics) -> Broker {
    let (suffix, source) =
        metrics.id.map_or(("bootstrap".into(), "configured"), |id| (id.to_string(), "learned"));
    let state = match metrics.state {
        BrokerState::Connected => "UP",
        BrokerState::Connecting => "CONNECT",
        BrokerState::Down => "DOWN",
        _ => "INIT",
    };
    Broker {
        name: format!("{}/{suffix}", metrics.address),
        nodeid: metrics.id.unwrap_or(-1),
        nodename: metrics.address.to_string(),
        source: source.into(),
        state: state.into(),
        tx: metrics.requests,
        txbytes: metrics.bytes_sent,
        txerrs: metrics.errors,
        rx: metrics.requests,
        rxbytes: metrics.bytes_received,
        connects: Some(metrics.connections as i64),
        rtt: Some(window(&metrics.request_latency, micros)),
        // The one window that librdkafka has in milliseconds.
        throttle: Some(window(&metrics.throttle_time, |it| it.as_millis() as i64)),
        ..Broker::unknown()
    }
}

fn window(times: &Histogram, unit: fn(Duration) -> i64) -> Window {
    let [min, p50, p75, p90, p95, p99, p99_99, max] =
        [0.0, 50.0, 75.0, 90.0, 95.0, 99.0, 99.99, 100.0]
            .map(|rank| times.percentile(rank).map_or(0, unit));
    let (cnt, avg) = (times.count() as i64, times.mean().map_or(0, unit));
    Window {
        min,
        max,
        avg,
        sum: avg * cnt,
        cnt,
        p50,
        p75,
        p90,
        p95,
        p99,
        p99_99,
        ..Window::unknown()
    }
}

fn micros(time: Duration) -> i64 {
    time.as_micros() as i64
}
