//! Threads that share a producer, and append without its lock.

use futures::FutureExt;
use futures::future::join_all;
use klamm::ErrorKind;

use super::*;

const TASKS: u64 = 4;
/// Leaves room for each task's numbers.
const APART: u64 = 1_000_000;

/// Each partition's numbers, whatever the codec, once it has as many as were acknowledged.
async fn logs(scene: &Scene, receipts: &[(u64, Receipt)]) -> [Vec<u64>; 3] {
    let count = |partition| receipts.iter().filter(|(_, it)| it.partition() == partition).count();
    let mut logs = [const { Vec::new() }; 3];
    let client = scene.kafka.client().set("auto.offset.reset", "earliest").build().unwrap();
    let partitions = client.partitions(&scene.topic).await.unwrap();
    let mut consumer = client.consumer().assign(partitions).unwrap();
    while (0..3).any(|partition| logs[partition as usize].len() < count(partition)) {
        let records = within("records", consumer.recv()).await.unwrap();
        let number = |value| str::from_utf8(value).unwrap().trim().parse::<u64>().unwrap();
        let numbers = Vec::from_iter(records.iter().map(|it| number(it.value().unwrap())));
        logs[records.partition() as usize].extend(numbers);
    }
    logs
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn every_send_that_races_with_others_and_a_close_is_written_in_order_where_it_says() {
    let tight: Settings<'_> = &[("buffer.memory", "131072"), ("batch.size", "20000")];
    for settings in [&[][..], tight, &[("compression.type", "zstd"), ("linger.ms", "2")]] {
        let scene = Arc::new(Scene::new(&[1, 1, 2]).await);
        let producer = scene.producer(settings);
        let tasks = (0..TASKS).map(|task| {
            let (scene, producer) = (scene.clone(), producer.clone());
            tokio::spawn(async move {
                let mut deliveries = Vec::new();
                for number in task * APART..(task + 1) * APART {
                    let value = padded(number, (number * 7919 % 400) as usize);
                    let record = Record::new(&scene.topic, &value);
                    let record = if task % 2 == 0 { record } else { record.key(&value) };
                    match producer.send(record).await {
                        Ok(delivery) => deliveries.push((number, delivery)),
                        Err(error) if error.kind() == ErrorKind::Closed => break,
                        Err(error) => panic!("{error}"),
                    }
                    if deliveries.len() == 4000 {
                        producer.close().await.unwrap();
                    }
                }
                deliveries
            })
        });
        let mut receipts = Vec::new();
        for deliveries in within("the tasks", join_all(tasks)).await {
            for (number, delivery) in deliveries.unwrap() {
                receipts.push((number, delivery.await.unwrap()));
            }
        }

        let logs = logs(&scene, &receipts).await;
        let ends = scene.kafka.end_offsets(&scene.topic).await;
        assert_eq!(ends.iter().sum::<i64>(), receipts.len() as i64);
        for (number, receipt) in receipts {
            let log = &logs[receipt.partition() as usize];
            assert_eq!(log[receipt.offset().unwrap() as usize], number);
        }
        for (log, task) in logs.iter().flat_map(|log| (0..TASKS).map(move |task| (log, task))) {
            assert!(log.iter().filter(|number| *number / APART == task).is_sorted());
        }
    }
}

#[tokio::test]
async fn a_record_that_fits_an_open_batch_is_refused_once_closing_has_begun() {
    let scene = Scene::new(&[1]).await;
    let producer = scene.producer(&[LONG_LINGER]);
    scene.send(&producer, 0, 0).await.detach();
    // On one thread, the sender has yet to take that batch.
    assert!(producer.close().now_or_never().is_none());
    assert_eq!(producer.try_send(scene.record(0, "1")).unwrap_err().kind(), ErrorKind::Closed);
    flush(&producer).await;
    scene.assert_log(0, [0]).await;
}

#[tokio::test]
async fn two_producers_of_one_topic_on_one_thread_keep_their_records_apart() {
    let scene = Scene::new(&[1]).await;
    let producers = [(); 2].map(|()| scene.producer(&[LONG_LINGER]));
    for number in 0..6 {
        scene.send(&producers[number as usize % 2], 0, number).await.detach();
    }
    flush(&producers[0]).await;
    flush(&producers[1]).await;
    scene.assert_log(0, [0, 2, 4, 1, 3, 5]).await;
}
