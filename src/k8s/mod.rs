//! What every controller needs to talk to the API server: the client, caches, the Lease, status and Events.

pub mod caches;
pub mod client;
pub mod lease;
pub mod lookups;
pub mod mirror;
pub mod report;
pub mod request;
pub mod snapshot;

use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind};

/// The name under which the controllers write.
pub const FIELD_MANAGER: &str = "rootgraft";

/// Across the cluster if there is no namespace.
pub fn dynamic_api(client: &kube::Client, namespace: Option<&str>, resource: &ApiResource) -> Api<DynamicObject> {
    match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, resource),
        None => Api::all_with(client.clone(), resource),
    }
}

/// For one of our own kinds.
pub fn policy_api(client: &kube::Client, kind: &str, namespace: Option<&str>) -> Api<DynamicObject> {
    dynamic_api(client, namespace, &ApiResource::from_gvk(&GroupVersionKind::gvk(crate::api::GROUP, "v1", kind)))
}
