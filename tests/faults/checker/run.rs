//! Whether everything came to an end, and whether the run proves anything.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Anomaly::*;
use super::log::Log;
use super::{Findings, excuses};
use crate::history::{Fault, History, Key, Operation, ProcessId, Role, Step};

pub(super) fn check(history: &History, log: &Log<'_>, findings: &mut Findings) {
    completion(history, findings);
    errors(history, findings);
    turns(history, findings);
    liveness(history, log, findings);

    let sends = history.sends_under_faults();
    if sends < history.least_sends {
        findings.add(TooFewSuccesses, format_args!("{sends} sends of {}", history.least_sends));
    }
    // The workload drops futures of its own accord.
    if history.has_only(|fault| fault == Fault::DroppedFuture) {
        findings.add(NoFault, format_args!("none took effect"));
    }
}

fn completion(history: &History, findings: &mut Findings) {
    let pauses = history.faults.iter().filter_map(|(at, fault)| match fault {
        Fault::ClientPause(length) => Some((*at, *length)),
        _ => None,
    });
    let pauses: Vec<_> = pauses.collect();
    for (index, operation) in history.operations.iter().enumerate() {
        if let Some(deadline) = operation.deadline {
            let is_late = operation.ended.is_none_or(|ended| {
                let during =
                    pauses.iter().filter(|(at, it)| *at <= ended && *at + *it >= operation.began);
                ended > deadline + during.map(|(_, length)| *length).sum::<Duration>()
            });
            if is_late {
                findings.add(Incomplete, format_args!("#{index} was due at {deadline:?}"));
            }
        }
    }
}

fn errors(history: &History, findings: &mut Findings) {
    for (index, operation, step) in history.steps() {
        let anomaly = match *step {
            Step::Break(_) => Broken,
            Step::Gap(..) => FalseGap,
            Step::Fenced(id) if !excuses::may_be_fenced(history, operation, id) => WronglyFenced,
            Step::Denied { is_fatal } if !excuses::may_be_denied(history, operation, is_fatal) => {
                WronglyDenied
            }
            Step::TooLarge(size) if !excuses::may_be_too_large(history, size) => WronglyTooLarge,
            _ => continue,
        };
        let (process, role) = (operation.process, history.role(operation));
        findings.add(anomaly, format_args!("#{index} p{process} {role:?}: {step:?}"));
    }
}

/// A handler must get no more at once than it has time for. Only one that is too slow for Java's
/// default may have to find that out, once.
fn turns(history: &History, findings: &mut Findings) {
    const JAVA_MAX_POLL_RECORDS: u32 = 500;
    let mut have_overrun = BTreeSet::new();
    for (index, operation @ Operation { process, .. }) in history.operations.iter().enumerate() {
        let limit = match history.role(operation) {
            Role::Member(_) => history.max_poll_interval,
            Role::Copier(_) => history.max_poll_interval.min(history.transaction_timeout),
            _ => continue,
        };
        let (handling, count) = (history.habits.handling, operation.polls().count() as u32);
        let is_slow = handling * JAVA_MAX_POLL_RECORDS > limit;
        // A producer aborts a tenth early. What a fault ends before that tells it nothing.
        let is_cut_short = operation.is_transaction
            && operation.ended.is_none_or(|ended| ended < operation.began + limit * 9 / 10);
        if handling * count > limit && !(is_slow && (is_cut_short || have_overrun.insert(process)))
        {
            findings.add(Overrun, format_args!("#{index} p{process} got {count} records"));
        }
    }
}

fn liveness(history: &History, log: &Log<'_>, findings: &mut Findings) {
    for key in &history.open_transactions {
        findings.add(OpenTransaction, format_args!("in {key:?}"));
    }
    for id in history.stalled() {
        let role = history.processes[id].role;
        findings.add(Stuck, format_args!("p{id} {role:?} made no progress"));
    }
    let ends = history.inputs.iter().filter_map(|key| Some((*key, *log.offsets(*key).last()?)));
    let committed: BTreeMap<_, _> =
        history.commits.iter().map(|it| ((it.group, it.key), it.offset)).collect();
    let mut groups = BTreeSet::new();
    for (id, process) in history.processes.iter().enumerate() {
        match process.role {
            Role::Reader if process.must_recover => {
                let is_missed = |&(key, last): &(Key, i64)| {
                    !history.has_polled(id, key, last) && last_seek(history, id, key) <= Some(last)
                };
                for (key, last) in ends.clone().filter(is_missed) {
                    findings.add(Stuck, format_args!("p{id} never got {key:?} at {last}"));
                }
            }
            Role::Member(group) | Role::Sink(group) | Role::Copier(group)
                if groups.insert(group) =>
            {
                let is_behind = |(key, last): &_| committed.get(&(group, *key)) <= Some(last);
                for (key, last) in ends.clone().filter(is_behind) {
                    findings
                        .add(Stuck, format_args!("group {group} never passed {key:?} at {last}"));
                }
            }
            _ => {}
        }
    }
}

fn last_seek(history: &History, process: ProcessId, key: Key) -> Option<i64> {
    let own = history.operations.iter().filter(|it| it.process == process);
    own.flat_map(|it| &it.steps).rev().find_map(|step| match step {
        Step::Seek(sought, offset) if *sought == key => Some(*offset),
        _ => None,
    })
}
