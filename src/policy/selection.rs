//! What several policies together give one pod.

use std::sync::Arc;

use super::compiled::Policy;
use super::settings::Settings;
use crate::api::selector::Labels;

pub struct Selection<'a> {
    /// The policies that apply, in order of precedence.
    pub applied: Vec<&'a Policy>,
    pub settings: Arc<Settings>,
    pub warnings: Vec<String>,
    pinned: bool,
}

impl<'a> Selection<'a> {
    /// `has_bundle` says whether a policy has ever had a good one. Pods wait for a TrustPolicy's first bundle, but not
    /// for a cluster policy's: one typo must not stop a cluster.
    pub fn new(in_namespace: &[&'a Policy], pod: &Labels, has_bundle: impl Fn(&Policy) -> bool) -> Self {
        let mut warnings = Vec::new();
        let mut applied = Vec::new();
        for &policy in in_namespace.iter().filter(|policy| policy.spec.trust.pod_selector.matches(pod)) {
            let waits = !has_bundle(policy);
            if waits && policy.id.is_cluster() {
                warnings.push(format!("{} is not applied: it has no bundle yet; see its status", policy.id));
                continue;
            }
            if let Some(pin) = applied.iter().find(|first: &&&Policy| first.pins() && !policy.id.is_cluster()) {
                warnings.push(format!("{} adds no roots: {} pins them with dropImageCertificates", policy.id, pin.id));
            } else if waits {
                warnings.push(format!("the pod waits for the first bundle of {}; see its status", policy.id));
            }
            applied.push(policy);
        }
        let pinned = applied.iter().any(|policy| policy.pins());
        Self { settings: Settings::of(&applied, &mut warnings), applied, warnings, pinned }
    }

    /// The policies whose bundles the pod mounts.
    pub fn rooted(&self) -> impl Iterator<Item = &'a Policy> {
        self.applied.iter().copied().filter(|policy| policy.id.is_cluster() || !self.pinned)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::policy::compiled::samples::policy;

    fn select(policies: &[Policy], has_bundle: bool) -> Selection<'_> {
        Selection::new(&policies.iter().collect::<Vec<_>>(), &Labels::new(), |_| has_bundle)
    }

    fn rooted(selection: &Selection) -> Vec<String> {
        selection.rooted().map(|policy| policy.config_map.clone()).collect()
    }

    #[test]
    fn roots_add_up_and_the_first_policy_wins_a_conflict() {
        let policies = [
            policy("a", json!({"variables": {"remove": ["REQUESTS_CA_BUNDLE"]}})),
            policy("b", json!({"podSelector": {"matchLabels": {"other": "pod"}}})),
            policy("shop/a", json!({"variables": {"add": ["REQUESTS_CA_BUNDLE", "AWS_CA_BUNDLE"]}})),
        ];
        let selection = select(&policies, true);
        assert_eq!(rooted(&selection), ["rootgraft-cluster-a", "rootgraft-local-a"]);
        let variables = &selection.settings.all.values;
        assert!(variables.contains_key("AWS_CA_BUNDLE") && !variables.contains_key("REQUESTS_CA_BUNDLE"));
        let warning = "ClusterTrustPolicy a and TrustPolicy shop/a conflict on REQUESTS_CA_BUNDLE; the first wins";
        assert_eq!(selection.warnings, [warning]);
    }

    #[test]
    fn a_pinned_set_takes_no_roots_from_a_trust_policy() {
        let policies =
            [policy("a", json!({"dropImageCertificates": true})), policy("shop/b", json!({"publicRoots": "Always"}))];
        let selection = select(&policies, true);
        assert_eq!(rooted(&selection), ["rootgraft-cluster-a"]);
        assert_eq!(selection.settings.helper_flags, ["--drop-image-certificates"]);
    }

    #[test]
    fn pods_wait_only_for_a_trust_policy() {
        let policies = [policy("a", json!({"dropImageCertificates": true})), policy("shop/b", json!({}))];
        let selection = select(&policies, false);
        assert_eq!(rooted(&selection), ["rootgraft-local-b"]);
        assert!(selection.warnings[0].contains("is not applied") && selection.warnings[1].contains("waits"));
    }

    #[test]
    fn the_digests_that_running_pods_carry_stay_the_same() {
        let settings = select(&[], true).settings;
        assert_eq!((settings.digest.as_str(), settings.all.digest.as_str()), ("5df2ddacada0509f", "9499c2444aeb3841"));
    }

    #[test]
    fn stating_a_default_is_no_change() {
        let stated = [policy("a", json!({"dropImageCertificates": false, "variables": {"add": ["SSL_CERT_FILE"]}}))];
        assert_eq!(select(&stated, true).settings, select(&[], true).settings);
        assert!(!select(&[], true).settings.all.values.contains_key("AWS_CA_BUNDLE"));
    }
}
