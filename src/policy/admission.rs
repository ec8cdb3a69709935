//! What is said about a policy when it is applied, beyond its own problems.

use std::sync::Arc;

use super::Installation;
use super::compiled::Policy;
use super::permissions::Permission;
use crate::api::selector::Labels;
use crate::bundle::gather::{Gathered, Reason};
use crate::labels::LabelPolicy;
use crate::labels::rules::Rules;
use crate::review::admission::{User, Verdict};

pub fn lacks(user: &User, field: &str, permission: &Permission) -> String {
    let Permission { verb, resource, namespace, name, .. } = permission;
    let name = name.as_ref().map(|name| format!("/{name}")).unwrap_or_default();
    let place =
        namespace.as_ref().map_or_else(|| "every namespace".into(), |namespace| format!("namespace {namespace}"));
    format!("{field}: {} may not {verb} {resource}{name} in {place}, which this field needs", user.username)
}

/// What is in the policy itself can be put right now. Other sources may come later, so they are only warned of.
pub fn judge_sources(policy: &Policy, gathered: Gathered, installation: &Installation) -> Verdict {
    let (mut refusals, mut warnings) = (Vec::new(), Vec::new());
    for failure in gathered.bundle.err().unwrap_or_default() {
        let is_own_fault = failure.inline && failure.reason == Reason::SourceInvalid;
        if is_own_fault { &mut refusals } else { &mut warnings }.push(failure.message);
    }
    for name in policy.spec.target_namespaces.iter().filter(|name| installation.excludes(name)) {
        warnings.push(format!("namespace {name} is excluded from rootgraft, so the policy has no effect there"));
    }
    if policy.rolls_out() && !installation.rollouts {
        warnings.push("spec.onChange: this installation has rollouts switched off, so pods are only reported".into());
    }
    warnings.extend(gathered.warnings);
    warnings.dedup();
    Verdict::deny_any(&refusals, warnings)
}

/// One warning for each other policy and label that `policy` conflicts with, in namespaces that exist or might.
pub fn label_conflicts<'a>(
    policy: &LabelPolicy,
    stored: &[Arc<LabelPolicy>],
    namespaces: impl Iterator<Item = (&'a str, &'a Labels)>,
) -> Vec<String> {
    let others = stored.iter().map(|other| &**other).filter(|other| other.name != policy.name);
    let mut policies: Vec<_> = others.filter(|other| other.enforces()).chain([policy]).collect();
    policies.sort_by_key(|policy| &policy.name);
    let typical: Vec<_> = policies.iter().flat_map(|policy| policy.typical_namespaces()).collect();
    let mut found = std::collections::BTreeMap::new();
    let mut visit = |name: &str, labels: &Labels| {
        if !policy.matches(name, labels) {
            return;
        }
        for conflict in Rules::of(policies.iter().copied().filter(|policy| policy.matches(name, labels))).conflicts {
            let pair = [&conflict.winner.name, &conflict.loser.name];
            if pair.contains(&&policy.name) {
                found.entry((pair, conflict.key)).or_insert_with(|| conflict.describe(name));
            }
        }
    };
    namespaces.for_each(|(name, labels)| visit(name, labels));
    for (name, labels) in &typical {
        visit(name, labels);
    }
    found.into_values().collect()
}
