//! Starting a consumer, and the tasks that its state asks for.

use std::sync::Arc;

use futures::future::BoxFuture;
use tokio::time::Instant;

use super::budget::Budget;
use super::env::Env;
use super::fetcher::Fetcher;
use super::renewal::Renewer;
use super::state::{Context, Shared, State, Task};
use super::subscription::Selection;
use super::{errands, lookups};
use crate::cluster::{Cluster, watch_over};
use crate::config::Settings;
use crate::engine::{self, Engine};
use crate::error::Result;
use crate::group::{Membership, run_coordinator};
use crate::util::Pool;

pub(super) fn start(
    cluster: Cluster,
    settings: Settings,
    (selection, membership): (Selection, Option<Membership>),
    renewer: Renewer,
) -> Result<Arc<Shared>> {
    let (limit, settings, now) =
        (*settings.consumer.fetch_buffer_bytes, Arc::new(settings), Instant::now());
    let cluster = cluster.for_handle();
    let is_transactional = renewer == Renewer::Transactions;
    let env = Env { is_transactional, ..Env::new(&cluster, settings.clone()) };
    let feedback = env.feedback.clone();
    let mut state = State::new(env, membership, renewer, now);
    state.select(selection, now)?;
    let context =
        Context { cluster, settings, budget: Budget::new(limit), pool: Pool::for_responses(limit) };
    let shared = Engine::new(state, context);
    let weak = Arc::downgrade(&shared);
    feedback.listen(move |note| {
        if let Some(shared) = weak.upgrade() {
            shared.lock().handle_note(note, Instant::now());
        }
    });
    engine::start(&shared, shared.cluster.runtime(), shared.cluster.snapshots(), perform);
    watch_over(&shared, &shared.cluster, &shared.settings.common, State::labels);
    Ok(shared)
}

fn perform(shared: Arc<Shared>, task: Task) -> BoxFuture<'static, ()> {
    match task {
        Task::Fetch(node) => Box::pin(async move { Fetcher::new(&shared, node).run().await }),
        Task::LookUp(lookup) => Box::pin(async move { lookups::perform(&shared, lookup).await }),
        Task::RefreshEnds(node, queries) => {
            Box::pin(async move { lookups::refresh_ends(&shared, node, queries).await })
        }
        Task::Coordinate => Box::pin(async move {
            let (common, consumer) = (&shared.settings.common, &shared.settings.consumer);
            // There must be time to find a new coordinator before the session ends.
            let timeout = *consumer.session_timeout / 2;
            let client = (&shared.cluster, common);
            run_coordinator(&shared, client, &consumer.group_id, timeout, errands::run).await
        }),
        Task::SweepPool => Box::pin(async move {
            loop {
                tokio::time::sleep_until(shared.pool.sweep(Instant::now())).await;
            }
        }),
    }
}
