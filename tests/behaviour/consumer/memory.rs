//! Prefetching, and the budget that bounds it.

use klamm::SeekTo;
use support::messages::FetchRequest;
use support::{eventually, never};

use super::{MOMENT, Scene, expect, expect_each, has_records};

#[tokio::test]
async fn records_are_fetched_before_they_are_asked_for() {
    let scene = Scene::led_by(&[1]).await;
    scene.write(0, 5, 2, 10).await;
    let mut consumer = scene.consumer(|it| it.max_partition_fetch_bytes(1));
    eventually("a fetch beyond the last batch", async || scene.fetches().len() > 5).await;
    scene.proxy.on_any().blackhole();
    expect(&mut consumer, 0..10).await;
}

#[tokio::test]
async fn prefetching_from_all_brokers_stops_at_fetch_buffer_bytes() {
    const BUDGET: usize = 100_000;
    let scene = Scene::led_by(&[1, 2, 3]).await;
    futures::future::join_all((0..3).map(|partition| scene.write(partition, 10, 1, 10_000))).await;
    let mut consumer = scene.consumer(|it| it.fetch_buffer_bytes(BUDGET));
    eventually("half of the budget", async || scene.fetched_bytes() > BUDGET / 2).await;
    let overdrawn = eventually("more", async || scene.fetched_bytes() > BUDGET);
    never(MOMENT, "more than the budget", overdrawn).await;

    expect_each(&mut consumer, &[(0, 0..10), (1, 0..10), (2, 0..10)]).await;
    assert_eq!(scene.fetched().concat().concat().len(), 30, "a batch was fetched twice");
}

#[tokio::test]
async fn records_that_the_application_keeps_are_not_charged() {
    let scene = Scene::led_by(&[1]).await;
    scene.write(0, 10, 1, 10_000).await;
    let mut consumer = scene.consumer(|it| it.fetch_buffer_bytes(25_000));
    let mut kept = Vec::new();
    while kept.len() < 10 {
        kept.extend(support::within("records", consumer.recv()).await.unwrap());
    }
    consumer.close().await.unwrap();
    assert!(kept.iter().all(|record| record.value() == Some(&[b'v'; 10_000])));
}

#[tokio::test]
async fn two_full_fetches_fit_the_budget_and_a_seek_frees_them() {
    let scene = Scene::led_by(&[1]).await;
    scene.write(0, 10, 1, 10_000).await;
    let mut consumer = scene.consumer(|it| it.fetch_buffer_bytes(25_000));
    for round in 1..=3 {
        eventually("a full buffer", async || scene.fetched_bytes() > round * 20_000).await;
        consumer.seek(&scene.partitions[0], SeekTo::Offset(round as i64)).unwrap();
    }
    expect(&mut consumer, 3..10).await;
}

#[tokio::test]
async fn a_paused_partition_gives_up_the_room_that_another_needs() {
    let scene = Scene::led_by(&[1, 2]).await;
    scene.write(0, 5, 1, 10_000).await;
    let mut consumer = scene.consumer(|it| it.fetch_buffer_bytes(33_000));
    eventually("a full buffer", async || scene.fetched_bytes() > 30_000).await;
    consumer.pause([&scene.partitions[0]]).unwrap();
    scene.write(1, 5, 1, 10_000).await;
    expect_each(&mut consumer, &[(1, 0..5)]).await;
    consumer.resume([&scene.partitions[0]]).unwrap();
    expect(&mut consumer, 0..5).await;
}

#[tokio::test]
async fn records_that_arrive_after_a_pause_give_up_their_room_too() {
    let scene = Scene::led_by(&[1, 2]).await;
    let address = scene.kafka.address(1).await;
    let held = scene.proxy.on::<FetchRequest>().to(&address).when_reply(has_records).hold_reply();
    scene.write(0, 1, 1, 30_000).await;
    // Each fetch needs two thirds of the budget, so the brokers take turns.
    let mut consumer = scene.consumer(|it| it.fetch_buffer_bytes(30_000).fetch_min_bytes(20_000));
    held.fired().await;
    scene.write(1, 1, 1, 30_000).await;
    consumer.pause([&scene.partitions[0]]).unwrap();
    never(MOMENT, "a fetch without room", consumer.recv()).await;
    held.release();
    expect_each(&mut consumer, &[(1, 0..1)]).await;
}
