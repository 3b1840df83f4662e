//! Whether each process sent and received in the order of the log.

use std::collections::HashMap;

use super::Anomaly::*;
use super::log::Log;
use super::{Findings, excuses};
use crate::history::{History, Key, Outcome, Role, Step};

pub(super) fn check(history: &History, log: &Log<'_>, findings: &mut Findings) {
    polls(history, log, findings);
    sends(history, log, findings);
}

/// The rank that a process must be handed next, and the operation that decided that.
type Cursors = HashMap<Key, (usize, usize)>;

fn polls(history: &History, log: &Log<'_>, findings: &mut Findings) {
    let mut all_cursors = vec![Cursors::new(); history.processes.len()];
    for (index, operation) in history.operations.iter().enumerate() {
        let (cursors, role) = (&mut all_cursors[operation.process], history.role(operation));
        if matches!(role, Role::Worker | Role::Sink(_)) {
            continue;
        }
        // An abort rewinds. A copier is not told when its partitions change hands.
        let is_undone = operation.outcome != Outcome::Ok || matches!(role, Role::Copier(_));
        let before = is_undone.then(|| cursors.clone());
        for step in &operation.steps {
            match step {
                Step::Assign(keys) | Step::Release(keys) | Step::Lose(keys) => {
                    cursors.retain(|key, _| !keys.contains(key));
                }
                Step::Seek(key, offset) => {
                    cursors.insert(*key, (log.rank_at(*key, *offset), index));
                }
                Step::Poll(key, records) => {
                    for record in records {
                        let rank = log.rank_at(*key, record.offset);
                        let Some((expected, since)) = cursors.insert(*key, (rank + 1, index))
                        else {
                            continue;
                        };
                        let [skip, retreat] = match role {
                            _ if since == index => [InternalPollSkip, InternalNonmonotonicPoll],
                            Role::Member(_) => [GroupPollSkip, NonmonotonicGroupPoll],
                            _ => [PollSkip, NonmonotonicPoll],
                        };
                        if rank != expected {
                            let offset = record.offset;
                            findings.add(
                                if rank > expected { skip } else { retreat },
                                format_args!("#{index} got {key:?} at {offset} after #{since}"),
                            );
                        }
                    }
                }
                _ => {}
            }
        }
        if let Some(before) = before {
            *cursors = before;
        }
    }
}

/// Others write too, so a process's records need not be neighbours.
fn sends(history: &History, log: &Log<'_>, findings: &mut Findings) {
    let mut latest = HashMap::new();
    for (index, operation) in history.operations.iter().enumerate() {
        if operation.outcome == Outcome::Fail || excuses::is_at_most_once(history, operation) {
            continue;
        }
        for sent in operation.sends() {
            let Some(rank) = log.rank_of(sent) else { continue };
            let before = latest.insert((operation.process, sent.key), (rank, index));
            let Some((_, earlier)) = before.filter(|(before, _)| *before >= rank) else { continue };
            let anomaly = match history.operations[earlier].ended {
                _ if earlier == index => InternalNonmonotonicSend,
                Some(ended) if ended <= operation.began => NonmonotonicSend,
                _ => PipelineReordered,
            };
            findings.add(anomaly, format_args!("#{index} {sent:?} landed before #{earlier}"));
        }
    }
}
