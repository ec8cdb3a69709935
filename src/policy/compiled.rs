//! Trust policies. Both kinds become one `Policy`: a TrustPolicy is a cluster policy confined to its namespace.

use std::sync::Arc;

use kube::core::DynamicObject;

use super::id::PolicyId;
use super::proxy::ProxySettings;
use super::reference::Reference;
use super::settings::Settings;
use super::stored::Stored;
use super::{check, names};
use crate::api::selector::Selector;
use crate::api::status::TrustStatus;
use crate::api::trust::Origin;
use crate::api::trust::{ClusterTrustPolicySpec, OnChange};

#[derive(Debug, PartialEq)]
pub struct Policy {
    pub id: PolicyId,
    pub uid: String,
    pub generation: i64,
    pub spec: ClusterTrustPolicySpec,
    pub status: TrustStatus,
    /// The name of its published ConfigMaps.
    pub config_map: String,
    /// Admission refuses a policy that has any. One that was stored all the same is not applied.
    pub problems: Vec<String>,
    pub proxy: Option<ProxySettings>,
    /// What a pod gets when no other policy has a say. `None` if this one leaves every setting alone.
    pub settings: Option<Arc<Settings>>,
}

impl Policy {
    /// From a v1 object of either kind; one with a namespace is a TrustPolicy. It cannot fail, because a stored
    /// object that does not fit the schema must not stop a watch.
    pub fn new(object: DynamicObject, api_hosts: &[String]) -> Self {
        let Stored { metadata, mut spec, status, problems } =
            Stored::<ClusterTrustPolicySpec, _>::read(object, check::problems);
        let id = PolicyId { namespace: metadata.namespace, name: metadata.name.unwrap_or_default() };
        if let Some(namespace) = &id.namespace {
            spec.source_namespace = Some(namespace.clone());
            spec.target_namespaces = vec![namespace.clone()];
            spec.namespace_selector = Selector::default();
        }
        let trust = &spec.trust;
        let has_settings = trust.drop_image_certificates.is_some()
            || trust.public_roots.is_some()
            || trust.variables.is_some()
            || trust.proxy.is_some();
        let mut policy = Self {
            uid: metadata.uid.unwrap_or_default(),
            generation: metadata.generation.unwrap_or_default(),
            config_map: names::bundle(&id),
            problems,
            proxy: trust.proxy.as_ref().map(|proxy| ProxySettings::new(proxy, api_hosts)),
            settings: None,
            status,
            id,
            spec,
        };
        policy.settings = has_settings.then(|| Arc::new(Settings::merge(&[&policy], &mut Vec::new())));
        policy
    }

    pub fn origins(&self) -> impl Iterator<Item = (usize, Origin<'_>)> {
        self.spec.trust.sources.iter().enumerate().filter_map(|(index, source)| Some((index, source.origin()?)))
    }

    /// What to fetch for a source. `None` for an inline one.
    pub fn reference(&self, origin: Origin, own_namespace: &str) -> Option<Reference> {
        let namespace = self.spec.source_namespace.as_deref().unwrap_or(own_namespace).into();
        match origin {
            Origin::ConfigMap(source) => Some(Reference::ConfigMap { namespace, name: source.name.clone() }),
            Origin::Secret(source) => Some(Reference::Secret { namespace, name: source.name.clone() }),
            Origin::TrustBundle(source) => Some(Reference::TrustBundles(source.clone())),
            Origin::Inline(_) => None,
        }
    }

    pub fn rolls_out(&self) -> bool {
        self.spec.trust.on_change == Some(OnChange::Rollout)
    }

    /// Whether it shuts out the roots of TrustPolicies.
    pub fn pins(&self) -> bool {
        self.id.is_cluster() && self.spec.trust.drop_image_certificates == Some(true)
    }
}

#[cfg(test)]
pub mod samples {
    use serde_json::{Value, from_value, json};

    use super::*;

    /// A ClusterTrustPolicy for `name`, and a TrustPolicy for `namespace/name`.
    pub fn policy(name: &str, spec: Value) -> Policy {
        let hosts = ["10.96.0.1".into()];
        let (namespace, name) = name.split_once('/').map_or((None, name), |(namespace, name)| (Some(namespace), name));
        let mut object = json!({"metadata": {"name": name, "namespace": namespace, "generation": 1}});
        object["spec"] = spec;
        Policy::new(from_value(object).unwrap(), &hosts)
    }
}
