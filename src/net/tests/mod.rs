//! A connection against a scripted peer, on a paused clock.

mod sessions;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures::future::BoxFuture;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::{
    Connector, Destination, Dialer, Failure, Hooks, Limits, Security, SharedConnection, Socket,
    Watchdog,
};
use crate::config::Settings;
use crate::error::{ErrorCode, ErrorKind, Result};
use crate::types::BrokerAddress;
use crate::util::Pool;
use crate::wire::messages::*;
use crate::wire::{self, Field, Format};

const SECOND: Duration = Duration::from_secs(1);

struct Pipes(mpsc::UnboundedSender<Peer>);

impl Dialer for Pipes {
    fn dial<'a>(&'a self, _: &'a BrokerAddress) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        // So narrow that every frame is read and written in pieces.
        let (ours, theirs) = tokio::io::duplex(64);
        self.0.send(Peer(theirs)).unwrap();
        Box::pin(async { Ok(Box::new(ours) as _) })
    }
}

struct Peer(DuplexStream);

impl Peer {
    /// The next request's version and correlation id.
    async fn request(&mut self) -> (i16, i32) {
        let mut frame = vec![0; self.0.read_u32().await.unwrap() as usize];
        self.0.read_exact(&mut frame).await.unwrap();
        ((&frame[2..]).get_i16(), (&frame[4..]).get_i32())
    }

    async fn respond(&mut self, id: i32, version: i16, response: &impl Field) {
        let body =
            wire::encode(response, Format { version, flexible: false }).unwrap().into_bytes();
        let frame = [&(body.len() as i32 + 4).to_be_bytes(), &id.to_be_bytes(), &body[..]].concat();
        self.0.write_all(&frame).await.unwrap();
    }

    async fn offer_versions(&mut self) -> i16 {
        let (mut version, mut id) = self.request().await;
        let offer = |api_key, max_version| ApiVersion { api_key, min_version: 0, max_version };
        let mut response = ApiVersionsResponse {
            api_keys: vec![offer(0, 7), offer(12, 3), offer(17, 1), offer(18, 2), offer(36, 1)],
            ..Default::default()
        };
        if version > 2 {
            response.error_code = ErrorCode::UNSUPPORTED_VERSION;
            self.respond(id, 0, &response).await;
            (version, id) = self.request().await;
        }
        self.respond(id, version, &ApiVersionsResponse { error_code: ErrorCode::NONE, ..response })
            .await;
        version
    }
}

fn dial() -> (tokio::task::JoinHandle<Result<SharedConnection>>, mpsc::UnboundedReceiver<Peer>) {
    dial_with(Security::default())
}

fn dial_with(
    security: Security,
) -> (tokio::task::JoinHandle<Result<SharedConnection>>, mpsc::UnboundedReceiver<Peer>) {
    let (sender, peers) = mpsc::unbounded_channel();
    let connector =
        Connector::new(Arc::new(Pipes(sender)), Settings::default().connection, security);
    let connecting = tokio::spawn(async move {
        let address = BrokerAddress::new("peer", 1);
        let destination = Destination { address, node: None, cluster_id: None };
        let (client_id, pool, watchdog) = ("test".into(), Pool::new(0), Watchdog::new(|_| Ok(())));
        let owner = (&client_id, &Arc::default());
        let connecting = connector.connect(&destination, owner, &pool, 10 * SECOND, watchdog);
        connecting.await.map(SharedConnection::start)
    });
    (connecting, peers)
}

async fn connected() -> (SharedConnection, Peer) {
    let (connecting, mut peers) = dial();
    let mut peer = peers.recv().await.unwrap();
    assert_eq!(peer.offer_versions().await, 2);
    (connecting.await.unwrap().unwrap(), peer)
}

fn heartbeat_response(throttle_time_ms: i32) -> HeartbeatResponse {
    HeartbeatResponse { throttle_time_ms, ..Default::default() }
}

#[tokio::test(start_paused = true)]
async fn requests_are_pipelined_at_the_highest_common_version() {
    let (connection, mut peer) = connected().await;
    let calls = [(); 3].map(|()| connection.call(&HeartbeatRequest::default(), SECOND));
    let requests = [peer.request().await, peer.request().await, peer.request().await];
    for (index, (version, id)) in (0..).zip(requests) {
        assert_eq!(version, 3);
        peer.respond(
            id,
            version,
            &HeartbeatResponse { error_code: index.into(), ..Default::default() },
        )
        .await;
    }
    for (index, call) in (0..).zip(calls) {
        assert_eq!(call.await.unwrap().error_code, index.into());
    }
    let missing = connection.call(&FetchRequest::default(), SECOND).await.unwrap_err();
    assert_eq!((missing.error.kind(), missing.maybe_received), (ErrorKind::Unsupported, false));
}

