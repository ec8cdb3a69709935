//! Restarts that have not yet had their effect, and how many more may begin. The record lives in the policies'
//! status, where GitOps cannot revert it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::rollout::{Workload, parts_of};
use crate::api::status::Restart;
use crate::k8s::schedule::{Lane, Room};
use crate::policy::id::PolicyId;

const AT_A_TIME: usize = 3;
/// A restart holds its place for this long even if the workload has no ready pod to protect.
const LEAST_HOLD: SignedDuration = SignedDuration::from_secs(10);
/// A rollout that is stuck gives way to the next after this long.
const LONGEST_HOLD: SignedDuration = SignedDuration::from_mins(5);
/// A workload can be without pods for a while, as with the Recreate strategy.
const FORGET_ABSENT_AFTER: SignedDuration = SignedDuration::from_hours(1);
/// Bounds a policy's status. With this many restarts that did not help, more will not either.
const MAX_UNFINISHED: usize = 500;
/// Keeps one namespace from using that up.
const MAX_UNFINISHED_IN_NAMESPACE: usize = 100;

/// What is known of a restarted workload.
pub enum Sight {
    /// Its namespace's pods are still being counted.
    NotCounted,
    NoPods,
    Pods(Arc<Workload>),
}

#[derive(Default)]
pub struct Ledger {
    /// By workload.
    restarts: BTreeMap<String, (PolicyId, Restart)>,
    /// The namespace of each restart that holds a place.
    holding: Vec<Lane>,
}

impl Ledger {
    /// Returns the policy under which an earlier restart of the workload was recorded.
    pub fn record(&mut self, policy: &PolicyId, restart: Restart) -> Option<PolicyId> {
        self.holding.push(Lane::namespace(parts_of(&restart.workload)[0]));
        self.restarts.insert(restart.workload.clone(), (policy.clone(), restart)).map(|(earlier, _)| earlier)
    }

    pub fn is_empty(&self) -> bool {
        self.restarts.is_empty()
    }

    pub fn holds_places(&self) -> bool {
        !self.holding.is_empty()
    }

    pub fn contains(&self, name: &str) -> bool {
        self.restarts.contains_key(name)
    }

    /// Whether the workload has outdated pods and has not been restarted for this revision.
    pub fn is_due(&self, name: &str, workload: &Workload) -> bool {
        let restarted_for = self.restarts.get(name).map(|(_, restart)| &restart.revision);
        workload.wants.is_some() && restarted_for != workload.wants.as_ref()
    }

    pub fn is_full_for(&self, name: &str, policy: &PolicyId) -> bool {
        let others = || self.restarts.iter().filter(|(other, _)| *other != name);
        others().filter(|(_, (owner, _))| owner == policy).count() >= MAX_UNFINISHED
            || others().filter(|(other, _)| parts_of(other)[0] == parts_of(name)[0]).count()
                >= MAX_UNFINISHED_IN_NAMESPACE
    }

    /// Frees the places of restarts that no longer need one. Removes and returns those that have had their effect.
    pub fn review(&mut self, look_at: impl Fn(&str) -> Sight, now: Timestamp) -> Vec<(PolicyId, Restart)> {
        self.holding.clear();
        let is_finished = |name: &String, (_, restart): &mut (PolicyId, Restart)| {
            let age = now.duration_since(restart.time);
            let (is_finished, protects_pods) = match look_at(name) {
                Sight::NotCounted => (false, true),
                Sight::NoPods => (age >= FORGET_ABSENT_AFTER, false),
                Sight::Pods(workload) => (
                    workload.wants.is_none() && (workload.all_ready || age >= LONGEST_HOLD),
                    workload.any_ready && !workload.is_done(),
                ),
            };
            if !is_finished && age < if protects_pods { LONGEST_HOLD } else { LEAST_HOLD } {
                self.holding.push(Lane::namespace(parts_of(name)[0]));
            }
            is_finished
        };
        self.restarts.extract_if(.., is_finished).map(|(_, finished)| finished).collect()
    }

