//! Transactions of up to four sends and polls, which end in every way that they can.

use std::sync::atomic::Ordering::Relaxed;

use klamm::{
    Consumer, ErrorKind, Event, PreparedTransaction, Records, Result, Transaction,
    TransactionalProducer,
};

use super::actor::{Actor, outcome_of};
use super::journal::Entry;
use super::reader::assign;
use crate::history::{Outcome, Step};

pub(super) async fn live(actor: &mut Actor) -> Result<()> {
    let mut producer = loop {
        match actor.transactional_producer().build_transactional().await {
            Ok(producer) => break producer,
            Err(error) => actor.survive(error)?,
        }
    };
    actor.control.has_started.store(true, Relaxed);
    let mut consumer = actor.consumer().assign([])?;
    let mut ended = None;
    while actor.should_write().await {
        // It polls too little to keep up, and new partitions begin near their ends.
        let reads = !actor.run.plan.habits.writes_blindly;
        if reads && (consumer.assignment().is_empty() || actor.dares(16)) {
            let keys = [actor.any_input(), actor.any_input()];
            assign(actor, &mut consumer, &keys)?;
        }
        transact(actor, &mut producer, &mut consumer, &mut ended).await?;
        actor.rest().await;
    }
    while !actor.should_close() {
        match producer.last_committed().await {
            Ok(_) => actor.retire().await,
            Err(error) => actor.survive(error)?,
        }
    }
    actor.close(producer.close()).await;
    Ok(())
}

/// A prepared transaction, and whether it was committed.
type Ended = (PreparedTransaction, bool);

async fn transact(
    actor: &mut Actor,
    producer: &mut TransactionalProducer,
    consumer: &mut Consumer,
    ended: &mut Option<Ended>,
) -> Result<()> {
    let is_owned = actor.rng.bool();
    let transaction = match actor.impatiently(begin(producer, is_owned)).await {
        Some(Ok(transaction)) => transaction,
        Some(Err(error)) => return actor.survive(error),
        None => return Ok(()),
    };
    let entry = actor.begin_transaction();
    let (mut polled, mut has_records) = (Vec::new(), false);
    for _ in 0..actor.rng.u8(1..=4) {
        match actor.rng.u8(..3) {
            0 => polled.extend(poll(actor, consumer, &entry).await?),
            _ => has_records |= send(actor, &transaction, &entry).await,
        }
    }
    actor.stall_if_told().await;
    if let Some(ended) = ended.take_if(|_| actor.dares(3)) {
        contradict(actor, &ended).await;
    }

    let mut outcome = Outcome::Fail;
    if actor.dares(12) {
        drop(transaction);
    } else if actor.dares(8) {
        actor.impatiently(transaction.abort()).await;
    } else if actor.dares(4) {
        match actor.impatiently(transaction.prepare()).await {
            Some(Ok(token)) => {
                outcome = decide(actor, producer, &token, &entry).await?;
                // An empty one counts as ended either way.
                *ended = (has_records && outcome != Outcome::Info)
                    .then_some((token, outcome == Outcome::Ok));
            }
            Some(Err(error)) => actor.survive(error)?,
            None => {}
        }
    } else {
        entry.set(Outcome::Info);
        let result = actor.impatiently(transaction.commit()).await;
        outcome = result.as_ref().map_or(Outcome::Info, outcome_of);
        entry.set(outcome);
        result.and_then(Result::err).map_or(Ok(()), |error| actor.survive(error))?;
    }
    if outcome == Outcome::Info && actor.rng.bool() {
        match producer.last_committed().await {
            Ok(true) => outcome = Outcome::Ok,
            Ok(false) => outcome = Outcome::Fail,
            Err(error) => actor.survive(error)?,
        }
        entry.set(outcome);
    }
    if outcome != Outcome::Ok {
        polled.iter().rev().for_each(|records| consumer.rewind(records));
    }
    Ok(())
}

async fn begin(producer: &mut TransactionalProducer, is_owned: bool) -> Result<Transaction<'_>> {
    if is_owned { producer.begin_owned().await } else { producer.begin().await }
}

/// Ends a prepared transaction, at times as another process would before its producer does.
async fn decide(
    actor: &mut Actor,
    producer: &mut TransactionalProducer,
    token: &PreparedTransaction,
    entry: &Entry,
) -> Result<Outcome> {
    actor.stall_if_told().await;
    let (commit, builder) = (!actor.dares(4), actor.producer());
    entry.set(if commit { Outcome::Info } else { Outcome::Fail });
    let mut end = async |is_own| match (commit, is_own) {
        (true, true) => producer.commit_prepared(token).await,
        (true, false) => builder.commit_prepared(token).await,
        (false, true) => producer.abort_prepared(token).await,
        (false, false) => builder.abort_prepared(token).await,
    };
    let is_own = actor.rng.bool();
    let first = actor.impatiently(end(is_own)).await;
    let second = end(true).await;
    let mut outcome = if commit { Outcome::Info } else { Outcome::Fail };
    for result in first.into_iter().chain([second]) {
        if commit && outcome_of(&result) != Outcome::Info {
            assert!([Outcome::Info, outcome_of(&result)].contains(&outcome), "{token}: {result:?}");
            outcome = outcome_of(&result);
            entry.set(outcome);
        }
        match result {
            // A fault may have removed its record.
            Err(error) if error.kind() != ErrorKind::Expired => actor.survive(error)?,
            _ => {}
        }
    }
    Ok(outcome)
}

/// Asks for the opposite of how an earlier transaction ended. That must not touch the open one.
async fn contradict(actor: &mut Actor, (token, is_committed): &Ended) {
    let builder = actor.producer();
    let opposite = async {
        match is_committed {
            true => builder.abort_prepared(token).await,
            false => builder.commit_prepared(token).await,
        }
    };
    let result = tokio::time::timeout(actor.some_time(), opposite).await;
    assert!(!matches!(result, Ok(Ok(()))), "{token} has ended both ways");
}

/// Returns whether it was noted. One that fails is: its transaction must then fail too.
async fn send(actor: &mut Actor, transaction: &Transaction<'_>, entry: &Entry) -> bool {
    let (run, key) = (actor.run.clone(), actor.any_input());
    let content = actor.content(key);
    let Some(queued) = actor.impatiently(transaction.send(content.record(&run.plan))).await else {
        return false;
    };
    entry.push(&Step::Send(content.sent));
    if let (Ok(delivery), true) = (queued, actor.rng.bool())
        && let Some(Ok(receipt)) = actor.impatiently(delivery).await
    {
        entry.place(content.sent.value, receipt.offset());
    }
    true
}

async fn poll(
    actor: &mut Actor,
    consumer: &mut Consumer,
    entry: &Entry,
) -> Result<Option<Records>> {
    let limit = actor.some_time() / 4;
    let Some(Event::Records(records)) = actor.receive(consumer, limit).await? else {
        return Ok(None);
    };
    entry.push(&actor.poll_step(&records));
    Ok(Some(records))
}
