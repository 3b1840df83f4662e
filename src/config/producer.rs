//! The settings of a producer.

use std::time::Duration;

use super::table::MAX;
use super::{Acks, CommonSettings, ConnectionSettings, KeyHash};
use crate::batch::missing_feature;
use crate::error::{Error, ErrorKind, Result};
use crate::types::Compression;

/// Azure Event Hubs hangs up on a request of over 1,046,528 bytes. This leaves room for the headers.
pub(crate) const USUAL_REQUEST: usize = 1_000_000;

macro_rules! producer_settings {
    ($then:ident) => {
        $then! {
            ProducerSettings as producer;

            /// How many replicas must have a record before it counts as written. Anything but `all`
            /// turns idempotence off, or is an error if you set `enable.idempotence=true`.
            acks: Acks = "all", ["acks", "request.required.acks"];
            /// Whether brokers discard the duplicates that retries would write. Unless you set it,
            /// it is off with `acks=0`, `acks=1` or `retries=0`.
            idempotence: bool = "true", ["enable.idempotence"];
            /// Whether the first failed record of a partition fails all later ones, so that nothing
            /// is written after a gap. Writing to that partition again takes a new producer. Needs
            /// idempotence.
            gapless: bool = "false", ["enable.gapless.guarantee"];
            /// The size at which a partition's batch is full, before compression. Memory is
            /// allocated as a batch grows, so a high limit costs nothing at low rates. Unless you
            /// set it, it rises to at most 1 MB while network latency limits throughput. With
            /// `acks=0` the default is 16 KiB, because a batch that is too large for its topic
            /// would be lost unnoticed.
            batch_size: usize = "262144", ["batch.size"], 0..=MAX;
            /// How long a batch that is not full waits for more records. At zero, an idle
            /// connection sends at once, and batches grow while a request is in flight.
            linger: Duration = "0", ["linger.ms", "queue.buffering.max.ms"], 0..=MAX;
            /// The memory for records that are not yet acknowledged. When it is full, sends wait in
            /// order for up to `max.block.ms`.
            buffer_memory: usize = "33554432", ["buffer.memory"], 1024..=i64::MAX / 2;
            /// How long a send may wait for room in the buffer and for its topic's metadata.
            max_block: Duration = "60000", ["max.block.ms"], 0..=MAX;
            /// The most bytes of batches in one request, and so the size limit for one record.
            /// Unless you set it, requests are filled to 1,000,000 bytes, and grow beyond that
            /// while network latency limits throughput. On Azure Event Hubs the default is a fixed
            /// 1,000,000.
            max_request_size: usize = "1048576", ["max.request.size", "message.max.bytes"], 100..=1 << 30;
            /// How many Produce requests may be in flight to one broker. An idempotent producer has
            /// at most five batches of a partition in flight. Without idempotence, a partition has
            /// only one, to keep order, unless you set this.
            max_in_flight: usize = "5", ["max.in.flight.requests.per.connection", "max.in.flight"], 1..=MAX;
            /// How many times a failed batch is retried. 0 turns idempotence off, or is an error if
            /// you set `enable.idempotence=true`. With `acks=0`, a batch that may have arrived is
            /// never retried.
            retries: u32 = "2147483647", ["retries", "message.send.max.retries"], 0..=MAX;
            /// The timeout from a batch's first record until the batch succeeds or fails, including
            /// all retries. Unless you set it, a `linger.ms` of 60000 or more raises it to at least
            /// `linger.ms` plus `request.timeout.ms`.
            delivery_timeout: Duration = "120000", ["delivery.timeout.ms", "message.timeout.ms"], 1..=MAX;
            /// The codec for batches.
            compression: Compression = "none", ["compression.type", "compression.codec"];
            /// The level for whichever codec is chosen, or -1 for the codec's default. If you also
            /// set the codec's own level, such as `compression.zstd.level`, that one wins.
            compression_level: i32 = "-1", ["compression.level"], -1..=22;
            /// The level for gzip, or -1 for its default of 6.
            gzip_level: i32 = "-1", ["compression.gzip.level"], -1..=9;
            /// The level for lz4. It is accepted but has no effect: lz4 always runs in its fast
            /// mode.
            lz4_level: i32 = "9", ["compression.lz4.level"], 1..=17;
            /// The level for zstd. Negative levels are faster.
            zstd_level: i32 = "3", ["compression.zstd.level"], -131_072..=22;
            /// How keys map to partitions, by librdkafka's names. `murmur2_random` matches Java.
            /// The values without `random` send all records without a key to one partition.
            key_hash: KeyHash = "murmur2_random", ["partitioner"];
            /// The id of a transactional producer. A new producer fences earlier ones with the same
            /// id, so instances that run at the same time each need their own.
            transactional_id: String = "", ["transactional.id"];
            /// The timeout from a transaction's first record to its commit. The producer aborts
            /// slightly before the broker would: a tenth of the timeout earlier, but at most a
            /// second.
            transaction_timeout: Duration = "60000", ["transaction.timeout.ms"], 100..=MAX;
            /// A topic's metadata is no longer refreshed once nothing has been sent to the topic
            /// for this long.
            metadata_max_idle: Duration = "300000", ["metadata.max.idle.ms"], 1000..=MAX;
        }
    };
}

