//! What every replica keeps of the cluster, and the few live calls that admission makes.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use k8s_openapi::api::core::v1 as core;
use kube::api::PostParams;
use kube::core::ObjectMeta;
use kube::runtime::watcher::Config;
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::timeout;
use tracing::warn;

use super::mirror::Mirror;
use super::policy_api;
use super::request::{Failure, bounded};
use crate::bundle::sources;
use crate::publish::config_maps;

use super::lookups::{Cluster, Namespace};
use super::snapshot::Snapshot;
use crate::bundle::gather::Fetched;
use crate::bundle::resolved::Contents;
use crate::labels::LabelPolicy;
use crate::metrics::Metrics;
use crate::policy::compiled::Policy;
use crate::policy::permissions::Permission;
use crate::policy::reference::Reference;
use crate::policy::{Installation, names};
use crate::review::admission::User;

/// For each wait inside a review. Together they stay below the API server's timeout.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Caches {
    pub client: Client,
    pub metrics: Arc<Metrics>,
    pub installation: Installation,
    pub namespaces: Mirror<Arc<Namespace>>,
    pub published: Mirror<Contents>,
    /// `None` until everything has been listed.
    pub snapshot: watch::Sender<Option<Arc<Snapshot>>>,
    contents: Mutex<HashSet<Contents>>,
    username: OnceLock<String>,
}

impl Caches {
    pub fn new(client: Client, installation: Installation, metrics: Arc<Metrics>) -> Self {
        Self {
            client,
            metrics,
            installation,
            namespaces: Mirror::default(),
            published: Mirror::default(),
            snapshot: watch::Sender::new(None),
            contents: Mutex::default(),
            username: OnceLock::new(),
        }
    }

    /// Runs for ever.
    pub async fn watch(&self) {
        let whoami = || async {
            Api::all(self.client.clone()).create(&PostParams::default(), &SelfSubjectReview::default()).await
        };
        let identity: Option<SelfSubjectReview> = insist("our own user name", whoami).await;
        if let Some(username) = identity.and_then(|review| review.status?.user_info?.username) {
            let _ = self.username.set(username);
        }
        let api_hosts = api_hosts(&self.client).await;

        let (client, metrics) = (|| self.client.clone(), &self.metrics);
        let [cluster_wide, namespaced] = [Mirror::default(), Mirror::default()];
        let labels = Mirror::default();
        let ours = Config::default().labels(config_maps::SELECTOR);
        let policies = |kind| policy_api(&self.client, kind, None);
        let compile = |policy| Some(Arc::new(Policy::new(policy, &api_hosts)));
        let compile_labels = |policy| Some(Arc::new(LabelPolicy::new(policy)));
        let snapshots = async {
            let mut changes = [cluster_wide.subscribe(), namespaced.subscribe(), labels.subscribe()];
            tokio::join!(
                cluster_wide.listed(),
                namespaced.listed(),
                labels.listed(),
                self.namespaces.listed(),
                self.published.listed()
            );
            loop {
                let trust = [cluster_wide.values(), namespaced.values()].concat();
                self.snapshot.send_replace(Some(Arc::new(Snapshot::new(trust, labels.values(), api_hosts.clone()))));
                // Lets the watches take in a burst of changes, which then costs one rebuild.
                tokio::time::sleep(Duration::from_millis(5)).await;
                let _ = futures::future::select_all(changes.iter_mut().map(|change| Box::pin(change.changed()))).await;
            }
        };
        tokio::select! {
            () = self.namespaces.mirror(Api::all(client()), Config::default(), metrics, |namespace| Some(reduced(namespace))) => {}
            () = self.published.mirror(Api::all(client()), ours, metrics, |config_map| self.contents_of(config_map)) => {}
            () = cluster_wide.mirror(policies("ClusterTrustPolicy"), Config::default(), metrics, compile) => {}
            () = namespaced.mirror(policies("TrustPolicy"), Config::default(), metrics, compile) => {}
            () = labels.mirror(policies("NamespaceLabelPolicy"), Config::default(), metrics, compile_labels) => {}
            () = snapshots => {}
        }
    }

    pub async fn listed(&self) -> Arc<Snapshot> {
        let mut snapshots = self.snapshot.subscribe();
        let listed = snapshots.wait_for(Option::is_some).await;
        listed.ok().and_then(|snapshot| snapshot.clone()).unwrap_or_default()
    }

    fn contents_of(&self, config_map: core::ConfigMap) -> Option<Contents> {
        names::is_published(&config_map.name_any()).then(|| {
            let mut data = config_map.data.unwrap_or_default();
            // We write none, so any makes the ConfigMap differ from what it should be.
            data.extend(
                config_map.binary_data.into_iter().flat_map(BTreeMap::into_keys).map(|key| (key, String::new())),
            );
            self.shared(Arc::new(data))
        })
    }

