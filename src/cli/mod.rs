//! The command line: arguments, then one file for each subcommand.

mod diagnose;
mod generate;
pub mod inject;
mod inspect;
mod serve;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Makes every pod trust your CAs, and keeps namespaces labelled.
#[derive(Parser)]
#[command(name = "rootgraft", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the webhook server and its controllers
    Serve(Box<serve::Args>),
    /// Show the certificates in CA files and what is wrong with them, or clean them into one bundle
    Inspect(inspect::Args),
    /// Print manifests as the webhook would change them, with the ConfigMaps that they need. Needs no cluster
    Inject(inject::Args),
    /// Check the certificate, the webhooks and every policy. Exits with 1 if something is wrong
    Status(diagnose::status::Args),
    /// Say which policies match a pod, what its containers got, and what to do next
    Explain(diagnose::explain::Args),
    /// Wait until policies can be applied
    Wait(diagnose::wait::Args),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the files that are generated from the source
    #[command(hide = true)]
    Generate { what: generate::What },
}

/// Runs the `rootgraft` program with the process's arguments.
#[must_use]
pub fn run() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Serve(args) => serve::run(*args),
        Command::Inspect(args) => inspect::run(&args),
        Command::Inject(args) => inject::run(args),
        Command::Status(args) => diagnose::status::run(&args),
        Command::Explain(args) => diagnose::explain::run(&args),
        Command::Wait(args) => diagnose::wait::run(&args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "rootgraft", &mut script);
            print(&String::from_utf8_lossy(&script))
        }
        Command::Generate { what } => generate::run(what, Cli::command()),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {}", printable(&format!("{error:#}")));
        ExitCode::FAILURE
    })
}

/// Writes to standard output. A reader that stops early, such as `head`, is no error.
fn print(text: &str) -> anyhow::Result<ExitCode> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}

/// Text from files and clusters must not reach a terminal as escape sequences.
fn printable(text: &str) -> String {
    text.split('\n').map(crate::certs::printable).collect::<Vec<_>>().join("\n")
}
