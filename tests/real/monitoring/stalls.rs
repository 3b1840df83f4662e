//! Ways of being stuck. Each must show in `health()`, in the figures, in the log and as an alert.

use std::future::pending;
use std::time::Duration;

use klamm::health::{Cause, Health, Problem, Status};
use klamm::metrics::{BrokerState, FindingKind, MembershipState, PartitionProgress};
use klamm::{
    Client, ClientBuilder, Consumer, ConsumerBuilder, ErrorKind, ExactlyOnce, Record,
    TopicPartition,
};
use serde_json::json;
use support::{Logs, RealKafka, TestRecord, eventually, eventually_some, never, unique, within};
use tokio::time::{sleep, timeout};

use super::recording::{Recording, STALL_TIMEOUT, dashboard_queries};

const SECOND: Duration = Duration::from_secs(1);
const LABELS: [(&str, &str); 1] = [("service", "test")];

struct Scene {
    client: Client,
    topic: String,
    group: String,
    logs: Logs,
}

impl Scene {
    async fn new(kafka: &RealKafka, partitions: i32) -> Self {
        Self::with(kafka.client(), kafka.topic(partitions).await).await
    }

    async fn with(builder: ClientBuilder, topic: String) -> Self {
        let builder = builder.stall_timeout(STALL_TIMEOUT).set("auto.offset.reset", "earliest");
        let builder = builder.set("auto.commit.interval.ms", 500).set("heartbeat.interval.ms", 300);
        let client = builder.client_id(&topic).connect().await.unwrap();
        Self { client, topic, group: unique("group"), logs: Logs::capture() }
    }

    fn builder(&self) -> ConsumerBuilder {
        self.client.consumer().group_id(&self.group)
    }

    fn member(&self, builder: ConsumerBuilder) -> Consumer {
        let consumer = builder.subscribe([&self.topic]).unwrap();
        tokio::spawn(consumer.monitor().export(LABELS));
        consumer
    }

    fn partition(&self) -> TopicPartition {
        TopicPartition::new(&self.topic, 0)
    }

    /// Runs `work` until the client has been stuck for `cause` for `time` without a break.
    async fn stuck(&self, cause: Cause, time: Duration, work: impl Future) -> Problem {
        let problem = || {
            let problems = self.client.health().problems().to_vec();
            problems.into_iter().find(|it| (it.status(), it.cause()) == (Status::Stuck, cause))
        };
        let watching = async {
            eventually_some(&format!("{cause:?}"), async || problem()).await;
            let relief = eventually("relief", async || !self.client.health().is_stuck());
            never(time, "it to clear by itself", relief).await;
            problem().unwrap_or_else(|| panic!("{}", self.client.health()))
        };
        let problem = tokio::select! {
            problem = watching => problem,
            _ = work => panic!("the work has ended"),
        };
        let (cause, client) =
            (format!("cause={:?}", cause.name()), format!("client_id={:?}", self.topic));
        let warnings = self.logs.at("WARN");
        assert!(
            warnings.iter().any(|it| it.contains(&cause) && it.contains(&client)),
            "{warnings:#?}"
        );
        problem
    }

    async fn recovers(&self, work: impl Future) {
        tokio::select! {
            () = eventually("health", async || self.client.health().is_healthy()) => {}
            _ = work => panic!("the work has ended"),
        }
        assert!(self.logs.text().contains("no longer stuck"));
    }

    async fn record<T>(&self, scene: impl Future<Output = T>) -> (Recording, T) {
        tokio::spawn(self.client.monitor().export(LABELS));
        Recording::of(scene).await
    }
}

async fn receive(consumer: &mut Consumer) {
    loop {
        _ = consumer.recv().await;
    }
}

/// Its position, its committed offset, its last stable offset and its high watermark.
fn offsets(it: PartitionProgress) -> [i64; 4] {
    [it.position, it.committed, it.last_stable_offset, it.high_watermark].map(Option::unwrap)
}

