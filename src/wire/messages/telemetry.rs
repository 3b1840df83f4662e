//! Metrics that clients push to brokers (KIP-714).

use bytes::Bytes;

use crate::error::ErrorCode;

structs! {
    struct GetTelemetrySubscriptionsRequest {
        client_instance_id: u128,
    }

    struct GetTelemetrySubscriptionsResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        client_instance_id: u128,
        subscription_id: i32,
        accepted_compression_types: Vec<i8>,
        push_interval_ms: i32,
        telemetry_max_bytes: i32,
        delta_temporality: bool,
        requested_metrics: Vec<String>,
    }

    struct PushTelemetryRequest {
        client_instance_id: u128,
        subscription_id: i32,
        terminating: bool,
        compression_type: i8,
        metrics: Bytes,
    }

    struct PushTelemetryResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
    }
}
