//! Starting a share consumer, and the tasks that its state asks for.

use std::sync::Arc;

use futures::future::BoxFuture;
use tokio::time::Instant;

use super::fetcher::Fetcher;
use super::state::{Context, Shared, State, Task};
use super::subscription::Subscription;
use crate::cluster::{Cluster, watch_over};
use crate::config::Settings;
use crate::engine::{self, Engine};
use crate::group::run_coordinator;
use crate::util::Pool;

pub(super) fn start(
    cluster: Cluster,
    settings: Settings,
    subscription: Subscription,
) -> Arc<Shared> {
    let pool = Pool::for_budget(*settings.share.fetch_max_bytes);
    let settings = Arc::new(settings);
    let state = State::new(settings.clone(), subscription, &cluster, Instant::now());
    let shared = Engine::new(state, Context { settings, cluster, pool });
    engine::start(&shared, shared.cluster.runtime(), shared.cluster.snapshots(), perform);
    watch_over(&shared, &shared.cluster, &shared.settings.common, State::labels);
    shared
}

fn perform(shared: Arc<Shared>, task: Task) -> BoxFuture<'static, ()> {
    match task {
        Task::Fetch(node) => Box::pin(async move { Fetcher::new(&shared, node).run().await }),
        Task::Coordinate => Box::pin(async move {
            let (common, group_id) = (&shared.settings.common, &shared.settings.share.group_id);
            let (client, timeout) = ((&shared.cluster, common), *common.request_timeout);
            run_coordinator(&shared, client, group_id, timeout, |_, _, errand| match errand {})
                .await
        }),
    }
}
