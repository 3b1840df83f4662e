//! A member of a group, which finishes its records late and out of order.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;

use klamm::{
    Checkpoint, CommitMode, Consumer, Event, OwnedRecord, Position, Records, Result, Revocation,
    SeekTo, TopicPartition,
};

use super::actor::{ATTENTION, Actor};
use super::plan::COPIES;
use crate::history::{GroupId, Key, Step};

struct Member<'a> {
    actor: &'a mut Actor,
    consumer: Consumer,
    mode: CommitMode,
    unfinished: Vec<OwnedRecord>,
    owned: BTreeSet<Key>,
    /// Under `Manual`, how far it has received and not yet committed.
    uncommitted: BTreeMap<Key, Position>,
    revocation: Option<Revocation>,
    /// Whether it has paused a partition, or left a topic out of its subscription.
    is_partial: bool,
}

pub(super) async fn live(actor: &mut Actor, group: GroupId) -> Result<()> {
    loop {
        serve(actor, group).await?;
        if actor.should_close() {
            return Ok(());
        }
        actor.pause().await;
    }
}

/// The life of one consumer.
async fn serve(actor: &mut Actor, group: GroupId) -> Result<()> {
    let mode = if actor.run.plan.habits.commits_by_hand && actor.rng.bool() {
        CommitMode::Manual
    } else {
        actor.pick([CommitMode::Auto, CommitMode::Marked])
    };
    let builder = actor.member(group).commit_mode(mode);
    let builder = builder.set("auto.commit.interval.ms", actor.pick([300, 1000]));
    let consumer = builder.subscribe(&actor.run.plan.topics[..COPIES])?;
    let (unfinished, owned, uncommitted) = Default::default();
    let mut member = Member {
        actor,
        consumer,
        mode,
        unfinished,
        owned,
        uncommitted,
        revocation: None,
        is_partial: false,
    };
    while !member.actor.should_close() && !member.actor.should_renew() {
        member.receive().await?;
        member.work().await;
        member.commit_by_hand().await?;
        member.meddle().await?;
    }
    member.close().await;
    Ok(())
}