pub(crate) use producer_settings;

producer_settings!(section);

impl ProducerSettings {
    /// The setting that idempotence cannot work with, if there is one.
    pub(crate) fn obstacle_to_idempotence(&self) -> Option<&'static str> {
        match (*self.acks, *self.retries) {
            (Acks::None, _) => Some("acks=0"),
            (Acks::Leader, _) => Some("acks=1"),
            (_, 0) => Some("retries=0"),
            _ => None,
        }
    }

    /// The level for the chosen codec, unless its default applies.
    pub(crate) fn level(&self) -> Option<i32> {
        let own = match *self.compression {
            Compression::Gzip => self.gzip_level.given().filter(|level| **level != -1),
            Compression::Lz4 => self.lz4_level.given(),
            Compression::Zstd => self.zstd_level.given(),
            Compression::None | Compression::Snappy => None,
        };
        let level = *own.or(Some(&*self.compression_level).filter(|level| **level != -1))?;
        Some(if *self.compression == Compression::Gzip { level.min(9) } else { level })
    }

    /// Fits what the user has not set to the rest.
    pub(crate) fn settle(&mut self, common: &CommonSettings, connection: &ConnectionSettings) {
        let needed = *self.linger + *common.request_timeout;
        if *self.linger >= *self.delivery_timeout / 2 && needed > *self.delivery_timeout {
            self.delivery_timeout.imply(Some(needed));
        }
        // No answer tells a broker's limit. Event Hubs has this in its names in each of Azure's clouds.
        if connection.bootstrap_servers.iter().any(|it| it.host().contains(".servicebus.")) {
            self.max_request_size.imply(Some(USUAL_REQUEST));
        }
    }

    /// Fails if two settings contradict each other.
    pub(crate) fn check_together(&self) -> Result<()> {
        if let Some(feature) = missing_feature(*self.compression) {
            let message =
                format!("compression.type={feature} needs klamm's cargo feature `{feature}`");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let obstacle = self.obstacle_to_idempotence();
        let problem = match obstacle {
            Some(obstacle) if self.idempotence.given() == Some(&true) => {
                format!(
                    "enable.idempotence=true needs acks=all and retries above 0, not {obstacle}"
                )
            }
            _ if *self.gapless && (obstacle.is_some() || !*self.idempotence) => {
                "enable.gapless.guarantee=true needs idempotence, and so acks=all".into()
            }
            _ if self.transactional_id.non_empty().is_some()
                && (obstacle.is_some() || !*self.idempotence) =>
            {
                "transactional.id needs idempotence, and so acks=all and retries above 0".into()
            }
            _ if self.delivery_timeout.given().is_some_and(|it| *it <= *self.linger) => {
                "delivery.timeout.ms must be more than linger.ms".into()
            }
            _ => return Ok(()),
        };
        Err(Error::config(problem))
    }
}
