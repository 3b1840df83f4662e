//! What every process has, whatever its role.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use fastrand::Rng;
use klamm::{
    Client, Consumer, ConsumerBuilder, Error, ErrorCode, ErrorKind, Event, ProducerBuilder,
    Records, Result, ShareConsumerBuilder,
};
use tokio::time::{sleep, timeout};

use super::content::{Content, received};
use super::journal::Entry;
use super::{
    Host, Phase, Run, SHARE_GROUP, copier, inputs, member, probe, reader, sink, transactor, worker,
    writer,
};
use crate::history::{Fault, GroupId, Identity, Key, Outcome, ProcessId, Role, Step};

/// How long a process waits for records before it looks for new orders.
pub(super) const ATTENTION: Duration = Duration::from_secs(1);

pub(super) const LONGEST_FETCH_WAIT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Control {
    pub(super) has_started: AtomicBool,
    pub(super) must_close: AtomicBool,
    pub(super) must_stall: AtomicBool,
}

pub(super) struct Actor {
    pub(super) run: Arc<Run>,
    pub(super) process: ProcessId,
    pub(super) control: Arc<Control>,
    pub(super) rng: Rng,
    pub(super) slot: usize,
    client: Client,
    is_writer: bool,
}

/// Life and death.
impl Actor {
    pub(super) fn new(run: Arc<Run>, slot: usize, host: &dyn Host, rng: Rng) -> Self {
        let (role, timeouts) = (run.plan.slots[slot], &run.plan.timeouts);
        let process = run.journal.process(role, run.phase() < Phase::Draining);
        run.journal.with(|history, _| {
            let it = &mut history.processes[process];
            (it.slot, it.is_static) = (Some(slot), run.plan.is_static(slot));
        });
        let is_writer = matches!(role, Role::Writer | Role::Transactor);
        run.writers.fetch_add(is_writer.into(), Relaxed);
        let mut client = host.client().client_id(format!("p{process}"));
        if let Some(age) = run.plan.habits.metadata_max_age {
            client = client.metadata_max_age(age);
        }
        let client = client.request_timeout(timeouts.request).api_timeout(timeouts.api);
        let mut client = client.close_timeout(timeouts.close).stall_timeout(timeouts.stall());
        if run.plan.habits.has_endless_patience {
            client = client.set("stall.timeout.ms", i32::MAX);
        }
        let client = client.build().unwrap();
        let control = Arc::default();
        Self { run, process, control, rng, slot, client, is_writer }
    }

    pub(super) async fn live(self) {
        let probing = probe::keep_asking(self.run.clone(), self.client.clone(), self.process);
        tokio::select! {
            biased;
            () = self.play_role() => {}
            never = probing => match never {},
        }
    }

    async fn play_role(mut self) {
        let outcome = match self.run.plan.slots[self.slot] {
            Role::Writer => writer::live(&mut self).await,
            Role::Transactor => transactor::live(&mut self).await,
            Role::Reader => reader::live(&mut self).await,
            Role::Member(group) => member::live(&mut self, group).await,
            Role::Copier(group) => copier::live(&mut self, group).await,
            Role::Sink(group) => sink::live(&mut self, group).await,
            Role::Worker => worker::live(&mut self).await,
            role => panic!("no slot can have the role {role:?}"),
        };
        let Err(error) = outcome else { return };
        tracing::debug!(process = self.process, %error, "died");
        let has_lost_an_epoch = error.to_string().contains("moved while it raised the epoch");
        self.note(match (error.kind(), error.code()) {
            (ErrorKind::Fenced, _) if has_lost_an_epoch && self.run.plan.forgets_granted_epochs => {
                return;
            }
            (
                ErrorKind::Fenced,
                Some(ErrorCode::FENCED_INSTANCE_ID | ErrorCode::UNRELEASED_INSTANCE_ID),
            ) => Step::Fenced(Identity::InstanceId),
            (ErrorKind::Fenced, _) => Step::Fenced(Identity::TransactionalId),
            (ErrorKind::Authorization, _) => Step::Denied { is_fatal: true },
            _ => Step::Break(format!("{error:?}")),
        });
    }

    /// Passes on an error that ends the process, or that no fault of the run can cause.
    pub(super) fn survive(&self, error: Error) -> Result<()> {
        use ErrorKind::*;
        tracing::debug!(process = self.process, %error, "survives");
        match error.kind() {
            Network | Timeout | Aborted | NotAssigned | Broker | UnknownTopic | RecordTooLarge
            | Unacknowledged
                if !error.is_fatal() =>
            {
                Ok(())
            }
            Authorization if !error.is_fatal() => {
                self.note(Step::Denied { is_fatal: false });
                Ok(())
            }
            _ => Err(error),
        }
    }

    pub(super) fn is_calm(&self) -> bool {
        self.run.phase() > Phase::Faults
    }

