//! A compressed backlog, which other threads decode ahead of the application.

use futures::future::try_join_all;
use klamm::{Compression, ErrorKind, IsolationLevel, Record, SeekTo};
use support::{unique, within};

use super::damage::edit_batch;
use super::{Scene, event, expect};

/// Enough for a batch to be worth another thread.
const RECORDS: i64 = 30;
const BATCHES: i64 = 24;

/// It shrinks by half.
fn value(seed: i64) -> String {
    let mut random = fastrand::Rng::with_seed(seed as u64);
    std::iter::repeat_with(|| random.digit(16)).take(1500).collect()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_backlog_with_aborted_transactions_comes_whole_and_in_order() {
    for compression in [Compression::Zstd, Compression::Gzip] {
        let scene = Scene::led_by(&[1, 1]).await;
        let builder = scene.client.producer().compression(compression).set("linger.ms", 30);
        let mut producer =
            builder.transactional_id(unique("id")).build_transactional().await.unwrap();
        let mut expected = [vec![], vec![]];
        for batch in 0..BATCHES {
            let (transaction, is_kept) = (producer.begin().await.unwrap(), batch % 5 % 3 != 1);
            let mut deliveries = Vec::new();
            for seed in batch * RECORDS * 2..(batch + 1) * RECORDS * 2 {
                let (value, partition) = (value(seed), seed % 2);
                let record = Record::new(&scene.topic, &value).partition(partition as i32);
                deliveries.push(transaction.send(record).await.unwrap());
                expected[partition as usize].extend(is_kept.then_some(value.into_bytes()));
            }
            within("the batches", try_join_all(deliveries)).await.unwrap();
            if is_kept {
                transaction.commit().await.unwrap();
            } else {
                transaction.abort().await.unwrap();
            }
        }

        let mut consumer = scene.consumer(|it| it.isolation_level(IsolationLevel::ReadCommitted));
        let mut read = [vec![], vec![]];
        while read.iter().zip(&expected).any(|(read, expected)| read.len() < expected.len()) {
            let records = within("records", consumer.recv()).await.unwrap();
            let values = records.iter().map(|it| it.value().unwrap().to_vec());
            read[records.partition() as usize].extend(values);
        }
        assert!(read == expected, "{compression:?}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn what_was_decoded_ahead_goes_neither_past_a_corrupt_batch_nor_past_a_seek() {
    let mut scene = Scene::led_by(&[1]).await;
    let builder = scene.client.producer().compression(Compression::Zstd);
    scene.producer = builder.set("linger.ms", 60_000).build().unwrap();
    for batch in 0..BATCHES {
        let values = Vec::from_iter((0..RECORDS).map(|index| value(batch * RECORDS + index)));
        scene.write_batch(values.iter().map(|it| Record::new(&scene.topic, it))).await;
    }
    let (corrupt, partition) = (13 * RECORDS, &scene.partitions[0]);
    edit_batch(&scene, corrupt, |batch| batch[100] ^= 1);

    let mut consumer = scene.consumer(|it| it);
    within("records", consumer.recv()).await.unwrap();
    consumer.seek(partition, SeekTo::Offset(7)).unwrap();
    expect(&mut consumer, 7..corrupt).await;
    let error = event(&mut consumer).await.unwrap_err();
    assert_eq!((error.kind(), error.offset()), (ErrorKind::Corrupt, Some(corrupt)));
    assert_eq!(consumer.skip_corrupt(partition).unwrap(), corrupt + RECORDS);
    expect(&mut consumer, corrupt + RECORDS..BATCHES * RECORDS).await;
}
