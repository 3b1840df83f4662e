//! A member of a share group, some of whose jobs take most of a lock's time.

use klamm::{Result, ShareConsumer, ShareRecord};
use tokio::time::{sleep, timeout};

use super::actor::{ATTENTION, Actor};
use super::plan::COPIES;
use super::sink::Database;
use super::{Run, polled};
use crate::history::{Attempt, Fault, Outcome, ProcessId, Step};

pub(super) async fn live(actor: &mut Actor) -> Result<()> {
    let run = actor.run.clone();
    let mut worker = actor.worker().subscribe(&run.plan.topics[..COPIES])?;
    if actor.rng.u8(..4) == 0 {
        return serve_in_pool(actor, worker).await;
    }
    let (odds_of_a_long_job, mut topics) = (actor.pick([1, 4, 16]), COPIES);
    while !actor.should_close() {
        match timeout(ATTENTION, worker.recv()).await {
            Ok(Ok(record)) => work(actor, record, odds_of_a_long_job).await?,
            Ok(Err(error)) => actor.survive(error)?,
            Err(_) => {}
        }
        actor.stall_if_told().await;
        // Dropping a topic costs its fetched records an attempt, as most faults do.
        let may_waste = !run.journal.with(|history, _| history.has_only(Fault::is_harmless));
        if may_waste && (actor.dares(8) || (actor.is_calm() && topics < COPIES)) {
            topics = if actor.is_calm() { COPIES } else { actor.rng.usize(1..=COPIES) };
            worker.subscribe(&run.plan.topics[..topics])?;
        }
    }
    actor.close(worker.close()).await;
    Ok(())
}

async fn serve_in_pool(actor: &mut Actor, worker: ShareConsumer) -> Result<()> {
    let (run, process, database) = (actor.run.clone(), actor.process, Database::new(actor));
    let pool = worker.concurrently(actor.pick([1, 8])).handler_timeout(run.plan.pace * 3);
    let pool = pool.retry_backoff(run.plan.pace / 10, run.plan.pace).shutdown_on(actor.closing());
    let ended = pool.run(move |record| {
        if record.attempt() == 1 {
            note_delivery(&run, process, &record);
        }
        let database = database.clone();
        async move { database.call().await }
    });
    ended.await.or_else(|error| actor.survive(error))
}

fn note_delivery(run: &Run, process: ProcessId, record: &ShareRecord) -> Attempt {
    let (key, offset) = (run.plan.key(record.topic_partition()), record.offset());
    let attempt = Attempt { key, offset, number: record.delivery_count() };
    let headers = record.headers().map(|header| (header.key(), header.value()));
    let content = polled(offset, record.key(), record.value(), headers, record.timestamp());
    let entry = run.journal.begin(process, Outcome::Ok);
    entry.push(&Step::Poll(key, vec![content]));
    entry.push(&Step::Acquire(attempt));
    attempt
}

async fn work(actor: &mut Actor, record: ShareRecord, odds_of_a_long_job: u8) -> Result<()> {
    let attempt = note_delivery(&actor.run, actor.process, &record);
    if actor.dares(odds_of_a_long_job) {
        sleep(actor.run.plan.timeouts.lock().mul_f64(0.3 + actor.rng.f64())).await;
    }
    if attempt.number < 3 && actor.dares(10) {
        // Dropping releases it.
        return Ok(());
    }
    let entry = actor.begin(Outcome::Info);
    entry.push(&Step::Accept(attempt));
    let acknowledgement = record.accept();
    if actor.rng.bool() {
        acknowledgement.detach();
    } else if let Some(result) = actor.impatiently(acknowledgement).await {
        result.map(|()| entry.set(Outcome::Ok)).or_else(|error| actor.survive(error))?;
    }
    Ok(())
}
