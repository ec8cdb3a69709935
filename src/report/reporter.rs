//! Trust policies' status, Events and metrics.

use std::collections::HashSet;

use futures::{FutureExt, StreamExt, stream};
use jiff::Timestamp;

use super::status::{Findings, Reading};
use crate::api::status::{Condition, READY, TrustStatus};
use crate::bundle::resolver::Readings;
use crate::fleet::restarter::Restarter;
use crate::k8s::caches::Caches;
use crate::k8s::report::{JustWritten, Occurrence, Subject};
use crate::k8s::request::CONCURRENCY;
use crate::k8s::snapshot::Snapshot;
use crate::metrics::{PolicyLabels, TRUST};
use crate::policy::compiled::Policy;
use crate::publish::survey::{Survey, Tally};

pub struct Reporter<'a> {
    caches: &'a Caches,
    written: JustWritten<TrustStatus>,
    measured: HashSet<PolicyLabels>,
}

impl<'a> Reporter<'a> {
    pub fn new(caches: &'a Caches) -> Self {
        Self { caches, written: JustWritten::default(), measured: HashSet::new() }
    }

    /// Returns whether it needs another pass soon.
    pub async fn report(
        &mut self,
        snapshot: &Snapshot,
        readings: &Readings,
        survey: &Survey<'_>,
        restarter: &Restarter,
    ) -> bool {
        let mut again = self.written.forget_old();
        let (mut writes, mut measured) = (Vec::new(), HashSet::new());
        let (no_reading, no_tally, now) = (Reading::default(), Tally::default(), Timestamp::now());
        for policy in &snapshot.trust {
            let findings = Findings {
                reading: readings.of(&policy.id).unwrap_or(&no_reading),
                bundle: readings.bundles.get(&policy.id).map(|bundle| &**bundle),
                tally: survey.tallies.get(&policy.id).unwrap_or(&no_tally),
                restarts: restarter.ledger.of(&policy.id),
            };
            let previous = self.written.latest(&policy.uid, &policy.status);
            let status = findings.status(policy, previous, now);
            measured.insert(self.measure(policy, &status));
            if status != *previous {
                writes.push(write(self.caches, policy, news(policy, previous, &status), status).boxed());
            }
        }
        self.forget_metrics_except(measured);

        let mut writes = stream::iter(writes).buffer_unordered(CONCURRENCY);
        while let Some(written) = writes.next().await {
            again = true;
            if let Some((policy, status)) = written {
                self.written.insert(&policy.uid, status);
            }
        }
        again
    }

    fn measure(&self, policy: &Policy, status: &TrustStatus) -> PolicyLabels {
        let (metrics, id) = (&self.caches.metrics, &policy.id);
        let labels = [
            ("kind", id.kind().into()),
            ("policy_namespace", id.namespace.clone().unwrap_or_default()),
            ("policy", id.name.clone()),
        ];
        metrics.policy_ready.get_or_create(&labels).set(ready(status).is_some_and(Condition::holds).into());
        metrics.stale_pods.get_or_create(&labels).set(status.stale_pods);
        metrics.missed_pods.get_or_create(&labels).set(status.missed_pods);
        if let Some(expiry) = status.earliest_expiry {
            metrics.policy_expiry.get_or_create(&labels).set(expiry.as_second());
        } else {
            metrics.policy_expiry.remove(&labels);
        }
        labels
    }

    fn forget_metrics_except(&mut self, kept: HashSet<PolicyLabels>) {
        let metrics = &self.caches.metrics;
        for labels in self.measured.difference(&kept) {
            for family in [&metrics.policy_ready, &metrics.policy_expiry, &metrics.stale_pods, &metrics.missed_pods] {
                family.remove(labels);
            }
        }
        self.measured = kept;
    }
}

/// A replica that has lost the Lease must not go on reporting old figures.
impl Drop for Reporter<'_> {
    fn drop(&mut self) {
        self.forget_metrics_except(HashSet::new());
    }
}

fn subject(policy: &Policy) -> Subject<'_> {
    Subject {
        kind: policy.id.kind(),
        namespace: policy.id.namespace.as_deref(),
        name: &policy.id.name,
        uid: &policy.uid,
    }
}

fn ready(status: &TrustStatus) -> Option<&Condition> {
    Condition::find(&status.conditions, READY)
}

fn news(policy: &Policy, previous: &TrustStatus, status: &TrustStatus) -> Option<Occurrence> {
    let (now, before) = (ready(status)?, ready(previous));
    let (is_warning, reason, note) =
        if !now.holds() && now.reason != "Publishing" && before.is_none_or(|old| old.reason != now.reason) {
            (true, now.reason.clone(), now.message.clone())
        } else if previous.bundle_digest.is_some() && previous.bundle_digest != status.bundle_digest {
            (false, "BundleChanged".into(), format!("The bundle now holds {} certificate(s)", status.certificates))
        } else {
            return None;
        };
    Some(Occurrence { regarding: subject(policy).reference(), related: None, is_warning, reason, note })
}

async fn write<'p>(
    caches: &Caches,
    policy: &'p Policy,
    news: Option<Occurrence>,
    status: TrustStatus,
) -> Option<(&'p Policy, TrustStatus)> {
    if !subject(policy).write_status(caches, TRUST, &status).await {
        return None;
    }
    if let Some(news) = news {
        news.announce(caches).await;
    }
    Some((policy, status))
}