#[tokio::test]
async fn a_record_that_is_kept_holds_back_commits() {
    let kafka = RealKafka::shared().await;
    let scene = Scene::new(&kafka, 1).await;
    kafka.java().produce_numbers(&scene.topic, 0..9700, 10).await;
    let mut consumer = scene.member(scene.builder());
    let _kept = within("a record", consumer.recv()).await.unwrap().first().to_owned();
    let stall = scene.stuck(Cause::UnfinishedRecord, SECOND * 3, receive(&mut consumer));
    let (recording, problem) = scene.record(stall).await;
    recording.assert_firing(&["KlammConsumerStuck unfinished_record"]);

    assert!(problem.to_string().contains("offset 0"), "{problem}");
    let metrics = consumer.metrics();
    assert_eq!(offsets(metrics.partitions[&scene.partition()]), [9700, 0, 9700, 9700]);
    assert_eq!((metrics.total_unfinished(), metrics.oldest_unfinished.unwrap().offset), (9700, 0));
    assert_eq!(kafka.committed(&scene.group, &scene.topic).await, [(0, 0)].into());
    let fields = format!("group={:?} topic={:?}", scene.group, scene.topic);
    assert!(scene.logs.at("WARN")[0].contains(&fields), "{}", scene.logs.at("WARN")[0]);
    let error = consumer.close().await.unwrap_err();
    assert_eq!((error.kind(), error.offset()), (ErrorKind::Unprocessed, Some(0)));
}

#[tokio::test]
async fn a_concurrent_handler_hangs() {
    let kafka = RealKafka::shared().await;
    let scene = Scene::new(&kafka, 1).await;
    kafka.java().produce_numbers(&scene.topic, 0..3000, 10).await;
    let (release, released) = tokio::sync::watch::channel(false);
    let concurrent = scene.member(scene.builder()).concurrently(16);
    let monitor = concurrent.monitor();
    let mut running = Box::pin(concurrent.run(move |record| {
        let mut released = released.clone();
        async move {
            released.wait_for(|it| *it || record.offset() != 279).await?;
            Ok(())
        }
    }));
    let stall = scene.stuck(Cause::UnfinishedRecord, SECOND * 3, &mut running);
    scene.record(stall).await.0.assert_firing(&["KlammConsumerStuck unfinished_record"]);

    let metrics = monitor.metrics().unwrap();
    let (handlers, advice) = (metrics.handlers.unwrap(), metrics.advice());
    assert_eq!((handlers.running, handlers.waiting, handlers.finished), (1, 0, 2999));
    assert_eq!(metrics.partitions[&scene.partition()].committed_lag(), Some(2721));
    assert_eq!((metrics.total_unfinished(), advice[0].kind()), (2721, FindingKind::HungHandler));
    release.send_replace(true);
    scene.recovers(running).await;
}

#[tokio::test]
async fn a_paused_partition_falls_behind() {
    let kafka = RealKafka::shared().await;
    let scene = Scene::new(&kafka, 1).await;
    kafka.java().produce_numbers(&scene.topic, 0..1, 10).await;
    let mut consumer = scene.member(scene.builder());
    within("a record", consumer.recv()).await.unwrap();
    consumer.pause([scene.partition()]).unwrap();
    _ = timeout(STALL_TIMEOUT * 2, receive(&mut consumer)).await;
    assert!(consumer.health().is_healthy(), "nothing waits yet: {}", consumer.health());

    kafka.java().produce_numbers(&scene.topic, 0..50_000, 10).await;
    let stall = scene.stuck(Cause::Paused, SECOND * 3, receive(&mut consumer));
    scene.record(stall).await.0.assert_firing(&["KlammConsumerStuck paused"]);
    assert_eq!(offsets(consumer.metrics().partitions[&scene.partition()]), [1, 1, 50_001, 50_001]);
    assert_eq!(consumer.lag(&scene.partition()), Some(50_000));
    consumer.resume([scene.partition()]).unwrap();
    scene.recovers(receive(&mut consumer)).await;
}

#[tokio::test]
async fn the_loop_hangs_with_a_full_buffer_and_outlasts_the_poll_interval() {
    let kafka = RealKafka::shared().await;
    let scene = Scene::new(&kafka, 1).await;
    kafka.java().produce_numbers(&scene.topic, 0..1000, 100).await;
    let builder = scene.builder().max_poll_interval(SECOND * 12).fetch_buffer_bytes(20_000);
    let mut consumer = scene.member(builder);
    let held = within("a record", consumer.recv_at_most(1)).await.unwrap();
    kafka.java().produce_numbers(&scene.topic, 0..1000, 100).await;
    eventually("a fresh lag", async || consumer.metrics().total_lag() == 1999).await;

    let (recording, _) =
        scene.record(scene.stuck(Cause::NotReceiving, SECOND * 9, pending::<()>())).await;
    recording.assert_firing(&["KlammConsumerStuck not_receiving", "KlammConsumerOutsideGroup"]);
    let metrics = consumer.metrics();
    assert_eq!((metrics.membership, metrics.assigned_partitions), (MembershipState::Outside, 0));
    drop(held);
    scene.recovers(receive(&mut consumer)).await;
}

