//! Looks up what `decide` needs to know of the cluster, for the webhook. Nearly always the caches have it all. What
//! they lack is asked of the API server, side by side and under one deadline.

use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use tokio::time::{Instant, sleep, timeout_at};

use super::freshness::{Freshness, TIME_TO_ASK};
use super::view::Pod;
use crate::api::status::TrustStatus;
use crate::k8s::Remote;
use crate::k8s::caches::{Caches, Namespace};
use crate::policy::compiled::Policy;
use crate::policy::names;
use crate::policy::selection::{Offer, Selection};
use crate::publish::config_maps;

/// It is below the API server's timeout for the webhook.
const DEADLINE: Duration = Duration::from_secs(4);
/// A pod that is made together with its policy waits this long for the policy's first status.
const WAIT_FOR_STATUS: Duration = Duration::from_secs(2);
/// An older policy without a status has no leader working on it, and is not waited for.
const NEW_FOR: SignedDuration = SignedDuration::from_secs(30);
/// Where trust is required, a pod waits this long for a ConfigMap and its policy's status to agree.
const WAIT_FOR_BUNDLE: Duration = Duration::from_secs(3);
const LOOK_EVERY: Duration = Duration::from_millis(50);
const DRY_RUNS_AT_ONCE: usize = 8;

/// One policy that matches the pod.
struct Matching {
    policy: Arc<Policy>,
    status: Arc<TrustStatus>,
    /// The fingerprint of its ConfigMap in the pod's namespace.
    published: Option<String>,
    /// Whether that holds neither this policy's bundle nor its last one, so that a pod would start without its trust.
    is_foreign: bool,
    obstacle: Option<String>,
}

pub struct Found {
    matches: Vec<Matching>,
    pub blocked_variables: Vec<(String, String)>,
}

pub struct Lookup<'a> {
    pub caches: &'a Caches,
    pub remote: &'a Remote,
    pub freshness: &'a Freshness,
    pub namespace: &'a str,
    pub is_required: bool,
    /// False for a pod that exists already, and so has whatever ConfigMaps it will get.
    pub is_new_pod: bool,
}

