//! Reading how a transaction ended from the partition of one of its records.
//!
//! A coordinator remembers only a producer's latest transaction, and refuses any other in the same
//! words, whether it was committed or aborted. The log keeps the answer.
//!
//! The marker can be gigabytes behind the record, so the leader is first asked as `read_committed`
//! consumers ask it. Only if that does not give the record, because compaction has removed it or
//! another producer's open transaction hides it, is the marker searched for.

use bytes::Bytes;

use super::errors::{another_cluster, too_old};
use super::token::Identity;
use crate::batch::{Attributes, BatchHeader, first_batch_size};
use crate::cluster::Cluster;
use crate::cluster::rpc::{Direct, Endpoint};
use crate::config::CommonSettings;
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::types::TopicPartition;
use crate::wire::messages::{AbortedTransaction, FetchPartition, FetchRequest, FetchTopic};

/// The most that is held at a time, unless one batch is larger.
const FETCH_SIZE: i32 = 1 << 20;
/// Later versions of Fetch name topics by id.
const LAST_WITH_TOPIC_NAMES: i16 = 12;
const READ_UNCOMMITTED: i8 = 0;
const READ_COMMITTED: i8 = 1;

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
    let broker = Direct(link.connect(&destination).await?, *settings.request_timeout);
    let mut log = Log { leader: broker, leader_epoch: leader.epoch, partition };
    let mut search = Search::new(identity, *offset);
    let (batches, aborted) = log.fetch(*offset, READ_COMMITTED).await?;
    if search.begins_with_record(&batches) {
        let id = identity.producer.producer_id;
        return Ok(!aborted.iter().any(|it| it.producer_id == id && it.first_offset <= *offset));
    }
    loop {
        let from = search.next_offset;
        let (batches, _) = log.fetch(from, READ_UNCOMMITTED).await?;
        if let Some(is_committed) = search.read(&batches)? {
            return Ok(is_committed);
        }
        if search.next_offset == from {
            if from == *offset {
                // A new leader may hold the record back for a while. If the log ends here instead, as
                // a recreated topic's may, the next offset is out of range.
                log.fetch(from.saturating_add(1), READ_UNCOMMITTED).await?;
            }
            return Err(search.explain_end());
        }
    }
}

struct Log<'a> {
    leader: Direct,
    leader_epoch: i32,
    partition: &'a TopicPartition,
}

impl Log<'_> {
    async fn fetch(
        &mut self,
        fetch_offset: i64,
        isolation_level: i8,
    ) -> Result<(Bytes, Vec<AbortedTransaction>)> {
        let partitions = vec![FetchPartition {
            partition: self.partition.partition(),
            current_leader_epoch: self.leader_epoch,
            fetch_offset,
            partition_max_bytes: FETCH_SIZE,
            ..Default::default()
        }];
        let topic = self.partition.topic().into();
        let topics = vec![FetchTopic { topic, partitions, ..Default::default() }];
        let request = FetchRequest { isolation_level, topics, ..Default::default() };
        let response = self.leader.request(&request, LAST_WITH_TOPIC_NAMES).await;
        let response = response.map_err(|it| it.error)?;
        self.leader.check(response.error_code)?;
        let mut answers = response.responses.into_iter().flat_map(|topic| topic.partitions);
        let answer = answers.next().ok_or_else(Error::left_out)?;
        if answer.error_code == ErrorCode::OFFSET_OUT_OF_RANGE {
            return Err(record_is_gone());
        }
        self.leader.check(answer.error_code)?;
        let batches = answer.records.unwrap_or_default().into_bytes();
        Ok((batches, answer.aborted_transactions.unwrap_or_default()))
    }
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

    /// A batch that compaction has emptied does not count: a consumer would not need to know its fate.
    fn begins_with_record(&self, batches: &[u8]) -> bool {
        let first =
            first_batch_size(batches).and_then(|it| BatchHeader::parse(&batches[..it]).ok());
        first.is_some_and(|header| header.count > 0 && self.is_record(&header))
    }

    fn is_record(&self, header: &BatchHeader) -> bool {
        let (writer, producer) = (header.sequence, self.identity.producer);
        (header.base_offset..=header.last_offset()).contains(&self.record_offset)
            && !header.attributes.has(Attributes::CONTROL)
            && writer.producer_id == producer.producer_id
            && writer.producer_epoch == producer.producer_epoch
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
            self.has_seen_record |= self.is_record(&header);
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
