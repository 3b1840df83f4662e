//! Groups shared with Java and librdkafka, and groups whose processes fail.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use klamm::{Client, CommitMode};
use support::Rebalancing::{self, Cooperative, Eager, Kip848};
use support::messages::JoinGroupRequest;
use support::{Habit, Kafka, Member, Proxy, RealKafka, Team, Worker, eventually, unique, within};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};

const RANGE: &str = "org.apache.kafka.clients.consumer.RangeAssignor";
const COOPERATIVE: &str = "org.apache.kafka.clients.consumer.CooperativeStickyAssignor";
const STRATEGY: &str = "partition.assignment.strategy";
const QUICK_COMMITS: (&str, &str) = ("auto.commit.interval.ms", "100");
/// Nobody is meant to expire, however busy the machine.
const LONG_SESSION: (&str, &str) = ("session.timeout.ms", "45000");

fn handled(witnesses: &[&Member], workers: &[&Worker]) -> Vec<(i32, i64)> {
    let theirs = witnesses.iter().flat_map(|it| it.records()).map(|it| (it.partition, it.offset));
    theirs.chain(workers.iter().flat_map(|it| it.records())).collect()
}

/// Waits until each member has two partitions, and sees that new records are read once and committed.
async fn share_evenly(kafka: &Kafka, team: &Team, witnesses: &[&Member], workers: &[&Worker]) {
    eventually("an even division", async || {
        let theirs = witnesses.iter().map(|it| it.assignment());
        let shares: Vec<_> = theirs.chain(workers.iter().map(|it| it.assignment())).collect();
        let owned: BTreeSet<_> = shares.iter().flatten().collect();
        shares.iter().all(|share| share.len() == 2) && owned.len() == 2 * shares.len()
    })
    .await;
    let (earlier, before) = (team.written(), handled(witnesses, workers));
    team.write(3).await;
    let fresh = || handled(witnesses, workers).into_iter().filter(|it| !before.contains(it));
    assert_eq!(team.repeats_among(|| earlier.iter().copied().chain(fresh()).collect()).await, []);
    let ends: BTreeMap<_, _> = (0..).zip(kafka.end_offsets(&team.topic).await).collect();
    eventually("the commits", async || kafka.committed(&team.group, &team.topic).await == ends)
        .await;
}

async fn each_client_leads_in_turn(rebalancing: Rebalancing, assignor: &str, class: &str) {
    let kafka = RealKafka::shared().await;
    let team = Team::new(&kafka, rebalancing, 6).await;
    let (proxy, topics) = (Proxy::new(), [team.topic.as_str()]);
    let settings = |client, strategy| {
        [("client.id", client), (STRATEGY, strategy), QUICK_COMMITS, LONG_SESSION]
    };
    let start_java =
        async || kafka.java().with(&settings("java", class)).member(&team.group, &topics).await;
    let start_kcat = || kafka.kcat().with(&settings("kcat", assignor)).member(&team.group, &topics);
    let member = team.member_on(kafka.client_through(&proxy).set("client.id", "klamm"));
    let start_klamm = || team.join(member.clone().set(QUICK_COMMITS.0, QUICK_COMMITS.1));
    let check = async |leader: &str, java: &Member, kcat: &Member, klamm: &Worker| {
        share_evenly(&kafka, &team, &[java, kcat], &[klamm]).await;
        let joined = proxy.requests::<JoinGroupRequest>().pop().unwrap().reply().unwrap();
        assert!(joined.leader.starts_with(leader), "{joined:?}");
        assert_eq!(joined.protocol_name.as_deref(), Some(assignor));
    };

    // Whoever is alone in the group leads it from then on.
    let mut klamm = start_klamm();
    klamm.owns(6).await;
    let (mut kcat, mut java) = (start_kcat(), start_java().await);
    check("klamm", &java, &kcat, &klamm).await;

    tokio::join!(klamm.leave(), java.close());
    kcat.owns(6).await;
    let (mut klamm, java) = (start_klamm(), start_java().await);
    check("kcat", &java, &kcat, &klamm).await;

    tokio::join!(klamm.leave(), kcat.close());
    java.owns(6).await;
    let (mut klamm, kcat) = (start_klamm(), start_kcat());
    check("java", &java, &kcat, &klamm).await;
    klamm.leave().await;
}

#[tokio::test]
async fn each_client_leads_in_turn_under_range() {
    each_client_leads_in_turn(Eager, "range", RANGE).await;
}

#[tokio::test]
async fn each_client_leads_in_turn_under_cooperative_sticky() {
    each_client_leads_in_turn(Cooperative, "cooperative-sticky", COOPERATIVE).await;
}