    pub(super) fn should_close(&self) -> bool {
        self.control.must_close.load(Relaxed) || self.run.phase() == Phase::Closing
    }

    /// Completes once it should close.
    pub(super) fn closing(&self) -> impl Future<Output = ()> + use<> {
        let (run, control) = (self.run.clone(), self.control.clone());
        async move {
            while !control.must_close.load(Relaxed) && run.phase() != Phase::Closing {
                sleep(ATTENTION / 4).await;
            }
        }
    }

    /// Waits out a lull first.
    pub(super) async fn should_write(&self) -> bool {
        while self.run.phase() == Phase::Lull && !self.should_close() {
            sleep(ATTENTION).await;
        }
        !self.should_close() && self.run.phase() < Phase::Draining
    }

    /// Waits for the time to close, if the writing has ended only because the run is ending. The
    /// clients stay open meanwhile, so that closing cannot tidy up after them.
    pub(super) async fn retire(&mut self) {
        while !self.should_close() {
            self.stop_writing();
            sleep(ATTENTION / 4).await;
        }
    }

    fn stop_writing(&mut self) {
        self.run.writers.fetch_sub(std::mem::take(&mut self.is_writer).into(), Relaxed);
    }

    /// Closing may well fail, but must keep its deadline.
    pub(super) async fn close(&self, close: impl Future<Output = Result<()>>) {
        let (entry, timeouts) = (self.begin(Outcome::Info), &self.run.plan.timeouts);
        entry.promise(timeouts.close + timeouts.slack);
        close.await.ok();
    }
}

impl Drop for Actor {
    fn drop(&mut self) {
        self.stop_writing();
        self.run.complaints.lock().unwrap().remove(&self.process);
    }
}

/// Handles, each with settings of its own.
impl Actor {
    pub(super) fn producer(&mut self) -> ProducerBuilder {
        let timeouts = &self.run.plan.timeouts;
        let producer = self.client.producer().delivery_timeout(timeouts.delivery);
        let codecs = [(cfg!(feature = "lz4"), "lz4"), (cfg!(feature = "snappy"), "snappy")];
        let codecs = codecs.map(|(is_built, name)| if is_built { name } else { "none" });
        let producer = producer
            .max_block(timeouts.api)
            .set("linger.ms", self.pick([0, 0, 5, 100]))
            .set("buffer.memory", self.pick([8192, 1 << 20, 1 << 20]))
            .set("max.in.flight", self.pick([1, 2, 5, 5]))
            .set("compression.type", self.pick(["none", "none", "none", codecs[0], codecs[1]]));
        match self.pick([Some(0), Some(200), None, None]) {
            Some(size) => producer.set("batch.size", size),
            None => producer,
        }
    }

    pub(super) fn transactional_producer(&mut self) -> ProducerBuilder {
        let producer = self.producer().transactional_id(self.run.plan.transactional_id(self.slot));
        producer.transaction_timeout(self.run.plan.timeouts.transaction)
    }

    pub(super) fn consumer(&mut self) -> ConsumerBuilder {
        let mut consumer = (self.client.consumer().set("auto.offset.reset", "earliest"))
            .fetch_max_wait(LONGEST_FETCH_WAIT / self.pick([2, 1]))
            .set("fetch.buffer.bytes", self.pick([16_384, 1 << 20, 1 << 20]))
            .set("max.partition.fetch.bytes", self.pick([500, 1 << 20, 1 << 20]));
        if self.run.plan.has_real_brokers {
            // A replica that has caught up can leave an aborted transaction out of a small fetch's
            // list, for Java too. docs/reliability.md has the steps.
            consumer = consumer
                .set("fetch.buffer.bytes", 8 << 20)
                .set("max.partition.fetch.bytes", 2 << 20);
        }
        if !self.run.plan.habits.handling.is_zero() {
            return consumer;
        }
        consumer.set("max.poll.records", self.pick([2, 5, 1000]))
    }

    pub(super) fn worker(&mut self) -> ShareConsumerBuilder {
        let worker = self.client.share_consumer().group_id(SHARE_GROUP);
        match self.pick([None, None, Some(1), Some(5)]) {
            Some(most) => worker.max_poll_records(most),
            None => worker,
        }
    }

    pub(super) fn member(&mut self, group: GroupId) -> ConsumerBuilder {
        let mut member = self.consumer();
        let (group, timeouts) = (&self.run.plan.groups[group], &self.run.plan.timeouts);
        if group.is_static {
            member = member.group_instance_id(format!("instance-{}", self.slot));
        }
        if self.run.plan.habits.starts_at_latest {
            member = member.set("auto.offset.reset", "latest");
        }
        member = member.group_id(&group.name).max_poll_interval(timeouts.max_poll);
        let Some(strategy) = group.strategy else {
            return member.set("group.protocol", "consumer");
        };
        (member.set("partition.assignment.strategy", strategy))
            .session_timeout(timeouts.session)
            .heartbeat_interval(timeouts.session / 5)
    }
}

