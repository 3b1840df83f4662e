//! The tools on top of the consumer and the producer.

mod adapters;
mod backlog;
mod batches;
mod blocking;
mod classes;
mod concurrent;
mod examples;
mod failures;
mod rebalances;
mod split;
mod steering;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use klamm::{
    Backlog, BoxError, Client, Concurrent, Consumer, ConsumerBuilder, OffsetReset, OwnedRecord,
    Record,
};
use support::messages::{HeartbeatRequest, LeaveGroupRequest};
use support::{Kafka, Proxy, Team, eventually, eventually_some, unique, within};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;

/// For how long a test watches for something that must not happen.
const MOMENT: Duration = Duration::from_millis(300);

/// A topic, and a group for it.
struct Scene {
    kafka: Kafka,
    client: Client,
    topic: String,
    group: String,
}

impl Scene {
    async fn new(partitions: i32) -> Self {
        let kafka = Kafka::get().await;
        let (client, topic) = (kafka.client().build().unwrap(), kafka.topic(partitions).await);
        Self { kafka, client, topic, group: unique("group") }
    }

    /// One partition, with a record for each letter of `keys`.
    async fn with_keys(keys: &str) -> Self {
        let scene = Self::new(1).await;
        scene.write(0, keys).await;
        scene
    }

    async fn write(&self, partition: i32, keys: &str) {
        write(&self.client, &self.topic, partition, keys, 1).await;
    }

    fn builder(&self) -> ConsumerBuilder {
        let builder = self.client.consumer().group_id(&self.group);
        builder.auto_offset_reset(OffsetReset::Earliest).fetch_max_wait(Duration::from_millis(50))
    }

    /// It commits to the group, without the time that joining takes.
    async fn consumer(&self) -> Consumer {
        self.assign(self.builder()).await
    }

    async fn assign(&self, builder: ConsumerBuilder) -> Consumer {
        builder.assign(self.client.partitions(&self.topic).await.unwrap()).unwrap()
    }

    /// The offset that each came from and its error, sorted as text.
    async fn dead_letters(&self, topic: &str) -> Vec<String> {
        let reader =
            self.builder().group_id("").assign([klamm::TopicPartition::new(topic, 0)]).unwrap();
        let letters = read_all(&mut reader.backlog().await.unwrap()).await;
        sorted(letters.iter().map(|letter| {
            let header = |name| String::from_utf8_lossy(letter.header(name).unwrap());
            format!("{} {}", header("dead-letter.offset"), header("dead-letter.error"))
        }))
    }

    async fn committed(&self) -> Vec<i64> {
        self.kafka.committed(&self.group, &self.topic).await.into_values().collect()
    }
}

/// Writes a record for each letter of `keys`, with `size` bytes of value. A dash is a null key.
async fn write(client: &Client, topic: &str, partition: i32, keys: &str, size: usize) {
    let (producer, value) = (client.producer().build().unwrap(), vec![b'v'; size]);
    for key in keys.as_bytes().chunks(1) {
        let record = Record::from_parts(topic, Some(key).filter(|key| key != b"-"), Some(&value));
        producer.send(record.partition(partition)).await.unwrap().detach();
    }
    producer.close().await.unwrap();
}

/// A partition and an offset.
type Place = (i32, i64);

async fn read_all(backlog: &mut Backlog) -> Vec<OwnedRecord> {
    let mut read = Vec::new();
    while let Some(records) = within("the end", backlog.recv()).await.unwrap() {
        read.extend(records);
    }
    read
}

/// What handlers have done, and which records they must wait at.
#[derive(Clone, Default)]
struct Journal {
    entries: Arc<Mutex<Entries>>,
    held: watch::Sender<BTreeSet<Place>>,
}

#[derive(Default)]
struct Entries {
    started: Vec<Place>,
    finished: Vec<Place>,
    cancelled: Vec<Place>,
}

struct Running<'a>(&'a Journal, Option<Place>);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.entries.lock().unwrap().cancelled.extend(self.1);
    }
}

impl Journal {
    fn holding(places: impl IntoIterator<Item = Place>) -> Self {
        Self { held: watch::Sender::new(places.into_iter().collect()), ..Self::default() }
    }

    fn release(&self) {
        self.held.send_replace(BTreeSet::new());
    }

    async fn handle(self, record: OwnedRecord) -> Result<(), BoxError> {
        let place = (record.partition(), record.offset());
        self.entries.lock().unwrap().started.push(place);
        let mut running = Running(&self, Some(place));
        self.held.subscribe().wait_for(|held| !held.contains(&place)).await?;
        self.entries.lock().unwrap().finished.extend(running.1.take());
        Ok(())
    }

    fn started(&self) -> Vec<Place> {
        self.entries.lock().unwrap().started.clone()
    }

    fn finished(&self) -> Vec<Place> {
        self.entries.lock().unwrap().finished.clone()
    }

    fn cancelled(&self) -> Vec<Place> {
        self.entries.lock().unwrap().cancelled.clone()
    }

    /// The finished offsets of a partition, sorted.
    fn finished_in(&self, partition: i32) -> Vec<i64> {
        let own = self.finished().into_iter().filter(|place| place.0 == partition);
        sorted(own.map(|place| place.1))
    }

    async fn has_started(&self, count: usize) {
        eventually("handlers to start", async || self.started().len() >= count).await;
    }

    async fn has_finished(&self, count: usize) {
        eventually("handlers to finish", async || self.finished().len() >= count).await;
    }

    fn run(&self, concurrent: Concurrent) -> Run {
        let journal = self.clone();
        Run::start(concurrent, move |record| journal.clone().handle(record))
    }
}

/// Concurrent processing in a task of its own.
struct Run {
    shutdown: Option<oneshot::Sender<()>>,
    task: JoinHandle<klamm::Result<()>>,
}

impl Run {
    fn start<F>(
        concurrent: Concurrent,
        handler: impl Fn(OwnedRecord) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        let (shutdown, signal) = oneshot::channel();
        let task = tokio::spawn(concurrent.shutdown_on(signal).run(handler));
        Self { shutdown: Some(shutdown), task }
    }

    async fn stop(&mut self) -> klamm::Result<()> {
        self.shutdown = None;
        self.ended().await
    }

    async fn ended(&mut self) -> klamm::Result<()> {
        within("the end of a run", &mut self.task).await.unwrap()
    }
}

/// Removes the classic member behind `proxy` from its group, without its knowledge.
async fn evict(kafka: &Kafka, team: &Team, proxy: &Proxy) {
    let last = async || proxy.requests::<HeartbeatRequest>().pop();
    let HeartbeatRequest { group_id, member_id, .. } =
        eventually_some("a heartbeat", last).await.body;
    let leave = LeaveGroupRequest::default().with_group_id(group_id).with_member_id(member_id);
    kafka.call(kafka.coordinator(&team.group).await, 2, &leave).await;
}

fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort();
    items
}

/// Fails unless the numbers of each key rise.
fn assert_in_order<K: Ord>(records: impl IntoIterator<Item = (K, i64)>) {
    let mut last = BTreeMap::new();
    for (key, number) in records {
        let before = last.insert(key, number);
        assert!(before < Some(number), "{number} came after {before:?}");
    }
}
