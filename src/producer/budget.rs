//! `buffer.memory`, and the sends that wait for it or for metadata.
//!
//! Each broker has its own queue, and is guaranteed an even share of half the memory. A slow broker
//! can therefore fill much of the buffer, but cannot stop sends to the others.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use crate::engine::after_unlock;
use crate::error::Error;
use crate::types::NodeId;
use crate::util::Stopwatch;

/// The broker that memory is held for, or `None` for records without a leader.
pub(super) type Account = Option<NodeId>;

/// Why a record was not appended.
pub(super) enum Blocked {
    /// The topic, or that partition of it, is not known.
    Metadata,
    Memory {
        account: Account,
        bytes: usize,
    },
    Refused(Error),
}

/// A send that has had to wait. Its number is its place in whichever queue it joins.
pub(super) struct Turn {
    pub(super) number: u64,
    pub(super) signal: Arc<Notify>,
    queued_at: Option<Account>,
}

#[derive(Default)]
pub(super) struct Budget {
    limit: usize,
    used: usize,
    shares: BTreeMap<Account, Share>,
    /// The part of each leader's share that others must leave free.
    guarantee: usize,
    waiting: usize,
    /// Runs while anyone is waiting.
    waited: Stopwatch,
    /// By turn.
    awaiting_metadata: BTreeMap<u64, Arc<Notify>>,
    next_turn: u64,
}

#[derive(Default)]
struct Share {
    /// How many of the producer's partitions the broker leads.
    partitions: usize,
    held: usize,
    /// By turn: how much each waits for.
    queue: BTreeMap<u64, (usize, Arc<Notify>)>,
    /// What is set aside for those that have been woken, until they come for it.
    granted: BTreeMap<u64, usize>,
}

impl Budget {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    pub(super) fn used(&self) -> usize {
        self.used
    }

    pub(super) fn limit(&self) -> usize {
        self.limit
    }

    /// For how long sends have waited for memory.
    pub(super) fn waited(&self, now: Instant) -> Duration {
        self.waited.read(now)
    }

    pub(super) fn is_leader(&self, node: NodeId) -> bool {
        self.shares.get(&Some(node)).is_some_and(|share| share.partitions > 0)
    }

    /// Notes a change in what one partition holds, and for whom.
    pub(super) fn transfer(
        &mut self,
        (from, released): (Account, usize),
        (to, charged): (Account, usize),
    ) {
        self.release(from, released);
        self.charge(to, charged);
        if from != to {
            self.share(from).partitions -= usize::from(from.is_some());
            self.share(to).partitions += usize::from(to.is_some());
            let leaders = self.shares.values().filter(|share| share.partitions > 0).count();
            self.guarantee = self.limit / 2 / leaders.max(1);
        }
    }

    /// How much `account` may take now.
    pub(super) fn available(&self, account: Account) -> usize {
        let free = self.limit.saturating_sub(self.used);
        // With nothing to release, it could otherwise wait for ever with one large record.
        if self.shares.get(&account).is_none_or(|share| share.held == 0) {
            return free;
        }
        let others =
            self.shares.iter().filter(|(other, share)| **other != account && share.partitions > 0);
        free.saturating_sub(
            others.map(|(_, share)| self.guarantee.saturating_sub(share.held)).sum(),
        )
    }

    /// How much records without a partition may take now. They leave half of the memory for the
    /// leaders' guarantees. Those of a topic that `is_missing` may stay for long, so they also leave
    /// room for the first records of other topics.
    pub(super) fn available_unrouted(&self, is_missing: bool) -> usize {
        let most = self.limit / if is_missing { 4 } else { 2 };
        match self.shares.get(&None).map_or(0, |share| share.held) {
            0 => self.available(None),
            held => self.available(None).min(most.saturating_sub(held)),
        }
    }

    pub(super) fn charge(&mut self, account: Account, bytes: usize) {
        self.used += bytes;
        self.share(account).held += bytes;
    }

    pub(super) fn release(&mut self, account: Account, bytes: usize) {
        self.used -= bytes;
        self.share(account).held -= bytes;
    }

    pub(super) fn new_turn(&mut self) -> Turn {
        self.next_turn += 1;
        Turn { number: self.next_turn, signal: Arc::default(), queued_at: None }
    }

    pub(super) fn is_anyone_waiting(&self) -> bool {
        self.waiting > 0
    }

    /// Whether an earlier send still waits for the memory of `account`.
    pub(super) fn is_anyone_ahead(&self, account: Account, turn: Option<u64>) -> bool {
        self.waiting > 0 && {
            let first = self.shares.get(&account).and_then(|share| share.queue.keys().next());
            first.is_some_and(|first| turn.is_none_or(|turn| *first < turn))
        }
    }

    /// Those whose memory a send waits for.
    pub(super) fn crowded_accounts(&self) -> impl Iterator<Item = Account> {
        let shares = self.shares.iter().take_while(|_| self.is_anyone_waiting());
        shares.filter(|(_, share)| !share.queue.is_empty()).map(|(account, _)| *account)
    }

