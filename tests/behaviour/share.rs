//! Share groups, as one or two workers see them.

use std::collections::BTreeSet;
use std::time::Duration;

use klamm::admin::{GroupState, GroupType};
use klamm::health::Status;
use klamm::testing::TestCluster;
use klamm::{
    Client, ErrorCode, ErrorKind, HandlerError, Record, SeekTo, ShareConsumer, ShareRecord,
    TopicPartition,
};
use support::messages::{
    GroupId, ShareAcknowledgeRequest, ShareAcknowledgeResponse, ShareFetchRequest,
    ShareGroupHeartbeatRequest,
};
use support::{Kafka, Proxy, ResponseError, eventually, never, unique, within, within_limit};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

const MOMENT: Duration = Duration::from_millis(700);

struct Queue {
    kafka: Kafka,
    proxy: Proxy,
    client: Client,
    topic: String,
    group: String,
}

impl Queue {
    /// One partition with a batch for each of `count` records.
    async fn with(count: usize) -> Self {
        let kafka = Kafka::get().await;
        let (topic, group) = (kafka.topic(1).await, kafka.share_group(&[]).await);
        let client = kafka.client().connect().await.unwrap();
        let queue = Self { kafka, proxy: Proxy::new(), client, topic, group };
        queue.write(count).await;
        queue
    }

    async fn write(&self, count: usize) {
        let producer = self.client.producer().build().unwrap();
        for _ in 0..count {
            producer.send(Record::new(&self.topic, "job")).await.unwrap().await.unwrap();
        }
    }

    fn worker(&self) -> ShareConsumer {
        self.client.share_consumer().group_id(&self.group).subscribe([&self.topic]).unwrap()
    }

    fn proxied_worker(&self, settings: support::Settings<'_>) -> ShareConsumer {
        let builder = self.kafka.client_through(&self.proxy).build().unwrap().share_consumer();
        let builder =
            settings.iter().fold(builder, |builder, (name, value)| builder.set(name, value));
        builder.group_id(&self.group).subscribe([&self.topic]).unwrap()
    }
}

async fn take(worker: &mut ShareConsumer) -> ShareRecord {
    within("a record", worker.recv()).await.unwrap()
}

async fn failure(worker: &mut ShareConsumer) -> klamm::Error {
    within("an error", worker.recv()).await.unwrap_err()
}

fn delivery(record: &ShareRecord) -> (i64, u32) {
    (record.offset(), record.delivery_count())
}

#[tokio::test]
async fn only_released_and_dropped_records_come_again_and_only_five_times() {
    let queue = Queue::with(4).await;
    let mut worker = queue.worker();
    let mut seen = Vec::new();
    while seen.len() < 9 {
        let record = take(&mut worker).await;
        seen.push(delivery(&record));
        match delivery(&record) {
            (0, _) | (2, 2) => record.accept().await.unwrap(),
            (1, _) => record.reject().await.unwrap(),
            (2, _) => record.release().await.unwrap(),
            _ => drop(record),
        }
    }
    seen.sort();
    assert_eq!(seen, [(0, 1), (1, 1), (2, 1), (2, 2), (3, 1), (3, 2), (3, 3), (3, 4), (3, 5)]);
    never(MOMENT, "a record", worker.recv()).await;
    worker.close().await.unwrap();
}

