//! A Kafka cluster inside the process, for tests. It is [klamm's](klamm::testing).

use std::marker::PhantomData;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use klamm::testing::{ApiKey, Fault, TestCluster};

use crate::client::ClientContext;
use crate::error::{IsError, KafkaError, KafkaResult, RDKafkaErrorCode, code_of};
use crate::producer::DefaultProducerContext;
use crate::runtime::{lock, runtime};
use crate::types::{RDKafkaApiKey, RDKafkaRespErr};

/// Brokers on loopback ports, with ids from 1. Topics that are created on demand get four partitions.
pub struct MockCluster<'c, C: ClientContext> {
    mock: Arc<Mock>,
    client: PhantomData<&'c C>,
}

/// What a broker can coordinate.
pub enum MockCoordinator {
    /// The transactions with this id.
    Transaction(String),
    /// The group with this id.
    Group(String),
}

pub(crate) struct Mock {
    pub(crate) cluster: TestCluster,
    faults: Mutex<Vec<(Subject, Fault)>>,
}

/// What a fault was set up for, and so which call replaces it.
#[derive(PartialEq)]
enum Subject {
    Request(RDKafkaApiKey),
    Topic(String),
    Broker(i32),
}

impl Mock {
    pub(crate) fn start(brokers: i32) -> KafkaResult<Arc<Self>> {
        let _inside = runtime().enter();
        let builder = TestCluster::builder()
            .brokers(brokers.try_into().unwrap_or(0))
            .set("num.partitions", 4);
        Ok(Arc::new(Self { cluster: builder.start().map_err(refusal)?, faults: Mutex::default() }))
    }

    fn clear(&self, subject: &Subject) {
        lock(&self.faults).extract_if(.., |it| it.0 == *subject).for_each(|it| it.1.clear());
    }
}

fn refusal(error: klamm::Error) -> KafkaError {
    KafkaError::MockCluster(code_of(&error))
}

const ABSENT: KafkaResult<()> = Err(KafkaError::MockCluster(RDKafkaErrorCode::NotImplemented));

impl MockCluster<'static, DefaultProducerContext> {
    /// Starts a cluster, which ends when this is dropped.
    pub fn new(broker_count: i32) -> KafkaResult<Self> {
        Mock::start(broker_count).map(Self::of)
    }
}

