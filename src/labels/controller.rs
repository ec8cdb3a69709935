//! The controller that brings existing namespaces into line with label policies, and reports on them.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use futures::{FutureExt, StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use kube::Api;
use kube::api::Patch;
use serde_json::json;
use tracing::warn;

use super::LabelPolicy;
use super::audit::Audit;
use super::status::Compliance;
use crate::api::namespace_label_policy::LabelStatus;
use crate::k8s::caches::Caches;
use crate::k8s::lookups::{Cluster, Namespace};
use crate::k8s::report::{JustWritten, Occurrence, Subject, patch_parameters, reference};
use crate::k8s::request::{Failure, bounded};
use crate::k8s::snapshot::Snapshot;

const NAME: &str = "namespaces";
/// Namespaces that are written or reported in one pass. Passes start at most once in `PERIOD`.
const PER_PASS: usize = 25;
const PERIOD: Duration = Duration::from_millis(500);
const CONCURRENCY: usize = 5;
/// A namespace that needs writing again within this long has a rival writer, and the pause doubles.
const LONGEST_PAUSE: Duration = Duration::from_mins(10);
const FIRST_PAUSE: Duration = Duration::from_secs(2);

struct Attempt {
    /// The version that a successful write replaced. While the cache still has it, there is nothing to do.
    replaced: Option<String>,
    /// Changes when a policy does, which starts afresh.
    policies: Vec<(String, i64)>,
    pause: Duration,
    time: Instant,
}

struct Controller<'a> {
    caches: &'a Caches,
    attempts: HashMap<String, Attempt>,
    /// The violation that each namespace's last Event told of.
    announced: HashMap<String, String>,
    written: JustWritten<LabelStatus>,
}

/// Runs for ever.
pub async fn run(caches: &Caches) {
    let (mut snapshots, mut namespaces) = (caches.snapshot.subscribe(), caches.namespaces.subscribe());
    let mut controller =
        Controller { caches, attempts: HashMap::new(), announced: HashMap::new(), written: JustWritten::default() };
    loop {
        snapshots.mark_unchanged();
        namespaces.mark_unchanged();
        let (again, ()) =
            tokio::join!(async { controller.pass(&*caches.listed().await).await }, tokio::time::sleep(PERIOD));
        if !again {
            tokio::select! { _ = snapshots.changed() => {}, _ = namespaces.changed() => {} }
        }
    }
}

impl Controller<'_> {
    /// Returns whether work is left.
    async fn pass(&mut self, snapshot: &Snapshot) -> bool {
        let caches = self.caches;
        let namespaces = if snapshot.labels.is_empty() { Vec::new() } else { caches.namespaces() };
        let mut tallies = HashMap::<&str, Compliance>::new();
        let (mut writes, mut events, mut announced, mut again) = (Vec::new(), Vec::new(), HashMap::new(), false);
        self.attempts.retain(|_, attempt| attempt.time.elapsed() < attempt.pause + LONGEST_PAUSE);
        for (name, namespace) in
            namespaces.iter().filter(|(name, namespace)| !namespace.terminating && !caches.installation.excludes(name))
        {
            let audit = Audit::of(&snapshot.labels, name, &namespace.labels);
            for finding in &audit.findings {
                tallies.entry(&finding.policy.name).or_default().add(name, finding, &audit.conflicts);
            }
            let has_room = writes.len() + events.len() < PER_PASS;
            if !audit.changes.is_empty() {
                again = true;
                if has_room && let Some(pause) = self.pause_if_due(name, namespace, &audit) {
                    writes.push(label(caches, name, namespace, audit, pause).boxed());
                }
            } else if let Some(violation) = violation(name, namespace, &audit) {
                let is_known = self.announced.get(name) == Some(&violation.note);
                again |= !is_known;
                if is_known || has_room {
                    announced.insert(name.clone(), violation.note.clone());
                }
                if !is_known && has_room {
                    events.push(violation.announce(caches).map(|()| None).boxed());
                }
            }
        }
        self.announced = announced;
        writes.append(&mut events);
        let attempts: Vec<_> = stream::iter(writes).buffer_unordered(CONCURRENCY).collect().await;
        self.attempts.extend(attempts.into_iter().flatten());
        self.report(snapshot, tallies).await || again
    }

    /// The pause to follow a write, if one may be made now.
    fn pause_if_due(&self, name: &str, namespace: &Namespace, audit: &Audit) -> Option<Duration> {
        match self.attempts.get(name) {
            Some(last) if last.replaced.as_ref() == Some(&namespace.resource_version) => None,
            Some(last) if last.policies == generations(audit) => {
                (last.time.elapsed() >= last.pause).then(|| (last.pause * 2).min(LONGEST_PAUSE))
            }
            _ => Some(FIRST_PAUSE),
        }
    }

    async fn report(&mut self, snapshot: &Snapshot, mut tallies: HashMap<&str, Compliance>) -> bool {
        let mut again = self.written.forget_old();
        let mut statuses = Vec::new();
        let violating = &self.caches.metrics.violating_namespaces;
        violating.clear();
        for policy in &snapshot.labels {
            let previous = self.written.latest(&policy.uid, &policy.status);
            let status =
                tallies.remove(policy.name.as_str()).unwrap_or_default().status(policy, previous, Timestamp::now());
            violating.get_or_create(&[("policy", policy.name.clone())]).set(status.violating);
            statuses.extend((status != *previous).then_some((policy, status)));
        }
        for (policy, status) in statuses {
            again = true;
            if subject(policy).write_status(self.caches, NAME, &status).await {
                self.written.insert(&policy.uid, status);
            }
        }
        again
    }
}

