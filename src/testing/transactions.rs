//! The transaction coordinator. Its markers are written at once, so no transaction is ever ending.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use super::brokers::Brokers;
use super::refusal::{Refusal, refuse};
use super::settings::MAX_TRANSACTIONAL_IDS;
use super::state::State;
use super::storage::Marker;
use crate::error::ErrorCode;
use crate::types::NodeId;

/// A producer's id and epoch.
pub(super) type Identity = (i64, i16);
pub(super) const NO_IDENTITY: Identity = (-1, -1);

/// What a transaction writes to.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Participant {
    Partition(String, i32),
    Group(String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Empty,
    Ongoing { since: Instant },
    Complete { committed: bool },
}

/// What is known of one transactional id.
pub(super) struct Transactor {
    /// `None` while no broker runs.
    pub(super) coordinator: Option<NodeId>,
    /// [`NO_IDENTITY`] until a producer has initialized.
    pub(super) identity: Identity,
    /// The identity under which the request that raised the epoch may come again.
    previous: Option<Identity>,
    pub(super) timeout: Duration,
    pub(super) phase: Phase,
    pub(super) participants: BTreeSet<Participant>,
}

impl Transactor {
    fn check(&self, sender: Identity) -> Result<(), ErrorCode> {
        if self.identity == NO_IDENTITY || sender.0 != self.identity.0 {
            return Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING);
        }
        (sender == self.identity).then_some(()).ok_or(ErrorCode::PRODUCER_FENCED)
    }

    /// The highest epoch is kept for markers, so a producer that reaches it gets a new id.
    fn raise_epoch(&mut self, next_producer_id: &mut i64) {
        let (id, epoch) = self.identity;
        self.previous = Some(self.identity);
        self.identity = (id, epoch + 1);
        if id < 0 || epoch + 1 == i16::MAX {
            self.identity = (*next_producer_id, 0);
            *next_producer_id += 1;
        }
    }
}

#[derive(Default)]
pub(super) struct Transactions {
    by_id: BTreeMap<String, Transactor>,
    /// When each ongoing transaction times out.
    deadlines: BTreeSet<(Instant, String)>,
}

impl Transactions {
    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.first().map(|(deadline, _)| *deadline)
    }

    pub(super) fn elect_coordinators(&mut self, brokers: &Brokers) {
        for (id, transactor) in &mut self.by_id {
            let running = transactor.coordinator.filter(|node| brokers.is_running(*node));
            transactor.coordinator = running.or_else(|| brokers.pick(id));
        }
    }

    fn get(&mut self, id: &str) -> Result<&mut Transactor, ErrorCode> {
        self.by_id.get_mut(id).ok_or(ErrorCode::INVALID_PRODUCER_ID_MAPPING)
    }
}

impl State {
    /// Naming a transactional id is enough to give it a coordinator.
    pub(super) fn transactor(&mut self, id: &str) -> Result<&mut Transactor, Refusal> {
        let known = &mut self.transactions.by_id;
        if known.len() >= MAX_TRANSACTIONAL_IDS && !known.contains_key(id) {
            let message = format!(
                "the test cluster has its limit of {MAX_TRANSACTIONAL_IDS} transactional ids"
            );
            return refuse(ErrorCode::POLICY_VIOLATION, message);
        }
        Ok(known.entry(id.into()).or_insert_with(|| Transactor {
            coordinator: self.brokers.pick(id),
            identity: NO_IDENTITY,
            previous: None,
            timeout: Duration::ZERO,
            phase: Phase::Empty,
            participants: BTreeSet::new(),
        }))
    }

