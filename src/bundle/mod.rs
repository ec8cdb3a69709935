//! From a policy's sources to its one bundle.

pub mod gather;
pub mod resolved;
pub mod resolver;
pub mod sources;
