//! Which workloads to restart. The record of restarts lives in the policies' status, where GitOps cannot revert it.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::Value;

use crate::api::selector::{Labels, Selector};
use crate::api::status::{Restart, whole_seconds};
use crate::policy::id::PolicyId;

/// On a restarted workload's pod template.
pub const REVISION_ANNOTATION: &str = "rootgraft.dev/revision";
pub const RESTARTABLE_KINDS: [&str; 3] = ["Deployment", "StatefulSet", "DaemonSet"];

const AT_A_TIME: usize = 3;
/// A restart holds its place for this long even if the workload has no ready pod to protect.
const LEAST_HOLD: SignedDuration = SignedDuration::from_secs(10);
/// A rollout that is stuck gives way to the next after this long.
const LONGEST_HOLD: SignedDuration = SignedDuration::from_mins(5);
/// A workload can be without pods for a while, as with the Recreate strategy.
const FORGET_ABSENT_AFTER: SignedDuration = SignedDuration::from_hours(1);
/// Bounds the status. With this many restarts that did not help, more will not either.
const MAX_UNFINISHED: usize = 500;

#[derive(Debug)]
pub struct Workload {
    /// The first policy that says `Rollout`.
    pub policy: PolicyId,
    /// The revision that its pods should have, if one of them has another.
    pub wants: Option<String>,
    /// Whether a new pod would get that revision.
    pub settled: bool,
    pub pod_labels: Labels,
    pub any_ready: bool,
    pub all_ready: bool,
}

impl Workload {
    pub fn new(policy: &PolicyId) -> Self {
        Self {
            policy: policy.clone(),
            wants: None,
            settled: false,
            pod_labels: Labels::new(),
            any_ready: false,
            all_ready: true,
        }
    }

    fn is_done(&self) -> bool {
        self.wants.is_none() && self.all_ready
    }

    /// Why the workload, as the API server has it, is only reported.
    pub fn objection(&self, object: &Value) -> Option<&'static str> {
        let spec = &object["spec"];
        let owners = object["metadata"]["ownerReferences"].as_array().into_iter().flatten();
        let stamped = spec["template"]["metadata"]["annotations"][REVISION_ANNOTATION].as_str();
        if owners.into_iter().any(|owner| owner["controller"] == true) {
            Some("is owned by another controller")
        } else if spec["paused"] == true {
            Some("is paused")
        } else if spec["updateStrategy"]["type"] == "OnDelete" {
            Some("has the OnDelete strategy")
        } else if !Selector::deserialize(&spec["selector"]).is_ok_and(|selector| selector.matches(&self.pod_labels)) {
            Some("does not select the pods that name it")
        } else if stamped == self.wants.as_deref() {
            Some("was already restarted for this change")
        } else {
            None
        }
    }
}

/// Restarts that have not yet had their effect, by workload.
#[derive(Default)]
pub struct Ledger(BTreeMap<String, (PolicyId, Restart)>);

impl Ledger {
    pub fn restore(&mut self, policy: &PolicyId, restarts: &[Restart]) {
        self.0.extend(restarts.iter().map(|restart| (restart.workload.clone(), (policy.clone(), restart.clone()))));
    }

    pub fn record(&mut self, name: &str, workload: &Workload, now: Timestamp) {
        let restart = Restart {
            workload: name.into(),
            revision: workload.wants.clone().unwrap_or_default(),
            time: whole_seconds(now),
        };
        self.0.insert(name.into(), (workload.policy.clone(), restart));
    }

    pub fn of(&self, policy: &PolicyId) -> Vec<Restart> {
        self.0.values().filter(|(owner, _)| owner == policy).map(|(_, restart)| restart.clone()).collect()
    }

    pub fn forget_finished(&mut self, workloads: &BTreeMap<String, Workload>, now: Timestamp) {
        self.0.retain(|name, (_, restart)| {
            let age = now.duration_since(restart.time);
            workloads.get(name).map_or(age < FORGET_ABSENT_AFTER, |workload| {
                workload.wants.is_some() || (!workload.all_ready && age < LONGEST_HOLD)
            })
        });
    }

    /// Whether the workload has outdated pods and has not been restarted for this revision.
    pub fn is_due(&self, name: &str, workload: &Workload) -> bool {
        let restarted_for = self.0.get(name).map(|(_, restart)| &restart.revision);
        workload.settled && workload.wants.is_some() && restarted_for != workload.wants.as_ref()
    }

    /// Whether one more restart may begin.
    pub fn has_room(&self, workloads: &BTreeMap<String, Workload>, now: Timestamp) -> bool {
        let under_way = self.0.iter().filter(|(name, (_, restart))| {
            let protected = workloads.get(*name).is_some_and(|workload| workload.any_ready && !workload.is_done());
            now.duration_since(restart.time) < if protected { LONGEST_HOLD } else { LEAST_HOLD }
        });
        self.0.len() < MAX_UNFINISHED && under_way.count() < AT_A_TIME
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn outdated(revision: &str) -> Workload {
        let policy = PolicyId { namespace: None, name: "p".into() };
        Workload { wants: Some(revision.into()), settled: true, any_ready: true, ..Workload::new(&policy) }
    }

    #[test]
    fn a_workload_is_restarted_once_for_a_revision_even_across_a_spell_without_pods() {
        let (mut ledger, start) = (Ledger::default(), Timestamp::UNIX_EPOCH);
        ledger.record("w", &outdated("1"), start);
        ledger.forget_finished(&BTreeMap::new(), start + LONGEST_HOLD);
        ledger.forget_finished(&[("w".into(), outdated("1"))].into(), start + FORGET_ABSENT_AFTER * 9);

        let mut successor = Ledger::default();
        successor.restore(&outdated("1").policy, &ledger.of(&outdated("1").policy));
        assert!(!successor.is_due("w", &outdated("1")));
        assert!(successor.is_due("w", &outdated("2")));
    }

    #[test]
    fn three_restart_at_a_time_until_one_finishes_or_is_stuck() {
        let (mut ledger, start) = (Ledger::default(), Timestamp::UNIX_EPOCH);
        let mut workloads: BTreeMap<_, _> = ["a", "b", "c"].map(|name| (name.to_owned(), outdated("1"))).into();
        for (name, workload) in &workloads {
            assert!(ledger.has_room(&workloads, start));
            ledger.record(name, workload, start);
        }
        assert!(!ledger.has_room(&workloads, start + LEAST_HOLD));
        assert!(ledger.has_room(&workloads, start + LONGEST_HOLD));

        workloads.get_mut("a").unwrap().wants = None;
        ledger.forget_finished(&workloads, start);
        assert!(ledger.has_room(&workloads, start));
    }

    #[test]
    fn a_workload_that_the_pod_only_claims_as_its_owner_is_left_alone() {
        let object = json!({"spec": {"selector": {"matchLabels": {"app": "other"}}}});
        assert_eq!(outdated("1").objection(&object), Some("does not select the pods that name it"));
        assert_eq!(outdated("1").objection(&json!({"spec": {"selector": {}}})), None);
    }
}