#[tokio::test]
async fn each_record_of_several_leaders_comes_once_though_every_receive_is_cancelled() {
    let queue = Queue::with(0).await;
    let topic = queue.kafka.topic(6).await;
    let producer = queue.client.producer().set("compression.type", "lz4").build().unwrap();
    let value = |number: i32| number.to_string().repeat(10);
    for number in 0..3000 {
        let (key, value) = (number.to_string(), value(number));
        let record = Record::new(&topic, &value).key(&key).header("h", &key).partition(number % 6);
        producer.send(record).await.unwrap().detach();
    }
    producer.close().await.unwrap();

    let builder = queue.client.share_consumer().group_id(&queue.group);
    let (mut worker, mut seen) = (builder.subscribe([&topic]).unwrap(), BTreeSet::new());
    let receiving = async {
        while seen.len() < 3000 {
            let Some(record) = futures::FutureExt::now_or_never(worker.recv()) else {
                tokio::time::sleep(Duration::from_millis(1)).await;
                continue;
            };
            let record = record.unwrap();
            let number = record.offset() as i32 * 6 + record.partition();
            assert!(record.value() == Some(value(number).as_bytes()) && seen.insert(number));
            assert_eq!((record.header("h"), record.delivery_count()), (record.key(), 1));
            record.accept();
        }
    };
    within("all records", receiving).await;
    assert_eq!(worker.assignment().len(), 6);
    worker.close().await.unwrap();
}

#[tokio::test]
async fn a_fetch_that_is_too_large_to_keep_decoded_comes_whole() {
    let queue = Queue::with(0).await;
    let producer = queue.client.producer().set("compression.type", "zstd").build().unwrap();
    let values = Vec::from_iter((0..10).map(|byte| vec![byte; 900_000]));
    for value in &values {
        producer.send(Record::new(&queue.topic, value)).await.unwrap().await.unwrap();
    }
    queue.proxy.on::<ShareFetchRequest>().rewrite_request(|request| request.max_records = 10);
    let mut worker = queue.proxied_worker(&[]);
    for value in &values {
        let record = take(&mut worker).await;
        assert!(record.value() == Some(value) && record.delivery_count() == 1);
        record.accept();
    }
}

#[tokio::test]
async fn a_topic_can_come_and_go_while_a_record_of_another_is_held() {
    let mut queue = Queue::with(1).await;
    let steady = std::mem::replace(&mut queue.topic, unique("late"));
    let leader = queue.kafka.leader(&steady, 0).await;
    let builder = queue.client.share_consumer().allow_auto_create_topics(false);
    let mut worker = builder.group_id(&queue.group).subscribe([&steady, &queue.topic]).unwrap();
    let held = take(&mut worker).await;
    for _ in 0..2 {
        never(MOMENT, "a record", worker.recv()).await;
        let topic = queue.kafka.new_topic().name(&queue.topic);
        topic.replicas(&[&[leader, leader % 3 + 1]]).create().await;
        queue.client = queue.kafka.client().build().unwrap();
        queue.write(1).await;
        let record = take(&mut worker).await;
        assert_eq!(delivery(&record), (0, 1));
        record.accept().await.unwrap();
        queue.kafka.delete_topic(&queue.topic).await;
    }
    held.accept().await.unwrap();
}

#[tokio::test]
async fn closing_and_dropping_send_what_is_decided_and_release_the_rest() {
    let queue = Queue::with(3).await;
    let mut first = queue.worker();
    let (done, held) = (take(&mut first).await, take(&mut first).await);
    done.accept();
    first.close().await.unwrap();
    let error = held.accept().await.unwrap_err();
    assert_eq!((error.kind(), error.offset()), (ErrorKind::Unacknowledged, Some(1)));
    assert!(error.to_string().contains("was closed") && !error.is_outcome_unknown(), "{error}");

    let mut second = queue.worker();
    let record = within_limit(Duration::from_secs(20), "a released record", second.recv()).await;
    let record = record.unwrap();
    assert_eq!(record.offset(), 1);
    let acknowledgement = record.accept();
    drop(second);
    acknowledgement.await.unwrap();
    assert_eq!(take(&mut queue.worker()).await.offset(), 2);
}

#[tokio::test]
async fn a_lost_connection_fails_the_old_delivery_and_not_the_new_one() {
    let queue = Queue::with(1).await;
    let mut worker = queue.proxied_worker(&[]);
    let old = take(&mut worker).await;
    queue.proxy.reset_connections();
    let new = take(&mut worker).await;
    assert_eq!(new.offset(), 0);

    old.reject();
    let error = failure(&mut worker).await;
    assert_eq!((error.kind(), error.offset()), (ErrorKind::Unacknowledged, Some(0)));
    assert!(!error.is_fatal() && error.topic_partition() == Some(new.topic_partition()));

    queue.proxy.on::<ShareAcknowledgeRequest>().once().lose_reply();
    assert!(new.accept().await.unwrap_err().is_outcome_unknown());
    queue.write(1).await;
    assert_eq!(take(&mut worker).await.offset(), 1);
}

