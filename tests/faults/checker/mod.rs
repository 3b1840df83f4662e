//! Finds anomalies in a history: those of Jepsen's queue workload, and those that only a client can
//! commit. It assumes `read_committed`, logs that lose nothing, and idempotence or `acks=0`.

mod commits;
mod excuses;
mod groups;
mod latest;
mod log;
mod order;
mod records;
mod recreation;
mod run;
mod share;
mod silence;
mod tests;

use std::collections::BTreeMap;
use std::fmt;

use crate::history::History;
use log::Log;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Anomaly {
    /// One offset holds two values.
    InconsistentOffsets,
    /// One value is at two offsets.
    Duplicate,
    /// A value was polled whose send had certainly failed (G1a).
    AbortedRead,
    /// A committed value was never read, although a later one was.
    LostWrite,
    /// An acknowledged value was never read, nor any later one.
    Unseen,
    /// A transaction polled its own value.
    PrecommittedRead,
    /// Transactions each polled what another of them wrote (G1c).
    CircularRead,
    /// Only part of a transaction is visible.
    TornTransaction,
    /// A polled record is not one that was sent to that key.
    Corruption,
    /// The final reads, by klamm and by the witness, differ from what was read before.
    FinalReadsDiffer,
    /// An input is not in the output exactly once.
    NotExactlyOnce,

    /// Polls passed over a value: within an operation, between two, or within a period of ownership.
    InternalPollSkip,
    PollSkip,
    GroupPollSkip,
    /// Polls went back without being asked to, in the same three places.
    InternalNonmonotonicPoll,
    NonmonotonicPoll,
    NonmonotonicGroupPoll,
    /// Sends landed out of order: within an operation, one after the other, or in flight together.
    InternalNonmonotonicSend,
    NonmonotonicSend,
    PipelineReordered,

    /// A committed offset passed a record that was not finished.
    CommitAhead,
    /// A committed offset fell without a seek.
    CommitFell,
    /// A commit was `Ok`, and no such offset was stored.
    FalseCommit,
    /// A late commit undid a newer one, and the member that had made both left it at that.
    CommitUndone,
    /// A committed offset expired although its group was never away for long.
    OffsetExpired,
    /// Under `latest`, a group did not start at the beginning of a partition that was new to it.
    NewPartitionSkipped,
    /// Under `latest`, a group was handed a record that is older than its first member.
    Replay,
    /// A consumer jumped, although the log that it had been reading was still there.
    FalseGap,
    /// A consumer went from a deleted topic to its successor without a word.
    SilentGap,
    /// A record came from a partition that was revoked, lost or never assigned.
    UnownedDelivery,
    /// A record came from a partition that another member had been given since.
    SupersededDelivery,
    /// In a graceful run, two members owned a partition at once.
    OwnersOverlap,
    /// In a graceful run, a group was handed a record twice.
    Repeat,

    /// No worker of the share group was ever handed a record.
    NeverHandedOut,
    /// With no fault to blame, a record used up an attempt that no worker saw.
    WastedAttempt,
    /// A record had another attempt after a broker had acknowledged that it was accepted.
    Redelivery,

    /// A handler got more records at once than it could finish in time.
    Overrun,
    /// An accepted send had no outcome by its deadline.
    Incomplete,
    /// After the faults, a client made no progress, or did not get to the end.
    Stuck,
    /// Work waited without advancing, and its client called itself healthy.
    SilentStall,
    /// With all work done, a client did not.
    FalseAlarm,
    OpenTransaction,
    /// A client was fenced, denied or refused a record, and nothing had happened that causes that.
    WronglyFenced,
    WronglyDenied,
    WronglyTooLarge,
    /// A client failed in any other way that the faults do not explain.
    Broken,
    TooFewSuccesses,
    NoFault,
}

/// How often each anomaly was found, and the first few cases.
#[derive(Default)]
pub(crate) struct Findings(BTreeMap<Anomaly, (usize, Vec<String>)>);

impl Findings {
    const EXAMPLES: usize = 3;

    pub(crate) fn anomalies(&self) -> Vec<Anomaly> {
        self.0.keys().copied().collect()
    }

    fn add(&mut self, anomaly: Anomaly, case: fmt::Arguments<'_>) {
        let (count, examples) = self.0.entry(anomaly).or_default();
        *count += 1;
        if examples.len() < Self::EXAMPLES {
            examples.push(case.to_string());
        }
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(anomaly, (count, examples))| {
            writeln!(f, "  {count} x {anomaly:?}: {}", examples.join("; "))
        })
    }
}

/// In its cases, `#n` is an operation and `pn` a process.
pub(crate) fn check(history: &History) -> Findings {
    let mut findings = Findings::default();
    let survived = history.recreation.map(|it| recreation::survived(history, it, &mut findings));
    let history = survived.as_ref().unwrap_or(history);
    let log = Log::of(history);
    for check in [
        records::check,
        order::check,
        groups::check,
        commits::check,
        latest::check,
        share::check,
        silence::check,
        run::check,
    ] {
        check(history, &log, &mut findings);
    }
    findings
}
