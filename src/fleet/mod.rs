//! Which pod has which trust, and the restarts that bring pods up to date.

pub mod census;
pub mod counter;
mod ledger;
pub mod pods;
pub mod record;
pub mod restarter;
pub mod rollout;
mod workloads;
