//! What clients did and saw in one run. The checker judges a run by this alone.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::ops::Range;
use std::time::Duration;

use klamm::GapCause;

/// One topic-partition. The topic is an index into the run's own names.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Key {
    pub(crate) topic: usize,
    pub(crate) partition: i32,
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "t{}-{}", self.topic, self.partition)
    }
}

/// Names one record: no two sends of a run have the same.
pub(crate) type Value = u64;
/// Since the start of the run.
pub(crate) type Time = Duration;
/// An index into [`History::processes`].
pub(crate) type ProcessId = usize;
pub(crate) type GroupId = usize;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct History {
    pub(crate) processes: Vec<Process>,
    /// In the order in which they began.
    pub(crate) operations: Vec<Operation>,
    /// The offsets that coordinators stored, in order for each group and key.
    pub(crate) commits: Vec<Commit>,
    /// The offsets that coordinators removed, each with the time when that was noticed.
    pub(crate) expiries: Vec<Commit>,
    pub(crate) strays: Vec<Stray>,
    pub(crate) denials: Vec<Denial>,
    /// When each key was added that did not exist from the start.
    pub(crate) births: BTreeMap<Key, Time>,
    pub(crate) recreation: Option<Recreation>,
    /// The lowest `max.message.bytes` that any topic has had, if that was set.
    pub(crate) size_limit: Option<usize>,
    /// Only those that took effect.
    pub(crate) faults: Vec<(Time, Fault)>,
    /// When the last fault had ended.
    pub(crate) calm_at: Time,
    /// The keys that had an open transaction when every writer had ended its own.
    pub(crate) open_transactions: Vec<Key>,
    /// The keys that every reader and every group must read to their ends.
    pub(crate) inputs: Vec<Key>,
    /// Whether members finish their records before they give up a partition.
    pub(crate) are_members_graceful: bool,
    pub(crate) habits: Habits,
    pub(crate) session_timeout: Duration,
    pub(crate) max_poll_interval: Duration,
    pub(crate) transaction_timeout: Duration,
    /// Fewer acknowledged sends than this during the faults prove too little.
    pub(crate) least_sends: usize,
    /// From the queueing of a send to its deadline.
    pub(crate) promise: Duration,
    pub(crate) patience: Patience,
    /// The times throughout which a process's client called itself healthy.
    pub(crate) green_spells: Vec<(ProcessId, Range<Time>)>,
    /// The health of those that did not, when all work was done.
    pub(crate) last_complaints: Vec<(ProcessId, String)>,
}

/// For how long work may wait without advancing before its client must say so.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Patience {
    pub(crate) sends: Duration,
    /// Also for commits. A consumer may not know of a record until its fetch has had its wait.
    pub(crate) reads: Duration,
}

/// What the applications of a run do beyond the usual.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Habits {
    /// Writers have `acks=0`, so a send that is `Ok` has only left.
    pub(crate) has_no_acks: bool,
    /// Writers now and then send dozens of records to one key.
    pub(crate) sends_bursts: bool,
    /// How long members and copiers take over each record. Unless it is zero, `max.poll.records` is
    /// left to klamm.
    pub(crate) handling: Duration,
    /// Members have `auto.offset.reset=latest`.
    pub(crate) starts_at_latest: bool,
    /// Some members have `CommitMode::Manual`.
    pub(crate) commits_by_hand: bool,
    /// Members never leave a topic out.
    pub(crate) keeps_subscription: bool,
    /// Readers and members now and then go without a consumer, and make a new one on the same client.
    pub(crate) renews_consumer: bool,
    /// Transactors read nothing.
    pub(crate) writes_blindly: bool,
    /// `stall.timeout.ms` is as long as it can be.
    pub(crate) has_endless_patience: bool,
    pub(crate) metadata_max_age: Option<Duration>,
}

