//! Connections and metadata, as producers and consumers feel them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use klamm::{Client, CommitMode, Consumer, ErrorKind, Producer, Record, TopicPartition};
use support::messages::metadata_response::MetadataResponseTopic;
use support::messages::{
    ApiVersionsRequest, FetchRequest, FindCoordinatorRequest, HeartbeatRequest, MetadataRequest,
    OffsetCommitRequest, ProduceRequest,
};
use support::{ApiKey, ResponseError, Rule, StrBytes, eventually, never, unique, within};

use crate::producer::{MOMENT, Scene, assert_mentions, failure, skip_seconds, written};

/// A producer and a consumer of one client, on the scene's first partition.
struct Service<'a> {
    scene: &'a Scene,
    client: Client,
    producer: Producer,
    consumer: Consumer,
    group: String,
    next: u64,
}

impl<'a> Service<'a> {
    async fn start(scene: &'a Scene) -> Self {
        let (client, group) = (scene.client(&[("auto.offset.reset", "earliest")]), unique("group"));
        let consumer = client.consumer().group_id(&group).commit_mode(CommitMode::Manual);
        let consumer = consumer.assign([TopicPartition::new(&scene.topic, 0)]).unwrap();
        let producer = client.producer().build().unwrap();
        let mut service = Self { scene, client, producer, consumer, group, next: 0 };
        service.works().await;
        service
    }

    /// Produces, fetches and commits one record.
    async fn works(&mut self) {
        self.scene.write(&self.producer, 0, self.next).await;
        let records = within("a record", self.consumer.recv()).await.unwrap();
        assert_eq!(records.last().value(), Some(self.next.to_string().as_bytes()));
        within("a commit", self.consumer.commit()).await.unwrap();
        self.next += 1;
        let committed = self.scene.kafka.committed(&self.group, &self.scene.topic).await;
        assert_eq!(committed[&0], self.next as i64);
    }
}

fn rewrite_topics(
    scene: &Scene,
    edit: impl Fn(&mut MetadataResponseTopic) + Send + 'static,
) -> Rule {
    scene
        .proxy
        .on::<MetadataRequest>()
        .rewrite_reply(move |it| it.topics.iter_mut().for_each(&edit))
}

#[tokio::test]
async fn everything_resumes_after_all_brokers_get_new_addresses() {
    let scene = Scene::new(&[1]).await;
    let named = |host, address: &str| format!("{host}:{}", address.rsplit_once(':').unwrap().1);
    let seeds: Vec<_> = scene.kafka.bootstrap().split(',').collect();
    for (host, seed) in seeds.iter().flat_map(|it| [("old.invalid", it), ("new.invalid", it)]) {
        scene.proxy.on_dial().to(&named(host, seed)).redirect(seed);
    }
    let has_moved = Arc::new(AtomicBool::new(false));
    let host = {
        let has_moved = has_moved.clone();
        move || StrBytes::from(if has_moved.load(Relaxed) { "new.invalid" } else { "old.invalid" })
    };
    let coordinator = host.clone();
    scene.proxy.on::<MetadataRequest>().rewrite_reply(move |reply| {
        reply.brokers.iter_mut().for_each(|broker| broker.host = host());
    });
    scene.proxy.on::<FindCoordinatorRequest>().rewrite_reply(move |reply| {
        match &mut reply.coordinators[..] {
            [] => reply.host = coordinator(),
            found => found.iter_mut().for_each(|found| found.host = coordinator()),
        }
    });
    let mut service = Service::start(&scene).await;

    has_moved.store(true, Relaxed);
    for seed in &seeds {
        scene.proxy.on_dial().to(&named("old.invalid", seed)).refuse();
    }
    scene.proxy.reset_connections();
    service.works().await;

    scene.proxy.clear_history();
    service.client.partitions(&scene.topic).await.unwrap();
    let asked = scene.proxy.requests::<MetadataRequest>();
    assert!(asked[0].address.starts_with("new.invalid"), "learned brokers come before seeds");
}

#[tokio::test]
async fn nothing_is_written_read_or_committed_at_another_cluster() {
    let scene = Scene::new(&[1]).await;
    let mut service = Service::start(&scene).await;
    scene.write(&service.producer, 0, 1).await;
    within("a record to commit", service.consumer.recv()).await.unwrap();
    let other = scene.proxy.on::<MetadataRequest>().rewrite_reply(|reply| {
        reply.cluster_id = Some("another".into());
    });
    scene.proxy.reset_connections();
    scene.proxy.clear_history();

    let delivery = scene.send(&service.producer, 0, 2).await;
    let commit = service.consumer.commit();
    other.fired_times(12).await;
    let apis: Vec<_> = scene.proxy.history().iter().map(|it| it.api).collect();
    assert!(
        apis.iter().all(|api| matches!(api, ApiKey::ApiVersions | ApiKey::Metadata)),
        "{apis:?}"
    );

    other.remove();
    written(delivery).await;
    within("the commit", commit).await.unwrap();
    within("a record", service.consumer.recv()).await.unwrap();
}

