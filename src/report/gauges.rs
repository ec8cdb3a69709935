//! The metrics of each trust policy.

use std::collections::HashSet;

use crate::api::status::{Condition, READY, TrustStatus};
use crate::metrics::{Metrics, PolicyLabels};
use crate::policy::id::PolicyId;

pub struct Gauges<'a> {
    metrics: &'a Metrics,
    shown: HashSet<PolicyId>,
}

impl<'a> Gauges<'a> {
    pub fn new(metrics: &'a Metrics) -> Self {
        Self { metrics, shown: HashSet::new() }
    }

    pub fn show(&mut self, id: &PolicyId, status: &TrustStatus) {
        let (metrics, labels) = (self.metrics, labels(id));
        let is_ready = Condition::find(&status.conditions, READY).is_some_and(Condition::holds);
        metrics.policy_ready.get_or_create(&labels).set(is_ready.into());
        metrics.stale_pods.get_or_create(&labels).set(status.stale_pods);
        metrics.missed_pods.get_or_create(&labels).set(status.missed_pods);
        metrics.refreshed_pods.get_or_create(&labels).set(status.refreshed_pods);
        if let Some(expiry) = status.earliest_expiry {
            metrics.policy_expiry.get_or_create(&labels).set(expiry.as_second());
        } else {
            metrics.policy_expiry.remove(&labels);
        }
        self.shown.insert(id.clone());
    }

    pub fn remove(&mut self, id: &PolicyId) {
        let Metrics { policy_ready, policy_expiry, stale_pods, missed_pods, refreshed_pods, .. } = self.metrics;
        for family in [policy_ready, policy_expiry, stale_pods, missed_pods, refreshed_pods] {
            family.remove(&labels(id));
        }
        self.shown.remove(id);
    }
}

/// A replica that has lost the Lease must not go on reporting old figures.
impl Drop for Gauges<'_> {
    fn drop(&mut self) {
        for id in std::mem::take(&mut self.shown) {
            self.remove(&id);
        }
    }
}

fn labels(id: &PolicyId) -> PolicyLabels {
    [("kind", id.kind().into()), ("policy_namespace", id.group().into()), ("policy", id.name.clone())]
}
