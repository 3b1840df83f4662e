//! A bad history for each anomaly, and good ones that only look bad.

mod excuses;
mod operations;
mod silence;

use std::time::Duration;

use super::Anomaly::{self, *};
use super::check;
use crate::history::Outcome::{Fail, Info, Ok};
use crate::history::{
    Commit, Fault, History, Key, Operation, Outcome, Polled, Process, ProcessId, Request, Role,
    Sent, Step, Stray, Time, Value,
};

const X: Key = Key { topic: 0, partition: 0 };
const Y: Key = Key { topic: 0, partition: 1 };
const SECOND: Duration = Duration::from_secs(1);

const WRITER: ProcessId = 0;
const TRANSACTOR: ProcessId = 1;
const OTHER_TRANSACTOR: ProcessId = 2;
const READER: ProcessId = 3;
const MEMBER: ProcessId = 4;
const OTHER_MEMBER: ProcessId = 5;
const FINAL_READER: ProcessId = 6;
const WITNESS: ProcessId = 7;

/// Pairs of offset and value.
type Records<'a> = &'a [(i64, Value)];

fn sent(key: Key, offset: impl Into<Option<i64>>, value: Value) -> Sent {
    Sent { key, value, digest: value, offset: offset.into(), copy_of: None }
}

fn send(key: Key, offset: impl Into<Option<i64>>, value: Value) -> Step {
    Step::Send(sent(key, offset, value))
}

fn poll(key: Key, records: Records<'_>) -> Step {
    let polled = |&(offset, value)| Polled { offset, value, digest: value };
    Step::Poll(key, records.iter().map(polled).collect())
}

/// A history in which operations take turns, a second each. Nobody has to make progress.
struct Story(History);

impl Story {
    fn new() -> Self {
        use Role::*;
        let roles =
            [Writer, Transactor, Transactor, Reader, Member(0), Member(0), FinalReader, Witness];
        let mut slots = (0..).map(Some);
        Self(History {
            processes: roles
                .map(|role| Process {
                    role,
                    must_recover: false,
                    slot: slots.next().flatten(),
                    is_static: false,
                    began: Time::ZERO,
                })
                .into(),
            faults: vec![(Time::ZERO, Fault::LostReply)],
            are_members_graceful: true,
            session_timeout: SECOND * 5,
            max_poll_interval: SECOND * 60,
            transaction_timeout: SECOND * 30,
            ..History::default()
        })
    }

    /// One in which X has 10, 11 and 12 at the offsets 0, 1 and 5.
    fn with_three_records() -> Self {
        let records = [(0, 10), (1, 11), (5, 12)];
        let mut story = Self::new();
        for (offset, value) in records {
            story = story.ok(WRITER, [send(X, offset, value)]);
        }
        story.finally(X, &records)
    }

    fn now(&self) -> Time {
        SECOND * self.0.operations.len() as u32
    }

    fn add(mut self, process: ProcessId, outcome: Outcome, steps: impl Into<Vec<Step>>) -> Self {
        let (began, role) = (self.now(), self.0.processes[process].role);
        self.0.operations.push(Operation {
            process,
            began,
            ended: Some(began + SECOND / 2),
            deadline: None,
            outcome,
            is_transaction: matches!(role, Role::Transactor | Role::Copier(_)),
            is_flush: false,
            steps: steps.into(),
        });
        self
    }

    fn ok(self, process: ProcessId, steps: impl Into<Vec<Step>>) -> Self {
        self.add(process, Ok, steps)
    }

    /// Each step is an operation of its own.
    fn each(self, process: ProcessId, steps: impl IntoIterator<Item = Step>) -> Self {
        steps.into_iter().fold(self, |story, step| story.ok(process, [step]))
    }

    fn finally(self, key: Key, records: Records<'_>) -> Self {
        self.ok(FINAL_READER, [poll(key, records)]).ok(WITNESS, [poll(key, records)])
    }

    fn commit(mut self, offset: i64) -> Self {
        let at = self.now() - SECOND / 4;
        self.0.commits.push(Commit { at, group: 0, key: X, offset });
        self
    }

    fn edit(mut self, change: impl FnOnce(&mut History)) -> Self {
        change(&mut self.0);
        self
    }

    fn fault(self, fault: Fault) -> Self {
        let now = self.now();
        self.edit(|it| it.faults.push((now, fault)))
    }

    /// With no other fault than a harmless one.
    fn harmless(self) -> Self {
        self.edit(|it| it.faults[0].1 = Fault::CoordinatorMove)
    }

