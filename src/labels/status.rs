//! A label policy's status, from the audits of its namespaces.

use jiff::Timestamp;

use super::LabelPolicy;
use super::audit::Finding;
use super::rules::Conflict;
use crate::api::namespace_label_policy::{LabelStatus, Violation};
use crate::api::status::{Condition, READY};
use crate::policy::NAMES_IN_STATUS;
use crate::text::shortened;

pub const CONFLICT: &str = "Conflict";

#[derive(Default)]
pub struct Compliance {
    status: LabelStatus,
    has_unwritten: bool,
    first_conflict: Option<String>,
}

impl Compliance {
    pub fn add(&mut self, namespace: &str, finding: &Finding, conflicts: &[Conflict]) {
        let status = &mut self.status;
        status.matched += 1;
        if finding.complaints.is_empty() {
            status.compliant += 1;
        } else {
            status.violating += 1;
            if status.violations.len() < NAMES_IN_STATUS {
                status.violations.push(Violation {
                    namespace: namespace.into(),
                    message: shortened(finding.complaints.join("; "), 1000),
                });
            }
        }
        self.has_unwritten |= finding.changes;
        if self.first_conflict.is_none() {
            let is_involved =
                |conflict: &&Conflict| [&conflict.winner.name, &conflict.loser.name].contains(&&finding.policy.name);
            self.first_conflict = conflicts.iter().find(is_involved).map(|conflict| conflict.describe(namespace));
        }
    }

    pub fn status(self, policy: &LabelPolicy, previous: &LabelStatus, now: Timestamp) -> LabelStatus {
        let ready = if !policy.problems.is_empty() {
            Condition::new(
                READY,
                false,
                "Invalid",
                format!("The policy is not applied: {}", policy.problems.join("; ")),
            )
        } else if self.has_unwritten {
            Condition::new(READY, false, "Labelling", "Some existing namespaces are still to be labelled".into())
        } else if policy.enforces() {
            Condition::new(READY, true, "Enforcing", "Writes to namespaces in scope are judged".into())
        } else {
            Condition::new(READY, true, "Auditing", "Violations are reported, and nothing is changed".into())
        };
        let conflict = match self.first_conflict {
            Some(message) => Condition::new(CONFLICT, true, "Conflict", message),
            None => Condition::new(CONFLICT, false, "Compatible", String::new()),
        };
        let conditions =
            [ready, conflict].map(|condition| condition.following(&previous.conditions, policy.generation, now));
        LabelStatus { conditions: conditions.into(), observed_generation: policy.generation, ..self.status }
    }
}