    /// The one copy of these contents. It saves memory, and makes equal contents quick to compare.
    pub fn shared(&self, data: Contents) -> Contents {
        let mut contents = self.contents.lock();
        if let Some(known) = contents.get(&data) {
            return known.clone();
        }
        if contents.len() == contents.capacity() {
            contents.retain(|known| Arc::strong_count(known) > 1);
        }
        contents.insert(data.clone());
        data
    }
}

impl Cluster for Caches {
    fn installation(&self) -> &Installation {
        &self.installation
    }

    async fn snapshot(&self) -> Option<Arc<Snapshot>> {
        let current = self.snapshot.borrow().clone();
        if current.is_some() { current } else { timeout(PATIENCE, self.listed()).await.ok() }
    }

    async fn namespace(&self, name: &str) -> Result<Arc<Namespace>, String> {
        if let Some(cached) = self.namespaces.get("", name) {
            return Ok(cached);
        }
        let api = Api::all(self.client.clone());
        let found = timeout(PATIENCE * 2, Box::pin(bounded(api.get(name))))
            .await
            .map_err(|_| "the API server is slow to answer")?;
        found.map(reduced).map_err(|failure| failure.to_string())
    }

    fn namespaces(&self) -> Vec<(String, Arc<Namespace>)> {
        let namespaces = self.namespaces.read();
        namespaces.values().flatten().map(|(name, namespace)| (name.clone(), namespace.clone())).collect()
    }

    async fn obstacle(&self, namespace: &str, config_map: &str) -> Option<String> {
        if self.published.get(namespace, config_map).is_some() {
            return None;
        }
        // When in doubt, inject: the controller keeps trying, and the kubelet waits for it.
        timeout(PATIENCE, Box::pin(config_maps::refusal(&self.client, namespace, config_map))).await.ok()?
    }

    async fn fetch(&self, source: &Reference) -> Fetched {
        sources::fetch(&self.client, &self.installation, source).await
    }

    async fn permits(&self, user: &User, permission: &Permission) -> Result<bool, String> {
        let spec = SubjectAccessReviewSpec {
            user: Some(user.username.clone()),
            uid: user.uid.clone(),
            groups: Some(user.groups.clone()),
            extra: Some(user.extra.clone()),
            resource_attributes: Some(ResourceAttributes {
                verb: Some(permission.verb.into()),
                group: Some(permission.group.into()),
                resource: Some(permission.resource.into()),
                namespace: permission.namespace.clone(),
                name: permission.name.clone(),
                ..ResourceAttributes::default()
            }),
            non_resource_attributes: None,
        };
        let (api, review) =
            (Api::all(self.client.clone()), SubjectAccessReview { spec, ..SubjectAccessReview::default() });
        let review =
            bounded(api.create(&PostParams::default(), &review)).await.map_err(|failure| failure.to_string())?;
        Ok(review.status.is_some_and(|status| status.allowed))
    }

    fn is_us(&self, user: &User) -> bool {
        self.username.get() == Some(&user.username)
    }
}

fn reduced(namespace: core::Namespace) -> Arc<Namespace> {
    let ObjectMeta { labels, deletion_timestamp, uid, resource_version, .. } = namespace.metadata;
    Arc::new(Namespace {
        labels: labels.unwrap_or_default(),
        terminating: deletion_timestamp.is_some(),
        uid: uid.unwrap_or_default(),
        resource_version: resource_version.unwrap_or_default(),
    })
}

/// The addresses by which pods reach the API server: its Service's, and ours if the platform gives pods another.
async fn api_hosts(client: &Client) -> Vec<String> {
    let services = Api::<core::Service>::namespaced(client.clone(), "default");
    let service = insist("the address of the Service default/kubernetes", || services.get("kubernetes")).await;
    let mut hosts = service.and_then(|service| service.spec?.cluster_ips).unwrap_or_default();
    hosts.extend(std::env::var("KUBERNETES_SERVICE_HOST").ok().filter(|host| !hosts.contains(host)));
    hosts
}

/// Tries until the API server gives a final answer, so that all replicas come to the same one.
async fn insist<T, F: Future<Output = kube::Result<T>>>(what: &str, call: impl Fn() -> F) -> Option<T> {
    loop {
        match bounded(call()).await {
            Ok(value) => return Some(value),
            Err(failure @ Failure { code: Some(403 | 404), .. }) => {
                warn!(%failure, "going on without {what}");
                return None;
            }
            Err(failure) => warn!(%failure, "waiting for {what}"),
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