#[tokio::test]
async fn a_refused_acknowledgement_is_reported_once() {
    let queue = Queue::with(3).await;
    let mut worker = queue.proxied_worker(&[]);
    let records = [take(&mut worker).await, take(&mut worker).await, take(&mut worker).await];
    let [awaited, forgotten, last] = records;
    queue.proxy.on::<ShareAcknowledgeRequest>().rewrite_reply(|reply| {
        for partition in reply.responses.iter_mut().flat_map(|topic| &mut topic.partitions) {
            partition.error_code = ResponseError::InvalidRecordState.code();
        }
    });
    assert_eq!(awaited.accept().await.unwrap_err().code(), Some(ErrorCode::INVALID_RECORD_STATE));
    forgotten.accept();
    assert_eq!(failure(&mut worker).await.offset(), Some(1));
    last.accept();
    assert_eq!(worker.close().await.unwrap_err().offset(), Some(2));
}

#[tokio::test]
async fn a_worker_outlives_its_session_and_its_membership() {
    let queue = Queue::with(1).await;
    let mut worker = queue.proxied_worker(&[]);
    let record = take(&mut worker).await;
    let unknown = ResponseError::ShareSessionNotFound.code();
    let forget = move |_: &_| ShareAcknowledgeResponse::default().with_error_code(unknown);
    queue.proxy.on::<ShareAcknowledgeRequest>().once().answer(forget);
    assert_eq!(record.accept().await.unwrap_err().code(), Some(ErrorCode::SHARE_SESSION_NOT_FOUND));
    let record = take(&mut worker).await;
    assert_eq!(record.offset(), 0);

    let heartbeats = || queue.proxy.on::<ShareGroupHeartbeatRequest>();
    let rejoin = heartbeats().when(|request| request.member_epoch == 0).observe();
    heartbeats().once().fail(ResponseError::NotCoordinator);
    heartbeats().once().fail(ResponseError::UnknownMemberId);
    rejoin.fired().await;
    record.accept().await.unwrap();
    queue.write(1).await;
    assert_eq!(delivery(&take(&mut worker).await), (1, 1));
}

#[tokio::test]
async fn a_new_leader_delivers_again_what_the_old_one_had_locked() {
    let queue = Queue::with(2).await;
    let mut worker = queue.worker();
    take(&mut worker).await.accept().await.unwrap();
    let held = take(&mut worker).await;
    let next = queue.kafka.leader(&queue.topic, 0).await % 3 + 1;
    queue.kafka.move_leader(&queue.topic, 0, next).await;

    let again = take(&mut worker).await;
    assert_eq!(again.offset(), 1);
    assert_eq!(held.accept().await.unwrap_err().kind(), ErrorKind::Unacknowledged);
    again.accept().await.unwrap();
    worker.close().await.unwrap();
}

#[tokio::test]
async fn a_corrupt_batch_is_reported_and_released_and_its_neighbours_are_delivered() {
    let queue = Queue::with(3).await;
    let all = |request: &mut ShareFetchRequest| request.max_records = 3;
    queue.proxy.on::<ShareFetchRequest>().rewrite_request(all);
    let mut is_first = true;
    queue.proxy.on::<ShareFetchRequest>().rewrite_reply(move |reply| {
        let partitions = reply.responses.iter_mut().flat_map(|topic| &mut topic.partitions);
        for records in partitions.filter_map(|it| it.records.as_mut()).filter(|it| !it.is_empty()) {
            let mut bytes = records.to_vec();
            bytes[records.len() / 2] ^= u8::from(std::mem::take(&mut is_first));
            *records = bytes.into();
        }
    });
    let mut worker = queue.proxied_worker(&[]);
    let error = failure(&mut worker).await;
    assert_eq!((error.kind(), error.offset()), (ErrorKind::Corrupt, Some(1)), "{error}");
    for expected in [(0, 1), (2, 1), (1, 2)] {
        let record = take(&mut worker).await;
        assert_eq!(delivery(&record), expected);
        record.accept().await.unwrap();
    }
}

