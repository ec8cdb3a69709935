//! The loop that counts stale, refreshed and missed pods, and sums up each workload. A pod that changes is counted again alone,
//! and a namespace's pods are all counted again only when its `Scope` or one of its complete stores changes.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;

use super::census::{self, PodRecord, Standing};
use super::rollout::Workload;
use crate::control::board::Board;
use crate::control::scope::Scope;
use crate::k8s::queue::Queue;
use crate::k8s::schedule::{Ending, Lane, When};
use crate::policy::bundle_list::BundleList;
use crate::policy::compiled::Policy;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Task {
    Pod {
        namespace: Arc<str>,
        name: Arc<str>,
    },
    Recount {
        namespace: Arc<str>,
    },
    /// It is queued behind the pods of a recount. The number tells it from the end of an earlier one.
    EndOfRecount {
        namespace: Arc<str>,
        number: u64,
    },
}

/// What one pod adds to the board.
#[derive(Default, PartialEq)]
struct Contribution {
    behind: Vec<(Arc<Policy>, Standing)>,
    membership: Option<Membership>,
}

#[derive(PartialEq)]
struct Membership {
    workload: Arc<str>,
    policy: Arc<Policy>,
    is_ready: bool,
    /// The revision that the pod should have and has not, and the pod.
    outdated: Option<(String, Arc<PodRecord>)>,
}

#[derive(Default)]
struct Members {
    pods: usize,
    ready: usize,
    outdated: BTreeMap<Arc<str>, (String, Arc<PodRecord>)>,
}

struct Counter<'a> {
    board: &'a Board,
    queue: &'a Queue<Task>,
    /// By `namespace/name`. Most pods add nothing, and are not in it.
    contributions: HashMap<Arc<str>, Contribution>,
    workloads: HashMap<Arc<str>, Members>,
    /// The latest recount of each namespace that has one under way.
    recounts: HashMap<Arc<str>, (u64, Option<Arc<Scope>>)>,
    last_recount: u64,
}

/// Runs for ever.
pub async fn run(board: &Board) {
    // Counts of only some pods would be reported as if they were all.
    board.pods.listed().await;
    let queue = Queue::new("count", &board.metrics);
    let asker = queue.clone();
    let _pods = board.pods.subscribe(move |change| {
        let task = Task::Pod { namespace: change.group.as_str().into(), name: change.name.clone() };
        asker.ask(task, Lane::namespace(change.group), When::InTurn);
    });
    let asker = queue.clone();
    let _scopes = board.scopes.subscribe(move |change| {
        asker.ask(Task::Recount { namespace: change.name.clone() }, Lane::Namespace(change.name.clone()), When::InTurn);
    });
    let asker = queue.clone();
    let _projections = board.caches.made_from.subscribe(move |change| {
        asker.ask(
            Task::Recount { namespace: change.group.as_str().into() },
            Lane::namespace(change.group),
            When::InTurn,
        );
    });
    let (contributions, workloads, recounts) = Default::default();
    let counter = Mutex::new(Counter { board, queue: &queue, contributions, workloads, recounts, last_recount: 0 });
    queue.run_in_place(|task| counter.lock().work(task)).await;
}

