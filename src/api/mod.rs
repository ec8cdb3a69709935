//! The resources of `rootgraft.dev`. Doc comments on their fields become the CRDs' descriptions.
//!
//! No schema sets a default, so an object reads back as it was written.

pub mod conversion;
pub mod crds;
pub mod namespace_label_policy;
pub mod selector;
pub mod status;
pub mod targets;
pub mod trust;
pub mod v1alpha1;

pub const GROUP: &str = "rootgraft.dev";
pub const V1: &str = "rootgraft.dev/v1";
pub const V1ALPHA1: &str = "rootgraft.dev/v1alpha1";
