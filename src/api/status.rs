//! The status of both trust kinds, in both versions, and the conditions that all kinds use.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const READY: &str = "Ready";
/// A reason for not being `READY`.
pub const LIMIT_EXCEEDED: &str = "LimitExceeded";
/// A condition that is present, and false, while the counts of pods are those of an earlier bundle or spec.
pub const PODS_COUNTED: &str = "PodsCounted";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TrustStatus {
    /// `Ready` is true when every required source is usable and the bundle is in every namespace in scope.
    /// `PodsCounted` is present, and false, while the counts of pods are those of an earlier bundle or spec.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The generation that this status describes.
    pub observed_generation: i64,
    /// The name of the ConfigMap that holds the bundle in each namespace.
    pub config_map: String,
    /// Changes exactly when the set of certificates does. Absent until there has been a good bundle.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bundle_digest: Option<String>,
    /// How many certificates the bundle holds.
    pub certificates: i64,
    /// Their size as PEM.
    pub bundle_bytes: i64,
    /// When the first of them expires.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub earliest_expiry: Option<Timestamp>,
    /// The ten certificates that expire first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub roots: Vec<Root>,
    /// What was left out of the bundle or looks wrong in it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// How many namespaces hold the current bundle.
    pub namespaces: i64,
    /// How many pods have an outdated bundle or outdated settings.
    pub stale_pods: i64,
    /// The first ten of them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stale_pod_names: Vec<String>,
    /// How many pods the policy matches but did not reach.
    pub missed_pods: i64,
    /// The first ten of them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub missed_pod_names: Vec<String>,
    /// How many `Projected` pods started with an earlier bundle. Their files follow; a running program may not.
    pub refreshed_pods: i64,
    /// The first ten of them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub refreshed_pod_names: Vec<String>,
    /// Workloads that were restarted and still have outdated pods. None is restarted twice for one revision.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub restarts: Vec<Restart>,
    /// The first ten workloads that `onChange: Rollout` leaves alone, and why.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub not_restarted: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Root {
    pub subject: String,
    #[schemars(with = "String")]
    pub not_after: Timestamp,
    /// SHA-256.
    pub fingerprint: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Restart {
    /// `namespace/Kind/name`.
    pub workload: String,
    /// A digest of the bundles and settings that its pods should have.
    pub revision: String,
    #[schemars(with = "String")]
    pub time: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    #[serde(default)]
    pub reason: String,
    #[serde(default)]
    pub message: String,
    #[serde(default)]
    pub observed_generation: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub last_transition_time: Option<Timestamp>,
}

impl Condition {
    pub fn new(kind: &str, holds: bool, reason: &str, message: String) -> Self {
        Self {
            kind: kind.into(),
            status: if holds { "True" } else { "False" }.into(),
            reason: reason.into(),
            message,
            observed_generation: 0,
            last_transition_time: None,
        }
    }

    /// Keeps the transition time while the status stays, so that an unchanged condition causes no write.
    pub fn following(self, previous: &[Self], generation: i64, now: Timestamp) -> Self {
        let since = Self::find(previous, &self.kind)
            .filter(|old| old.status == self.status)
            .and_then(|old| old.last_transition_time);
        Self { observed_generation: generation, last_transition_time: since.or(Some(whole_seconds(now))), ..self }
    }

    pub fn find<'a>(conditions: &'a [Self], kind: &str) -> Option<&'a Self> {
        conditions.iter().find(|condition| condition.kind == kind)
    }

    pub fn holds(&self) -> bool {
        self.status == "True"
    }
}

/// Kubernetes' times have no fractions.
pub fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

pub fn count(items: usize) -> i64 {
    i64::try_from(items).unwrap_or(i64::MAX)
}
