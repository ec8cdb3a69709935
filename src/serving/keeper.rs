//! Carries out what `pki` decides about the serving Secret and the caBundles. It runs on every replica, with no lease.
//!
//! Watches only say when to look. Each pass reads afresh, and each write is conditional on what was read.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::future::join_all;
use futures::{FutureExt, Stream, StreamExt};
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ApiResource, DynamicObject, PostParams};
use kube::runtime::watcher;
use kube::{Api, Client};
use rustls::sign::CertifiedKey;
use tokio::sync::{Notify, watch};
use tracing::{debug, info, warn};

use super::SERVICE;
use super::ca_bundles::{Backoff, CaBundleFields, TARGETS};
use super::{Authorities, Mode, Now, Replica, ServingSecret, ServingSettings, View};
use crate::k8s::request::{Failure, bounded};
use crate::metrics::Metrics;

pub const SECRET: &str = "rootgraft-tls";

/// How often the wall clock is compared with what was last read. No timer runs to an expiry, since clocks jump.
const TICK: Duration = Duration::from_millis(200);
/// How long a watch that died without a word can hide a change.
const REREAD: Duration = Duration::from_secs(20);
const RETRY: Duration = Duration::from_secs(1);
/// After a burst of this many passes that write, there is one for each `RETRY`. That bounds a fight over the Secret.
const BURST: u32 = 30;

/// The name that the API server expects in our certificate.
pub fn dns_name(namespace: &str) -> String {
    format!("{SERVICE}.{namespace}.svc")
}

#[derive(Clone)]
pub struct Serving {
    pub key: Option<Arc<CertifiedKey>>,
    /// Why the API server cannot call this replica yet.
    pub obstacle: Option<String>,
}

impl Default for Serving {
    fn default() -> Self {
        Self { key: None, obstacle: Some("no certificate yet".to_owned()) }
    }
}

struct Observed {
    secret: Option<Secret>,
    /// In the order of `TARGETS`.
    targets: Vec<Result<Option<CaBundleFields>>>,
    view: View,
}

pub struct Keeper {
    client: Client,
    namespace: String,
    metrics: Arc<Metrics>,
    serving: watch::Sender<Serving>,
    replica: Replica,
    started: Instant,
    backoffs: [Backoff; TARGETS.len()],
    /// What went wrong in the latest pass. Each is logged when it first appears.
    problems: Vec<String>,
}

impl Keeper {
    pub fn new(client: Client, namespace: &str, settings: ServingSettings, metrics: Arc<Metrics>) -> Self {
        Self {
            client,
            namespace: namespace.to_owned(),
            metrics,
            serving: watch::Sender::default(),
            replica: Replica::new(settings),
            started: Instant::now(),
            backoffs: Default::default(),
            problems: Vec::new(),
        }
    }

    pub fn subscribe(&self) -> watch::Receiver<Serving> {
        self.serving.subscribe()
    }

    pub async fn run(mut self) {
        let secrets = Api::namespaced_with(self.client.clone(), &self.namespace, &ApiResource::erase::<Secret>(&()));
        let watched = TARGETS.iter().map(|target| (target.api(&self.client), target.name)).chain([(secrets, SECRET)]);
        let changed = Notify::new();
        let events = futures::stream::select_all(watched.map(|(api, name)| changes(api, name).boxed()));
        let watch = events.for_each(|()| async { changed.notify_one() });
        tokio::select! {
            () = watch => {}
            () = self.keep(&changed) => {}
        }
    }

    async fn keep(&mut self, changed: &Notify) {
        let mut snapshot = None;
        let mut rested = Instant::now();
        loop {
            let mut problems = Vec::new();
            let mut wrote = false;
            match self.read().await {
                Ok(fresh) => {
                    self.observe(&fresh);
                    wrote = self.write(&fresh, &mut problems).await;
                    snapshot = Some(fresh);
                }
                Err(error) => problems.push(format!("{error:#}")),
            }
            self.report(problems);
            let pause = if self.problems.is_empty() { Duration::ZERO } else { RETRY };
            let passed = Instant::now();
            let mut step = TICK;
            if wrote {
                rested = rested.max(passed) + RETRY;
                step = (rested - passed).saturating_sub(RETRY * BURST).max(TICK / 10);
            }
            loop {
                // The short sleep also bounds the rate of passes, however often the objects change.
                tokio::time::sleep(step).await;
                let work = snapshot.as_ref().is_none_or(|snapshot| {
                    self.observe(snapshot);
                    self.has_work(snapshot)
                });
                let waited = passed.elapsed();
                if changed.notified().now_or_never().is_some() || wrote || waited >= if work { pause } else { REREAD } {
                    break;
                }
            }
        }
    }

    fn now(&self) -> Now {
        Now { wall: Timestamp::now(), uptime: self.started.elapsed() }
    }

    fn secrets(&self) -> Api<Secret> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    async fn read(&self) -> Result<Observed> {
        let targets = join_all(TARGETS.iter().map(|target| target.read(&self.client, &self.namespace))).await;
        let secret = bounded(self.secrets().get_opt(SECRET)).await.context(format!("cannot read Secret {SECRET}"))?;
        let mut published = Vec::new();
        for target in &targets {
            match target {
                Ok(found) => published.extend(found.iter().flat_map(CaBundleFields::bundles).map(Authorities::parse)),
                Err(_) => published.push(Authorities::default()),
            }
        }
        let data = secret.as_ref().map(|secret| secret.data.iter().flatten().map(|(k, v)| (k.clone(), v.0.clone())));
        let stored = ServingSecret::parse(data.map(Iterator::collect), &self.replica.settings().dns_name);
        Ok(Observed { secret, targets, view: View { published, stored } })
    }

