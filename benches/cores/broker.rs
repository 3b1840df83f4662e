//! A broker inside the process that only acknowledges, so that the producer is what is measured.

use std::io;

use bytes::{BufMut, Bytes, BytesMut};
use futures::future::BoxFuture;
use kafka_protocol::ResponseError::UnsupportedVersion;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{
    ApiKey, ApiVersionsResponse, InitProducerIdResponse, MetadataResponse, ProduceRequest,
    ProduceResponse, RequestKind, ResponseHeader, ResponseKind, TopicName,
};
use kafka_protocol::protocol::{Encodable, decode_request_header_from_buffer};
use klamm::{BrokerAddress, Dialer, Socket};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

use crate::{PARTITIONS, TOPIC};

pub(crate) const HOST: &str = "broker.invalid";
const VERSIONS: [(ApiKey, i16); 4] = [
    (ApiKey::Produce, 9),
    (ApiKey::Metadata, 9),
    (ApiKey::ApiVersions, 4),
    (ApiKey::InitProducerId, 3),
];

pub(crate) struct Acknowledger;

impl Dialer for Acknowledger {
    fn dial<'a>(&'a self, _: &'a BrokerAddress) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        let (near, far) = tokio::io::duplex(256 << 10);
        tokio::spawn(serve(far));
        Box::pin(async { Ok(Box::new(near) as _) })
    }
}

async fn serve(mut socket: DuplexStream) -> io::Result<()> {
    let mut buffer = BytesMut::new();
    loop {
        let size = socket.read_u32().await? as usize;
        buffer.reserve(size);
        while buffer.len() < size {
            let missing = size - buffer.len();
            if socket.read_buf(&mut (&mut buffer).limit(missing)).await? == 0 {
                return Ok(());
            }
        }
        let response = answer(buffer.split().freeze());
        socket.write_u32(response.len() as u32).await?;
        socket.write_all(&response).await?;
    }
}

fn answer(mut frame: Bytes) -> BytesMut {
    let header = decode_request_header_from_buffer(&mut frame).unwrap();
    let (key, mut version) =
        (ApiKey::try_from(header.request_api_key).unwrap(), header.request_api_version);
    let response: ResponseKind = match key {
        ApiKey::ApiVersions if version > 4 => {
            version = 0;
            versions().with_error_code(UnsupportedVersion.code()).into()
        }
        ApiKey::ApiVersions => versions().into(),
        _ => match RequestKind::decode(key, &mut frame, version).unwrap() {
            RequestKind::Metadata(_) => metadata().into(),
            RequestKind::InitProducerId(_) => {
                InitProducerIdResponse::default().with_producer_id(1.into()).into()
            }
            RequestKind::Produce(request) => acknowledge(request).into(),
            other => panic!("a producer sent {other:?}"),
        },
    };
    let mut encoded = BytesMut::new();
    let header = ResponseHeader::default().with_correlation_id(header.correlation_id);
    header.encode(&mut encoded, key.response_header_version(version)).unwrap();
    response.encode(&mut encoded, version).unwrap();
    encoded
}

fn versions() -> ApiVersionsResponse {
    let offer = |(key, max)| ApiVersion::default().with_api_key(key as i16).with_max_version(max);
    ApiVersionsResponse::default().with_api_keys(VERSIONS.map(offer).into())
}

fn metadata() -> MetadataResponse {
    let broker = MetadataResponseBroker::default().with_host(HOST.into()).with_port(9092);
    let partition = |index| MetadataResponsePartition::default().with_partition_index(index);
    let topic = MetadataResponseTopic::default()
        .with_name(Some(TopicName(TOPIC.into())))
        .with_partitions((0..PARTITIONS).map(partition).collect());
    MetadataResponse::default().with_brokers(vec![broker]).with_topics(vec![topic])
}

fn acknowledge(request: ProduceRequest) -> ProduceResponse {
    let topics = request.topic_data.into_iter().map(|topic| {
        let written = |index| PartitionProduceResponse::default().with_index(index);
        let partitions = topic.partition_data.iter().map(|it| written(it.index)).collect();
        TopicProduceResponse::default().with_name(topic.name).with_partition_responses(partitions)
    });
    ProduceResponse::default().with_responses(topics.collect())
}
