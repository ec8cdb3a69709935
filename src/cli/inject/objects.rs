//! The objects in manifest files, in place of a cluster's.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::Value;

use crate::api::conversion::{Version, convert};
use crate::api::selector::Labels;
use crate::bundle::gather::Fetched;
use crate::labels::NAME_LABEL;
use crate::policy::compiled::Policy;
use crate::policy::object::PolicyObject;
use crate::policy::reference::Reference;

/// The kubelet fills in the API server's address, which cannot be known here.
const API_HOST: &str = "$(KUBERNETES_SERVICE_HOST)";

pub struct Objects {
    pub default_namespace: String,
    pub objects: Vec<Value>,
}

pub fn is_trust_policy(object: &Value) -> bool {
    object["kind"] == "TrustPolicy" || object["kind"] == "ClusterTrustPolicy"
}

impl Objects {
    pub fn compile(&self, object: Value) -> Result<Policy> {
        let is_known = object["apiVersion"].as_str().and_then(Version::parse).is_some();
        let namespace = (object["kind"] == "TrustPolicy").then(|| self.namespace_of(&object).to_owned());
        let Value::Object(mut object) = object else { bail!("a policy must be an object") };
        ensure!(is_known, "apiVersion must be rootgraft.dev/v1 or rootgraft.dev/v1alpha1");
        convert(&mut object, Version::V1);
        let mut object: PolicyObject = serde_json::from_value(object.into())?;
        object.metadata.namespace = namespace;
        let policy = Policy::new(&object, &[API_HOST.into()]);
        let refusals: Vec<_> = policy.excess.iter().chain(&policy.problems).map(String::as_str).collect();
        ensure!(refusals.is_empty(), "{}: {}", policy.id, refusals.join("; "));
        Ok(policy)
    }

    pub fn namespace_of<'a>(&'a self, object: &'a Value) -> &'a str {
        object["metadata"]["namespace"].as_str().filter(|name| !name.is_empty()).unwrap_or(&self.default_namespace)
    }

    /// `Err` holds the one label that is certain when no file has the Namespace.
    pub fn labels_of(&self, namespace: &str) -> Result<Labels, Labels> {
        let found = self.all("Namespace").find(|object| object["metadata"]["name"] == namespace);
        let mut labels = found.map(labels).unwrap_or_default();
        labels.insert(NAME_LABEL.into(), namespace.into());
        if found.is_some() { Ok(labels) } else { Err(labels) }
    }

    fn all(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.objects.iter().filter(move |object| object["kind"] == kind)
    }

    /// `None` if it is in none of the files.
    pub fn fetch(&self, source: &Reference) -> Option<Fetched> {
        let (kind, namespace, name, encoded, plain) = match source {
            Reference::ConfigMap { namespace, name } => ("ConfigMap", namespace, name, "binaryData", "data"),
            Reference::Secret { namespace, name } => ("Secret", namespace, name, "data", "stringData"),
            Reference::TrustBundles(source) => {
                let selected = self.all("ClusterTrustBundle").filter(|bundle| {
                    let is_named = source.name.as_ref().is_some_and(|name| bundle["metadata"]["name"] == *name);
                    let is_signed =
                        source.signer_name.as_ref().is_some_and(|signer| bundle["spec"]["signerName"] == *signer);
                    is_named
                        || (is_signed
                            && source.label_selector.as_ref().is_none_or(|selector| selector.matches(&labels(bundle))))
                });
                let files: BTreeMap<_, _> = selected
                    .map(|bundle| {
                        (text(&bundle["metadata"]["name"]).into(), text(&bundle["spec"]["trustBundle"]).into())
                    })
                    .collect();
                return (!files.is_empty()).then_some(Fetched::Files(files));
            }
        };
        let is_there = |metadata: &Value| {
            metadata["name"] == *name && metadata["namespace"].as_str().is_none_or(|given| given == namespace)
        };
        let object = self.all(kind).find(|object| is_there(&object["metadata"]))?;
        let entries = |field: &str| {
            object[field].as_object().into_iter().flatten().map(|(key, value)| (key.clone(), text(value)))
        };
        let mut files = BTreeMap::new();
        for (key, value) in entries(encoded) {
            // The decoder's own message quotes a byte of the value, which may be a private key.
            let Ok(content) = STANDARD.decode(value.replace(['\r', '\n'], "")) else {
                return Some(Fetched::Unknown(format!(
                    "key {key} of {encoded} is not base64; plain text belongs in {plain}"
                )));
            };
            files.insert(key, content);
        }
        files.extend(entries(plain).map(|(key, value)| (key, value.into())));
        Some(Fetched::Files(files))
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn labels(object: &Value) -> Labels {
    Labels::deserialize(&object["metadata"]["labels"]).unwrap_or_default()
}