    fn observe(&mut self, snapshot: &Observed) {
        let before = self.replica.served().cloned();
        self.replica.observe(&snapshot.view, self.now());
        if let Some(leaf) = self.replica.served().filter(|leaf| before.as_ref() != Some(leaf)) {
            info!(expiry = %leaf.path.expiry, "serving a new certificate");
            self.metrics.serving_expiry.set(leaf.path.expiry.as_second());
        }
        self.announce();
    }

    fn announce(&self) {
        let key = self.replica.served().map(|leaf| leaf.key.clone());
        let obstacle = (!self.replica.trusted()).then(|| {
            let state =
                if key.is_some() { "the caBundles do not trust the certificate yet" } else { "no certificate yet" };
            self.problems.iter().fold(state.to_owned(), |text, problem| text + "; " + problem)
        });
        self.serving.send_replace(Serving { key, obstacle });
    }

    fn has_work(&self, snapshot: &Observed) -> bool {
        let now = self.now();
        let wanted = self.replica.wanted(&snapshot.view, now);
        let due = |(target, backoff): (&Result<Option<CaBundleFields>>, &Backoff)| match target {
            Ok(found) => backoff.allows(&wanted, Instant::now()) && found.iter().any(|it| it.patch(&wanted).is_some()),
            Err(_) => true,
        };
        self.replica.next_step(&snapshot.view, now).is_some() || snapshot.targets.iter().zip(&self.backoffs).any(due)
    }

    /// Returns whether something changed, so that the snapshot is out of date.
    async fn write(&mut self, snapshot: &Observed, problems: &mut Vec<String>) -> bool {
        match self.write_secret(snapshot).await {
            Ok(true) => return true,
            Ok(false) => {}
            Err(error) if Failure::lost_race(&error) => return true,
            Err(error) => problems.push(format!("cannot write Secret {SECRET}: {error:#}")),
        }
        if let (Mode::External, Err(cause)) =
            (self.replica.settings().mode, snapshot.view.stored.leaf(Timestamp::now()))
        {
            problems.push(format!("cannot use Secret {SECRET}: {cause}"));
        }
        self.write_targets(snapshot, problems).await
    }

    async fn write_secret(&self, snapshot: &Observed) -> Result<bool> {
        let (now, stored) = (self.now(), &snapshot.view.stored);
        let Some(step) = self.replica.next_step(&snapshot.view, now) else { return Ok(false) };
        let passing = |error: &anyhow::Error| Failure::code_of(error) != Some(403);
        if step.starts_afresh() && snapshot.targets.iter().any(|target| target.as_ref().is_err_and(passing)) {
            anyhow::bail!("the CAs that are in use have to be read first");
        }
        let data = step.apply(stored, self.replica.settings(), now.wall)?;
        let mut secret = snapshot.secret.clone().unwrap_or_else(new_secret);
        secret.data = Some(data.into_iter().map(|(key, value)| (key, ByteString(value))).collect());
        let (api, params) =
            (self.secrets(), PostParams { dry_run: false, field_manager: Some("rootgraft".to_owned()) });
        if snapshot.secret.is_some() {
            bounded(api.replace(SECRET, &params, &secret)).await?;
        } else {
            bounded(api.create(&params, &secret)).await?;
        }
        info!(secret = SECRET, cause = stored.leaf(now.wall).err(), "{step}");
        Ok(true)
    }

    async fn write_targets(&mut self, snapshot: &Observed, problems: &mut Vec<String>) -> bool {
        let wanted = self.replica.wanted(&snapshot.view, self.now());
        let (mut out_of_step, mut wrote) = (0, false);
        for ((target, found), backoff) in TARGETS.iter().zip(&snapshot.targets).zip(&mut self.backoffs) {
            let patch = match found {
                Ok(found) => found.as_ref().and_then(|published| published.patch(&wanted)),
                Err(error) => {
                    problems.push(format!("cannot read {target}: {error}"));
                    out_of_step += 1;
                    continue;
                }
            };
            let Some(patch) = patch else { continue };
            if backoff.allows(&wanted, Instant::now()) {
                let result = target.write(&self.client, patch).await;
                let refusal = result.as_ref().err().filter(|error| !Failure::lost_race(error));
                backoff.record(&wanted, refusal.map(ToString::to_string), Instant::now());
                wrote |= refusal.is_none();
                if result.is_ok() {
                    info!(%target, "wrote the caBundle");
                    continue;
                }
            }
            problems.extend(backoff.cause().map(|cause| format!("cannot keep the caBundle of {target}: {cause}")));
            out_of_step += 1;
        }
        self.metrics.targets_out_of_step.set(out_of_step);
        wrote
    }

    fn report(&mut self, problems: Vec<String>) {
        for problem in &problems {
            self.metrics.reconcile_failed("certificate");
            if !self.problems.contains(problem) {
                warn!(problem, "the serving certificate needs attention");
            }
        }
        self.problems = problems;
        self.announce();
    }
}

fn new_secret() -> Secret {
    let mut secret = Secret { type_: Some("kubernetes.io/tls".to_owned()), ..Secret::default() };
    secret.metadata.name = Some(SECRET.to_owned());
    secret.metadata.labels = Some([("app.kubernetes.io/managed-by".to_owned(), "rootgraft".to_owned())].into());
    secret
}

/// An item whenever the object may have changed. A broken watch counts too, so looking goes on without it.
fn changes(api: Api<DynamicObject>, name: &'static str) -> impl Stream<Item = ()> {
    let config = watcher::Config::default().fields(&format!("metadata.name={name}")).timeout(120);
    watcher(api, config).then(move |event| async move {
        if event.is_err() {
            debug!(name, "the watch broke");
            tokio::time::sleep(RETRY * 2).await;
        }
    })
}
