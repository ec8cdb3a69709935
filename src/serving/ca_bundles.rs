//! The caBundle fields that point at our Service: finding them, repairing them, and pacing the repairs.

use std::time::{Duration, Instant};

use anyhow::Result;
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::core::GroupVersionKind;
use kube::{Api, Client};
use serde_json::{Value, json};

use super::{SERVICE, WantedCaBundle};
use crate::k8s::request::bounded;

/// An object that may hold caBundles of ours.
pub struct CaBundleTarget {
    pub kind: &'static str,
    pub name: &'static str,
    group: &'static str,
}

pub static TARGETS: [CaBundleTarget; 4] = [
    CaBundleTarget { kind: "MutatingWebhookConfiguration", name: "rootgraft", group: "admissionregistration.k8s.io" },
    CaBundleTarget { kind: "ValidatingWebhookConfiguration", name: "rootgraft", group: "admissionregistration.k8s.io" },
    CaBundleTarget {
        kind: "CustomResourceDefinition",
        name: "clustertrustpolicies.rootgraft.dev",
        group: "apiextensions.k8s.io",
    },
    CaBundleTarget {
        kind: "CustomResourceDefinition",
        name: "trustpolicies.rootgraft.dev",
        group: "apiextensions.k8s.io",
    },
];

impl std::fmt::Display for CaBundleTarget {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

impl CaBundleTarget {
    pub(super) fn api(&self, client: &Client) -> Api<DynamicObject> {
        Api::all_with(client.clone(), &ApiResource::from_gvk(&GroupVersionKind::gvk(self.group, "v1", self.kind)))
    }

    /// The caBundles that point at our Service in that namespace. `None` when the object does not exist.
    pub async fn read(&self, client: &Client, namespace: &str) -> Result<Option<CaBundleFields>> {
        let object = bounded(self.api(client).get_opt(self.name)).await?;
        Ok(object.map(|object| CaBundleFields::of(object, namespace)))
    }

    /// Fails with a conflict if the object has changed since it was read.
    pub(super) async fn write(&self, client: &Client, patch: Value) -> Result<()> {
        let params = PatchParams { field_manager: Some("rootgraft".to_owned()), ..PatchParams::default() };
        let patch = Patch::<()>::Json(serde_json::from_value(patch)?);
        Ok(bounded(self.api(client).patch(self.name, &params, &patch)).await.map(drop)?)
    }
}

pub struct CaBundleFields {
    resource_version: Option<String>,
    /// The JSON pointer of each `clientConfig`, and its decoded caBundle.
    entries: Vec<(String, Vec<u8>)>,
}

impl CaBundleFields {
    fn of(object: DynamicObject, namespace: &str) -> Self {
        let webhooks = object.data["webhooks"].as_array().map_or(0, Vec::len);
        let pointers = (0..webhooks).map(|index| format!("/webhooks/{index}/clientConfig"));
        let entries = pointers.chain(["/spec/conversion/webhook/clientConfig".to_owned()]).filter_map(|pointer| {
            let config = object.data.pointer(&pointer)?;
            let ours = config["service"]["name"] == SERVICE && config["service"]["namespace"] == namespace;
            let bundle = config["caBundle"].as_str().and_then(|text| STANDARD.decode(text).ok());
            ours.then(|| (pointer, bundle.unwrap_or_default()))
        });
        Self { entries: entries.collect(), resource_version: object.metadata.resource_version }
    }

    pub fn bundles(&self) -> impl Iterator<Item = &[u8]> {
        self.entries.iter().map(|(_, bundle)| bundle.as_slice())
    }

    /// A JSON patch for the caBundles that differ, if any does.
    pub(super) fn patch(&self, wanted: &WantedCaBundle) -> Option<Value> {
        let mut operations = Vec::new();
        for (pointer, bundle) in &self.entries {
            if let Some(pem) = wanted.repair(bundle) {
                operations
                    .push(json!({"op": "add", "path": format!("{pointer}/caBundle"), "value": STANDARD.encode(pem)}));
            }
        }
        operations.first()?;
        operations.push(json!({"op": "replace", "path": "/metadata/resourceVersion", "value": self.resource_version}));
        Some(operations.into())
    }
}

/// Spaces out writes of the same bundle to one target. Repeats mean that the API server refuses the write, or that a
/// rival keeps undoing it.
#[derive(Default)]
pub(super) struct WritePacer {
    last: Option<LastWrite>,
}

struct LastWrite {
    bundle: WantedCaBundle,
    at: Instant,
    refusal: Option<String>,
    /// How long to wait before the same bundle is written again.
    wait: Duration,
    waits: Waits,
}

/// The waits that are still to come for one bundle.
struct Waits {
    prompt_repairs: u32,
    after_repair: ExponentialBackoff,
    after_refusal: ExponentialBackoff,
}

impl Waits {
    const PROMPT_REPAIRS: u32 = 5;
    const LONGEST: Duration = Duration::from_secs(30);
    /// A refused write changes nothing, and rotation waits for the target, so these are retried sooner.
    const LONGEST_AFTER_REFUSAL: Duration = Duration::from_secs(3);

