//! What policies mean. Everything here is pure: admission and the controllers ask the same functions.

pub mod cluster;
pub mod labels;
pub mod snapshot;
mod syntax;
pub mod trust;

use kube::core::{DynamicObject, ObjectMeta};
use serde::de::DeserializeOwned;

/// A policy object, taken apart.
struct Stored<Spec, Status> {
    metadata: ObjectMeta,
    spec: Spec,
    status: Status,
    problems: Vec<String>,
}

impl<Spec: DeserializeOwned + Default, Status: DeserializeOwned + Default> Stored<Spec, Status> {
    fn read(DynamicObject { metadata, mut data, .. }: DynamicObject, check: fn(&Spec) -> Vec<String>) -> Self {
        let mut take = |field| data.get_mut(field).map(serde_json::Value::take).unwrap_or_default();
        let status = serde_json::from_value(take("status")).unwrap_or_default();
        let (problems, spec) = match serde_json::from_value(take("spec")) {
            Ok(spec) => (check(&spec), spec),
            Err(cause) => (vec![shortened(format!("spec: does not fit the v1 schema: {cause}"), 500)], Spec::default()),
        };
        Self { metadata, spec, status, problems }
    }
}

/// What the installer decided.
#[derive(Clone, Debug, Default)]
pub struct Installation {
    /// Ours.
    pub namespace: String,
    pub excluded_namespaces: Vec<String>,
    /// Containers that are never injected, by name.
    pub skip_containers: Vec<String>,
    /// Whether Secrets outside our namespace may be read.
    pub reads_all_secrets: bool,
    pub rollouts: bool,
}

impl Installation {
    pub fn excludes(&self, namespace: &str) -> bool {
        namespace == self.namespace || self.excluded_namespaces.iter().any(|excluded| excluded == namespace)
    }
}

/// How many names a status lists beside a count.
pub const NAMES_IN_STATUS: usize = 10;

/// Cuts text to at most `limit` bytes, and shows that it was cut.
pub fn shortened(mut text: String, limit: usize) -> String {
    if text.len() > limit {
        text.truncate(text.floor_char_boundary(limit.saturating_sub(3)));
        text.push_str("...");
    }
    text
}
