//! Records in the order of their timestamps, and topics that come first.

use futures::StreamExt;
use support::never;

use super::*;

const LONG: Duration = Duration::from_secs(600);

async fn write_at(scene: &Scene, partition: i32, times: impl IntoIterator<Item = i64>) {
    let record =
        |time| Record::new(&scene.topic, &[b'v'; 200]).partition(partition).timestamp(time);
    scene.write_batch(times.into_iter().map(record)).await;
}

async fn times(consumer: &mut Consumer, count: usize) -> Vec<i64> {
    let times = consumer.stream().take(count).map(|record| record.unwrap().timestamp());
    within("records", times.collect()).await
}

#[tokio::test]
async fn a_backlog_far_larger_than_the_buffer_comes_in_order_even_if_one_broker_is_slow() {
    let (scene, mut random) = (Scene::led_by(&[1, 2, 3, 1]).await, fastrand::Rng::with_seed(1));
    // The last partition's records all come after the others', so they only take up room.
    let owners =
        Vec::from_iter((0..8000).map(|time| if time < 6000 { random.i32(0..3) } else { 3 }));
    for (round, owners) in owners.chunks(200).enumerate() {
        let record = |(index, partition): (usize, &i32)| {
            let record = Record::new(&scene.topic, &[b'v'; 200]).partition(*partition);
            record.timestamp((round * 200 + index) as i64)
        };
        scene.write_batch(owners.iter().enumerate().map(record)).await;
    }
    let slow = scene.kafka.bootstrap().split(',').nth(1).unwrap();
    scene.proxy.on::<FetchRequest>().to(slow).delay(Duration::from_millis(30));
    let mut consumer = scene.consumer(|it| {
        it.timestamp_order(true).max_idle_wait(Duration::ZERO).fetch_buffer_bytes(100_000)
    });
    assert_eq!(times(&mut consumer, 8000).await, Vec::from_iter(0..8000));
}

#[tokio::test]
async fn an_idle_partition_is_waited_for_within_the_bound_and_a_paused_one_not_at_all() {
    let scene = Scene::led_by(&[1, 2]).await;
    write_at(&scene, 0, [20, 40, 60]).await;
    let mut hasty = scene.consumer(|it| it.timestamp_order(true).max_idle_wait(MOMENT / 4));
    assert_eq!(times(&mut hasty, 3).await, [20, 40, 60]);

    let mut patient = scene.consumer(|it| it.timestamp_order(true).max_idle_wait(LONG));
    never(MOMENT, "records", patient.recv()).await;
    write_at(&scene, 1, [10, 50]).await;
    assert_eq!(times(&mut patient, 4).await, [10, 20, 40, 50]);
    never(MOMENT, "records", patient.recv()).await;
    patient.pause([&scene.partitions[1]]).unwrap();
    assert_eq!(times(&mut patient, 1).await, [60]);
}

#[tokio::test]
async fn a_partition_that_gets_only_aborted_records_counts_as_idle() {
    let scene = Scene::led_by(&[1, 2]).await;
    write_at(&scene, 0, [1, 2]).await;
    let producer = scene.client.producer().transactional_id(support::unique("aborting"));
    let mut producer = producer.build_transactional().await.unwrap();
    let mut abort = async || {
        let transaction = producer.begin().await.unwrap();
        transaction.send(Record::new(&scene.topic, "v").partition(1)).await.unwrap().await.unwrap();
        transaction.abort().await.unwrap();
    };
    abort().await;
    let mut consumer = scene.consumer(|it| it.timestamp_order(true).max_idle_wait(MOMENT * 4));
    tokio::select! {
        times = times(&mut consumer, 2) => assert_eq!(times, [1, 2]),
        () = async { loop { abort().await } } => {}
    }
}

#[tokio::test]
async fn a_commit_covers_only_what_was_handed_out_and_a_dead_broker_is_not_waited_for_for_ever() {
    let (scene, group) = (Scene::led_by(&[1, 2]).await, support::unique("group"));
    write_at(&scene, 0, [1, 2, 5]).await;
    write_at(&scene, 1, [3, 4, 6]).await;
    let mut consumer = scene.consumer(|it| it.timestamp_order(true).group_id(&group));
    assert_eq!(times(&mut consumer, 3).await, [1, 2, 3]);
    consumer.commit().await.unwrap();
    assert_eq!(scene.kafka.committed(&group, &scene.topic).await, [(0, 2), (1, 1)].into());

    let dead = scene.kafka.bootstrap().split(',').nth(1).unwrap();
    scene.proxy.on::<FetchRequest>().to(dead).blackhole();
    let mut consumer = scene.consumer(|it| it.timestamp_order(true).request_timeout(MOMENT * 3));
    assert_eq!(times(&mut consumer, 3).await, [1, 2, 5]);
}

#[tokio::test]
async fn a_preferred_topic_is_read_whole_before_the_other_and_overtakes_it_later() {
    let (urgent, bulk) = (Scene::led_by(&[1, 2]).await, support::unique("bulk"));
    urgent.kafka.new_topic().name(&bulk).replicas(&[&[1, 2, 3]]).create().await;
    for _ in 0..20 {
        urgent.write_batch((0..50).map(|_| Record::new(&bulk, &[b'v'; 500]))).await;
    }
    urgent.write(0, 10, 50, 500).await;
    urgent.write(1, 10, 50, 500).await;
    let mut consumer =
        urgent.consumer(|it| it.preferred_topics([&urgent.topic]).fetch_buffer_bytes(100_000));
    consumer.add_partitions([TopicPartition::new(&bulk, 0)]).unwrap();
    let is_urgent = async |consumer: &mut Consumer, count| {
        let records = consumer.stream().take(count).map(|it| it.unwrap().topic() == urgent.topic);
        within("records", records.collect::<Vec<_>>()).await
    };
    assert_eq!(is_urgent(&mut consumer, 1010).await, [&[true; 1000][..], &[false; 10]].concat());

    urgent.write(1, 1, 3, 10).await;
    support::eventually("a fetch", async || consumer.lag(&urgent.partitions[1]) == Some(3)).await;
    assert_eq!(is_urgent(&mut consumer, 4).await, [true, true, true, false]);
}