#[tokio::test]
async fn a_silent_coordinator_is_looked_up_again_and_a_loading_one_is_waited_for() {
    let scene = Scene::new(&[1]).await;
    let mut service = Service::start(&scene).await;
    let commits = || scene.proxy.on::<OffsetCommitRequest>();
    let loading = commits().times(2).fail(ResponseError::CoordinatorLoadInProgress);
    service.works().await;
    assert_eq!(loading.count(), 2);

    let lookups = scene.proxy.on::<FindCoordinatorRequest>().observe();
    let silence = commits().once().blackhole();
    let time_passes = async {
        silence.fired().await;
        skip_seconds(30).await;
    };
    tokio::join!(service.works(), time_passes);
    assert!(lookups.count() > 0);
}

#[tokio::test]
async fn a_silent_broker_does_not_hold_up_metadata() {
    let scene = Scene::new(&[1]).await;
    let client = scene.client(&[("request.timeout.ms", "600000")]);
    client.partitions(&scene.topic).await.unwrap();
    let silence = scene.proxy.on::<MetadataRequest>().once().blackhole();
    within("another broker's answer", client.partitions(&scene.topic)).await.unwrap();
    assert_eq!(silence.count(), 1);
}

#[tokio::test]
async fn a_long_poll_holds_up_nothing_and_outlasts_the_request_timeout() {
    let scene = Scene::new(&[1]).await;
    let client = scene.client(&[("fetch.max.wait.ms", "100000"), ("heartbeat.interval.ms", "100")]);
    let idle = scene.kafka.new_topic().replicas(&[&[1, 2, 3]]).create().await;
    let (group, fetches) = (unique("group"), scene.proxy.on::<FetchRequest>().observe());
    let mut consumer = client.consumer().group_id(&group).subscribe([&idle]).unwrap();
    let is_waiting = async || {
        let last = scene.proxy.requests::<FetchRequest>().pop();
        last.is_some_and(|it| it.body.max_wait_ms == 100_000 && it.reply().is_none())
    };
    tokio::select! {
        records = consumer.recv() => panic!("{records:?}"),
        () = eventually("a long poll", is_waiting) => {}
    }
    scene.write(&client.producer().build().unwrap(), 0, 0).await;
    within("a commit", consumer.commit()).await.unwrap();
    within("a lookup", consumer.watermarks(&TopicPartition::new(&idle, 0))).await.unwrap();
    scene.proxy.on::<HeartbeatRequest>().observe().fired_times(2).await;

    let before = fetches.count();
    skip_seconds(31).await;
    never(MOMENT * 2, "another fetch", fetches.fired_times(before + 1)).await;
}

#[tokio::test]
async fn a_stalled_connection_attempt_ends_and_names_its_phase() {
    let scene = Scene::new(&[1]).await;
    let connect = || {
        let builder = scene.kafka.client_through(&scene.proxy).set("default.api.timeout.ms", 1);
        builder.set("socket.connection.setup.timeout.ms", 100).connect()
    };
    scene.proxy.on::<ApiVersionsRequest>().stop_reading();
    eventually("a timeout in the handshake", async || {
        failure(connect()).await.to_string().contains("asking for its API versions")
    })
    .await;
    scene.proxy.on_dial().hold();
    let error = failure(connect()).await;
    assert_eq!(error.kind(), ErrorKind::Timeout);
    assert_mentions(&error, &["dialling", "socket.connection.setup.timeout.ms"]);
}

#[tokio::test]
async fn a_timeout_names_the_leader_that_cannot_be_reached() {
    let scene = Scene::new(&[1]).await;
    let leader = scene.kafka.address(1).await;
    scene.proxy.on_dial().to(&leader).refuse();
    let producer = scene.producer(&[("delivery.timeout.ms", "300")]);
    eventually("a timeout with its cause", async || {
        let error = failure(scene.send(&producer, 0, 0).await).await;
        assert!(error.kind() == ErrorKind::Timeout && !error.is_outcome_unknown());
        error.to_string().contains(&format!("broker 1 at {leader}: dialling failed"))
    })
    .await;
}

