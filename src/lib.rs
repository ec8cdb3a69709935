//! The code behind the `rootgraft` and `rootgraft-init` programs. Their two entry points are its whole interface.

// The helper alone uses only part of the code that it shares with the server.
#![cfg_attr(not(feature = "server"), allow(dead_code))]

mod contract;
#[cfg(feature = "server")]
mod metrics;
mod trust;