    /// Three restarts go on at a time. A namespace that has all three does not shut out the others: they get a fourth.
    pub fn room(&self, beginning: &[Lane]) -> Room {
        let mut by_namespace = HashMap::<_, usize>::new();
        for lane in self.holding.iter().chain(beginning) {
            *by_namespace.entry(lane).or_default() += 1;
        }
        let counted: usize = by_namespace.values().map(|&places| places.min(AT_A_TIME - 1)).sum();
        let full = by_namespace.iter().filter(|(_, places)| **places >= AT_A_TIME);
        Room {
            for_urgent: false,
            for_others: counted < AT_A_TIME,
            full_lanes: full.map(|(&lane, _)| lane.clone()).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::selector::Labels;

    const START: Timestamp = Timestamp::UNIX_EPOCH;

    fn wanting(revision: Option<&str>) -> Workload {
        let (policy, wants) = (PolicyId::new("", "p"), revision.map(Into::into));
        Workload { policy, wants, pod_labels: Labels::new(), any_ready: true, all_ready: true }
    }

    fn ledger_of(workloads: &[&str]) -> Ledger {
        let mut ledger = Ledger::default();
        for &workload in workloads {
            ledger.record(
                &PolicyId::new("", "p"),
                Restart { workload: workload.into(), revision: "1".into(), time: START },
            );
        }
        ledger
    }

    fn has_room(ledger: &Ledger, namespace: &str) -> bool {
        let room = ledger.room(&[]);
        room.for_others && !room.full_lanes.contains(&Lane::namespace(namespace))
    }

    #[test]
    fn a_workload_is_restarted_once_for_a_revision_even_across_a_spell_without_pods() {
        let mut ledger = ledger_of(&["w"]);
        ledger.review(|_| Sight::NoPods, START + LONGEST_HOLD);
        ledger.review(|_| Sight::NotCounted, START + FORGET_ABSENT_AFTER * 8);
        ledger.review(|_| Sight::Pods(wanting(Some("1")).into()), START + FORGET_ABSENT_AFTER * 9);
        assert!(!ledger.is_due("w", &wanting(Some("1"))));
        assert!(ledger.is_due("w", &wanting(Some("2"))));
    }

    #[test]
    fn three_restart_at_a_time_until_one_finishes_or_is_stuck() {
        let (mut ledger, unfinished) =
            (ledger_of(&["a/D/1", "a/D/2", "b/D/1"]), |_: &str| Sight::Pods(wanting(Some("1")).into()));
        ledger.review(unfinished, START + LEAST_HOLD);
        assert!(!has_room(&ledger, "a") && !has_room(&ledger, "c"));
        ledger.review(unfinished, START + LONGEST_HOLD);
        assert!(has_room(&ledger, "a"));

        let finished = ledger.review(|name| Sight::Pods(wanting(Some("1").filter(|_| name != "b/D/1")).into()), START);
        assert!(finished.len() == 1 && has_room(&ledger, "a"));
    }

    #[test]
    fn a_namespace_that_holds_every_place_leaves_one_for_the_others() {
        let ledger = ledger_of(&["a/D/1", "a/D/2", "a/D/3"]);
        assert!(!has_room(&ledger, "a") && has_room(&ledger, "b"));
        assert!(!has_room(&ledger_of(&["a/D/1", "a/D/2", "a/D/3", "b/D/1"]), "c"));
    }

    #[test]
    fn restarts_that_did_not_help_stop_only_their_own_namespace() {
        let names: Vec<_> = (0..MAX_UNFINISHED_IN_NAMESPACE).map(|number| format!("a/D/{number}")).collect();
        let (ledger, policy) =
            (ledger_of(&names.iter().map(String::as_str).collect::<Vec<_>>()), PolicyId::new("", "p"));
        assert_eq!(["a/D/new", "a/D/0", "b/D/new"].map(|name| ledger.is_full_for(name, &policy)), [true, false, false]);
    }
}