/// One life of one client. After a crash, another process takes its place.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Process {
    pub(crate) role: Role,
    /// Whether it was there from before the writing stopped until the end of the run.
    pub(crate) must_recover: bool,
    /// The processes of a slot follow one another, under one transactional and one instance id.
    pub(crate) slot: Option<usize>,
    pub(crate) is_static: bool,
    pub(crate) began: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Has many sends in flight.
    Writer,
    /// Mixes sends and polls in transactions.
    Transactor,
    /// Chooses its partitions itself.
    Reader,
    Member(GroupId),
    /// A member whose records a tool hands to a handler. It is not told which partitions it has.
    Sink(GroupId),
    /// Copies every input exactly once.
    Copier(GroupId),
    /// A member of the share group.
    Worker,
    /// A fresh klamm consumer that reads everything at the end.
    FinalReader,
    /// Does the same with other code than klamm's consumer.
    Witness,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Operation {
    pub(crate) process: ProcessId,
    pub(crate) began: Time,
    pub(crate) ended: Option<Time>,
    /// By when the client has promised an outcome.
    pub(crate) deadline: Option<Time>,
    pub(crate) outcome: Outcome,
    pub(crate) is_transaction: bool,
    /// It ends when all of its producer's records have an outcome, and not only its own.
    pub(crate) is_flush: bool,
    pub(crate) steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Outcome {
    /// It happened.
    Ok,
    /// It certainly did not.
    Fail,
    /// Nobody knows.
    Info,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Step {
    Send(Sent),
    Poll(Key, Vec<Polled>),
    Assign(Vec<Key>),
    /// The keys must yield no more records, but are still owned.
    Revoke(Vec<Key>),
    /// The application lets go of the keys, or its process ends.
    Release(Vec<Key>),
    Lose(Vec<Key>),
    Seek(Key, i64),
    /// The application has finished with the records at these offsets.
    Finish(Key, Vec<i64>),
    /// klamm has said that the group's offset is stored.
    Commit(Key, i64),
    /// klamm has gone on at this offset without being asked to.
    Gap(Key, GapCause, i64),
    /// A worker is handed a record, which the same operation has polled.
    Acquire(Attempt),
    Accept(Attempt),
    /// The operation's record has this many bytes, and was said to be too large.
    TooLarge(usize),
    Denied {
        is_fatal: bool,
    },
    /// The process ends, because something has claimed its id.
    Fenced(Identity),
    /// An error or an event that the faults do not explain.
    Break(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Identity {
    TransactionalId,
    InstanceId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Attempt {
    pub(crate) key: Key,
    pub(crate) offset: i64,
    /// The record's delivery count.
    pub(crate) number: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Sent {
    pub(crate) key: Key,
    pub(crate) value: Value,
    /// Of the record's key, payload, headers and timestamp.
    pub(crate) digest: u64,
    pub(crate) offset: Option<i64>,
    pub(crate) copy_of: Option<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Polled {
    pub(crate) offset: i64,
    pub(crate) value: Value,
    pub(crate) digest: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Commit {
    pub(crate) at: Time,
    pub(crate) group: GroupId,
    pub(crate) key: Key,
    pub(crate) offset: i64,
}

/// A request that reached its broker after the sender had given up on it, or had been replaced.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Stray {
    pub(crate) sender: ProcessId,
    pub(crate) request: Request,
    /// Of its arrival. The two ends differ only where nobody watches the requests.
    pub(crate) time: Range<Time>,
}

/// The requests that no protocol can fence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Request {
    OffsetCommit,
    /// JoinGroup, or any heartbeat under KIP-848.
    Join,
    /// The same from an earlier consumer, which the process has dropped.
    JoinOfDroppedConsumer,
    /// A JoinGroup or SyncGroup that never arrives. Its time is until the group goes on without the sender.
    LostJoin,
    InitProducerId,
    /// AddPartitionsToTxn or AddOffsetsToTxn.
    AddToTransaction,
}

/// A time in which an ACL was missing.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Denial {
    pub(crate) time: Range<Time>,
    /// The slot whose transactional id it was for, if it was not for a topic or a group.
    pub(crate) transactional_id: Option<usize>,
}

/// A topic was deleted, and has been there again since `at`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Recreation {
    pub(crate) topic: usize,
    pub(crate) at: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fault {
    /// The connection closes before a request reaches the broker.
    Reset,
    LostReply,
    DelayedReply,
    /// A request is held up, and reaches the broker even if the client has given up on it.
    LateRequest,
    /// A connection stays open and passes nothing.
    Blackhole,
    /// An error comes in place of the request being carried out.
    Refusal,
    /// An error comes although the request was carried out.
    ErrorAfterEffect,
    /// One process cannot reach one broker, or any.
    Partition,
    LeaderMove,
    CoordinatorMove,
    BrokerStop,
    BrokerKill,
    BrokerPause,
    RollingRestart,
    /// A process closes its client, and another takes its place.
    ClientRestart,
    /// It vanishes without a word.
    ClientCrash,
    /// It is replaced, but lives on for a while.
    Zombie,
    /// No client runs at all for this long.
    ClientPause(Duration),
    /// An application does not receive for longer than it may.
    Stall,
    DroppedFuture,
    Denial,
    /// A topic is created, or gets more partitions.
    Growth,
    Recreation,
    /// `max.message.bytes` falls under running producers.
    LimitLowered,
    /// Nothing is written and no request goes wrong, from now until the calm.
    Lull,
}

impl Fault {
    /// Whether a group can ride it out without repeating a record.
    pub(crate) fn is_graceful(self) -> bool {
        matches!(self, Self::LeaderMove | Self::ClientRestart | Self::DroppedFuture)
    }

    /// Whether each connection, leader and lock outlasts it.
    pub(crate) fn is_harmless(self) -> bool {
        matches!(self, Self::CoordinatorMove | Self::DroppedFuture)
    }

    /// Whether each record still gets to a leader that takes it, at its first attempt.
    pub(crate) fn spares_sends(self) -> bool {
        self.is_harmless() || matches!(self, Self::ClientRestart | Self::Stall)
    }
}

impl Operation {
    pub(crate) fn sends(&self) -> impl Iterator<Item = &Sent> {
        self.steps.iter().filter_map(|step| match step {
            Step::Send(sent) => Some(sent),
            _ => None,
        })
    }

    pub(crate) fn polls(&self) -> impl Iterator<Item = (Key, &Polled)> {
        let polls = self.steps.iter().filter_map(|step| match step {
            Step::Poll(key, records) => Some(records.iter().map(|record| (*key, record))),
            _ => None,
        });
        polls.flatten()
    }
}

impl History {
    pub(crate) fn role(&self, operation: &Operation) -> Role {
        self.processes[operation.process].role
    }

    /// Each step with the number of its operation, in order.
    pub(crate) fn steps(&self) -> impl Iterator<Item = (usize, &Operation, &Step)> {
        let operations = self.operations.iter().enumerate();
        operations.flat_map(|(index, it)| it.steps.iter().map(move |step| (index, it, step)))
    }

    pub(crate) fn has_only(&self, is_allowed: impl Fn(Fault) -> bool) -> bool {
        self.faults.iter().all(|(_, fault)| is_allowed(*fault))
    }

    /// Whether a later process has taken this one's slot by `time`.
    pub(crate) fn is_replaced(&self, process: ProcessId, time: Time) -> bool {
        let slot = self.processes[process].slot;
        self.processes[process + 1..].iter().any(|it| it.slot == slot && it.began <= time)
    }

    /// The processes that must recover, and have not sent or received since the faults ended.
    pub(crate) fn stalled(&self) -> Vec<ProcessId> {
        let mut is_stalled: Vec<_> = self.processes.iter().map(|it| it.must_recover).collect();
        let first = self.operations.partition_point(|it| it.began < self.calm_at);
        for operation in self.operations[first..].iter().filter(|it| it.outcome == Outcome::Ok) {
            is_stalled[operation.process] &= match self.role(operation) {
                Role::Writer | Role::Transactor | Role::Copier(_) => operation.sends().count() == 0,
                Role::Reader | Role::Member(_) | Role::Sink(_) | Role::Worker => {
                    operation.polls().count() == 0
                }
                Role::FinalReader | Role::Witness => false,
            };
        }
        (0..is_stalled.len()).filter(|id| is_stalled[*id]).collect()
    }

    /// How many were acknowledged of the sends that began before the faults had ended.
    pub(crate) fn sends_under_faults(&self) -> usize {
        let under_faults = self.operations.iter().take_while(|it| it.began <= self.calm_at);
        under_faults.filter(|it| it.outcome == Outcome::Ok).flat_map(Operation::sends).count()
    }

    /// The values that the processes of one role polled.
    pub(crate) fn polled_by(&self, role: Role) -> HashSet<Value> {
        let own = self.operations.iter().filter(|it| self.role(it) == role);
        own.flat_map(Operation::polls).map(|(_, record)| record.value).collect()
    }

    /// Whether a process has been handed the record at `offset`.
    pub(crate) fn has_polled(&self, process: ProcessId, key: Key, offset: i64) -> bool {
        let own = self.operations.iter().rev().filter(|it| it.process == process);
        own.flat_map(Operation::polls).any(|(at, record)| (at, record.offset) == (key, offset))
    }
}

/// One line for each operation, commit and fault, in the order of time.
impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operations = self.operations.iter().enumerate().map(|(index, it)| {
            let Operation { process, outcome, ended, steps, .. } = it;
            let who = format!("p{process} {:?}", self.role(it));
            (it.began, format!("#{index} {who}: {outcome:?} at {ended:.3?}: {steps:?}"))
        });
        let commits = self.commits.iter().map(|it| (it.at, format!("{it:?}")));
        let faults = self.faults.iter().map(|(at, fault)| (*at, format!("FAULT {fault:?}")));
        let mut lines: Vec<_> = faults.chain(operations).chain(commits).collect();
        lines.extend(self.expiries.iter().map(|it| (it.at, format!("EXPIRED {it:?}"))));
        lines.extend(self.strays.iter().map(|it| (it.time.start, format!("{it:?}"))));
        let green =
            |(id, time): &(_, Range<Time>)| (time.start, format!("p{id} HEALTHY {time:.3?}"));
        lines.extend(self.green_spells.iter().map(green));
        lines.push((self.calm_at, "CALM".to_owned()));
        lines.sort_by_key(|(at, _)| *at);
        lines.iter().try_for_each(|(at, line)| writeln!(f, "{:9.3} {line}", at.as_secs_f64()))
    }
}