#[tokio::test(start_paused = true)]
async fn a_reset_during_negotiation_is_retried_at_version_zero() {
    let (connecting, mut peers) = dial();
    peers.recv().await.unwrap().request().await;
    let mut second = peers.recv().await.unwrap();
    assert_eq!(second.offer_versions().await, 0);
    assert!(connecting.await.unwrap().is_ok());
}

#[tokio::test(start_paused = true)]
async fn other_protocols_are_named() {
    for (answer, expected) in
        [(&b"\x15\x03\x03\x00\x02"[..], "TLS"), (b"HTTP/1.1 400", "HTTP"), (b"SSH-2.0", "SSH-")]
    {
        let (connecting, mut peers) = dial();
        let mut peer = peers.recv().await.unwrap();
        peer.request().await;
        peer.0.write_all(answer).await.unwrap();
        let error = connecting.await.unwrap().err().unwrap();
        assert!(error.to_string().contains(expected) && !error.is_retriable(), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_handshake_times_out_and_names_its_phase() {
    let (connecting, _peers) = dial();
    let error = connecting.await.unwrap().err().unwrap();
    assert!(error.to_string().contains("peer:1: asking for its API versions took over"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn the_deadline_covers_a_blocked_write_and_closes_the_connection() {
    let (connection, _peer) = connected().await;
    let start = Instant::now();
    let large = HeartbeatRequest { group_id: "g".repeat(1000), ..Default::default() };
    let (first, second) =
        tokio::join!(connection.call(&large, SECOND), connection.call(&large, 60 * SECOND));
    for failure in [first.unwrap_err(), second.unwrap_err()] {
        assert!(!failure.maybe_received && failure.error.is_retriable());
    }
    assert!(start.elapsed() < 2 * SECOND && connection.is_closed());
}

#[tokio::test(start_paused = true)]
async fn a_request_without_a_response_is_done_once_written_whatever_waits_behind_it() {
    let (connection, _peer) = connected().await;
    let limits = Limits { expects_response: false, ..SECOND.into() };
    let large = HeartbeatRequest { group_id: "g".repeat(1000), ..Default::default() };
    let (written, blocked) = tokio::join!(
        connection.call(&HeartbeatRequest::default(), limits),
        connection.call(&large, limits)
    );
    assert!(written.is_ok() && !blocked.unwrap_err().maybe_received);
}

#[tokio::test(start_paused = true)]
async fn throttling_holds_requests_back_without_timing_them_out() {
    let (connection, mut peer) = connected().await;
    let call = connection.call(&HeartbeatRequest::default(), SECOND);
    let (version, id) = peer.request().await;
    peer.respond(id, version, &heartbeat_response(5000)).await;
    call.await.unwrap();

    let start = Instant::now();
    let call = connection.call(&HeartbeatRequest::default(), SECOND);
    let (version, id) = peer.request().await;
    assert!(start.elapsed() >= 5 * SECOND);
    peer.respond(id, version, &heartbeat_response(0)).await;
    call.await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_response_to_acks_zero_is_discarded() {
    let (connection, mut peer) = connected().await;
    let limits = Limits { expects_response: false, ..SECOND.into() };
    let (written, (version, id)) =
        tokio::join!(connection.call(&ProduceRequest::default(), limits), peer.request());
    written.unwrap();
    peer.respond(id, version, &ProduceResponse::default()).await;

    let call = connection.call(&HeartbeatRequest::default(), SECOND);
    let (version, id) = peer.request().await;
    peer.respond(id, version, &heartbeat_response(0)).await;
    call.await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn malformed_and_oversized_responses_are_errors() {
    let short = [&5i32.to_be_bytes()[..], &2i32.to_be_bytes(), &[0]].concat();
    for (answer, expected) in
        [(short, "malformed"), (i32::MAX.to_be_bytes().into(), "receive.message.max.bytes")]
    {
        let (connection, mut peer) = connected().await;
        let call = connection.call(&HeartbeatRequest::default(), SECOND);
        peer.request().await;
        peer.0.write_all(&Bytes::from(answer)).await.unwrap();
        let error = call.await.unwrap_err().error;
        assert!(error.to_string().contains(expected), "{error}");
        assert_eq!(peer.0.read(&mut [0]).await.unwrap(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_connection_is_retired_before_load_balancers_forget_it() {
    let (connection, mut peer) = connected().await;
    let start = Instant::now();
    assert_eq!(peer.0.read(&mut [0]).await.unwrap(), 0);
    assert_eq!((start.elapsed().as_secs(), connection.is_closed()), (180, true));
}
