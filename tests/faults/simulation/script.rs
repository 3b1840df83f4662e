//! From a seed to what happens in its run. Each seed has a theme, and picks its own few roles and
//! faults: some bugs show only when the other faults keep out of the way.

use std::time::Duration;

use fastrand::Rng;

use super::network::Network;
use super::operator::Change;
use crate::history::{Fault, Habits, Key, Role};
use crate::workload::{Group, Plan, Timeouts, Workload, inputs};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Theme {
    /// Nothing but faults of the network, of brokers and of clients.
    Faults,
    Denials,
    Latest,
    Recreation,
    SizeLimit,
    NoAcks,
    SlowHandlers,
    ShareGroup,
    LateCommits,
    OffsetExpiry,
    ProducerExpiry,
    Sinks,
}

impl Theme {
    /// Seeds take these in turn, so that a few hundred cover each.
    const CYCLE: [Self; 16] = {
        use Theme::*;
        [
            Faults,
            Denials,
            Latest,
            Recreation,
            Faults,
            SizeLimit,
            NoAcks,
            SlowHandlers,
            Faults,
            ShareGroup,
            LateCommits,
            Latest,
            Faults,
            OffsetExpiry,
            ProducerExpiry,
            Sinks,
        ]
    };

    pub(super) fn of(seed: u64) -> Self {
        Self::CYCLE[seed as usize % Self::CYCLE.len()]
    }
}

#[derive(Debug)]
pub(super) struct Script {
    pub(super) theme: Theme,
    pub(super) faults: Vec<Fault>,
    pub(super) changes: Vec<Change>,
    /// The key of each record that is there before any process.
    pub(super) backlog: Vec<Key>,
    /// For how long nothing is written after the faults.
    pub(super) lull: Duration,
}

pub(super) fn millis<const N: usize>(rng: &mut Rng, choices: [u64; N]) -> Duration {
    Duration::from_millis(rng.choice(choices).unwrap())
}

pub(super) fn write(theme: Theme, rng: &mut Rng) -> (Plan, Script) {
    let mut plan = plan(theme, rng);
    let (faults, changes, backlog) = (faults(&plan, rng), Vec::new(), Vec::new());
    let mut script = Script { theme, faults, changes, backlog, lull: Duration::ZERO };
    script.follow_theme(&mut plan, rng);
    if matches!(theme, Theme::Denials | Theme::SizeLimit | Theme::LateCommits) && rng.u8(..4) == 0 {
        script.changes.push(Change::Grow);
    }
    if script.changes.contains(&Change::Grow) {
        plan.habits.metadata_max_age = Some(millis(rng, [1000, 6000]));
    }
    (plan, script)
}

impl Script {
    fn follow_theme(&mut self, plan: &mut Plan, rng: &mut Rng) {
        let habits = &mut plan.habits;
        match self.theme {
            Theme::Faults | Theme::Sinks => {}
            Theme::Denials => {
                habits.renews_consumer = rng.bool();
                self.changes.push(Change::Deny);
            }
            Theme::Latest => {
                (habits.starts_at_latest, habits.commits_by_hand) = (true, false);
                habits.keeps_subscription = true;
                self.backlog = inputs().repeat(2);
                let [grow, deny] = [Change::Grow, Change::Deny];
                self.changes.extend(*rng.choice(&[&[grow][..], &[deny], &[grow, deny]]).unwrap());
            }
            Theme::Recreation => {
                (habits.writes_blindly, habits.renews_consumer) = (true, rng.u8(..3) > 0);
                habits.metadata_max_age = rng.bool().then_some(Duration::from_secs(2));
                self.changes.push(Change::Recreate);
            }
            Theme::SizeLimit => {
                habits.sends_bursts = true;
                self.changes.push(Change::LimitSize { bytes: 300, from_start: rng.bool() });
            }
            Theme::NoAcks => {
                (habits.has_no_acks, habits.sends_bursts) = (true, true);
                let is_lossless = rng.bool();
                self.faults.retain(|it| !is_lossless || it.spares_sends());
                // Nothing tells the producer of a limit, so it can only keep to Java's 16 KiB.
                let from_start = is_lossless || rng.bool();
                let bytes = if from_start { 16 << 10 } else { 3000 };
                self.changes.push(Change::LimitSize { bytes, from_start });
            }
            Theme::SlowHandlers => self.slow_down(plan, rng),
            Theme::ShareGroup if rng.bool() => self.faults.retain(|it| it.is_harmless()),
            Theme::ShareGroup => {}
            Theme::LateCommits => {
                self.faults = vec![Fault::LateRequest];
                self.lull = Duration::from_secs(12);
            }
            Theme::OffsetExpiry => {
                habits.keeps_subscription = true;
                self.lull = Duration::from_secs(80);
            }
            Theme::ProducerExpiry => {
                habits.sends_bursts = true;
                // A broker that has forgotten a producer cannot recognise a batch that comes again.
                self.faults.retain(|it| it.spares_sends() || *it == Fault::LeaderMove);
                self.faults.push(Fault::Refusal);
                if rng.bool() {
                    self.changes.push(Change::LimitSize { bytes: 300, from_start: true });
                }
            }
        }
    }