#[tokio::test]
async fn a_group_rolls_from_eager_to_cooperative_under_load() {
    let kafka = RealKafka::shared().await;
    let team = Team::new(&kafka, Eager, 6).await;
    let start = |strategies| team.join(team.member().set(STRATEGY, strategies));
    let java = kafka.java().with(&[(STRATEGY, &format!("{COOPERATIVE},{RANGE}")), LONG_SESSION]);
    let java = java.member(&team.group, &[&team.topic]).await;
    let mut workers = vec![start("range"), start("range")];
    java.owns(2).await;

    team.under_load(async {
        for (oldest, (strategies, agreed)) in [
            ("cooperative-sticky,range", "range"),
            ("cooperative-sticky,range", "cooperative-sticky"),
            ("cooperative-sticky", "cooperative-sticky"),
            ("cooperative-sticky", "cooperative-sticky"),
        ]
        .into_iter()
        .enumerate()
        {
            workers[oldest].leave().await;
            workers.push(start(strategies));
            workers[oldest + 2].progresses().await;
            eventually(agreed, async || kafka.classic_group(&team.group).await.assignor == agreed)
                .await;
        }
    })
    .await;
    let all = Vec::from_iter(&workers);
    assert_eq!(team.repeats_among(|| handled(&[&java], &all)).await, []);
    for worker in &mut workers[4..] {
        worker.leave().await;
    }
}

#[tokio::test]
async fn members_of_both_protocols_and_all_clients_share_a_group() {
    let kafka = RealKafka::shared().await;
    let team = Team::new(&kafka, Kip848, 8).await;
    let topics = [team.topic.as_str()];
    let member = team.member().set(QUICK_COMMITS.0, QUICK_COMMITS.1);
    let mut classic = team.join(member.clone().set("group.protocol", "classic"));
    let mut kcat = kafka.kcat().with(&[QUICK_COMMITS, LONG_SESSION]).member(&team.group, &topics);
    tokio::join!(classic.owns(4), kcat.owns(4));

    let java = kafka.java().with(&[("group.protocol", "consumer"), QUICK_COMMITS]);
    let (mut modern, java) = (team.join(member), java.member(&team.group, &topics).await);
    share_evenly(&kafka, &team, &[&java, &kcat], &[&classic, &modern]).await;

    kcat.close().await;
    team.under_load(async {
        classic.progresses().await;
        classic.leave().await;
        tokio::join!(modern.owns(4), java.owns(4));
        modern.progresses().await;
        modern.leave().await;
    })
    .await;
    assert_eq!(team.repeats_among(|| handled(&[&java, &kcat], &[&classic, &modern])).await, []);
}

#[tokio::test]
async fn no_commit_goes_backwards_when_the_coordinator_is_killed() {
    let kafka = RealKafka::exclusive().await;
    let coordinator = kafka.coordinator("any").await;
    let mut teams = Vec::new();
    let newest = kafka.has_consumer_protocol().await.then_some(Kip848);
    for rebalancing in [Eager, Cooperative].into_iter().chain(newest) {
        let mut team = Team::expiring(&kafka, rebalancing, 2).await;
        while kafka.coordinator(&team.group).await != coordinator {
            team.group = unique("group");
        }
        if rebalancing == Kip848 {
            kafka.lengthen_session(&team.group).await;
        }
        teams.push(team);
    }
    let [ready, killed] = [(); 2].map(|()| tokio::sync::Barrier::new(teams.len()));
    let play = async |team: &Team| {
        let member = team.member().commit_mode(CommitMode::Manual);
        let mut workers =
            [(); 2].map(|()| Worker::start(team.subscribe(member.clone()), Habit::Committing));
        let outage = async {
            for worker in &workers {
                worker.owns(1).await;
                worker.progresses().await;
            }
            if ready.wait().await.is_leader() {
                kafka.kill(coordinator).await;
            }
            killed.wait().await;
            let moved = async || kafka.coordinator(&team.group).await != coordinator;
            eventually("a new coordinator", moved).await;
            tokio::join!(workers[0].progresses(), workers[1].progresses());
        };
        let repeats = async {
            team.under_load(outage).await;
            team.repeats(&workers.each_ref()).await
        };
        let repeats = tokio::select! {
            repeats = repeats => repeats,
            () = watch_commits(&kafka, team) => unreachable!(),
        };
        assert_eq!(repeats, []);
        for worker in &mut workers {
            worker.leave().await;
        }
    };
    futures::future::join_all(teams.iter().map(play)).await;
}

/// The embedded cluster has no such topics.
#[tokio::test]
async fn a_pattern_takes_in_kafkas_own_topics_only_if_asked() {
    let kafka = RealKafka::shared().await;
    let team = Team::new(&kafka, Eager, 1).await;
    kafka.commit(&unique("group"), &team.topic, 0, 0).await;
    for (is_excluded, expected) in
        [(true, vec![&*team.topic]), (false, vec!["__consumer_offsets", &team.topic])]
    {
        let member = team.member().group_id(unique("group")).exclude_internal_topics(is_excluded);
        let pattern = format!("{}|__consumer_offsets", team.topic);
        let consumer = member.subscribe_pattern(&pattern).unwrap();
        let partitions = consumer.subscribed_partitions().await.unwrap();
        let mut topics = Vec::from_iter(partitions.iter().map(|it| it.topic()));
        topics.dedup();
        assert_eq!(topics, expected);
    }
}

