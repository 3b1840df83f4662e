//! Reading how a transaction ended from the marker that follows one of its records.
//!
//! A coordinator remembers only a producer's latest transaction, and refuses any other in the same
//! words, whether it was committed or aborted. The log keeps the answer.

use bytes::Bytes;

use super::errors::{another_cluster, too_old};
use super::token::Identity;
use crate::batch::{Attributes, BatchHeader, first_batch_size};
use crate::cluster::Cluster;
use crate::cluster::rpc::{Direct, Endpoint};
use crate::config::CommonSettings;
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::types::TopicPartition;
use crate::wire::messages::{FetchPartition, FetchRequest, FetchTopic};

/// The most that is held at a time, unless one batch is larger.
const FETCH_SIZE: i32 = 1 << 20;
/// Later versions of Fetch name topics by id.
const LAST_WITH_TOPIC_NAMES: i16 = 12;

/// Whether the transaction with a record at `offset` was committed. The error is retriable if its
/// marker has not been written yet.
pub(super) async fn read(
    cluster: &Cluster,
    settings: &CommonSettings,
    identity: &Identity,
    (partition, offset): &(TopicPartition, i64),
) -> Result<bool> {
    let (leader, destination) = cluster
        .look_up(partition.topic(), |snapshot| {
            let leader = snapshot.leader(partition)?;
            Ok((leader, snapshot.destination(leader.node)?))
        })
        .await?;
    if destination.cluster_id.as_deref().unwrap_or_default() != identity.cluster_id {
        return Err(another_cluster());
    }
    let link = cluster.shared_link(settings);
    let mut broker = Direct(link.connect(&destination).await?, *settings.request_timeout);
    let mut search = Search::new(identity, *offset);
    loop {
        let from = search.next_offset;
        let batches = fetch(&mut broker, partition, leader.epoch, from).await?;
        if let Some(is_committed) = search.read(&batches)? {
            return Ok(is_committed);
        }
        if search.next_offset == from {
            return Err(search.explain_end());
        }
    }
}

/// Reads uncommitted, since another producer's open transaction would hide the marker.
async fn fetch(
    leader: &mut Direct,
    partition: &TopicPartition,
    current_leader_epoch: i32,
    fetch_offset: i64,
) -> Result<Bytes> {
    let partitions = vec![FetchPartition {
        partition: partition.partition(),
        current_leader_epoch,
        fetch_offset,
        partition_max_bytes: FETCH_SIZE,
        ..Default::default()
    }];
    let topic = FetchTopic { topic: partition.topic().into(), partitions, ..Default::default() };
    let request = FetchRequest { topics: vec![topic], ..Default::default() };
    let response = leader.request(&request, LAST_WITH_TOPIC_NAMES).await.map_err(|it| it.error)?;
    leader.check(response.error_code)?;
    let mut answers = response.responses.into_iter().flat_map(|topic| topic.partitions);
    let answer = answers.next().ok_or_else(Error::left_out)?;
    if answer.error_code == ErrorCode::OFFSET_OUT_OF_RANGE {
        return Err(record_is_gone());
    }
    leader.check(answer.error_code)?;
    Ok(answer.records.unwrap_or_default().into_bytes())
}

fn record_is_gone() -> Error {
    too_old("its record is no longer in the log")
}

/// Follows a log from a transaction's record to its producer's next marker.
struct Search<'a> {
    identity: &'a Identity,
    record_offset: i64,
    next_offset: i64,
    has_seen_record: bool,
}

impl<'a> Search<'a> {
    fn new(identity: &'a Identity, record_offset: i64) -> Self {
        Self { identity, record_offset, next_offset: record_offset, has_seen_record: false }
    }

    /// Whether it was committed, if these batches tell.
    fn read(&mut self, mut batches: &[u8]) -> Result<Option<bool>> {
        let producer = self.identity.producer;
        while let Some(size) = first_batch_size(batches) {
            let batch;
            (batch, batches) = batches.split_at(size);
            let header = BatchHeader::parse(batch).map_err(|_| damaged())?;
            if header.last_offset() < self.next_offset {
                continue;
            }
            self.next_offset = header.last_offset().saturating_add(1);
            if header.sequence.producer_id != producer.producer_id {
                continue;
            }
            if header.attributes.has(Attributes::CONTROL) {
                return self.judge(&header, batch).map(Some);
            }
            self.has_seen_record |= header.base_offset <= self.record_offset
                && header.sequence.producer_epoch == producer.producer_epoch;
        }
        Ok(None)
    }

