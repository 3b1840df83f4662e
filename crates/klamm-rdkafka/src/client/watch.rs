//! Turns klamm's metrics into the errors and statistics that librdkafka reports by itself.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use klamm::BrokerAddress;
use klamm::metrics::{BrokerMetrics, BrokerState};

use super::Notices;
use crate::config::NativeClientConfig;
use crate::error::{RDKafkaErrorCode, code_of};
use crate::runtime::lock;
use crate::statistics::Statistics;
use crate::types::RDKafkaType;

type Reader = Box<dyn Fn(&mut Statistics) -> Option<Vec<BrokerMetrics>> + Send>;

/// A producer or a consumer, once there is one. It fills in its figures and returns its connections'.
#[derive(Clone, Default)]
pub(crate) struct Source(Arc<Mutex<Option<Reader>>>);

impl Source {
    pub(crate) fn set(
        &self,
        reader: impl Fn(&mut Statistics) -> Option<Vec<BrokerMetrics>> + Send + 'static,
    ) {
        *lock(&self.0) = Some(Box::new(reader));
    }
}

pub(super) struct Watch {
    client: klamm::Client,
    source: Source,
    notices: Arc<Notices>,
    blank: Statistics,
    statistics_interval: Duration,
    began: Instant,
    /// When each broker that is down was last reported.
    reported: HashMap<BrokerAddress, Instant>,
}

impl Watch {
    const INTERVAL: Duration = Duration::from_millis(500);
    const REMINDER: Duration = Duration::from_secs(30);

    pub(super) fn new(
        client: klamm::Client,
        config: &NativeClientConfig,
        role: RDKafkaType,
        source: Source,
        notices: Arc<Notices>,
    ) -> Self {
        static CLIENTS: AtomicUsize = AtomicUsize::new(1);
        let client_type =
            if role == RDKafkaType::RD_KAFKA_PRODUCER { "producer" } else { "consumer" };
        let client_id = config.get("client.id").unwrap_or_default();
        let blank = Statistics {
            name: format!("{client_id}#{client_type}-{}", CLIENTS.fetch_add(1, Relaxed)),
            client_id,
            client_type: client_type.into(),
            msg_max: config.number("queue.buffering.max.messages"),
            msg_size_max: config.number("queue.buffering.max.kbytes") * 1024,
            ..Statistics::unknown()
        };
        let statistics_interval = config.millis("statistics.interval.ms");
        Self {
            client,
            source,
            notices,
            blank,
            statistics_interval,
            began: Instant::now(),
            reported: HashMap::new(),
        }
    }

    pub(super) async fn run(mut self) {
        let has_statistics = !self.statistics_interval.is_zero();
        let mut statistics = crate::runtime::every(self.statistics_interval);
        // The first look comes soon, since a connection can be refused at once.
        let mut errors = crate::runtime::every(Self::INTERVAL);
        errors.reset_after(Self::INTERVAL / 10);
        loop {
            tokio::select! {
                _ = errors.tick() => self.report_outages(),
                _ = statistics.tick(), if has_statistics => {
                    let (mut figures, brokers) = self.read();
                    figures.finish(&brokers, self.began.elapsed());
                    self.notices.post_statistics(&figures);
                }
            }
        }
    }

    fn read(&self) -> (Statistics, Vec<BrokerMetrics>) {
        let mut figures = self.blank.clone();
        let brokers = lock(&self.source.0).as_ref().and_then(|read| read(&mut figures));
        (
            figures,
            brokers.filter(|it| !it.is_empty()).unwrap_or_else(|| self.client.metrics().brokers),
        )
    }

    fn report_outages(&mut self) {
        let brokers = self.read().1;
        let down = Vec::from_iter(brokers.iter().filter(|it| it.state == BrokerState::Down));
        self.reported.retain(|address, at| {
            at.elapsed() < Self::REMINDER
                && brokers
                    .iter()
                    .any(|it| it.address == *address && it.state != BrokerState::Connected)
        });
        let mut has_news = false;
        for (broker, error) in down.iter().filter_map(|it| Some((it, it.last_error.as_ref()?))) {
            if !self.reported.contains_key(&broker.address) {
                self.reported.insert(broker.address.clone(), Instant::now());
                let code = match code_of(error) {
                    RDKafkaErrorCode::OperationTimedOut => RDKafkaErrorCode::BrokerTransportFailure,
                    code => code,
                };
                self.notices.post_error(code, error.to_string());
                has_news = true;
            }
        }
        if has_news && down.len() == brokers.len() {
            self.notices.post_error(
                RDKafkaErrorCode::AllBrokersDown,
                format!("{0}/{0} brokers are down", down.len()),
            );
        }
    }
}
