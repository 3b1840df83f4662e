//! Records of 100 bytes, each with a key of 8.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::rdkafka::consumer::{BaseConsumer, Consumer, StreamConsumer};
use super::rdkafka::producer::{
    BaseRecord, DeliveryResult, FutureProducer, FutureRecord, Producer, ProducerContext,
    ThreadedProducer,
};
use super::rdkafka::{ClientConfig, ClientContext, Message};

const PAYLOAD: [u8; 100] = [b'x'; 100];

/// Returns the time for the records, without that of joining a group or of closing.
pub fn run(kind: &str, brokers: &str, topic: &str, records: u64) -> Duration {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers);
    if kind.ends_with("Consumer") {
        config
            .set("group.id", format!("bench-{}", std::process::id()))
            .set("auto.offset.reset", "earliest");
        // With its default of a second, librdkafka idles whenever its queue has been full.
        config.set("fetch.queue.backoff.ms", "10");
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    match kind {
        "FutureProducer" => runtime.block_on(future_producer(&config, topic, records)),
        "ThreadedProducer" => threaded_producer(&config, topic, records),
        "StreamConsumer" => runtime.block_on(stream_consumer(&config, topic, records)),
        "BaseConsumer" => base_consumer(&config, topic, records),
        _ => panic!("there is no {kind}"),
    }
}

async fn future_producer(config: &ClientConfig, topic: &str, records: u64) -> Duration {
    const IN_FLIGHT: usize = 50_000;
    let producer: FutureProducer = config.create().unwrap();
    let (began, mut deliveries) = (Instant::now(), VecDeque::new());
    for number in 0..records {
        let key = number.to_be_bytes();
        deliveries.push_back(
            producer.send_result(FutureRecord::to(topic).key(&key).payload(&PAYLOAD)).unwrap(),
        );
        if deliveries.len() == IN_FLIGHT {
            deliveries.pop_front().unwrap().await.unwrap().unwrap();
        }
    }
    for delivery in deliveries {
        delivery.await.unwrap().unwrap();
    }
    began.elapsed()
}

#[derive(Default)]
struct Counter(AtomicU64);

impl ClientContext for Counter {}

impl ProducerContext for Counter {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        self.0.fetch_add(result.is_ok().into(), Relaxed);
    }
}

fn threaded_producer(config: &ClientConfig, topic: &str, records: u64) -> Duration {
    let producer: ThreadedProducer<_> = config.create_with_context(Counter::default()).unwrap();
    let began = Instant::now();
    for number in 0..records {
        let key = number.to_be_bytes();
        while producer.send(BaseRecord::to(topic).key(&key).payload(&PAYLOAD)).is_err() {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
    producer.flush(Duration::from_secs(60)).unwrap();
    assert_eq!(producer.context().0.load(Relaxed), records);
    began.elapsed()
}

async fn stream_consumer(config: &ClientConfig, topic: &str, records: u64) -> Duration {
    let consumer: StreamConsumer = config.create().unwrap();
    consumer.subscribe(&[topic]).unwrap();
    consumer.recv().await.unwrap();
    let began = Instant::now();
    for _ in 1..records {
        assert_eq!(consumer.recv().await.unwrap().payload().unwrap().len(), PAYLOAD.len());
    }
    began.elapsed()
}

fn base_consumer(config: &ClientConfig, topic: &str, records: u64) -> Duration {
    let consumer: BaseConsumer = config.create().unwrap();
    consumer.subscribe(&[topic]).unwrap();
    let mut messages =
        std::iter::repeat_with(|| consumer.poll(Duration::from_millis(100))).flatten();
    messages.next().unwrap().unwrap();
    let began = Instant::now();
    for message in messages.take(records as usize - 1) {
        assert_eq!(message.unwrap().payload().unwrap().len(), PAYLOAD.len());
    }
    began.elapsed()
}
