//! The loop that writes each trust policy's status. A burst of changes costs one write.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::gauges::Gauges;
use super::status::{Findings, PodCounts, Sample, event_for, is_news};
use crate::api::status::TrustStatus;
use crate::bundle::resolved::Resolution;
use crate::control::board::{Board, lane_of};
use crate::k8s::Remote;
use crate::k8s::events::Occurrence;
use crate::k8s::queue::{Queue, Width, rest_of};
use crate::k8s::request::Failure;
use crate::k8s::schedule::{Ending, When};
use crate::k8s::status::{CACHE_LAG, Subject};
use crate::k8s::table::{Subscription, Table};
use crate::metrics::TRUST;
use crate::policy::NAMES_IN_STATUS;
use crate::policy::compiled::Policy;
use crate::policy::id::PolicyId;

const WIDTH: Width = Width { total: 4, per_namespace: 1, per_cluster_policy: 1 };
/// How long changes are gathered before the status is worked out.
const GATHER: Duration = Duration::from_millis(100);
/// The least time between two writes of one status: for news, and when only counts have changed.
const SPACING_OF_NEWS: Duration = Duration::from_millis(500);
const SPACING_OF_COUNTS: Duration = Duration::from_secs(3);
/// How long a status waits for publishing and counting to catch up, before it says that they have not.
const PATIENCE: Duration = Duration::from_secs(2);

pub trait Statuses: Sync {
    fn write_status(&self, policy: &Policy, status: &TrustStatus) -> impl Future<Output = Result<(), Failure>> + Send;
}

impl Statuses for Remote {
    async fn write_status(&self, policy: &Policy, status: &TrustStatus) -> Result<(), Failure> {
        subject(policy).write_status(self, TRUST, status).await
    }
}

/// What is remembered of a policy between turns.
#[derive(Clone, Default)]
struct Memory {
    uid: String,
    /// The cache may not show it yet.
    just_written: Option<(Arc<TrustStatus>, Instant)>,
    catching_up_since: Option<Instant>,
}

struct Reporter<'a> {
    board: &'a Board,
    memories: Mutex<HashMap<PolicyId, Memory>>,
    gauges: Mutex<Gauges<'a>>,
}

/// Runs for ever.
pub async fn run(board: &Board, statuses: &impl Statuses) {
    let queue = Queue::new("report", &board.metrics);
    let _by_name = (
        follow_by_name(&queue, &board.resolutions),
        follow_by_name(&queue, &board.scoped),
        follow_by_name(&queue, &board.caches.statuses),
    );
    let _sets =
        [&board.reach, &board.stale, &board.missed, &board.refreshed].map(|table| follow_by_group(&queue, table));
    let _causes = [&board.blocked, &board.not_restarted].map(|table| follow_by_group(&queue, table));
    let _restarts = follow_by_group(&queue, &board.restarts);
    let asker = queue.clone();
    let _counted = board.counted.subscribe(move |change| {
        change.new.iter().flat_map(|scope| &scope.policies).for_each(|entry| ask(&asker, entry.policy.id.clone()));
    });
    let (asker, caches) = (queue.clone(), board.caches.clone());
    let _published = board.caches.published.subscribe(move |change| {
        if let Some(policy) = caches.publisher_of(change.group, change.name) {
            ask(&asker, policy);
        }
    });

    let reporter = Reporter { board, memories: Mutex::default(), gauges: Gauges::new(&board.metrics).into() };
    queue.run(|running| WIDTH.room(running), |id| reporter.report(statuses, id)).await;
}

fn ask(queue: &Queue<PolicyId>, id: PolicyId) {
    let lane = lane_of(&id);
    queue.ask(id, lane, When::After(GATHER));
}

fn follow_by_name<V: Clone + PartialEq>(
    queue: &Arc<Queue<PolicyId>>,
    table: &Table<String, V>,
) -> Subscription<String, V> {
    let queue = queue.clone();
    table.subscribe(move |change| ask(&queue, PolicyId::new(change.group, change.name)))
}

fn follow_by_group<V: Clone + PartialEq>(
    queue: &Arc<Queue<PolicyId>>,
    table: &Table<PolicyId, V>,
) -> Subscription<PolicyId, V> {
    let queue = queue.clone();
    table.subscribe(move |change| ask(&queue, change.group.clone()))
}

