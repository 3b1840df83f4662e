//! What is particular to one protocol.

use std::time::Duration;

use klamm::assignor::{Assignment, Assignor, Group, Subscription};
use klamm::testing::TestCluster;
use klamm::{ConsumerBuilder, ErrorCode, ErrorKind, testing};
use support::Rebalancing::{Eager, Kip848};
use support::messages::*;
use support::{Habit, ResponseError, Team, Worker, eventually, within};

use super::{assigned, proxied, quiet, recv, revoking, scene, seconds, simulation};

/// Gives everything to the member that bids most.
struct Auction(u8);

impl Assignor for Auction {
    fn name(&self) -> &str {
        "auction"
    }

    fn user_data(&self, _: &Subscription) -> Option<bytes::Bytes> {
        Some(vec![self.0].into())
    }

    fn assign(&self, group: &Group) -> Assignment {
        let mut assignment = Assignment::new();
        for topic in group.topics() {
            let winner = group.subscribers(topic).max_by_key(|it| it.user_data()[0]).unwrap();
            group.partitions(topic).for_each(|partition| assignment.give(winner, partition));
        }
        assignment
    }
}

#[tokio::test]
async fn a_custom_assignor_divides_a_live_group() {
    let (kafka, team) = scene(Eager, 3).await;
    let mut low = team.join(team.member().assignor(Auction(1)));
    low.owns(3).await;
    let mut high = team.join(team.member().assignor(Auction(2)));
    high.owns(3).await;
    assert!(low.assignment().is_empty());
    assert_eq!(kafka.classic_group(&team.group).await.assignor, "auction");
    tokio::join!(low.leave(), high.leave());
}

#[tokio::test]
async fn roundrobin_and_sticky_divide_a_live_group() {
    let (kafka, team) = scene(Eager, 4).await;
    for strategy in ["roundrobin", "sticky"] {
        let member = team.member().set("partition.assignment.strategy", strategy);
        let (mut first, mut second) = (team.join(member.clone()), team.join(member));
        tokio::join!(first.owns(2), second.owns(2));
        assert!(first.assignment().is_disjoint(&second.assignment()));
        assert_eq!(kafka.classic_group(&team.group).await.assignor, strategy);
        tokio::join!(first.leave(), second.leave());
    }
}

