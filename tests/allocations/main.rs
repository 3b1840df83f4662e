//! What the client asks of the allocator. This is a binary of its own because it replaces that.

mod budgets;
mod limits;
#[cfg(target_os = "linux")]
mod sockets;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;
use std::sync::Mutex;
use std::sync::atomic::{AtomicIsize, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use klamm::{Client, Compression, Consumer, Header, Producer, Record};
use support::{Kafka, within};

thread_local! {
    /// False on the threads of the embedded cluster and of the test harness.
    static IS_CLIENT: Cell<bool> = const { Cell::new(false) };
}

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);
static LIVE_BYTES: AtomicIsize = AtomicIsize::new(0);
static PEAK_BYTES: AtomicIsize = AtomicIsize::new(0);

struct Counting;

// SAFETY: every call is passed on to the system's allocator as it is.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if IS_CLIENT.get() {
            let size = layout.size() as isize;
            ALLOCATIONS.fetch_add(1, Relaxed);
            PEAK_BYTES.fetch_max(LIVE_BYTES.fetch_add(size, Relaxed) + size, Relaxed);
        }
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        if IS_CLIENT.get() {
            LIVE_BYTES.fetch_sub(layout.size() as isize, Relaxed);
        }
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Runs one test at a time, and counts on every thread of its runtime.
fn counted(test: impl AsyncFnOnce(&Kafka, Client)) {
    counted_on(Kafka::get(), test);
}

fn counted_on(kafka: impl Future<Output = Kafka>, test: impl AsyncFnOnce(&Kafka, Client)) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().on_thread_start(|| IS_CLIENT.set(true)).build().unwrap();
    runtime.block_on(async {
        let kafka = kafka.await;
        IS_CLIENT.set(true);
        test(&kafka, kafka.client().build().unwrap()).await;
        IS_CLIENT.set(false);
    });
}

/// The most that the heap grew by during `work`.
async fn peak_during(work: impl Future<Output = ()>) -> usize {
    let before = LIVE_BYTES.load(Relaxed);
    PEAK_BYTES.store(before, Relaxed);
    work.await;
    (PEAK_BYTES.load(Relaxed) - before) as usize
}

/// How many records each measurement covers.
const RECORDS: usize = 20_000;

/// Requests and batches do allocate, but there are thousands of records in each.
async fn assert_none_per_record(what: &str, work: impl Future<Output = ()>) {
    let before = ALLOCATIONS.load(Relaxed);
    within(what, work).await;
    let count = ALLOCATIONS.load(Relaxed) - before;
    assert!(count < RECORDS / 10, "{what}: {count} allocations for {RECORDS} records");
}

async fn send_all(producer: &Producer, topic: &str, mut keep: impl FnMut(klamm::Delivery)) {
    let headers = [Header::new("source", "test"), Header::null("flag")];
    for number in 0..RECORDS {
        let key = number.to_be_bytes();
        let record = Record::new(topic, "a value").key(&key).headers(&headers).header("id", &key);
        keep(producer.send(record).await.unwrap());
    }
    producer.flush().await.unwrap();
}

async fn receive_all(consumer: &mut Consumer, mut handle: impl FnMut(klamm::Records)) {
    let mut received = 0;
    while received < RECORDS {
        let records = consumer.recv().await.unwrap();
        received += records.len();
        handle(records);
    }
    assert_eq!(received, RECORDS);
}

#[test]
fn no_record_allocates_on_its_way_out_or_in() {
    counted(async |kafka, client| {
        for codec in [Compression::None, Compression::Zstd] {
            let topic = kafka.topic(2).await;
            // Lingering keeps the number of batches from depending on how busy the machine is.
            let producer = client.producer().compression(codec).linger(Duration::from_secs(60));
            let producer = producer.build().unwrap();
            let detached = || send_all(&producer, &topic, klamm::Delivery::detach);
            detached().await;
            assert_none_per_record(&format!("detached, {codec:?}"), detached()).await;
            let mut deliveries = Vec::with_capacity(RECORDS);
            assert_none_per_record(&format!("awaited, {codec:?}"), async {
                send_all(&producer, &topic, |delivery| deliveries.push(delivery)).await;
                for delivery in deliveries {
                    black_box(delivery.await.unwrap());
                }
            })
            .await;

            let (sender, mut reports) = producer.with_reports();
            assert_none_per_record(&format!("reported, {codec:?}"), async {
                for number in 0..RECORDS {
                    sender.send(Record::new(&topic, "a value"), number).await.unwrap();
                }
                producer.flush().await.unwrap();
                for _ in 0..RECORDS {
                    black_box(reports.recv().await.unwrap().result().unwrap());
                }
            })
            .await;

            // Records are written during each measurement, so that no fetch can run ahead of it.
            let partitions = client.partitions(&topic).await.unwrap();
            let mut consumer = client.consumer().assign(partitions.clone()).unwrap();
            for partition in &partitions {
                consumer.position(partition).await.unwrap();
            }
            detached().await;
            receive_all(&mut consumer, drop).await;
            let borrowed = receive_all(&mut consumer, |records| {
                for record in &records {
                    black_box((record.key(), record.value(), record.header("id").unwrap()));
                }
            });
            let both_ways = async { _ = tokio::join!(detached(), borrowed) };
            assert_none_per_record(&format!("borrowed, {codec:?}"), both_ways).await;
            let owned = receive_all(&mut consumer, |records| {
                for record in records {
                    black_box((record.value_bytes(), record.position(), record));
                }
            });
            let both_ways = async { _ = tokio::join!(detached(), owned) };
            assert_none_per_record(&format!("owned, {codec:?}"), both_ways).await;
        }
    });
}
