//! Answers to admission and conversion reviews. A request flows one way: bytes, review, view, plan, patch, bytes.
//! Nothing here is async or does I/O.

pub mod conversion;
pub mod guard;
pub mod namespace;
mod patch;
pub mod pod;
pub mod policy;
pub mod review;
