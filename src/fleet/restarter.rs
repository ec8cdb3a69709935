//! The loop that restarts workloads for `onChange: Rollout`.
//!
//! It has two queues. One takes note of each change to a workload at once. In the other, workloads that are due wait
//! for the ledger to have room, and namespaces take turns.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::ledger::{Ledger, Sight};
use super::rollout::{RESTARTABLE_KINDS, Workload, parts_of};
use crate::api::status::{Restart, whole_seconds};
use crate::bundle::complete::MAX_POLICY_BYTES;
use crate::control::board::Board;
use crate::k8s::events::{Occurrence, reference};
use crate::k8s::queue::Queue;
use crate::k8s::request::Failure;
use crate::k8s::schedule::{Ending, Lane, When};
use crate::metrics::TRUST;
use crate::policy::bundle_list::BundleList;
use crate::policy::id::PolicyId;
use crate::policy::names;
use crate::policy::syntax::is_dns_subdomain;

/// A revision must stand this long, so that one change to several sources is one restart, and every kubelet has it.
const SETTLE: Duration = Duration::from_secs(2);
/// Workloads are not watched, so one that was left alone is looked at again after this long.
const RECHECK: Duration = Duration::from_secs(15);
/// Keeps thousands of those from becoming a flood of calls.
const REST_AFTER_LOOK: Duration = Duration::from_millis(100);
/// How often the ledger is reviewed while a restart holds a place, and while none does.
const BUSY_REVIEW: Duration = Duration::from_secs(1);
const QUIET_REVIEW: Duration = Duration::from_secs(30);

pub enum Attempt {
    Restarted { uid: String },
    LeftAlone(&'static str),
}

pub trait Workloads: Sync {
    fn restart(&self, name: &str, workload: &Workload) -> impl Future<Output = Result<Attempt, Failure>> + Send;
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum News {
    Workload(Arc<str>),
    ReviewLedger,
}

/// A workload that is due for a restart.
struct Candidate {
    policy: PolicyId,
    revision: Option<String>,
    since: Instant,
}

struct Restarter<'a> {
    board: &'a Board,
    news: Arc<Queue<News>>,
    turns: Arc<Queue<Arc<str>>>,
    ledger: Mutex<Ledger>,
    candidates: Mutex<HashMap<Arc<str>, Candidate>>,
}

/// Takes over the restarts that the last leader recorded.
pub fn restore(board: &Board) {
    for group in board.caches.statuses.groups() {
        for (name, status) in board.caches.statuses.rows(&group) {
            for restart in &status.restarts {
                board.restarts.set(&PolicyId::new(&group, &name), restart.workload.as_str(), Some(restart.clone()));
            }
        }
    }
}

/// Runs for ever.
pub async fn run(board: &Board, workloads: &impl Workloads) {
    let mut ledger = Ledger::default();
    for policy in board.restarts.groups() {
        for restart in board.restarts.rows(&policy).into_values() {
            ledger.record(&policy, restart);
        }
    }
    let (news, turns) = (Queue::new("restart", &board.metrics), Queue::new("restart", &board.metrics));
    news.ask(News::ReviewLedger, Lane::Shared, When::InTurn);
    let asker = news.clone();
    let _workloads = board.workloads.subscribe(move |change| {
        asker.ask(News::Workload(change.name.clone()), Lane::namespace(parts_of(change.name)[0]), When::InTurn);
    });
    let restarter = Restarter { board, news, turns, ledger: ledger.into(), candidates: Mutex::default() };
    let take_note = |news| match news {
        News::Workload(name) => restarter.consider(&name),
        News::ReviewLedger => restarter.review_ledger(),
    };
    tokio::join!(
        restarter.news.run_in_place(take_note),
        restarter
            .turns
            .run(|running| restarter.ledger.lock().room(running), |name| restarter.take_turn(workloads, name)),
    );
}

impl Restarter<'_> {
    fn due(&self, name: &str) -> Option<Arc<Workload>> {
        self.board.workloads.get(&(), name).filter(|workload| self.ledger.lock().is_due(name, workload))
    }

    fn consider(&self, name: &Arc<str>) -> Ending {
        if self.ledger.lock().contains(name) {
            self.news.ask(News::ReviewLedger, Lane::Shared, When::After(BUSY_REVIEW / 4));
        }
        let due = self.due(name);
        let is_known = |candidate: &Candidate| {
            due.as_ref().is_some_and(|due| (&due.policy, &due.wants) == (&candidate.policy, &candidate.revision))
        };
        if self.candidates.lock().get(name).is_some_and(is_known) {
            return Ending::Done;
        }
        self.withdraw(name);
        let Some(workload) = due else { return Ending::Done };
        let candidate =
            Candidate { policy: workload.policy.clone(), revision: workload.wants.clone(), since: Instant::now() };
        self.candidates.lock().insert(name.clone(), candidate);
        let [namespace, kind, object_name] = parts_of(name);
        if !self.board.installation.rollouts {
            self.object(name, "is left alone: this installation has rollouts switched off".into());
        } else if RESTARTABLE_KINDS.contains(&kind) && is_dns_subdomain(object_name) {
            self.turns.ask(name.clone(), Lane::namespace(namespace), When::After(SETTLE));
        } else {
            self.object(name, "is not a Deployment, StatefulSet or DaemonSet".into());
        }
        Ending::Done
    }

