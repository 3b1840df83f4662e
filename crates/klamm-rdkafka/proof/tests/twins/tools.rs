use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures::executor::block_on;

use super::rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use super::rdkafka::consumer::{BaseConsumer, Consumer};
use super::rdkafka::producer::{FutureProducer, FutureRecord};
use super::rdkafka::{ClientConfig, TopicPartitionList};

pub const PATIENCE: Duration = Duration::from_secs(90);
pub const MOMENT: Duration = Duration::from_millis(20);

pub fn config(settings: &[(&str, &str)]) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", std::env::var("KLAMM_TEST_BROKERS").expect("./run sets it"));
    config.extend(settings.iter().map(|it| (it.0.into(), it.1.into())));
    config
}

/// Its group is named after the topic.
pub fn reader(topic: &str, settings: &[(&str, &str)]) -> ClientConfig {
    config(&[&[("group.id", topic), ("auto.offset.reset", "earliest")], settings].concat())
}

pub fn name() -> String {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    format!(
        "{}-{}-{}",
        module_path!().replace("::", "-"),
        std::process::id(),
        NEXT.fetch_add(1, Relaxed)
    )
}

pub fn topic(partitions: i32) -> String {
    let (admin, name): (AdminClient<_>, _) = (config(&[]).create().unwrap(), name());
    let topic = NewTopic::new(&name, partitions, TopicReplication::Fixed(3));
    block_on(admin.create_topics([&topic], &AdminOptions::new())).unwrap().remove(0).unwrap();
    let has_log = |partition| admin.inner().fetch_watermarks(&name, partition, PATIENCE).is_ok();
    until("the topic", || (0..partitions).all(has_log));
    name
}

/// Deals the numbers out to the partitions.
pub fn write(topic: &str, numbers: Range<usize>, partitions: usize) {
    let producer: FutureProducer = config(&[("enable.idempotence", "true")]).create().unwrap();
    let send = |number: usize| {
        let text = number.to_string();
        let record = FutureRecord::<(), _>::to(topic).partition((number % partitions) as i32);
        producer.send_result(record.payload(&text)).unwrap()
    };
    for delivery in Vec::from_iter(numbers.map(send)) {
        block_on(delivery).unwrap().unwrap();
    }
}

pub fn list(topic: &str, partitions: i32) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    list.add_partition_range(topic, 0, partitions - 1);
    list
}

pub fn offsets(list: &TopicPartitionList) -> Vec<i64> {
    let mut elements = list.elements();
    elements.sort_by_key(|it| it.partition());
    elements.iter().map(|it| it.offset().to_raw().unwrap()).collect()
}

pub fn committed(topic: &str, partitions: i32) -> Vec<i64> {
    let consumer: BaseConsumer = reader(topic, &[]).create().unwrap();
    offsets(&consumer.committed_offsets(list(topic, partitions), PATIENCE).unwrap())
}

#[track_caller]
pub fn until(what: &str, mut is_so: impl FnMut() -> bool) {
    let began = Instant::now();
    while !is_so() {
        assert!(began.elapsed() < PATIENCE, "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(1));
    }
}

pub fn kafka(arguments: &[&str]) {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../scripts/kafka");
    assert!(std::process::Command::new(script).args(arguments).status().unwrap().success());
}
