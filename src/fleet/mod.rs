//! Which pod has which trust, and the restarts that bring pods up to date.

pub mod assessment;
pub mod census;
pub mod counter;
pub mod forecast;
pub mod gaps;
pub mod impact;
pub mod ledger;
pub mod line;
mod members;
pub mod observed;
pub mod packed_labels;
pub mod pods;
mod progress;
mod readiness;
pub mod record;
pub mod restarter;
pub mod rollout;
pub mod workloads;
