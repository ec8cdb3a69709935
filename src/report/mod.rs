//! Trust policies' status, Events and metrics.

pub mod reporter;
pub mod status;
