//! The watchdog with its default times: what is slow but works is never stuck, and what is stuck
//! stays so. `tests/real` has the ways of being stuck on Apache Kafka.

use std::future::pending;

use klamm::health::{Cause, Status, Work};
use klamm::metrics::{BrokerState, FindingKind};
use klamm::testing::ApiKey;
use klamm::{CommitMode, ErrorCode, SeekTo, TopicPartition};
use support::Logs;

use super::*;

const MINUTE: Duration = Duration::from_secs(60);

impl Simulation {
    async fn with_backlog(partitions: i32, each: usize) -> Self {
        let scene = Self::new(partitions);
        let record = |it: usize| Record::new(TOPIC, "v").partition(it as i32 % partitions);
        trickle(&scene.producer(&[]), partitions as usize * each, Duration::ZERO, record).await;
        scene
    }

    fn member(&self) -> ConsumerBuilder {
        self.client.consumer().group_id("g")
    }

    /// Runs `work` for `time`, and returns each change of the client's health, with its worst cause.
    async fn changes(&self, time: Duration, work: impl Future) -> Vec<(Status, Option<Cause>)> {
        let mut seen = vec![(Status::Healthy, None)];
        let probing = async {
            for _ in 0..time.as_secs() {
                sleep(SECOND).await;
                let health = self.client.health();
                seen.push((health.status(), health.problems().first().map(|it| it.cause())));
            }
        };
        tokio::select! {
            () = probing => {}
            _ = work => panic!("the work has ended"),
        }
        seen.dedup();
        seen.split_off(1)
    }

    /// Asserts that `work` ends up stuck for `cause`, and is never healthy again on the way.
    async fn gets_stuck(&self, cause: Cause, work: impl Future) {
        let changes = self.changes(MINUTE * 10, work).await;
        assert_eq!(changes.last(), Some(&(Status::Stuck, Some(cause))), "{changes:?}");
        assert!(changes.is_sorted_by_key(|(status, _)| *status), "{changes:?}");
    }

    async fn is_never_stuck(&self, work: impl Future) {
        let logs = Logs::capture();
        let changes = self.changes(MINUTE * 10, work).await;
        assert!(changes.iter().all(|(status, _)| *status < Status::Stuck), "{changes:?}");
        assert_eq!(logs.at("WARN"), [""; 0]);
    }
}

async fn handle(consumer: &mut Consumer, most: usize, turn: Duration) {
    loop {
        let _records = consumer.recv_at_most(most).await;
        sleep(turn).await;
    }
}

#[tokio::test(start_paused = true)]
async fn idle_handles_are_healthy_and_ask_for_no_offsets() {
    let scene = Simulation::with_backlog(3, 1).await;
    let mut consumer = scene.member().subscribe([TOPIC]).unwrap();
    let mut worker = scene.client.share_consumer().group_id("s").subscribe([TOPIC]).unwrap();
    let builder = scene.client.producer().transactional_id("t");
    let mut producer = builder.build_transactional().await.unwrap();
    producer.begin().await.unwrap().abort().await.unwrap();
    drain(&mut consumer, 3).await;
    let lookups = scene.cluster.on(ApiKey::ListOffsets).always().delay_reply(MILLISECOND);
    let waiting = async { tokio::join!(consumer.recv(), worker.recv()) };
    assert_eq!(scene.changes(MINUTE * 10, waiting).await, []);
    assert_eq!((lookups.times_fired(), scene.client.health().since()), (0, None));
}

