//! Drives the built `rootgraft` binary against a real etcd and API server, which reaches it through its Service name.

// Helpers in a test crate fail the test by panicking.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod support;

mod ca_bundles;
mod external;
mod limits;
mod replicas;
mod rotation;
