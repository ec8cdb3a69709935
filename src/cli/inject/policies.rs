//! Policies and their sources, from files instead of a cluster.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::documents::{self, Document};
use crate::api::conversion::{Version, convert};
use crate::api::selector::Labels;
use crate::bundle::gather::{Audience, Fetched, Gathering, warnings_about};
use crate::bundle::resolved::{Bundle, SourceFailure};
use crate::certs;
use crate::labels::NAME_LABEL;
use crate::policy::compiled::Policy;
use crate::policy::id::PolicyId;
use crate::policy::index::PolicyIndex;
use crate::policy::object::PolicyObject;
use crate::policy::reference::Reference;
use crate::policy::selection::Offer;

const OWN_NAMESPACE: &str = "rootgraft-system";
/// The kubelet fills in the API server's address, which cannot be known here.
const API_HOST: &str = "$(KUBERNETES_SERVICE_HOST)";

pub struct PolicyFiles {
    pub index: PolicyIndex,
    pub bundles: HashMap<PolicyId, Arc<Bundle>>,
    pub default_namespace: String,
    /// Everything in every file.
    objects: Vec<Value>,
}

impl PolicyFiles {
    pub fn load(
        ca_files: &[PathBuf],
        policy_files: &[Document],
        manifests: &[Document],
        namespace: &str,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let objects = policy_files.iter().chain(manifests).flat_map(|document| documents::objects(&document.object));
        let mut this = Self {
            index: PolicyIndex::default(),
            bundles: HashMap::new(),
            default_namespace: namespace.into(),
            objects: objects.collect(),
        };
        let mut written = Vec::new();
        for Document { object, place, .. } in policy_files {
            let is_policy = |object: &Value| object["kind"] == "TrustPolicy" || object["kind"] == "ClusterTrustPolicy";
            written.extend(
                documents::objects(object).into_iter().filter(is_policy).map(|object| (place.as_str(), object)),
            );
        }
        ensure!(
            !written.is_empty() || (policy_files.is_empty() && !ca_files.is_empty()),
            "--policy: no ClusterTrustPolicy or TrustPolicy was found"
        );
        if !ca_files.is_empty() {
            let spec = json!({"sources": [{"inline": read_ca_files(ca_files, warnings)?}]});
            written.push(("--ca", json!({"apiVersion": crate::api::V1, "kind": "ClusterTrustPolicy", "metadata": {"name": "--ca"}, "spec": spec})));
        }

        let mut policies = Vec::new();
        for (place, object) in written {
            let policy = Arc::new(this.compile(object).with_context(|| place.to_owned())?);
            let gathering = Gathering::new(policy.clone(), OWN_NAMESPACE, Audience::Status, Timestamp::now());
            let gathered = gathering.complete(|source| this.fetch(source));
            // Those of --ca were given with their files' names.
            warnings.extend(
                gathered.warnings.iter().filter(|_| place != "--ca").map(|warning| format!("{place}: {warning}")),
            );
            let causes =
                |failures: Vec<SourceFailure>| failures.into_iter().map(|failure| failure.message).collect::<Vec<_>>();
            let bundle = gathered.bundle.map_err(|failures| anyhow!("{place}: {}", causes(failures).join("; ")))?;
            ensure!(
                this.bundles.insert(policy.id.clone(), bundle.into()).is_none(),
                "{place}: {} is given twice",
                policy.id
            );
            policies.push(policy);
        }
        Ok(Self { index: PolicyIndex::new(policies), ..this })
    }

    fn compile(&self, object: Value) -> Result<Policy> {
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

    pub fn offer<'a>(&'a self, policy: &'a Policy) -> Offer<'a> {
        let bundle = self.bundles.get(&policy.id);
        let offer = Offer::new(policy, bundle.map(|bundle| bundle.digest.as_str()), false);
        Offer { bytes: bundle.map_or(0, |bundle| bundle.bytes()), ..offer }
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

    fn fetch(&self, source: &Reference) -> Fetched {
        let missing = || Fetched::Missing("is in none of the files".into());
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
                return if files.is_empty() { missing() } else { Fetched::Files(files) };
            }
        };
        let is_there = |metadata: &Value| {
            metadata["name"] == *name && metadata["namespace"].as_str().is_none_or(|given| given == namespace)
        };
        let Some(object) = self.all(kind).find(|object| is_there(&object["metadata"])) else { return missing() };
        let entries = |field: &str| {
            object[field].as_object().into_iter().flatten().map(|(key, value)| (key.clone(), text(value)))
        };
        let mut files = BTreeMap::new();
        for (key, value) in entries(encoded) {
            // The decoder's own message quotes a byte of the value, which may be a private key.
            let Ok(content) = STANDARD.decode(value.replace(['\r', '\n'], "")) else {
                return Fetched::Unknown(format!(
                    "key {key} of {encoded} is not base64; plain text belongs in {plain}"
                ));
            };
            files.insert(key, content);
        }
        files.extend(entries(plain).map(|(key, value)| (key, value.into())));
        Fetched::Files(files)
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn labels(object: &Value) -> Labels {
    Labels::deserialize(&object["metadata"]["labels"]).unwrap_or_default()
}

fn read_ca_files(paths: &[PathBuf], warnings: &mut Vec<String>) -> Result<String> {
    let mut bundle = certs::CertificateSet::default();
    for path in paths {
        let (name, bytes) = documents::read_file(path)?;
        let reading = certs::read(&bytes).map_err(|error| anyhow!("{name} {error}"))?;
        warnings.extend(warnings_about(&name, &reading, Timestamp::now(), false));
        bundle.merge(reading.bundle);
    }
    ensure!(!bundle.is_empty(), "--ca: every certificate is marked as distrusted");
    Ok(bundle.to_pem())
}