/// Chance.
impl Actor {
    pub(super) fn pick<T, const N: usize>(&mut self, choices: [T; N]) -> T {
        self.rng.choice(choices).expect("a choice")
    }

    /// True once in `times`, until the faults end.
    pub(super) fn dares(&mut self, times: u8) -> bool {
        !self.is_calm() && self.rng.u8(..times) == 0
    }

    pub(super) fn some_time(&mut self) -> Duration {
        self.run.plan.pace.mul_f64(2.0 * self.rng.f64())
    }

    pub(super) async fn rest(&mut self) {
        sleep(self.some_time()).await;
    }

    /// Whether to close the consumer now, and to [`pause`](Self::pause) before the next.
    pub(super) fn should_renew(&mut self) -> bool {
        self.run.plan.habits.renews_consumer
            && !self.run.plan.is_static(self.slot)
            && self.dares(12)
    }

    /// Long enough for the client's metadata to go out of date.
    pub(super) async fn pause(&mut self) {
        sleep(self.some_time() * 5).await;
    }

    /// Takes as long as that many records take.
    pub(super) async fn handle(&self, records: usize) {
        let handling = self.run.plan.habits.handling;
        if !handling.is_zero() {
            sleep(handling * records as u32).await;
        }
    }

    /// Stays away for longer than a member may, if that has been ordered.
    pub(super) async fn stall_if_told(&mut self) {
        if self.control.must_stall.swap(false, Relaxed) && !self.is_calm() {
            self.run.journal.fault(Fault::Stall);
            sleep(self.run.plan.timeouts.max_poll.mul_f64(0.7 + 0.6 * self.rng.f64())).await;
        }
    }

    /// Awaits `future`, but now and then drops it: unpolled, after one poll, or later.
    pub(super) async fn impatiently<T>(
        &mut self,
        future: impl IntoFuture<Output = T>,
    ) -> Option<T> {
        if !self.dares(10) {
            return Some(future.await);
        }
        let limit = self.some_time().mul_f64(self.rng.f64().powi(4));
        let outcome = match self.rng.u8(..6) {
            0 => None,
            1 => futures::FutureExt::now_or_never(future.into_future()),
            _ => timeout(limit, future).await.ok(),
        };
        if outcome.is_none() {
            self.run.journal.fault(Fault::DroppedFuture);
        }
        outcome
    }
}

/// The history.
impl Actor {
    pub(super) fn note(&self, step: Step) {
        self.run.journal.note(self.process, &step);
    }

    pub(super) fn begin(&self, outcome: Outcome) -> Entry {
        self.run.journal.begin(self.process, outcome)
    }

    /// Nothing of it can be seen until its commit is asked for.
    pub(super) fn begin_transaction(&self) -> Entry {
        self.begin(Outcome::Fail).into_transaction()
    }

    pub(super) fn content(&mut self, key: Key) -> Content {
        let value = self.run.next_value.fetch_add(1, Relaxed);
        Content::new(&self.run.plan, key, value, &mut self.rng)
    }

    pub(super) fn any_input(&mut self) -> Key {
        let mut keys = inputs();
        keys.retain(|key| !self.run.unborn.lock().unwrap().contains(key));
        self.rng.choice(keys).expect("an input")
    }

    pub(super) fn poll_step(&self, records: &Records) -> Step {
        let (key, last) = (self.run.plan.key(records.topic_partition()), received(records.last()));
        if last.value >= self.run.first_current_value.load(Relaxed) {
            let mut frontier = self.run.frontier.lock().unwrap();
            frontier.entry(key).and_modify(|it| *it = last.offset.max(*it)).or_insert(last.offset);
        }
        Step::Poll(key, records.iter().map(received).collect())
    }

    /// The next event, if one comes in time. Otherwise the future is dropped.
    pub(super) async fn receive(
        &mut self,
        consumer: &mut Consumer,
        limit: Duration,
    ) -> Result<Option<Event>> {
        match timeout(limit, consumer.next_event()).await {
            Ok(Ok(Event::Gap(gap))) => {
                let key = self.run.plan.key(gap.topic_partition());
                self.note(Step::Gap(key, gap.cause(), gap.next_offset()));
                return Ok(Some(Event::Gap(gap)));
            }
            Ok(Ok(Event::CommitFailed(error)) | Err(error)) => self.survive(error)?,
            Ok(Ok(event)) => return Ok(Some(event)),
            Err(_) => {}
        }
        Ok(None)
    }
}

/// What klamm's word on a send or a commit amounts to.
pub(super) fn outcome_of<T>(result: &Result<T>) -> Outcome {
    match result {
        Ok(_) => Outcome::Ok,
        Err(error) if error.is_outcome_unknown() => Outcome::Info,
        Err(_) => Outcome::Fail,
    }
}
