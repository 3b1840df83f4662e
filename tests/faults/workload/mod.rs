//! Applications that use klamm in all its ways, and note what they do and see. Where they run, and
//! what goes wrong there, is up to a [`World`].

mod actor;
mod content;
mod copier;
mod ending;
mod journal;
mod member;
mod plan;
mod probe;
mod reader;
mod sink;
mod slot;
mod transactor;
mod worker;
mod writer;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use klamm::{ClientBuilder, Health};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

pub(crate) use content::polled;
pub(crate) use journal::Journal;
pub(crate) use plan::{COPIES, Group, PARTITIONS, Plan, SHARE_GROUP, Timeouts, inputs, keys_of};
pub(crate) use writer::write_backlog;

use crate::history::{Fault, History, Key, Patience, ProcessId, Recreation};

pub(crate) trait World: Send + Sync + 'static {
    /// A machine for a new process.
    fn host(&self, slot: usize) -> Box<dyn Host>;

    /// For clients that no fault is aimed at.
    fn client(&self) -> ClientBuilder;

    /// Whether it notes each [`Stray`](crate::history::Stray) as it arrives.
    fn watches_requests(&self) -> bool {
        false
    }
}

pub(crate) trait Host: Send + Sync {
    fn client(&self) -> ClientBuilder;

    /// From now on, nothing that its client does reaches a broker.
    fn cut_off(&self);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Faults,
    /// Writers are idle.
    Lull,
    /// The clients must show that they work again.
    Calm,
    /// Writers have stopped, and readers catch up.
    Draining,
    Closing,
}

/// What all parts of a run share.
pub(crate) struct Run {
    pub(crate) plan: Plan,
    pub(crate) journal: Journal,
    phase: Mutex<Phase>,
    next_value: AtomicU64,
    /// How many processes may still write to the inputs.
    writers: AtomicUsize,
    /// The furthest offset that anyone has polled, near which new readers begin.
    frontier: Mutex<BTreeMap<Key, i64>>,
    /// Earlier values may be from a topic that is gone, and say nothing about the frontier.
    first_current_value: AtomicU64,
    /// The inputs that have yet to be created.
    unborn: Mutex<BTreeSet<Key>>,
    /// What each client that is not healthy last said.
    complaints: Mutex<BTreeMap<ProcessId, Health>>,
}

impl Run {
    pub(crate) fn new(plan: Plan) -> Arc<Self> {
        let patience = plan.timeouts.stall() + plan.timeouts.slack;
        let history = History {
            inputs: inputs(),
            are_members_graceful: plan.is_graceful,
            habits: plan.habits,
            session_timeout: plan.timeouts.session,
            max_poll_interval: plan.timeouts.max_poll,
            transaction_timeout: plan.timeouts.transaction,
            least_sends: plan.least_sends,
            promise: plan.timeouts.delivery + plan.timeouts.slack,
            patience: Patience { sends: patience, reads: patience + actor::LONGEST_FETCH_WAIT },
            ..History::default()
        };
        Arc::new(Self {
            plan,
            journal: Journal::new(history),
            phase: Mutex::new(Phase::Faults),
            next_value: AtomicU64::new(0),
            writers: AtomicUsize::new(0),
            frontier: Mutex::default(),
            first_current_value: AtomicU64::new(0),
            unborn: Mutex::default(),
            complaints: Mutex::default(),
        })
    }

    /// Keeps writers away from keys until [`note_growth`](Self::note_growth).
    pub(crate) fn withhold(&self, keys: impl IntoIterator<Item = Key>) {
        self.unborn.lock().unwrap().extend(keys);
    }

    /// Notes that a topic now has all its partitions.
    pub(crate) fn note_growth(&self, topic: usize) {
        let mut unborn = self.unborn.lock().unwrap();
        let born = keys_of(topic).filter(|key| unborn.remove(key));
        self.journal.with(|history, now| history.births.extend(born.map(|key| (key, now))));
        self.journal.fault(Fault::Growth);
    }

    pub(crate) fn note_recreation(&self, topic: usize) {
        self.frontier.lock().unwrap().retain(|key, _| key.topic != topic);
        self.first_current_value.store(self.next_value.load(Relaxed), Relaxed);
        self.journal.with(|history, at| history.recreation = Some(Recreation { topic, at }));
        self.journal.fault(Fault::Recreation);
    }

    /// Has the writers rest until the calm.
    pub(crate) fn begin_lull(&self) {
        self.enter(Phase::Lull);
    }

    fn phase(&self) -> Phase {
        *self.phase.lock().unwrap()
    }

    fn enter(&self, phase: Phase) {
        tracing::debug!(?phase);
        *self.phase.lock().unwrap() = phase;
    }
}

pub(crate) struct Workload {
    run: Arc<Run>,
    world: Arc<dyn World>,
    slots: Vec<mpsc::Sender<Fault>>,
    tasks: JoinSet<()>,
}

impl Workload {
    /// The faults that [`strike`](Self::strike) takes.
    pub(crate) const FAULTS: [Fault; 4] =
        [Fault::ClientRestart, Fault::ClientCrash, Fault::Zombie, Fault::Stall];

    pub(crate) fn start(run: Arc<Run>, world: Arc<dyn World>, rng: &mut Rng, on: &Handle) -> Self {
        let mut tasks = JoinSet::new();
        let start = |slot| {
            let (strikes, struck) = mpsc::channel(1);
            tasks.spawn_on(slot::fill(run.clone(), world.clone(), slot, rng.fork(), struck), on);
            strikes
        };
        let slots = (0..run.plan.slots.len()).map(start).collect();
        Self { run, world, slots, tasks }
    }

    /// Makes a fault befall the process in a slot, unless another is waiting to.
    pub(crate) fn strike(&self, slot: usize, fault: Fault) {
        self.slots[slot].try_send(fault).ok();
    }
}
