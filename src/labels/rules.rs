//! What several policies together demand of one namespace.
//!
//! Policies are taken in name order. Each narrows the values that a label may have; a demand that would leave none is
//! dropped and reported. So the outcome depends on nothing but the policies.

use std::collections::BTreeMap;

use super::LabelPolicy;
use crate::api::namespace_label_policy::RequiredLabel;

pub const ANY: &str = "*";

/// One policy's entry for one label.
#[derive(Clone, Copy)]
pub struct Demand<'a> {
    pub policy: &'a LabelPolicy,
    pub label: &'a RequiredLabel,
}

impl<'a> Demand<'a> {
    fn named_values(self) -> impl Iterator<Item = &'a str> {
        [&self.label.value].into_iter().chain(&self.label.also_allow).map(String::as_str).filter(|value| *value != ANY)
    }

    pub fn accepts(self, value: &str) -> bool {
        self.label.value == value || self.label.also_allow.iter().any(|allowed| allowed == ANY || allowed == value)
    }

    /// Says what was expected and what was `found`.
    pub fn complaint(self, found: Option<&str>) -> String {
        let values: Vec<_> = self.named_values().map(|value| format!("{value:?}")).collect();
        let expected = if self.accepts(ANY) { "set".into() } else { values.join(" or ") };
        let found = found.map_or_else(|| "it missing".into(), |value| format!("{value:?}"));
        format!("label {} must be {expected}, found {found}", self.label.key)
    }
}

/// All the demands on one label that can be met together.
pub struct Rule<'a> {
    /// What a missing label gets: the first value that all demands accept.
    pub value: &'a str,
    pub demands: Vec<Demand<'a>>,
}

pub struct Conflict<'a> {
    pub key: &'a str,
    pub winner: &'a LabelPolicy,
    pub loser: &'a LabelPolicy,
}

impl Conflict<'_> {
    pub fn describe(&self, namespace: &str) -> String {
        let Self { key, winner: LabelPolicy { name: winner, .. }, loser: LabelPolicy { name: loser, .. } } = self;
        format!("policies {winner} and {loser} conflict on label {key} of namespace {namespace}; {winner} wins")
    }
}

#[derive(Default)]
pub struct Rules<'a> {
    pub policies: Vec<&'a LabelPolicy>,
    pub required: BTreeMap<&'a str, Rule<'a>>,
    pub conflicts: Vec<Conflict<'a>>,
}

impl<'a> Rules<'a> {
    /// `policies` are in name order.
    pub fn of(policies: impl IntoIterator<Item = &'a LabelPolicy>) -> Self {
        let mut rules = Self::default();
        for policy in policies {
            for (key, rule) in rules.required.iter().filter(|(key, _)| policy.forbids(key)) {
                rules.conflicts.push(Conflict { key, winner: rule.demands[0].policy, loser: policy });
            }
            for label in &policy.spec.labels {
                if let Err(winner) = rules.add(Demand { policy, label }) {
                    rules.conflicts.push(Conflict { key: &label.key, winner, loser: policy });
                }
            }
            rules.policies.push(policy);
        }
        rules
    }

    /// Adds a demand. If it conflicts with an earlier policy, returns that policy as the error.
    fn add(&mut self, demand: Demand<'a>) -> Result<(), &'a LabelPolicy> {
        if let Some(winner) = self.forbidding(&demand.label.key).next() {
            return Err(winner);
        }
        let rule =
            self.required.entry(&demand.label.key).or_insert(Rule { value: &demand.label.value, demands: Vec::new() });
        let all = || rule.demands.iter().copied().chain([demand]);
        let common = all().flat_map(Demand::named_values).find(|value| all().all(|demand| demand.accepts(value)));
        let objecting = || all().find(|earlier| !earlier.accepts(&demand.label.value)).unwrap_or(demand).policy;
        rule.value = common.ok_or_else(objecting)?;
        rule.demands.push(demand);
        Ok(())
    }

    /// The policies that forbid touching this label. There are none if an earlier policy requires the label.
    pub fn forbidding(&self, key: &str) -> impl Iterator<Item = &'a LabelPolicy> {
        self.policies.iter().copied().filter(move |policy| !self.required.contains_key(key) && policy.forbids(key))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::labels::samples::policy;

    #[test]
    fn compatible_demands_narrow_and_an_impossible_one_loses_to_the_first_name() {
        let policies = [
            policy("a", &json!({"labels": [{"key": "k", "value": "1", "alsoAllow": ["2"]}]})),
            policy("b", &json!({"labels": [{"key": "k", "value": "2"}]})),
            policy("c", &json!({"labels": [{"key": "k", "value": "1"}]})),
        ];
        let rules = Rules::of(policies.iter().map(|policy| &**policy));
        assert_eq!((rules.required["k"].value, rules.required["k"].demands.len()), ("2", 2));
        let conflicts: Vec<_> = rules.conflicts.iter().map(|conflict| conflict.describe("n")).collect();
        assert_eq!(conflicts, ["policies b and c conflict on label k of namespace n; b wins"]);
    }

    #[test]
    fn the_first_name_decides_between_requiring_and_forbidding() {
        let requires = policy("r", &json!({"labels": [{"key": "k", "value": "1"}]}));
        let forbids = policy("f", &json!({"forbiddenLabels": ["*"]}));
        for (order, required) in [([&*requires, &*forbids], true), ([&*forbids, &*requires], false)] {
            let rules = Rules::of(order);
            assert_eq!(rules.required.contains_key("k"), required);
            assert_eq!(rules.forbidding("k").next().is_none(), required);
            assert_eq!(rules.conflicts[0].winner.name, order[0].name);
        }
    }
}
