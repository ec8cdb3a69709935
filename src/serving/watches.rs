//! Watches that tell the keeper when to read its objects again. They pass on no content.
//!
//! kube's `watcher` is not used, because it reopens a watch that has ended with no pause and no item that a backoff
//! could act on, and because its list has no deadline.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::StreamExt;
use kube::Api;
use kube::api::{DynamicObject, ListParams, WatchEvent, WatchParams};
use tokio::time::{Instant, sleep};
use tracing::debug;

use crate::k8s::request::{Failure, bounded};

/// The API server is asked to end each watch after this long.
const LIFETIME_SECONDS: u32 = 120;
/// We end it ourselves after this long, since a connection can die without a word.
const DEADLINE: Duration = Duration::from_secs(130);
/// A watch that ends sooner than this counts as broken, even if it ends without an error.
const HEALTHY: Duration = Duration::from_secs(20);
const LONGEST_WAIT: Duration = Duration::from_secs(15);
const BACKOFF: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_secs(1)).with_max_delay(LONGEST_WAIT).without_max_times();

#[derive(Default)]
pub struct Watches {
    changed: AtomicBool,
    /// How many broken watches are waiting to be opened again.
    broken: AtomicUsize,
}

impl Watches {
    /// Whether an object may have changed since the last call.
    pub fn take_change(&self) -> bool {
        self.changed.swap(false, Relaxed)
    }

    /// Whether a change could go unnoticed just now.
    pub fn any_broken(&self) -> bool {
        self.broken.load(Relaxed) > 0
    }

    /// Watches one object for ever.
    pub async fn follow(&self, api: Api<DynamicObject>, name: &str) {
        let (mut waits, mut version) = (BACKOFF.build(), None);
        loop {
            let opened = Instant::now();
            let failure = self.watch_once(&api, name, &mut version).await.err();
            if opened.elapsed() >= HEALTHY {
                waits = BACKOFF.build();
            } else {
                debug!(name, error = failure.map(|failure| failure.to_string()), "the watch broke");
                self.broken.fetch_add(1, Relaxed);
                sleep(waits.next().unwrap_or(LONGEST_WAIT)).await;
                self.broken.fetch_sub(1, Relaxed);
            }
        }
    }

    /// Lists the object, and watches it from there until the watch ends. `version` is the last resourceVersion that
    /// the object was seen with, so that listing it again does not count as a change.
    async fn watch_once(
        &self,
        api: &Api<DynamicObject>,
        name: &str,
        version: &mut Option<String>,
    ) -> Result<(), Failure> {
        let mut note = |object: Option<DynamicObject>| {
            let seen = object.and_then(|object| object.metadata.resource_version);
            if *version != seen {
                *version = seen;
                self.changed.store(true, Relaxed);
            }
        };
        let selector = format!("metadata.name={name}");
        let mut list = bounded(api.list(&ListParams::default().fields(&selector))).await?;
        note(list.items.pop());
        let params = WatchParams::default().fields(&selector).timeout(LIFETIME_SECONDS);
        let events = bounded(api.watch(&params, &list.metadata.resource_version.unwrap_or_default())).await?;
        let mut events = std::pin::pin!(events.take_until(sleep(DEADLINE)));
        while let Some(event) = events.next().await {
            match event? {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => note(Some(object)),
                WatchEvent::Deleted(_) => note(None),
                WatchEvent::Bookmark(_) => {}
                WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
            }
        }
        Ok(())
    }
}
