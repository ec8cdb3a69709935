//! What admission needs to know of the cluster. The caches implement it, so neither side imports the other.

use std::sync::Arc;

use super::snapshot::Snapshot;
use crate::api::selector::Labels;
use crate::bundle::gather::Fetched;
use crate::policy::Installation;
use crate::policy::permissions::Permission;
use crate::policy::reference::Reference;
use crate::review::admission::User;

#[derive(Debug, PartialEq)]
pub struct Namespace {
    pub labels: Labels,
    pub terminating: bool,
    pub uid: String,
    pub resource_version: String,
}

pub trait Cluster: Send + Sync + 'static {
    fn installation(&self) -> &Installation;

    /// The policies, or `None` if they have not been listed within a few seconds.
    fn snapshot(&self) -> impl Future<Output = Option<Arc<Snapshot>>> + Send;

    /// From the cache, or by one live look-up.
    fn namespace(&self, name: &str) -> impl Future<Output = Result<Arc<Namespace>, String>> + Send;

    /// Every cached namespace.
    fn namespaces(&self) -> Vec<(String, Arc<Namespace>)>;

    /// Why a ConfigMap that is not there yet will not come either, if that is so.
    fn obstacle(&self, namespace: &str, config_map: &str) -> impl Future<Output = Option<String>> + Send;

    fn fetch(&self, source: &Reference) -> impl Future<Output = Fetched> + Send;

    fn permits(&self, user: &User, permission: &Permission) -> impl Future<Output = Result<bool, String>> + Send;

    /// Whether this is the user that the server runs as.
    fn is_us(&self, user: &User) -> bool;
}
