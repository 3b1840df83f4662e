//! Serves a producer's and a consumer's metrics to Prometheus, and prints advice. Beside this
//! file are alert rules, and a dashboard for Grafana.

#[path = "../common/mod.rs"]
mod common;
#[path = "../common/shutdown.rs"]
mod shutdown;

use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use clap::Parser;
use klamm::{Consumer, Producer, Record};
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::time::interval;

/// Writes ten records a second to a topic and reads them back, and serves the metrics of both at
/// /metrics until Ctrl-C.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    cluster: common::Cluster,

    /// The topic, which must exist
    #[arg(short, long)]
    topic: String,

    /// Where to listen
    #[arg(short, long, default_value = "127.0.0.1:9464")]
    listen: SocketAddr,
}

const BUCKETS: [f64; 10] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.5, 2.5, 10.0];

async fn work(producer: &Producer, consumer: &mut Consumer, topic: &str) -> klamm::Result<()> {
    let mut ticks = interval(Duration::from_millis(100));
    let mut reviews = interval(Duration::from_secs(30));
    let mut earlier = (producer.metrics(), consumer.metrics());
    loop {
        tokio::select! {
            _ = ticks.tick() => producer.send(Record::new(topic, "tick")).await?.detach(),
            records = consumer.recv() => match records {
                // An outage is what the metrics are there to show.
                Err(error) if !error.is_retriable() => return Err(error),
                _ => {}
            },
            _ = reviews.tick() => {
                let latest = (producer.metrics(), consumer.metrics());
                let advice = [latest.0.since(&earlier.0).advice(), latest.1.since(&earlier.1).advice()];
                advice.iter().flatten().for_each(|finding| println!("advice: {finding}"));
                earlier = latest;
            }
        }
    }
}

fn main() -> std::process::ExitCode {
    let args = Args::parse();
    common::run(async {
        let recorder = PrometheusBuilder::new().set_buckets(&BUCKETS)?.install_recorder()?;
        let client = args.cluster.connect(&[]).await?;
        let producer = client.producer().build()?;
        let mut consumer = client.consumer().assign(client.partitions(&args.topic).await?)?;
        tokio::spawn(client.monitor().export([("service", "example")]));
        tokio::spawn(producer.monitor().export([("service", "example")]));
        tokio::spawn(consumer.monitor().export([("service", "example")]));

        // Without this, samples pile up for as long as nobody scrapes them.
        let upkeep = recorder.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(Duration::from_secs(5)).await;
                upkeep.run_upkeep();
            }
        });

        let stop = shutdown::requested()?;
        let listener = tokio::net::TcpListener::bind(args.listen).await;
        let listener =
            listener.map_err(|error| format!("cannot listen on {}: {error}", args.listen))?;
        println!("try: curl http://{}/metrics", listener.local_addr()?);
        let routes = Router::new().route("/metrics", get(async move || recorder.render()));
        tokio::select! {
            served = axum::serve(listener, routes).with_graceful_shutdown(stop) => served?,
            worked = work(&producer, &mut consumer, &args.topic) => worked?,
        }
        producer.close().await?;
        Ok(consumer.close().await?)
    })
}