    fn object(&self, name: &Arc<str>, cause: String) {
        if let Some(candidate) = self.candidates.lock().get(name) {
            self.board.not_restarted.set(&candidate.policy, name.clone(), Some(cause));
        }
    }

    fn withdraw(&self, name: &Arc<str>) {
        if let Some(candidate) = self.candidates.lock().remove(name) {
            self.board.not_restarted.set(&candidate.policy, name.clone(), None);
        }
    }

    fn review_ledger(&self) -> Ending {
        let board = self.board;
        let look_at = |name: &str| match board.workloads.get(&(), name) {
            _ if !board.is_counted(parts_of(name)[0]) => Sight::NotCounted,
            Some(workload) => Sight::Pods(workload),
            None => Sight::NoPods,
        };
        let mut ledger = self.ledger.lock();
        for (policy, restart) in ledger.review(look_at, (board.clock)()) {
            board.restarts.set(&policy, restart.workload, None);
        }
        self.turns.wake();
        if ledger.is_empty() {
            return Ending::Done;
        }
        Ending::AgainAfter(if ledger.holds_places() { BUSY_REVIEW } else { QUIET_REVIEW })
    }

    async fn take_turn(&self, workloads: &impl Workloads, name: Arc<str>) -> Ending {
        let candidate = self.candidates.lock().get(&name).map(|it| (it.revision.clone(), it.since.elapsed()));
        let Some((workload, (revision, stood))) = self.due(&name).zip(candidate) else { return Ending::Done };
        if revision != workload.wants || stood < SETTLE || !self.new_pods_would_be_current(&name, &workload) {
            return Ending::AgainAfter(SETTLE / 2);
        }
        if self.ledger.lock().is_full_for(&name, &workload.policy) {
            self.object(
                &name,
                "waits, because too many earlier restarts have not brought their pods up to date".into(),
            );
            return Ending::AgainAfter(RECHECK);
        }
        match workloads.restart(&name, &workload).await {
            Ok(Attempt::Restarted { uid }) => {
                self.record(&name, &workload, &uid);
                Ending::Done
            }
            Ok(Attempt::LeftAlone(objection)) => {
                self.object(&name, objection.into());
                sleep(REST_AFTER_LOOK).await;
                Ending::AgainAfter(RECHECK)
            }
            Err(failure) => {
                self.board.metrics.reconcile_failed(TRUST);
                self.object(&name, format!("could not be restarted: {failure}"));
                Ending::from(&failure)
            }
        }
    }

    /// Each bundle has to be in the workload's namespace and in its policy's status, and not about to change again.
    fn new_pods_would_be_current(&self, name: &str, workload: &Workload) -> bool {
        let (board, [namespace, ..]) = (self.board, parts_of(name));
        let Some(scope) = board.scopes.get(&(), namespace).filter(|_| board.is_counted(namespace)) else {
            return false;
        };
        let selection = scope.select(&workload.pod_labels);
        let bundles = selection.rooted().map(|offer| offer.policy.config_map.as_str());
        let projection = names::projection(bundles, selection.settings.projects_public_roots);
        // Past its limit a complete store is not kept up, and new pods do without it.
        let bytes = selection.rooted().map(|offer| offer.bytes).sum::<usize>();
        let projected = board.caches.made_from.get(namespace, &projection).filter(|_| bytes <= MAX_POLICY_BYTES);
        selection.rooted().all(|offer| {
            let policy = offer.policy;
            let resolution = board.resolution(policy).filter(|it| *it.policy == *policy && !it.is_flapping);
            offer.digest.is_some()
                && resolution.is_some_and(|resolution| resolution.digest() == offer.digest)
                && board.caches.published.get(namespace, &policy.config_map).as_deref() == offer.digest
                && projected.as_ref().is_none_or(|list| BundleList(list).digest_of(&policy.config_map) == offer.digest)
                && board.caches.status(&policy.id).bundle_digest.as_deref() == offer.digest
        })
    }

    fn record(&self, name: &Arc<str>, workload: &Workload, uid: &str) {
        let (board, policy) = (self.board, &workload.policy);
        let revision = workload.wants.clone().unwrap_or_default();
        let restart = Restart { workload: name.to_string(), revision, time: whole_seconds((board.clock)()) };
        let earlier_policy = self.ledger.lock().record(policy, restart.clone());
        if let Some(earlier) = earlier_policy.filter(|earlier| earlier != policy) {
            board.restarts.set(&earlier, name.clone(), None);
        }
        board.restarts.set(policy, name.clone(), Some(restart));
        // It may have become due for another revision while the call was under way.
        self.withdraw(name);
        self.consider(name);

        let [namespace, kind, name] = parts_of(name);
        board.announcer.announce(Occurrence {
            regarding: reference("apps/v1", kind, Some(namespace), name, uid),
            related: None,
            is_warning: false,
            reason: "TrustChanged".into(),
            note: format!("Restarted, because its pods lack the current roots or settings of {policy}"),
        });
    }
}
