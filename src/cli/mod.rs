//! The command line: arguments, then one file for each subcommand.

mod diagnose;
mod generate;
pub mod inject;
mod inspect;
mod output;
mod serve;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::output::{print, printable};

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
    /// Say what pods trust, why, and what to do next
    Explain(diagnose::explain::Args),
    /// List pods with their state and the policy roots that they hold
    Pods(diagnose::pods::Args),
    /// Show what applying or deleting policies, or their sources, would do. Changes nothing
    Plan(diagnose::plan::Args),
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
        Command::Pods(args) => diagnose::pods::run(&args),
        Command::Plan(args) => diagnose::plan::run(&args),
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
