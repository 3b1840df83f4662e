//! The life of a producer's transactions, as a state machine that is handed the time and does no
//! I/O.
//!
//! ```text
//!  initializing --> ready --begin--> open --commit--> committing --+--> settling --> ready
//!       ^                             | failure, timeout or drop   |
//!       |                             +-------------> aborting ----+
//!       +----- under version 1, if anything was in doubt ----------+
//! ```
//!
//! Under transaction version 1, every transaction has the same epoch, so a delayed request of one can
//! act on the next. Whenever one may be under way, the epoch is raised in between, which fences it.
//! Under version 2 (KIP-890), ending a transaction raises the epoch, and brokers add partitions
//! themselves.
//!
//! An open transaction can also be prepared. It then waits for a decision, which whoever has its
//! token may make first. The epoch is raised after it, so that the token fits no later one.

use std::time::Duration;

use tokio::time::Instant;

use super::call::{Action, Call, Reply};
use super::contents::Contents;
use super::errors::{
    FencingCause, aborted, aborted_by, explain, is_fencing, may_have_taken_effect, unknown_outcome,
};
use super::outcomes::Outcomes;
use super::token::{Identity, PreparedTransaction};
use crate::batch::Sequence;
use crate::engine::{Due, Recovery, RetryState};
use crate::error::{Error, ErrorCode, Result};
use crate::group::GroupOffsets;
use crate::net::Failure;
use crate::types::TopicPartition;

/// For how long a broker sleeps when a transaction's first record arrives before the markers of
/// the last one are written. Asking the coordinator until they are is quicker, if it is near.
const BROKER_BACKOFF: Duration = Duration::from_millis(20);

/// What the accumulator has.
#[derive(Clone, Copy, Default)]
pub(in crate::producer) struct Batches {
    pub(in crate::producer) are_unresolved: bool,
    pub(in crate::producer) are_in_flight: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Intent {
    #[default]
    Undecided,
    /// Its token is out. Neither a failure, a timeout nor a drop aborts it.
    Prepared,
    Commit,
    /// A commit has been sent. From here on, only the coordinator can say that it failed.
    Committing,
    Abort,
}

#[derive(Default)]
struct OpenTransaction {
    intent: Intent,
    /// It only keeps offsets from expiring, and so says nothing of whether work gets done.
    is_renewal: bool,
    /// Counted from its first use.
    deadline: Option<Instant>,
    /// Whether the coordinator may know of it, and whether it certainly does.
    may_be_known: bool,
    is_known: bool,
    contents: Contents,
    /// Where its latest batch was written.
    last_written: Option<(TopicPartition, i64)>,
    is_commit_in_flight: bool,
    is_commit_in_doubt: bool,
    is_abort_in_doubt: bool,
}

/// What must happen before the next transaction can send anything.
#[derive(Clone, Copy)]
enum Preparation {
    Initialize,
    /// Gives up at this time, because it only saves time.
    Settle(Instant),
}

pub(in crate::producer) struct TransactionManager {
    timeout: Duration,
    producer: Option<Sequence>,
    is_v2: bool,
    checks_producer: bool,
    preparation: Option<Preparation>,
    open: Option<OpenTransaction>,
    /// `None` while a transaction is open, and for good if the producer ended during it.
    last_committed: Option<bool>,
    /// Why the present transaction, or the last, could not be committed.
    failure: Option<Error>,
    /// Of the present transaction, or the last, if it was prepared.
    token: Option<PreparedTransaction>,
    fatal: Option<Error>,
    needs_new_epoch: bool,
    /// Whether a transaction has ended since the producer last asked for an epoch.
    is_epoch_used: bool,
    /// Whether a coordinator may have granted a new epoch that never arrived.
    is_epoch_in_doubt: bool,
    /// How often in a row the coordinator was still busy with the last transaction.
    busy_answers: u32,
    busy_until: Due,
    retry: RetryState,
    outcomes: Outcomes,
}

impl TransactionManager {
    pub(in crate::producer) fn new(timeout: Duration, retry: RetryState) -> Self {
        Self {
            timeout,
            producer: None,
            is_v2: false,
            checks_producer: false,
            preparation: Some(Preparation::Initialize),
            open: None,
            last_committed: Some(false),
            failure: None,
            token: None,
            fatal: None,
            needs_new_epoch: false,
            is_epoch_used: false,
            is_epoch_in_doubt: false,
            busy_answers: 0,
            busy_until: Due::Now,
            retry,
            outcomes: Outcomes::default(),
        }
    }