impl Member<'_> {
    fn keys(&self, partitions: &[TopicPartition]) -> Vec<Key> {
        partitions.iter().map(|it| self.actor.run.plan.key(it)).collect()
    }

    async fn receive(&mut self) -> Result<()> {
        let is_idle = self.unfinished.is_empty() && self.revocation.is_none();
        let limit = if is_idle { ATTENTION } else { self.actor.some_time() };
        match self.actor.receive(&mut self.consumer, limit).await? {
            Some(Event::Records(records)) => {
                let count = records.len();
                self.take(records)?;
                self.actor.handle(count).await;
            }
            Some(Event::Assigned(partitions)) => {
                self.actor.control.has_started.store(true, Relaxed);
                self.owned.extend(self.keys(&partitions));
                self.actor.note(Step::Assign(self.keys(&partitions)));
            }
            Some(Event::Revoking(revocation)) => {
                self.actor.note(Step::Revoke(self.keys(revocation.partitions())));
                self.revocation = Some(revocation);
            }
            Some(Event::Lost(partitions)) => {
                let lost = self.keys(&partitions);
                self.owned.retain(|key| !lost.contains(key));
                self.revocation = None;
                self.actor.note(Step::Lose(lost));
            }
            // A position in a topic that has been deleted is ignored.
            Some(Event::Gap(gap)) if gap.cause() == klamm::GapCause::Recreated => {
                self.uncommitted.remove(&self.actor.run.plan.key(gap.topic_partition()));
            }
            _ => {}
        }
        Ok(())
    }

    fn take(&mut self, records: Records) -> Result<()> {
        self.actor.note(self.actor.poll_step(&records));
        let (partition, first) = (records.topic_partition().clone(), records.first().offset());
        // A seek takes the commits along, so nothing before it may be unfinished.
        let may_seek = self.unfinished.is_empty();
        let key = self.actor.run.plan.key(&partition);
        if self.mode == CommitMode::Manual {
            self.uncommitted.insert(key, records.position());
        }
        self.unfinished.extend(records);
        if may_seek && self.actor.dares(16) {
            self.uncommitted.remove(&key);
            self.actor.note(Step::Seek(key, first));
            let sought = match self.actor.rng.bool() {
                true => self.consumer.seek(&partition, SeekTo::Offset(first)),
                false => self.consumer.controller().restore(&Checkpoint::new(partition, first)),
            };
            sought.or_else(|it| self.actor.survive(it))?;
        }
        Ok(())
    }

    async fn work(&mut self) {
        self.actor.stall_if_told().await;
        if self.actor.dares(12) {
            self.actor.rest().await;
        }
        let is_lazy = self.actor.dares(3);
        self.finish(|actor| !is_lazy || actor.rng.u8(..3) == 0);
        if self.revocation.is_none() || self.actor.dares(3) {
            return;
        }
        if self.actor.run.plan.is_graceful {
            self.finish(|_| true);
        }
        let released = self.revocation.take().map_or(Vec::new(), |it| self.keys(it.partitions()));
        self.owned.retain(|key| !released.contains(key));
        self.actor.note(Step::Release(released));
    }

    /// Under `Auto`, dropping a record is what finishes it.
    fn finish(&mut self, mut is_done: impl FnMut(&mut Actor) -> bool) {
        let done: Vec<_> = self.unfinished.extract_if(.., |_| is_done(self.actor)).collect();
        for run in done.chunk_by(|a, b| a.topic_partition() == b.topic_partition()) {
            let key = self.actor.run.plan.key(run[0].topic_partition());
            self.actor.note(Step::Finish(key, run.iter().map(OwnedRecord::offset).collect()));
            run.iter().for_each(OwnedRecord::mark_done);
        }
    }

    /// It may have stalled since it received, and lost the partitions without knowing.
    async fn commit_by_hand(&mut self) -> Result<()> {
        self.uncommitted.retain(|key, _| self.owned.contains(key));
        if self.uncommitted.is_empty() || !self.unfinished.is_empty() {
            return Ok(());
        }
        let positions = self.uncommitted.values();
        let commit = match self.actor.rng.bool() {
            true => self.consumer.commit_positions(positions.cloned()),
            false => self.consumer.commit_offsets(positions.map(Position::checkpoint)),
        };
        match self.actor.impatiently(commit).await {
            Some(Ok(())) => {
                for (key, position) in std::mem::take(&mut self.uncommitted) {
                    self.actor.note(Step::Commit(key, position.next_offset()));
                }
            }
            Some(Err(error)) => self.actor.survive(error)?,
            None => {}
        }
        Ok(())
    }

    async fn meddle(&mut self) -> Result<()> {
        let run = self.actor.run.clone();
        // Unless records are marked, an explicit commit covers all that was handed out.
        let may_commit = self.mode == CommitMode::Marked || self.unfinished.is_empty();
        if may_commit && self.actor.dares(16) {
            if let Some(Err(error)) = self.actor.impatiently(self.consumer.commit()).await {
                self.actor.survive(error)?;
            }
        } else if self.mode == CommitMode::Marked
            && self.unfinished.is_empty()
            && self.actor.dares(8)
        {
            // All that was handed out is finished, so that is what its position says.
            if let Some(position) =
                self.consumer.checkpoint(&run.plan.partition(self.actor.any_input()))
            {
                self.consumer.mark_offset(&position).or_else(|it| self.actor.survive(it))?;
            }
        } else if self.actor.dares(100) {
            self.consumer.controller().pause_all();
            self.is_partial = true;
        } else if self.actor.dares(64) {
            self.consumer.pause([run.plan.partition(self.actor.any_input())]).ok();
            self.is_partial = true;
        } else if !run.plan.habits.keeps_subscription && self.actor.dares(100) {
            self.consumer.subscribe(&run.plan.topics[..self.actor.rng.usize(..COPIES)])?;
            self.is_partial = true;
        } else if self.is_partial && (self.actor.is_calm() || self.actor.dares(4)) {
            self.consumer.subscribe(&run.plan.topics[..COPIES])?;
            self.consumer.resume_all();
            self.is_partial = false;
        }
        Ok(())
    }

    async fn close(mut self) {
        if self.actor.run.plan.is_graceful {
            self.finish(|_| true);
            self.consumer.commit().detach();
        }
        self.actor.note(Step::Release(self.owned.into_iter().collect()));
        self.actor.close(self.consumer.close()).await;
    }
}
