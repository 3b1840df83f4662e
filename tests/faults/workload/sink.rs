//! A member of a group that leaves the work to `batches` or `concurrently`, with a database that
//! fails and hangs.

use std::sync::{Arc, Mutex};

use fastrand::Rng;
use klamm::{BoxError, HandlerError, OwnedRecord, Result};
use tokio::time::sleep;

use super::actor::Actor;
use super::content::received;
use super::plan::COPIES;
use super::{Phase, Run};
use crate::history::{GroupId, ProcessId, Step};

pub(super) async fn live(actor: &mut Actor, group: GroupId) -> Result<()> {
    while !actor.should_close() {
        serve(actor, group).await.or_else(|error| actor.survive(error))?;
    }
    Ok(())
}

async fn serve(actor: &mut Actor, group: GroupId) -> Result<()> {
    let builder = actor.member(group).set("auto.commit.interval.ms", actor.pick([300, 1000]));
    let consumer = builder.subscribe(&actor.run.plan.topics[..COPIES])?;
    let (database, pace) = (Database::new(actor), actor.run.plan.pace);
    let write = move |batch: Vec<OwnedRecord>| database.clone().write(batch);
    macro_rules! configured {
        ($tool:expr) => {
            ($tool.retry_backoff(pace / 10, pace).handler_timeout(pace * 3))
                .rate_limit(actor.pick([50, 10_000]))
                .drain_timeout(pace * actor.pick([2, 20]))
                .shutdown_on(actor.closing())
        };
    }
    let (size, limit) = (actor.pick([3, 50]), actor.pick([2, 16]));
    match actor.rng.u8(..3) {
        0 => configured!(consumer.batches(size).max_wait(pace)).run(write).await,
        1 => configured!(consumer.concurrently(limit)).run_batches(size, write).await,
        _ => configured!(consumer.concurrently(limit)).run(move |it| write(vec![it])).await,
    }
}

pub(super) struct Database {
    run: Arc<Run>,
    process: ProcessId,
    rng: Mutex<Rng>,
}

impl Database {
    pub(super) fn new(actor: &mut Actor) -> Arc<Self> {
        let (run, process) = (actor.run.clone(), actor.process);
        Arc::new(Self { run, process, rng: Mutex::new(actor.rng.fork()) })
    }

    /// Until the faults end, it takes its time, and may fail or hang.
    pub(super) async fn call(&self) -> Result<(), BoxError> {
        if self.run.phase() > Phase::Faults {
            return Ok(());
        }
        let chance = self.rng.lock().unwrap().u8(..16);
        sleep(self.run.plan.pace * u32::from(chance) / 16).await;
        match chance {
            0 => std::future::pending().await,
            1..5 => Err(HandlerError::transient("the database is down").into()),
            _ => Ok(()),
        }
    }

    async fn write(self: Arc<Self>, batch: Vec<OwnedRecord>) -> Result<(), BoxError> {
        self.call().await?;
        for record in &batch {
            let (key, journal) = (self.run.plan.key(record.topic_partition()), &self.run.journal);
            journal.note(self.process, &Step::Poll(key, vec![received(record.borrowed())]));
            journal.note(self.process, &Step::Finish(key, vec![record.offset()]));
        }
        Ok(())
    }
}