    /// Arrives at the time of a [`commit`](Self::commit).
    fn stray(self, sender: ProcessId, request: Request) -> Self {
        let at = self.now() - SECOND / 4;
        self.edit(|it| it.strays.push(Stray { sender, request, time: at..at }))
    }

    /// From now on, `successor` is in the slot of `predecessor`.
    fn replace(self, predecessor: ProcessId, successor: ProcessId) -> Self {
        let now = self.now();
        self.edit(|it| {
            let process = &mut it.processes[successor];
            (process.slot, process.began) = (Some(predecessor), now);
        })
    }

    fn wait(self, seconds: usize) -> Self {
        (0..seconds).fold(self, |story, _| story.ok(READER, []))
    }

    fn graceful(self) -> Self {
        self.edit(|it| it.faults[0].1 = Fault::ClientRestart)
    }

    #[track_caller]
    fn shows(self, expected: &[Anomaly]) {
        let findings = check(&self.0);
        assert_eq!(findings.anomalies(), expected, "\n{findings}{}", self.0);
    }
}

fn assign() -> Step {
    Step::Assign(vec![X])
}

fn finish(offsets: &[i64]) -> Step {
    Step::Finish(X, offsets.into())
}

#[test]
fn two_values_at_one_offset() {
    let story = Story::new().each(WRITER, [send(X, 0, 10)]).ok(TRANSACTOR, [send(X, 1, 11)]);
    let story =
        story.finally(X, &[(0, 10), (1, 11)]).add(OTHER_TRANSACTOR, Info, [send(X, None, 12)]);
    story.add(READER, Fail, [poll(X, &[(1, 12)])]).shows(&[InconsistentOffsets]);
}

#[test]
fn one_value_at_two_offsets() {
    Story::new().ok(WRITER, [send(X, 1, 10)]).finally(X, &[(0, 10), (1, 10)]).shows(&[Duplicate]);
}

#[test]
fn a_failed_send_is_read_but_an_unknown_one_may_be_or_not() {
    let story = |outcome| Story::new().add(WRITER, outcome, [send(X, None, 10)]);
    story(Fail).finally(X, &[(0, 10)]).shows(&[AbortedRead]);
    story(Info).finally(X, &[(0, 10)]).shows(&[]);
    story(Info).shows(&[]);
}

#[test]
fn an_acknowledged_send_is_missing() {
    let story = || Story::new().each(WRITER, [send(X, 0, 10), send(X, 1, 11)]);
    story().finally(X, &[(1, 11)]).shows(&[LostWrite]);
    story().finally(X, &[(0, 10)]).shows(&[Unseen]);
}

#[test]
fn a_transaction_reads_its_own_send() {
    let story = Story::new().ok(TRANSACTOR, [send(X, 0, 10), poll(X, &[(0, 10)])]);
    story.finally(X, &[(0, 10)]).shows(&[PrecommittedRead]);
}

#[test]
fn two_transactions_read_each_other() {
    let story = |first_reads: Records<'_>| {
        Story::new()
            .ok(TRANSACTOR, [send(X, 0, 10), poll(Y, first_reads)])
            .ok(OTHER_TRANSACTOR, [send(Y, 0, 20), poll(X, &[(0, 10)])])
            .finally(X, &[(0, 10)])
            .finally(Y, &[(0, 20)])
    };
    story(&[(0, 20)]).shows(&[CircularRead]);
    story(&[]).shows(&[]);
}

#[test]
fn transactions_may_interleave_their_writes() {
    Story::new()
        .ok(TRANSACTOR, [send(X, 0, 10), send(X, 2, 12), send(Y, 1, 21)])
        .ok(OTHER_TRANSACTOR, [send(X, 1, 11), send(Y, 0, 20)])
        .finally(X, &[(0, 10), (1, 11), (2, 12)])
        .finally(Y, &[(0, 20), (1, 21)])
        .shows(&[]);
}

#[test]
fn half_of_a_transaction_with_an_unknown_outcome_is_visible() {
    let story = |process| Story::new().add(process, Info, [send(X, None, 10), send(Y, None, 20)]);
    story(TRANSACTOR).finally(X, &[(0, 10)]).shows(&[TornTransaction]);
    story(WRITER).finally(X, &[(0, 10)]).shows(&[]);
}

#[test]
fn a_record_is_invented_altered_or_misplaced() {
    Story::new().finally(X, &[(0, 10)]).shows(&[Corruption]);
    let altered = Step::Poll(X, vec![Polled { offset: 0, value: 10, digest: 7 }]);
    Story::with_three_records().ok(READER, [altered]).shows(&[Corruption]);
    Story::new().ok(WRITER, [send(X, None, 10)]).finally(Y, &[(0, 10)]).shows(&[Corruption]);
}