#[tokio::test]
async fn an_outage_is_reported_and_closing_keeps_its_deadline() {
    let queue = Queue::with(1).await;
    let settings = [("default.api.timeout.ms", "2000"), ("close.timeout.ms", "200")];
    let outage = queue.proxy.on::<ShareFetchRequest>().reset();
    let mut worker = queue.proxied_worker(&settings);
    let error = failure(&mut worker).await;
    assert!(error.kind() == ErrorKind::Timeout && !error.is_fatal(), "{error}");
    outage.remove();

    let record = support::eventually_some("a record", async || worker.recv().await.ok()).await;
    let held = queue.proxy.on::<ShareAcknowledgeRequest>().hold_request();
    record.accept();
    held.fired().await;
    let error = within_limit(Duration::from_secs(10), "closing", worker.close()).await.unwrap_err();
    assert!(
        error.is_outcome_unknown() && error.to_string().contains("close.timeout.ms"),
        "{error}"
    );
}

#[tokio::test]
async fn a_consumer_groups_name_is_refused() {
    let queue = Queue::with(1).await;
    let group = unique("classic");
    queue.kafka.commit(&group, &queue.topic, 0, 0).await;
    let builder = queue.client.share_consumer().group_id(group);
    let mut worker = builder.subscribe([&queue.topic]).unwrap();
    let error = failure(&mut worker).await;
    assert!(error.is_fatal() && error.to_string().contains("another type"), "{error}");
    assert_eq!(worker.close().await.unwrap_err().code(), Some(ErrorCode::GROUP_ID_NOT_FOUND));
}

#[tokio::test]
async fn a_record_is_decoded_or_named_in_the_error() {
    let queue = Queue::with(1).await;
    let mut worker = queue.worker();
    let record = take(&mut worker).await;
    assert_eq!(record.decode::<Option<&str>, &str>().unwrap(), (None, "job"));
    let error = record.decode::<&str, ()>().unwrap_err();
    assert_eq!((error.kind(), error.offset()), (ErrorKind::Encoding, Some(0)));
    crate::producer::assert_mentions(&error, &["the key at offset 0", &queue.topic, "null"]);
}

#[tokio::test]
async fn a_share_group_is_described_moved_and_deleted() {
    let queue = Queue::with(3).await;
    let (admin, group) = (queue.client.admin(), &queue.group);
    let partition = TopicPartition::new(&queue.topic, 0);
    let listed = async || admin.list_groups().await.unwrap().into_iter().find(|it| it.id == *group);
    let standing = async || {
        let lags = admin.group_lag(group).await.unwrap().into_result().unwrap();
        lags.get(&partition).map(|it| (it.committed, it.lag))
    };
    let move_to = async |to| admin.reset_group_offsets(group, [(partition.clone(), to)]).await;

    let mut worker = queue.worker();
    let mut held = Vec::new();
    for _ in 0..3 {
        held.push(take(&mut worker).await);
    }
    let described = admin.describe_groups([group]).await.into_result().unwrap().remove(group);
    let described = described.unwrap();
    assert_eq!((described.group_type, described.state), (GroupType::Share, GroupState::Stable));
    let [member] = &described.members[..] else { panic!("{described:?}") };
    assert_eq!(member.assignment, std::slice::from_ref(&partition));
    assert_eq!(listed().await.unwrap().group_type, GroupType::Share);
    for record in held.extract_if(.., |it| it.offset() != 1) {
        record.accept().await.unwrap();
    }
    eventually("one unfinished record", async || standing().await == Some((1, 1))).await;
    let refusal = move_to(SeekTo::Start).await.into_result().unwrap_err();
    assert_eq!(refusal.code(), Some(ErrorCode::NON_EMPTY_GROUP));
    let refusal = admin.delete_groups([group]).await.into_result().unwrap_err();
    assert_eq!(refusal.code(), Some(ErrorCode::NON_EMPTY_GROUP));

    worker.close().await.unwrap();
    move_to(SeekTo::Offset(2)).await.into_result().unwrap();
    assert_eq!(standing().await, Some((2, 1)));
    let mut worker = queue.worker();
    assert_eq!(delivery(&take(&mut worker).await), (2, 1));
    worker.close().await.unwrap();

    admin.delete_group_offsets(group, [partition.clone()]).await.into_result().unwrap();
    assert_eq!(standing().await, None);
    admin.delete_groups([group]).await.into_result().unwrap();
    // A goodbye that comes late does not bring the group back.
    let goodbye =
        ShareGroupHeartbeatRequest::default().with_group_id(GroupId(group.clone().into()));
    let goodbye = goodbye.with_member_id("late".into()).with_member_epoch(-1);
    let reply = queue.kafka.call(queue.kafka.coordinator(group).await, 1, &goodbye).await;
    assert_eq!(reply.error_code, ResponseError::GroupIdNotFound.code());
    assert_eq!(listed().await, None);
}

