//! Clients that are broken on purpose. If the checker passed them, passing would mean nothing.

use bytes::{Buf, Bytes};
use kafka_protocol::messages::{ProduceRequest, RequestHeader};
use kafka_protocol::protocol::Decodable;
use klamm::ClientBuilder;
use klamm::testing::ApiKey;

use super::scenario::simulate_with;
use crate::checker::{Anomaly, check};
use crate::history::Role;
use crate::workload::Plan;

#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(clippy::enum_variant_names, reason = "each is something that a client leaves out")]
pub(super) enum Flaw {
    NoDeduplication,
    NoAbortFilter,
    /// After a batch has failed, sequences start again under the same epoch.
    NoEpochBump,
    NoWatchdog,
}

impl Flaw {
    pub(super) fn expose(self, plan: &mut Plan) {
        let writer = if self == Self::NoAbortFilter { Role::Transactor } else { Role::Writer };
        (plan.slots, plan.groups, plan.is_graceful) =
            (vec![writer, Role::Reader], Vec::new(), false);
        plan.habits.has_endless_patience = self == Self::NoWatchdog;
    }

    pub(super) fn configure(self, builder: ClientBuilder) -> ClientBuilder {
        match self {
            Self::NoDeduplication => builder.set("enable.idempotence", false),
            Self::NoAbortFilter => builder.set("isolation.level", "read_uncommitted"),
            Self::NoEpochBump | Self::NoWatchdog => builder,
        }
    }

    pub(super) fn tamper(self, api: ApiKey, frame: &mut [u8]) {
        const CHECKSUM: std::ops::Range<usize> = 17..21;
        const EPOCH: std::ops::Range<usize> = 51..53;
        if self != Self::NoEpochBump || api != ApiKey::Produce {
            return;
        }
        let copy = Bytes::copy_from_slice(frame);
        let mut rest = copy.clone();
        rest.advance(4);
        let version = RequestHeader::decode(&mut rest, 2).unwrap().request_api_version;
        let topics = ProduceRequest::decode(&mut rest, version).unwrap().topic_data;
        for records in topics.into_iter().flat_map(|it| it.partition_data).flat_map(|it| it.records)
        {
            let batch =
                &mut frame[records.as_ptr().addr() - copy.as_ptr().addr()..][..records.len()];
            batch[EPOCH].fill(0);
            let checksum = crc32c::crc32c(&batch[CHECKSUM.end..]);
            batch[CHECKSUM].copy_from_slice(&checksum.to_be_bytes());
        }
    }
}

#[test]
fn the_checker_catches_each_broken_client() {
    let cases = [
        (Flaw::NoDeduplication, Anomaly::Duplicate),
        (Flaw::NoAbortFilter, Anomaly::AbortedRead),
        (Flaw::NoEpochBump, Anomaly::InconsistentOffsets),
        (Flaw::NoWatchdog, Anomaly::SilentStall),
    ];
    for (flaw, anomaly) in cases {
        let mut found =
            (0..100).flat_map(|seed| check(&simulate_with(seed, Some(flaw))).anomalies());
        assert!(found.any(|it| it == anomaly), "{flaw:?} never shows as {anomaly:?}");
    }
}