#[tokio::test]
async fn versions_are_chosen_for_each_broker_and_unknown_tags_are_skipped() {
    let scene = Scene::new(&[1, 2, 3]).await;
    let (old, broken) = (scene.kafka.address(1).await, scene.kafka.address(3).await);
    let offers = |address| scene.proxy.on::<ApiVersionsRequest>().to(address);
    offers(&old).limit_versions(ApiKey::Produce, 0..=7);
    offers(&broken).limit_versions(ApiKey::Produce, 0..=2);
    rewrite_topics(&scene, |topic| {
        topic.topic_id = Default::default();
        topic.unknown_tagged_fields.insert(99, "from the future".into());
    });
    let service = Service::start(&scene).await;
    scene.write(&service.producer, 1, 0).await;
    let mut versions: Vec<_> =
        scene.proxy.requests::<ProduceRequest>().iter().map(|it| it.version).collect();
    versions.dedup();
    assert!(matches!(versions[..], [7, 8..=12]), "without ids, topics go by name: {versions:?}");

    let error = failure(scene.send(&service.producer, 2, 0).await).await;
    assert!(error.kind() == ErrorKind::Unsupported && !error.is_outcome_unknown());
}

#[tokio::test]
async fn sequences_survive_a_topic_that_metadata_leaves_out_for_a_while() {
    let scene = Scene::new(&[1]).await;
    let producer = scene.producer(&[("metadata.max.age.ms", "0"), ("retry.backoff.max.ms", "0")]);
    scene.write(&producer, 0, 0).await;
    let stale = rewrite_topics(&scene, |topic| {
        topic.error_code = ResponseError::UnknownTopicOrPartition.code();
        topic.partitions.clear();
    });
    stale.fired_times(2).await;
    scene.write(&producer, 0, 1).await;

    // In the end the brokers are believed.
    skip_seconds(11).await;
    let next = scene.record(0, "2");
    stale.fired_times(stale.count() + 4).await;
    let mut delivery = producer.try_send(next).unwrap();
    support::never(MOMENT, "a write to a topic that is gone", &mut delivery).await;
    stale.remove();
    within("the topic's return", delivery).await.unwrap();
    scene.assert_log(0, 0..3).await;
}

#[tokio::test]
async fn a_replayed_answer_does_not_move_the_leader_back_or_cause_a_flood() {
    let scene = Scene::new(&[1]).await;
    let producer = scene.producer(&[("metadata.max.age.ms", "50")]);
    scene.write(&producer, 0, 0).await;
    let answers = scene.proxy.requests::<MetadataRequest>();
    let old = answers.iter().filter_map(|it| it.reply()?.topics.pop()).next().unwrap();
    scene.kafka.move_leader(&scene.topic, 0, 2).await;
    scene.write(&producer, 0, 1).await;

    let start = tokio::time::Instant::now();
    let replay = rewrite_topics(&scene, move |topic| *topic = old.clone());
    replay.fired_times(4).await;
    scene.proxy.clear_history();
    scene.write(&producer, 0, 2).await;
    let first = scene.proxy.requests::<ProduceRequest>().remove(0);
    // After ten seconds the older answer rightly wins.
    assert!(first.address == scene.kafka.address(2).await || start.elapsed().as_secs() >= 10);
    assert!(start.elapsed() >= Duration::from_millis(20) * replay.count() as u32);
}

#[tokio::test]
async fn leaders_are_followed_when_their_epochs_are_constant_or_absent() {
    let scene = Scene::new(&[1]).await;
    scene.proxy.on::<ApiVersionsRequest>().limit_versions(ApiKey::Produce, 0..=9); // no hints
    for (first, epoch, leader) in [(0, 7, 2), (2, -1, 3)] {
        let rule = rewrite_topics(&scene, move |topic| {
            topic.partitions.iter_mut().for_each(|it| it.leader_epoch = epoch);
        });
        let producer = scene.producer(&[]);
        scene.write(&producer, 0, first).await;
        scene.kafka.move_leader(&scene.topic, 0, leader).await;
        scene.write(&producer, 0, first + 1).await;
        rule.remove();
    }
    scene.assert_log(0, 0..4).await;
}

#[tokio::test]
async fn a_producer_follows_a_topic_that_is_created_again_with_fewer_partitions() {
    let scene = Scene::new(&[1, 1]).await;
    let producer = scene.producer(&[]);
    for (number, leader) in [(0, 2), (1, 1)] {
        scene.kafka.move_leader(&scene.topic, 0, leader).await;
        scene.write(&producer, 0, number).await;
    }
    scene.kafka.delete_topic(&scene.topic).await;
    let queued = scene.send(&producer, 0, 2).await;
    scene.kafka.new_topic().name(&scene.topic).replicas(&[&[3, 1, 2]]).create().await;
    // Kafka 2.4 has no topic ids, and refuses a sequence that it does not know. If a broker that was
    // not the leader had the record before that, nothing can tell whether it is written.
    let first = match within("the queued record", queued).await {
        Err(error) if error.code() == Some(klamm::ErrorCode::UNKNOWN_PRODUCER_ID) => {
            assert!(error.is_outcome_unknown(), "{error}");
            None
        }
        outcome => outcome.map(|_| Some(2)).unwrap(),
    };
    for key in ["a", "b", "c", "d"] {
        written(producer.send(Record::new(&scene.topic, "3").key(key)).await.unwrap()).await;
    }
    scene.assert_log(0, first.into_iter().chain([3; 4])).await;
}