    fn new() -> Self {
        let doubling = ExponentialBuilder::new().with_min_delay(Duration::from_millis(250)).without_max_times();
        Self {
            prompt_repairs: Self::PROMPT_REPAIRS,
            after_repair: doubling.with_max_delay(Self::LONGEST).build(),
            after_refusal: doubling.with_max_delay(Self::LONGEST_AFTER_REFUSAL).build(),
        }
    }

    fn next(&mut self, was_refused: bool) -> Duration {
        if was_refused {
            self.after_refusal.next().unwrap_or(Self::LONGEST_AFTER_REFUSAL)
        } else if self.prompt_repairs > 0 {
            self.prompt_repairs -= 1;
            Duration::ZERO
        } else {
            self.after_repair.next().unwrap_or(Self::LONGEST)
        }
    }
}

impl WritePacer {
    pub fn allows(&self, wanted: &WantedCaBundle, now: Instant) -> bool {
        self.last.as_ref().is_none_or(|last| last.bundle != *wanted || now >= last.at + last.wait)
    }

    /// Notes a write. The waits start afresh for another bundle, or after a quiet minute.
    pub fn record(&mut self, wanted: &WantedCaBundle, refusal: Option<String>, now: Instant) {
        let repeated = self.last.take().filter(|last| last.bundle == *wanted && now < last.at + Waits::LONGEST * 2);
        let mut waits = repeated.map_or_else(Waits::new, |last| last.waits);
        let wait = waits.next(refusal.is_some());
        self.last = Some(LastWrite { bundle: wanted.clone(), at: now, refusal, wait, waits });
    }

    /// Why writes are being held back, if they are.
    pub fn cause(&self) -> Option<&str> {
        let last = self.last.as_ref()?;
        last.refusal.as_deref().or((!last.wait.is_zero()).then_some("another writer keeps changing it"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_entries_that_point_at_our_service_and_differ_are_patched() {
        let hook = |name, namespace, bundle: &str| json!({"clientConfig": {"service": {"name": name, "namespace": namespace}, "caBundle": STANDARD.encode(bundle)}});
        let webhooks = [
            hook("other", "ours", ""),
            hook("rootgraft", "theirs", ""),
            json!({"clientConfig": {"url": "https://localhost"}}),
            hook("rootgraft", "ours", "new"),
            hook("rootgraft", "ours", "old"),
        ];
        let object = json!({"metadata": {"resourceVersion": "7"}, "webhooks": webhooks});
        let published = CaBundleFields::of(serde_json::from_value(object).unwrap(), "ours");
        let expected = json!([
            {"op": "add", "path": "/webhooks/4/clientConfig/caBundle", "value": "bmV3"},
            {"op": "replace", "path": "/metadata/resourceVersion", "value": "7"},
        ]);
        assert_eq!(published.patch(&WantedCaBundle::Exactly("new".into())), Some(expected));
        assert_eq!(published.patch(&WantedCaBundle::Anything), None);
    }

    #[test]
    fn a_refused_write_is_retried_at_least_every_three_seconds() {
        let (wanted, start, mut pacer) = (WantedCaBundle::Exactly("a".into()), Instant::now(), WritePacer::default());
        let mut writes = Vec::new();
        for tenth in 0..100 {
            let now = start + Duration::from_millis(100) * tenth;
            if pacer.allows(&wanted, now) {
                pacer.record(&wanted, Some("forbidden".into()), now);
                writes.push(tenth);
            }
        }
        assert_eq!(writes, [0, 3, 8, 18, 38, 68, 98]);
        assert_eq!(pacer.cause(), Some("forbidden"));
    }

    #[test]
    fn a_rival_is_answered_less_and_less_often_but_a_new_bundle_goes_out_at_once() {
        let (wanted, start, mut pacer) = (WantedCaBundle::Exactly("a".into()), Instant::now(), WritePacer::default());
        let mut writes = Vec::new();
        for tenth in 0..3000 {
            let now = start + Duration::from_millis(100) * tenth;
            if pacer.allows(&wanted, now) {
                pacer.record(&wanted, None, now);
                writes.push(tenth);
            }
        }
        assert_eq!(writes[..6], [0, 1, 2, 3, 4, 5]);
        assert_eq!(writes.iter().filter(|tenth| **tenth >= 600).count(), 8, "two a minute");
        let end = start + Duration::from_mins(5);
        assert!(!pacer.allows(&wanted, end));
        assert!(pacer.allows(&WantedCaBundle::Exactly("b".into()), end));
    }
}
