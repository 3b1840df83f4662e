//! Ways of calling, and of connecting, that must not stop a client for good.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use klamm::testing::TestCluster;
use klamm::{
    BrokerAddress, Client, CommitMode, Consumer, ConsumerBuilder, Dialer, Event, Record, SeekTo,
    Socket, TopicPartition,
};
use support::messages::{
    ConsumerGroupHeartbeatRequest, HeartbeatRequest, MetadataRequest, OffsetCommitRequest,
    SyncGroupRequest,
};
use support::{ApiKey, Kafka, Proxy, Rebalancing, ResponseError, Team, eventually, within};
use tokio::time::{Instant, sleep};

const RECORDS: usize = 20;
const TURN: Duration = Duration::from_millis(300);

/// Hands out `RECORDS` records, one at a time.
async fn backlog(kafka: &Kafka) -> Consumer {
    let team = Team::new(kafka, Rebalancing::Eager, 1).await;
    team.write(RECORDS as i64).await;
    team.member().max_poll_records(1).assign([team.partition(0)]).unwrap()
}

#[tokio::test]
async fn receiving_gets_its_share_of_a_select_whose_other_arm_is_always_ready() {
    let kafka = Kafka::get().await;
    let (mut consumer, mut received) = (backlog(&kafka).await, 0);
    let select = async {
        while received < RECORDS {
            tokio::select! {
                records = consumer.recv() => received += records.unwrap().len(),
                () = async {} => sleep(Duration::from_millis(2)).await,
            }
        }
    };
    within("every record", select).await;
}

#[tokio::test]
async fn a_member_whose_stream_is_left_in_mid_call_gives_way_and_comes_back() {
    let kafka = Kafka::get().await;
    let team = Team::new(&kafka, Rebalancing::Eager, 1).await;
    let consumer = team.subscribe(team.member().set("max.poll.interval.ms", 2000));
    let (monitor, mut stream) = (consumer.monitor(), consumer.into_stream());
    let owned = || monitor.metrics().unwrap().partitions.len();
    eventually("an assignment", async || stream.next().now_or_never().is_none() && owned() == 1)
        .await;
    team.write(1).await;
    eventually("it to leave", async || owned() == 0).await;
    assert_eq!(within("the record", stream.next()).await.unwrap().unwrap().offset(), 0);
}

#[tokio::test]
async fn receiving_works_with_one_poll_now_and_then() {
    let kafka = Kafka::get().await;
    let (mut consumer, mut received) = (backlog(&kafka).await, 0);
    eventually("every record", async || {
        received += consumer.recv().now_or_never().map_or(0, |it| it.unwrap().len());
        received == RECORDS
    })
    .await;
}

#[tokio::test]
async fn a_call_from_another_runtime_leaves_nothing_behind_on_it() {
    let kafka = Kafka::get().await;
    for has_ended in [false, true] {
        let team = Team::new(&kafka, Rebalancing::Eager, 3).await;
        team.write(1).await;
        let client = kafka.client().set("auto.offset.reset", "earliest").build().unwrap();
        let (admin, topic) = (client.admin(), team.topic.clone());
        let visit = tokio::task::spawn_blocking(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let runtime = runtime.unwrap();
            // This dials each broker.
            let ends = (0..3).map(|index| (TopicPartition::new(&topic, index), SeekTo::End));
            let offsets = admin.list_offsets(ends);
            runtime.block_on(offsets).into_result().unwrap();
            (!has_ended).then_some(runtime)
        });
        let idle = visit.await.unwrap();

        let mut consumer = client.consumer().assign((0..3).map(|it| team.partition(it))).unwrap();
        for _ in 0..3 {
            // Before a request could time out.
            let limit = Duration::from_secs(25);
            support::within_limit(limit, "a record", consumer.recv()).await.unwrap();
        }
        idle.into_iter().for_each(tokio::runtime::Runtime::shutdown_background);
    }
}

/// Every name has two addresses. The first accepts and hangs up.
struct TwoAddresses(Proxy);

impl Dialer for TwoAddresses {
    fn dial<'a>(&'a self, _: &'a BrokerAddress) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        Box::pin(async { Ok(Box::new(tokio::io::duplex(1).0) as _) })
    }

    fn dial_after<'a>(
        &'a self,
        to: &'a BrokerAddress,
        failures: usize,
    ) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        if failures.is_multiple_of(2) { self.dial(to) } else { self.0.dial(to) }
    }
}