#[tokio::test]
async fn a_share_group_forgets_only_whole_topics_and_takes_no_consumers() {
    let queue = Queue::with(0).await;
    let (topic, admin) = (queue.kafka.topic(2).await, queue.client.admin());
    let builder = queue.client.share_consumer().group_id(&queue.group);
    let worker = builder.subscribe([&topic]).unwrap();
    eventually("an assignment", async || worker.assignment().len() == 2).await;
    worker.close().await.unwrap();
    let partitions = [0, 1].map(|it| TopicPartition::new(&topic, it));
    let starts = partitions.clone().map(|it| (it, SeekTo::Start));
    admin.reset_group_offsets(&queue.group, starts).await.into_result().unwrap();
    let partly = admin.delete_group_offsets(&queue.group, [partitions[0].clone()]).await;
    assert_eq!(partly.into_result().unwrap_err().kind(), ErrorKind::Config);

    let mut consumer = queue.client.consumer().group_id(&queue.group).subscribe([&topic]).unwrap();
    let error = within("an error", consumer.recv()).await.unwrap_err();
    assert_eq!(error.code(), Some(ErrorCode::INCONSISTENT_GROUP_PROTOCOL), "{error}");
}

#[tokio::test]
async fn a_pool_accepts_rejects_and_holds_a_record_through_an_outage() {
    let (queue, quick) = (Queue::with(3).await, Duration::from_millis(5));
    let (dead, (note, mut calls)) = (queue.kafka.topic(1).await, mpsc::unbounded_channel());
    let (stop, stopped) = oneshot::channel::<()>();
    let pool = queue.worker().concurrently(2).retry_backoff(quick, quick).shutdown_on(stopped);
    let run = tokio::spawn(pool.dead_letter(queue.client.producer(), &dead).run(move |record| {
        note.send((delivery(&record), record.attempt())).unwrap();
        std::future::ready(match (record.offset(), record.attempt()) {
            (0, ..8) => Err(HandlerError::transient("down").into()),
            (1, _) => Err(HandlerError::permanent("poison").into()),
            _ => Ok(()),
        })
    }));
    let mut seen = BTreeSet::new();
    while seen.len() < 10 {
        assert!(seen.insert(within("a call", calls.recv()).await.unwrap()));
    }
    drop(stop);
    within("the end", run).await.unwrap().unwrap();
    let outage = (1..=8).map(|attempt| ((0, 1), attempt));
    assert_eq!(seen, outage.chain([((1, 1), 1), ((2, 1), 1)]).collect());
    assert_eq!(queue.kafka.end_offsets(&dead).await, [1]);

    queue.write(1).await;
    assert_eq!(delivery(&take(&mut queue.worker()).await), (3, 1));
}

