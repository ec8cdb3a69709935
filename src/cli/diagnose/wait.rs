//! `rootgraft wait`: for an installer that must not apply a policy before the webhook can judge it.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::{Instant, sleep};

use super::ClusterFlags;
use super::probes::{self, Outcome};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    connection: ClusterFlags,
    /// How long to wait
    #[arg(long, default_value = "5m", value_parser = |text: &str| text.parse().map(jiff::SignedDuration::unsigned_abs))]
    timeout: Duration,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    args.connection.run(async |client| {
        let started = Instant::now();
        while let Outcome::Fails(cause) | Outcome::Untried(cause) = probes::policies(&client, "v1").await {
            ensure!(started.elapsed() < args.timeout, "the webhook did not answer within {:?}: {cause}", args.timeout);
            sleep(Duration::from_millis(500)).await;
        }
        Ok(ExitCode::SUCCESS)
    })
}
