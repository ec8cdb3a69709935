//! The code behind the `rootgraft` and `rootgraft-init` programs. Their two entry points are its whole interface.

// The helper alone uses only part of the code that it shares with the server.
#![cfg_attr(not(feature = "server"), allow(dead_code))]

#[cfg(feature = "server")]
mod api;
#[cfg(feature = "server")]
mod app;
#[cfg(feature = "server")]
mod bundle;
mod certs;
#[cfg(feature = "server")]
mod cli;
mod contract;
#[cfg(feature = "server")]
mod control;
#[cfg(feature = "server")]
mod fleet;
mod helper;
#[cfg(feature = "server")]
mod http;
#[cfg(feature = "server")]
mod inject;
#[cfg(fuzzing)]
pub mod invariants;
#[cfg(all(test, not(fuzzing)))]
mod invariants;
#[cfg(feature = "server")]
mod json_size;
#[cfg(feature = "server")]
mod k8s;
#[cfg(feature = "server")]
mod labels;
#[cfg(feature = "server")]
mod metrics;
#[cfg(feature = "server")]
mod policy;
#[cfg(feature = "server")]
mod publish;
mod quick_base64;
#[cfg(feature = "server")]
mod report;
#[cfg(feature = "server")]
mod review;
#[cfg(feature = "server")]
mod serving;
#[cfg(feature = "server")]
mod text;

#[cfg(feature = "server")]
pub use cli::run as run_cli;
pub use helper::run_init;