#[tokio::test]
async fn connections_and_metadata_are_kept_only_while_they_are_used() {
    let scene = Scene::new(&[1]).await;
    let mut unused: Vec<_> = (0..100).map(|_| scene.producer(&[])).collect();
    tokio::time::sleep(MOMENT).await;
    assert!(scene.proxy.dials().is_empty());
    unused.truncate(1);

    scene.write(&unused[0], 0, 0).await;
    let asked = scene.proxy.requests::<MetadataRequest>();
    assert!(asked.iter().all(|it| it.body.topics.as_ref().is_some_and(|it| it.len() <= 1)));
    skip_seconds(200).await;
    let are_closed = async || scene.proxy.open_connections().is_empty();
    eventually("idle connections to close", are_closed).await;
    skip_seconds(400).await;
    tokio::time::sleep(MOMENT).await;
    assert!(unused[0].metrics().partitions.is_empty(), "the idle topic is forgotten");
    unused[0].try_send(scene.record(0, "1")).unwrap().detach();
    scene.write(&unused[0], 0, 2).await;
    scene.assert_log(0, 0..3).await;
}

#[tokio::test]
async fn a_connection_that_a_load_balancer_has_forgotten_costs_at_most_one_request_timeout() {
    // The first is forgotten only after the client has retired it, as on Azure.
    for (forgotten_after, timeouts) in [(240, 0), (20, 1)] {
        let scene = Scene::new(&[1]).await;
        let producer = scene.producer(&[]);
        scene.write(&producer, 0, 0).await;
        let idle = Duration::from_secs(forgotten_after);
        let forgotten = scene.proxy.on::<ProduceRequest>().after_idle(idle).blackhole();
        skip_seconds(forgotten_after).await;
        tokio::time::sleep(MOMENT).await;
        let delivery = scene.send(&producer, 0, 1).await;
        for count in 1..=timeouts {
            forgotten.fired_times(count).await;
            skip_seconds(30).await;
        }
        written(delivery).await;
        assert_eq!(forgotten.count(), timeouts);
        scene.assert_log(0, 0..2).await;
    }
}

#[tokio::test]
async fn a_new_leader_is_found_by_hints_alone_while_metadata_names_the_old_one() {
    let scene = Scene::new(&[1]).await;
    // Clients of their own, so that neither learns from the hint that the other was given.
    let (mut reader, producer) = (Service::start(&scene).await, scene.producer(&[]));
    scene.write(&producer, 0, 1).await;
    within("a record", reader.consumer.recv()).await.unwrap();
    let answers = scene.proxy.requests::<MetadataRequest>();
    let old = answers.iter().filter_map(|it| it.reply()?.topics.pop()).next().unwrap();
    rewrite_topics(&scene, move |topic| *topic = old.clone());
    scene.kafka.move_leader(&scene.topic, 0, 2).await;
    scene.write(&producer, 0, 2).await;
    assert_eq!(within("a record", reader.consumer.recv()).await.unwrap().first().offset(), 2);
}

#[tokio::test]
async fn a_topic_that_gains_an_id_in_an_upgrade_is_still_the_same_topic() {
    let scene = Scene::new(&[1]).await;
    let before = rewrite_topics(&scene, |topic| topic.topic_id = Default::default());
    let mut service = Service::start(&scene).await;
    before.remove();
    service.client.partitions(&scene.topic).await.unwrap();
    for _ in 0..2 {
        service.works().await;
    }
    scene.assert_log(0, 0..3).await;
}

#[tokio::test]
async fn a_broker_without_producer_ids_is_answered_with_the_setting_that_needs_none() {
    let (kafka, proxy) = (support::Kafka::get().await, support::Proxy::new());
    proxy.on::<support::messages::ApiVersionsRequest>().hide_api(support::ApiKey::InitProducerId);
    let (client, topic) = (kafka.client_through(&proxy).build().unwrap(), kafka.topic(1).await);
    let send = async |is_idempotent| {
        let producer = client.producer().idempotence(is_idempotent).build()?;
        producer.send(klamm::Record::new(&topic, "v")).await?.await
    };
    let error = within("a refusal", send(true)).await.unwrap_err();
    assert!(error.to_string().contains("enable.idempotence=false"), "{error}");
    within("a write", send(false)).await.unwrap();
}