    pub(super) fn is_anyone_awaiting_metadata(&self) -> bool {
        !self.awaiting_metadata.is_empty()
    }

    pub(super) fn has_waiting_sends(&self) -> bool {
        self.waiting > 0 || self.is_anyone_awaiting_metadata()
    }

    /// Signals `turn` when what blocked it may have changed.
    pub(super) fn wait(&mut self, turn: &mut Turn, blocked: &Blocked) {
        match blocked {
            Blocked::Metadata => {
                _ = self.awaiting_metadata.insert(turn.number, turn.signal.clone())
            }
            Blocked::Memory { account, bytes } => self.enqueue(turn, *account, *bytes),
            Blocked::Refused(_) => {}
        }
    }

    fn enqueue(&mut self, turn: &mut Turn, account: Account, bytes: usize) {
        self.share(account).queue.insert(turn.number, (bytes, turn.signal.clone()));
        self.waiting += 1;
        self.waited.start(Instant::now());
        turn.queued_at = Some(account);
    }

    /// Takes `turn` out of its queue, and frees what was set aside for it.
    pub(super) fn withdraw(&mut self, turn: &mut Turn) {
        self.awaiting_metadata.remove(&turn.number);
        let Some(account) = turn.queued_at.take() else { return };
        if self.share(account).queue.remove(&turn.number).is_some() {
            self.one_fewer_waits();
        } else if let Some(bytes) = self.share(account).granted.remove(&turn.number) {
            self.release(account, bytes);
        }
    }

    /// Wakes, oldest first, all that there is now room for. Waking them one after the other would
    /// never empty a queue that busy tasks join again at once.
    pub(super) fn grant(&mut self) {
        while self.waiting > 0 {
            let heads = self.shares.iter().filter_map(|(account, share)| {
                let (turn, (bytes, _)) = share.queue.first_key_value()?;
                (*bytes <= self.available(*account)).then_some((*turn, *account))
            });
            let Some((turn, account)) = heads.min() else { return };
            let Some((bytes, signal)) = self.share(account).queue.remove(&turn) else { return };
            self.share(account).granted.insert(turn, bytes);
            self.charge(account, bytes);
            self.one_fewer_waits();
            wake(signal);
        }
    }

    pub(super) fn wake_those_awaiting_metadata(&mut self) {
        std::mem::take(&mut self.awaiting_metadata).into_values().for_each(wake);
    }

    /// Wakes every waiting send, so that it finds that no records are taken.
    pub(super) fn wake_all(&mut self) {
        self.wake_those_awaiting_metadata();
        for share in self.shares.values_mut() {
            std::mem::take(&mut share.queue).into_values().for_each(|(_, signal)| wake(signal));
        }
        self.waiting = 0;
        self.waited.stop(Instant::now());
    }

    fn one_fewer_waits(&mut self) {
        self.waiting -= 1;
        if self.waiting == 0 {
            self.waited.stop(Instant::now());
        }
    }

    fn share(&mut self, account: Account) -> &mut Share {
        self.shares.entry(account).or_default()
    }
}

fn wake(signal: Arc<Notify>) {
    after_unlock(move || signal.notify_one());
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn granted(budget: &mut Budget, turns: &[Turn]) -> Vec<bool> {
        budget.grant();
        turns.iter().map(|turn| turn.signal.notified().now_or_never().is_some()).collect()
    }

    #[test]
    fn one_broker_cannot_take_the_guarantees_of_the_others() {
        let mut budget = Budget::new(600);
        (1..=3).for_each(|node| budget.transfer((None, 0), (Some(node), 0)));
        budget.charge(Some(1), 1);
        assert_eq!(budget.available(Some(1)), 399);
        budget.charge(Some(1), 399);
        budget.charge(Some(2), 1);
        assert_eq!([1, 2].map(|node| budget.available(Some(node))), [0, 99]);
    }

    #[test]
    fn a_large_send_is_not_passed_by_small_ones_unless_it_gives_up() {
        let mut budget = Budget::new(100);
        budget.charge(Some(1), 100);
        let mut turns = [60, 10, 10].map(|bytes| {
            let mut turn = budget.new_turn();
            budget.enqueue(&mut turn, Some(1), bytes);
            turn
        });
        budget.release(Some(1), 50);
        assert_eq!(granted(&mut budget, &turns), [false; 3]);
        assert!(budget.is_anyone_ahead(Some(1), None) && !budget.is_anyone_ahead(Some(2), None));

        budget.withdraw(&mut turns[0]);
        assert_eq!(granted(&mut budget, &turns), [false, true, true]);
        turns.iter_mut().for_each(|turn| budget.withdraw(turn));
        assert_eq!((budget.used(), budget.waiting), (50, 0));
    }
}
