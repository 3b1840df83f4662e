//! An HTTP service whose handlers share one producer.

mod common;
#[path = "common/shutdown.rs"]
mod shutdown;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use clap::Parser;
use klamm::{Client, ErrorKind, Producer, Record};

/// Writes the body of each `POST /events/KEY` as a record, and answers once Kafka has it.
/// `GET /health` is for a readiness probe. Ctrl-C finishes the requests in progress, and then closes
/// the producer.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    cluster: common::Cluster,

    /// The topic to write to
    #[arg(short, long, default_value = "events")]
    topic: String,

    /// Where to listen
    #[arg(short, long, default_value = "127.0.0.1:3000")]
    listen: SocketAddr,
}

#[derive(Clone)]
struct Events {
    producer: Producer,
    topic: Arc<str>,
}

async fn publish(
    State(events): State<Events>,
    Path(key): Path<String>,
    body: Bytes,
) -> (StatusCode, String) {
    let written =
        async { events.producer.send(Record::new(&events.topic, &body).key(&key)).await?.await };
    match written.await {
        Ok(receipt) => {
            let offset = receipt.offset().map_or("unknown".into(), |offset| offset.to_string());
            (StatusCode::CREATED, format!("partition {}, offset {offset}\n", receipt.partition()))
        }
        Err(error) => {
            let status = match error.kind() {
                ErrorKind::RecordTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
                // Sending it again might write it twice, so the caller must not take it as refused.
                _ if error.is_outcome_unknown() => StatusCode::GATEWAY_TIMEOUT,
                _ if error.is_retriable() => StatusCode::SERVICE_UNAVAILABLE,
                _ => StatusCode::INTERNAL_SERVER_ERROR,
            };
            (status, format!("{error}\n"))
        }
    }
}

/// Degraded is still ready: taking every replica out of service would not make Kafka any quicker.
async fn health(State(client): State<Client>) -> (StatusCode, String) {
    let health = client.health();
    let status = if health.is_stuck() { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK };
    (status, format!("{health}\n"))
}

fn main() -> std::process::ExitCode {
    let args = Args::parse();
    common::run(async {
        let client = args.cluster.connect(&[]).await?;
        let producer = client.producer().build()?;
        let events = Events { producer: producer.clone(), topic: args.topic.into() };
        let routes = Router::new()
            .route("/events/{key}", post(publish).with_state(events))
            .route("/health", get(health).with_state(client));

        let stop = shutdown::requested()?;
        let listener = tokio::net::TcpListener::bind(args.listen).await;
        let listener =
            listener.map_err(|error| format!("cannot listen on {}: {error}", args.listen))?;
        println!("try: curl -d hello http://{}/events/key-1", listener.local_addr()?);
        axum::serve(listener, routes).with_graceful_shutdown(stop).await?;
        Ok(producer.close().await?)
    })
}