#[tokio::test(start_paused = true)]
async fn a_record_that_gets_its_partition_and_no_further_stays_stuck() {
    let scene = Simulation::new(1);
    let producer = scene.producer(&[("delivery.timeout.ms", "3600000")]);
    let lookups = scene.cluster.on(ApiKey::Metadata).topic(TOPIC).always();
    let lookups = lookups.fail(ErrorCode::LEADER_NOT_AVAILABLE);
    scene.cluster.on(ApiKey::Produce).always().fail(ErrorCode::NOT_ENOUGH_REPLICAS);
    let delivery = producer.try_send(Record::new(TOPIC, "v")).unwrap();
    let work = async {
        sleep(MINUTE).await;
        lookups.clear();
        delivery.await
    };
    scene.gets_stuck(Cause::Failing, work).await;
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_a_setting_asks_for_is_no_problem() {
    let scene = Simulation::new(1);
    let producer = scene.producer(&[("linger.ms", "60000")]);
    let builder = scene.member().auto_commit_interval(MINUTE * 2).fetch_max_wait(MINUTE);
    let mut consumer = builder.fetch_min_bytes(100_000).subscribe([TOPIC]).unwrap();
    let sending = trickle(&producer, 1000, SECOND, |_| Record::new(TOPIC, "v"));
    let work = async { tokio::join!(sending, handle(&mut consumer, 1000, MILLISECOND)) };
    assert_eq!(scene.changes(MINUTE * 10, work).await, []);
}

#[tokio::test(start_paused = true)]
async fn a_long_poll_is_no_excuse_if_any_record_should_end_it() {
    let scene = Simulation::with_backlog(1, 1).await;
    let mut consumer = scene.member().fetch_max_wait(MINUTE * 2).subscribe([TOPIC]).unwrap();
    let _silent = scene.cluster.on(ApiKey::Fetch).skip(1).always().delay_reply(MINUTE * 10);
    drain(&mut consumer, 1).await;
    trickle(&scene.producer(&[]), 1, Duration::ZERO, |_| Record::new(TOPIC, "v")).await;
    let changes = scene.changes(MINUTE, consumer.recv()).await;
    assert_eq!(changes.last(), Some(&(Status::Stuck, Some(Cause::NoAnswer))), "{changes:?}");
}

#[tokio::test(start_paused = true)]
async fn one_that_commits_by_hand_or_never_is_healthy_while_it_reads() {
    let scene = Simulation::with_backlog(1, 500).await;
    let mut consumer = scene.member().commit_mode(CommitMode::Manual).subscribe([TOPIC]).unwrap();
    assert_eq!(scene.changes(MINUTE * 10, handle(&mut consumer, 1, SECOND)).await, []);
}

#[tokio::test(start_paused = true)]
async fn long_turns_are_not_stuck() {
    let scene = Simulation::with_backlog(1, 10).await;
    let mut consumer = scene.member().subscribe([TOPIC]).unwrap();
    scene.is_never_stuck(handle(&mut consumer, 1, MINUTE * 2)).await;
}

#[tokio::test(start_paused = true)]
async fn partitions_that_wait_long_for_their_turns_are_not_stuck() {
    let scene = Simulation::with_backlog(100, 10).await;
    let mut consumer = scene.member().subscribe([TOPIC]).unwrap();
    scene.is_never_stuck(handle(&mut consumer, 1, SECOND * 5)).await;
}

#[tokio::test(start_paused = true)]
async fn handlers_that_are_too_few_are_slow_and_not_hung() {
    let scene = Simulation::with_backlog(100, 20).await;
    let concurrent = scene.member().subscribe([TOPIC]).unwrap().concurrently(2);
    let monitor = concurrent.monitor();
    let mut running = Box::pin(concurrent.run(async |_| {
        sleep(SECOND * 2).await;
        Ok(())
    }));
    scene.is_never_stuck(&mut running).await;
    let metrics = monitor.metrics().unwrap();
    let handlers = metrics.handlers.unwrap();
    assert_eq!((handlers.running, handlers.finished + handlers.waiting as u64), (2, 1998));
    assert_eq!(
        Vec::from_iter(metrics.advice().iter().map(|it| it.kind())),
        [FindingKind::SlowHandler]
    );
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_keeps_failing_is_named_with_its_error_even_without_a_group() {
    let scene = Simulation::with_backlog(1, 5).await;
    scene.cluster.create_topic("dead", 1).unwrap();
    let concurrent = scene.assign(scene.client.consumer()).await.concurrently(4).retries(100);
    let concurrent = concurrent.dead_letter(scene.client.producer(), "dead");
    let monitor = concurrent.monitor();
    let mut running = Box::pin(concurrent.run(async |record| match record.offset() {
        3 => Err("the database is down".into()),
        _ => Ok(()),
    }));
    scene.gets_stuck(Cause::UnfinishedRecord, &mut running).await;
    let (health, oldest) =
        (scene.client.health(), monitor.metrics().unwrap().oldest_unfinished.unwrap());
    assert!(health.to_string().contains("at offset 3 failed: the database is down"), "{health}");
    assert_eq!((oldest.offset, oldest.age.as_secs().div_ceil(60)), (3, 10));

    assert_eq!(scene.changes(MINUTE * 10, &mut running).await.pop(), Some((Status::Healthy, None)));
    let handlers = monitor.metrics().unwrap().handlers.unwrap();
    assert_eq!((handlers.finished, handlers.retries, handlers.dead_letters), (5, 100, 1));
}

#[tokio::test(start_paused = true)]
async fn a_loop_that_hangs_is_degraded_until_the_poll_interval_and_advice_says_hung() {
    let scene = Simulation::with_backlog(1, 1000).await;
    let mut consumer = scene.member().subscribe([TOPIC]).unwrap();
    let _records = consumer.recv_at_most(1).await.unwrap();
    let changes = scene.changes(MINUTE * 4, pending::<()>()).await;
    assert_eq!(changes, [(Status::Degraded, Some(Cause::NotReceiving))]);
    assert_eq!(consumer.metrics().advice()[0].kind(), FindingKind::HungHandler);
    scene.gets_stuck(Cause::NotReceiving, pending::<()>()).await;
}

#[tokio::test(start_paused = true)]
async fn going_back_to_the_same_record_is_no_advance() {
    for mode in [CommitMode::Auto, CommitMode::Manual] {
        let scene = Simulation::with_backlog(1, 5).await;
        let mut consumer = scene.member().commit_mode(mode).subscribe([TOPIC]).unwrap();
        let failing = async {
            while let Ok(records) = consumer.recv().await {
                sleep(MILLISECOND * 700).await;
                consumer.rewind(&records);
            }
        };
        scene.gets_stuck(Cause::Rewound, failing).await;
    }
}

#[tokio::test(start_paused = true)]
async fn nor_is_gathering_a_batch_again_that_cannot_be_written() {
    let scene = Simulation::with_backlog(1, 5).await;
    let mut consumer = scene.member().commit_mode(CommitMode::Manual).subscribe([TOPIC]).unwrap();
    let failing = async {
        while let Ok(records) = consumer.recv_at_most(1).await {
            let offset = records.first().offset();
            drop(records);
            sleep(MILLISECOND * 700).await;
            if offset == 4 {
                consumer.seek(&TopicPartition::new(TOPIC, 0), SeekTo::Offset(0)).unwrap();
            }
        }
    };
    scene.gets_stuck(Cause::Rewound, failing).await;
    consumer.seek(&TopicPartition::new(TOPIC, 0), SeekTo::Offset(0)).unwrap();
    drain(&mut consumer, 5).await;
    consumer.commit().await.unwrap();
    sleep(SECOND * 2).await;
    assert!(consumer.health().is_healthy(), "{}", consumer.health());
}

#[tokio::test(start_paused = true)]
async fn a_sink_that_holds_records_for_a_while_is_not_blamed_for_their_wait() {
    let scene = Simulation::with_backlog(100, 10).await;
    let mut consumer = scene.member().subscribe([TOPIC]).unwrap();
    let sinking = async {
        while let (Ok(_first), Ok(_second)) = (consumer.recv().await, consumer.recv().await) {
            sleep(SECOND * 15).await;
        }
    };
    scene.is_never_stuck(sinking).await;
}

#[tokio::test(start_paused = true)]
async fn without_a_group_a_stream_is_judged_by_what_is_taken_from_it() {
    let scene = Simulation::with_backlog(1, 1000).await;
    let mut streams = scene.assign(scene.client.consumer()).await.split().unwrap();
    let mut stream = streams.recv().await.unwrap().unwrap();
    let reading = async {
        while stream.recv().await.is_some() {
            sleep(SECOND).await;
        }
    };
    assert_eq!(scene.changes(MINUTE * 10, reading).await, []);
    scene.gets_stuck(Cause::UnfinishedRecord, pending::<()>()).await;
}

#[tokio::test(start_paused = true)]
async fn a_worker_that_finishes_nothing_is_stuck_however_busy() {
    let scene = Simulation::new(1);
    let mut worker = scene.client.share_consumer().group_id("s").subscribe([TOPIC]).unwrap();
    let producer = scene.producer(&[]);
    let releasing = async { while worker.recv().await.is_ok() {} };
    let sending = trickle(&producer, 1000, SECOND, |_| Record::new(TOPIC, "v"));
    scene.gets_stuck(Cause::Rewound, async { tokio::join!(releasing, sending) }).await;
}

#[tokio::test(start_paused = true)]
async fn renewing_offsets_does_not_hide_that_every_step_aborts() {
    let scene = Simulation::with_backlog(1, 5).await;
    let consumer = scene.member().set("group.protocol", "consumer");
    let producer = scene.client.producer().transactional_id("t");
    let mut pipeline = klamm::ExactlyOnce::start(consumer, [TOPIC], producer).await.unwrap();
    let aborting = async {
        while pipeline.next_step().await.is_ok() {
            sleep(SECOND).await;
        }
    };
    scene.gets_stuck(Cause::Aborted, aborting).await;
    assert!(
        pipeline.producer().metrics().aborts_in_a_row > 500
            && pipeline.producer().health().is_stuck()
    );
}

#[tokio::test(start_paused = true)]
async fn a_busy_coordinator_does_not_hide_that_every_transaction_aborts() {
    let scene = Simulation::new(1);
    let builder = scene.client.producer().transactional_id("t");
    let mut producer = builder.build_transactional().await.unwrap();
    let aborting = async {
        loop {
            let transaction = producer.begin().await.unwrap();
            transaction.send(Record::new(TOPIC, "v")).await.unwrap().await.unwrap();
            let _busy =
                scene.cluster.on(ApiKey::EndTxn).times(9).fail(ErrorCode::CONCURRENT_TRANSACTIONS);
            transaction.abort().await.unwrap();
            sleep(SECOND).await;
        }
    };
    let expected = [Status::Degraded, Status::Stuck].map(|it| (it, Some(Cause::Aborted)));
    assert_eq!(scene.changes(MINUTE * 10, aborting).await, expected);
}

#[tokio::test(start_paused = true)]
async fn a_partition_that_gaplessness_has_stopped_stays_stuck() {
    let scene = Simulation::new(1);
    let producer = scene.producer(&[("enable.gapless.guarantee", "true")]);
    let _once = scene.cluster.on(ApiKey::Produce).fail(ErrorCode::INVALID_RECORD);
    producer.send(Record::new(TOPIC, "v")).await.unwrap().await.unwrap_err();
    scene.gets_stuck(Cause::Stopped, pending::<()>()).await;
}

#[tokio::test(start_paused = true)]
async fn a_pause_of_the_whole_process_is_not_blamed_on_a_broker() {
    let (logs, scene) = (Logs::capture(), Simulation::with_backlog(1, 1).await);
    let mut consumer = scene.member().subscribe([TOPIC]).unwrap();
    drain(&mut consumer, 1).await;
    scene.changes(MINUTE, consumer.recv()).await;
    tokio::time::advance(SECOND * 38).await;
    scene.changes(MINUTE, consumer.recv()).await;
    let warnings = logs.at("WARN");
    assert!(warnings.len() == 1 && warnings[0].contains("blocked_runtime"), "{warnings:#?}");
}

#[tokio::test(start_paused = true)]
async fn a_record_that_outlasts_every_poll_interval_never_looks_healthy() {
    let scene = Simulation::with_backlog(1, 5).await;
    let mut consumer = scene.member().max_poll_interval(MINUTE).subscribe([TOPIC]).unwrap();
    let changes = scene.changes(MINUTE * 10, handle(&mut consumer, 1, SECOND * 62)).await;
    assert!(changes.iter().all(|(status, _)| *status > Status::Healthy), "{changes:?}");
}

#[tokio::test(start_paused = true)]
async fn commits_that_fail_are_stuck_while_reading_goes_on() {
    let scene = Simulation::with_backlog(1, 1000).await;
    let _failing =
        scene.cluster.on(ApiKey::OffsetCommit).always().fail(ErrorCode::GROUP_AUTHORIZATION_FAILED);
    let mut consumer = scene.assign(scene.member()).await;
    scene.gets_stuck(Cause::Failing, handle(&mut consumer, 1, SECOND)).await;
    let health = consumer.health();
    assert_eq!(*health.problems()[0].work(), Work::Commit(TopicPartition::new(TOPIC, 0)));
    assert_eq!(
        health.problems()[0].error().unwrap().code(),
        Some(ErrorCode::GROUP_AUTHORIZATION_FAILED)
    );
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_is_not_read_is_stuck_while_the_others_flow() {
    let scene = Simulation::with_backlog(2, 1000).await;
    let mut streams = scene.member().subscribe([TOPIC]).unwrap().split().unwrap();
    let unread = streams.recv().await.unwrap().unwrap();
    let mut stream = streams.recv().await.unwrap().unwrap();
    let reading = async {
        while let Some(record) = stream.recv().await {
            sleep(SECOND).await;
            record.mark_done();
        }
    };
    scene.gets_stuck(Cause::UnfinishedRecord, reading).await;
    let health = streams.health();
    assert_eq!(
        Vec::from_iter(health.problems().iter().map(|it| it.work().topic_partition())),
        [Some(unread.topic_partition())]
    );
}

#[tokio::test(start_paused = true)]
async fn brokers_that_answer_nothing_are_stuck_even_with_nothing_known_to_wait() {
    let scene = Simulation::with_backlog(1, 1).await;
    let mut consumer = scene.assign(scene.client.consumer().request_timeout(MINUTE * 60)).await;
    drain(&mut consumer, 1).await;
    let _silence = [ApiKey::Fetch, ApiKey::ListOffsets]
        .map(|it| scene.cluster.on(it).always().delay_reply(MINUTE * 30));
    scene.gets_stuck(Cause::NoAnswer, consumer.recv()).await;
}

#[tokio::test(start_paused = true)]
async fn sends_that_each_time_out_are_one_stall_and_a_single_failure_is_none() {
    let scene = Simulation::new(1);
    let producer =
        scene.producer(&[("delivery.timeout.ms", "2000"), ("request.timeout.ms", "1000")]);
    let write = async || producer.send(Record::new(TOPIC, "v")).await.unwrap().await;
    let _once = scene.cluster.on(ApiKey::Produce).fail(ErrorCode::INVALID_RECORD);
    write().await.unwrap_err();
    let changes = scene.changes(MINUTE, pending::<()>()).await;
    assert_eq!(changes, [(Status::Degraded, Some(Cause::Failing)), (Status::Healthy, None)]);

    (1..=3).for_each(|broker| scene.cluster.stop_broker(broker).unwrap());
    let writing = async {
        while write().await.is_err() {
            sleep(SECOND * 5).await;
        }
    };
    scene.gets_stuck(Cause::Failing, writing).await;
    assert!(scene.client.metrics().brokers.iter().all(|it| it.state == BrokerState::Down));
    assert_eq!(scene.client.admin().health().status(), Status::Degraded);
}

#[tokio::test(start_paused = true)]
async fn a_stall_is_warned_of_once_in_five_minutes_and_its_end_is_logged() {
    let (logs, scene) = (Logs::capture(), Simulation::with_backlog(3, 1).await);
    let mut consumer = scene.assign(scene.member().client_id("billing")).await;
    consumer.pause(consumer.assignment()).unwrap();
    scene.gets_stuck(Cause::Paused, consumer.recv()).await;
    let (warnings, problems) = (logs.at("WARN"), consumer.health().problems().to_vec());
    let fields = r#"client_id="billing" group="g" topic="orders" cause="paused" count=3"#;
    assert!(warnings.len() == 2 && warnings[0].ends_with(fields), "{warnings:#?}");
    assert_eq!(problems[0].duration().as_secs().div_ceil(60), 10);

    consumer.resume(consumer.assignment()).unwrap();
    let changes = scene.changes(MINUTE, handle(&mut consumer, 1, MILLISECOND)).await;
    assert_eq!(changes.last().map_or(Status::Healthy, |it| it.0), Status::Healthy);
    assert!(logs.at("INFO").pop().unwrap().contains("the consumer of group g is no longer stuck"));
}

#[tokio::test(start_paused = true)]
async fn a_client_counts_a_handle_that_has_failed_and_not_one_that_was_closed() {
    let scene = Simulation::new(1);
    let closed = scene.producer(&[]);
    closed.close().await.unwrap();
    sleep(SECOND).await;
    assert!(closed.health().is_stuck() && scene.client.health().is_healthy());

    let start = || scene.client.producer().transactional_id("t").build_transactional();
    let (mut fenced, _successor) = (start().await.unwrap(), start().await.unwrap());
    let transaction = fenced.begin().await.unwrap();
    transaction.send(Record::new(TOPIC, "v")).await.unwrap().detach();
    assert!(transaction.commit().await.unwrap_err().is_fatal());
    assert_eq!(scene.client.health().problems()[0].cause(), Cause::Ended);
    drop(fenced);
    sleep(SECOND).await;
    assert!(scene.client.health().is_healthy());
}

#[test]
fn a_runtime_that_is_blocked_shows_from_another_thread() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let builder = Client::builder("127.0.0.1:1").stall_timeout(SECOND / 10);
    let producer = runtime.block_on(async { builder.build()?.producer().build() }).unwrap();
    let other = tokio::runtime::Runtime::new().unwrap();
    other.block_on(support::eventually("a stall", async || producer.health().is_stuck()));
    assert_eq!(producer.health().problems()[0].cause(), Cause::BlockedRuntime);
}

#[tokio::test]
async fn a_broker_is_counted_for_its_handle_and_for_the_client() {
    let kafka = support::Kafka::get().await;
    let topic = kafka.new_topic().replicas(&[&[2]]).create().await;
    let client = kafka.client().connect().await.unwrap();
    let producer = client.producer().build().unwrap();
    let write = async || producer.send(Record::new(&topic, &[0; 5000])).await.unwrap().await;
    write().await.unwrap();
    let before = producer.metrics();
    write().await.unwrap();
    let [own] = &producer.metrics().since(&before).brokers[..] else { panic!("{before:?}") };
    assert_eq!((own.id, own.state, own.open_connections), (Some(2), BrokerState::Connected, 1));
    assert_eq!((own.requests, own.request_latency.count(), own.errors), (1, 1, 0));
    assert!(
        (5070..5250).contains(&own.bytes_sent) && (40..150).contains(&own.bytes_received),
        "{own:?}"
    );
    let of_client = || client.metrics().brokers.into_iter().find(|it| it.id == Some(2)).unwrap();
    let open = of_client().open_connections;
    producer.close().await.unwrap();
    support::eventually("its connection to end", async || of_client().open_connections < open)
        .await;
    assert!(of_client().bytes_sent > 10_000 && of_client().round_trip.is_some());
}

#[tokio::test(start_paused = true)]
async fn a_batch_may_wait_as_long_as_it_is_told_and_not_for_ever_for_its_database() {
    let scene = Simulation::with_backlog(2, 3).await;
    let batches = || scene.member().subscribe([TOPIC]).unwrap().batches(100).max_wait(MINUTE * 4);
    let failing = batches().run(async |_| Err(klamm::HandlerError::transient("down").into()));
    scene.gets_stuck(Cause::UnfinishedRecord, failing).await;
    sleep(MINUTE).await;
    assert_eq!(scene.changes(MINUTE * 10, batches().run(async |_| Ok(()))).await, []);
}

#[tokio::test(start_paused = true)]
async fn records_that_wait_for_an_idle_partition_are_healthy_and_keep_their_member_in_its_group() {
    let scene = Simulation::new(2);
    trickle(&scene.producer(&[]), 1, SECOND, |_| Record::new(TOPIC, "v").partition(0)).await;
    let member = scene.member().timestamp_order(true).max_idle_wait(MINUTE * 6);
    let (mut consumer, logs) = (member.subscribe([TOPIC]).unwrap(), Logs::capture());
    assert_eq!(scene.changes(MINUTE * 10, handle(&mut consumer, 1, SECOND)).await, []);
    assert_eq!((consumer.metrics().records, logs.at("WARN").len()), (1, 0));
}
