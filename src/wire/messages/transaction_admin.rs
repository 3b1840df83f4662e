//! Listing transactions and a partition's producers, and ending a transaction in a partition.

use super::TopicPartitionIndexes;
use crate::error::ErrorCode;

structs! {
    struct ListTransactionsRequest {
        state_filters: Vec<String>,
        producer_id_filters: Vec<i64>,
    }

    struct ListTransactionsResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        unknown_state_filters: Vec<String>,
        transaction_states: Vec<ListedTransaction>,
    }

    struct ListedTransaction {
        transactional_id: String,
        producer_id: i64,
        transaction_state: String,
    }

    struct DescribeProducersRequest {
        topics: Vec<TopicPartitionIndexes>,
    }

    struct DescribeProducersResponse {
        throttle_time_ms: i32,
        topics: Vec<DescribeProducersTopic>,
    }

    struct DescribeProducersTopic {
        name: String,
        partitions: Vec<DescribeProducersPartition>,
    }

    struct DescribeProducersPartition {
        partition_index: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        active_producers: Vec<ActiveProducer>,
    }

    struct ActiveProducer {
        producer_id: i64,
        producer_epoch: i32,
        last_sequence: i32 = -1,
        last_timestamp: i64 = -1,
        coordinator_epoch: i32,
        current_txn_start_offset: i64 = -1,
    }

    struct WriteTxnMarkersRequest {
        markers: Vec<WritableTxnMarker>,
    }

    struct WritableTxnMarker {
        producer_id: i64,
        producer_epoch: i16,
        transaction_result: bool,
        topics: Vec<TopicPartitionIndexes>,
        coordinator_epoch: i32,
    }

    struct WriteTxnMarkersResponse {
        markers: Vec<WritableTxnMarkerResult>,
    }

    struct WritableTxnMarkerResult {
        producer_id: i64,
        topics: Vec<WritableTxnMarkerTopicResult>,
    }

    struct WritableTxnMarkerTopicResult {
        name: String,
        partitions: Vec<WritableTxnMarkerPartitionResult>,
    }

    struct WritableTxnMarkerPartitionResult {
        partition_index: i32,
        error_code: ErrorCode,
    }
}