#[tokio::test]
async fn a_member_with_no_assignor_in_common_is_told_which_setting_to_change() {
    let (_kafka, team) = scene(Eager, 1).await;
    let first = team.join(team.member());
    first.owns(1).await;
    let mut second = team.subscribe(team.member().set("partition.assignment.strategy", "sticky"));
    let error = within("the refusal", second.recv()).await.unwrap_err();
    assert!(error.to_string().contains("partition.assignment.strategy"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_sync_that_keeps_failing_backs_off_and_is_reported() {
    let (cluster, team) = simulation(Eager, 1);
    let fault = cluster.on(testing::ApiKey::SyncGroup).always();
    let fault = fault.fail(ErrorCode::COORDINATOR_NOT_AVAILABLE);
    let mut consumer = team.subscribe(quiet(team.member()).api_timeout(seconds(30)));
    let error = within("the report", consumer.recv()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Timeout, "{error}");
    assert!(fault.times_fired() < 60, "{} syncs", fault.times_fired());
    fault.clear();
    assigned(&mut consumer).await;
}

#[tokio::test]
async fn a_cluster_without_the_consumer_protocol_gives_an_error_that_names_the_setting() {
    let check = async |team: &Team, member: ConsumerBuilder| {
        let error = within("the error", team.subscribe(member).recv()).await.unwrap_err();
        assert!(error.is_fatal() && error.kind() == ErrorKind::Unsupported, "{error}");
        assert!(error.to_string().contains("group.protocol"), "{error}");
    };
    let (kafka, team) = super::eviction(Kip848, 1).await;
    let (too_old, member) = proxied(&kafka, &team);
    too_old.on::<ApiVersionsRequest>().hide_api(ApiKey::ConsumerGroupHeartbeat);
    check(&team, member).await;

    let (switched_off, member) = proxied(&kafka, &team);
    switched_off.on::<ConsumerGroupHeartbeatRequest>().fail(ResponseError::UnsupportedVersion);
    check(&team, member).await;

    let not_upgraded = TestCluster::builder().set("group.version", 0).start().unwrap();
    check(&team, team.member_on(not_upgraded.client())).await;
}

#[tokio::test]
async fn lost_heartbeat_replies_fence_nobody() {
    let (kafka, team) = scene(Kip848, 4).await;
    let start = || {
        let (proxy, member) = proxied(&kafka, &team);
        let mut count = 0;
        let every_third = move |_: &_| {
            count += 1;
            count % 3 == 0
        };
        proxy.on::<ConsumerGroupHeartbeatRequest>().when(every_third).lose_reply();
        team.join(member)
    };
    let workers = team.under_load(async {
        let mut first = start();
        first.progresses().await;
        let mut second = start();
        second.progresses().await;
        let third = start();
        first.leave().await;
        third.progresses().await;
        second.leave().await;
        [first, second, third]
    });
    let mut workers = workers.await;
    assert_eq!(team.repeats(&workers.each_ref()).await, []);
    workers[2].leave().await;
}

#[tokio::test]
async fn a_late_heartbeat_reply_does_not_disturb_the_next_membership() {
    let (kafka, team) = scene(Kip848, 1).await;
    let (proxy, member) = proxied(&kafka, &team);
    let mut consumer = team.subscribe(member);
    assigned(&mut consumer).await;
    let goodbye = proxy.on::<ConsumerGroupHeartbeatRequest>().when(|it| it.member_epoch < 0);
    let goodbye = goodbye.hold_reply();
    consumer.unsubscribe().unwrap();
    drop(revoking(&mut consumer).await);
    drop(consumer.next_event());
    goodbye.fired().await;
    consumer.subscribe([&team.topic]).unwrap();
    goodbye.release();

    let mut worker = Worker::start(consumer, Habit::Committing);
    team.write(1).await;
    assert_eq!(team.repeats(&[&worker]).await, []);
    worker.leave().await;
}

#[tokio::test]
async fn a_commit_with_a_stale_epoch_is_retried() {
    let (kafka, team) = scene(Kip848, 1).await;
    team.write(1).await;
    let (proxy, member) = proxied(&kafka, &team);
    let mut consumer = team.subscribe(member);
    recv(&mut consumer).await;
    let stale = proxy.on::<OffsetCommitRequest>().times(2).fail(ResponseError::StaleMemberEpoch);
    consumer.commit().await.unwrap();
    assert_eq!(stale.count(), 2);
    assert_eq!(kafka.committed(&team.group, &team.topic).await, [(0, 1)].into());
}

#[tokio::test]
async fn a_heartbeat_claims_partitions_whose_topic_is_still_being_looked_up() {
    let (kafka, team) = scene(Kip848, 2).await;
    let (proxy, member) = proxied(&kafka, &team);
    let lagging = proxy.on::<MetadataRequest>().rewrite_reply(|reply| reply.topics.clear());
    let worker = team.join(member.allow_auto_create_topics(false));
    let claims_both = |it: &ConsumerGroupHeartbeatRequest| {
        it.topic_partitions.iter().flatten().any(|topic| topic.partitions == [0, 1])
    };
    eventually("the claim", async || {
        proxy.requests().iter().any(|request| claims_both(&request.body))
    })
    .await;
    lagging.remove();
    worker.owns(2).await;
}

under!(both_protocols: slow_heartbeats_leave_room_for_commits);
async fn slow_heartbeats_leave_room_for_commits(rebalancing: support::Rebalancing) {
    let (kafka, team) = scene(rebalancing, 1).await;
    team.write(1).await;
    let (proxy, member) = proxied(&kafka, &team);
    let mut consumer = team.subscribe(member);
    recv(&mut consumer).await;
    let latency = Duration::from_millis(600);
    let classic = proxy.on::<HeartbeatRequest>().delay(latency);
    let incremental = proxy.on::<ConsumerGroupHeartbeatRequest>().delay(latency);
    eventually("a slow heartbeat", async || classic.count() + incremental.count() > 0).await;
    within("the commit", consumer.commit()).await.unwrap();
}

#[tokio::test]
async fn a_member_keeps_to_the_versions_that_it_is_allowed() {
    let ((kafka, team), proxy) = (scene(Eager, 1).await, support::Proxy::new());
    let client = kafka.client_through(&proxy).set("api.version.max", "JoinGroup=4, ApiVersions=2");
    team.write(1).await;
    recv(&mut team.subscribe(team.member_on(client))).await;
    let joins = proxy.requests::<JoinGroupRequest>();
    assert!(!joins.is_empty() && joins.iter().all(|it| it.version == 4));
    assert!(proxy.requests::<ApiVersionsRequest>().iter().all(|it| it.version == 2));

    for mistake in ["Join=4", "JoinGroup=1", "JoinGroup"] {
        let error = kafka.client().set("api.version.max", mistake).build().unwrap_err();
        assert!(error.to_string().contains("such as JoinGroup=5"), "{error}");
    }
}
