//! The brokers keep time by tokio's clock.

use std::time::Duration;

use klamm::testing::{ApiKey, TestCluster};
use klamm::{GroupProtocol, Record, TopicPartition};
use support::never;
use tokio::time::{Instant, sleep};

use crate::{PROTOCOLS, Rig, TOPIC, receive};

const MINUTE: Duration = Duration::from_secs(60);

#[tokio::test(start_paused = true)]
async fn a_member_idles_for_many_sessions_and_keeps_its_place() {
    for protocol in PROTOCOLS {
        let rig = Rig::new().await;
        let mut member = rig.member(protocol);
        receive(&mut member).await;
        never(10 * MINUTE, "an event", member.next_event()).await;
        rig.write("second").await.unwrap();
        assert_eq!(receive(&mut member).await, ["second"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_that_cannot_say_goodbye_keeps_its_partition_for_its_session() {
    for protocol in PROTOCOLS {
        let rig = Rig::new().await;
        let mut first = rig.member(protocol);
        receive(&mut first).await;
        first.commit().await.unwrap();
        let goodbye = match protocol {
            GroupProtocol::Classic => ApiKey::LeaveGroup,
            _ => ApiKey::ConsumerGroupHeartbeat,
        };
        let fault = rig.cluster.on(goodbye).always().fail(klamm::ErrorCode::UNKNOWN_MEMBER_ID);
        let left = Instant::now();
        first.close().await.ok();
        assert!(fault.fired().await);
        fault.clear();

        rig.write("second").await.unwrap();
        assert_eq!(receive(&mut rig.member(protocol)).await, ["second"]);
        assert!((40..50).contains(&left.elapsed().as_secs()), "{:?}", left.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn a_fetch_waits_as_long_as_it_may_for_enough_bytes() {
    let rig = Rig::new().await;
    let consumer = rig.client.consumer().set("auto.offset.reset", "earliest");
    let consumer = consumer.fetch_min_bytes(1000).fetch_max_wait(Duration::from_secs(20));
    let mut consumer = consumer.assign([TopicPartition::new(TOPIC, 0)]).unwrap();
    let started = Instant::now();
    receive(&mut consumer).await;
    assert_eq!(started.elapsed().as_secs(), 20);
    rig.write(&"x".repeat(1000)).await.unwrap();
    receive(&mut consumer).await;
    assert_eq!(started.elapsed().as_secs(), 20);
}

#[tokio::test(start_paused = true)]
async fn append_times_follow_the_paused_clock() {
    let rig = Rig::new().await;
    rig.cluster.set_topic_config(TOPIC, "message.timestamp.type", "LogAppendTime").unwrap();
    rig.write("before").await.unwrap();
    sleep(60 * MINUTE).await;
    rig.write("after").await.unwrap();
    let records = rig.cluster.records(TOPIC).unwrap();
    assert_eq!((records[2].timestamp() - records[1].timestamp()) / 60_000, 60);
}

/// In round trips: how long 40 MB take through a buffer of 4 MB, if the application needs
/// `per_megabyte` of them.
async fn read_from_afar(per_megabyte: f64) -> f64 {
    const ROUND_TRIP: Duration = Duration::from_millis(100);
    let cluster = TestCluster::builder().brokers(1).in_memory().start().unwrap();
    cluster.create_topic(TOPIC, 8).unwrap();
    let client = cluster.client().set("auto.offset.reset", "earliest").build().unwrap();
    let producer = client.producer().batch_size(0).build().unwrap();
    for _ in 0..2000 {
        producer.send(Record::new(TOPIC, &[0; 20_000])).await.unwrap().detach();
    }
    producer.close().await.unwrap();

    cluster.on(ApiKey::Fetch).always().delay_reply(ROUND_TRIP);
    let builder = client.consumer().set("fetch.buffer.bytes", 4_000_000);
    let mut consumer = builder.assign(client.partitions(TOPIC).await.unwrap()).unwrap();
    let (started, mut count) = (Instant::now(), 0);
    while count < 2000 {
        let records = consumer.recv().await.unwrap().len();
        count += records;
        if per_megabyte > 0.0 {
            sleep(ROUND_TRIP.mul_f64(per_megabyte * records as f64 / 50.0)).await;
        }
    }
    started.elapsed().div_duration_f64(ROUND_TRIP)
}

#[tokio::test(start_paused = true)]
async fn a_distant_broker_fills_nearly_all_the_buffer_for_a_quick_application() {
    let round_trips = read_from_afar(0.0).await;
    assert!((10.0..15.0).contains(&round_trips), "{round_trips}");
}

#[tokio::test(start_paused = true)]
async fn a_distant_broker_is_fetched_from_while_a_slower_application_works() {
    for per_megabyte in [0.7, 2.0] {
        let round_trips = read_from_afar(per_megabyte).await;
        assert!(round_trips < 40.0 * per_megabyte + 3.0, "{round_trips}");
    }
}
