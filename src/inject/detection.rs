//! `--pod-features`. With `auto`, every replica follows the nodes and asks the API server what it supports.
//!
//! A wrong "yes" would break every new pod, so in doubt the answer is no.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use kube::api::PostParams;
use kube::core::Request;
use parking_lot::RwLock;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};
use tracing::info;

use super::features::{ENV_FILES, PodFeatures};
use crate::k8s::Remote;
use crate::k8s::mirror::Mirror;
use crate::k8s::request::{Failure, bounded};
use crate::k8s::table::Table;
use crate::k8s::watch::{Feed, Seen, Sighting};
use crate::text::shortened;

/// Kubelets have the gate `EnvFiles` on by default from this version. No field of a Node shows the gate itself.
const ENV_FILES_SINCE: (u32, u32) = (1, 35);
/// An API server can be restarted with other gates.
const ASK_EVERY: Duration = Duration::from_secs(30);

/// What the installer asked for.
#[derive(Clone, Copy)]
pub enum FeatureFlag {
    Auto,
    Given(PodFeatures),
}

impl FromStr for FeatureFlag {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim() == "auto" {
            Ok(Self::Auto)
        } else {
            text.parse().map(Self::Given).map_err(|cause| cause + ", or `auto`")
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
struct Choice {
    features: PodFeatures,
    reason: String,
}

impl Choice {
    fn without(reason: impl Into<String>) -> Self {
        Self { features: PodFeatures::default(), reason: reason.into() }
    }
}

pub struct Detector {
    flag: FeatureFlag,
    choice: RwLock<Choice>,
    /// The kubelet's version on each node that is not known to run Windows.
    nodes: Table<String, Arc<str>>,
    nodes_changed: Notify,
}

impl Detector {
    pub fn new(flag: FeatureFlag) -> Self {
        let choice = match flag {
            FeatureFlag::Auto => Choice::without("the nodes have not been listed"),
            FeatureFlag::Given(features) => Choice { features, reason: "--pod-features says so".into() },
        };
        Self { flag, choice: choice.into(), nodes: Table::default(), nodes_changed: Notify::new() }
    }

    pub fn features(&self) -> PodFeatures {
        self.choice.read().features
    }

    /// What is chosen, and why.
    pub fn describe(&self) -> String {
        let choice = self.choice.read();
        format!("{ENV_FILES} is {}, because {}", if choice.features.env_files { "on" } else { "off" }, choice.reason)
    }

    /// Never returns.
    pub async fn run(&self, remote: &Remote) {
        if let FeatureFlag::Auto = self.flag {
            tokio::join!(self.follow_nodes(remote), self.ask_api_server(remote));
        }
        std::future::pending::<()>().await;
    }

    async fn follow_nodes(&self, remote: &Remote) {
        let mut mirror = Mirror::new(true);
        let see = |sighting: Sighting| {
            let before = self.nodes.version("");
            mirror.note(&sighting);
            mirror.apply(&self.nodes, &sighting, linux_kubelet);
            let is_complete = matches!(sighting, Sighting::ListEnds);
            if is_complete {
                self.nodes.mark_listed();
            }
            if is_complete || (self.nodes.is_listed() && self.nodes.version("") != before) {
                // Here and not in the other task, so that no pod is admitted for a node that cannot run it meanwhile.
                if let Some(objection) = self.objection() {
                    self.choose(Choice::without(objection));
                }
                self.nodes_changed.notify_one();
            }
        };
        let feed =
            Feed { paths: vec!["/api/v1/nodes".into()], controller: "nodes", errors: Some("nodes"), ..Feed::default() };
        feed.follow(&remote.client, &remote.metrics, see).await;
    }

    async fn ask_api_server(&self, remote: &Remote) {
        let mut answer: Option<(Instant, Choice)> = None;
        loop {
            let _ = timeout(ASK_EVERY, self.nodes_changed.notified()).await;
            let nodes_allow = || self.nodes.is_listed() && self.objection().is_none();
            if nodes_allow() && answer.as_ref().is_none_or(|(asked, _)| asked.elapsed() >= ASK_EVERY) {
                let outcome = dry_run(&remote.client, &remote.installation.namespace).await;
                answer = Some((Instant::now(), judge(outcome, answer.map(|(_, earlier)| earlier))));
            }
            if let Some((_, choice)) = answer.as_ref().filter(|_| nodes_allow()) {
                self.choose(choice.clone());
            }
        }
    }

    fn objection(&self) -> Option<String> {
        let nodes = self.nodes.rows("");
        objection(nodes.iter().map(|(name, version)| (&**name, &**version)))
    }

    fn choose(&self, choice: Choice) {
        let before = std::mem::replace(&mut *self.choice.write(), choice);
        if before.features != self.features() {
            info!("{}", self.describe());
        }
    }
}

/// Why the nodes, given by name and version, do not allow the feature.
fn objection<'a>(nodes: impl Iterator<Item = (&'a str, &'a str)>) -> Option<String> {
    let mut nodes = nodes.peekable();
    if nodes.peek().is_none() {
        return Some("there is no Linux node to judge by".into());
    }
    let (name, version) = nodes.filter(|(_, version)| minor_version(version) < Some(ENV_FILES_SINCE)).min()?;
    let (major, minor) = ENV_FILES_SINCE;
    Some(format!("node {name} has kubelet {version:?}, and it takes {major}.{minor}"))
}

fn minor_version(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.strip_prefix('v')?.split('.').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

fn linux_kubelet(seen: &Seen) -> Option<Arc<str>> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Node {
        status: NodeStatus,
    }
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct NodeStatus {
        node_info: NodeInfo,
    }
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct NodeInfo {
        kubelet_version: String,
        operating_system: String,
    }
    let info = seen.parse::<Node>().unwrap_or_default().status.node_info;
    (info.operating_system != "windows").then(|| shortened(info.kubelet_version, 100).into())
}

/// A PodTemplate goes through the same gates as a pod, and the right to make one starts nothing.
async fn dry_run(client: &Client, namespace: &str) -> Result<Value, Failure> {
    let variable = json!({"name": "A", "valueFrom": {"fileKeyRef": {"volumeName": "v", "path": "env", "key": "A"}}});
    let spec = json!({"containers": [{"name": "c", "image": "i", "env": [variable]}], "volumes": [{"name": "v", "emptyDir": {}}]});
    let template = json!({"metadata": {"generateName": "rootgraft-dry-run-"}, "template": {"spec": spec}});
    let call = Request::new(format!("/api/v1/namespaces/{namespace}/podtemplates"))
        .create(&PostParams { dry_run: true, field_manager: None }, template.to_string().into_bytes());
    bounded(client.request(call.map_err(kube::Error::BuildRequest)?)).await
}

fn judge(outcome: Result<Value, Failure>, earlier: Option<Choice>) -> Choice {
    match outcome {
        Ok(kept) if kept.pointer("/template/spec/containers/0/env/0/valueFrom/fileKeyRef").is_some() => Choice {
            features: PodFeatures { env_files: true },
            reason: "the API server and every Linux node support it".into(),
        },
        // It drops the field, which leaves the variable without a source.
        Ok(_) | Err(Failure { code: Some(422), .. }) => {
            Choice::without("the API server lacks the feature gate EnvFiles")
        }
        Err(failure) => earlier.filter(|_| !failure.is_answer()).unwrap_or_else(|| {
            Choice::without(shortened(format!("a dry run of a PodTemplate failed: {failure}"), 500))
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_node_must_be_known_to_be_new_enough() {
        let allows = |versions: &[&str]| objection(versions.iter().map(|version| ("n", *version))).is_none();
        assert!(allows(&["v1.35.0", "v1.36.2-eks-1a2b3c", "v1.100.0+k3s1", "v2.0.0"]));
        for odd in ["v1.34.9", "v1.9.0", "", "1.35", "v1"] {
            assert!(!allows(&["v1.35.0", odd]), "{odd}");
        }
        assert!(!allows(&[]));
    }
}