    /// Handlers are either just fast enough for 500 records at once, or far too slow, and there
    /// are more than that to be had.
    fn slow_down(&mut self, plan: &mut Plan, rng: &mut Rng) {
        let timeouts = &mut plan.timeouts;
        timeouts.transaction = Duration::from_millis(2500);
        // Each member may fail once before one works off the backlog.
        timeouts.recovery *= 3;
        let is_copying = plan.slots.contains(&Role::Copier(0));
        let limit = if is_copying { timeouts.transaction } else { timeouts.max_poll };
        plan.habits.handling = limit / rng.choice([625, 200]).unwrap();
        self.backlog = vec![rng.choice(inputs()).unwrap(); 700];
    }
}

fn slots(theme: Theme, rng: &mut Rng) -> Vec<Role> {
    use Role::*;
    let mut slots = match (theme, rng.u8(..4)) {
        // The embedded cluster hands aborted records to a share group.
        (Theme::NoAcks | Theme::ShareGroup | Theme::SlowHandlers, _) => vec![Writer],
        (_, 0) => vec![Transactor],
        (_, 1) => vec![Writer, Transactor],
        (_, 2) => vec![Writer],
        _ => vec![rng.choice([Writer, Transactor]).unwrap(); 2],
    };
    let choices: &[Role] = match theme {
        Theme::Latest | Theme::LateCommits => &[Member(0)],
        Theme::SlowHandlers | Theme::OffsetExpiry => &[Member(0), Copier(0)],
        // A copier cannot get past a record whose copy is too large, nor copy what is deleted.
        Theme::Recreation | Theme::SizeLimit | Theme::ProducerExpiry => &[Reader, Member(0)],
        Theme::NoAcks => &[Reader],
        Theme::ShareGroup => &[Worker],
        Theme::Sinks => &[Sink(0)],
        Theme::Faults | Theme::Denials => &[Reader, Member(0), Member(0), Copier(0)],
    };
    let consumers = *rng.choice(choices).unwrap();
    let count = match consumers {
        Member(_) | Sink(_) if theme != Theme::OffsetExpiry => rng.usize(2..=3),
        Reader => 1,
        _ => rng.usize(1..=2),
    };
    slots.extend(vec![consumers; count]);
    slots
}

fn plan(theme: Theme, rng: &mut Rng) -> Plan {
    let slots = slots(theme, rng);
    let has_members = slots.contains(&Role::Member(0));
    let strategy = match rng.u8(..3) {
        0 => None,
        1 => Some("cooperative-sticky"),
        _ => rng.choice(["range", "roundrobin", "sticky"]),
    };
    let is_graceful = theme == Theme::Faults && has_members && rng.u8(..3) == 0;
    let group =
        Group { name: "group".into(), strategy, is_static: !is_graceful && rng.u8(..6) == 0 };
    let has_group =
        has_members || slots.iter().any(|it| matches!(it, Role::Copier(_) | Role::Sink(_)));
    let request = millis(rng, [500, 1500]);
    Plan {
        topics: ["a", "b", "copies"].map(String::from),
        groups: Vec::from_iter(has_group.then_some(group)),
        slots,
        is_graceful,
        habits: Habits { commits_by_hand: !is_graceful && rng.bool(), ..Habits::default() },
        pace: Duration::from_millis(300),
        timeouts: Timeouts {
            request,
            delivery: request + millis(rng, [200, 1500, 15_000]),
            api: millis(rng, [2000, 10_000]),
            close: if is_graceful { Duration::from_secs(30) } else { millis(rng, [500, 3000]) },
            session: Duration::from_secs(3),
            max_poll: if is_graceful { Duration::from_secs(30) } else { millis(rng, [4000, 6000]) },
            transaction: millis(rng, [2500, 600_000]),
            slack: Duration::from_millis(5),
            recovery: Duration::from_secs(40),
        },
        // So old that a broker which expires producer ids forgets each at its next check.
        first_timestamp: 1_700_000_000_000,
        forgets_granted_epochs: false,
        // A short storm may rightly let nothing through, so that is judged over all seeds.
        has_real_brokers: false,
        least_sends: 0,
    }
}

fn faults(plan: &Plan, rng: &mut Rng) -> Vec<Fault> {
    use Fault::*;
    let others = [Partition, LeaderMove, CoordinatorMove, BrokerStop, ClientPause(Duration::ZERO)];
    let all = Network::FAULTS.into_iter().chain(Workload::FAULTS).chain(others);
    let share = rng.choice([0.2, 0.5, 0.9]).unwrap();
    let chosen =
        all.filter(|it| if plan.is_graceful { it.is_graceful() } else { rng.f64() < share });
    chosen.collect()
}