#[tokio::test]
async fn the_broker_is_down_for_longer_than_the_session() {
    let kafka = RealKafka::private(&[]).await;
    let scene = Scene::new(&kafka, 1).await;
    let mut consumer = scene.member(scene.builder().session_timeout(SECOND * 5));
    let producer = scene.client.producer().build().unwrap();
    tokio::spawn(producer.monitor().export(LABELS));
    let send = async || producer.send(Record::new(&scene.topic, "v")).await.unwrap();
    send().await.await.unwrap();
    within("a record", consumer.recv()).await.unwrap();

    kafka.kill(1).await;
    let delivery = send().await;
    let stall = scene.stuck(Cause::Failing, SECOND * 9, receive(&mut consumer));
    scene.record(stall).await.0.assert_firing(&[
        "KlammConsumerStuck failing",
        "KlammProducerStuck failing",
        "KlammConsumerOutsideGroup",
        "KlammBrokerDown",
    ]);
    assert_eq!(consumer.metrics().membership, MembershipState::Outside);
    let (metrics, health) = (producer.metrics(), producer.health());
    assert!(
        health.is_stuck() && health.to_string().contains("cannot connect to broker 1"),
        "{health}"
    );
    let broker = &metrics.brokers[0];
    assert_eq!((broker.id, broker.state, broker.requests), (Some(1), BrokerState::Down, 1));
    assert!(broker.errors > 1 && broker.last_error.as_ref().unwrap().kind() == ErrorKind::Network);

    kafka.restart(1).await;
    scene.recovers(receive(&mut consumer)).await;
    delivery.await.unwrap();
    assert_eq!(producer.metrics().brokers[0].state, BrokerState::Connected);
}

#[tokio::test]
async fn an_open_transaction_holds_records_back() {
    let kafka = RealKafka::shared().await;
    let scene = Scene::new(&kafka, 1).await;
    let writer = kafka.java().with(&[("transactional.id", &unique("writer"))]).producer().await;
    writer.begin().await;
    writer.send(&scene.topic, &[TestRecord::new("open")]).await;
    kafka.java().produce_numbers(&scene.topic, 0..50_000, 10).await;
    let mut consumer = scene.member(scene.builder());
    let stall = scene.stuck(Cause::OpenTransaction, SECOND * 3, receive(&mut consumer));
    let (recording, problem) = scene.record(stall).await;
    recording.assert_firing(&["KlammConsumerStuck open_transaction"]);

    assert!(problem.to_string().contains("open at offset 0, and holds back 50001"), "{problem}");
    assert_eq!(offsets(consumer.metrics().partitions[&scene.partition()]), [0, 0, 0, 50_001]);
    assert_eq!(consumer.metrics().total_unfinished(), 50_001);
    writer.abort().await;
    scene.recovers(receive(&mut consumer)).await;
}

