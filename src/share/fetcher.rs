//! The task that carries the share session with one broker. It owns the connection.

use std::collections::BTreeMap;

use futures::future::OptionFuture;
use tokio::time::Instant;

use super::acquired::Source;
use super::session::{Job, Names};
use super::state::{Fetched, Shared};
use super::unpack::unpack;
use crate::batch::Decoder;
use crate::cluster::{LeaderHint, Link};
use crate::engine::{Operation, Recovery};
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::net::{Connection, Failure, Limits};
use crate::types::NodeId;
use crate::util::{MIB, from_millis};
use crate::wire::messages::*;

/// How much of one fetch is kept decoded while it waits.
const KEPT_DECODED: usize = 4 * MIB;

/// The first version of ShareAcknowledge that can renew a lock (KIP-1222).
const RENEWS_FROM: i16 = 2;

pub(super) struct Fetcher<'a> {
    shared: &'a Shared,
    node: NodeId,
    link: Link,
    connection: Option<Connection>,
    decoder: Decoder,
}

impl<'a> Fetcher<'a> {
    pub(super) fn new(shared: &'a Shared, node: NodeId) -> Self {
        let link = shared.cluster.link(&shared.settings.common, shared.pool.clone());
        Self { decoder: shared.decoder(), shared, node, link, connection: None }
    }

    pub(super) async fn run(mut self) {
        let (shared, node) = (self.shared, self.node);
        let mut waiter = shared.waiter(move |state| state.session_due(node));
        loop {
            let has_moved =
                |it: &Connection| shared.cluster.snapshot().has_moved(it.peer().destination());
            if self.connection.as_ref().is_some_and(has_moved) {
                self.end_session(Error::new(ErrorKind::Network, "the broker has moved"));
            }
            let job = tokio::select! {
                biased;
                Some(cause) = OptionFuture::from(self.connection.as_mut().map(Connection::closed)) => Err(cause),
                job = waiter.next(|state, now| state.poll_session(node, now)) => Ok(job),
            };
            let outcome = match job {
                Err(cause) => {
                    self.end_session(cause);
                    continue;
                }
                Ok(Job::Connect) => self.connect().await.map_err(Failure::from),
                Ok(Job::Fetch(request, names)) => self.fetch(&request, &names).await,
                Ok(Job::Acknowledge(request)) => self.acknowledge(&request).await,
            };
            if let Err(failure) = outcome {
                self.connection = None;
                let mut state = shared.lock();
                let (session, outbox) = state.session(node);
                session.failed(failure, outbox, Instant::now());
            }
        }
    }

    /// For an end of the session that is no failure of a request.
    fn end_session(&mut self, cause: Error) {
        self.connection = None;
        let mut state = self.shared.lock();
        let (session, outbox) = state.session(self.node);
        session.ended(&cause.into(), outbox);
    }

    /// Closing does not wait for this, since no session is open.
    async fn connect(&mut self) -> Result<()> {
        let destination = self.shared.cluster.snapshot().destination(self.node)?;
        let connection = self.link.connect(&destination).await?;
        let version = connection.peer().version_of::<ShareAcknowledgeRequest>(i16::MAX)?;
        self.shared.lock().session(self.node).0.connected(version >= RENEWS_FROM);
        self.connection = Some(connection);
        Ok(())
    }

    async fn fetch(&mut self, request: &ShareFetchRequest, names: &Names) -> Result<(), Failure> {
        let timeout = *self.shared.settings.common.request_timeout;
        let limits = Limits { wait: from_millis(request.max_wait_ms), ..timeout.into() };
        let sent_at = Instant::now();
        let response =
            self.connection.as_mut().ok_or_else(not_connected)?.call(request, limits).await?;
        let now = Instant::now();
        match response.error_code.check_with(response.error_message.as_deref()).map_err(fetch_error)
        {
            Err(error)
                if error.code() == Some(ErrorCode::UNKNOWN_SERVER_ERROR)
                    && request.share_session_epoch > 0 =>
            {
                let mut state = self.shared.lock();
                let (session, outbox) = state.session(self.node);
                session.back_off(error, outbox, now);
                return Ok(());
            }
            checked => checked?,
        }
        let (fetched, hints) = self.sort_out(response, names);
        self.shared.lock().fetched(self.node, fetched, sent_at, now);
        self.shared.cluster.apply_hints(&hints);
        self.shared.pool.sweep(now);
        Ok(())
    }

    fn sort_out(
        &mut self,
        response: ShareFetchResponse,
        names: &Names,
    ) -> (Fetched, Vec<LeaderHint>) {
        let lock_duration = from_millis(response.acquisition_lock_timeout_ms);
        let (mut partitions, mut errors, mut hints) = (Vec::new(), BTreeMap::new(), Vec::new());
        let mut room = KEPT_DECODED;
        for topic in response.responses {
            for it in topic.partitions {
                let id = (topic.topic_id, it.partition_index);
                let Some(name) = names.get(&id) else { continue };
                if let Err(error) = it.error_code.check_with(it.error_message.as_deref()) {
                    errors.insert(id, fetch_error(error).context(name).with_partition(name));
                    let ShareLeader { leader_id, leader_epoch } = it.current_leader;
                    let leader = LeaderIdAndEpoch { leader_id, leader_epoch };
                    hints.extend(LeaderHint::new(name.clone(), &leader, &response.node_endpoints));
                } else if !it.acquired_records.is_empty() {
                    let source = Source { node: self.node, id, name: name.clone() };
                    let (records, acquired) =
                        (it.records.unwrap_or_default().into_bytes(), it.acquired_records);
                    partitions.push(unpack(
                        source,
                        records,
                        acquired,
                        &mut self.decoder,
                        &mut room,
                    ));
                }
            }
        }
        (
            Fetched {
                lock_duration,
                is_throttled: response.throttle_time_ms > 0,
                partitions,
                errors,
            },
            hints,
        )
    }

    async fn acknowledge(&mut self, request: &ShareAcknowledgeRequest) -> Result<(), Failure> {
        let limits = (*self.shared.settings.common.request_timeout).into();
        let response =
            self.connection.as_mut().ok_or_else(not_connected)?.call(request, limits).await?;
        let (code, message) = (response.error_code, response.error_message.as_deref());
        let maybe_received =
            matches!(code, ErrorCode::UNKNOWN_SERVER_ERROR | ErrorCode::REQUEST_TIMED_OUT);
        code.check_with(message).map_err(|error| Failure { error, maybe_received })?;
        if request.share_session_epoch < 0 {
            self.end_session(Error::new(ErrorKind::Closed, "the share consumer was closed"));
        } else {
            let mut state = self.shared.lock();
            let (session, outbox) = state.session(self.node);
            session.acknowledged(&response, outbox, Instant::now());
        }
        Ok(())
    }
}

fn fetch_error(error: Error) -> Error {
    Recovery::of(Operation::ShareSession, &error).mark(error)
}

fn not_connected() -> Error {
    Error::new(ErrorKind::Network, "the connection to the broker was closed")
}
