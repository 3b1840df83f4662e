//! Pushing a handle's metrics to a broker whose operator subscribes to them (KIP-714).
//!
//! Each handle is a client instance of its own, as in Java. It has a connection of its own for this,
//! since subscriptions match on its `client.id`. Nothing here can fail the handle.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::OwnedMutexGuard;
use tokio::time::{sleep, timeout};

use super::handle::Cluster;
use super::link::SharedLink;
use crate::config::CommonSettings;
use crate::engine::{Engine, Machine};
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::metrics::{Payload, Source, Standard};
use crate::net::Destination;
use crate::util::{Backoff, emit, from_millis};
use crate::wire::Request;
use crate::wire::messages::*;

/// Kafka's default, for a broker that names none.
const USUAL_INTERVAL: Duration = Duration::from_secs(300);
/// The least that Kafka allows.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
/// For the last push, which closing waits for.
const FAREWELL: Duration = Duration::from_secs(1);

type Labels = Vec<(&'static str, String)>;

/// Makes a handle part of its client's health, and pushes its metrics unless it refuses that.
pub(crate) fn watch_over<M: Machine, S: Standard>(
    engine: &Arc<Engine<M>>,
    cluster: &Cluster,
    settings: &CommonSettings,
    labels: impl Fn(&M) -> Labels + Send + Sync + 'static,
) where
    Engine<M>: Source<S>,
{
    cluster.overview().add(Arc::downgrade(engine) as _);
    if !*settings.metrics_push {
        return;
    }
    let (watched, rack) = (engine.clone(), settings.client_rack.non_empty().map(str::to_owned));
    let mut pusher = Pusher {
        read: Box::new(move || {
            let mut labels = labels(&watched.peek());
            labels.extend(rack.clone().map(|rack| ("client_rack", rack)));
            (watched.snapshot(), labels)
        }),
        cluster: cluster.clone(),
        link: engine.scope().run(|| cluster.shared_link(settings)),
        broker: None,
        timeout: *settings.request_timeout,
        instance_id: 0,
        subscription: None,
        interval: USUAL_INTERVAL,
        pushed: S::default(),
    };
    let (engine, farewell) = (engine.clone(), FAREWELL.min(*settings.close_timeout));
    cluster.runtime().spawn(engine.scope().clone().wrap(async move {
        tokio::select! {
            biased;
            () = engine.wait_for(|it| (!it.lifecycle().is_running()).then_some(())) => {
                _ = timeout(farewell, pusher.push(true)).await;
            }
            error = pusher.run() => emit!(info, %error, "metrics are no longer pushed"),
        }
    }));
}

struct Pusher<S> {
    read: Box<dyn Fn() -> (S, Labels) + Send + Sync>,
    cluster: Cluster,
    link: SharedLink,
    /// Kept for as long as it answers, since each broker keeps its own state of a client.
    broker: Option<Destination>,
    timeout: Duration,
    /// Zero until a broker has given it one.
    instance_id: u128,
    /// `None` while nobody asks for any metric.
    subscription: Option<(GetTelemetrySubscriptionsResponse, OwnedMutexGuard<()>)>,
    /// Between pushes, as the broker last said.
    interval: Duration,
    /// As of the last push that was accepted.
    pushed: S,
}

impl<S: Standard> Pusher<S> {
    /// Returns why it is of no use to go on.
    async fn run(&mut self) -> Error {
        let (mut snapshots, mut backoff) =
            (self.cluster.snapshots(), Backoff::new(Duration::from_secs(1), USUAL_INTERVAL));
        loop {
            while !snapshots.take().0.takes_metrics {
                snapshots.changed().await;
            }
            match self.subscribe().await {
                Ok(()) => backoff.reset(),
                Err(error) if is_final(&error) => return error,
                Err(error) => {
                    emit!(debug, %error, "asking which metrics to push failed");
                    let is_early = error.code() == Some(ErrorCode::THROTTLING_QUOTA_EXCEEDED);
                    sleep(if is_early { self.interval } else { backoff.next_delay() }).await;
                    continue;
                }
            }
            if let Err(error) = self.follow_subscription().await {
                return error;
            }
            self.subscription = None;
        }
    }

    async fn subscribe(&mut self) -> Result<()> {
        let request = GetTelemetrySubscriptionsRequest { client_instance_id: self.instance_id };
        let response = self.call(&request).await?;
        response.error_code.check()?;
        if self.instance_id == 0 {
            self.instance_id = response.client_instance_id;
        }
        let interval = Some(from_millis(response.push_interval_ms)).filter(|it| !it.is_zero());
        self.interval = interval.unwrap_or(USUAL_INTERVAL).max(SHORTEST_INTERVAL);
        if !response.requested_metrics.is_empty() {
            self.subscription = Some((response, self.cluster.pushing.clone().lock_owned().await));
        }
        Ok(())
    }

    /// Returns when it is time to ask for the subscription again.
    async fn follow_subscription(&mut self) -> Result<()> {
        if self.subscription.is_none() {
            sleep(self.interval).await;
            return Ok(());
        }
        // Clients that start together must not push together.
        sleep(self.interval.mul_f64(0.5 + fastrand::f64())).await;
        loop {
            if let Err(error) = self.push(false).await {
                emit!(debug, %error, "pushing metrics failed");
                match error.code() {
                    _ if is_final(&error) => return Err(error),
                    // If it was too large, only another subscription will help.
                    Some(ErrorCode::UNKNOWN_SUBSCRIPTION_ID | ErrorCode::TELEMETRY_TOO_LARGE) => {
                        return Ok(());
                    }
                    _ => {}
                }
            }
            sleep(self.interval).await;
        }
    }

    /// Uncompressed, which every broker takes: there are only a few kilobytes.
    async fn push(&mut self, terminating: bool) -> Result<()> {
        let Some((subscription, _)) = &self.subscription else { return Ok(()) };
        let ((latest, labels), is_delta) = ((self.read)(), subscription.delta_temporality);
        let (recent, _) = latest.period_since(&self.pushed);
        let (totals, period) = match is_delta {
            true => latest.period_since(&self.pushed),
            false => latest.period_since(&S::default()),
        };
        let mut points = recent.points(&totals);
        let is_wanted = |name: &str, prefix: &str| prefix == "*" || name.starts_with(prefix);
        points.retain(|it| {
            subscription.requested_metrics.iter().any(|prefix| is_wanted(&it.name, prefix))
        });
        let metrics = Payload { points, labels, is_delta, period }.encode();
        if metrics.len() as i64 > subscription.telemetry_max_bytes.into() {
            return Err(Error::broker(ErrorCode::TELEMETRY_TOO_LARGE, None));
        }
        let request = PushTelemetryRequest {
            client_instance_id: self.instance_id,
            subscription_id: subscription.subscription_id,
            terminating,
            compression_type: 0,
            metrics,
        };
        self.call(&request).await?.error_code.check()?;
        self.pushed = latest;
        Ok(())
    }

    async fn call<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        let snapshot = self.cluster.snapshot();
        let any = || Some(snapshot.destination_of(fastrand::choice(snapshot.brokers.values())?));
        let broker = self.broker.take().or_else(any);
        let broker = broker.ok_or_else(|| Error::new(ErrorKind::Network, "no broker is known"))?;
        let response = self.link.connect(&broker).await?.call(request, self.timeout).await?;
        self.broker = Some(broker);
        Ok(response)
    }
}

/// A broker that finds the request or its payload wrong will do so again.
fn is_final(error: &Error) -> bool {
    use ErrorCode as E;
    matches!(error.code(), Some(E::INVALID_REQUEST | E::INVALID_RECORD | E::UNSUPPORTED_VERSION))
}