impl Counter<'_> {
    fn work(&mut self, task: Task) -> Ending {
        match task {
            Task::Pod { namespace, name } => self.count(&namespace, &name),
            Task::Recount { namespace } => {
                self.last_recount += 1;
                self.recounts.insert(namespace.clone(), (self.last_recount, self.board.scopes.get(&(), &namespace)));
                let pods = self.board.pods.rows(&*namespace).into_keys();
                let end = Task::EndOfRecount { namespace: namespace.clone(), number: self.last_recount };
                for task in pods.map(|name| Task::Pod { namespace: namespace.clone(), name }).chain([end]) {
                    self.queue.ask(task, Lane::Namespace(namespace.clone()), When::InTurn);
                }
            }
            Task::EndOfRecount { namespace, number } => {
                if self.recounts.get(&namespace).is_some_and(|(latest, _)| *latest == number) {
                    let scope = self.recounts.remove(&namespace).and_then(|(_, scope)| scope);
                    self.board.counted.set(&(), namespace, scope);
                }
            }
        }
        Ending::Done
    }

    fn count(&mut self, namespace: &str, name: &str) {
        let found =
            self.board.pods.get(namespace, name).filter(|pod| pod.counts).zip(self.board.scopes.get(&(), namespace));
        let new = found.map(|(pod, scope)| contribution(self.board, namespace, name, &pod, &scope)).unwrap_or_default();
        let key: Arc<str> = format!("{namespace}/{name}").into();
        let old = self.contributions.remove(&key).unwrap_or_default();
        // Adding first means that a count never dips while a pod moves from one table to the other.
        for (from, other, row) in [(&new, &old, Some(())), (&old, &new, None)] {
            for (policy, standing) in &from.behind {
                if !other.behind.iter().any(|(it, its)| its == standing && it.id == policy.id) {
                    let table = match standing {
                        Standing::Missed => &self.board.missed,
                        Standing::Refreshed => &self.board.refreshed,
                        _ => &self.board.stale,
                    };
                    table.set(&policy.id, key.clone(), row);
                }
            }
        }
        if old.membership != new.membership {
            self.move_membership(&key, old.membership.as_ref(), new.membership.as_ref());
        }
        if new != Contribution::default() {
            self.contributions.insert(key, new);
        }
    }

    fn move_membership(&mut self, pod: &Arc<str>, old: Option<&Membership>, new: Option<&Membership>) {
        if let Some(old) = old
            && let Some(members) = self.workloads.get_mut(&old.workload)
        {
            members.pods -= 1;
            members.ready -= usize::from(old.is_ready);
            members.outdated.remove(pod);
        }
        if let Some(new) = new {
            let members = self.workloads.entry(new.workload.clone()).or_default();
            members.pods += 1;
            members.ready += usize::from(new.is_ready);
            members.outdated.extend(new.outdated.clone().map(|outdated| (pod.clone(), outdated)));
        }
        let left = old.filter(|old| new.is_none_or(|new| new.workload != old.workload));
        for Membership { workload, policy, .. } in left.into_iter().chain(new) {
            let summary = self.workloads.get(workload).filter(|members| members.pods > 0).map(|members| {
                let first_outdated = members.outdated.values().next();
                Arc::new(Workload {
                    policy: policy.id.clone(),
                    wants: first_outdated.map(|(revision, _)| revision.clone()),
                    pod_labels: first_outdated.map(|(_, pod)| pod.labels.clone()).unwrap_or_default(),
                    any_ready: members.ready > 0,
                    all_ready: members.ready == members.pods,
                })
            });
            if summary.is_none() {
                self.workloads.remove(workload);
            }
            self.board.workloads.set(&(), workload.clone(), summary);
        }
    }
}

fn contribution(board: &Board, namespace: &str, name: &str, pod: &Arc<PodRecord>, scope: &Scope) -> Contribution {
    let selection = scope.select(&pod.labels);
    let shared = |policy: &Policy| scope.find(policy).map(|entry| entry.policy.clone());
    let projected = pod.projection.as_ref().and_then(|name| board.caches.made_from.get(namespace, name));
    let standings = pod.standings(&selection, projected.as_deref().map(BundleList));
    let standings = standings.into_iter().filter(|(_, standing)| *standing != Standing::Current);
    let behind: Vec<_> = standings.filter_map(|(policy, standing)| Some((shared(policy)?, standing))).collect();
    let rolling = selection.applied.iter().find(|offer| offer.policy.rolls_out());
    let membership = rolling.and_then(|offer| shared(offer.policy)).map(|policy| {
        let (kind, owner) = pod.owner.as_ref().map_or(("Pod", name), |(kind, owner)| (kind, owner));
        Membership {
            workload: format!("{namespace}/{kind}/{owner}").into(),
            policy,
            is_ready: pod.ready,
            outdated: (!behind.is_empty()).then(|| (census::revision(&selection), pod.clone())),
        }
    });
    Contribution { behind, membership }
}
