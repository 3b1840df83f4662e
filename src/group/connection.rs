//! A member's connection to its coordinator, and the ways of using it that the protocols need.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::cluster::rpc::Endpoint;
use crate::cluster::{Cluster, Coordinator, Creation, Interest, Snapshot, Urgency};
use crate::error::{Error, ErrorCode, Result};
use crate::net::{Failure, Limits};
use crate::util::emit;
use crate::wire::Request;
use crate::wire::messages::HeartbeatRequest;

/// A heartbeat to send on the side while a request waits for the other members.
pub(crate) struct Probe {
    pub(super) heartbeat: HeartbeatRequest,
    pub(super) interval: Duration,
    /// How long the request itself may wait.
    pub(super) patience: Duration,
}

pub(super) struct GroupConnection {
    cluster: Cluster,
    pub(super) coordinator: Coordinator,
    /// The topics of all members, while this one leads.
    led_topics: Vec<Interest>,
}

impl GroupConnection {
    pub(super) fn new(cluster: Cluster, coordinator: Coordinator) -> Self {
        Self { cluster, coordinator, led_topics: Vec::new() }
    }

    /// A response whose `code` is an error is returned too, once the coordinator has learned from it.
    pub(super) async fn call<R: Request>(
        &mut self,
        request: &R,
        code: fn(&R::Response) -> ErrorCode,
    ) -> Result<R::Response, Failure> {
        let response = self.coordinator.call(request).await?;
        _ = self.coordinator.check(code(&response));
        Ok(response)
    }

    /// Leaving only saves the group a wait, so it gets a second try for a coordinator that has
    /// moved, and no more.
    pub(super) async fn leave<R: Request>(
        &mut self,
        request: &R,
        code: fn(&R::Response) -> ErrorCode,
    ) {
        self.stop_leading();
        for _ in 0..2 {
            let response = self.coordinator.call(request).await.map_err(Error::from);
            match response.and_then(|response| code(&response).check()) {
                Err(error) if error.is_retriable() => {
                    emit!(debug, %error, "leaving the group failed")
                }
                _ => return,
            }
            self.coordinator.forget();
        }
    }

    /// A join can rightly take minutes. Heartbeats on another connection tell that from a
    /// coordinator that has vanished, and keep the session of a member that is still consuming.
    pub(super) async fn call_and_probe<R: Request>(
        &mut self,
        (request, code): (&R, fn(&R::Response) -> ErrorCode),
        probe: Probe,
        confirm: impl Fn(Instant),
    ) -> Result<R::Response, Failure> {
        let (connection, timeout) = (self.coordinator.connect().await?, self.coordinator.timeout());
        let limits = Limits { wait: probe.patience, ..timeout.into() };
        let probing = async {
            loop {
                tokio::time::sleep(probe.interval).await;
                let (sent_at, broker) = (Instant::now(), connection.peer().destination());
                match self
                    .cluster
                    .general(broker)
                    .await?
                    .call(&probe.heartbeat, timeout)
                    .await?
                    .error_code
                {
                    ErrorCode::NONE | ErrorCode::REBALANCE_IN_PROGRESS => confirm(sent_at),
                    code @ (ErrorCode::NOT_COORDINATOR | ErrorCode::COORDINATOR_NOT_AVAILABLE) => {
                        code.check()?
                    }
                    // The join has not arrived, and the group has gone on without this member.
                    code @ ErrorCode::UNKNOWN_MEMBER_ID if probe.heartbeat.generation_id >= 0 => {
                        code.check()?
                    }
                    // The join itself will tell what has become of the member.
                    _ => {}
                }
            }
        };
        let outcome = tokio::select! {
            biased;
            reply = connection.call(request, limits) => reply,
            failed = probing => Result::map_err(failed, |error| Failure { error, maybe_received: true }),
        };
        match &outcome {
            Ok(response) => _ = self.coordinator.check(code(response)),
            Err(_) => self.coordinator.forget(),
        }
        outcome
    }

    /// Fresh metadata of `topics`, which are watched from now on.
    pub(super) async fn lead(
        &mut self,
        topics: impl Iterator<Item = &Arc<str>>,
    ) -> Result<Arc<Snapshot>> {
        self.led_topics =
            topics.map(|it| self.cluster.watch_topic(it.clone(), Creation::Never)).collect();
        self.cluster.refresh(Urgency::Now).await
    }

    pub(super) fn stop_leading(&mut self) {
        self.led_topics.clear();
    }
}
