//! A consumer that is assigned its partitions: what it fetches, and where it reads.

mod checkpoints;
mod cores;
mod damage;
mod fetching;
mod memory;
mod positions;
mod precedence;
mod replicas;

use std::ops::Range;
use std::time::Duration;

use klamm::{
    Client, Consumer, ConsumerBuilder, Error, Event, Gap, GapCause, OffsetReset, Producer, Record,
    TopicPartition,
};
use support::messages::fetch_response::PartitionData;
use support::messages::{FetchRequest, FetchResponse};
use support::{Batch, Exchange, Kafka, Proxy, within};

/// For how long a test watches for something that must not happen.
const MOMENT: Duration = Duration::from_millis(400);

/// A topic, a producer for it, and a client that reads it through a proxy.
struct Scene {
    kafka: Kafka,
    proxy: Proxy,
    topic: String,
    partitions: Vec<TopicPartition>,
    client: Client,
    producer: Producer,
}

impl Scene {
    /// The topic has a partition for each of `leaders`, with a replica on every broker.
    async fn led_by(leaders: &[i32]) -> Self {
        let (kafka, proxy) = (Kafka::get().await, Proxy::new());
        let replicas: Vec<_> =
            leaders.iter().map(|&id| [id, id % 3 + 1, (id + 1) % 3 + 1]).collect();
        let replicas: Vec<_> = replicas.iter().map(|brokers| &brokers[..]).collect();
        let topic = kafka.new_topic().replicas(&replicas).create().await;
        let partitions =
            (0..leaders.len()).map(|it| TopicPartition::new(&topic, it as i32)).collect();
        let client = kafka.client_through(&proxy).build().unwrap();
        Self { producer: producer(&kafka), kafka, proxy, topic, partitions, client }
    }

    /// One partition, with offsets 0 to 9 in two batches.
    async fn with_ten_records() -> Self {
        let scene = Self::led_by(&[1]).await;
        scene.write(0, 2, 5, 10).await;
        scene
    }

    /// Writes `batches` batches, each of `count` values of `size` bytes.
    async fn write(&self, partition: i32, batches: usize, count: usize, size: usize) {
        let value = vec![b'v'; size];
        for _ in 0..batches {
            let record = || Record::new(&self.topic, &value).partition(partition);
            self.write_batch(std::iter::repeat_with(record).take(count)).await;
        }
    }

    async fn write_batch(&self, records: impl IntoIterator<Item = Record<'_>>) {
        for record in records {
            self.producer.send(record).await.unwrap().detach();
        }
        self.producer.flush().await.unwrap();
    }

    /// A consumer of all partitions, from their starts unless `configure` says otherwise.
    fn consumer(&self, configure: impl FnOnce(ConsumerBuilder) -> ConsumerBuilder) -> Consumer {
        let builder = self.client.consumer().auto_offset_reset(OffsetReset::Earliest);
        configure(builder).assign(self.partitions.clone()).unwrap()
    }

    fn fetches(&self) -> Vec<Exchange<FetchRequest>> {
        self.proxy.requests()
    }

    /// For each reply that had any records, the whole batches of each partition that had some.
    fn fetched(&self) -> Vec<Vec<Vec<Batch>>> {
        let batches = |mut reply| {
            let records = answers(&mut reply).filter_map(|answer| answer.records.as_ref());
            records.map(Batch::parse_all).filter(|it| !it.is_empty()).collect::<Vec<_>>()
        };
        let replies = self.fetches().into_iter().filter_map(|fetch| fetch.reply());
        replies.map(batches).filter(|partitions| !partitions.is_empty()).collect()
    }

    fn fetched_bytes(&self) -> usize {
        self.fetched().iter().flatten().flatten().map(Batch::size).sum()
    }
}

/// Sends only when it is flushed, so that the test decides where a batch ends.
fn producer(kafka: &Kafka) -> Producer {
    let builder = kafka.client().build().unwrap().producer();
    builder.linger(Duration::from_secs(60)).build().unwrap()
}

fn answers(reply: &mut FetchResponse) -> impl Iterator<Item = &mut PartitionData> {
    reply.responses.iter_mut().flat_map(|topic| &mut topic.partitions)
}

fn has_records(reply: &FetchResponse) -> bool {
    answers(&mut reply.clone()).any(|it| it.records.as_ref().is_some_and(|it| !it.is_empty()))
}

/// The next event that is not an assignment.
async fn event(consumer: &mut Consumer) -> Result<Event, Error> {
    loop {
        match within("an event", consumer.next_event()).await {
            Ok(Event::Assigned(_)) => {}
            other => return other,
        }
    }
}

/// Receives exactly these offsets of each partition, in order, and no other event.
async fn expect_each(consumer: &mut Consumer, expected: &[(i32, Range<i64>)]) {
    let each = |(partition, offsets): (_, Range<_>)| offsets.map(move |offset| (partition, offset));
    let expected: Vec<_> = expected.iter().cloned().flat_map(each).collect();
    let mut received = Vec::new();
    while received.len() < expected.len() {
        match event(consumer).await.unwrap() {
            Event::Records(records) => {
                received.extend(records.iter().map(|it| (it.partition(), it.offset())))
            }
            other => panic!("{other:?} after {received:?}"),
        }
    }
    received.sort_by_key(|(partition, _)| *partition);
    assert_eq!(received, expected);
}

async fn expect(consumer: &mut Consumer, offsets: Range<i64>) {
    expect_each(consumer, &[(0, offsets)]).await;
}

async fn expect_gap(consumer: &mut Consumer, cause: GapCause, expected: i64, next: i64) -> Gap {
    match event(consumer).await.unwrap() {
        Event::Gap(gap) => {
            let found = (gap.cause(), gap.expected_offset(), gap.next_offset());
            assert_eq!(found, (cause, expected, next));
            gap
        }
        other => panic!("{other:?} in place of a gap"),
    }
}

async fn expect_caught_up(consumer: &mut Consumer) {
    let event = event(consumer).await.unwrap();
    assert!(matches!(event, Event::CaughtUp(_)), "{event:?}");
}
