//! The task that gives a machine its metadata and its timeouts, shows its work to the watchdog, and
//! starts its other tasks. If any of them dies the machine ends, so a handle never holds work that
//! nothing will do.

use std::pin::pin;
use std::sync::Arc;

use futures::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::lock::Engine;
use super::machine::Machine;
use crate::error::Error;
use crate::util::{Follower, OnDrop};

/// Makes the future for one of a machine's tasks.
type Perform<M> = fn(Arc<Engine<M>>, <M as Machine>::Task) -> BoxFuture<'static, ()>;

/// Drives `engine` on `runtime` until its machine has ended.
pub(crate) fn start<M: Machine>(
    engine: &Arc<Engine<M>>,
    runtime: &Handle,
    metadata: Follower<M::Metadata>,
    perform: Perform<M>,
) {
    let (driven, guarded) = (engine.clone(), engine.clone());
    // Made out here, so that it also runs if the task is dropped before its first poll.
    let on_exit = OnDrop(move || {
        let mut machine = guarded.lock();
        if !machine.lifecycle().has_ended() {
            machine.end(Error::task_ended());
        }
    });
    runtime.spawn(async move {
        let _on_exit = on_exit;
        drive(driven, metadata, perform).await;
    });
}

async fn drive<M: Machine>(
    engine: Arc<Engine<M>>,
    mut metadata: Follower<M::Metadata>,
    perform: Perform<M>,
) {
    let mut tasks = JoinSet::new();
    let mut timeout =
        engine.waiter(|machine| machine.poll_timeout().min(machine.lifecycle().due()));
    let mut next_survey = pin!(sleep_until(engine.survey()));
    loop {
        tokio::select! {
            biased;
            Some(ended) = tasks.join_next() => {
                if ended.is_err() {
                    return;
                }
            }
            () = metadata.changed() => {
                engine.lock().handle_metadata(metadata.take().0, Instant::now());
            }
            () = &mut next_survey => next_survey.as_mut().reset(engine.survey()),
            new_tasks = timeout.when_due(step) => {
                let Some(new_tasks) = new_tasks else { return };
                for task in new_tasks {
                    tasks.spawn(engine.scope().wrap(perform(engine.clone(), task)));
                }
            }
        }
    }
}

/// Returns the tasks to start, or `None` once the machine has ended.
fn step<M: Machine>(machine: &mut M, now: Instant) -> Option<Vec<M::Task>> {
    let lifecycle = machine.lifecycle();
    if lifecycle.has_ended() {
        return None;
    }
    if lifecycle.due().has_come(now) {
        machine.end(lifecycle.timeout());
        return None;
    }
    machine.handle_timeout(now);
    machine.derive();
    Some(std::iter::from_fn(|| machine.poll_task()).collect())
}
