//! What each record costs in the batch writer, the reader, the codecs and the accumulator. No
//! broker is needed.

mod events;

use std::time::{Duration, Instant};

use criterion::{Criterion, Throughput};
use klamm::bench::Workbench;
use klamm::testing::TestCluster;
use klamm::{Compression, Record};

const BATCH_BYTES: usize = 240_000;
const CODECS: [Compression; 4] =
    [Compression::Lz4, Compression::Snappy, Compression::Zstd, Compression::Gzip];

fn writer_and_reader(criterion: &mut Criterion, text: &[u8]) {
    for size in [100, 1000] {
        let values: Vec<_> = text.chunks(size).collect();
        let mut bench = Workbench::new(Compression::None);
        let sealed = Workbench::seal(&bench.write(&values));
        let mut cases = criterion.benchmark_group(format!("batch/{size}B"));
        cases.throughput(Throughput::Elements(values.len() as u64));
        cases.bench_function("write", |bencher| bencher.iter(|| bench.write(&values)));
        cases.bench_function("read", |bencher| bencher.iter(|| bench.read(sealed.clone())));
    }
}

fn codecs(criterion: &mut Criterion, text: &[u8]) {
    let values: Vec<_> = text.chunks(100).collect();
    for codec in CODECS {
        let mut bench = Workbench::new(codec);
        let batch = bench.write(&values);
        let sealed = Workbench::seal(&bench.compress(&batch));
        let mut cases = criterion.benchmark_group(format!("codec/{codec:?}"));
        cases.throughput(Throughput::Elements(values.len() as u64));
        cases.bench_function("compress", |bencher| bencher.iter(|| bench.compress(&batch)));
        cases.bench_function("read", |bencher| bencher.iter(|| bench.read(sealed.clone())));
    }
}

/// Times `send` alone. Between rounds, the embedded cluster takes what has gathered.
async fn time_sends(values: &[&[u8]], partitions: i32, is_keyed: bool, rounds: u64) -> Duration {
    let cluster = TestCluster::builder().in_memory().max_stored_bytes(usize::MAX).start().unwrap();
    cluster.create_topic("t", partitions).unwrap();
    let producer = cluster.client().build().unwrap().producer().build().unwrap();
    let round = async || {
        let start = Instant::now();
        for value in values {
            let record = Record::new("t", value);
            let record = if is_keyed { record.key(&value[..24]) } else { record };
            producer.send(record).await.unwrap().detach();
        }
        let elapsed = start.elapsed();
        producer.flush().await.unwrap();
        elapsed
    };
    round().await; // connects
    let mut total = Duration::ZERO;
    for _ in 0..rounds {
        // Unconstrained, so that the sender does not run inside the timed part.
        total += tokio::task::coop::unconstrained(round()).await;
    }
    total
}

fn accumulator(criterion: &mut Criterion, text: &[u8]) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let values: Vec<_> = text.chunks(100).collect();
    let mut cases = criterion.benchmark_group("accumulator");
    cases.throughput(Throughput::Elements(values.len() as u64));
    for (name, partitions, is_keyed) in
        [("keyless", 6, false), ("keyed", 6, true), ("wide", 300, true)]
    {
        let time = |rounds| runtime.block_on(time_sends(&values, partitions, is_keyed, rounds));
        cases.bench_function(name, |bencher| bencher.iter_custom(time));
    }
}

fn main() {
    let mut criterion = Criterion::default()
        .sample_size(20)
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(1))
        .configure_from_args();
    let text = events::text(BATCH_BYTES);
    writer_and_reader(&mut criterion, &text);
    codecs(&mut criterion, &text);
    accumulator(&mut criterion, &text);
    criterion.final_summary();
}
