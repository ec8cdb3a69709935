//! Restarts workloads for `onChange: Rollout` by annotating their pod templates. It never deletes a pod.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{ApiResource, GroupVersionKind, Patch};
use serde_json::json;

use super::rollout::{Ledger, RESTARTABLE_KINDS, REVISION_ANNOTATION, Workload};
use crate::k8s::caches::Caches;
use crate::k8s::dynamic_api;
use crate::k8s::report::{Occurrence, patch_parameters, reference};
use crate::k8s::request::{Failure, bounded};
use crate::k8s::snapshot::Snapshot;
use crate::metrics::TRUST;
use crate::publish::survey::Survey;

/// A revision must stand this long, so that one change to several sources is one restart, and every kubelet has it.
const SETTLE: Duration = Duration::from_secs(2);
/// Workloads are not watched, so one that was left alone is looked at again after this long.
const RECHECK: Duration = Duration::from_secs(15);
const LOOKS_PER_PASS: usize = 20;

struct Candidate {
    revision: Option<String>,
    next_look: Instant,
    objection: Option<String>,
}

pub struct Restarter {
    pub ledger: Ledger,
    candidates: HashMap<String, Candidate>,
}

impl Restarter {
    pub fn new(snapshot: &Snapshot) -> Self {
        let mut ledger = Ledger::default();
        for policy in &snapshot.trust {
            ledger.restore(&policy.id, &policy.status.restarts);
        }
        Self { ledger, candidates: HashMap::new() }
    }

    /// Adds the workloads that are left alone to the survey's tallies. Returns whether any is waiting for its turn.
    pub async fn restart<'a>(&mut self, caches: &Caches, snapshot: &'a Snapshot, survey: &mut Survey<'a>) -> bool {
        let workloads = &survey.workloads;
        self.ledger.forget_finished(workloads, Timestamp::now());
        let mut earlier = std::mem::take(&mut self.candidates);
        let mut looks = 0;
        for (name, workload) in workloads {
            if !self.ledger.is_due(name, workload) {
                continue;
            }
            let new =
                || Candidate { revision: workload.wants.clone(), next_look: Instant::now() + SETTLE, objection: None };
            let mut candidate = earlier.remove(name).filter(|old| old.revision == workload.wants).unwrap_or_else(new);
            if candidate.next_look <= Instant::now()
                && looks < LOOKS_PER_PASS
                && self.ledger.has_room(workloads, Timestamp::now())
            {
                looks += 1;
                let objection = restart(caches, name, workload).await.unwrap_or_else(|failure| {
                    caches.metrics.reconcile_failed(TRUST);
                    Some(format!("could not be restarted: {failure}"))
                });
                if objection.is_none() {
                    self.ledger.record(name, workload, Timestamp::now());
                    continue;
                }
                candidate = Candidate { objection, next_look: Instant::now() + RECHECK, ..candidate };
            }
            if let Some(objection) = &candidate.objection
                && let Ok(index) = snapshot.trust.binary_search_by(|policy| policy.id.cmp(&workload.policy))
            {
                survey
                    .tallies
                    .entry(&snapshot.trust[index].id)
                    .or_default()
                    .not_restarted
                    .add(format!("{name} {objection}"));
            }
            self.candidates.insert(name.clone(), candidate);
        }
        !self.candidates.is_empty()
    }
}

/// Returns why not, if the workload is only to be reported.
async fn restart(caches: &Caches, key: &str, workload: &Workload) -> Result<Option<String>, Failure> {
    let mut parts = key.splitn(3, '/');
    let [namespace, kind, name] = std::array::from_fn(|_| parts.next().unwrap_or_default());
    if !caches.installation.rollouts {
        return Ok(Some("is left alone: this installation has rollouts switched off".into()));
    }
    if !RESTARTABLE_KINDS.contains(&kind) {
        return Ok(Some("is not a Deployment, StatefulSet or DaemonSet".into()));
    }
    let api = dynamic_api(
        &caches.client,
        Some(namespace),
        &ApiResource::from_gvk(&GroupVersionKind::gvk("apps", "v1", kind)),
    );
    let object = bounded(api.get(name)).await?;
    if let Some(objection) = workload.objection(&json!(object)) {
        return Ok(Some(objection.into()));
    }
    let patch = json!({"spec": {"template": {"metadata": {"annotations": {REVISION_ANNOTATION: workload.wants}}}}});
    bounded(api.patch(name, &patch_parameters(), &Patch::Merge(patch))).await?;
    let regarding = reference("apps/v1", kind, Some(namespace), name, &object.uid().unwrap_or_default());
    let note = format!("Restarted, because its pods lack the current roots or settings of {}", workload.policy);
    Occurrence { regarding, related: None, is_warning: false, reason: "TrustChanged".into(), note }
        .announce(caches)
        .await;
    Ok(None)
}
