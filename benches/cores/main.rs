//! One producer and one consumer, on one thread and on more, and the share of their work that no
//! second core can take. `cargo bench --features _bench --bench cores` needs no broker,
//! and takes words that the cases' names must have.

mod broker;
#[path = "../events/mod.rs"]
mod events;

use std::cell::LazyCell;
use std::time::{Duration, Instant};

use klamm::bench::{take_time_decoding, take_time_locked};
use klamm::testing::TestCluster;
use klamm::{Client, Compression, OffsetReset, Record, TopicPartition};
use tokio::runtime::Runtime;
use tokio::task::JoinSet;

const TOPIC: &str = "t";
const PARTITIONS: i32 = 12;
const PRODUCED_BYTES: usize = 1 << 30;
const CONSUMED_RECORDS: usize = 3_000_000;
/// The application's task, and the most helpers that a consumer has.
const DECODING_THREADS: f64 = 8.0;
const ROUNDS: usize = 7;

#[derive(Clone, Copy, Debug)]
enum Routing {
    /// Each thread writes to partitions of its own.
    Apart,
    Keyless,
    /// Every thread writes to every partition.
    Keyed,
}

/// The values' size, where they go, and `linger.ms`.
type Sends = (usize, Routing, u32);

struct Run {
    records: usize,
    time: Duration,
    locked: Duration,
    serial: Duration,
}

fn runtime(threads: usize) -> Runtime {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .enable_all()
        .build()
        .unwrap()
}

/// What is serial is the time under the producer's lock. Each broker's connection and each partition
/// that threads share is a limit of its own.
async fn produce(text: &'static [u8], (size, routing, linger_ms): Sends, threads: usize) -> Run {
    let client = Client::builder(broker::HOST).dialer(broker::Acknowledger).build().unwrap();
    let producer = client.producer().set("linger.ms", linger_ms).build().unwrap();
    let share = PRODUCED_BYTES / size / threads;
    let sends = |thread: usize, count: usize| {
        let producer = producer.clone();
        let own = Vec::from_iter((thread as i32..PARTITIONS).step_by(threads));
        async move {
            for (value, partition) in
                text.chunks_exact(size).cycle().zip(own.iter().cycle()).take(count)
            {
                let record = match routing {
                    Routing::Apart => Record::new(TOPIC, value).partition(*partition),
                    Routing::Keyless => Record::new(TOPIC, value),
                    Routing::Keyed => Record::new(TOPIC, value).key(&value[..24]),
                };
                producer.send(record).await.unwrap().detach();
            }
        }
    };
    let round = async |count| {
        take_time_locked();
        let start = Instant::now();
        JoinSet::from_iter((0..threads).map(|thread| sends(thread, count))).join_all().await;
        producer.flush().await.unwrap();
        let (time, locked) = (start.elapsed(), take_time_locked());
        Run { records: count * threads, time, locked, serial: locked }
    };
    round(share / 8).await;
    round(share).await
}

async fn fill(text: &[u8], codec: Compression, partitions: i32) -> TestCluster {
    let cluster = TestCluster::builder().brokers(1).in_memory().start().unwrap();
    cluster.create_topic(TOPIC, partitions).unwrap();
    let producer = cluster.client().build().unwrap().producer().compression(codec);
    let producer = producer.linger(Duration::from_secs(1)).build().unwrap();
    for value in text.chunks_exact(100).cycle().take(CONSUMED_RECORDS) {
        producer.send(Record::new(TOPIC, value)).await.unwrap().detach();
    }
    producer.close().await.unwrap();
    cluster
}

/// What is serial is all but decoding, with the loop over the records and the waits for fetches.
async fn consume(client: Client, partitions: i32) -> Run {
    let partitions = (0..partitions).map(|index| TopicPartition::new(TOPIC, index));
    let builder = client.consumer().auto_offset_reset(OffsetReset::Earliest);
    let mut consumer = builder.assign(partitions).unwrap();
    let records = CONSUMED_RECORDS - consumer.recv().await.unwrap().len();
    take_time_decoding();
    take_time_locked();
    let (start, mut bytes) = (Instant::now(), 0);
    while bytes < records * 100 {
        let records = consumer.recv().await.unwrap();
        bytes += records.iter().filter_map(|it| it.value()).map(<[u8]>::len).sum::<usize>();
    }
    let time = start.elapsed();
    Run {
        records,
        time,
        locked: take_time_locked(),
        serial: time.saturating_sub(take_time_decoding()),
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The ceilings are Amdahl's, and so leave out what cores cost each other. The work
/// can be spread over no more than `usable` cores.
fn compare(name: &str, (threads, usable): (usize, f64), run: impl Fn(&Runtime, usize) -> Run) {
    if std::env::args().skip(1).any(|word| word != "--bench" && !name.contains(&word)) {
        return;
    }
    let rate = |run: &Run| run.records as f64 / run.time.as_secs_f64();
    let rounds = [(); ROUNDS].map(|()| [1, threads].map(|threads| run(&runtime(threads), threads)));
    let of = |figure: &dyn Fn(&[Run; 2]) -> f64| median(rounds.iter().map(figure).collect());
    let (one, gain) = (of(&|[one, _]| rate(one)), of(&|[one, many]| rate(many) / rate(one)));
    let serial = of(&|[one, _]| one.serial.div_duration_f64(one.time));
    let [at_16, at_64] =
        [16.0, 64.0].map(|cores| 1.0 / (serial + (1.0 - serial) / usable.min(cores)));
    let locked = of(&|[one, _]| one.locked.div_duration_f64(one.time));
    let (one, locked, serial) = (one / 1e6, locked * 100.0, serial * 100.0);
    println!(
        "| {name} | {one:.1} M | {gain:.2} | {locked:.1}% | {serial:.1}% | {at_16:.0} | {at_64:.0} |"
    );
}

fn main() {
    let text = &*events::text(1 << 20).leak();
    let threads = std::thread::available_parallelism().unwrap().get().clamp(2, PARTITIONS as usize);
    println!("| | records/s on 1 | times that on {threads} | locked | serial | at 16 | at 64 |");
    let lingering = [Routing::Apart, Routing::Keyless, Routing::Keyed]
        .into_iter()
        .flat_map(|routing| [(100, routing, 5), (1000, routing, 5)]);
    for sends @ (size, routing, linger) in lingering.chain([(100, Routing::Keyless, 0)]) {
        let name = format!("produce {size} B, {routing:?}, linger {linger}");
        compare(&name, (threads, f64::INFINITY), |runtime, threads| {
            runtime.block_on(produce(text, sends, threads))
        });
    }
    let home = runtime(1);
    let cases =
        [(Compression::Zstd, 1), (Compression::Zstd, PARTITIONS), (Compression::Gzip, PARTITIONS)];
    for (codec, partitions) in cases {
        let cluster = LazyCell::new(|| home.block_on(fill(text, codec, partitions)));
        compare(
            &format!("consume {codec:?}, {partitions} partitions"),
            (threads, DECODING_THREADS),
            |runtime, _| {
                let builder = cluster.client();
                let client = runtime.block_on(async { builder.build().unwrap() });
                runtime.block_on(runtime.spawn(consume(client, partitions))).unwrap()
            },
        );
    }
}
