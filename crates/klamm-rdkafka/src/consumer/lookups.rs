//! Questions to the brokers about any partition, whether or not it is assigned.

use std::sync::Arc;

use futures::future::join_all;
use klamm::{ErrorKind, SeekTo, TopicPartition};

use crate::error::{RDKafkaErrorCode, code_of};
use crate::topic_partition_list::{Entry, Offset, TopicPartitionList};

/// A consumer of no partitions.
#[derive(Clone)]
pub(super) struct Lookups(pub(super) Arc<klamm::Consumer>);

impl Lookups {
    pub(super) async fn committed(
        self,
        partitions: Vec<TopicPartition>,
    ) -> klamm::Result<TopicPartitionList> {
        let found = join_all(partitions.iter().map(|it| self.0.committed_checkpoint(it))).await;
        let entries = partitions.into_iter().zip(found).map(|(partition, found)| match found {
            Ok(Some(commit)) => Ok(Entry::at(&commit)),
            Ok(None) => Ok(Entry::new(partition, Offset::Invalid)),
            Err(error) => failed(partition, error),
        });
        entries.collect::<klamm::Result<_>>().map(TopicPartitionList)
    }

    /// Each entry's offset is a time.
    pub(super) async fn offsets_for_times(
        self,
        times: TopicPartitionList,
    ) -> klamm::Result<TopicPartitionList> {
        let look_up = async |entry: &Entry| {
            let found = match entry.offset() {
                Offset::Beginning => {
                    self.0.watermarks(&entry.partition).await.map(|it| Some(it.start))
                }
                Offset::End => self.0.watermarks(&entry.partition).await.map(|it| Some(it.end)),
                time => self.0.offset_for_time(&entry.partition, time.to_raw().unwrap_or(-1)).await,
            };
            match found {
                Ok(offset) => Ok(Entry::new(
                    entry.partition.clone(),
                    offset.map_or(Offset::End, Offset::Offset),
                )),
                Err(error) => failed(entry.partition.clone(), error),
            }
        };
        let lookups = Vec::from_iter(times.0.iter().map(look_up));
        join_all(lookups).await.into_iter().collect::<klamm::Result<_>>().map(TopicPartitionList)
    }

    /// Where the last `count` offsets begin.
    pub(super) async fn tail(self, partition: TopicPartition, count: i64) -> klamm::Result<SeekTo> {
        let held = self.0.watermarks(&partition).await?;
        Ok(SeekTo::Offset((held.end - count).max(held.start)))
    }

    pub(super) async fn commit_of(
        self,
        partition: TopicPartition,
    ) -> klamm::Result<Option<SeekTo>> {
        Ok(self.0.committed(&partition).await?.map(SeekTo::Offset))
    }
}

/// A partition that does not exist fails alone.
fn failed(partition: TopicPartition, error: klamm::Error) -> klamm::Result<Entry> {
    match error.kind() {
        ErrorKind::UnknownTopic => {
            Ok(Entry::of(partition, Err(RDKafkaErrorCode::UnknownPartition)))
        }
        _ if code_of(&error) == RDKafkaErrorCode::TopicAuthorizationFailed => {
            Ok(Entry::of(partition, Err(code_of(&error))))
        }
        _ => Err(error),
    }
}
