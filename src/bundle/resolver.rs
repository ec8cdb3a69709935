//! Keeps each policy's bundle in step with its sources.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{FutureExt, StreamExt, stream};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::gather::{Audience, Gathered, Reason};
use super::resolved::Bundle;
use super::sources::SourceKind;
use crate::certs;
use crate::contract::digest;
use crate::k8s::caches::Caches;
use crate::k8s::lookups::Cluster;
use crate::k8s::request::CONCURRENCY;
use crate::k8s::snapshot::Snapshot;
use crate::policy::compiled::Policy;
use crate::policy::id::PolicyId;
use crate::policy::names;
use crate::policy::reference::Reference;
use crate::report::status::Reading;

/// Certificates expire without any change to their source.
const REREAD: Duration = Duration::from_mins(10);
const RETRY: Duration = Duration::from_secs(3);

/// A namespace and name. `None` stands for every ClusterTrustBundle, since selectors pick those.
type Watched = (SourceKind, Option<(String, String)>);

/// Which policies' sources have changed.
#[derive(Default)]
pub struct Changes {
    readers: Mutex<HashMap<Watched, Vec<PolicyId>>>,
    affected: Mutex<HashSet<PolicyId>>,
    kinds_in_use: watch::Sender<HashSet<SourceKind>>,
    notify: Notify,
}

impl Changes {
    /// Runs for ever. A kind is watched from when the first policy uses it.
    pub async fn follow(&self, caches: &Caches) {
        let installation = &caches.installation;
        let follow = async |kind: SourceKind| {
            let _ = self.kinds_in_use.subscribe().wait_for(|kinds| kinds.contains(&kind)).await;
            let namespace = (kind == SourceKind::Secret && !installation.reads_all_secrets)
                .then_some(installation.namespace.as_str());
            kind.follow(&caches.client, namespace, &caches.metrics, |object| self.note(kind, object)).await;
        };
        tokio::join!(follow(SourceKind::ConfigMap), follow(SourceKind::Secret), follow(SourceKind::TrustBundle));
    }

    fn note(&self, kind: SourceKind, object: Option<(String, String)>) {
        let readers = self.readers.lock();
        let affected: Vec<_> = match object.filter(|_| kind != SourceKind::TrustBundle) {
            Some(object) => readers.get(&(kind, Some(object))).cloned().unwrap_or_default(),
            None => {
                readers.iter().filter(|((of, _), _)| *of == kind).flat_map(|(_, policies)| policies.clone()).collect()
            }
        };
        if !affected.is_empty() {
            self.affected.lock().extend(affected);
            self.notify.notify_one();
        }
    }

    pub async fn any(&self) {
        self.notify.notified().await;
    }

    fn register(&self, snapshot: &Snapshot, own_namespace: &str) {
        let mut readers = HashMap::<Watched, Vec<_>>::new();
        for policy in &snapshot.trust {
            for reference in policy.origins().filter_map(|(_, origin)| policy.reference(origin, own_namespace)) {
                let watched = match reference {
                    Reference::ConfigMap { namespace, name } => (SourceKind::ConfigMap, Some((namespace, name))),
                    Reference::Secret { namespace, name } => (SourceKind::Secret, Some((namespace, name))),
                    Reference::TrustBundles(_) => (SourceKind::TrustBundle, None),
                };
                readers.entry(watched).or_default().push(policy.id.clone());
            }
        }
        self.kinds_in_use.send_replace(readers.keys().map(|(kind, _)| *kind).collect());
        *self.readers.lock() = readers;
    }
}

struct Entry {
    uid: String,
    generation: i64,
    reading: Reading,
    due: Instant,
}

#[derive(Default)]
pub struct Readings {
    entries: HashMap<PolicyId, Entry>,
    /// Each policy's last good bundle.
    pub bundles: HashMap<PolicyId, Arc<Bundle>>,
}

impl Readings {
    pub fn of(&self, policy: &PolicyId) -> Option<&Reading> {
        self.entries.get(policy).map(|entry| &entry.reading)
    }

    /// Returns whether a read waits to be retried.
    pub async fn refresh(&mut self, caches: &Caches, snapshot: &Snapshot, changes: &Changes) -> bool {
        let own_namespace = &caches.installation.namespace;
        // Before reading, so that no change falls between the two.
        changes.register(snapshot, own_namespace);
        let affected = std::mem::take(&mut *changes.affected.lock());

        let valid = || snapshot.trust.iter().filter(|policy| policy.problems.is_empty());
        let uids: HashSet<_> = valid().map(|policy| &policy.uid).collect();
        self.entries.retain(|_, entry| uids.contains(&entry.uid));
        self.bundles.retain(|policy, _| self.entries.contains_key(policy));

        let is_current = |policy: &Policy| {
            let entry = self.entries.get(&policy.id).filter(|_| !affected.contains(&policy.id));
            entry.is_some_and(|entry| entry.generation == policy.generation && entry.due > Instant::now())
        };
        let fetch = |source| async move { caches.fetch(&source).await };
        let reads = valid().filter(|policy| !is_current(policy)).map(|policy| {
            policy
                .gather(own_namespace, Timestamp::now(), Audience::Status, fetch)
                .map(move |gathered| (policy, gathered))
                .boxed()
        });
        let mut reads = stream::iter(reads.collect::<Vec<_>>()).buffer_unordered(CONCURRENCY);
        while let Some((policy, gathered)) = reads.next().await {
            self.take(caches, policy, gathered);
        }
        self.entries.values().any(|entry| entry.due < Instant::now() + RETRY)
    }

    fn take(&mut self, caches: &Caches, policy: &Policy, Gathered { bundle, warnings }: Gathered) {
        let (bundle, failures) = match bundle {
            Ok(bundle) => (Some(bundle), Vec::new()),
            Err(failures) if self.bundles.contains_key(&policy.id) => (None, failures),
            Err(failures) => (last_published(caches, policy), failures),
        };
        if let Some(bundle) = bundle {
            self.bundles.insert(policy.id.clone(), Arc::new(Bundle { data: caches.shared(bundle.data), ..bundle }));
        }
        let unreadable = failures.iter().any(|failure| failure.reason == Reason::SourceUnreadable);
        if unreadable {
            caches.metrics.reconcile_failed("sources");
        }
        let due = Instant::now() + if unreadable { RETRY } else { REREAD };
        let entry = Entry {
            uid: policy.uid.clone(),
            generation: policy.generation,
            reading: Reading { failures, warnings },
            due,
        };
        self.entries.insert(policy.id.clone(), entry);
    }
}

/// The last good bundle after a change of leader: any published copy with the digest that the status has.
fn last_published(caches: &Caches, policy: &Policy) -> Option<Bundle> {
    let wanted = policy.status.bundle_digest.as_ref()?;
    let published = caches.published.read();
    let mut copies = published.values().filter_map(|named| named.get(&policy.config_map)?.get(names::BUNDLE_KEY));
    let pem = copies.find(|pem| digest(pem.as_bytes()) == *wanted)?;
    let bundle =
        if pem.is_empty() { certs::CertificateSet::default() } else { certs::read(pem.as_bytes()).ok()?.bundle };
    Some(Bundle::new(&bundle))
}
