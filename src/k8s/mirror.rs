//! A cache of one kind of object, each reduced to the little that is needed of it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Debug;
use std::time::Duration;

use futures::StreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource, ResourceExt};
use parking_lot::{RwLock, RwLockReadGuard};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tracing::warn;

use super::request::Failure;
use crate::metrics::Metrics;

/// Small pages keep a list of large objects from setting our peak memory.
const PAGE: u32 = 100;
/// A connection that died silently is noticed when the watch should have ended.
pub const WATCH_SECONDS: u32 = 60;
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

/// By namespace, then name. Cluster-scoped objects are under the empty string.
pub type Objects<V> = HashMap<String, BTreeMap<String, V>>;

pub struct Mirror<V> {
    objects: RwLock<Objects<V>>,
    /// Whether the first list is complete. Subscribers also wake whenever a reduced value changes.
    state: watch::Sender<bool>,
}

impl<V> Default for Mirror<V> {
    fn default() -> Self {
        Self { objects: RwLock::default(), state: watch::Sender::new(false) }
    }
}

impl<V: PartialEq> Mirror<V> {
    pub fn read(&self) -> RwLockReadGuard<'_, Objects<V>> {
        self.objects.read()
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<V>
    where
        V: Clone,
    {
        self.read().get(namespace)?.get(name).cloned()
    }

    pub fn values(&self) -> Vec<V>
    where
        V: Clone,
    {
        self.read().values().flat_map(BTreeMap::values).cloned().collect()
    }

    pub fn subscribe(&self) -> watch::Receiver<bool> {
        self.state.subscribe()
    }

    pub async fn listed(&self) {
        let _ = self.subscribe().wait_for(|listed| *listed).await;
    }

    /// Follows the API server for ever. While that is away, the store keeps what it has.
    pub async fn mirror<K>(
        &self,
        api: Api<K>,
        config: watcher::Config,
        metrics: &Metrics,
        reduce: impl Fn(K) -> Option<V>,
    ) where
        K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    {
        let url = api.resource_url().to_owned();
        let mut events = std::pin::pin!(watcher::watcher(api, config.page_size(PAGE).timeout(WATCH_SECONDS)));
        let (mut relisted, mut pause) = (HashSet::new(), Duration::ZERO);
        let key = |object: &K| (object.namespace().unwrap_or_default(), object.name_any());
        while let Some(event) = events.next().await {
            let changed = match event {
                Ok(Event::Init) => {
                    relisted.clear();
                    continue;
                }
                Ok(Event::InitApply(object)) => {
                    relisted.insert(key(&object));
                    self.set(key(&object), reduce(object))
                }
                Ok(Event::InitDone) => {
                    self.keep_only(&std::mem::take(&mut relisted));
                    self.state.send_replace(true);
                    false
                }
                Ok(Event::Apply(object)) => self.set(key(&object), reduce(object)),
                Ok(Event::Delete(object)) => self.set(key(&object), None),
                Err(error) => {
                    if let Some(failure) = failure_of(error) {
                        warn!(url, %failure, "cannot watch");
                        metrics.reconcile_failed("cache");
                    }
                    tokio::time::sleep(pause).await;
                    pause = (pause * 2).clamp(Duration::from_millis(200), LONGEST_PAUSE);
                    continue;
                }
            };
            pause = Duration::ZERO;
            if changed {
                self.state.send_if_modified(|listed| *listed);
            }
        }
    }

    /// Returns whether that changed anything.
    fn set(&self, (namespace, name): (String, String), value: Option<V>) -> bool {
        let mut objects = self.objects.write();
        if objects.get(&namespace).and_then(|named| named.get(&name)) == value.as_ref() {
            return false;
        }
        if let Some(value) = value {
            objects.entry(namespace).or_default().insert(name, value);
        } else if objects.get_mut(&namespace).is_some_and(|named| named.remove(&name).is_some() && named.is_empty()) {
            objects.remove(&namespace);
        }
        true
    }

    fn keep_only(&self, keys: &HashSet<(String, String)>) {
        self.objects.write().retain(|namespace, named| {
            named.retain(|name, _| keys.contains(&(namespace.clone(), name.clone())));
            !named.is_empty()
        });
    }
}

/// `None` for a watch that has merely expired, which is routine.
fn failure_of(error: watcher::Error) -> Option<Failure> {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    let error = match error {
        InitialListFailed(cause) | WatchStartFailed(cause) | WatchFailed(cause) => cause,
        WatchError(status) => kube::Error::Api(status),
        other @ watcher::Error::NoResourceVersion => kube::Error::Service(other.into()),
    };
    Some(Failure::from(error)).filter(|failure| failure.code != Some(410))
}