#[test]
fn only_one_of_the_final_reads_finds_a_record() {
    for reader in [FINAL_READER, WITNESS] {
        let story = Story::new().ok(WRITER, [send(X, 0, 10)]);
        story.ok(reader, [poll(X, &[(0, 10)])]).shows(&[FinalReadsDiffer]);
    }
}

#[test]
fn an_input_is_copied_never_or_twice() {
    let story = |outcomes: &[Outcome]| {
        let mut story = Story::new().ok(WRITER, [send(X, 0, 10)]).finally(X, &[(0, 10)]);
        story.0.processes[TRANSACTOR].role = Role::Copier(0);
        story.0.inputs = vec![X];
        for (offset, &outcome) in (0..).zip(outcomes) {
            let copy = Sent { copy_of: Some(10), ..sent(Y, offset, 20 + offset as Value) };
            let steps = [poll(X, &[(0, 10)]), Step::Send(copy), finish(&[0])];
            story = story.add(TRANSACTOR, outcome, steps);
            if outcome == Ok {
                story = story.finally(Y, &[(offset, copy.value)]);
            }
        }
        story.commit(1)
    };
    story(&[Fail, Info, Ok]).shows(&[]);
    story(&[Fail]).shows(&[NotExactlyOnce]);
    story(&[Ok, Ok]).shows(&[NotExactlyOnce]);
}

#[test]
fn a_poll_skips_or_goes_back_within_an_operation() {
    let story = |steps: &[Step]| Story::with_three_records().ok(READER, steps);
    story(&[poll(X, &[(0, 10), (5, 12)])]).shows(&[InternalPollSkip]);
    story(&[poll(X, &[(1, 11)]), poll(X, &[(1, 11)])]).shows(&[InternalNonmonotonicPoll]);
    story(&[poll(X, &[(5, 12)]), assign(), poll(X, &[(0, 10)])]).shows(&[]);
}

#[test]
fn a_poll_skips_or_goes_back_between_operations() {
    let story = |steps: [Step; 2]| Story::with_three_records().each(READER, steps);
    story([poll(X, &[(0, 10)]), poll(X, &[(5, 12)])]).shows(&[PollSkip]);
    story([poll(X, &[(1, 11)]), poll(X, &[(0, 10)])]).shows(&[NonmonotonicPoll]);
    story([Step::Seek(X, 0), poll(X, &[(1, 11)])]).shows(&[PollSkip]);
    story([poll(X, &[(1, 11)]), poll(X, &[(5, 12)])]).shows(&[]);
    story([Step::Seek(X, 2), poll(X, &[(5, 12)])]).shows(&[]);
}

#[test]
fn what_an_aborted_transaction_polled_must_come_again() {
    let story = |next| {
        Story::with_three_records()
            .ok(TRANSACTOR, [poll(X, &[(0, 10)])])
            .add(TRANSACTOR, Fail, [poll(X, &[(1, 11)])])
            .ok(TRANSACTOR, [poll(X, &[next])])
    };
    story((5, 12)).shows(&[PollSkip]);
    story((1, 11)).shows(&[]);
}

#[test]
fn a_member_skips_or_goes_back_while_it_owns_the_partition() {
    let story = || Story::with_three_records().each(MEMBER, [assign(), poll(X, &[(0, 10)])]);
    story().each(MEMBER, [poll(X, &[(5, 12)])]).shows(&[GroupPollSkip]);
    story().each(MEMBER, [poll(X, &[(0, 10)])]).shows(&[NonmonotonicGroupPoll]);
    story().each(MEMBER, [Step::Lose(vec![X]), assign(), poll(X, &[(0, 10)])]).shows(&[]);
    story().graceful().each(MEMBER, [Step::Seek(X, 0), poll(X, &[(0, 10)])]).shows(&[]);
}

#[test]
fn sends_land_out_of_order() {
    let sends = || [send(X, 1, 10), send(X, 0, 11)];
    let read = |story: Story| story.finally(X, &[(0, 11), (1, 10)]);
    read(Story::new().ok(TRANSACTOR, sends())).shows(&[InternalNonmonotonicSend]);
    read(Story::new().each(WRITER, sends())).shows(&[NonmonotonicSend]);
    let overlap = |it: &mut History| it.operations[0].ended = Some(SECOND * 2);
    read(Story::new().each(WRITER, sends()).edit(overlap)).shows(&[PipelineReordered]);

    let unknown = Story::new().add(WRITER, Info, [send(X, None, 10)]);
    read(unknown.ok(WRITER, [send(X, 0, 11)])).shows(&[NonmonotonicSend]);
}

