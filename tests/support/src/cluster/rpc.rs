//! Single requests on connections of their own, and the metadata that routes them.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::{join_all, select_ok};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse, RequestHeader, TopicName};
use kafka_protocol::protocol::{Request, StrBytes};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::{Kafka, Vendor};
use crate::wait::retry;
use crate::wire;

/// How long a broker may work on a request.
pub(super) const BROKER_TIMEOUT_MS: i32 = 15_000;
const CALL_TIMEOUT: Duration = Duration::from_secs(20);
/// Short, so that a paused broker does not stall the helpers.
const METADATA_TIMEOUT: Duration = Duration::from_secs(3);

/// The error says why another attempt is needed.
pub(super) type Attempt<T> = Result<T, String>;

pub(super) async fn call<R: Request>(
    address: &str,
    version: i16,
    request: &R,
) -> Attempt<R::Response> {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_client_id(Some(text("test-support")));
    let frame = wire::encode_request(&header, request);
    let exchange = async {
        let mut socket = TcpStream::connect(address).await?;
        wire::write_frame(&mut socket, &frame).await?;
        wire::read_frame(&mut socket).await
    };
    let reply = timeout(CALL_TIMEOUT, exchange).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
    let reply = reply.map_err(|error| format!("{address}: {error}"))?;
    Ok(wire::decode_reply::<R>(&reply, version))
}

pub(super) fn check(code: i16) -> Attempt<()> {
    ResponseError::try_from_code(code).map_or(Ok(()), |error| Err(error.to_string()))
}

/// For changes: `done` is the error that says it has been made already, and a refusal is final.
pub(super) fn check_change(
    code: i16,
    done: ResponseError,
    message: &Option<StrBytes>,
) -> Attempt<()> {
    match ResponseError::try_from_code(code) {
        Some(error) if error == done => Ok(()),
        Some(error) if !error.is_retriable() => {
            panic!("the cluster refused with {error}: {message:?}")
        }
        _ => check(code),
    }
}

pub(super) fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}

pub(super) fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}

/// One broker's picture of the cluster.
pub(super) struct View(pub(super) MetadataResponse);

/// The topics that a [`View`] covers.
#[derive(Clone, Copy)]
pub(super) enum Scope<'a> {
    Brokers,
    Topic(&'a str),
    Everything,
}

impl View {
    async fn fetch(address: &str, scope: Scope<'_>) -> Attempt<Self> {
        let topics = match scope {
            Scope::Brokers => Some(vec![]),
            Scope::Topic(topic) => {
                Some(vec![MetadataRequestTopic::default().with_name(Some(topic_name(topic)))])
            }
            Scope::Everything => None,
        };
        let request =
            MetadataRequest::default().with_topics(topics).with_allow_auto_topic_creation(false);
        let reply = timeout(METADATA_TIMEOUT, call(address, 9, &request)).await;
        reply.map_err(|_| format!("{address} does not answer"))?.map(Self)
    }

    pub(super) fn addresses(&self) -> BTreeMap<i32, String> {
        let brokers = self.0.brokers.iter();
        brokers
            .map(|broker| (*broker.node_id, format!("{}:{}", broker.host, broker.port)))
            .collect()
    }

    pub(super) fn address(&self, broker: i32) -> Attempt<String> {
        self.addresses()
            .remove(&broker)
            .ok_or_else(|| format!("broker {broker} is not in the cluster"))
    }

    pub(super) fn partitions(&self) -> impl Iterator<Item = &MetadataResponsePartition> {
        self.0.topics.iter().flat_map(|topic| &topic.partitions)
    }

    pub(super) fn partition(&self, index: i32) -> Attempt<&MetadataResponsePartition> {
        let found = self.partitions().find(|partition| partition.partition_index == index);
        found.ok_or_else(|| format!("partition {index} does not exist"))
    }
}

impl Kafka {
    /// The ids of the live brokers, in order.
    pub async fn brokers(&self) -> Vec<i32> {
        let view = retry("metadata", || self.view(Scope::Brokers)).await;
        view.addresses().into_keys().collect()
    }

    /// The `host:port` that a live broker advertises.
    pub async fn address(&self, broker: i32) -> String {
        // Its one broker, which is number 111, stands in for the first.
        if broker == 1 && self.vendor() == Some(Vendor::Nisshi) {
            return self.bootstrap.clone();
        }
        retry("a broker's address", || async { self.view(Scope::Brokers).await?.address(broker) })
            .await
    }

    /// Sends any request to a broker, for what the other helpers do not cover.
    pub async fn call<R: Request>(&self, broker: i32, version: i16, request: &R) -> R::Response {
        let reply = call(&self.address(broker).await, version, request).await;
        reply.unwrap_or_else(|cause| panic!("no reply from {cause}"))
    }

    /// The view of whichever broker answers first.
    pub(super) async fn view(&self, scope: Scope<'_>) -> Attempt<View> {
        let seeds = self.seeds.lock().unwrap().clone();
        let attempts = seeds.iter().map(|seed| Box::pin(View::fetch(seed, scope)));
        Ok(select_ok(attempts).await?.0)
    }

    /// Waits until `holds` for every live broker, so that a client sees it whichever one it asks.
    pub(super) async fn agreed(&self, what: &str, scope: Scope<'_>, holds: impl Fn(&View) -> bool) {
        retry(what, || async {
            let addresses = self.view(Scope::Brokers).await?.addresses();
            let views =
                join_all(addresses.values().map(|address| View::fetch(address, scope))).await;
            for (broker, view) in addresses.keys().zip(views) {
                if !holds(&view?) {
                    return Err(format!("broker {broker} disagrees"));
                }
            }
            if addresses.is_empty() { Err("no broker is live".to_owned()) } else { Ok(()) }
        })
        .await;
    }

    pub(super) async fn call_controller<R: Request>(
        &self,
        version: i16,
        request: &R,
    ) -> Attempt<R::Response> {
        let view = self.view(Scope::Brokers).await?;
        call(&view.address(*view.0.controller_id)?, version, request).await
    }

    pub(super) async fn call_leader<R: Request>(
        &self,
        topic: &str,
        partition: i32,
        version: i16,
        request: &R,
    ) -> Attempt<R::Response> {
        let view = self.view(Scope::Topic(topic)).await?;
        call(&view.address(*view.partition(partition)?.leader_id)?, version, request).await
    }
}