impl<C: ClientContext> MockCluster<'_, C> {
    pub(crate) fn of(mock: Arc<Mock>) -> Self {
        Self { mock, client: PhantomData }
    }

    fn control(&self, change: impl FnOnce(&TestCluster) -> klamm::Result<()>) -> KafkaResult<()> {
        let _inside = runtime().enter();
        change(&self.mock.cluster).map_err(refusal)
    }

    /// The value for `bootstrap.servers`.
    pub fn bootstrap_servers(&self) -> String {
        self.mock.cluster.bootstrap_servers().into()
    }

    /// Creates a topic. Every broker keeps it, whatever the replication factor.
    pub fn create_topic(
        &self,
        topic: &str,
        partition_count: i32,
        replication_factor: i32,
    ) -> KafkaResult<()> {
        _ = replication_factor;
        self.control(|it| it.create_topic(topic, partition_count))
    }

    /// Answers the next requests of one kind with these errors, in order. One of the client's own
    /// codes, such as `__TRANSPORT`, closes the connection.
    pub fn request_errors(&self, api_key: RDKafkaApiKey, errors: &[RDKafkaRespErr]) {
        let Some(request) = ApiKey::from_number(api_key.into()) else { return };
        for error in errors {
            let next = self.mock.cluster.on(request);
            let fault = match *error as i16 {
                0 => next.delay_reply(Duration::ZERO),
                code @ -1.. => next.fail(code.into()),
                _ => next.lose_request(),
            };
            lock(&self.mock.faults).push((Subject::Request(api_key), fault));
        }
    }

    /// Withdraws the errors that are left for one kind of request.
    pub fn clear_request_errors(&self, api_key: RDKafkaApiKey) {
        self.mock.clear(&Subject::Request(api_key));
    }

    /// Has a topic's metadata show this error, until it is given `NO_ERROR`.
    pub fn topic_error(&self, topic: &str, error: RDKafkaRespErr) -> KafkaResult<()> {
        self.mock.clear(&Subject::Topic(topic.into()));
        if error.is_error() {
            let fault = self
                .mock
                .cluster
                .on(ApiKey::Metadata)
                .topic(topic)
                .always()
                .fail((error as i16).into());
            lock(&self.mock.faults).push((Subject::Topic(topic.into()), fault));
        }
        Ok(())
    }

    /// Moves a partition's leadership. `None` fails with `NotImplemented`.
    pub fn partition_leader(
        &self,
        topic: &str,
        partition: i32,
        broker_id: Option<i32>,
    ) -> KafkaResult<()> {
        broker_id
            .map_or(ABSENT, |broker| self.control(|it| it.move_leader(topic, partition, broker)))
    }

    /// Moves a coordinator.
    pub fn coordinator(&self, coordinator: MockCoordinator, broker_id: i32) -> KafkaResult<()> {
        self.control(|it| match coordinator {
            MockCoordinator::Transaction(id) => it.move_transaction_coordinator(&id, broker_id),
            MockCoordinator::Group(id) => it.move_coordinator(&id, broker_id),
        })
    }

    /// Stops a broker, or all for -1. As in Kafka, the others take over its partitions.
    pub fn broker_down(&self, broker_id: i32) -> KafkaResult<()> {
        self.control(|it| self.brokers(broker_id).try_for_each(|id| it.stop_broker(id)))
    }

    /// Starts a broker again, or all for -1.
    pub fn broker_up(&self, broker_id: i32) -> KafkaResult<()> {
        self.control(|it| self.brokers(broker_id).try_for_each(|id| it.start_broker(id)))
    }

    /// Delays every answer of a broker, or of all for -1.
    pub fn broker_round_trip_time(&self, broker_id: i32, delay: Duration) -> KafkaResult<()> {
        for id in self.brokers(broker_id) {
            self.mock.clear(&Subject::Broker(id));
            let requests =
                (0..i8::MAX.into()).filter_map(ApiKey::from_number).filter(|_| !delay.is_zero());
            let delays =
                requests.map(|it| self.mock.cluster.on(it).broker(id).always().delay_reply(delay));
            lock(&self.mock.faults).extend(delays.map(|fault| (Subject::Broker(id), fault)));
        }
        Ok(())
    }

    fn brokers(&self, id: i32) -> std::ops::RangeInclusive<i32> {
        let count = self.mock.cluster.bootstrap_servers().split(',').count() as i32;
        if id == -1 { 1..=count } else { id..=id }
    }

    /// Fails with `NotImplemented`: this cluster has no followers.
    pub fn partition_follower(
        &self,
        _topic: &str,
        _partition: i32,
        _broker_id: i32,
    ) -> KafkaResult<()> {
        ABSENT
    }

    /// Fails with `NotImplemented`: this cluster has no followers.
    pub fn follower_watermarks(
        &self,
        _topic: &str,
        _partition: i32,
        _low_watermark: Option<i64>,
        _high_watermark: Option<i64>,
    ) -> KafkaResult<()> {
        ABSENT
    }

    /// Fails with `NotImplemented`: broker N is in `rack-N`.
    pub fn broker_rack(&self, _broker_id: i32, _rack: &str) -> KafkaResult<()> {
        ABSENT
    }

    /// Fails with `NotImplemented`. The client's `api.version.max` caps a version.
    pub fn apiversion(
        &self,
        _api_key: RDKafkaApiKey,
        _min_version: Option<i16>,
        _max_version: Option<i16>,
    ) -> KafkaResult<()> {
        ABSENT
    }
}