#[tokio::test]
async fn a_name_whose_first_address_hangs_up_is_reached_at_its_second() {
    let kafka = Kafka::get().await;
    let (topic, seed) = (kafka.topic(1).await, kafka.address(1).await);
    let client = Client::builder(seed).dialer(TwoAddresses(Proxy::new())).build().unwrap();
    let producer = client.producer().build().unwrap();
    let write = async { producer.send(Record::new(&topic, "v")).await?.await };
    assert_eq!(within("a delivery", write).await.unwrap().offset(), Some(0));
}

#[tokio::test]
async fn rebootstrap_required_dials_the_bootstrap_name_again() {
    const SEED: &str = "seed.invalid:9092";
    let (kafka, proxy) = (Kafka::get().await, Proxy::new());
    let dials = proxy.on_dial().to(SEED).redirect(&kafka.address(1).await);
    proxy.on::<MetadataRequest>().to(SEED).skip(1).once().rewrite_reply(|reply| {
        reply.error_code = ResponseError::RebootstrapRequired.code();
    });
    for broker in kafka.brokers().await {
        proxy.on_dial().to(&kafka.address(broker).await).refuse();
    }
    let client = Client::builder(SEED).dialer(proxy.clone()).build().unwrap();
    for _ in 0..2 {
        within("metadata", client.partitions(&kafka.topic(1).await)).await.unwrap();
    }
    assert!(dials.count() >= 2, "{:?}", proxy.dials());
}

#[tokio::test]
async fn an_idle_kip_848_member_joins_again_when_its_group_has_been_deleted() {
    let (kafka, proxy) = (Kafka::get().await, Proxy::new());
    let team = Team::expiring(&kafka, Rebalancing::Kip848, 1).await;
    let member = team.join(team.member_on(kafka.client_through(&proxy)));
    member.owns(1).await;
    let held = proxy.on::<ConsumerGroupHeartbeatRequest>().hold_request();
    let admin = kafka.client().build().unwrap().admin();
    let is_deleted = async || admin.delete_groups([&team.group]).await.into_result().is_ok();
    eventually("the session to end", is_deleted).await;

    let joins = proxy.on::<ConsumerGroupHeartbeatRequest>().when(|it| it.member_epoch == 0);
    let joins = joins.observe();
    held.release();
    joins.fired().await;
    team.write(1).await;
    eventually("a record", async || !member.records().is_empty()).await;
}

#[tokio::test]
async fn a_sync_that_never_arrives_costs_a_session_and_not_a_poll_interval() {
    let (kafka, proxy) = (Kafka::get().await, Proxy::new());
    let team = Team::expiring(&kafka, Rebalancing::Eager, 1).await;
    let swallowed = proxy.on::<SyncGroupRequest>().once().hold_request();
    let member = team.member_on(kafka.client_through(&proxy));
    team.join(member.session_timeout(Duration::from_secs(6))).owns(1).await;
    assert_eq!(swallowed.count(), 1);
}

#[tokio::test]
async fn a_follower_whose_sync_is_lost_asks_again_without_a_rebalance() {
    let (kafka, proxy) = (Kafka::get().await, Proxy::new());
    let team = Team::new(&kafka, Rebalancing::Eager, 2).await;
    let leader = team.join(team.member());
    leader.owns(2).await;
    proxy.on::<SyncGroupRequest>().once().lose_reply();
    team.join(team.member_on(kafka.client_through(&proxy))).owns(1).await;
    let history = proxy.history();
    let from_first_sync = history.iter().skip_while(|it| it.api != ApiKey::SyncGroup);
    assert_eq!(from_first_sync.filter(|it| it.api == ApiKey::JoinGroup).count(), 0);
}

#[tokio::test]
async fn an_assignment_that_comes_after_the_group_has_moved_on_is_not_taken() {
    let (kafka, proxy) = (Kafka::get().await, Proxy::new());
    let team = Team::new(&kafka, Rebalancing::Cooperative, 2).await;
    let hasty = |member: ConsumerBuilder| member.set("max.poll.interval.ms", 3000);
    let unheard = proxy.on::<HeartbeatRequest>().hold_request();
    let late = proxy.on::<SyncGroupRequest>().once().hold_reply();
    let first = team.subscribe(hasty(team.member_on(kafka.client_through(&proxy))));
    let first = tokio::spawn(size_of_first_assignment(first));
    late.fired().await;
    let second = team.join(hasty(team.member()));
    second.owns(2).await;
    late.release();
    unheard.release();
    assert_eq!(within("an assignment", first).await.unwrap(), 1);
}