#[test]
fn a_commit_passes_a_record_that_is_not_finished() {
    let story = || Story::with_three_records().each(MEMBER, [finish(&[0, 5])]);
    story().commit(1).shows(&[]);
    story().commit(6).shows(&[CommitAhead]);
    story().commit(6).each(MEMBER, [finish(&[1])]).shows(&[CommitAhead]);
    story().each(OTHER_MEMBER, [finish(&[1])]).commit(9).shows(&[]);
}

#[test]
fn a_commit_falls_without_a_seek_of_its_own() {
    let story = || Story::with_three_records().each(MEMBER, [finish(&[0, 1])]).commit(2);
    let sought = || story().each(MEMBER, [Step::Seek(X, 1)]).commit(1);
    story().commit(1).shows(&[CommitFell]);
    sought().shows(&[]);
    sought().commit(0).shows(&[CommitFell]);
    sought().commit(2).commit(1).shows(&[CommitFell]);
}

#[test]
fn a_record_comes_from_a_partition_that_is_not_owned() {
    let story = |steps: &[Step]| {
        Story::with_three_records().each(MEMBER, steps.to_vec()).ok(MEMBER, [poll(X, &[(0, 10)])])
    };
    story(&[]).shows(&[UnownedDelivery]);
    for end in [Step::Revoke, Step::Release, Step::Lose] {
        story(&[assign(), end(vec![X])]).shows(&[UnownedDelivery]);
    }
}

#[test]
fn two_members_own_a_partition() {
    let story = || Story::with_three_records().ok(MEMBER, [assign()]).ok(OTHER_MEMBER, [assign()]);
    story().shows(&[]);
    story().graceful().shows(&[OwnersOverlap]);
    let superseded = || story().ok(MEMBER, [poll(X, &[(0, 10)])]);
    superseded().shows(&[SupersededDelivery]);
}

#[test]
fn a_graceful_handover_repeats_a_record() {
    let turn = || [assign(), poll(X, &[(0, 10)]), Step::Release(vec![X])];
    let story = || Story::with_three_records().each(MEMBER, turn()).each(OTHER_MEMBER, turn());
    story().shows(&[]);
    story().graceful().shows(&[Repeat]);
}

#[test]
fn a_send_ends_late_or_never() {
    let story = |ended: Option<u32>| {
        Story::with_three_records().edit(|it| {
            it.operations[2].deadline = Some(SECOND * 5);
            it.operations[2].ended = ended.map(|seconds| SECOND * seconds);
        })
    };
    let pause = |it: &mut History| it.faults.push((SECOND * 4, Fault::ClientPause(SECOND * 2)));
    story(Some(5)).shows(&[]);
    story(Some(6)).shows(&[Incomplete]);
    story(Some(6)).edit(pause).shows(&[]);
    story(None).shows(&[Incomplete]);
}

#[test]
fn a_client_makes_no_progress_after_the_faults() {
    let story = |calm_at| {
        Story::with_three_records().edit(|it| {
            it.processes[WRITER].must_recover = true;
            it.calm_at = SECOND * calm_at;
        })
    };
    story(2).shows(&[]);
    story(3).shows(&[Stuck]);
}

#[test]
fn a_reader_or_a_group_does_not_get_to_the_end() {
    let story = |last_read, committed| {
        let story = Story::with_three_records().ok(READER, [poll(X, &[last_read])]);
        story.ok(MEMBER, [finish(&[0, 1, 5])]).commit(committed).edit(|it| {
            it.processes[READER].must_recover = true;
            it.inputs = vec![X];
        })
    };
    story((5, 12), 6).shows(&[]);
    story((1, 11), 6).shows(&[Stuck]);
    story((5, 12), 5).shows(&[Stuck]);
}

#[test]
fn a_transaction_is_left_open() {
    Story::with_three_records().edit(|it| it.open_transactions.push(X)).shows(&[OpenTransaction]);
}

#[test]
fn a_client_fails_without_cause() {
    Story::with_three_records().ok(READER, [Step::Break("closed".into())]).shows(&[Broken]);
}

#[test]
fn a_run_proves_nothing() {
    let story = |least_sends, calm_at| {
        Story::with_three_records().edit(|it| (it.least_sends, it.calm_at) = (least_sends, calm_at))
    };
    story(3, SECOND * 9).shows(&[]);
    story(4, SECOND * 9).shows(&[TooFewSuccesses]);
    story(3, Time::ZERO).shows(&[TooFewSuccesses]);
    Story::with_three_records().edit(|it| it.faults.clear()).shows(&[NoFault]);
}
