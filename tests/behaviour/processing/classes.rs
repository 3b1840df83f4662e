//! Permanent and transient failures, timeouts, the rate limit, and batches in key order. What goes by
//! time runs on a paused clock.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

use klamm::testing::TestCluster;
use klamm::{ErrorKind, HandlerError, TopicPartition};
use tokio::time::{Instant, sleep};

use super::*;

const SECOND: Duration = Duration::from_secs(1);

/// `count` records without keys, and a pool of 32 for them with three retries and dead letters.
async fn simulated_pool(count: usize) -> (TestCluster, Concurrent) {
    let cluster = TestCluster::builder().in_memory().start().unwrap();
    cluster.create_topic("in", 1).unwrap();
    // Or the first dead letters would wait for its creation.
    cluster.create_topic("dead", 1).unwrap();
    let client = cluster.client().build().unwrap();
    write(&client, "in", 0, &"-".repeat(count), 1).await;
    let builder = client.consumer().auto_offset_reset(OffsetReset::Earliest);
    let consumer = builder.assign([TopicPartition::new("in", 0)]).unwrap();
    let pool = consumer.concurrently(32).retries(3).dead_letter(client.producer(), "dead");
    (cluster, pool.stop_at_end(true))
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_probed_gently_and_ends_soon_after_the_database_is_back() {
    let ((_cluster, pool), began) = (simulated_pool(3000).await, Instant::now());
    let calls = Arc::new(Mutex::new(Vec::new()));
    let notes = calls.clone();
    let run = pool.retry_backoff(SECOND / 10, SECOND).run(move |record| {
        let is_up = began.elapsed() >= SECOND * 10;
        notes.lock().unwrap().push((is_up, record.offset()));
        async move { if is_up { Ok(()) } else { Err(HandlerError::transient("down").into()) } }
    });
    run.await.unwrap();
    let (handled, failed): (Vec<_>, Vec<_>) = calls.lock().unwrap().iter().partition(|it| it.0);
    assert_eq!(sorted(handled.iter().map(|it: &(bool, i64)| it.1)), Vec::from_iter(0..3000));
    // Each of the 32 on its own would have made about 13 calls.
    assert!((40..50).contains(&failed.len()), "{} calls", failed.len());
    assert!(began.elapsed() < SECOND * 12, "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn poison_holds_up_nothing_and_neither_do_a_few_stuck_records() {
    let ((_cluster, pool), began) = (simulated_pool(1000).await, Instant::now());
    let (monitor, last) = (pool.monitor(), Arc::new(Mutex::new(began)));
    let note = last.clone();
    let run = pool.run(move |record| {
        assert!(record.attempt() == 1 || (32..40).contains(&record.offset()));
        std::future::ready(match record.offset() {
            ..32 => Err(HandlerError::permanent("poison").into()),
            32..40 => Err(HandlerError::transient("its tenant is down").into()),
            _ => {
                *note.lock().unwrap() = Instant::now();
                Ok(())
            }
        })
    });
    tokio::select! {
        outcome = run => panic!("{outcome:?}"),
        () = async {
            sleep(SECOND * 60).await;
            let handlers = monitor.metrics().unwrap().handlers.unwrap();
            assert_eq!((handlers.dead_letters, handlers.finished, handlers.running), (32, 992, 8));
        } => {}
    }
    assert!(*last.lock().unwrap() < began + SECOND / 10);
}

#[tokio::test(start_paused = true)]
async fn a_rate_limit_spreads_calls_evenly_counts_retries_and_leaves_a_shutdown_quick() {
    for rate in [2, 5000] {
        let ((_cluster, pool), calls) = (simulated_pool(12_000).await, Arc::new(AtomicU32::new(0)));
        let (count, began) = (calls.clone(), Instant::now());
        let pool = pool.rate_limit(rate).retry_backoff(Duration::ZERO, Duration::ZERO);
        let run = pool.shutdown_on(sleep(SECOND * 2)).run(move |record| {
            let allowed = (began.elapsed().as_secs_f64() + 0.011) * f64::from(rate) + 1.0;
            assert!(f64::from(count.fetch_add(1, SeqCst)) < allowed);
            let fails = record.offset() % 100 == 0 && record.attempt() == 1;
            async move { if fails { Err("once".into()) } else { Ok(()) } }
        });
        run.await.unwrap();
        let calls = calls.load(SeqCst);
        assert!((rate * 19 / 10..=rate * 21 / 10 + 1).contains(&calls), "{calls} at {rate}");
        assert!(began.elapsed() < SECOND * 3);
    }
}

#[tokio::test]
async fn only_permanent_failures_and_used_up_retries_become_dead_letters() {
    let (scene, attempts) = (Scene::with_keys("ptuh").await, Arc::new(Mutex::new(Vec::new())));
    let (dead, notes, quick) = (scene.kafka.topic(1).await, attempts.clone(), MOMENT / 100);
    let pool = scene.consumer().await.concurrently(8).stop_at_end(true).retries(1);
    let pool = pool.retry_backoff(quick, quick).handler_timeout(MOMENT / 10);
    let mut run = Run::start(pool.dead_letter(scene.client.producer(), &dead), move |record| {
        notes.lock().unwrap().push((record.offset(), record.attempt()));
        async move {
            match (record.key().unwrap(), record.attempt()) {
                (b"p", _) => Err(HandlerError::permanent("poison").into()),
                (b"t", ..4) => Err(HandlerError::transient("down").into()),
                (b"u", _) => Err("unknown".into()),
                (b"h", ..3) => std::future::pending().await,
                _ => Ok(()),
            }
        }
    });
    run.ended().await.unwrap();
    let expected =
        [1, 4, 2, 3].into_iter().zip(0..).flat_map(|(n, at)| (1..=n).map(move |n| (at, n)));
    assert_eq!(sorted(attempts.lock().unwrap().clone()), Vec::from_iter(expected));
    assert_eq!(scene.dead_letters(&dead).await, ["0 poison", "2 unknown"]);
    assert_eq!(scene.committed().await, [4]);
}

#[tokio::test]
async fn a_permanent_failure_without_a_dead_letter_topic_stops_at_once() {
    let scene = Scene::with_keys("aa").await;
    let pool = scene.consumer().await.concurrently(8).retries(u32::MAX);
    let mut run = Run::start(pool, |record| async move {
        if record.offset() == 1 { Err(HandlerError::permanent("poison").into()) } else { Ok(()) }
    });
    let error = run.ended().await.unwrap_err();
    assert_eq!((error.kind(), error.offset()), (ErrorKind::Handler, Some(1)));
    assert_eq!(scene.committed().await, [1]);
}

#[tokio::test]
async fn batches_keep_each_key_in_order_and_lose_only_their_poison() {
    let (scene, mut random) = (Scene::new(2).await, fastrand::Rng::with_seed(1));
    for partition in 0..2 {
        let keys = (0..500).map(|at| if at % 200 == 7 { 'X' } else { random.lowercase() });
        scene.write(partition, &String::from_iter(keys)).await;
    }
    let (dead, handled) = (scene.kafka.topic(1).await, Arc::new(Mutex::new(Vec::new())));
    let (notes, was_full) = (handled.clone(), Arc::new(AtomicBool::new(false)));
    let (pool, full) = (scene.consumer().await.concurrently(4).stop_at_end(true), was_full.clone());
    let run = pool.dead_letter(scene.client.producer(), &dead).run_batches(10, move |batch| {
        assert!(batch.len() <= 10);
        full.fetch_or(batch.len() == 10, SeqCst);
        let notes = notes.clone();
        async move {
            sleep(Duration::from_millis(batch[0].offset() as u64 % 4)).await;
            if batch.iter().any(|it| it.key() == Some(b"X")) {
                return Err(HandlerError::permanent("poison").into());
            }
            let places = batch.iter().map(|it| ((it.partition(), it.key_bytes()), it.offset()));
            notes.lock().unwrap().extend(places);
            Ok(())
        }
    });
    within("the end", run).await.unwrap();
    let handled = handled.lock().unwrap().clone();
    assert!(handled.len() == 994 && was_full.load(SeqCst));
    assert_in_order(handled);
    let poisoned = ["207", "207", "407", "407", "7", "7"].map(|at| format!("{at} poison"));
    assert_eq!(scene.dead_letters(&dead).await, poisoned);
    assert_eq!(scene.committed().await, [500, 500]);
}
