//! All policies at one moment, indexed so that a request's cost does not grow with their number.

use std::collections::HashMap;
use std::sync::Arc;

use crate::api::selector::{Labels, Operator};
use crate::labels::LabelPolicy;
use crate::policy::compiled::Policy;

#[derive(Default)]
pub struct Snapshot {
    /// In order of precedence: cluster policies first, then by name.
    pub trust: Vec<Arc<Policy>>,
    /// By name.
    pub labels: Vec<Arc<LabelPolicy>>,
    /// The addresses by which pods reach the API server.
    pub api_hosts: Vec<String>,
    // Each valid trust policy is in exactly one of these, under something that its namespaces must have.
    by_name: HashMap<String, Vec<usize>>,
    by_label: HashMap<String, HashMap<String, Vec<usize>>>,
    unindexed: Vec<usize>,
}

impl Snapshot {
    pub fn new(mut trust: Vec<Arc<Policy>>, mut labels: Vec<Arc<LabelPolicy>>, api_hosts: Vec<String>) -> Self {
        trust.sort_by(|a, b| a.id.cmp(&b.id));
        labels.sort_by(|a, b| a.name.cmp(&b.name));
        let mut snapshot = Self { labels, api_hosts, ..Self::default() };
        let mut popularity = Popularity::new();
        for (key, values) in trust.iter().flat_map(|policy| required_labels(policy)) {
            for value in values {
                *popularity.entry((key, value)).or_default() += 1;
            }
        }
        for (index, policy) in trust.iter().enumerate().filter(|(_, policy)| policy.problems.is_empty()) {
            snapshot.index(index, policy, &popularity);
        }
        Self { trust, ..snapshot }
    }

    fn index(&mut self, index: usize, policy: &Policy, popularity: &Popularity) {
        // A label that many policies ask for would tell them apart poorly.
        let rarest = required_labels(policy).min_by_key(|&(key, values)| {
            values.iter().filter_map(|value| popularity.get(&(key, value))).sum::<usize>()
        });
        let (buckets, keys) = if !policy.spec.target_namespaces.is_empty() {
            (&mut self.by_name, policy.spec.target_namespaces.as_slice())
        } else if let Some((key, values)) = rarest {
            (self.by_label.entry(key.clone()).or_default(), values)
        } else {
            return self.unindexed.push(index);
        };
        for key in keys {
            buckets.entry(key.clone()).or_default().push(index);
        }
    }

    /// The valid trust policies that have this namespace in scope, in order of precedence.
    pub fn in_namespace(&self, name: &str, labels: &Labels) -> Vec<&Policy> {
        let by_label = labels.iter().filter_map(|(key, value)| self.by_label.get(key)?.get(value));
        let buckets = by_label.chain(self.by_name.get(name)).chain([&self.unindexed]);
        let mut candidates: Vec<usize> = buckets.flatten().copied().collect();
        candidates.sort_unstable();
        candidates.dedup();
        let candidates = candidates.into_iter().map(|index| &*self.trust[index]);
        candidates.filter(|policy| policy.spec.namespace_selector.matches(labels)).collect()
    }
}

/// How many policies ask for each label.
type Popularity<'a> = HashMap<(&'a String, &'a String), usize>;

/// Each key that the policy's namespaces must have, with the values that it may have.
fn required_labels(policy: &Policy) -> impl Iterator<Item = (&String, &[String])> {
    let selector = &policy.spec.namespace_selector;
    let exact = selector.match_labels.iter().map(|(key, value)| (key, std::slice::from_ref(value)));
    let listed = selector.match_expressions.iter().filter(|requirement| requirement.operator == Operator::In);
    exact.chain(listed.map(|requirement| (&requirement.key, requirement.values.as_slice())))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::policy::compiled::samples::policy;

    #[test]
    fn a_namespace_gets_its_policies_once_each_with_cluster_ones_first() {
        let one_of = json!({"matchExpressions": [{"key": "env", "operator": "In", "values": ["a", "b", "a"]}]});
        let policies = [
            policy("shop/a", json!({})),
            policy("other/a", json!({})),
            policy("everywhere", json!({})),
            policy("listed", json!({"targetNamespaces": ["shop", "shop"]})),
            policy("listed-elsewhere", json!({"targetNamespaces": ["other"]})),
            policy(
                "listed-unmatched",
                json!({"targetNamespaces": ["shop"], "namespaceSelector": {"matchLabels": {"x": "y"}}}),
            ),
            policy("half-matched", json!({"namespaceSelector": {"matchLabels": {"env": "a", "x": "y"}}})),
            policy("one-of", json!({"namespaceSelector": one_of})),
            policy("invalid", json!({"sources": [{}]})),
        ];
        let snapshot = Snapshot::new(policies.map(Arc::new).into(), vec![], vec![]);
        let found = snapshot.in_namespace("shop", &from_value(json!({"env": "a"})).unwrap());
        let names: Vec<_> = found.iter().map(|policy| policy.id.name.as_str()).collect();
        assert_eq!(names, ["everywhere", "listed", "one-of", "a"]);
    }
}
