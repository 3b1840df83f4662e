//! What a partition's log holds.

use bytes::Bytes;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{BrokerId, DeleteRecordsRequest, FetchRequest, ListOffsetsRequest};

use super::rpc::{Attempt, BROKER_TIMEOUT_MS, Scope, call, check, topic_name};
use super::{Kafka, Vendor};
use crate::Batch;
use crate::wait::retry;

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const CONSUMER: BrokerId = BrokerId(-1);
const FETCH_BYTES: i32 = 8 << 20;

impl Kafka {
    /// The first offset of each partition, by index.
    pub async fn start_offsets(&self, topic: &str) -> Vec<i64> {
        retry("start offsets", || self.list_offsets(topic, EARLIEST)).await
    }

    /// The high watermark of each partition, by index.
    pub async fn end_offsets(&self, topic: &str) -> Vec<i64> {
        retry("end offsets", || self.list_offsets(topic, LATEST)).await
    }

    /// Moves the start of a log up to `offset`.
    pub async fn delete_records(&self, topic: &str, partition: i32, offset: i64) {
        if let Some(cluster) = self.embedded() {
            return cluster
                .delete_records(topic, partition, offset)
                .expect("the deletion of records");
        }
        let target =
            DeleteRecordsPartition::default().with_partition_index(partition).with_offset(offset);
        let target = DeleteRecordsTopic::default()
            .with_name(topic_name(topic))
            .with_partitions(vec![target]);
        let request = DeleteRecordsRequest::default()
            .with_topics(vec![target])
            .with_timeout_ms(BROKER_TIMEOUT_MS);
        retry("the deletion of records", || async {
            check(
                self.call_leader(topic, partition, 1, &request).await?.topics[0].partitions[0]
                    .error_code,
            )
        })
        .await;
    }

    /// Every batch up to the high watermark, control batches and aborted ones included.
    pub async fn batches(&self, topic: &str, partition: i32) -> Vec<Batch> {
        let mut offset = self.start_offsets(topic).await[partition as usize];
        let mut batches = Vec::new();
        loop {
            let fetched = Batch::parse_all(&self.fetch_bytes(topic, partition, offset).await);
            let Some(last) = fetched.last() else {
                return batches;
            };
            offset = last.last_offset + 1;
            batches.extend(fetched);
        }
    }

    /// What one fetch from `offset` returns, in whichever format.
    pub async fn fetch_bytes(&self, topic: &str, partition: i32, offset: i64) -> Bytes {
        retry("a fetch", || self.fetch(topic, partition, offset)).await
    }

    async fn fetch(&self, topic: &str, partition: i32, offset: i64) -> Attempt<Bytes> {
        let wanted = FetchPartition::default()
            .with_partition(partition)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(FETCH_BYTES);
        let wanted =
            FetchTopic::default().with_topic(topic_name(topic)).with_partitions(vec![wanted]);
        // Nisshi reads only for as long as it may wait.
        let is_timed = self.vendor() == Some(Vendor::Nisshi);
        let request = FetchRequest::default().with_topics(vec![wanted]);
        let request = request.with_max_wait_ms(if is_timed { 100 } else { 0 });
        let reply = self.call_leader(topic, partition, 11, &request).await?;
        check(reply.error_code)?;
        let data = &reply.responses.first().ok_or("the reply has no topic")?.partitions[0];
        check(data.error_code)?;
        let records = data.records.clone().unwrap_or_default();
        if is_timed && records.is_empty() && offset < data.high_watermark {
            return Err("the broker read nothing in time".to_owned());
        }
        Ok(records)
    }

    async fn list_offsets(&self, topic: &str, timestamp: i64) -> Attempt<Vec<i64>> {
        let view = self.view(Scope::Topic(topic)).await?;
        view.partition(0)?;
        let mut offsets = vec![None; view.partitions().count()];
        for (broker, address) in view.addresses() {
            let led = view.partitions().filter(|state| state.leader_id == broker);
            let wanted: Vec<_> = led
                .map(|state| {
                    ListOffsetsPartition::default()
                        .with_partition_index(state.partition_index)
                        .with_timestamp(timestamp)
                })
                .collect();
            if wanted.is_empty() {
                continue;
            }
            let wanted =
                ListOffsetsTopic::default().with_name(topic_name(topic)).with_partitions(wanted);
            let request =
                ListOffsetsRequest::default().with_replica_id(CONSUMER).with_topics(vec![wanted]);
            for found in &call(&address, 5, &request).await?.topics[0].partitions {
                check(found.error_code)?;
                offsets[found.partition_index as usize] = Some(found.offset);
            }
        }
        offsets
            .into_iter()
            .collect::<Option<_>>()
            .ok_or_else(|| "a partition has no leader".to_owned())
    }
}