    pub(super) fn transaction_coordinator(&mut self, id: &str) -> Result<NodeId, Refusal> {
        Ok(self.transactor(id)?.coordinator.ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)?)
    }

    /// Gives a producer a new epoch. One that says who it is cannot displace its successor.
    pub(super) fn init_transactions(
        &mut self,
        id: &str,
        sender: Option<Identity>,
        timeout: Duration,
        now: Instant,
    ) -> Result<Identity, ErrorCode> {
        let transactor = self.transactions.get(id)?;
        let sender = sender.filter(|_| transactor.identity != NO_IDENTITY);
        let is_repeat = sender.is_some() && sender == transactor.previous;
        if !is_repeat && sender.is_some_and(|(producer, _)| producer != transactor.identity.0) {
            return Err(ErrorCode::PRODUCER_FENCED);
        } else if matches!(transactor.phase, Phase::Ongoing { .. }) {
            self.fence(id, now);
            return Err(ErrorCode::CONCURRENT_TRANSACTIONS);
        } else if !is_repeat {
            sender.map_or(Ok(()), |sender| transactor.check(sender))?;
            transactor.raise_epoch(&mut self.next_producer_id);
            transactor.previous = sender;
        }
        (transactor.phase, transactor.timeout) = (Phase::Empty, timeout);
        Ok(transactor.identity)
    }

    /// Adds to a producer's transaction, which begins with its first participant.
    pub(super) fn enlist(
        &mut self,
        id: &str,
        sender: Identity,
        participants: impl IntoIterator<Item = Participant>,
        now: Instant,
    ) -> Result<(), ErrorCode> {
        let transactor = self.transactions.get(id)?;
        transactor.check(sender)?;
        if self.topics.is_overfull() {
            return Err(ErrorCode::POLICY_VIOLATION);
        }
        transactor.participants.extend(participants);
        if !matches!(transactor.phase, Phase::Ongoing { .. }) {
            transactor.phase = Phase::Ongoing { since: now };
            let deadline = now + transactor.timeout;
            self.transactions.deadlines.insert((deadline, id.into()));
        }
        Ok(())
    }

    /// What a leader or a group's coordinator asks before it takes a transactional write.
    pub(super) fn admit_write(
        &mut self,
        id: &str,
        sender: Identity,
        target: Participant,
        admission: Admission,
        now: Instant,
    ) -> Result<(), ErrorCode> {
        let transactor = self.transactions.get(id)?;
        transactor.check(sender).map_err(without_fenced)?;
        match admission {
            _ if transactor.participants.contains(&target) => Ok(()),
            Admission::Enlist => self.enlist(id, sender, [target], now),
            Admission::Verify(refusal) => Err(refusal),
        }
    }

    /// Commits or aborts, and returns the identity for the next transaction.
    pub(super) fn end_transaction(
        &mut self,
        id: &str,
        sender: Identity,
        committed: bool,
        is_v2: bool,
        now: Instant,
    ) -> Result<Identity, ErrorCode> {
        let transactor = self.transactions.get(id)?;
        let (phase, identity) = (transactor.phase, transactor.identity);
        let is_repeat = matches!(phase, Phase::Complete { .. })
            && if is_v2 { transactor.previous == Some(sender) } else { identity == sender };
        if is_repeat {
            let agrees = phase == Phase::Complete { committed };
            return agrees.then_some(identity).ok_or(ErrorCode::INVALID_TXN_STATE);
        }
        transactor.check(sender)?;
        // Under transaction version 2 a client cannot know whether its writes began a transaction.
        let may_be_empty = is_v2 && !committed;
        if !may_be_empty && !matches!(phase, Phase::Ongoing { .. }) {
            return Err(ErrorCode::INVALID_TXN_STATE);
        }
        self.complete(id, committed, is_v2, now);
        Ok(self.transactions.get(id)?.identity)
    }

    /// Aborts the transactions whose time is up, each as of its own deadline.
    pub(super) fn expire_transactions(&mut self, now: Instant) {
        while let Some((deadline, id)) =
            self.transactions.deadlines.first().filter(|(deadline, _)| *deadline <= now).cloned()
        {
            self.fence(&id, deadline);
        }
    }

    /// Aborts against the producer's will. Only under transaction version 2 can it carry on.
    fn fence(&mut self, id: &str, now: Instant) {
        self.complete(id, false, true, now);
        if let (Ok(transactor), ..2) =
            (self.transactions.get(id), self.settings.transaction_version)
        {
            transactor.previous = None;
        }
    }

    fn complete(&mut self, id: &str, committed: bool, raises_epoch: bool, now: Instant) {
        let timestamp = self.unix_millis(now);
        let Some(transactor) = self.transactions.by_id.get_mut(id) else { return };
        if let Phase::Ongoing { since } = transactor.phase {
            self.transactions.deadlines.remove(&(since + transactor.timeout, id.into()));
        }
        transactor.phase = Phase::Complete { committed };
        let (producer_id, epoch) = transactor.identity;
        let producer_epoch = epoch + i16::from(raises_epoch);
        if raises_epoch {
            transactor.raise_epoch(&mut self.next_producer_id);
        }
        let marker = Marker { producer_id, producer_epoch, committed, timestamp };
        for participant in std::mem::take(&mut transactor.participants) {
            match participant {
                Participant::Partition(topic, index) => self.topics.mark(&topic, index, marker),
                Participant::Group(group) => {
                    if let Some(group) = self.groups.get_mut(&group) {
                        group.commits.complete(producer_id, committed);
                    }
                }
            }
        }
    }
}

/// What happens to a write whose target is not yet part of the transaction.
#[derive(Clone, Copy)]
pub(super) enum Admission {
    Enlist,
    Verify(ErrorCode),
}

impl Admission {
    /// The version before the one that enlists is the first to know `TRANSACTION_ABORTABLE`.
    pub(super) fn of(version: i16, first_enlisting_version: i16) -> Self {
        match version - first_enlisting_version {
            0.. => Self::Enlist,
            -1 => Self::Verify(ErrorCode::TRANSACTION_ABORTABLE),
            _ => Self::Verify(ErrorCode::INVALID_TXN_STATE),
        }
    }
}

/// The code for requests that do not know `PRODUCER_FENCED`.
pub(super) fn without_fenced(code: ErrorCode) -> ErrorCode {
    if code == ErrorCode::PRODUCER_FENCED { ErrorCode::INVALID_PRODUCER_EPOCH } else { code }
}
