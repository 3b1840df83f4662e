//! The parts of a consumer's state, driven by hand. No task runs, so nothing is dialled.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::assignment::Assignment;
use super::commit_queue::{CommitBatch, CommitQueue, CommitResults};
use super::env::Env;
use super::event::Event;
use super::flow::Credit;
use super::index::FetchNeed;
use super::ownership::{Ownership, Parts};
use super::partition::Partition;
use super::poll_timer::PollTimer;
use super::progress::Offset;
use super::renewal::Renewer;
use super::subscription::{Selection, Subscription};
use crate::Client;
use crate::cluster::Leader;
use crate::cluster::rpc::ByPartition;
use crate::config::{CommitMode, Settings};
use crate::engine::Due;
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::types::{TopicId, TopicPartition};

fn name() -> TopicPartition {
    TopicPartition::new("orders", 0)
}

/// A consumer that was assigned one partition by hand.
struct Rig {
    env: Env,
    subscription: Subscription,
    ownership: Ownership,
    assignment: Assignment,
    commits: CommitQueue,
    timer: PollTimer,
    now: Instant,
}

impl Rig {
    fn new() -> Self {
        let client = Client::builder("127.0.0.1:1").build().unwrap();
        let (env, now) =
            (Env::new(client.cluster(), Arc::new(Settings::default())), Instant::now());
        let mut rig = Self {
            subscription: Subscription::new(),
            ownership: Ownership::new(None),
            assignment: Assignment::default(),
            commits: CommitQueue::new(&env, Renewer::Consumer, false, now),
            timer: PollTimer::new(&env.settings.consumer, now),
            env,
            now,
        };
        rig.assign([name()]);
        assert!(matches!(rig.env.events.take_next(), Some(Ok(Event::Assigned(_)))));
        rig
    }

    fn assign(&mut self, partitions: impl IntoIterator<Item = TopicPartition>) {
        let Self { env, subscription, ownership, assignment, commits, timer, now } = self;
        let selection = Selection::partitions(partitions).unwrap();
        subscription.select(selection, env).unwrap();
        let now = *now;
        let mut parts =
            Parts { is_running: true, subscription, assignment, commits, timer, env, now };
        ownership.reconcile(&mut parts);
    }

    fn commit(&mut self, offset: i64) -> oneshot::Receiver<CommitResults> {
        self.assignment.change(&name(), |it| it.set_position(Offset::at(offset), 0));
        self.commits.commit(None, (&mut self.assignment, &mut self.env), 0, self.now)
    }

    fn answer(&mut self, batch: CommitBatch, result: Result<()>) {
        let response = (batch, Ok(ByPartition([(name(), result)].into())));
        let parts = (&mut self.assignment, &mut self.env);
        self.commits.handle_response(response, parts, |error, _, _| error, self.now);
        self.ownership.finish_releasing(&mut self.assignment, &self.commits);
    }

    fn leader(&mut self) {
        let leader = Leader { node: 1, epoch: 0, topic_id: TopicId(1) };
        self.assignment.change(&name(), |it| it.set_leader(Some(leader), &self.env));
    }
}

#[tokio::test]
async fn an_answer_settles_only_the_commits_that_its_request_had() {
    let mut rig = Rig::new();
    let (mut first, batch) = (rig.commit(3), rig.commits.next_batch(Instant::now()));
    let mut second = rig.commit(5);
    rig.answer(batch, Ok(()));
    assert!(first.try_recv().unwrap()[0].1.is_ok() && second.try_recv().is_err());
    assert_eq!(rig.commits.next_batch(Instant::now()).commits[0].offset.next, 5);
}

#[tokio::test]
async fn a_commit_is_retried_until_its_time_is_up_and_then_names_the_cause() {
    let mut rig = Rig::new();
    let (mut results, batch) = (rig.commit(3), rig.commits.next_batch(Instant::now()));
    rig.answer(batch, Err(Error::broker(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS, None)));
    assert!(matches!(rig.commits.due(), Due::At(_)) && results.try_recv().is_err());

    let late = rig.now + Duration::from_secs(60);
    assert_eq!(rig.commits.timeout(), Due::At(late));
    rig.commits.handle_timeout((&mut rig.assignment, &mut rig.env), 0, late);
    let error = results.try_recv().unwrap().remove(0).1.unwrap_err();
    assert!(error.kind() == ErrorKind::Timeout && error.to_string().contains("LOAD_IN_PROGRESS"));
    assert_eq!(rig.commits.due(), Due::Never);
}

#[tokio::test]
async fn a_partition_is_owned_until_its_last_commit_has_an_outcome() {
    let mut rig = Rig::new();
    let (_results, batch) = (rig.commit(3), rig.commits.next_batch(Instant::now()));
    rig.assign([]);
    assert!(!rig.assignment.contains(&name()) && rig.ownership.owns_any());
    rig.answer(batch, Ok(()));
    assert!(rig.ownership.has_left());
}

#[tokio::test]
async fn a_partition_that_comes_back_looks_up_its_commit_only_once_that_has_landed() {
    let mut rig = Rig::new();
    let (_results, batch) = (rig.commit(3), rig.commits.next_batch(Instant::now()));
    rig.assign([]);
    rig.assign([name()]);
    rig.leader();
    assert!(rig.assignment.index().lookups().is_empty());
    rig.answer(batch, Ok(()));
    assert!(rig.assignment.index().lookups().contains(&name()));
}

#[tokio::test]
async fn what_a_partition_needs_follows_from_what_holds_it_back() {
    let Rig { env, now, .. } = &Rig::new();
    let mut partition = Partition::new(name(), CommitMode::Manual, env, *now);
    partition.set_leader(Some(Leader { node: 1, epoch: 0, topic_id: TopicId(1) }), env);
    assert!(partition.needs().needs_lookup && partition.needs().fetch == FetchNeed::Soon);
    partition.set_position(Offset::at(7), 0);
    assert!(matches!(partition.needs().fetch, FetchNeed::Now(it) if it.position.offset == 7));
    partition.set_credit(Credit::NONE);
    assert!(partition.needs().fetch == FetchNeed::WhenDrained);
    partition.revoke();
    assert!(partition.needs().fetch == FetchNeed::Never);
}
