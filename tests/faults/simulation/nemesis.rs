//! Causes the faults that are not about a single request.

use std::time::Duration;

use fastrand::Rng;
use klamm::testing::ApiKey;
use tokio::time::{Instant, advance, sleep};

use super::errors::REQUESTS;
use super::network::Network;
use super::script::millis;
use crate::history::{Fault, Role};
use crate::workload::{Run, SHARE_GROUP, Workload, keys_of};

const BROKERS: std::ops::RangeInclusive<i32> = 1..=3;
pub(super) const STORM: Duration = Duration::from_secs(8);

pub(super) struct Nemesis<'a> {
    network: &'a Network,
    workload: &'a Workload,
    rng: Rng,
    /// With the time to start again.
    stopped: Vec<(i32, Instant)>,
}

impl<'a> Nemesis<'a> {
    pub(super) fn new(network: &'a Network, workload: &'a Workload, rng: Rng) -> Self {
        Self { network, workload, rng, stopped: Vec::new() }
    }

    /// Leaves every broker running, but the network as it is.
    pub(super) async fn rage(&mut self, faults: &[Fault]) {
        let (end, gap) = (Instant::now() + STORM, millis(&mut self.rng, [400, 1000, 2500]));
        // So that no run goes without a fault.
        sleep(gap).await;
        let is_gentle = faults.iter().all(|it| it.spares_sends());
        self.cause(if is_gentle { Fault::CoordinatorMove } else { Fault::LeaderMove }).await;
        while Instant::now() < end {
            sleep(gap.mul_f64(self.rng.f64())).await;
            self.start_brokers(Instant::now());
            self.network.aim_at(self.rng.choice(REQUESTS).unwrap().1);
            if let Some(fault) = self.rng.choice(faults) {
                self.cause(*fault).await;
            }
        }
        // A process that is struck is given the time to notice.
        sleep(Duration::from_millis(1)).await;
        self.start_brokers(Instant::now() + STORM);
    }

    /// Lets nothing be written for `length`, so that no new commit covers up what befalls the last.
    pub(super) async fn lull(&mut self, length: Duration) {
        const GLANCE: Duration = Duration::from_millis(500);
        let run = &self.network.run;
        self.network.aim_at(ApiKey::OffsetCommit);
        sleep(run.plan.pace * 3).await;
        run.begin_lull();
        sleep(run.plan.timeouts.request * 3).await;
        self.network.heal();
        run.journal.fault(Fault::Lull);

        let end = Instant::now() + length;
        // A deployment stops and starts, which leaves the group empty for a moment.
        let mut restart = Some(end - length.mul_f64(0.2 * self.rng.f64()));
        while Instant::now() < end {
            sleep(GLANCE).await;
            self.network.note_commits();
            if restart.take_if(|at| *at <= Instant::now() + GLANCE).is_some() {
                let slots = run.plan.slots.iter().enumerate();
                let readers = slots.filter(|(_, it)| {
                    matches!(it, Role::Member(_) | Role::Sink(_) | Role::Copier(_))
                });
                readers.for_each(|(slot, _)| self.workload.strike(slot, Fault::ClientRestart));
            }
        }
        sleep(run.plan.timeouts.session).await;
        self.network.note_commits();
    }

    fn start_brokers(&mut self, due: Instant) {
        for (broker, _) in self.stopped.extract_if(.., |(_, at)| *at <= due) {
            self.network.cluster.start_broker(broker).unwrap();
        }
    }

    async fn cause(&mut self, fault: Fault) {
        let (cluster, Run { plan, journal, .. }) = (&self.network.cluster, &*self.network.run);
        let (broker, slot) = (self.rng.i32(BROKERS), self.rng.usize(..plan.slots.len()));
        let length = Duration::from_secs(5).mul_f64(self.rng.f64());
        match fault {
            _ if Workload::FAULTS.contains(&fault) => return self.workload.strike(slot, fault),
            Fault::Partition => {
                let is_total = self.rng.bool();
                let cut = BROKERS.filter(|it| is_total || *it == broker);
                return cut.for_each(|broker| self.network.partition(slot, broker, length));
            }
            Fault::ClientPause(_) => {
                journal.fault(Fault::ClientPause(length));
                return advance(length).await;
            }
            _ if self.stopped.iter().any(|(id, _)| *id == broker) => return,
            Fault::BrokerStop => {
                cluster.stop_broker(broker).unwrap();
                self.stopped.push((broker, Instant::now() + length / 2));
            }
            Fault::CoordinatorMove => {
                let groups = plan.groups.iter().map(|it| &*it.name).chain([SHARE_GROUP]);
                groups.for_each(|group| cluster.move_coordinator(group, broker).unwrap());
                cluster.move_transaction_coordinator(&plan.transactional_id(slot), broker).unwrap();
            }
            _ => {
                let topic = self.rng.usize(..plan.topics.len());
                for key in keys_of(topic) {
                    let to = (broker + key.partition) % BROKERS.end() + 1;
                    cluster.move_leader(&plan.topics[topic], key.partition, to).ok();
                }
            }
        }
        tracing::debug!(broker, slot);
        journal.fault(fault);
    }
}
