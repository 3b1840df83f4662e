//! If work is waiting and has not advanced for a while, a client must not call itself healthy. What
//! waited is taken from the history, and never from the client's own figures.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use super::Anomaly::{FalseAlarm, SilentStall};
use super::Findings;
use super::log::Log;
use crate::history::{Fault, History, Key, Operation, Outcome, ProcessId, Role, Step, Time};

/// A time in which one process's work on a key certainly waited, and got no further.
struct Wait {
    process: ProcessId,
    key: Key,
    what: &'static str,
    /// From when the client should have noticed.
    overdue: Range<Time>,
}

pub(super) fn check(history: &History, log: &Log<'_>, findings: &mut Findings) {
    let mut waits = deliveries(history, log);
    waits.extend(reads(history));
    waits.extend(commits(history));
    waits.extend(transactions(history));
    // The two topics of one name share their offsets.
    let is_recreated = |key: Key| history.recreation.is_some_and(|it| it.topic == key.topic);
    for wait in &mut waits {
        // A client that is paused can only begin to count when it runs again.
        for (at, fault) in &history.faults {
            if let Fault::ClientPause(length) = fault
                && (wait.overdue.start.saturating_sub(history.patience.reads)..wait.overdue.start)
                    .contains(at)
            {
                wait.overdue.start += *length;
            }
        }
    }
    waits.retain(|it| !it.overdue.is_empty() && !is_recreated(it.key));
    for Wait { process, key, what, overdue } in waits {
        let mut spells = history.green_spells.iter().filter(|(of, _)| *of == process);
        if spells.any(|(_, green)| green.start < overdue.end && overdue.start < green.end) {
            findings.add(SilentStall, format_args!("p{process}: {what} of {key:?}, {overdue:.3?}"));
        }
    }
    for (process, health) in &history.last_complaints {
        findings.add(FalseAlarm, format_args!("p{process}: {health}"));
    }
}

/// From when a send was queued, or the one before it was written, until its outcome.
fn deliveries(history: &History, log: &Log<'_>) -> Vec<Wait> {
    let (mut waits, mut advanced_at) = (Vec::new(), HashMap::<_, Time>::new());
    for operation in history.operations.iter().filter(|it| history.role(it) == Role::Writer) {
        let &Operation { process, deadline, ended, outcome, is_flush, .. } = operation;
        for sent in operation.sends() {
            let advanced = advanced_at.entry((process, sent.key)).or_default();
            if let (Some(deadline), Some(ended), false) = (deadline, ended, is_flush) {
                let from = (deadline - history.promise).max(*advanced) + history.patience.sends;
                waits.push(Wait {
                    process,
                    key: sent.key,
                    what: "a delivery",
                    overdue: from..ended,
                });
            }
            let written_by = match (outcome, ended) {
                (Outcome::Ok, ended) => ended,
                // Its delivery may have been dropped, and nobody saw when it was acknowledged.
                (Outcome::Info, Some(ended)) if log.rank_of(sent).is_some() => {
                    Some(ended + history.promise)
                }
                _ => None,
            };
            *advanced = written_by.unwrap_or_default().max(*advanced);
        }
    }
    waits
}

/// The steps of readers and members, each with a key that it concerns and its time.
fn steps_by_key(history: &History) -> BTreeMap<(ProcessId, Key), Vec<(Time, &Step)>> {
    let mut steps = BTreeMap::<_, Vec<_>>::new();
    for (_, operation, step) in history.steps() {
        let keys = match step {
            _ if !matches!(history.role(operation), Role::Reader | Role::Member(_)) => &[],
            Step::Poll(key, _) | Step::Seek(key, _) | Step::Finish(key, _) | Step::Gap(key, ..) => {
                std::slice::from_ref(key)
            }
            Step::Assign(keys) | Step::Revoke(keys) | Step::Release(keys) | Step::Lose(keys) => {
                keys
            }
            _ => &[],
        };
        for key in keys {
            steps.entry((operation.process, *key)).or_default().push((operation.began, step));
        }
    }
    steps
}

/// From when a record was acknowledged until it was polled, by one that had the key all the while.
fn reads(history: &History) -> Vec<Wait> {
    let written = history.operations.iter().filter(|it| it.outcome == Outcome::Ok);
    let acknowledged: HashMap<_, _> = written
        .flat_map(|it| it.sends().filter_map(|sent| Some((sent.value, it.ended?))))
        .collect();
    let mut waits = Vec::new();
    for ((process, key), steps) in steps_by_key(history) {
        for pair in steps.windows(2) {
            if let [(from, Step::Poll(..) | Step::Finish(..)), (until, Step::Poll(_, records))] =
                pair
                && let Some(written_at) = records.first().and_then(|it| acknowledged.get(&it.value))
                && !history.habits.has_no_acks
            {
                let overdue = *from.max(written_at) + history.patience.reads..*until;
                waits.push(Wait { process, key, what: "reading", overdue });
            }
        }
    }
    waits
}

/// While a member is handed records beyond its group's commit, and that stays as it is.
fn commits(history: &History) -> Vec<Wait> {
    let mut waits = Vec::new();
    for ((process, key), steps) in steps_by_key(history) {
        let Role::Member(group) = history.processes[process].role else { continue };
        let commits = history.commits.iter().filter(|it| (it.group, it.key) == (group, key));
        let commits: Vec<_> = commits.collect();
        // The first poll since the commit last changed, that commit, and the poll's first offset.
        let mut first = None;
        for (time, step) in steps {
            let stored =
                commits[..commits.partition_point(|it| it.at <= time)].last().map(|it| it.offset);
            match (step, first) {
                (Step::Poll(..), Some((from, before, _))) if before == stored => {
                    let overdue = from + history.patience.reads..time;
                    waits.push(Wait { process, key, what: "the commit", overdue });
                }
                (Step::Poll(_, records), _) => {
                    let offset = records.first().map(|it| it.offset);
                    first = (offset >= stored).then_some((time, stored, offset));
                }
                // The record that held the commit back is done, and the commit's own wait begins.
                (Step::Finish(_, offsets), Some((_, before, polled)))
                    if offsets.iter().any(|it| Some(*it) <= polled) =>
                {
                    first = Some((time, before, polled));
                }
                (Step::Finish(..), _) => {}
                _ => first = None,
            }
        }
    }
    // Whoever commits by hand decides when.
    waits.retain(|_| !history.habits.commits_by_hand);
    waits
}

/// While a copier's transactions fail, and each begins a key at the same record.
fn transactions(history: &History) -> Vec<Wait> {
    let (mut waits, mut firsts) = (Vec::new(), HashMap::new());
    let is_copy =
        |it: &&Operation| it.is_transaction && matches!(history.role(it), Role::Copier(_));
    for operation in history.operations.iter().filter(is_copy) {
        let (process, Some((key, record))) = (operation.process, operation.polls().next()) else {
            continue;
        };
        match (operation.outcome, firsts.get(&process)) {
            (Outcome::Fail, Some(&(first, from))) if first == (key, record.offset) => {
                let overdue = from + history.patience.reads..operation.began;
                waits.push(Wait { process, key, what: "the copy", overdue });
            }
            (Outcome::Fail, _) => {
                _ = firsts.insert(process, ((key, record.offset), operation.began))
            }
            _ => _ = firsts.remove(&process),
        }
    }
    waits
}