impl Lookup<'_> {
    pub async fn find(&self, pod: &Pod) -> Result<Found, String> {
        let (caches, name, deadline) = (self.caches, self.namespace, Instant::now() + DEADLINE);
        let namespace = match caches.namespaces.get("", name) {
            Some(known) if !(self.is_required && self.is_new_pod) => known,
            known => Box::pin(self.ask_api_server(known, deadline)).await?,
        };
        let mut policies = caches.policies_in(name, &namespace.labels);
        policies.retain(|policy| policy.spec.trust.pod_selector.matches(pod.labels()));
        let mut found = self.cached(policies);
        if found.matches.iter().any(Matching::awaits_first_status) {
            let policies: Vec<_> = found.matches.into_iter().map(|it| it.policy).collect();
            let _ =
                timeout_at(deadline.min(Instant::now() + WAIT_FOR_STATUS), Box::pin(self.first_statuses(&policies)))
                    .await;
            found = self.cached(policies);
        }
        let patience = deadline.min(Instant::now() + WAIT_FOR_BUNDLE);
        let may_mend = |it: &Matching| it.is_foreign && it.status.bundle_digest.is_some();
        while self.is_required && self.is_new_pod && found.matches.iter().any(may_mend) && Instant::now() < patience {
            sleep(LOOK_EVERY).await;
            found = self.cached(found.matches.into_iter().map(|it| it.policy).collect());
        }
        if self.is_new_pod && (self.is_required || found.matches.iter().any(|it| it.published.is_none())) {
            // When in doubt, inject: the controller keeps trying, and the kubelet waits for it.
            let _ = timeout_at(deadline, Box::pin(self.find_obstacles(pod, &mut found))).await;
        }
        Ok(found)
    }

    /// Returns the namespace as it is now. Where trust is required, it also lets the caches' policies catch up.
    async fn ask_api_server(&self, known: Option<Arc<Namespace>>, deadline: Instant) -> Result<Arc<Namespace>, String> {
        let name = self.namespace;
        let patience = if known.is_some() { Instant::now() + TIME_TO_ASK } else { deadline };
        let catch_up = async {
            if self.is_required {
                self.freshness.catch_up(self.caches, self.remote, name, deadline).await
            } else {
                Ok(())
            }
        };
        let (live, caught_up) = tokio::join!(timeout_at(patience, self.remote.namespace(name)), catch_up);
        caught_up?;
        let live = live.map_or(Err("the API server is slow to answer".into()), |it| it.map_err(|it| it.to_string()));
        live.or_else(|cause| known.ok_or_else(|| format!("namespace {name} cannot be read: {cause}")))
    }

    fn cached(&self, policies: Vec<Arc<Policy>>) -> Found {
        let to_match = |policy: Arc<Policy>| {
            let (caches, id) = (self.caches, &policy.id);
            let (status, published) = (caches.status(id), caches.published.get(self.namespace, &policy.config_map));
            let is_earlier = || {
                published.as_deref() != Some(names::empty_fingerprint())
                    && published == caches.earlier_digests.get(id.group(), &id.name)
            };
            let is_foreign = published.is_some() && published != status.bundle_digest && !is_earlier();
            Matching { policy, status, published, is_foreign, obstacle: None }
        };
        Found { matches: policies.into_iter().map(to_match).collect(), blocked_variables: Vec::new() }
    }

    async fn first_statuses(&self, policies: &[Arc<Policy>]) {
        loop {
            let changed = self.caches.policy_seen.notified();
            if !self.cached(policies.to_vec()).matches.iter().any(Matching::awaits_first_status) {
                return;
            }
            changed.await;
        }
    }

    async fn find_obstacles(&self, pod: &Pod, Found { matches, blocked_variables }: &mut Found) {
        let mut doubtful = Vec::new();
        for (index, it) in matches.iter_mut().enumerate().filter(|(_, it)| it.offer().obstacle.is_none()) {
            let (wanted, published) = (it.status.bundle_digest.as_deref(), it.published.as_deref());
            if published.is_none() || (self.is_required && published != wanted) {
                doubtful.push((Some(index), it.policy.config_map.clone(), published.is_some()));
            }
            // The pod would not wait for the right contents, but start with these.
            if self.is_required && it.is_foreign {
                it.obstacle = Some("its bundle has not reached the namespace yet; see its status".into());
            }
        }
        if self.is_required && pod.all_containers().any(|container| !container.env_from.is_empty()) {
            let settings = Selection::new(matches.iter().map(Matching::offer), pod.labels()).settings;
            for variables in settings.sets_of_variables() {
                let name = variables.config_map();
                match self.caches.published.get(self.namespace, &name) {
                    None => doubtful.push((None, name, false)),
                    Some(found) if found != variables.digest => {
                        blocked_variables.push((name, "it has other contents".into()));
                    }
                    Some(_) => {}
                }
            }
        }
        let dry_runs = doubtful.into_iter().map(|(index, name, exists)| {
            async move { (index, config_maps::refusal(self.remote, self.namespace, &name, exists).await, name) }.boxed()
        });
        let mut dry_runs = stream::iter(dry_runs.collect::<Vec<_>>()).buffer_unordered(DRY_RUNS_AT_ONCE);
        while let Some((index, refusal, name)) = dry_runs.next().await {
            match (index.and_then(|index| matches.get_mut(index)), refusal) {
                (Some(it), Some(cause)) => it.obstacle = Some(cause),
                (None, Some(cause)) => blocked_variables.push((name, cause)),
                (_, None) => {}
            }
        }
    }
}

impl Found {
    pub fn offers(&self) -> Vec<Offer<'_>> {
        self.matches.iter().map(Matching::offer).collect()
    }
}

impl Matching {
    /// Pods wait for a TrustPolicy anyway.
    fn awaits_first_status(&self) -> bool {
        self.status.observed_generation == 0
            && self.policy.id.is_cluster()
            && Timestamp::now().duration_since(self.policy.created) < NEW_FOR
    }

    fn offer(&self) -> Offer<'_> {
        let offer = Offer::from_status(&self.policy, &self.status);
        // While a change is on its way, the pod gets what its namespace has, and that may be older or newer.
        let published = self.published.as_deref().filter(|found| *found != names::empty_fingerprint());
        let digest = offer.digest.map(|reported| published.unwrap_or(reported));
        Offer { digest, obstacle: offer.obstacle.or(self.obstacle.as_deref()), ..offer }
    }
}
