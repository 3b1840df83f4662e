//! A producer with many sends in flight.

use std::sync::atomic::Ordering::Relaxed;

use fastrand::Rng;
use klamm::{Client, ErrorKind, Producer, Result};
use tokio::task::JoinSet;

use super::Phase;
use super::Run;
use super::actor::{Actor, outcome_of};
use super::content::Content;
use crate::history::{Fault, Key, Outcome, Role, Step};

const BURST: usize = 30;

pub(super) async fn live(actor: &mut Actor) -> Result<()> {
    let habits = actor.run.plan.habits;
    let acks = if habits.has_no_acks { "0" } else { "all" };
    let producer = actor.producer().set("acks", acks).build()?;
    actor.control.has_started.store(true, Relaxed);
    let mut deliveries = JoinSet::new();
    while actor.should_write().await {
        if actor.dares(8) {
            send_and_flush(actor, &producer).await?;
        } else if habits.sends_bursts && actor.dares(12) {
            let key = actor.any_input();
            for _ in 0..BURST {
                send(actor, &producer, key, &mut deliveries).await?;
            }
        } else {
            for _ in 0..actor.rng.u8(1..=4) {
                let key = actor.any_input();
                send(actor, &producer, key, &mut deliveries).await?;
            }
        }
        while deliveries.try_join_next().transpose().unwrap().is_some() {}
        actor.rest().await;
        if actor.run.phase() >= Phase::Draining {
            // The final read must come after the records whose deliveries were dropped, too.
            producer.flush().await.ok();
        }
    }
    if actor.should_close() {
        actor.close(producer.close()).await;
    }
    deliveries.join_all().await;
    actor.retire().await;
    Ok(())
}

/// One operation, which lasts until the record's delivery.
async fn send(
    actor: &mut Actor,
    producer: &Producer,
    key: Key,
    deliveries: &mut JoinSet<()>,
) -> Result<()> {
    let run = actor.run.clone();
    let (content, entry) = (actor.content(key), actor.begin(Outcome::Fail));
    entry.push(&Step::Send(content.sent));
    let delivery = match actor.impatiently(producer.send(content.record(&run.plan))).await {
        Some(Ok(delivery)) => delivery,
        Some(Err(error)) => return actor.survive(error),
        None => return Ok(()),
    };
    entry.set(Outcome::Info);
    if actor.dares(20) {
        run.journal.fault(Fault::DroppedFuture);
        return Ok(());
    }
    entry.promise(run.plan.timeouts.delivery + run.plan.timeouts.slack);
    deliveries.spawn(async move {
        let receipt = delivery.await;
        entry.set(outcome_of(&receipt));
        match receipt {
            Ok(receipt) => entry.place(content.sent.value, receipt.offset()),
            Err(error) if error.kind() == ErrorKind::RecordTooLarge => {
                entry.push(&Step::TooLarge(content.size()));
            }
            Err(error) => tracing::debug!(value = content.sent.value, %error, "a send failed"),
        }
    });
    Ok(())
}

/// Several detached sends, for which only the flush can vouch.
async fn send_and_flush(actor: &mut Actor, producer: &Producer) -> Result<()> {
    let (run, entry) = (actor.run.clone(), actor.begin(Outcome::Info).into_flush());
    for _ in 0..actor.rng.u8(1..=4) {
        let key = actor.any_input();
        let content = actor.content(key);
        match producer.send(content.record(&run.plan)).await {
            Ok(delivery) => delivery.detach(),
            Err(error) => return actor.survive(error),
        }
        entry.push(&Step::Send(content.sent));
    }
    entry.promise(run.plan.timeouts.delivery + run.plan.timeouts.slack);
    if let Some(Ok(())) = actor.impatiently(producer.flush()).await {
        entry.set(Outcome::Ok);
    }
    Ok(())
}

/// Writes one record for each of `keys`, before any fault and before any other process begins.
pub(crate) async fn write_backlog(run: &Run, client: &Client, keys: &[Key], rng: &mut Rng) {
    let entry = run.journal.begin(run.journal.process(Role::Writer, false), Outcome::Ok);
    let producer = client.producer().build().unwrap();
    for &key in keys {
        let content = Content::new(&run.plan, key, run.next_value.fetch_add(1, Relaxed), rng);
        producer.send(content.record(&run.plan)).await.unwrap().detach();
        entry.push(&Step::Send(content.sent));
    }
    producer.close().await.unwrap();
}
