//! The code behind the `rootgraft` and `rootgraft-init` programs. Their two entry points are its whole interface.

// The helper alone uses only part of the code that it shares with the server.
#![cfg_attr(not(feature = "server"), allow(dead_code))]

#[cfg(feature = "server")]
mod admission;
#[cfg(feature = "server")]
mod api;
#[cfg(feature = "server")]
mod app;
#[cfg(feature = "server")]
mod cli;
#[cfg(feature = "server")]
mod cluster;
mod contract;
mod init;
#[cfg(fuzzing)]
pub mod invariants;
#[cfg(all(test, not(fuzzing)))]
mod invariants;
#[cfg(feature = "server")]
mod metrics;
#[cfg(feature = "server")]
mod pki;
#[cfg(feature = "server")]
mod pod;
#[cfg(feature = "server")]
mod policy;
#[cfg(feature = "server")]
mod server;
mod trust;

#[cfg(feature = "server")]
pub use cli::run as run_cli;
pub use init::run_init;