    /// The id and epoch to send records under, unless they must wait.
    pub(in crate::producer) fn first_sequence(&self) -> Option<Sequence> {
        self.producer.filter(|_| self.preparation.is_none())
    }

    pub(in crate::producer) fn is_v2(&self) -> bool {
        self.is_v2
    }

    pub(in crate::producer) fn failure(&self) -> Option<&Error> {
        self.failure.as_ref()
    }

    /// Why it takes no record now, if it does not.
    pub(in crate::producer) fn refusal(&self) -> Option<Error> {
        let is_undecided = self.open.as_ref().is_some_and(|open| open.intent == Intent::Undecided);
        let outside =
            || Error::config("a transactional producer takes records only in an open transaction");
        self.failure.clone().or_else(|| (!is_undecided).then(outside))
    }

    pub(in crate::producer) fn fatal(&self) -> Option<&Error> {
        self.fatal.as_ref()
    }

    pub(in crate::producer) fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// Whether the last transaction was committed, once it has ended.
    pub(in crate::producer) fn last_committed(&self) -> Option<bool> {
        self.last_committed
    }

    pub(in crate::producer) fn last_error(&self) -> Option<&Error> {
        self.retry.last_error()
    }

    pub(in crate::producer) fn outcomes(&self) -> &Outcomes {
        &self.outcomes
    }

    pub(in crate::producer) fn awaits_coordinator(&self, batches: Batches) -> bool {
        self.call_due(batches) != Due::Never
    }

    pub(in crate::producer) fn has_offsets_to_send(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.contents.has_offsets_to_send())
    }

    pub(in crate::producer) fn may_send_to(&self, partition: &TopicPartition) -> bool {
        self.is_v2 || self.open.as_ref().is_some_and(|open| open.contents.has_added(partition))
    }

    pub(in crate::producer) fn begin(&mut self) {
        // Nothing would end it.
        if self.fatal.is_some() {
            return;
        }
        self.open = Some(OpenTransaction::default());
        (self.last_committed, self.failure, self.token) = (None, None, None);
    }

    /// Notes a record that has no partition yet, so that a commit waits for it.
    pub(in crate::producer) fn note_record(&mut self, now: Instant) {
        self.use_open(now);
    }

    /// Notes a batch for `partition`.
    pub(in crate::producer) fn include(&mut self, partition: &TopicPartition, now: Instant) {
        let is_v2 = self.is_v2;
        let Some(open) = self.use_open(now) else { return };
        open.may_be_known |= is_v2;
        if !is_v2 {
            open.contents.add_partition(partition);
        }
    }

    pub(in crate::producer) fn note_written(&mut self, partition: &TopicPartition, offset: i64) {
        if let Some(open) = &mut self.open {
            open.last_written = Some((partition.clone(), offset));
        }
    }

    pub(in crate::producer) fn add_offsets(&mut self, offsets: GroupOffsets, now: Instant) {
        if let Some(open) = self.use_open(now).filter(|open| open.intent == Intent::Undecided) {
            open.contents.add_offsets(offsets);
        }
    }

    pub(in crate::producer) fn mark_as_renewal(&mut self) {
        self.open.iter_mut().for_each(|open| open.is_renewal = true);
    }

