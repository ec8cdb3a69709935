//! Everything that talks to the API server: caches, the Lease and one controller a file.

pub mod ca_bundle;
pub mod certificate;
pub mod client;
pub mod lease;
pub mod request;
