//! A cache is always a moment behind, and longer when its watch is broken. Where trust is required, a pod must not
//! slip in during that time, so the caches' policies are checked against the API server's.

use std::sync::Arc;
use std::time::Duration;

use kube::api::ListParams;
use kube::core::Request;
use serde::Deserialize;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout, timeout_at};

use crate::k8s::caches::Caches;
use crate::k8s::pages::read_page;
use crate::k8s::per_namespace::PerNamespace;
use crate::k8s::{Remote, policy_api};
use crate::policy::object::PolicyObject;

/// If the API server does not answer in this time, or with more than this, the caches are all there is to go by.
pub const TIME_TO_ASK: Duration = Duration::from_secs(1);
const MAX_LIST_BYTES: usize = 4 << 20;

/// Only the metadata is filled in.
#[derive(Default, Deserialize)]
struct Listed {
    items: Vec<PolicyObject>,
}

/// The last list, and when it was asked for.
type SharedList = Mutex<Option<(Instant, Arc<Listed>)>>;

#[derive(Default)]
pub struct Freshness {
    /// Reviews that arrive together share one list, so a namespace has one at most in memory. By namespace, with the
    /// cluster policies under the empty name.
    lists: PerNamespace<SharedList>,
}

impl Freshness {
    /// Waits until the caches have every policy that could apply in the namespace. The error says that they do not.
    pub async fn catch_up(
        &self,
        caches: &Caches,
        remote: &Remote,
        namespace: &str,
        deadline: Instant,
    ) -> Result<(), String> {
        let (cluster_wide, own) = tokio::join!(
            timeout(TIME_TO_ASK, self.shared_list(remote, "ClusterTrustPolicy", None)),
            timeout(TIME_TO_ASK, self.shared_list(remote, "TrustPolicy", Some(namespace))),
        );
        let (cluster_wide, own) = (cluster_wide.unwrap_or_default(), own.unwrap_or_default());
        let mut unseen: Vec<_> = cluster_wide.items.iter().chain(&own.items).map(|object| &object.metadata).collect();
        loop {
            let changed = caches.policy_seen.notified();
            unseen.retain(|listed| {
                let known = caches.policies.get(listed.namespace.as_deref().unwrap_or_default(), &listed.name);
                known.is_none_or(|known| known.uid != listed.uid || known.generation < listed.generation)
            });
            let Some(first) = unseen.first() else { return Ok(()) };
            if timeout_at(deadline, changed).await.is_err() {
                return Err(format!(
                    "the latest change to the policy {} has not reached rootgraft; try again",
                    first.name
                ));
            }
        }
    }

    async fn shared_list(&self, remote: &Remote, kind: &str, namespace: Option<&str>) -> Arc<Listed> {
        let (arrived, place) = (Instant::now(), self.lists.get_or_make(namespace.unwrap_or_default(), Mutex::default));
        let mut last = place.lock().await;
        if let Some((_, listed)) = last.as_ref().filter(|(asked, _)| *asked >= arrived) {
            return listed.clone();
        }
        let asked = Instant::now();
        last.insert((asked, list(remote, kind, namespace).await.into())).1.clone()
    }
}

async fn list(remote: &Remote, kind: &str, namespace: Option<&str>) -> Listed {
    let request = Request::new(policy_api(&remote.client, kind, namespace).resource_url());
    let page = read_page(&remote.client, request.list_metadata(&ListParams::default()), MAX_LIST_BYTES).await;
    page.ok().flatten().and_then(|page| serde_json::from_slice(&page).ok()).unwrap_or_default()
}
