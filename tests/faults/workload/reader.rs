//! A consumer without a group, which changes its partitions, seeks and pauses.

use klamm::{Checkpoint, Consumer, Event, Result, SeekTo};

use super::actor::{ATTENTION, Actor};
use super::inputs;
use crate::history::{Key, Step};

pub(super) async fn live(actor: &mut Actor) -> Result<()> {
    let mut consumer = start(actor)?;
    assign(actor, &mut consumer, &inputs())?;
    let (mut is_whole, mut stored) = (true, None);
    while !actor.should_close() {
        let key = actor.any_input();
        let partition = actor.run.plan.partition(key);
        if actor.should_renew() {
            actor.close(consumer.close()).await;
            actor.pause().await;
            consumer = start(actor)?;
            assign(actor, &mut consumer, &inputs())?;
        } else if actor.dares(32) {
            let keys: Vec<_> = inputs().into_iter().filter(|_| actor.rng.u8(..3) > 0).collect();
            assign(actor, &mut consumer, &keys)?;
            is_whole = false;
        } else if actor.dares(32) && consumer.assignment().contains(&partition) {
            seek(actor, &mut consumer, key)?;
        } else if let Some(checkpoint) = stored.take_if(|_| actor.dares(16)) {
            restore(actor, &mut consumer, checkpoint)?;
        } else if actor.dares(32) {
            consumer.pause([partition]).ok();
            is_whole = false;
        } else if !is_whole && (actor.is_calm() || actor.dares(8)) {
            assign(actor, &mut consumer, &inputs())?;
            consumer.resume(consumer.assignment())?;
            is_whole = true;
        }
        if let Some(Event::Records(records)) = actor.receive(&mut consumer, ATTENTION).await? {
            actor.note(actor.poll_step(&records));
            // The checker cannot tell which of two topics with one name a seek is meant for.
            if !actor.run.plan.habits.writes_blindly {
                stored.get_or_insert_with(|| records.position().checkpoint().to_string());
            }
        }
        if actor.dares(8) {
            actor.rest().await;
        }
    }
    actor.close(consumer.close()).await;
    Ok(())
}

fn start(actor: &mut Actor) -> Result<Consumer> {
    let (builder, plan) = (actor.consumer(), &actor.run.plan);
    let builder = builder.preferred_topics(&plan.topics[..actor.rng.usize(..2)]);
    builder.timestamp_order(actor.rng.bool()).max_idle_wait(plan.pace).assign([])
}

/// Takes a partition away, and adds it again from a stored checkpoint.
fn restore(actor: &Actor, consumer: &mut Consumer, stored: String) -> Result<()> {
    let checkpoint: Checkpoint = stored.parse()?;
    let key = actor.run.plan.key(checkpoint.topic_partition());
    consumer.remove_partitions([checkpoint.topic_partition()])?;
    actor.note(Step::Assign(vec![key]));
    actor.note(Step::Seek(key, checkpoint.next_offset()));
    consumer.add_partitions_at([checkpoint])
}

/// The partitions that stay must go on undisturbed.
pub(super) fn assign(actor: &mut Actor, consumer: &mut Consumer, keys: &[Key]) -> Result<()> {
    let run = actor.run.clone();
    let before: Vec<_> = consumer.assignment().iter().map(|it| run.plan.key(it)).collect();
    consumer.assign(keys.iter().map(|key| run.plan.partition(*key)))?;
    let added: Vec<_> = keys.iter().copied().filter(|key| !before.contains(key)).collect();
    actor.note(Step::Assign(added.clone()));
    added.into_iter().try_for_each(|key| seek(actor, consumer, key))
}

/// Goes to shortly before the furthest record that anyone has had.
fn seek(actor: &mut Actor, consumer: &mut Consumer, key: Key) -> Result<()> {
    let furthest = actor.run.frontier.lock().unwrap().get(&key).copied().unwrap_or(0);
    let offset = (furthest - actor.rng.i64(0..10)).max(0);
    actor.note(Step::Seek(key, offset));
    let to = if offset == 0 { SeekTo::Start } else { SeekTo::Offset(offset) };
    consumer.seek(&actor.run.plan.partition(key), to)
}