async fn size_of_first_assignment(mut consumer: Consumer) -> usize {
    loop {
        match consumer.next_event().await.unwrap() {
            Event::Assigned(partitions) if !partitions.is_empty() => return partitions.len(),
            _ => {}
        }
    }
}

#[tokio::test]
async fn a_kip_848_member_hears_of_a_revocation_that_went_to_its_late_heartbeat() {
    let (kafka, proxy) = (Kafka::get().await, Proxy::new());
    let team = Team::new(&kafka, Rebalancing::Kip848, 2).await;
    let client = kafka.client_through(&proxy).request_timeout(Duration::from_secs(3));
    let first = team.join(team.member_on(client));
    first.owns(2).await;
    let is_bare = |it: &ConsumerGroupHeartbeatRequest| it.topic_partitions.is_none();
    let late = proxy.on::<ConsumerGroupHeartbeatRequest>().when(is_bare).once().hold_request();
    late.fired().await;
    let late_index = proxy.requests::<ConsumerGroupHeartbeatRequest>().len() - 1;
    let answer = |index: usize| {
        let heartbeats = proxy.requests::<ConsumerGroupHeartbeatRequest>();
        heartbeats.get(index).and_then(|heartbeat| heartbeat.reply())
    };
    eventually("its repeat", async || answer(late_index + 1).is_some()).await;

    let later = proxy.on::<ConsumerGroupHeartbeatRequest>().hold_request();
    let second = team.subscribe(team.member());
    eventually("a second member", async || second.metrics().rebalances > 0).await;
    late.release();
    eventually("the late answer", async || answer(late_index).is_some()).await;
    later.release();
    eventually("a handover", async || second.assignment().len() == 1).await;
}

under!(both_protocols: turns_that_block_the_only_thread_keep_their_partitions_and_are_committed);
async fn turns_that_block_the_only_thread_keep_their_partitions_and_are_committed(
    rebalancing: Rebalancing,
) {
    const SESSION: Duration = Duration::from_secs(6);
    const TURNS: i64 = 10;
    let kafka = Kafka::get().await;
    let team = Team::expiring(&kafka, rebalancing, 1).await;
    team.write(TURNS).await;
    let member = team.member().max_poll_records(1).set("auto.commit.interval.ms", 1000);
    let mut member = team.subscribe(match rebalancing {
        Rebalancing::Kip848 => member,
        _ => member.session_timeout(SESSION),
    });
    let mut next = 0;
    while next < TURNS {
        match within("a record", member.next_event()).await.unwrap() {
            Event::Records(records) => {
                assert_eq!(records.first().offset(), next);
                next += 1;
                std::thread::sleep(SESSION / 5);
            }
            Event::Lost(_) => panic!("lost before offset {next}"),
            _ => {}
        }
    }
    assert!(member.metrics().commits >= 2, "{:?}", member.metrics());
}

/// A member with a short session, and more than that of turns which block for `TURN` each.
async fn member_with_blocking_turns(kafka: &Kafka) -> (Team, Consumer) {
    let team = Team::new(kafka, Rebalancing::Eager, 1).await;
    team.write(RECORDS as i64).await;
    let member = team.subscribe(team.member().session_timeout(TURN * 12));
    (team, member)
}

#[tokio::test]
async fn a_stream_that_blocks_the_only_thread_keeps_its_partition() {
    let kafka = Kafka::get().await;
    let (team, member) = member_with_blocking_turns(&kafka).await;
    let mut streams = member.split().unwrap();
    let mut stream = within("a stream", streams.recv()).await.unwrap().unwrap();
    for _ in 0..RECORDS {
        within("a record", stream.recv()).await.expect("the partition is kept").mark_done();
        std::thread::sleep(TURN);
    }
    drop(stream);
    within("the close", streams.close()).await.unwrap();
    assert_eq!(kafka.committed(&team.group, &team.topic).await[&0], RECORDS as i64);
}

