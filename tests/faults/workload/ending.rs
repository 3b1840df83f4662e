//! The end of a run. Nothing here judges: a stage that runs out of time leaves its mark in the
//! history, and the checker finds it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use klamm::{Client, Event, IsolationLevel, OffsetReset};
use tokio::time::{Instant, sleep, timeout};

use super::content::received;
use super::plan::COPIES;
use super::{Phase, Workload, inputs, keys_of};
use crate::history::{History, Key, Operation, Polled, ProcessId, Role, Step};

const GLANCE: Duration = Duration::from_millis(250);

impl Workload {
    /// To be called when the last fault has ended. Lets the same clients recover and catch up,
    /// makes the final read, and closes them.
    pub(crate) async fn finish(mut self) {
        let (run, journal) = (self.run.clone(), &self.run.journal);
        journal.with(|history, now| history.calm_at = now);
        run.enter(Phase::Calm);
        let slots = run.plan.slots.len();
        self.until(async || journal.with(|history, _| has_recovered(history, slots))).await;

        run.enter(Phase::Draining);
        self.until(async || run.writers.load(Relaxed) == 0).await;
        if run.plan.habits.has_no_acks {
            // Nothing tells when the last requests have arrived.
            sleep(run.plan.timeouts.session).await;
        }
        let client = self.world.client().build().unwrap();
        let lasts = self.read(&client, inputs()).await;
        self.until(async || journal.with(|history, _| have_readers_had(history, &lasts))).await;
        if run.plan.slots.contains(&Role::Worker) {
            self.until(async || journal.with(|history, _| have_workers_had_all(history))).await;
        }
        for group in &run.plan.groups {
            let observer = client.consumer().group_id(&group.name).assign([]).unwrap();
            for (key, last) in &lasts {
                let partition = run.plan.partition(*key);
                let is_past = async || {
                    observer.committed(&partition).await.is_ok_and(|it| it > Some(last.offset))
                };
                // Slow handlers may need longer than a recovery, for as long as they get further.
                loop {
                    let before = journal.with(|history, _| distinct_commits(history));
                    if self.until(&is_past).await
                        || journal.with(|history, _| distinct_commits(history)) == before
                    {
                        break;
                    }
                }
            }
        }
        self.read(&client, keys_of(COPIES).collect()).await;

        self.until(async || self.complaints().is_empty()).await;
        let complaints = self.complaints();
        journal.with(|history, _| history.last_complaints = complaints);

        run.enter(Phase::Closing);
        let closing =
            async { while self.tasks.join_next().await.transpose().unwrap().is_some() {} };
        if timeout(run.plan.timeouts.recovery, closing).await.is_err() {
            run.journal.note(0, &Step::Break("not every process has ended".into()));
            self.tasks.shutdown().await;
        }
    }

    /// A transactor rightly complains, since it leaves records unread.
    fn complaints(&self) -> Vec<(ProcessId, String)> {
        let mut complaints = self.run.complaints.lock().unwrap().clone();
        self.run.journal.with(|history, _| {
            complaints.retain(|id, _| history.processes[*id].role != Role::Transactor)
        });
        complaints.into_iter().map(|(id, health)| (id, health.to_string())).collect()
    }

    async fn until(&self, mut condition: impl AsyncFnMut() -> bool) -> bool {
        let deadline = Instant::now() + self.run.plan.timeouts.recovery;
        while !condition().await {
            if Instant::now() >= deadline {
                return false;
            }
            sleep(GLANCE).await;
        }
        true
    }

    /// Reads `keys` from start to end, and returns each one's last record.
    async fn read(&self, client: &Client, keys: Vec<Key>) -> BTreeMap<Key, Polled> {
        let (plan, journal) = (&self.run.plan, &self.run.journal);
        let builder = client.consumer().auto_offset_reset(OffsetReset::Earliest);
        let uncommitted = builder.clone().isolation_level(IsolationLevel::ReadUncommitted);
        let uncommitted = uncommitted.assign([]).unwrap();
        let mut consumer = builder.caught_up_events(true).assign([]).unwrap();
        let mut ends = BTreeMap::new();
        for &key in &keys {
            let partition = plan.partition(key);
            let is_stable = async || {
                let end = uncommitted.watermarks(&partition).await.unwrap().end;
                let stable = consumer.watermarks(&partition).await.unwrap().end;
                ends.insert(partition.clone(), stable);
                stable >= end
            };
            if !self.until(is_stable).await {
                journal.with(|history, _| history.open_transactions.push(key));
            }
        }

        let (process, mut lasts) = (journal.process(Role::FinalReader, false), BTreeMap::new());
        keys.iter().for_each(|key| journal.note(process, &Step::Seek(*key, 0)));
        consumer.assign(ends.keys().cloned()).unwrap();
        while !ends.is_empty() {
            match timeout(plan.timeouts.recovery, consumer.next_event()).await {
                Ok(Ok(Event::Records(records))) => {
                    let key = plan.key(records.topic_partition());
                    journal.note(process, &Step::Poll(key, records.iter().map(received).collect()));
                    lasts.insert(key, received(records.last()));
                }
                Ok(Ok(Event::CaughtUp(partition))) => {
                    let position = consumer.position(&partition).await.unwrap();
                    ends.retain(|other, end| *other != partition || position < *end);
                }
                Ok(Ok(Event::Assigned(_))) => {}
                other => {
                    journal.note(process, &Step::Break(format!("{other:?}")));
                    break;
                }
            }
        }
        lasts
    }
}

fn has_recovered(history: &History, slots: usize) -> bool {
    history.processes.iter().filter(|it| it.must_recover).count() == slots
        && history.stalled().is_empty()
}

fn have_readers_had(history: &History, lasts: &BTreeMap<Key, Polled>) -> bool {
    let processes = history.processes.iter().enumerate();
    let mut readers = processes.filter(|(_, it)| it.role == Role::Reader && it.must_recover);
    // A deleted topic may have had another record at the same offset.
    readers.all(|(id, _)| {
        let own = history.operations.iter().filter(|it| it.process == id);
        let has_polled = |(key, last): (&Key, &Polled)| {
            own.clone().flat_map(Operation::polls).any(|polled| polled == (*key, last))
        };
        lasts.iter().all(has_polled)
    })
}

fn have_workers_had_all(history: &History) -> bool {
    history.polled_by(Role::FinalReader).is_subset(&history.polled_by(Role::Worker))
}

fn distinct_commits(history: &History) -> usize {
    history.commits.iter().map(|it| (it.group, it.key, it.offset)).collect::<BTreeSet<_>>().len()
}
