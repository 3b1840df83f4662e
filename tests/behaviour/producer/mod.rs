//! The producer. Values are numbers, so that a log shows loss, repetition and disorder at a glance.

mod buffer;
mod lifecycle;
mod reports;
mod routing;
mod sequences;
mod settings;
mod threads;
mod unrouted;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::records::RecordBatchDecoder;
use klamm::{Client, Delivery, Error, Producer, Receipt, Record};
use support::messages::ProduceRequest;
use support::{Batch, Kafka, Proxy, Settings, eventually_some, within};
use tracing::Dispatch;
use tracing::subscriber::NoSubscriber;

/// For how long a test watches for something that must not happen.
pub(crate) const MOMENT: Duration = Duration::from_millis(150);

/// Longer than any test waits, so that whatever is sent did not wait it out.
const LONG_LINGER: (&str, &str) = ("linger.ms", "100000");
const A_BATCH_PER_RECORD: (&str, &str) = ("batch.size", "0");

/// A topic, and a proxy that every client of the scene goes through.
pub(crate) struct Scene {
    pub(crate) kafka: Kafka,
    pub(crate) proxy: Proxy,
    pub(crate) topic: String,
}

impl Scene {
    /// With a partition for each of `leaders`.
    pub(crate) async fn new(leaders: &[i32]) -> Self {
        Self::configured(leaders, &[]).await
    }

    async fn configured(leaders: &[i32], topic_settings: Settings<'_>) -> Self {
        let kafka = Kafka::get().await;
        let replicas: Vec<_> =
            leaders.iter().map(|&it| [it, it % 3 + 1, (it + 1) % 3 + 1]).collect();
        let replicas: Vec<_> = replicas.iter().map(|it| &it[..]).collect();
        let topic = kafka.new_topic().replicas(&replicas);
        let topic = topic_settings.iter().fold(topic, |it, (name, value)| it.config(name, value));
        Self { topic: topic.create().await, kafka, proxy: Proxy::new() }
    }

    pub(crate) fn client(&self, settings: Settings<'_>) -> Client {
        let builder = self.kafka.client_through(&self.proxy);
        settings.iter().fold(builder, |it, (name, value)| it.set(name, value)).build().unwrap()
    }

    pub(crate) fn producer(&self, settings: Settings<'_>) -> Producer {
        self.client(settings).producer().build().unwrap()
    }

    pub(crate) fn record<'a>(&'a self, partition: i32, value: &'a str) -> Record<'a> {
        Record::new(&self.topic, value).partition(partition)
    }

    pub(crate) async fn send(&self, producer: &Producer, partition: i32, number: u64) -> Delivery {
        let value = number.to_string();
        within("a send", producer.send(self.record(partition, &value))).await.unwrap()
    }

    /// Sends, and awaits the receipt.
    pub(crate) async fn write(&self, producer: &Producer, partition: i32, number: u64) -> Receipt {
        written(self.send(producer, partition, number).await).await
    }

    /// Sends `numbers`, each padded to `size` bytes, and leaves their outcomes to a flush.
    async fn send_all(
        &self,
        producer: &Producer,
        partition: i32,
        numbers: impl IntoIterator<Item = u64>,
        size: usize,
    ) {
        for value in numbers.into_iter().map(|number| padded(number, size)) {
            within("a send", producer.send(self.record(partition, &value))).await.unwrap().detach();
        }
    }

    /// The numbers in an uncompressed partition, once it has `at_least` of them.
    pub(crate) async fn log(&self, partition: i32, at_least: usize) -> Vec<u64> {
        eventually_some("records in the log", async || {
            let batches = self.kafka.batches(&self.topic, partition).await;
            let records = batches.into_iter().flat_map(|mut batch| {
                RecordBatchDecoder::decode(&mut batch.bytes).unwrap().records
            });
            let number = |value: &[u8]| str::from_utf8(value).unwrap().trim().parse().unwrap();
            let numbers: Vec<_> = records.map(|it| number(&it.value.unwrap())).collect();
            (numbers.len() >= at_least).then_some(numbers)
        })
        .await
    }

    pub(crate) async fn assert_log(&self, partition: i32, expected: impl IntoIterator<Item = u64>) {
        let expected: Vec<_> = expected.into_iter().collect();
        assert_eq!(self.log(partition, expected.len()).await, expected, "partition {partition}");
    }

    /// Every batch that was sent to `partition`, retries included.
    fn sent(&self, partition: i32) -> Vec<Batch> {
        let requests = self.proxy.requests::<ProduceRequest>();
        let all = requests.iter().flat_map(|it| &it.body.topic_data[0].partition_data);
        let records = all.filter(|it| it.index == partition).flat_map(|it| &it.records);
        records.flat_map(Batch::parse_all).collect()
    }
}

fn padded(number: u64, size: usize) -> String {
    let digits = number.to_string();
    " ".repeat(size.saturating_sub(digits.len())) + &digits
}

pub(crate) async fn written(delivery: Delivery) -> Receipt {
    within("a receipt", delivery).await.unwrap()
}

pub(crate) async fn failure<T: std::fmt::Debug>(
    call: impl IntoFuture<Output = klamm::Result<T>>,
) -> Error {
    within("a failure", call).await.unwrap_err()
}

async fn flush(producer: &Producer) {
    within("a flush", producer.flush()).await.unwrap();
}

#[track_caller]
pub(crate) fn assert_mentions(error: &Error, words: &[&str]) {
    assert!(words.iter().all(|word| error.to_string().contains(word)), "{words:?} in: {error}");
}

/// Moves the clients' clock on. Tests pass long timeouts with this, because short ones would
/// also pass when the machine is merely busy.
pub(crate) async fn skip_seconds(seconds: u64) {
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(seconds)).await;
    tokio::time::resume();
}

/// Hands this thread's log lines, from `INFO` up, to `listener` until the result is dropped.
fn listen_to_log(listener: impl Fn(&str) + Send + Sync + 'static) -> impl Sized {
    struct Lines<F>(F);

    impl<F: Fn(&str)> io::Write for &Lines<F> {
        fn write(&mut self, line: &[u8]) -> io::Result<usize> {
            self.0(&String::from_utf8_lossy(line));
            Ok(line.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    // With only one dispatcher, tracing lets another test's thread decide that a line is unwanted.
    let second = Dispatch::new(NoSubscriber::new());
    let lines = tracing_subscriber::fmt().with_ansi(false).with_writer(Arc::new(Lines(listener)));
    (second, tracing::subscriber::set_default(lines.finish()))
}