#[tokio::test]
async fn concurrent_handlers_that_block_the_only_thread_keep_their_partition() {
    let kafka = Kafka::get().await;
    let (_team, member) = member_with_blocking_turns(&kafka).await;
    let turns = Arc::new(AtomicUsize::new(0));
    let counted = turns.clone();
    let run = member.concurrently(RECORDS).stop_at_end(true).run(move |_| {
        assert!(counted.fetch_add(1, Relaxed) < RECORDS, "a record came again");
        std::thread::sleep(TURN);
        async { Ok(()) }
    });
    within("the end", run).await.unwrap();
    assert_eq!(turns.load(Relaxed), RECORDS);
}

#[tokio::test]
async fn a_commit_that_finds_its_group_gone_only_loses_its_partitions() {
    let (kafka, proxy) = (Kafka::get().await, Proxy::new());
    let team = Team::new(&kafka, Rebalancing::Eager, 2).await;
    team.write(1).await;
    let member = team.member_on(kafka.client_through(&proxy)).commit_mode(CommitMode::Manual);
    // The group is not really gone, so the next join waits out the old membership.
    let mut member = team.subscribe(member.session_timeout(Duration::from_secs(6)));
    for _ in 0..2 {
        within("a record", member.recv()).await.unwrap();
    }
    proxy.on::<OffsetCommitRequest>().once().fail(ResponseError::GroupIdNotFound);
    // Nobody awaits it, so each kind of failure is told by a later call.
    drop(member.commit());
    assert_eq!(within("a record", member.recv()).await.unwrap().first().offset(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_long_poll_of_idle_partitions_does_not_starve_a_stream_with_a_backlog() {
    const BACKLOG: usize = 300;
    let cluster = TestCluster::builder().brokers(1).in_memory().start().unwrap();
    cluster.create_topic("orders", 2).unwrap();
    let client = cluster.client().set("auto.offset.reset", "earliest").build().unwrap();
    let producer = client.producer().build().unwrap();
    for _ in 0..BACKLOG {
        let record = Record::from_parts("orders", None, Some(&[0; 100_000]));
        producer.send(record.partition(0)).await.unwrap().detach();
    }
    producer.close().await.unwrap();
    let consumer = client.consumer().fetch_max_wait(Duration::from_secs(1));
    let consumer = consumer.assign(client.partitions("orders").await.unwrap());
    let mut streams = consumer.unwrap().split().unwrap();
    let (mut busy, began) = (streams.recv().await.unwrap().unwrap(), Instant::now());
    for _ in 0..BACKLOG {
        busy.recv().await.unwrap();
        sleep(Duration::from_millis(2)).await;
    }
    assert!(began.elapsed() < Duration::from_secs(1), "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_turn_longer_than_the_api_timeout_is_not_taken_for_a_stuck_backlog() {
    let cluster = TestCluster::builder().in_memory().start().unwrap();
    let client = cluster.client().set("auto.offset.reset", "earliest").build().unwrap();
    let producer = client.producer().build().unwrap();
    for _ in 0..5 {
        producer.send(Record::new("orders", "v").partition(0)).await.unwrap().await.unwrap();
    }
    let consumer = client.consumer().max_poll_records(1).assign([TopicPartition::new("orders", 0)]);
    let (mut backlog, mut received) = (consumer.unwrap().backlog().await.unwrap(), 0);
    while let Some(records) = backlog.recv().await.unwrap() {
        received += records.len();
        sleep(Duration::from_secs(90)).await;
    }
    assert_eq!(received, 5);
}

#[tokio::test(start_paused = true)]
async fn questions_about_other_topics_do_not_keep_metadata_from_being_refreshed() {
    let cluster = TestCluster::builder().in_memory().start().unwrap();
    ["orders", "other"].iter().for_each(|topic| cluster.create_topic(topic, 1).unwrap());
    let client = cluster.client().set("metadata.max.age.ms", 1000).build().unwrap();
    let member = client.consumer().group_id("billing").subscribe(["orders"]).unwrap();
    eventually("an assignment", async || member.assignment().len() == 1).await;
    cluster.grow_topic("orders", 2).unwrap();
    let questions = async {
        while member.assignment().len() < 2 {
            client.partitions("other").await.unwrap();
            sleep(Duration::from_millis(20)).await;
        }
    };
    within("the new partition", questions).await;
}