/// A replica that has lost the Lease must not go on reporting old figures.
impl Drop for Controller<'_> {
    fn drop(&mut self) {
        self.caches.metrics.violating_namespaces.clear();
    }
}

async fn label(
    caches: &Caches,
    name: &str,
    namespace: &Namespace,
    audit: Audit<'_>,
    pause: Duration,
) -> Option<(String, Attempt)> {
    // With the version, a label that someone has set meanwhile is never overwritten.
    let patch =
        Patch::Merge(json!({"metadata": {"resourceVersion": namespace.resource_version, "labels": audit.changes}}));
    let outcome =
        bounded(Api::<core::Namespace>::all(caches.client.clone()).patch(name, &patch_parameters(), &patch)).await;
    match &outcome {
        Ok(_) => {
            let policy = audit.findings.iter().find(|finding| finding.changes)?.policy;
            let changes: Vec<_> = audit.changes.iter().map(|(key, value)| format!("{key}={value}")).collect();
            let rival =
                (pause > FIRST_PAUSE).then(|| format!(" again; if it is changed back, the next write waits {pause:?}"));
            let note = format!(
                "NamespaceLabelPolicy {} set {} on namespace {name}{}",
                policy.name,
                changes.join(", "),
                rival.unwrap_or_default()
            );
            occurrence(name, namespace, policy, "Labelled", note).announce(caches).await;
        }
        Err(Failure { code: Some(404 | 409), .. }) => return None,
        Err(failure) => {
            warn!(namespace = name, %failure, "cannot label a namespace");
            caches.metrics.reconcile_failed(NAME);
        }
    }
    let replaced = outcome.is_ok().then(|| namespace.resource_version.clone());
    Some((name.into(), Attempt { replaced, policies: generations(&audit), pause, time: Instant::now() }))
}

fn generations(audit: &Audit) -> Vec<(String, i64)> {
    audit.findings.iter().map(|finding| (finding.policy.uid.clone(), finding.policy.generation)).collect()
}

fn violation(name: &str, namespace: &Namespace, audit: &Audit) -> Option<Occurrence> {
    let broken = || audit.findings.iter().filter(|finding| !finding.complaints.is_empty());
    let policy = broken().next()?.policy;
    let causes: Vec<_> = broken()
        .map(|finding| format!("NamespaceLabelPolicy {}: {}", finding.policy.name, finding.complaints.join("; ")))
        .collect();
    let note = format!("Namespace {name} violates {}", causes.join("; "));
    Some(Occurrence { is_warning: true, ..occurrence(name, namespace, policy, "LabelViolation", note) })
}

fn occurrence(name: &str, namespace: &Namespace, policy: &LabelPolicy, reason: &str, note: String) -> Occurrence {
    let regarding = reference("v1", "Namespace", None, name, &namespace.uid);
    Occurrence { regarding, related: Some(subject(policy).reference()), is_warning: false, reason: reason.into(), note }
}

fn subject(policy: &LabelPolicy) -> Subject<'_> {
    Subject { kind: "NamespaceLabelPolicy", namespace: None, name: &policy.name, uid: &policy.uid }
}
