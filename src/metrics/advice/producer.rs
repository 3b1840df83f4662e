//! The rules for a producer.

use std::collections::BTreeMap;

use super::{Finding, FindingKind, SHORTEST_PERIOD, stuck, throttling};
use crate::metrics::figure::ratio;
use crate::metrics::{PartitionLoad, ProducerMetrics};
use crate::types::{TopicPartition, by_topic};
use crate::util::KIB;

const ENOUGH_BATCHES: u64 = 20;

impl ProducerMetrics {
    /// What limited the producer in this period, the most pressing first. It is empty for a healthy
    /// one, and for a period of under a second.
    pub fn advice(&self) -> Vec<Finding> {
        if self.elapsed < SHORTEST_PERIOD {
            return Vec::new();
        }
        let findings = [
            stuck(&self.health, |_| false),
            throttling(self.throttled, self.elapsed, "producer_byte_rate"),
            self.full_buffer(),
            self.hot_partition(),
            self.uneven_leaders(),
            self.idle_linger(),
            self.poor_compression(),
        ];
        findings.into_iter().flatten().collect()
    }

    fn full_buffer(&self) -> Option<Finding> {
        let share = self.blocked.div_duration_f64(self.elapsed);
        let seen = if share >= 0.1 {
            format!("Sends waited for memory {:.0}% of the time", share * 100.0)
        } else if self.blocked.is_zero() && self.blocked_sends > self.records / 100 {
            format!("{} sends were refused for want of memory", self.blocked_sends)
        } else {
            return None;
        };
        let remedy = match self.compression_ratio() {
            _ if self.records == 0 => "nothing was acknowledged, so look at the brokers first",
            Some(_) => "if it goes on, the brokers or the link are the limit",
            None => "if it goes on, the brokers or the link are the limit, so try compression.type",
        };
        FindingKind::BufferFull.with(format!(
            "{seen}: records come faster than they are acknowledged. For bursts, raise \
             buffer.memory from {}; {remedy}.",
            self.buffer_limit_bytes
        ))
    }

    fn idle_linger(&self) -> Option<Finding> {
        let batches = self.batches.total();
        let records = ratio(self.records, self.requests)?;
        // Where a request gathers a few, the linger pays even though no batch fills.
        let is_idle = self.batches.lingered >= batches * 9 / 10 && (0.5..2.0).contains(&records);
        if batches < ENOUGH_BATCHES || !is_idle {
            return None;
        }
        FindingKind::IdleLinger.with(format!(
            "Batches wait {:?} for more records, and leave {:.1}% full, with {records:.1} in a \
             request. Set linger.ms=0: batches still grow under load.",
            self.setup.linger,
            self.batch_fill()? * 100.0
        ))
    }

    fn poor_compression(&self) -> Option<Finding> {
        let (ratio, size) = (self.compression_ratio()?, self.mean_batch_bytes()?);
        if self.batches.total() < ENOUGH_BATCHES || ratio >= 1.0 / 0.9 {
            return None;
        }
        let remedy = if size < KIB as f64 && self.idle_linger().is_some() {
            "Records this small and rare give it nothing to work on: set"
        } else if size < KIB as f64 {
            "Batches that small give it nothing to work on: raise linger.ms, or set"
        } else {
            "The records are compressed, encrypted or random already: set"
        };
        FindingKind::PoorCompression.with(format!(
            "{} leaves {:.0}% of batches that average {size:.0} bytes. {remedy} \
             compression.type=none to save the CPU.",
            format!("{:?}", self.setup.compression).to_lowercase(),
            100.0 / ratio
        ))
    }

    /// The most that an even spread can give one partition beyond its share. Keyless records stay
    /// with a partition for 16 KiB, or for a batch.
    fn turn(&self) -> f64 {
        4.0 * self.mean_batch_bytes().unwrap_or(0.0).max((16 * KIB) as f64)
    }

    fn hot_partition(&self) -> Option<Finding> {
        let topics = by_topic(self.partitions.iter().map(|entry| (entry.0, entry)));
        topics.into_iter().find_map(|(_, loads)| self.hottest_of(&loads))
    }

    fn hottest_of(&self, topic: &[(&TopicPartition, &PartitionLoad)]) -> Option<Finding> {
        let (name, hottest) = topic.iter().max_by_key(|(_, load)| load.bytes)?;
        let total: u64 = topic.iter().map(|(_, load)| load.bytes).sum();
        let others = ratio(total - hottest.bytes, topic.len() as u64 - 1)?;
        if hottest.records < 100 || (hottest.bytes as f64) < others * 3.0 + self.turn() {
            return None;
        }
        FindingKind::HotPartition.with(format!(
            "{name} gets {:.0}% of its topic's bytes, as one of {} partitions, and only one member \
             of a group can read it. Choose keys that spread better, or change the partitioner.",
            ratio(hottest.bytes, total)? * 100.0,
            topic.len()
        ))
    }

    fn uneven_leaders(&self) -> Option<Finding> {
        let brokers = self.setup.brokers as u64;
        let mut led = BTreeMap::<i32, (u64, u64)>::new();
        for load in self.partitions.values().filter(|load| load.bytes > 0) {
            let (bytes, partitions) = led.entry(load.leader?).or_default();
            (*bytes, *partitions) = (*bytes + load.bytes, *partitions + 1);
        }
        let (broker, (bytes, partitions)) = led.iter().max_by_key(|(_, load)| **load)?;
        let (all_bytes, all_partitions) =
            led.values().fold((0, 0), |sum, load| (sum.0 + load.0, sum.1 + load.1));
        let others = ratio(all_bytes - bytes, brokers.checked_sub(1)?)?;
        let could_lead_fewer = *partitions > all_partitions.div_ceil(brokers);
        if !could_lead_fewer || (*bytes as f64) < others * 2.0 + self.turn() * *partitions as f64 {
            return None;
        }
        FindingKind::UnevenLeaders.with(format!(
            "Broker {broker}, one of {brokers}, leads {partitions} of the {all_partitions} \
             partitions in use and gets {:.0}% of the bytes. Run a preferred leader election, or \
             turn on the brokers' auto.leader.rebalance.enable, or reassign the partitions.",
            ratio(*bytes, all_bytes)? * 100.0
        ))
    }
}
