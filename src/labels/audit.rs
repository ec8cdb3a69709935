//! Checks an existing namespace against the policies, and works out which labels to write.

use std::sync::Arc;

use super::LabelPolicy;
use super::rules::{Conflict, Demand, Rules};
use crate::api::namespace_label_policy::Existing;
use crate::api::selector::Labels;

#[derive(Default)]
pub struct Audit<'a> {
    /// Every policy that matches, with what it finds wrong.
    pub findings: Vec<Finding<'a>>,
    pub conflicts: Vec<Conflict<'a>>,
    /// The labels to write.
    pub changes: Labels,
}

pub struct Finding<'a> {
    pub policy: &'a LabelPolicy,
    pub complaints: Vec<String>,
    /// Whether `changes` holds something that this policy asked for.
    pub changes: bool,
}

impl<'a> Audit<'a> {
    /// `policies` are in name order.
    pub fn of(policies: &'a [Arc<LabelPolicy>], name: &str, labels: &Labels) -> Self {
        let matching = || policies.iter().map(|policy| &**policy).filter(|policy| policy.matches(name, labels));
        let rules = Rules::of(matching().filter(|policy| policy.enforces()));
        let mut audit = Self::default();
        for policy in matching() {
            let mut finding = Finding { policy, complaints: Vec::new(), changes: false };
            for label in &policy.spec.labels {
                let (demand, found) = (Demand { policy, label }, labels.get(&label.key).map(String::as_str));
                if found.is_some_and(|value| demand.accepts(value)) {
                    continue;
                }
                let may_write = match policy.spec.existing.unwrap_or_default() {
                    Existing::AddMissing => found.is_none(),
                    Existing::Overwrite => true,
                    Existing::Report => false,
                };
                let mut complaint = demand.complaint(found);
                // There is no such rule if the policy only audits, or lost a conflict over this label.
                let rule = rules.required.get(label.key.as_str());
                match rule.filter(|rule| rule.demands.iter().any(|kept| kept.policy.name == policy.name)) {
                    Some(rule) if may_write => {
                        audit.changes.insert(label.key.clone(), rule.value.into());
                        finding.changes = true;
                    }
                    None if may_write && !policy.enforces() => {
                        complaint = format!("{complaint} (Enforce would set {:?})", label.value);
                    }
                    _ => {}
                }
                finding.complaints.push(complaint);
            }
            audit.findings.push(finding);
        }
        Self { conflicts: rules.conflicts, ..audit }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::labels::samples::policy;

    #[test]
    fn existing_and_action_decide_what_is_written() {
        let cases = [
            ("Enforce", "AddMissing", json!({"missing": "1"})),
            ("Enforce", "Overwrite", json!({"missing": "1", "wrong": "1"})),
            ("Enforce", "Report", json!({})),
            ("Audit", "Overwrite", json!({})),
        ];
        for (action, existing, expected) in cases {
            let labels = ["missing", "wrong", "fine"].map(|key| json!({"key": key, "value": "1", "alsoAllow": ["2"]}));
            let policies = [policy("p", &json!({"labels": labels, "action": action, "existing": existing}))];
            let audit =
                Audit::of(&policies, "n", &from_value(json!({"wrong": "3", "fine": "2", "other": "x"})).unwrap());
            assert_eq!(json!(audit.changes), expected, "{action} {existing}");
            let complaints = &audit.findings[0].complaints;
            assert_eq!(complaints.len(), 2);
            assert!(complaints[1].starts_with(r#"label wrong must be "1" or "2", found "3""#));
            assert_eq!(complaints[1].contains("would set"), action == "Audit");
        }
    }
}
