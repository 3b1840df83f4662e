use std::time::Duration;

use tokio::time::Instant;

use super::call::{Action, Call, Reply};
use super::manager::{Batches, TransactionManager};
use crate::batch::Sequence;
use crate::cluster::rpc::{CommittedOffset, GroupMetadata};
use crate::config::CommonSettings;
use crate::engine::RetryPolicy;
use crate::error::{Error, ErrorCode, ErrorKind};
use crate::group::GroupOffsets;
use crate::net::Failure;
use crate::types::TopicPartition;

const TIMEOUT: Duration = Duration::from_secs(60);
const COMMIT: Action = Action::End { commit: true };
const ABORT: Action = Action::End { commit: false };

fn partition() -> TopicPartition {
    TopicPartition::new("orders", 0)
}

fn offsets() -> GroupOffsets {
    GroupOffsets {
        group: GroupMetadata::outsider("billing"),
        offsets: [(partition(), CommittedOffset { next: 1, epoch: 0, metadata: String::new() })]
            .into(),
        renewal: Default::default(),
        receipts: Vec::new(),
        losses: Vec::new(),
    }
}

fn refusal(code: ErrorCode) -> Failure {
    Error::broker(code, None).into()
}

fn silence() -> Failure {
    Failure { error: Error::timeout("no answer", None), maybe_received: true }
}

/// A manager whose coordinator agrees to everything, except where a test answers in its place.
struct Run {
    manager: TransactionManager,
    is_v2: bool,
    now: Instant,
}

impl Run {
    /// Stops with `action` in flight, in a transaction with a record and offsets.
    fn up_to(action: &Action, is_v2: bool) -> (Self, Call) {
        let now = Instant::now();
        let retry = RetryPolicy::foreground(CommonSettings::default().backoff()).start();
        let mut run = Self { manager: TransactionManager::new(TIMEOUT, retry), is_v2, now };
        let mut call = run.next().unwrap();
        while call.action != *action {
            run.agree(&call);
            if call.action == Action::Initialize {
                run.manager.begin();
                run.manager.include(&partition(), now);
                run.manager.add_offsets(offsets(), now);
            } else if matches!(call.action, Action::CommitOffsets(_)) {
                if *action == ABORT { run.manager.abort() } else { run.manager.commit() }
            }
            call = run.next().unwrap();
        }
        (run, call)
    }

    fn next(&mut self) -> Option<Call> {
        let call = self.manager.poll(Batches::default(), self.now);
        match self.manager.due(Batches::default()).time() {
            Some(until) if call.is_none() && self.manager.deadline().time() != Some(until) => {
                self.now = until;
                self.next()
            }
            _ => call,
        }
    }

    fn next_action(&mut self) -> Option<Action> {
        self.next().map(|call| call.action)
    }

    fn agree(&mut self, call: &Call) {
        let producer_epoch = call.producer.map_or(0, |it| it.producer_epoch + 1);
        let producer = Sequence { producer_id: 7, producer_epoch, base_sequence: 0 };
        let reply = match call.action {
            Action::Initialize => {
                Reply::Initialized { producer, is_v2: self.is_v2, checks_producer: true }
            }
            Action::End { .. } => Reply::Ended(self.is_v2.then_some(producer)),
            _ => Reply::Done,
        };
        self.manager.handle(call, Ok(reply), Duration::from_secs(1), self.now);
    }

    fn fail(&mut self, call: &Call, failure: Failure) {
        self.manager.handle(call, Err(failure), Duration::ZERO, self.now);
    }

    /// What `failure` leads to, in the words of the table.
    fn outcome(&mut self, call: &Call, failure: Failure) -> &'static str {
        self.fail(call, failure);
        match (self.next_action(), self.manager.fatal()) {
            (Some(next), None) if next == call.action => "retry",
            (Some(Action::Initialize), None) => "renew",
            (Some(ABORT), None) if self.manager.failure().unwrap().is_retriable() => "abort",
            (Some(ABORT), None) => "hopeless",
            (None, Some(error)) if error.is_outcome_unknown() => "unknown",
            (None, Some(error)) if error.kind() == ErrorKind::Fenced => "fenced",
            (None, Some(_)) => "fatal",
            other => panic!("{:?} led to {other:?}", call.action),
        }
    }
}