    fn use_open(&mut self, now: Instant) -> Option<&mut OpenTransaction> {
        // Once the coordinator has timed a transaction out, that looks like being fenced. So the
        // producer gives up first.
        let margin = (self.timeout / 10).min(Duration::from_secs(1));
        let open = self.open.as_mut()?;
        open.deadline.get_or_insert(now + self.timeout - margin);
        Some(open)
    }

    pub(in crate::producer) fn commit(&mut self) {
        if let Some(open) = self.open.as_mut().filter(|open| open.intent == Intent::Undecided) {
            open.intent = Intent::Commit;
        }
    }

    /// For when all of the open transaction has been written, or it has failed.
    pub(super) fn prepare(
        &mut self,
        transactional_id: String,
        cluster_id: String,
        now: Instant,
    ) -> Result<PreparedTransaction> {
        if self.deadline().has_come(now) {
            self.time_out(None);
        }
        let Some(open) = self.open.as_mut().filter(|open| open.intent == Intent::Undecided) else {
            return Err(self.fatal().or(self.failure()).cloned().unwrap_or_else(aborted));
        };
        let identity = self.producer.filter(|_| open.may_be_known).map(|producer| Identity {
            cluster_id,
            producer,
            is_v2: self.is_v2,
            shares_epoch: !self.is_v2 && self.is_epoch_used,
            record: open.last_written.take(),
        });
        // From here on, another process may commit it, and then be given the next epoch.
        (open.intent, open.is_commit_in_doubt) = (Intent::Prepared, identity.is_some());
        self.needs_new_epoch |= identity.is_some() && !self.is_v2;
        Ok(self.token.insert(PreparedTransaction { transactional_id, identity }).clone())
    }

