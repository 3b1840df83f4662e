//! What the examples share: their connection flags, logging, and how they end.

use std::path::PathBuf;
use std::process::ExitCode;

use klamm::{Client, ClientBuilder};
use tracing_subscriber::EnvFilter;

pub(crate) type Outcome = Result<(), Box<dyn std::error::Error>>;

#[derive(clap::Args)]
pub(crate) struct Cluster {
    /// The brokers to start from, as host:port separated by commas [default: localhost:9092]
    #[arg(short, long)]
    pub(crate) brokers: Option<String>,

    /// Reads Kafka properties from a file, such as a provider's client.properties
    #[arg(short = 'F')]
    pub(crate) file: Option<PathBuf>,

    /// Sets a Kafka property. Can be repeated
    #[arg(short = 'X', value_name = "KEY=VALUE")]
    pub(crate) properties: Vec<String>,
}

impl Cluster {
    /// Connects. The file overrides the example's own `defaults`, and the other flags the file.
    pub(crate) async fn connect(
        &self,
        defaults: &[(&str, &str)],
    ) -> Result<Client, Box<dyn std::error::Error>> {
        let builder = Client::builder("localhost:9092");
        Ok(self.configure(builder, defaults)?.connect().await?)
    }

    pub(crate) fn configure(
        &self,
        builder: ClientBuilder,
        defaults: &[(&str, &str)],
    ) -> Result<ClientBuilder, Box<dyn std::error::Error>> {
        let mut builder =
            defaults.iter().fold(builder, |builder, (name, value)| builder.set(name, value));
        if let Some(file) = &self.file {
            builder = builder.with_file(file)?;
        }
        if let Some(brokers) = &self.brokers {
            builder = builder.brokers(brokers);
        }
        self.properties.iter().try_fold(builder, |builder, property| {
            // The text is not repeated, because it may be a password.
            let (name, value) = property.split_once('=').ok_or("-X takes KEY=VALUE")?;
            Ok(builder.set(name, value))
        })
    }
}

/// Runs an async example, as [`run_blocking`] does a plain one.
pub(crate) fn run(example: impl Future<Output = Outcome>) -> ExitCode {
    run_blocking(|| {
        let runtime = tokio::runtime::Runtime::new()?;
        let outcome = runtime.block_on(example);
        // A read of stdin cannot be cancelled, and must not keep the process alive.
        runtime.shutdown_background();
        outcome
    })
}

/// Runs an example. Warnings go to stderr, or whatever `RUST_LOG` selects, and so does its error.
pub(crate) fn run_blocking(example: impl FnOnce() -> Outcome) -> ExitCode {
    // Producers and consumers also log the errors that they return, and once is enough.
    const WARNINGS: &str = "warn,klamm::producer::topic[{error}]=off,\
        klamm::consumer[{error}]=off,klamm::share[{error}]=off";
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| WARNINGS.into());
    let is_terminal = std::io::IsTerminal::is_terminal(&std::io::stderr());
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(is_terminal)
        .init();

    match example() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
