//! The trust controller. Each pass reads the sources that changed, surveys the caches, does a bounded number of
//! writes and reports. It keeps nothing that a successor could not work out again.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::ApiResource;
use kube::runtime::watcher::Config;

use crate::bundle::resolver::{Changes, Readings};
use crate::fleet::census::PodRecord;
use crate::fleet::record::{Parts, StoredPod};
use crate::fleet::restarter::Restarter;
use crate::k8s::caches::Caches;
use crate::k8s::lookups::Cluster;
use crate::k8s::mirror::Mirror;
use crate::k8s::snapshot::Snapshot;
use crate::publish::publisher::Publisher;
use crate::publish::survey::{Place, Survey};
use crate::report::reporter::Reporter;

/// Pods change all the time, so passes rest for this multiple of what the survey cost.
const REST_FACTOR: u32 = 5;
const LEAST_REST: Duration = Duration::from_millis(20);
/// How soon the next pass comes with no change: while something waits to be retried, and otherwise.
const SOON: Duration = Duration::from_secs(1);
const IDLE: Duration = Duration::from_mins(1);

/// Runs for ever.
pub async fn run(caches: &Caches) {
    let (pods, changes) = (Mirror::default(), Changes::default());
    let api = Api::<StoredPod>::all_with(caches.client.clone(), &ApiResource::erase::<Pod>(&()));
    let record = |pod| Some(Box::new(Parts::from(pod).record(&caches.installation.skip_containers)));
    tokio::select! {
        () = pods.mirror(api, Config::default(), &caches.metrics, record) => {}
        () = changes.follow(caches) => {}
        () = reconcile(caches, &pods, &changes) => {}
    }
}

async fn reconcile(caches: &Caches, pods: &Mirror<Box<PodRecord>>, changes: &Changes) {
    // Without every pod, a ConfigMap that is in use could seem unused.
    pods.listed().await;
    let mut stores = [caches.namespaces.subscribe(), caches.published.subscribe(), pods.subscribe()];
    let mut snapshots = caches.snapshot.subscribe();
    let (mut readings, mut publisher) = (Readings::default(), Publisher::default());
    let (mut restarter, mut reporter) = (Restarter::new(&*caches.listed().await), Reporter::new(caches));
    loop {
        snapshots.mark_unchanged();
        let snapshot = caches.listed().await;
        let retries_sources = readings.refresh(caches, &snapshot, changes).await;
        for store in &mut stores {
            store.mark_unchanged();
        }

        let (started, remembered) = (Instant::now(), publisher.remembered());
        let mut survey = Survey::new(&readings.bundles, &remembered);
        visit_all(caches, pods, &snapshot, &mut survey).await;
        let cost = started.elapsed();

        let has_more = publisher.publish(caches, &mut survey).await;
        let rolls = restarter.restart(caches, &snapshot, &mut survey).await;
        let retries_status = reporter.report(&snapshot, &readings, &survey, &restarter).await;
        drop(survey);
        if has_more {
            continue;
        }
        tokio::time::sleep(LEAST_REST.max(cost * REST_FACTOR).min(SOON)).await;
        let waits = retries_sources || retries_status || rolls || publisher.is_waiting();
        tokio::select! {
            _ = snapshots.changed() => {}
            _ = futures::future::select_all(stores.iter_mut().map(|store| Box::pin(store.changed()))) => {}
            () = changes.any() => {}
            () = tokio::time::sleep(if waits { SOON } else { IDLE }) => {}
        }
    }
}

/// Locks are held for one namespace at a time, so admission never waits for a survey.
async fn visit_all<'a>(
    caches: &Caches,
    pods: &Mirror<Box<PodRecord>>,
    snapshot: &'a Snapshot,
    survey: &mut Survey<'a>,
) {
    for some in caches.namespaces().chunks(256) {
        for (name, namespace) in some.iter().filter(|(_, namespace)| !namespace.terminating) {
            let (published, pods) = (caches.published.read(), pods.read());
            survey.visit(&Place {
                name,
                policies: (!caches.installation.excludes(name)).then(|| snapshot.in_namespace(name, &namespace.labels)),
                published: published.get(name).unwrap_or(&BTreeMap::new()),
                pods: pods.get(name).unwrap_or(&BTreeMap::new()),
            });
        }
        tokio::task::yield_now().await;
    }
}