#[tokio::test]
async fn exactly_once_aborts_again_and_again() {
    let kafka = RealKafka::shared().await;
    let scene = Scene::new(&kafka, 1).await;
    let output = kafka.new_topic().config("max.message.bytes", "1000").create().await;
    kafka.java().produce_numbers(&scene.topic, 0..10, 10).await;
    let producer = scene.client.producer().transactional_id(unique("copier"));
    let mut pipeline = ExactlyOnce::start(scene.builder(), [&scene.topic], producer).await.unwrap();
    let monitors = (pipeline.consumer().monitor(), pipeline.producer().monitor());
    tokio::spawn(monitors.0.clone().export(LABELS));
    tokio::spawn(monitors.1.clone().export(LABELS));
    let mut copy = async |size: usize| {
        loop {
            let step = pipeline.next_step().await.unwrap();
            _ = step.send(Record::new(&output, &vec![0; size])).await;
            _ = step.commit().await;
            sleep(SECOND / 10).await;
        }
    };
    // The producer's clock starts later than the consumer's, and `stuck` is content with either.
    let is_ripe = || {
        let has_warned = monitors.1.metrics().unwrap().aborts_in_a_row >= 10;
        has_warned
            && [monitors.0.health(), monitors.1.health()].iter().flatten().all(Health::is_stuck)
    };
    let stall = async {
        let stuck = async {
            eventually("both to be stuck", async || is_ripe()).await;
            scene.stuck(Cause::Aborted, SECOND * 3, pending::<()>()).await;
        };
        tokio::select! {
            () = stuck => {}
            () = copy(2000) => {}
        }
    };
    scene.record(stall).await.0.assert_firing(&[
        "KlammConsumerStuck aborted",
        "KlammProducerStuck aborted",
        "KlammTransactionsAborting",
    ]);
    let health = monitors.0.health().unwrap();
    assert!(health.to_string().contains("MESSAGE_TOO_LARGE"), "{health}");
    assert!(scene.logs.at("WARN").iter().any(|it| it.contains("10 transactions in a row")));

    scene.recovers(copy(10)).await;
    let committed = || monitors.0.metrics().unwrap().partitions[&scene.partition()].committed;
    tokio::select! {
        () = eventually("the commit", async || committed() == Some(10)) => {}
        () = copy(10) => {}
    }
    let metrics = monitors.1.metrics().unwrap();
    assert!(metrics.committed_transactions > 0 && metrics.aborted_transactions >= 10);
    assert_eq!(metrics.aborts_in_a_row, 0);
}

#[tokio::test]
async fn a_subscription_names_a_missing_topic() {
    let kafka = RealKafka::shared().await;
    let scene =
        Scene::with(kafka.client().allow_auto_create_topics(false), unique("missing")).await;
    let mut consumer = scene.member(scene.builder());
    let stall = scene.stuck(Cause::MissingTopic, SECOND * 3, receive(&mut consumer));
    let (recording, problem) = scene.record(stall).await;
    recording.assert_firing(&["KlammConsumerStuck missing_topic"]);
    assert_eq!(problem.work().topic(), Some(&*scene.topic));
    kafka.new_topic().name(&scene.topic).create().await;
    scene.recovers(receive(&mut consumer)).await;
}

#[tokio::test]
async fn a_worker_of_a_share_group_hangs() {
    let kafka = RealKafka::shared().await;
    let scene = Scene::new(&kafka, 1).await;
    kafka.set_group_config(&scene.group, "share.auto.offset.reset", "earliest").await;
    kafka.java().produce_numbers(&scene.topic, 0..3, 10).await;
    let builder = scene.client.share_consumer().group_id(&scene.group).max_lock_renewal(SECOND);
    let mut worker = builder.subscribe([&scene.topic]).unwrap();
    tokio::spawn(worker.monitor().export(LABELS));
    within("a record", worker.recv()).await.unwrap().accept().await.unwrap();
    within("a record", worker.recv()).await.unwrap().reject().await.unwrap();
    let held = within("a record", worker.recv()).await.unwrap();
    let stall = scene.stuck(Cause::UnfinishedRecord, SECOND * 3, pending::<()>());
    scene.record(stall).await.0.assert_firing(&["KlammShareConsumerStuck unfinished_record"]);

    let it = worker.metrics();
    assert_eq!(
        (it.records, it.accepted_records, it.rejected_records, it.held_records),
        (3, 1, 1, 1)
    );
    assert_eq!((it.membership, it.assigned_partitions), (MembershipState::Member, 1));
    drop(held);
    within("the record again", worker.recv()).await.unwrap().accept().await.unwrap();
    scene.recovers(pending::<()>()).await;
    assert_eq!((worker.metrics().released_records, worker.metrics().redelivered_records), (1, 1));
}

#[tokio::test]
async fn a_pattern_that_matches_nothing_stays_degraded() {
    let kafka = RealKafka::shared().await;
    let scene = Scene::with(kafka.client(), unique("nothing")).await;
    let mut consumer = scene.builder().subscribe_pattern(&scene.topic).unwrap();
    eventually("a problem", async || !consumer.health().is_healthy()).await;
    let (recording, _) = scene.record(timeout(SECOND * 33, receive(&mut consumer))).await;
    let health = consumer.health();
    assert_eq!(health.problems()[0].cause(), Cause::MissingTopic, "{health}");
    recording.assert_firing(&["KlammDegraded"]);
}