/// Never ends, unless by finding that a committed offset has fallen.
async fn watch_commits(kafka: &Kafka, team: &Team) {
    let mut furthest = BTreeMap::new();
    loop {
        let committed = kafka.stably_committed(&team.group, &team.topic).await;
        let has_held = |(partition, offset)| committed.get(partition) >= Some(offset);
        assert!(furthest.iter().all(has_held), "from {furthest:?} to {committed:?}");
        furthest = committed;
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

async fn signal(process: &Child, name: &str) {
    let id = process.id().unwrap().to_string();
    assert!(Command::new("kill").args(["-s", name, &id]).status().await.unwrap().success());
}

/// The test starts itself again as the member to suspend, which finds its task in a variable.
#[tokio::test]
async fn a_suspended_member_reports_the_loss_before_anything_more() {
    const NAME: &str = "groups::a_suspended_member_reports_the_loss_before_anything_more";
    const TASK: &str = "KLAMM_TEST_MEMBER";
    if let Ok(task) = std::env::var(TASK) {
        return tell_an_event_for_each_line_of_input(&task).await;
    }
    let kafka = RealKafka::shared().await;
    let suspend = async |rebalancing, protocol: &str| {
        let team = Team::expiring(&kafka, rebalancing, 1).await;
        team.write(10).await;
        let mut child = Command::new(std::env::current_exe().unwrap())
            .args([NAME, "--exact", "--nocapture"])
            .env(TASK, [kafka.bootstrap(), &team.group, &team.topic, protocol].join(" "))
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let mut input = child.stdin.take().unwrap();
        let mut events = BufReader::new(child.stderr.take().unwrap()).lines();
        let mut next_event =
            async || within("an event", events.next_line()).await.unwrap().unwrap();
        input.write_all(b"\n\n").await.unwrap();
        assert!(next_event().await.starts_with("Assigned"));
        assert!(next_event().await.starts_with("Records"));

        signal(&child, "STOP").await;
        team.repeats(&[&team.join(team.member())]).await;
        input.write_all(b"\n").await.unwrap();
        signal(&child, "CONT").await;
        let event = next_event().await;
        assert!(event.starts_with("Lost"), "{event}");
    };
    let newest = kafka.has_consumer_protocol().await.then(|| suspend(Kip848, "consumer"));
    tokio::join!(suspend(Eager, "classic"), futures::future::join_all(newest));
}

async fn tell_an_event_for_each_line_of_input(task: &str) {
    let [brokers, group, topic, protocol] = Vec::from_iter(task.split(' '))[..] else { panic!() };
    let member = Client::builder(brokers).build().unwrap().consumer().group_id(group);
    let member = member.set("group.protocol", protocol).set("auto.offset.reset", "earliest");
    let member = member.set("session.timeout.ms", 6000).max_poll_records(1);
    let mut consumer = member.subscribe([topic]).unwrap();
    let mut input = BufReader::new(tokio::io::stdin()).lines();
    while input.next_line().await.unwrap().is_some() {
        let event = consumer.next_event().await.unwrap();
        eprintln!("{event:?}");
    }
}

/// Each partition's next offset and count, as the example has stored them.
fn rows(store: &Path, team: &Team) -> [String; 2] {
    let row = |index| std::fs::read_to_string(store.join(team.partition(index).to_string()));
    [0, 1].map(|index| row(index).unwrap_or_default())
}

#[tokio::test]
async fn the_own_offsets_example_counts_each_record_once_through_a_kill() {
    let kafka = RealKafka::shared().await;
    let (team, store) = (Team::new(&kafka, Eager, 2).await, tempfile::tempdir().unwrap());
    let start = || {
        let mut command = crate::programs::example("own_offsets");
        command.args(["-b", kafka.bootstrap(), "-t", &team.topic, "-G", &team.group]);
        command.args(["-X", "group.instance.id=counter", "-s"]).arg(store.path());
        command.stdout(Stdio::null()).kill_on_drop(true).spawn().unwrap()
    };
    let mut first = start();
    team.under_load(async {
        let has_begun = async || rows(store.path(), &team).iter().all(|row| !row.is_empty());
        eventually("the first counts", has_begun).await;
        first.kill().await.unwrap();
    })
    .await;
    team.write(5).await;

    let mut second = start();
    let count = team.written().len() / 2;
    let exact = [(); 2].map(|()| format!("{count} {count}\n"));
    eventually("exact counts", async || rows(store.path(), &team) == exact).await;
    signal(&second, "INT").await;
    assert!(within("the example's end", second.wait()).await.unwrap().success());
    assert!(kafka.committed(&team.group, &team.topic).await.is_empty());
}
