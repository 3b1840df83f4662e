//! An HTTP gateway that answers from delivery reports, and redirects what fails to a second topic.

mod common;
#[path = "common/embedded.rs"]
mod embedded;
#[path = "common/shutdown.rs"]
mod shutdown;

use axum::routing::{get, post};
use axum::{Router, body::Bytes, http::StatusCode};
use clap::Parser;
use klamm::{Client, NewTopic, OffsetReset, Record, Reports};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;

/// Writes the body of each `POST /events` to TOPIC, or else to TOPIC-fallback, and answers 200 once
/// Kafka has it. `GET /ready` is for a probe. SIGTERM finishes the requests in progress. Without -b
/// or -F it runs on a cluster inside this process, posts to itself, checks both topics and exits.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    cluster: common::Cluster,
    /// The topic to write to
    #[arg(short, long, default_value = "events")]
    topic: String,
    /// Where to listen
    #[arg(short, long, default_value = "127.0.0.1:0")]
    listen: String,
}

async fn answer(mut reports: Reports<oneshot::Sender<bool>>, fallback: String) {
    while let Some(mut report) = reports.recv().await {
        let (is_written, failed) = (report.result().is_ok(), report.take_record());
        match failed.filter(|record| record.get_topic() != fallback) {
            // If this is refused too, the reply is dropped, which the caller sees as a failure.
            Some(mut record) => {
                record.set_topic(&fallback);
                _ = reports.resend(record.as_record(), report.into_context()).await;
            }
            None => _ = report.into_context().send(is_written),
        }
    }
}

async fn check(client: &Client, address: &str, topics: [&str; 2]) -> common::Outcome {
    client.admin().create_topic(NewTopic::new(topics[0]).set("max.message.bytes", 500)).await?;
    for (topic, size) in topics.into_iter().zip([10, 1000]) {
        let (mut socket, mut reply) = (TcpStream::connect(address).await?, String::new());
        let (head, body) = ("POST /events HTTP/1.0\r\nContent-Length:", "x".repeat(size));
        socket.write_all(format!("{head} {size}\r\n\r\n{body}").as_bytes()).await?;
        socket.read_to_string(&mut reply).await?;
        reply.starts_with("HTTP/1.0 200").then_some(()).ok_or(reply)?;
        let consumer = client.consumer().auto_offset_reset(OffsetReset::Earliest);
        let stored = consumer.assign(client.partitions(topic).await?)?.recv().await?;
        (stored.first().value() == Some(body.as_bytes())).then_some(()).ok_or("a wrong record")?;
        println!("an event of {size} bytes is in {topic}");
    }
    Ok(())
}

fn main() -> std::process::ExitCode {
    let Args { cluster, topic, listen } = Args::parse();
    let status = |is_ok| if is_ok { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    common::run(async {
        let (client, embedded) = embedded::connect(&cluster).await?;
        let (producer, fallback) = (client.producer().build()?, format!("{topic}-fallback"));
        let ((sender, reports), name, probe) =
            (producer.with_reports(), topic.clone(), client.clone());
        let answering = tokio::spawn(answer(reports, fallback.clone()));
        let publish = move |body: Bytes| async move {
            let (reply, outcome) = oneshot::channel();
            _ = sender.try_send(Record::new(&name, &body), reply);
            status(outcome.await == Ok(true))
        };
        let ready = move || async move { status(!probe.health().is_stuck()) };
        let routes = Router::new().route("/events", post(publish)).route("/ready", get(ready));

        let (stop, listener) = (shutdown::requested()?, TcpListener::bind(listen).await?);
        let address = listener.local_addr()?.to_string();
        println!("try: curl -d hello http://{address}/events");
        tokio::select! {
            biased;
            served = axum::serve(listener, routes).with_graceful_shutdown(stop) => served?,
            checked = check(&client, &address, [&topic, &fallback]), if embedded.is_some() => checked?,
        }
        // The senders have gone with the server, so the reports end after the last outcome.
        answering.await?;
        Ok(producer.close().await?)
    })
}