impl Reporter<'_> {
    async fn report(&self, statuses: &impl Statuses, id: PolicyId) -> Ending {
        let remembered = self.memories.lock().remove(&id);
        let Some(policy) = self.board.caches.policy(&id) else {
            self.gauges.lock().remove(&id);
            return Ending::Done;
        };
        let new = || Memory { uid: policy.uid.clone(), ..Memory::default() };
        let mut memory = remembered.filter(|memory| memory.uid == policy.uid).unwrap_or_else(new);
        let ending = self.update(statuses, &policy, &mut memory).await;
        self.memories.lock().insert(id, memory);
        ending
    }

    async fn update(&self, statuses: &impl Statuses, policy: &Arc<Policy>, memory: &mut Memory) -> Ending {
        let (board, id) = (self.board, &policy.id);
        // The loops that are behind will ask again.
        let is_scoped = board.scoped.get(id.group(), &id.name).as_ref() == Some(policy);
        let Some(resolution) = board.resolution(policy).filter(|it| is_scoped && it.policy == *policy) else {
            return Ending::Done;
        };
        memory.just_written.take_if(|(_, time)| time.elapsed() >= CACHE_LAG);
        let previous = memory.just_written.as_ref().map_or_else(|| board.caches.status(id), |(it, _)| it.clone());

        let findings = findings(board, resolution);
        // Admission applies a policy from when its status has a digest, so the first one does not wait.
        let is_first_bundle = previous.bundle_digest.is_none() && findings.resolution.bundle.is_some();
        if findings.are_final() {
            memory.catching_up_since = None;
        } else if let Some(rest) = rest_of(PATIENCE, *memory.catching_up_since.get_or_insert_with(Instant::now))
            && !is_first_bundle
        {
            return Ending::AgainAfter(rest);
        }

        let status = findings.status(&previous, (board.clock)());
        self.gauges.lock().show(id, &status);
        let last_write = memory.just_written.as_ref().map(|(_, time)| *time);
        if status == *previous {
            // Once the cache has had its time, it is checked for what was written.
            return last_write.and_then(|time| rest_of(CACHE_LAG, time)).map_or(Ending::Done, Ending::AgainAfter);
        }
        let spacing = if is_news(&status, &previous) { SPACING_OF_NEWS } else { SPACING_OF_COUNTS };
        if let Some(rest) = last_write.and_then(|time| rest_of(spacing, time)).filter(|_| !is_first_bundle) {
            return Ending::AgainAfter(rest);
        }
        if let Err(failure) = statuses.write_status(policy, &status).await {
            return Ending::from(&failure);
        }
        if let Some((is_warning, reason, note)) = event_for(&status, &previous) {
            let regarding = subject(policy).reference();
            board.announcer.announce(Occurrence { regarding, related: None, is_warning, reason, note });
        }
        memory.just_written = Some((status.into(), Instant::now()));
        Ending::AgainAfter(CACHE_LAG)
    }
}

fn findings(board: &Board, resolution: Arc<Resolution>) -> Findings {
    let policy = &resolution.policy;
    let (mut published, mut pending, mut blocked, mut is_counted) = (0, 0, Sample::default(), true);
    for namespace in board.reach.rows(&policy.id).into_keys() {
        let counted = board.counted.get(&(), &namespace);
        is_counted &= counted
            .as_ref()
            .and_then(|scope| scope.find(policy))
            .is_some_and(|entry| entry.policy == *policy && entry.offer().digest == resolution.digest());
        let Some(digest) = resolution.digest() else { continue };
        if board.caches.published.get(&*namespace, &policy.config_map).is_some_and(|found| found == digest) {
            published += 1;
        } else if let Some(cause) = board.blocked.get(&policy.id, &namespace) {
            blocked.count += 1;
            blocked.first.extend(blocked.first.is_empty().then(|| format!("{namespace}: {cause}")));
        } else {
            pending += 1;
        }
    }
    let pods = is_counted.then(|| PodCounts {
        stale: sample(&board.stale, &policy.id, |pod, ()| pod.into()),
        missed: sample(&board.missed, &policy.id, |pod, ()| pod.into()),
        refreshed: sample(&board.refreshed, &policy.id, |pod, ()| pod.into()),
        not_restarted: sample(&board.not_restarted, &policy.id, |workload, cause| format!("{workload} {cause}")),
    });
    let restarts = board.restarts.rows(&policy.id).into_values().collect();
    Findings { resolution, published, pending, blocked, pods, restarts }
}

fn sample<V: Clone + PartialEq>(table: &Table<PolicyId, V>, id: &PolicyId, show: impl Fn(&str, V) -> String) -> Sample {
    let (count, first) = table.head(id, NAMES_IN_STATUS);
    Sample { count, first: first.into_iter().map(|(name, value)| show(&name, value)).collect() }
}

fn subject(policy: &Policy) -> Subject<'_> {
    let id = &policy.id;
    Subject { kind: id.kind(), namespace: id.namespace.as_deref(), name: &id.name, uid: &policy.uid }
}
