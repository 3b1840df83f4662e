//! Whether groups committed only what was finished, and kept what they had committed.

use std::collections::HashMap;
use std::time::Duration;

use super::Anomaly::*;
use super::log::Log;
use super::{Findings, latest};
use crate::history::{Commit, Fault, GroupId, History, Key, ProcessId, Request, Role, Step, Time};

pub(super) fn check(history: &History, log: &Log<'_>, findings: &mut Findings) {
    progress(history, log, findings);
    receipts(history, findings);
    repairs(history, findings);
    history.expiries.iter().for_each(|it| findings.add(OffsetExpired, format_args!("{it:?}")));
}

/// The process that had given up on a commit by the time that it arrived.
pub(super) fn late_sender(history: &History, commit: &Commit) -> Option<ProcessId> {
    let late = history.strays.iter().filter(|it| it.request == Request::OffsetCommit);
    let mut senders = late.filter(|it| it.time.start == commit.at).map(|it| it.sender);
    let roles = [Role::Member(commit.group), Role::Sink(commit.group)];
    senders.find(|it| roles.contains(&history.processes[*it].role))
}

/// What a group has done with one key.
#[derive(Default)]
struct Progress {
    /// When each offset was first finished.
    finished: HashMap<i64, Time>,
    /// The seeks that may yet excuse a fall, oldest first.
    seeks: Vec<Seek>,
    /// How many of the key's records earlier commits have passed.
    passed: usize,
    /// The last timely commit, or a lower one that has come late and that a new owner may start at.
    floor: Option<i64>,
}

struct Seek {
    at: Time,
    to: i64,
    /// One in flight and one queued can come before the commit that follows the seek.
    commits_left: u8,
}

fn progress(history: &History, log: &Log<'_>, findings: &mut Findings) {
    let mut all: HashMap<(GroupId, Key), Progress> = HashMap::new();
    for (_, operation, step) in history.steps() {
        let (Role::Member(group) | Role::Sink(group) | Role::Copier(group)) =
            history.role(operation)
        else {
            continue;
        };
        match step {
            Step::Finish(key, offsets) => {
                let finished = &mut all.entry((group, *key)).or_default().finished;
                offsets.iter().for_each(|it| _ = finished.entry(*it).or_insert(operation.began));
            }
            Step::Seek(key, offset) => {
                let seek = Seek { at: operation.began, to: *offset, commits_left: 3 };
                all.entry((group, *key)).or_default().seeks.push(seek);
            }
            _ => {}
        }
    }
    for commit @ &Commit { at, group, key, offset } in &history.commits {
        let progress = all.entry((group, key)).or_default();
        let is_start = history.habits.starts_at_latest && progress.floor.is_none();
        let passed = progress.passed.max(log.rank_at(key, offset));
        for record in &log.offsets(key)[std::mem::replace(&mut progress.passed, passed)..passed] {
            if progress.finished.get(record).is_some_and(|finished| *finished <= at) {
                continue;
            } else if !is_start {
                findings.add(CommitAhead, format_args!("{commit:?} passes {record}"));
            } else if latest::is_new(history, commit) {
                findings.add(NewPartitionSkipped, format_args!("{commit:?} passes {record}"));
            }
        }
        if late_sender(history, commit).is_some() {
            progress.floor = progress.floor.map(|floor| floor.min(offset));
        } else if !progress.admits(commit) {
            findings.add(CommitFell, format_args!("{commit:?}"));
        }
    }
}

impl Progress {
    /// Whether a timely commit rises, or uses up a seek.
    fn admits(&mut self, &Commit { at, offset, .. }: &Commit) -> bool {
        let falls = self.floor.replace(offset).is_some_and(|before| offset < before);
        let excuse = self.seeks.iter().position(|seek| falls && seek.at <= at && seek.to <= offset);
        if let Some(excuse) = excuse {
            self.seeks.remove(excuse);
        }
        self.seeks.retain_mut(|seek| {
            seek.commits_left -= u8::from(seek.at < at);
            seek.commits_left > 0
        });
        !falls || excuse.is_some()
    }
}

fn commits_of(history: &History, group: GroupId, key: Key) -> impl Iterator<Item = &Commit> {
    history.commits.iter().filter(move |it| (it.group, it.key) == (group, key))
}

fn receipts(history: &History, findings: &mut Findings) {
    for (index, operation, step) in history.steps() {
        if let (Role::Member(group), &Step::Commit(key, offset)) = (history.role(operation), step)
            && !commits_of(history, group, key)
                .any(|it| it.at <= operation.began && it.offset >= offset)
        {
            findings.add(FalseCommit, format_args!("#{index} {key:?} at {offset}"));
        }
    }
}

fn repairs(history: &History, findings: &mut Findings) {
    /// From when requests get through again.
    const TIME_TO_REPAIR: Duration = Duration::from_secs(10);
    let lull = history.faults.iter().find(|(_, fault)| *fault == Fault::Lull);
    let healed_at = lull.map_or(history.calm_at, |(at, _)| *at);
    let mut latest = HashMap::new();
    for late @ &Commit { at, group, key, offset } in &history.commits {
        let undone = latest.insert((group, key), late).filter(|it| it.offset > offset);
        let Some((undone, sender)) = undone.zip(late_sender(history, late)) else { continue };
        let deadline = at.max(healed_at) + TIME_TO_REPAIR;
        let mut later = commits_of(history, group, key).filter(|it| it.at >= at && it != &undone);
        if reads_on(history, sender, key, undone.at, deadline)
            && !later.any(|it| it.at <= deadline && it.offset >= undone.offset)
        {
            findings.add(CommitUndone, format_args!("{late:?} undoes {}", undone.offset));
        }
    }
}

/// Whether a member has a key all that time, and does not seek in it.
fn reads_on(history: &History, member: ProcessId, key: Key, from: Time, until: Time) -> bool {
    let own = history.steps().filter(|(_, it, _)| it.process == member && it.began <= until);
    let mut has_it = false;
    for (_, operation, step) in own {
        match step {
            Step::Assign(keys) if keys.contains(&key) => has_it = operation.began <= from,
            Step::Revoke(keys) | Step::Release(keys) | Step::Lose(keys) => {
                has_it &= !keys.contains(&key);
            }
            Step::Seek(sought, _) if *sought == key => has_it &= operation.began < from,
            _ => {}
        }
    }
    has_it && !history.is_replaced(member, until)
}