    pub(super) fn is_prepared(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.intent == Intent::Prepared)
    }

    /// Returns whether `token` is that of the present or the last transaction. Only the first
    /// decision counts.
    pub(super) fn decide(&mut self, token: &PreparedTransaction, commit: bool) -> bool {
        let is_own = self.token.as_ref() == Some(token);
        match self.open.as_mut().filter(|open| is_own && open.intent == Intent::Prepared) {
            Some(open) if commit && open.may_be_known => open.intent = Intent::Committing,
            Some(open) if commit => open.intent = Intent::Commit,
            Some(_) => self.give_up(aborted().retriable()),
            None => {}
        }
        is_own
    }

    /// The application lets go of the producer. A prepared transaction is left to its token.
    pub(super) fn release(&mut self) {
        self.abort();
        self.open.take_if(|open| open.intent == Intent::Prepared);
    }

    /// The application gives up on a transaction. It has no effect on one that it asked to commit.
    pub(in crate::producer) fn abort(&mut self) {
        if self.open.as_ref().is_some_and(|open| open.intent == Intent::Undecided) {
            self.give_up(aborted().retriable());
        }
    }

    /// Part of the transaction has failed, so it must abort, unless it is too late for that.
    pub(in crate::producer) fn fail(&mut self, cause: Error) {
        if self.open.as_ref().is_some_and(OpenTransaction::can_fail) {
            self.give_up(aborted_by(cause));
        }
    }

    /// A batch that was sent has failed. It leaves a gap in the sequence, and may yet arrive.
    /// If its transaction has ended, that was by the broker's timeout, whose epoch fences it.
    pub(in crate::producer) fn note_lost_batch(&mut self) {
        self.needs_new_epoch |= self.open.is_some();
    }

    /// Ends the producer.
    pub(in crate::producer) fn stop(&mut self, error: Error) {
        let is_unknown = self
            .open
            .take()
            .is_some_and(|open| open.is_commit_in_doubt || open.is_commit_in_flight);
        self.fatal.get_or_insert(if is_unknown { unknown_outcome(error) } else { error }.fatal());
    }

    fn give_up(&mut self, error: Error) {
        if let Some(open) = &mut self.open {
            open.intent = Intent::Abort;
            open.contents.discard_offsets();
            self.failure = Some(error);
        }
    }

    /// Aborts at the [`deadline`](Self::deadline). `cause` tells what the records are waiting for.
    pub(in crate::producer) fn time_out(&mut self, cause: Option<Error>) {
        let cause = self.last_error().cloned().or(cause);
        self.fail(Error::timeout(
            format_args!("transaction.timeout.ms ({:?}) is up", self.timeout),
            cause,
        ));
    }

    /// When the open transaction must be given up, unless that is settled one way or the other.
    pub(in crate::producer) fn deadline(&self) -> Due {
        self.open.as_ref().filter(|open| open.can_fail()).and_then(|open| open.deadline).into()
    }

    /// When [`poll`](Self::poll) or [`time_out`](Self::time_out) next has something to do.
    pub(in crate::producer) fn due(&self, batches: Batches) -> Due {
        let can_end = self.open.as_ref().is_some_and(OpenTransaction::can_end_unannounced);
        let settling_ends = match self.preparation {
            Some(Preparation::Settle(until)) => Due::At(until),
            _ => Due::Never,
        };
        self.call_due(batches).min(Due::now_if(can_end)).min(settling_ends).min(self.deadline())
    }

    fn call_due(&self, batches: Batches) -> Due {
        let wanted = match (self.preparation, &self.open) {
            _ if self.fatal.is_some() => Due::Never,
            (Some(_), _) => Due::Now,
            (None, Some(open)) => open.call_due(batches, self.is_v2),
            (None, None) => Due::Never,
        };
        wanted.max(self.retry.due()).max(self.busy_until)
    }

    /// The next request, if one is due.
    pub(in crate::producer) fn poll(&mut self, batches: Batches, now: Instant) -> Option<Call> {
        if self.open.as_ref().is_some_and(OpenTransaction::can_end_unannounced) {
            self.finish(now);
        }
        if matches!(self.preparation, Some(Preparation::Settle(until)) if now >= until) {
            self.stop_settling();
        }
        if !self.call_due(batches).has_come(now) {
            return None;
        }
        let action = match self.preparation {
            Some(Preparation::Initialize) => Action::Initialize,
            Some(Preparation::Settle(_)) => Action::AskIfSettled,
            None => self.open.as_mut()?.next_action(self.is_v2),
        };
        Some(Call { action, producer: self.producer, is_v2: self.is_v2 })
    }

    pub(in crate::producer) fn handle(
        &mut self,
        call: &Call,
        reply: Result<Reply, Failure>,
        took: Duration,
        now: Instant,
    ) {
        let reply = match reply {
            Ok(reply) => reply,
            Err(failure) => return self.handle_failure(&call.action, failure, now),
        };
        self.busy_answers = 0;
        self.retry.reset();
        match (&call.action, reply, &mut self.open) {
            (_, Reply::Initialized { producer, is_v2, checks_producer }, open) => {
                self.checks_producer = checks_producer;
                (self.producer, self.preparation) = (Some(producer), None);
                (self.needs_new_epoch, self.is_epoch_in_doubt) = (false, false);
                self.is_epoch_used = false;
                // Records may already be waiting, under the rules of the version as it was.
                self.is_v2 = if open.is_some() { self.is_v2 } else { is_v2 };
            }
            (Action::AskIfSettled, ..) => self.stop_settling(),
            (_, Reply::Ended(next), _) => {
                self.producer = next.or(self.producer);
                self.needs_new_epoch &= next.is_none();
                self.finish(now);
                if self.is_v2 && took < BROKER_BACKOFF {
                    self.preparation.get_or_insert(Preparation::Settle(now + BROKER_BACKOFF * 5));
                }
            }
            (Action::AddPartitions(_) | Action::AddGroup(_), _, Some(open)) => {
                open.is_known = true;
                open.contents.note_done(&call.action);
            }
            // From here on, whoever looks the offsets up waits for the transaction's end.
            (Action::CommitOffsets(offsets), _, Some(open)) => match offsets.loss() {
                Some(loss) => self.fail(loss.clone()),
                None => open.contents.note_done(&call.action),
            },
            _ => {}
        }
    }

    fn finish(&mut self, now: Instant) {
        let Some(open) = self.open.take() else { return };
        self.last_committed = Some(open.intent != Intent::Abort);
        self.is_epoch_used |= open.may_be_known;
        match open.intent {
            _ if open.is_renewal => {}
            Intent::Abort => {
                self.outcomes.aborted(self.failure.clone().unwrap_or_else(aborted), now)
            }
            _ => self.outcomes.committed(),
        }
        if open.intent != Intent::Abort {
            open.contents.confirm_offsets();
        }
        if self.needs_new_epoch {
            self.preparation = Some(Preparation::Initialize);
        }
    }

    fn stop_settling(&mut self) {
        (self.preparation, self.busy_answers) = (None, 0);
        self.retry.reset();
    }

    fn handle_failure(&mut self, action: &Action, failure: Failure, now: Instant) {
        let is_busy = failure.error.code() == Some(ErrorCode::CONCURRENT_TRANSACTIONS);
        if *action == Action::AskIfSettled && !is_busy {
            return self.stop_settling();
        }
        let mut recovery = Recovery::of(action.operation(self.producer.is_some()), &failure.error);
        let is_in_doubt = may_have_taken_effect(&failure);
        if let Some(open) = &mut self.open {
            open.is_abort_in_doubt |= is_in_doubt && *action == Action::End { commit: false };
            open.is_commit_in_doubt |= std::mem::take(&mut open.is_commit_in_flight) && is_in_doubt;
            if open.is_commit_in_doubt && recovery == Recovery::AbortTransaction {
                recovery = Recovery::EndHandle;
            }
        }
        self.is_epoch_in_doubt |=
            *action == Action::Initialize && recovery.is_retry() && is_in_doubt;
        let Failure { error, maybe_received } = failure;
        self.needs_new_epoch |= recovery == Recovery::AbortTransaction || maybe_received;
        match recovery {
            Recovery::AbortTransaction if matches!(action, Action::End { .. }) => {
                self.give_up(aborted_by(error))
            }
            Recovery::AbortTransaction => self.fail(error),
            Recovery::EndHandle | Recovery::Fail => self.handle_verdict(action, error, now),
            _ => self.retry.failed(&error, now),
        }
        if is_busy {
            self.retry.allow_retry();
            self.busy_until = Due::At(now + self.next_busy_pause());
        }
    }

    /// Ends the producer, unless it can go on in a way that cannot fence a successor.
    fn handle_verdict(&mut self, action: &Action, error: Error, now: Instant) {
        let is_late = self.open.as_ref().and_then(|open| open.deadline).is_some_and(|at| now >= at);
        let cause = match action {
            Action::Initialize if self.is_epoch_in_doubt => FencingCause::RepeatedInit,
            Action::Initialize => FencingCause::Successor,
            _ if is_late => FencingCause::Timeout,
            _ => FencingCause::Successor,
        };
        if self.has_nothing_to_abort(action, &error) {
            self.needs_new_epoch |= error.code() == Some(ErrorCode::INVALID_PRODUCER_ID_MAPPING);
            self.finish(now);
        } else if cause != FencingCause::Timeout || !self.recover_from_timeout(action, &error, now)
        {
            self.stop(explain(error, cause));
        }
    }

    /// A coordinator that times a transaction out aborts it, and raises the epoch by one.
    fn recover_from_timeout(&mut self, action: &Action, error: &Error, now: Instant) -> bool {
        let Some(open) =
            self.open.as_ref().filter(|it| is_fencing(error) && !it.is_commit_in_doubt)
        else {
            return false;
        };
        let message = format!("transaction.timeout.ms ({:?}) is up", self.timeout);
        let failure =
            self.failure.clone().unwrap_or_else(|| aborted_by(Error::timeout(message, None)));
        if self.is_v2 {
            // It takes an abort under the old epoch for a repeat of its own, and answers with the new.
            let can_abort = *action == Action::End { commit: true };
            if can_abort {
                self.give_up(failure);
            }
            return can_abort;
        }
        // A successor raises the epoch once to abort an open transaction, and again for itself. So if
        // this one was open, the next epoch is nobody's, and is refused if there is a successor. Asking
        // for a new one instead would abort whatever transaction that has open.
        let was_open = open.is_known && !open.is_abort_in_doubt;
        let Some(next) = self.producer.and_then(Sequence::next_epoch).filter(|_| was_open) else {
            return false;
        };
        self.give_up(failure);
        (self.producer, self.needs_new_epoch) = (Some(next), false);
        self.finish(now);
        true
    }

    /// The markers take about a round trip, so the first answers need no pause at all.
    fn next_busy_pause(&mut self) -> Duration {
        const WITHOUT_PAUSE: u32 = 8;
        self.busy_answers += 1;
        let beyond = self.busy_answers.checked_sub(WITHOUT_PAUSE);
        Duration::from_millis(beyond.map_or(0, |count| 1 << (count / 2).min(7)))
    }

    fn has_nothing_to_abort(&self, action: &Action, error: &Error) -> bool {
        let is_unknown = match error.code() {
            // Under version 1, a coordinator refuses to abort what it has never heard of.
            Some(ErrorCode::INVALID_TXN_STATE) => {
                !self.is_v2 && self.open.as_ref().is_some_and(|open| !open.is_known)
            }
            // The id has expired. If a successor has claimed it since, that has another producer id,
            // and a coordinator that checks this refuses the new epoch. A leader may know of one whose
            // claim has expired too.
            Some(ErrorCode::INVALID_PRODUCER_ID_MAPPING) => {
                self.checks_producer && !self.failure.as_ref().is_some_and(is_fencing)
            }
            _ => false,
        };
        let may_be_committed = self.open.as_ref().is_some_and(|open| open.is_commit_in_doubt);
        is_unknown && !may_be_committed && *action == Action::End { commit: false }
    }
}

