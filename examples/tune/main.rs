//! Finds the settings that suit your records, your cluster and your latency goal.

#[path = "../common/mod.rs"]
mod common;
#[path = "../common/embedded.rs"]
mod embedded;
#[path = "../common/events.rs"]
mod events;
mod noise;
mod plot;
mod report;
mod sample;
mod scratch;
mod search;
#[path = "../common/shutdown.rs"]
mod shutdown;
mod trial;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;

use sample::Sample;
use scratch::Scratch;
use search::{Acks, Goal, Search};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Searches for the settings with the highest throughput whose p99, from producer to consumer, meets
/// a goal. It loads the cluster as hard as it can, in a topic of its own that it removes again.
/// Without -b or -F it runs on a cluster inside this process. Build it with --release.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    cluster: common::Cluster,

    /// A file with one of your records on each line; the first 64 MiB are used [default: made-up
    /// JSON events]
    #[arg(long, value_name = "FILE")]
    sample: Option<PathBuf>,

    /// Where to write the best settings
    #[arg(long, value_name = "FILE", default_value = "tuned.properties")]
    out: PathBuf,

    /// Where to draw throughput against latency, as an SVG
    #[arg(long, value_name = "FILE", default_value = "tune.svg")]
    plot: PathBuf,

    /// The goal for p99, in milliseconds
    #[arg(long, value_name = "MS", default_value_t = 50, value_parser = clap::value_parser!(u64).range(1..=60_000))]
    latency_ms: u64,

    /// Finds the lowest latency at this many records a second, in place of the highest throughput
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    rate: Option<u32>,

    /// The least durability that you accept. Less is measured, but never recommended
    #[arg(long, default_value = "all")]
    acks: Acks,

    /// About how long to search. Longer trials give steadier results
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u64).range(1..=86_400))]
    seconds: u64,
}

impl Args {
    /// Fails now, and not after the search, if a result cannot be written or would replace an input.
    fn check_files(&self) -> Result<()> {
        let mut taken: Vec<_> = self
            .sample
            .iter()
            .chain(&self.cluster.file)
            .filter_map(|it| it.canonicalize().ok())
            .collect();
        for path in [&self.out, &self.plot] {
            let place = writable(path)
                .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
            if taken.contains(&place) {
                return Err(format!("two flags name the same file, {}", path.display()).into());
            }
            taken.push(place);
        }
        Ok(())
    }
}

/// Where `path` really is, if it can be written. It is left as it was.
fn writable(path: &Path) -> std::io::Result<PathBuf> {
    let existed = path.exists();
    File::options().append(true).create(true).open(path)?;
    let place = path.canonicalize()?;
    if !existed {
        std::fs::remove_file(&place)?;
    }
    Ok(place)
}

async fn tune(args: &Args) -> Result<()> {
    args.check_files()?;
    let sample = match &args.sample {
        Some(path) => Sample::read(path).map_err(|error| format!("{}: {error}", path.display()))?,
        None => Sample::made_up(),
    };
    eprintln!("{sample}");
    if cfg!(debug_assertions) {
        eprintln!("warning: without --release, this measures a build that is many times slower");
    }
    let (client, embedded) = embedded::connect(&args.cluster).await?;
    if embedded.is_some() {
        eprintln!("running on an embedded cluster; pass -b HOST:PORT to tune for your own");
    } else {
        eprintln!("writing to topics named {}*, which are removed again", scratch::prefix());
    }

    let goal =
        Goal { p99: Duration::from_millis(args.latency_ms), rate: args.rate, acks: args.acks };
    let (interrupted, mut scratch) = (shutdown::requested()?, Scratch::new(client));
    let search =
        Search::new(&mut scratch, Arc::new(sample), goal, Duration::from_secs(args.seconds));
    let findings = tokio::select! {
        findings = search.run() => findings,
        () = interrupted => Err("interrupted, so nothing was written".into()),
    };
    let removed = tokio::select! {
        removed = scratch.remove() => removed,
        () = shutdown::requested()? => Err(format!("topic {} may be left", scratch.name()).into()),
    };
    let written = findings.and_then(|findings| {
        println!("{}", report::table(&findings));
        std::fs::write(&args.out, report::properties(&findings))?;
        std::fs::write(&args.plot, plot::draw(&findings)?)?;
        println!(
            "{}\nWrote {} and {}.",
            report::verdict(&findings),
            args.out.display(),
            args.plot.display()
        );
        Ok(())
    });
    if let (Err(_), Err(error)) = (&written, &removed) {
        eprintln!("warning: {error}");
    }
    written.and(removed)
}

fn main() -> std::process::ExitCode {
    let args = Args::parse();
    common::run(tune(&args))
}
