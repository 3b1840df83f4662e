//! Asks a client for its health all the time, as a readiness probe would.

use std::convert::Infallible;
use std::sync::Arc;

use klamm::Client;
use tokio::time::sleep;

use super::Run;
use crate::history::ProcessId;

pub(super) async fn keep_asking(run: Arc<Run>, client: Client, process: ProcessId) -> Infallible {
    let (interval, mut spell) = (run.plan.timeouts.stall() / 10, None::<usize>);
    loop {
        let health = client.health();
        spell = health.is_healthy().then(|| {
            run.journal.with(|history, now| {
                let spells = &mut history.green_spells;
                // If the process was paused meanwhile, nobody has asked it.
                let index = spell.filter(|it| now < spells[*it].1.end + interval * 2);
                let index = index.unwrap_or_else(|| {
                    spells.push((process, now..now));
                    spells.len() - 1
                });
                spells[index].1.end = now;
                index
            })
        });
        match health.is_healthy() {
            true => run.complaints.lock().unwrap().remove(&process),
            false => run.complaints.lock().unwrap().insert(process, health),
        };
        sleep(interval).await;
    }
}
