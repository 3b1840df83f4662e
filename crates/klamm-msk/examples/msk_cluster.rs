//! Lists the brokers of an MSK cluster: `cargo run -p klamm-msk --example msk_cluster client.properties`.

use std::process::ExitCode;

use klamm::{BoxError, ClientBuilder};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Err(error) = run().await else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

async fn run() -> Result<(), BoxError> {
    let file = std::env::args_os().nth(1).ok_or("usage: msk_cluster PROPERTIES")?;
    let client = klamm_msk::with_iam(ClientBuilder::from_file(file)?).connect().await?;
    println!("{:#?}", client.admin().describe_cluster().await?);
    Ok(())
}
