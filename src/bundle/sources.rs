//! Reads policies' sources one at a time, and notices when they change. No source is ever cached.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, WatchEvent, WatchParams};
use kube::{Api, Client, ResourceExt};
use tracing::warn;

use super::gather::Fetched;
use crate::api::trust::TrustBundleSource;
use crate::k8s::mirror::WATCH_SECONDS;
use crate::k8s::request::{Failure, bounded};
use crate::metrics::Metrics;
use crate::policy::Installation;
use crate::policy::reference::Reference;

/// The newest first.
const TRUST_BUNDLE_VERSIONS: [&str; 3] = ["v1", "v1beta1", "v1alpha1"];
const RETRY: Duration = Duration::from_secs(2);

pub async fn fetch(client: &Client, installation: &Installation, source: &Reference) -> Fetched {
    let files = match source {
        Reference::ConfigMap { namespace, name } => {
            bounded(Api::<ConfigMap>::namespaced(client.clone(), namespace).get(name)).await.map(|found| {
                let text = found.data.into_iter().flatten().map(|(key, text)| (key, text.into_bytes()));
                text.chain(found.binary_data.into_iter().flatten().map(|(key, bytes)| (key, bytes.0))).collect()
            })
        }
        Reference::Secret { namespace, .. }
            if !installation.reads_all_secrets && *namespace != installation.namespace =>
        {
            return Fetched::Missing("is out of reach: rootgraft runs with --secret-access own-namespace".into());
        }
        Reference::Secret { namespace, name } => {
            bounded(Api::<Secret>::namespaced(client.clone(), namespace).get(name))
                .await
                .map(|found| found.data.into_iter().flatten().map(|(key, bytes)| (key, bytes.0)).collect())
        }
        Reference::TrustBundles(source) => return fetch_trust_bundles(client, source).await,
    };
    match files {
        Ok(files) => Fetched::Files(files),
        Err(Failure { code: Some(404), .. }) => Fetched::Missing("does not exist".into()),
        Err(failure) => Fetched::Unknown(failure.to_string()),
    }
}

async fn fetch_trust_bundles(client: &Client, source: &TrustBundleSource) -> Fetched {
    let field = source.name.as_ref().map(|name| format!("metadata.name={name}"));
    let field =
        field.unwrap_or_else(|| format!("spec.signerName={}", source.signer_name.as_deref().unwrap_or_default()));
    for api in SourceKind::TrustBundle.apis(client, None) {
        let bundles = match bounded(api.list(&ListParams::default().fields(&field))).await {
            Ok(bundles) => bundles.into_iter(),
            Err(Failure { code: Some(404), .. }) => continue,
            Err(failure) => return Fetched::Unknown(failure.to_string()),
        };
        let selected = bundles
            .filter(|bundle| source.label_selector.as_ref().is_none_or(|selector| selector.matches(bundle.labels())));
        let files: BTreeMap<_, _> = selected
            .map(|bundle| (bundle.name_any(), bundle.data["spec"]["trustBundle"].as_str().unwrap_or_default().into()))
            .collect();
        return if files.is_empty() { Fetched::Missing("does not exist".into()) } else { Fetched::Files(files) };
    }
    Fetched::Missing(
        "is out of reach: this cluster does not serve the ClusterTrustBundle API (certificates.k8s.io)".into(),
    )
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SourceKind {
    ConfigMap,
    Secret,
    TrustBundle,
}

impl SourceKind {
    /// Each place where the kind may be served.
    fn apis(self, client: &Client, namespace: Option<&str>) -> Vec<Api<DynamicObject>> {
        let resources = match self {
            Self::ConfigMap => vec![ApiResource::erase::<ConfigMap>(&())],
            Self::Secret => vec![ApiResource::erase::<Secret>(&())],
            Self::TrustBundle => TRUST_BUNDLE_VERSIONS
                .map(|version| {
                    ApiResource::from_gvk(&GroupVersionKind::gvk("certificates.k8s.io", version, "ClusterTrustBundle"))
                })
                .into(),
        };
        resources.iter().map(|resource| crate::k8s::dynamic_api(client, namespace, resource)).collect()
    }

    /// For ever calls `changed` with the namespace and name of each object that changes, or with `None` when any may
    /// have. It sees only metadata and lists nothing, so a cluster's size costs no memory.
    pub async fn follow(
        self,
        client: &Client,
        namespace: Option<&str>,
        metrics: &Metrics,
        changed: impl Fn(Option<(String, String)>),
    ) {
        loop {
            for api in self.apis(client, namespace) {
                match follow_one(&api, &changed).await {
                    Err(Failure { code: Some(404), .. }) => continue,
                    Err(failure) if failure.code != Some(410) => {
                        warn!(kind = ?self, %failure, "cannot watch sources");
                        metrics.reconcile_failed("sources");
                    }
                    _ => {}
                }
                break;
            }
            tokio::time::sleep(RETRY).await;
        }
    }
}

async fn follow_one(api: &Api<DynamicObject>, changed: &impl Fn(Option<(String, String)>)) -> Result<(), Failure> {
    let list = bounded(api.list_metadata(&ListParams::default().limit(1))).await?;
    let mut version = list.metadata.resource_version.unwrap_or_default();
    changed(None);
    loop {
        let (parameters, from) = (WatchParams::default().timeout(WATCH_SECONDS), version.clone());
        let events = bounded(api.watch_metadata(&parameters, &from)).await?;
        let silence = tokio::time::sleep(Duration::from_secs(u64::from(WATCH_SECONDS) + 5));
        let mut events = std::pin::pin!(events.take_until(silence));
        while let Some(event) = events.next().await {
            match event? {
                WatchEvent::Added(object) | WatchEvent::Modified(object) | WatchEvent::Deleted(object) => {
                    version = object.resource_version().unwrap_or(version);
                    changed(Some((object.namespace().unwrap_or_default(), object.name_any())));
                }
                WatchEvent::Bookmark(bookmark) => version = bookmark.metadata.resource_version,
                WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
            }
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
