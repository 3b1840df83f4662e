//! The settings of a share consumer. A name that a consumer has too sets both on a client.

use std::time::Duration;

use super::table::MAX;

macro_rules! share_settings {
    ($then:ident) => {
        $then! {
            ShareSettings as share;

            /// The share group. No group of another type may have the same id.
            group_id: String = "", ["group.id"];
            /// For how long klamm automatically renews the acquisition lock of a record that you
            /// hold. The lock then expires, so that a stuck worker does not keep the record for
            /// ever.
            max_lock_renewal: Duration = "300000", ["share.lock.renewal.max.ms"], 0..=MAX;
            /// The most records that are acquired from a broker at once. A consumer acquires only
            /// about as many as it processes in a second. Unless you set it, the broker may round
            /// it up to whole batches.
            max_poll_records: usize = "500", ["max.poll.records"], 1..=MAX;
            /// How long a broker waits for records before it responds to a fetch. Closing the
            /// consumer waits for that response. While the consumer holds records from that broker,
            /// the wait is at most 100 ms.
            fetch_max_wait: Duration = "500", ["fetch.max.wait.ms", "fetch.wait.max.ms"], 0..=MAX;
            /// The most bytes in one fetch. A single batch that is larger still comes through.
            fetch_max_bytes: usize = "8388608", ["fetch.max.bytes"], 1..=MAX;
            /// The largest size that one batch may decompress to.
            max_decompressed_batch_bytes: usize = "268435456", ["max.decompressed.batch.bytes"], 1024..=1 << 30;
            /// Whether the checksum of each batch is verified.
            check_crcs: bool = "true", ["check.crcs"];
        }
    };
}

pub(crate) use share_settings;

share_settings!(section);
