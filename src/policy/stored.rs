//! Reads a policy object of any kind, without failing.

use kube::core::{DynamicObject, ObjectMeta};
use serde::de::DeserializeOwned;

use crate::text::shortened;

/// A policy object, taken apart.
pub struct Stored<Spec, Status> {
    pub metadata: ObjectMeta,
    pub spec: Spec,
    pub status: Status,
    pub problems: Vec<String>,
}

impl<Spec: DeserializeOwned + Default, Status: DeserializeOwned + Default> Stored<Spec, Status> {
    pub fn read(DynamicObject { metadata, mut data, .. }: DynamicObject, check: fn(&Spec) -> Vec<String>) -> Self {
        let mut take = |field| data.get_mut(field).map(serde_json::Value::take).unwrap_or_default();
        let status = serde_json::from_value(take("status")).unwrap_or_default();
        let (problems, spec) = match serde_json::from_value(take("spec")) {
            Ok(spec) => (check(&spec), spec),
            Err(cause) => (vec![shortened(format!("spec: does not fit the v1 schema: {cause}"), 500)], Spec::default()),
        };
        Self { metadata, spec, status, problems }
    }
}
