//! A workload under `onChange: Rollout`, and whether it may be restarted.

use serde::Deserialize;
use serde_json::Value;

use crate::api::selector::{Labels, Selector};
use crate::policy::id::PolicyId;

/// On a restarted workload's pod template.
pub const REVISION_ANNOTATION: &str = "rootgraft.dev/revision";
pub const RESTARTABLE_KINDS: [&str; 3] = ["Deployment", "StatefulSet", "DaemonSet"];

/// The sum of the pods that name one controller.
#[derive(Debug, PartialEq)]
pub struct Workload {
    /// The first policy that says `Rollout`.
    pub policy: PolicyId,
    /// The revision that its pods should have, if one of them has another.
    pub wants: Option<String>,
    /// The labels of that pod.
    pub pod_labels: Labels,
    pub any_ready: bool,
    pub all_ready: bool,
}

/// The three parts of `namespace/Kind/name`.
pub fn parts_of(workload: &str) -> [&str; 3] {
    let mut parts = workload.splitn(3, '/');
    std::array::from_fn(|_| parts.next().unwrap_or_default())
}

impl Workload {
    pub fn is_done(&self) -> bool {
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_workload_that_the_pod_only_claims_as_its_owner_is_left_alone() {
        let (policy, wants) = (PolicyId::new("", "p"), Some("1".into()));
        let workload = Workload { policy, wants, pod_labels: Labels::new(), any_ready: true, all_ready: true };
        let object = json!({"spec": {"selector": {"matchLabels": {"app": "other"}}}});
        assert_eq!(workload.objection(&object), Some("does not select the pods that name it"));
        assert_eq!(workload.objection(&json!({"spec": {"selector": {}}})), None);
    }
}