    /// Compaction removes a marker some time after the last of its records. The next marker is then
    /// a later transaction's, and has a higher epoch.
    fn judge(&self, marker: &BatchHeader, batch: &[u8]) -> Result<bool> {
        let (header, record) = batch.split_at(BatchHeader::SIZE);
        if marker.encode(std::iter::once(record)) != header {
            return Err(damaged());
        }
        let epoch = self.identity.producer.producer_epoch;
        let last_epoch = epoch.saturating_add(self.identity.is_v2.into());
        let is_own = (epoch..=last_epoch).contains(&marker.sequence.producer_epoch);
        // Five varints come before the key, which is a version and then a type.
        match record.splitn(6, |byte| byte & 0x80 == 0).nth(5) {
            Some([_, _, 0, 1, ..]) if is_own => Ok(true),
            // A coordinator that aborts of its own accord raises the epoch first.
            Some([_, _, 0, 0, ..]) if is_own || self.has_seen_record => Ok(false),
            _ => Err(record_is_gone()),
        }
    }

    /// Why the log has ended without a marker. No record is compacted before it has one.
    fn explain_end(&self) -> Error {
        if self.next_offset > self.record_offset && !self.has_seen_record {
            return record_is_gone();
        }
        Error::new(ErrorKind::Broker, "its marker has not been written yet").retriable()
    }
}

fn damaged() -> Error {
    Error::new(ErrorKind::Corrupt, "a batch is damaged")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::batch::Sequence;

    const COMMIT: Option<u8> = Some(1);
    const ABORT: Option<u8> = Some(0);
    const RECORD: (i64, i64, i16, Option<u8>) = (10, 7, 3, None);

    /// Each batch is an offset, a producer id, an epoch, and a marker's type.
    fn log(batches: &[(i64, i64, i16, Option<u8>)]) -> Vec<u8> {
        let encode = |&(base_offset, id, epoch, marker): &(i64, i64, i16, Option<u8>)| {
            // Its timestamp takes two bytes.
            let record =
                [34, 0, 0x81, 1, 0, 8, 0, 0, 0, marker.unwrap_or(1), 12, 0, 0, 0, 0, 0, 0, 0];
            let header = BatchHeader {
                base_offset,
                attributes: Attributes(marker.map_or(0, |_| Attributes::CONTROL)),
                sequence: Sequence::first(id, epoch).unwrap(),
                count: 1,
                ..BatchHeader::parse(&[0; BatchHeader::SIZE]).unwrap()
            };
            [&header.encode(std::iter::once(&record[..]))[..], &record].concat()
        };
        batches.iter().flat_map(encode).collect()
    }

    fn search(is_v2: bool, log: &[u8]) -> Result<bool, ErrorKind> {
        let (cluster_id, producer) = (String::new(), Sequence::first(7, 3).unwrap());
        let identity = Identity { cluster_id, producer, is_v2, shares_epoch: false, record: None };
        let mut search = Search::new(&identity, 10);
        let found = search.read(log).and_then(|it| it.ok_or_else(|| search.explain_end()));
        found.map_err(|error| error.kind())
    }

    #[test]
    fn only_the_transactions_own_marker_counts() {
        let (too_old, not_yet) = (Err(ErrorKind::Expired), Err(ErrorKind::Broker));
        for (is_v2, batches, expected) in [
            (true, &[RECORD, (11, 8, 4, ABORT), (12, 7, 4, COMMIT)][..], Ok(true)),
            (false, &[(9, 7, 3, COMMIT), RECORD, (11, 7, 3, ABORT)], Ok(false)),
            (false, &[RECORD, (11, 7, 4, ABORT), (13, 7, 5, COMMIT)], Ok(false)),
            (true, &[RECORD, (11, 8, 4, COMMIT)], not_yet),
            (true, &[], not_yet),
            // The record has been compacted away, and from the third on its marker too.
            (true, &[(12, 7, 4, ABORT)], Ok(false)),
            (false, &[(12, 7, 3, COMMIT)], Ok(true)),
            (true, &[(13, 7, 4, None), (14, 7, 5, COMMIT)], too_old),
            (false, &[(13, 7, 4, None), (14, 7, 4, COMMIT)], too_old),
            (false, &[(13, 7, 4, None), (14, 7, 4, ABORT)], too_old),
            (true, &[(13, 8, 0, None)], too_old),
        ] {
            assert_eq!(search(is_v2, &log(batches)), expected, "{is_v2} {batches:?}");
        }
    }

    #[test]
    fn a_damaged_marker_tells_nothing() {
        let mut log = log(&[(11, 7, 4, ABORT)]);
        log[BatchHeader::SIZE + 9] = 1;
        assert_eq!(search(true, &log), Err(ErrorKind::Corrupt));
    }
}
