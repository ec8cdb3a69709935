//! How controllers tell users what they found: status and Events.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::Api;
use kube::api::{Patch, PatchParams, PostParams};
use kube::core::ObjectMeta;
use serde::Serialize;
use serde_json::json;
use tracing::warn;

use super::FIELD_MANAGER;
use super::caches::Caches;
use super::request::bounded;
use crate::api::V1;
use crate::certs::printable;
use crate::text::shortened;

/// How long our own writes may take to show in the caches. Until then they are not repeated.
pub const CACHE_LAG: Duration = Duration::from_secs(3);
const MAX_NOTE: usize = 1024;

pub fn reference(api_version: &str, kind: &str, namespace: Option<&str>, name: &str, uid: &str) -> ObjectReference {
    ObjectReference {
        api_version: Some(api_version.into()),
        kind: Some(kind.into()),
        namespace: namespace.map(Into::into),
        name: Some(name.into()),
        uid: Some(uid.into()),
        ..ObjectReference::default()
    }
}

/// One of our policies.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub kind: &'static str,
    pub namespace: Option<&'a str>,
    pub name: &'a str,
    pub uid: &'a str,
}

impl Subject<'_> {
    pub fn reference(self) -> ObjectReference {
        reference(V1, self.kind, self.namespace, self.name, self.uid)
    }

    /// Returns whether the status is now stored.
    pub async fn write_status(self, caches: &Caches, controller: &'static str, status: &impl Serialize) -> bool {
        let api = crate::k8s::policy_api(&caches.client, self.kind, self.namespace);
        // The test keeps one policy's status from landing on its namesake.
        let patch = json!([{"op": "test", "path": "/metadata/uid", "value": self.uid}, {"op": "add", "path": "/status", "value": status}]);
        let patch = Patch::<()>::Json(serde_json::from_value(patch).unwrap_or_default());
        let outcome = bounded(api.patch_status(self.name, &patch_parameters(), &patch)).await;
        if let Some(failure) = outcome.as_ref().err().filter(|failure| failure.code != Some(404)) {
            warn!(kind = self.kind, namespace = self.namespace, name = self.name, %failure, "cannot write the status");
            caches.metrics.reconcile_failed(controller);
        }
        outcome.is_ok()
    }
}

pub fn patch_parameters() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() }
}

/// Statuses that were just written, by the policy's uid.
pub struct JustWritten<S>(HashMap<String, (S, Instant)>);

impl<S> Default for JustWritten<S> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<S> JustWritten<S> {
    pub fn latest<'a>(&'a self, uid: &str, cached: &'a S) -> &'a S {
        self.0.get(uid).map_or(cached, |(status, _)| status)
    }

    pub fn insert(&mut self, uid: &str, status: S) {
        self.0.insert(uid.into(), (status, Instant::now()));
    }

    /// Returns whether any is left.
    pub fn forget_old(&mut self) -> bool {
        self.0.retain(|_, (_, time)| time.elapsed() < CACHE_LAG);
        !self.0.is_empty()
    }
}

pub struct Occurrence {
    pub regarding: ObjectReference,
    pub related: Option<ObjectReference>,
    pub is_warning: bool,
    pub reason: String,
    pub note: String,
}

impl Occurrence {
    /// Logs it and makes it an Event. An Event that is lost is not retried.
    pub async fn announce(self, caches: &Caches) {
        let Self { regarding, related, is_warning, reason, note } = self;
        let note = shortened(printable(&note), MAX_NOTE);
        tracing::info!(kind = regarding.kind, namespace = regarding.namespace, name = regarding.name, reason, "{note}");
        let api = Api::namespaced(caches.client.clone(), regarding.namespace.as_deref().unwrap_or("default"));
        let event = Event {
            metadata: ObjectMeta { generate_name: Some("rootgraft-".into()), ..ObjectMeta::default() },
            event_time: Some(MicroTime(Timestamp::now())),
            reporting_controller: Some("rootgraft.dev/controller".into()),
            reporting_instance: Some("rootgraft".into()),
            action: Some("Reconcile".into()),
            type_: Some(if is_warning { "Warning" } else { "Normal" }.into()),
            reason: Some(reason),
            note: Some(note),
            regarding: Some(regarding),
            related,
            ..Event::default()
        };
        if let Err(failure) = bounded(api.create(&PostParams::default(), &event)).await {
            warn!(%failure, "cannot record an Event");
            caches.metrics.reconcile_failed("events");
        }
    }
}