impl OpenTransaction {
    fn can_fail(&self) -> bool {
        matches!(self.intent, Intent::Undecided | Intent::Commit)
    }

    /// Whether it is aborted before any broker can know of it, or is committed empty.
    fn can_end_unannounced(&self) -> bool {
        match self.intent {
            Intent::Abort => !self.may_be_known,
            Intent::Commit => self.deadline.is_none(),
            Intent::Undecided | Intent::Prepared | Intent::Committing => false,
        }
    }

    fn call_due(&self, batches: Batches, is_v2: bool) -> Due {
        match self.intent {
            // A batch that landed behind the abort marker would begin a transaction that nobody ends.
            Intent::Abort if !is_v2 && batches.are_in_flight => {
                self.deadline.map_or(Due::Now, Due::At)
            }
            Intent::Abort | Intent::Committing => Due::Now,
            _ if self.contents.has_anything_to_send() => Due::Now,
            Intent::Commit => Due::now_if(!batches.are_unresolved),
            Intent::Undecided | Intent::Prepared => Due::Never,
        }
    }

    /// For when a [call is due](Self::call_due).
    fn next_action(&mut self, is_v2: bool) -> Action {
        self.may_be_known = true;
        let unsent = match self.intent {
            Intent::Abort => return Action::End { commit: false },
            Intent::Committing => None,
            _ => self.contents.next_action(is_v2),
        };
        if let Some(action) = unsent {
            return action;
        }
        (self.intent, self.is_commit_in_flight) = (Intent::Committing, true);
        Action::End { commit: true }
    }
}
