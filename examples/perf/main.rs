//! Measures rate and latency on your own cluster, in the manner of Kafka's perf-test tools.

#[path = "../common/mod.rs"]
mod common;
#[path = "../common/events.rs"]
mod events;
mod load;
mod meter;
mod read;
#[path = "../common/shutdown.rs"]
mod shutdown;

use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use klamm::metrics::Finding;
use klamm::{Client, SeekTo};

use load::{Load, Stamps};
use meter::Meter;

/// Measures rate and latency on a topic that exists. Build it with --release. Ctrl-C ends a run
/// early and still reports on it. Advice on what limited it goes to stderr.
#[derive(Parser)]
struct Args {
    mode: Mode,

    #[command(flatten)]
    cluster: common::Cluster,

    /// The topic to write to or read from. The records that are written stay there
    #[arg(short, long)]
    topic: String,

    /// Consumes in this group, and commits, in place of reading every partition from its start
    #[arg(short = 'G', long)]
    group: Option<String>,

    /// The bytes in each value, which is text that compresses about as JSON does
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(0..=1 << 30))]
    size: u32,

    /// Records to send each second. Latency then counts from when a record was due [default: as
    /// many as possible, or 1000 for end-to-end]
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    rate: Option<u64>,

    /// Stops after this many seconds [default: 10, unless --records is given]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    duration: Option<Duration>,

    /// Stops after this many records
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    records: Option<u64>,

    /// Prints the result as one line of JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Mode {
    /// Latency is the time until a record is acknowledged
    Produce,
    /// Stops at the end of the topic
    Consume,
    /// Latency is the time until a record is received
    EndToEnd,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.filter(|it| !it.is_zero()).ok_or("it takes a number of seconds above zero")
}

impl Args {
    fn check(&self) -> Result<(), String> {
        match self.mode {
            Mode::Consume if self.rate.is_some() => Err("--rate does not apply to consume".into()),
            Mode::Produce | Mode::EndToEnd if self.group.is_some() => {
                Err("--group applies only to consume".into())
            }
            Mode::EndToEnd if (self.size as usize) < Stamps::SIZE => {
                Err(format!("end-to-end needs a --size of at least {}", Stamps::SIZE))
            }
            _ => Ok(()),
        }
    }

    fn load(&self, stamps: Option<Stamps>) -> Load {
        Load {
            topic: self.topic.clone(),
            size: self.size as usize,
            rate: self.rate.or(stamps.map(|_| 1000)),
            records: self.records.unwrap_or(u64::MAX),
            stamps,
        }
    }
}

/// To stderr, so that the result can be piped.
fn print_advice(findings: Vec<Finding>) {
    findings.iter().for_each(|finding| eprintln!("advice: {finding}"));
}

async fn measure(args: &Args, client: &Client, meter: &Arc<Meter>) -> common::Outcome {
    // This also reports a missing topic at once.
    let partitions = client.partitions(&args.topic).await?;
    match args.mode {
        Mode::Produce => drop(args.load(None).send(client, meter).await?),
        Mode::Consume => {
            let builder = client.consumer().caught_up_events(true);
            let mut consumer = match &args.group {
                Some(group) => builder.group_id(group).subscribe([&args.topic])?,
                // A group.id from a properties file is some service's, and its offsets must not move.
                None => builder.set("commit.mode", false).group_id("").assign(partitions)?,
            };
            read::to_the_end(&mut consumer, args.records.unwrap_or(u64::MAX), meter).await?;
            meter.finish();
            print_advice(consumer.metrics().advice());
            consumer.close().await?;
        }
        Mode::EndToEnd => {
            let mut consumer = client
                .consumer()
                .set("commit.mode", false)
                .group_id("")
                .assign(partitions.clone())?;
            for partition in &partitions {
                consumer.seek(partition, SeekTo::End)?;
                consumer.position(partition).await?;
            }
            let stamps = Stamps::new();
            let sent = args.load(Some(stamps)).send(client, meter);
            read::own_records(&mut consumer, stamps, sent, meter).await?;
            print_advice(consumer.metrics().advice());
        }
    }
    Ok(())
}

fn main() -> std::process::ExitCode {
    let args = Args::parse();
    common::run(async {
        args.check()?;
        if cfg!(debug_assertions) {
            eprintln!(
                "warning: without --release, this measures a build that is many times slower"
            );
        }
        let defaults = [("auto.offset.reset", "earliest"), ("allow.auto.create.topics", "false")];
        let client = args.cluster.connect(&defaults).await?;
        let ten_seconds = args.records.is_none().then_some(Duration::from_secs(10));
        let meter = Arc::new(Meter::new());
        let supervise = meter.supervise(args.duration.or(ten_seconds), shutdown::requested()?);
        tokio::select! {
            measured = measure(&args, &client, &meter) => measured?,
            () = supervise => eprintln!("warning: the last records were not waited for; the client is {}", client.health()),
        }
        let report = meter.report();
        if args.json {
            println!("{}", report.to_json())
        } else {
            println!("{report}")
        }
        Ok(())
    })
}
