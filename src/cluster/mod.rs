//! Everything that talks to the API server: caches, the Lease and one controller a file.

pub mod ca_bundle;
pub mod caches;
pub mod certificate;
pub mod client;
mod config_maps;
pub mod lease;
pub mod namespace_labels;
mod report;
pub mod request;
mod sources;
mod store;
pub mod trust;

use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind};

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