#[test]
fn each_error_to_each_request_has_its_outcome() {
    use ErrorCode as E;
    // "hopeless" is an abort that is not worth another try, and "unknown" is also fatal.
    #[rustfmt::skip]
    let table = [
        //                                          initialize add      offsets  commit  in doubt abort
        (E::CONCURRENT_TRANSACTIONS,               "retry      retry    retry    retry   retry    retry"),
        (E::COORDINATOR_LOAD_IN_PROGRESS,          "retry      retry    retry    retry   retry    retry"),
        (E::COORDINATOR_NOT_AVAILABLE,             "retry      retry    retry    retry   retry    retry"),
        (E::NOT_COORDINATOR,                       "retry      retry    retry    retry   retry    retry"),
        (E::REQUEST_TIMED_OUT,                     "retry      retry    retry    retry   retry    retry"),
        (E::UNKNOWN_TOPIC_OR_PARTITION,            "retry      retry    retry    retry   retry    retry"),
        (E::UNKNOWN_SERVER_ERROR,                  "retry      abort    abort    retry   retry    retry"),
        (E::TRANSACTION_ABORTABLE,                 "fatal      abort    abort    abort   unknown  fatal"),
        (E::UNKNOWN_PRODUCER_ID,                   "fatal      abort    abort    abort   unknown  fatal"),
        (E::PRODUCER_FENCED,                       "fenced     fenced   hopeless fenced  unknown  fenced"),
        (E::INVALID_PRODUCER_EPOCH,                "fenced     fenced   abort    fenced  unknown  fenced"),
        (E::INVALID_TXN_STATE,                     "fenced     fenced   abort    fenced  unknown  fenced"),
        (E::INVALID_PRODUCER_ID_MAPPING,           "fatal      abort    abort    abort   unknown  renew"),
        (E::TRANSACTIONAL_ID_AUTHORIZATION_FAILED, "fatal      fatal    hopeless fatal   unknown  fatal"),
        (E::TOPIC_AUTHORIZATION_FAILED,            "fatal      hopeless hopeless unknown unknown  fatal"),
        (E::GROUP_AUTHORIZATION_FAILED,            "fatal      hopeless hopeless unknown unknown  fatal"),
        (E::ILLEGAL_GENERATION,                    "fatal      abort    abort    unknown unknown  fatal"),
        (E::UNKNOWN_MEMBER_ID,                     "fatal      abort    abort    unknown unknown  fatal"),
        (E::STALE_MEMBER_EPOCH,                    "fatal      abort    abort    unknown unknown  fatal"),
        (E::TRANSACTION_COORDINATOR_FENCED,        "fatal      abort    abort    unknown unknown  fatal"),
    ];
    let requests = [
        (0, Action::Initialize, &[false, true][..]),
        (1, Action::AddPartitions(vec![partition()]), &[false]),
        (1, Action::AddGroup("billing".into()), &[false]),
        (2, Action::CommitOffsets(offsets()), &[false, true]),
        (3, COMMIT, &[false, true]),
        (4, COMMIT, &[false, true]),
        (5, ABORT, &[false, true]),
    ];
    for (code, row) in table {
        for (column, action, protocols) in &requests {
            for is_v2 in *protocols {
                let (mut run, call) = Run::up_to(action, *is_v2);
                if *column == 4 {
                    assert_eq!(run.outcome(&call, silence()), "retry");
                }
                let outcome = run.outcome(&call, refusal(code));
                let expected = row.split_whitespace().nth(*column);
                assert_eq!(Some(outcome), expected, "{code} to {action:?}, is_v2: {is_v2}");
            }
        }
    }
}

#[test]
fn a_commit_stays_committed_when_the_producer_is_fenced_right_after_it() {
    let (mut run, commit) = Run::up_to(&COMMIT, false);
    assert_eq!(run.outcome(&commit, silence()), "retry");
    run.agree(&commit);
    let raise_epoch = run.next().unwrap();
    assert_eq!(run.outcome(&raise_epoch, refusal(ErrorCode::PRODUCER_FENCED)), "fenced");
    assert_eq!(run.manager.last_committed(), Some(true));
}

#[test]
fn a_transaction_that_ends_with_its_producer_does_not_inherit_the_last_outcome() {
    let (mut run, commit) = Run::up_to(&COMMIT, true);
    run.agree(&commit);
    run.manager.begin();
    run.manager.stop(refusal(ErrorCode::PRODUCER_FENCED).error);
    assert_eq!(run.manager.last_committed(), None);
}

#[test]
fn nothing_aborts_a_commit_that_was_sent() {
    let (mut run, commit) = Run::up_to(&COMMIT, false);
    run.fail(&commit, silence());
    run.manager.abort();
    run.manager.time_out(None);
    assert_eq!(run.next_action(), Some(COMMIT));
}

#[test]
fn an_abort_of_what_the_coordinator_never_heard_of_is_done() {
    let (mut run, add) = Run::up_to(&Action::AddPartitions(vec![partition()]), false);
    run.fail(&add, silence());
    run.manager.abort();
    let abort = run.next().unwrap();
    run.fail(&abort, refusal(ErrorCode::INVALID_TXN_STATE));
    assert_eq!(run.manager.last_committed(), Some(false));
    assert_eq!(run.next_action(), Some(Action::Initialize));
}

#[test]
fn after_a_lost_batch_the_epoch_is_raised_once_by_whichever_means() {
    for (is_v2, gives_epoch) in [(false, false), (true, true), (true, false)] {
        let (mut run, abort) = Run::up_to(&ABORT, is_v2);
        run.manager.note_lost_batch();
        run.is_v2 = gives_epoch;
        run.agree(&abort);
        assert_eq!(run.manager.first_sequence().is_some(), gives_epoch);
        assert_eq!(run.next_action(), (!gives_epoch).then_some(Action::Initialize));
    }
}

#[test]
fn after_a_timeout_the_next_epoch_is_taken_only_if_it_can_be_nobodys() {
    for is_abort_in_doubt in [false, true] {
        let (mut run, abort) = Run::up_to(&ABORT, false);
        if is_abort_in_doubt {
            run.fail(&abort, silence());
        }
        run.now += TIMEOUT;
        run.fail(&abort, refusal(ErrorCode::PRODUCER_FENCED));
        let epoch = run.manager.first_sequence().unwrap().producer_epoch;
        assert_eq!(
            (epoch == 0, run.manager.fatal().is_some()),
            (is_abort_in_doubt, is_abort_in_doubt)
        );
        assert_eq!(run.next_action(), None);
    }
}
