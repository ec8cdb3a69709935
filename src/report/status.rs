//! A trust policy's status, from what the controller found.

use jiff::Timestamp;

use crate::api::status::{Condition, READY, Restart, TrustStatus, count};
use crate::bundle::gather::SourceFailure;
use crate::bundle::resolved::Bundle;
use crate::policy::NAMES_IN_STATUS;
use crate::policy::compiled::Policy;
use crate::publish::survey::{Sample, Tally};
use crate::text::shortened;

const MAX_MESSAGE: usize = 2000;

/// The outcome of the last reading of a policy's sources.
#[derive(Default)]
pub struct Reading {
    pub failures: Vec<SourceFailure>,
    pub warnings: Vec<String>,
}

pub struct Findings<'a> {
    pub reading: &'a Reading,
    /// The last good one.
    pub bundle: Option<&'a Bundle>,
    pub tally: &'a Tally,
    pub restarts: Vec<Restart>,
}

impl Findings<'_> {
    pub fn status(self, policy: &Policy, previous: &TrustStatus, now: Timestamp) -> TrustStatus {
        let Tally { in_scope, pending, blocked, stale, missed, not_restarted } = self.tally;
        let names = |sample: &Sample| sample.names.iter().cloned().collect();
        let roots = self.bundle.map(|bundle| bundle.roots.clone()).unwrap_or_default();
        let (holds, reason, message) = self.readiness(policy, now);
        let ready = Condition::new(READY, holds, &reason, shortened(message, MAX_MESSAGE));
        TrustStatus {
            conditions: vec![ready.following(&previous.conditions, policy.generation, now)],
            observed_generation: policy.generation,
            config_map: policy.config_map.clone(),
            bundle_digest: self.bundle.map(|bundle| bundle.digest.clone()),
            certificates: count(self.bundle.map_or(0, |bundle| bundle.certificates)),
            earliest_expiry: roots.first().map(|root| root.not_after),
            roots,
            warnings: self
                .reading
                .warnings
                .iter()
                .take(NAMES_IN_STATUS)
                .map(|text| shortened(text.clone(), MAX_MESSAGE))
                .collect(),
            namespaces: count(in_scope.saturating_sub(pending + blocked.count)),
            stale_pods: count(stale.count),
            stale_pod_names: names(stale),
            missed_pods: count(missed.count),
            missed_pod_names: names(missed),
            not_restarted: names(not_restarted),
            restarts: self.restarts,
        }
    }

    fn readiness(&self, policy: &Policy, now: Timestamp) -> (bool, String, String) {
        let Tally { pending, blocked, .. } = self.tally;
        if !policy.problems.is_empty() {
            return (false, "Invalid".into(), format!("The policy is not applied: {}", policy.problems.join("; ")));
        }
        if let Some(first) = self.reading.failures.first() {
            let consequence = match (self.bundle, policy.id.is_cluster()) {
                (Some(_), _) => "The last good bundle stays in use",
                (None, true) => "The policy is not applied",
                (None, false) => "Its pods wait",
            };
            let causes: Vec<_> = self.reading.failures.iter().map(|failure| failure.message.as_str()).collect();
            return (false, format!("{:?}", first.reason), format!("{consequence}: {}", causes.join("; ")));
        }
        if let Some(first) = blocked.names.first() {
            let message =
                format!("The bundle cannot be written to {} namespace(s). The first is {first}", blocked.count);
            return (false, "PublishFailed".into(), message);
        }
        if *pending > 0 {
            return (false, "Publishing".into(), "The bundle has not reached every namespace yet".into());
        }
        let mut message = "The bundle is in every namespace in scope".to_owned();
        if let Some(root) = self.bundle.and_then(|bundle| bundle.roots.first()).filter(|root| root.not_after < now) {
            message = format!("{message}. Certificate {:?} has expired", root.subject);
        }
        if let Some(first) = self.reading.warnings.first() {
            message = format!("{message}. {} warning(s), the first: {first}", self.reading.warnings.len());
        }
        (true, "Published".into(), message)
    }
}