#[tokio::test]
async fn a_quota_makes_sends_time_out() {
    let kafka = RealKafka::shared().await;
    let scene = Scene::new(&kafka, 1).await;
    let quota =
        "configs --alter --entity-type clients --add-config producer_byte_rate=1000 --entity-name";
    kafka.tool(&Vec::from_iter(quota.split(' ').chain([&*scene.topic]))).await;
    let builder = scene.client.producer().delivery_timeout(SECOND * 2).request_timeout(SECOND * 2);
    let producer = builder.build().unwrap();
    tokio::spawn(producer.monitor().export(LABELS));
    let mut failure = None;
    let sending = async {
        loop {
            let delivery = producer.send(Record::new(&scene.topic, &[0; 100_000])).await.unwrap();
            failure = delivery.await.err();
        }
    };
    let (recording, _) = scene.record(scene.stuck(Cause::Throttled, SECOND * 9, sending)).await;
    recording.assert_firing(&[
        "KlammProducerStuck throttled",
        "KlammRecordsFailing",
        "KlammThrottled",
    ]);

    let failure = failure.unwrap().to_string();
    assert!(
        failure.contains("answers, but has throttled") && failure.contains("producer_byte_rate"),
        "{failure}"
    );
    let broker = &producer.metrics().brokers[0];
    assert!(broker.throttled > STALL_TIMEOUT && broker.bytes_sent > 100_000, "{broker:?}");
    assert_eq!((broker.state, broker.errors), (BrokerState::Connected, 0));
}

/// With the default `stall.timeout.ms`, since a machine that is busy with other tests can take a
/// tenth of that for a rebalance.
#[tokio::test]
async fn nothing_fires_while_members_come_and_go_and_the_dashboard_has_data() {
    let kafka = RealKafka::shared().await;
    let mut scene = Scene::new(&kafka, 4).await;
    let builder =
        kafka.client().set("heartbeat.interval.ms", 300).set("auto.commit.interval.ms", 500);
    scene.client = builder.set("auto.offset.reset", "earliest").connect().await.unwrap();
    let producer = scene.client.producer().build().unwrap();
    tokio::spawn(producer.monitor().export(LABELS));
    let writing = async {
        for key in 0_u32.. {
            let key = key.to_be_bytes();
            producer.send(Record::new(&scene.topic, "v").key(&key)).await.unwrap().detach();
            sleep(SECOND / 50).await;
        }
    };
    let steady = scene.member(scene.builder()).concurrently(4);
    let monitor = steady.monitor();
    let churn = async {
        for round in 0..4 {
            let mut passing = scene.builder().subscribe([&scene.topic]).unwrap();
            tokio::spawn(passing.monitor().export([("service", format!("passing-{round}"))]));
            within("records", passing.recv()).await.unwrap();
            _ = timeout(SECOND * 2, receive(&mut passing)).await;
            passing.close().await.unwrap();
        }
        let is_alone = async || monitor.metrics().unwrap().assigned_partitions == 4;
        eventually("all partitions", is_alone).await;
        sleep(SECOND * 2).await;
        (scene.client.health(), monitor.metrics().unwrap())
    };
    let running = steady.run(async |_| Ok(()));
    let (recording, (health, metrics)) = scene
        .record(async {
            tokio::select! {
                outcome = churn => outcome,
                () = writing => unreachable!(),
                outcome = running => panic!("{outcome:?}"),
            }
        })
        .await;
    recording.assert_nothing_fired();
    assert!(health.is_healthy() && metrics.rebalance_latency.count() >= 4, "{health} {metrics:?}");
    assert_eq!(scene.logs.at("WARN"), [""; 0]);

    let is_empty_here = |query: &str| query.contains("causes") || query.contains("share_consumer");
    recording.evaluate(dashboard_queries().into_iter().map(|query| {
        let samples =
            if is_empty_here(&query) { json!([]) } else { json!([{ "labels": "{}", "value": 1 }]) };
        (format!("count({query}) > bool 0"), samples)
    }));
}
