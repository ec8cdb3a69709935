//! From a policy's sources to its one bundle.

pub mod admission;
pub mod complete;
mod damper;
pub mod gather;
mod readers;
pub mod resolved;
pub mod resolver;
pub mod sources;
