//! Metrics as OpenTelemetry's `MetricsData`, in protobuf. Only the fields that KIP-714 uses are declared.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use prost::{Message, Oneof};

use super::standard::{Point, Value};

const DELTA: i32 = 1;
const CUMULATIVE: i32 = 2;

/// What one push says.
pub(crate) struct Payload {
    pub(crate) points: Vec<Point>,
    /// What tells its client from others, such as `group_id`.
    pub(crate) labels: Vec<(&'static str, String)>,
    /// Whether sums cover the time since the last push, and not all time.
    pub(crate) is_delta: bool,
    /// The time that they cover, which ends now.
    pub(crate) period: Duration,
}

impl Payload {
    pub(crate) fn encode(&self) -> Bytes {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let metrics = self.points.iter().map(|point| self.metric(point, now)).collect();
        let resource_metrics = vec![ResourceMetrics {
            resource: Some(Resource { attributes: self.labels.iter().map(attribute).collect() }),
            scope_metrics: vec![ScopeMetrics { metrics }],
        }];
        MetricsData { resource_metrics }.encode_to_vec().into()
    }

    fn metric(&self, point: &Point, now: Duration) -> Metric {
        let data_points = |value, start: Duration| {
            let node = point.node.map(|node| ("node_id", format!("node-{node}")));
            vec![NumberDataPoint {
                start_time_unix_nano: start.as_nanos() as u64,
                time_unix_nano: now.as_nanos() as u64,
                as_double: Some(value),
                attributes: node.iter().map(attribute).collect(),
            }]
        };
        let data = match point.value {
            Value::Gauge(value) => {
                Data::Gauge(Gauge { data_points: data_points(value, Duration::ZERO) })
            }
            Value::Sum(value) => Data::Sum(Sum {
                data_points: data_points(value, now.saturating_sub(self.period)),
                aggregation_temporality: if self.is_delta { DELTA } else { CUMULATIVE },
                is_monotonic: true,
            }),
        };
        Metric { name: point.name.clone(), data: Some(data) }
    }
}

fn attribute((key, value): &(&str, String)) -> KeyValue {
    KeyValue { key: (*key).into(), value: Some(AnyValue { string_value: Some(value.clone()) }) }
}

#[derive(Message)]
struct MetricsData {
    #[prost(message, repeated, tag = "1")]
    resource_metrics: Vec<ResourceMetrics>,
}

#[derive(Message)]
struct ResourceMetrics {
    #[prost(message, optional, tag = "1")]
    resource: Option<Resource>,
    #[prost(message, repeated, tag = "2")]
    scope_metrics: Vec<ScopeMetrics>,
}

#[derive(Message)]
struct Resource {
    #[prost(message, repeated, tag = "1")]
    attributes: Vec<KeyValue>,
}

#[derive(Message)]
struct ScopeMetrics {
    #[prost(message, repeated, tag = "2")]
    metrics: Vec<Metric>,
}

#[derive(Message)]
struct Metric {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(oneof = "Data", tags = "5, 7")]
    data: Option<Data>,
}

#[derive(Oneof)]
enum Data {
    #[prost(message, tag = "5")]
    Gauge(Gauge),
    #[prost(message, tag = "7")]
    Sum(Sum),
}

#[derive(Message)]
struct Gauge {
    #[prost(message, repeated, tag = "1")]
    data_points: Vec<NumberDataPoint>,
}

#[derive(Message)]
struct Sum {
    #[prost(message, repeated, tag = "1")]
    data_points: Vec<NumberDataPoint>,
    #[prost(int32, tag = "2")]
    aggregation_temporality: i32,
    #[prost(bool, tag = "3")]
    is_monotonic: bool,
}

#[derive(Message)]
struct NumberDataPoint {
    #[prost(fixed64, tag = "2")]
    start_time_unix_nano: u64,
    #[prost(fixed64, tag = "3")]
    time_unix_nano: u64,
    #[prost(double, optional, tag = "4")]
    as_double: Option<f64>,
    #[prost(message, repeated, tag = "7")]
    attributes: Vec<KeyValue>,
}

#[derive(Message)]
struct KeyValue {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(message, optional, tag = "2")]
    value: Option<AnyValue>,
}

#[derive(Message)]
struct AnyValue {
    #[prost(string, optional, tag = "1")]
    string_value: Option<String>,
}