#[tokio::test(start_paused = true)]
async fn a_large_pool_keeps_its_locks_through_a_long_outage_and_says_that_it_is_stuck() {
    let builder = TestCluster::builder().in_memory().set("share.auto.offset.reset", "earliest");
    let cluster = builder.start().unwrap();
    let (client, (note, mut handled)) =
        (cluster.client().build().unwrap(), mpsc::unbounded_channel());
    let producer = client.producer().build().unwrap();
    for _ in 0..64 {
        producer.send(Record::new("jobs", "job").partition(0)).await.unwrap().detach();
    }
    producer.close().await.unwrap();

    let back_at = Instant::now() + Duration::from_secs(900);
    let worker = client.share_consumer().group_id("pool").subscribe(["jobs"]).unwrap();
    let pool = worker.concurrently(64);
    let monitor = pool.monitor();
    tokio::spawn(pool.run(move |record| {
        std::future::ready(match Instant::now() < back_at {
            true => Err(HandlerError::transient("the database is down").into()),
            false => note.send(delivery(&record)).map_err(Into::into),
        })
    }));
    sleep_until(back_at - MOMENT).await;
    let metrics = monitor.metrics().unwrap();
    let health = metrics.health.to_string();
    let is_told = metrics.health.status() == Status::Stuck && health.contains("database is down");
    assert_eq!((metrics.lost_locks, is_told), (0, true), "{health}");
    for _ in 0..64 {
        assert_eq!(within("a record", handled.recv()).await.unwrap().1, 1);
    }
}

#[tokio::test]
async fn without_dead_letters_a_pool_rejects_poison_and_stops_at_any_other_failure() {
    let queue = Queue::with(2).await;
    let run = queue.worker().concurrently(1).run(|record| async move {
        Err(if record.offset() == 0 {
            HandlerError::permanent("poison").into()
        } else {
            "?".into()
        })
    });
    let error = within("the end", run).await.unwrap_err();
    assert_eq!((error.kind(), error.offset()), (ErrorKind::Handler, Some(1)));
    assert_eq!(delivery(&take(&mut queue.worker()).await), (1, 2));
}

#[tokio::test]
async fn a_new_subscription_keeps_what_is_held_and_leaves_the_rest_to_others() {
    let queue = Queue::with(3).await;
    let (mut worker, other) = (queue.worker(), queue.kafka.topic(1).await);
    take(&mut worker).await.accept().await.unwrap();
    let held = take(&mut worker).await;
    let producer = queue.client.producer().build().unwrap();
    producer.send(Record::new(&other, "job")).await.unwrap().await.unwrap();

    assert_eq!(worker.subscribe([""; 0]).unwrap_err().kind(), ErrorKind::Config);
    worker.subscribe([&other]).unwrap();
    assert_eq!(take(&mut worker).await.topic(), other);
    assert_eq!(worker.assignment(), [TopicPartition::new(&other, 0)]);
    held.accept().await.unwrap();
    assert_eq!(take(&mut queue.worker()).await.offset(), 2);
}

#[tokio::test]
async fn a_blocking_worker_needs_no_runtime() {
    let (queue, (done, ended)) = (Queue::with(1).await, oneshot::channel());
    let (builder, topic, group) = (queue.kafka.client(), queue.topic.clone(), queue.group.clone());
    std::thread::spawn(move || {
        let client = builder.connect_blocking().unwrap();
        let mut worker =
            client.share_consumer(|it| it.group_id(group).subscribe([&topic])).unwrap();
        worker.subscribe([&topic]).unwrap();
        drop(worker.recv().unwrap());
        let record = worker.recv().unwrap();
        assert_eq!(delivery(&record), (0, 2));
        worker.wait(record.accept()).unwrap();
        assert!(worker.recv_timeout(MOMENT / 7).unwrap().is_none());
        done.send(worker.close()).unwrap();
    });
    within("the calls", ended).await.unwrap().unwrap();
}
