//! Trust policies' status, Events and metrics.

mod gauges;
pub mod reporter;
mod status;
