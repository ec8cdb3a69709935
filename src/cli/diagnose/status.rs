//! `rootgraft status`: one line for each thing that can be wrong.

use std::fmt::{Display, Write};
use std::process::ExitCode;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use serde::Serialize;

use super::probes::{self, Outcome};
use super::{ClusterFlags, Installed, Output, list_policies};
use crate::api::status::{Condition, PODS_COUNTED, READY, ROLLOUT_HALTED, TrustStatus};
use crate::certs::printable;
use crate::cli::print;
use crate::k8s::caches::REQUIRED_LABEL;
use crate::k8s::lease;
use crate::k8s::request::{Failure, bounded};
use crate::labels::LabelPolicy;
use crate::labels::status::CONFLICT;
use crate::policy::compiled::Policy;
use crate::policy::id::PolicyId;
use crate::serving::ca_bundles::TARGETS;
use crate::serving::keeper::{SECRET, dns_name};
use crate::serving::trusted_until;

/// How many namespaces are tried for a dry run that something else may refuse.
const TRIES: usize = 3;
/// Generous, because this machine's clock may differ from the holder's.
const LEASE_LAPSED: SignedDuration = SignedDuration::from_mins(2);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    connection: ClusterFlags,
    /// Show the TrustPolicies of this namespace only. rootgraft's own namespace is found without it
    #[arg(short, long)]
    namespace: Option<String>,
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Output,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    Warning,
    Problem,
}

#[derive(Serialize)]
struct Check {
    level: Level,
    subject: String,
    message: String,
}

#[derive(Default)]
struct Checks(Vec<Check>);

pub fn run(args: &Args) -> Result<ExitCode> {
    args.connection.run(async |client| {
        let mut report = Checks::default();
        let installed = Installed::find(&client).await?;
        if let Some(installed) = &installed {
            report.certificates(&client, &installed.namespace).await;
            report.controllers(&client, &installed.namespace).await;
            Box::pin(report.webhooks(&client, installed)).await?;
        } else {
            report.add(
                Level::Problem,
                "MutatingWebhookConfiguration/rootgraft",
                "does not exist: rootgraft is not installed, or was switched off",
            );
        }
        let narrowed = args
            .namespace
            .as_deref()
            .filter(|name| installed.as_ref().is_none_or(|installed| installed.namespace != *name));
        if let Err(error) = report.policies(&client, narrowed).await {
            report.add(Level::Problem, "policies", format!("{error:#}"));
        }
        let healthy = report.0.iter().all(|check| check.level != Level::Problem);
        print(&match args.output {
            Output::Json => {
                serde_json::to_string_pretty(&serde_json::json!({"healthy": healthy, "checks": report.0}))? + "\n"
            }
            Output::Text => report.text()?,
        })?;
        Ok(if healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    })
}

impl Checks {
    fn add(&mut self, level: Level, subject: impl Display, message: impl Into<String>) {
        self.0.push(Check { level, subject: subject.to_string(), message: message.into() });
    }

    fn text(&self) -> Result<String> {
        let mut text = String::new();
        for Check { level, subject, message } in &self.0 {
            let mark = match level {
                Level::Ok => "ok",
                Level::Warning => "warning",
                Level::Problem => "PROBLEM",
            };
            writeln!(text, "{mark:<8} {}", printable(&format!("{subject}: {message}")))?;
        }
        Ok(text)
    }

    /// A user who may not read something has learnt of no fault.
    fn unreadable(&mut self, subject: impl Display, code: Option<u16>, cause: impl Display) {
        self.add(
            if code == Some(403) { Level::Warning } else { Level::Problem },
            subject,
            format!("cannot be read: {cause}"),
        );
    }

    async fn certificates(&mut self, client: &Client, namespace: &str) {
        let subject = format!("Secret {namespace}/{SECRET}");
        let data = match bounded(Api::<Secret>::namespaced(client.clone(), namespace).get(SECRET)).await {
            Ok(secret) => secret.data.unwrap_or_default(),
            Err(failure) => return self.unreadable(subject, failure.code, failure),
        };
        let pem = |key: &str| data.get(key).map_or(&[][..], |bytes| &bytes.0);
        let (name, now) = (dns_name(namespace), Timestamp::now());
        match trusted_until(pem("tls.crt"), pem("ca.crt"), &name, now) {
            Ok(expiry) => {
                self.add(Level::Ok, subject, format!("the serving chain for {name} is valid, and expires at {expiry}"));
            }
            Err(cause) => self.add(Level::Problem, subject, format!("the serving chain is not valid: {cause}")),
        }
        for target in &TARGETS {
            match target.read(client, namespace).await {
                Ok(Some(found)) => {
                    match found.bundles().find_map(|bundle| trusted_until(pem("tls.crt"), bundle, &name, now).err()) {
                        None => self.add(Level::Ok, target, "its caBundle trusts the serving chain"),
                        Some(cause) => self.add(
                            Level::Problem,
                            target,
                            format!("its caBundle is blank or does not trust the serving chain: {cause}"),
                        ),
                    }
                }
                Ok(None) => self.add(Level::Problem, target, "does not exist"),
                Err(error) => self.unreadable(target, Failure::code_of(&error), format!("{error:#}")),
            }
        }
    }

    async fn controllers(&mut self, client: &Client, namespace: &str) {
        let subject = format!("Lease {namespace}/{}", lease::NAME);
        let found = match bounded(Api::<Lease>::namespaced(client.clone(), namespace).get(lease::NAME)).await {
            Ok(found) => found,
            Err(failure) => return self.unreadable(subject, failure.code, failure),
        };
        let spec = found.spec.clone().unwrap_or_default();
        let is_recent = spec.renew_time.is_some_and(|time| Timestamp::now().duration_since(time.0) < LEASE_LAPSED);
        let Some(holder) = spec.holder_identity.filter(|_| is_recent) else {
            return self.add(Level::Problem, subject, "no replica holds it, so bundles and statuses are not updated");
        };
        if let Some(features) = found.annotations().get(lease::POD_FEATURES) {
            self.add(Level::Ok, "pod features", features);
        }
        let Some(stalls) = found.annotations().get(lease::STALLED) else {
            return self.add(Level::Ok, subject, format!("{holder} holds it, and no controller is stalled"));
        };
        for (controller, time) in stalls.split(", ").filter_map(|stall| stall.split_once(' ')) {
            let message = format!("has been stalled {time}, waiting for the API server; the log of {holder} says why");
            self.add(Level::Problem, format!("controller {controller}"), message);
        }
    }

    async fn webhooks(&mut self, client: &Client, installed: &Installed) -> Result<()> {
        let listed = bounded(Api::<Namespace>::all(client.clone()).list_metadata(&ListParams::default())).await?;
        let usable = listed.iter().filter(|namespace| {
            namespace.metadata.deletion_timestamp.is_none() && !installed.excluded.contains(&namespace.name_any())
        });
        let (required, ordinary): (Vec<_>, Vec<_>) =
            usable.partition(|namespace| namespace.labels().get(REQUIRED_LABEL).is_some_and(|value| value == "true"));
        let [required, ordinary] = [required, ordinary]
            .map(|list| list.into_iter().take(TRIES).map(ResourceExt::name_any).collect::<Vec<_>>());
        let anywhere = [&ordinary[..], &required].concat();
        let pods = async |name: &str| probes::pods(client, name).await;
        // Side by side, since each waits for a timeout when the server is down.
        let outcomes = tokio::join!(
            first_tried(&ordinary, pods),
            first_tried(&required, pods),
            probes::namespaces(client),
            probes::policies(client, "v1"),
            probes::policies(client, "v1alpha1"),
            first_tried(&anywhere, async |name: &str| probes::config_maps(client, name).await),
        );
        let names = ["pods", "required-pods", "namespaces", "policies", "conversion", "configmaps"];
        for (name, outcome) in names.into_iter().zip(<[Outcome; 6]>::from(outcomes)) {
            let subject = format!("webhook {name}");
            match outcome {
                Outcome::Answers => self.add(Level::Ok, subject, "answered a dry run"),
                Outcome::Fails(cause) => self.add(Level::Problem, subject, cause),
                Outcome::Untried(_) if name == "required-pods" && required.is_empty() => {}
                Outcome::Untried(cause) => self.add(Level::Warning, subject, format!("could not be tried: {cause}")),
            }
        }
        Ok(())
    }

    async fn policies(&mut self, client: &Client, namespace: Option<&str>) -> Result<()> {
        let trust = [
            list_policies(client, "ClusterTrustPolicy", None).await?,
            list_policies(client, "TrustPolicy", namespace).await?,
        ]
        .concat();
        if trust.is_empty() {
            self.add(Level::Warning, "trust policies", "there are none, so no pod is changed");
        }
        for policy in trust {
            self.trust_policy(&Policy::new(&policy, &[]), &policy.status());
        }
        for policy in list_policies(client, "NamespaceLabelPolicy", None).await? {
            self.label_policy(&LabelPolicy::new(&policy));
        }
        Ok(())
    }

    fn readiness(&mut self, subject: &str, conditions: &[Condition], generation: i64, summary: String) {
        match Condition::find(conditions, READY).filter(|ready| ready.observed_generation == generation) {
            Some(ready) if ready.holds() => self.add(Level::Ok, subject, summary),
            Some(ready) => self.add(Level::Problem, subject, format!("{}: {}", ready.reason, ready.message)),
            None => self.add(
                Level::Problem,
                subject,
                "the controller has not seen its latest change; is a replica running?",
            ),
        }
    }

    fn trust_policy(&mut self, Policy { id, generation, .. }: &Policy, status: &TrustStatus) {
        let expiry =
            status.earliest_expiry.map(|expiry| format!(", the first expires at {expiry}")).unwrap_or_default();
        let summary = format!("{} certificate(s) in {} namespace(s){expiry}", status.certificates, status.namespaces);
        self.readiness(&id.to_string(), &status.conditions, *generation, summary);
        self.rollout(id, status);
        let counting = Condition::find(&status.conditions, PODS_COUNTED).map(|counting| &counting.message);
        for warning in status.warnings.iter().chain(counting) {
            self.add(Level::Warning, id, warning);
        }
        let mut pods = |level, count: i64, names: &[String], what: &str| {
            let more =
                if count > names.len().try_into().unwrap_or(count) { ", and more: see `rootgraft pods`" } else { "" };
            if count > 0 {
                self.add(level, id, format!("{count} {what}: {}{more}", names.join(", ")));
            }
        };
        let what = "stale pod(s) started before the bundle or settings changed, and need a restart";
        pods(Level::Problem, status.stale_pods, &status.stale_pod_names, what);
        let what = "missed pod(s) were made before the policy or while the webhook was down, and need a restart";
        pods(Level::Problem, status.missed_pods, &status.missed_pod_names, what);
        let what = "refreshed pod(s) get the current files, but a program that read them earlier needs a restart";
        pods(Level::Warning, status.refreshed_pods, &status.refreshed_pod_names, what);
        let what = "partial pod(s) keep some clients from its roots with a mount or variable of their own";
        pods(Level::Warning, status.partial_pods, &status.partial_pod_names, what);
        let what = "leftover pod(s) still carry its roots, though it no longer covers them";
        pods(Level::Warning, status.leftover_pods, &status.leftover_pod_names, what);
    }

    fn rollout(&mut self, id: &PolicyId, status: &TrustStatus) {
        if let Some(halted) = Condition::find(&status.conditions, ROLLOUT_HALTED).filter(|it| it.reason != "NoFailures")
        {
            let has_failure = status.restarts.iter().any(|restart| restart.failed);
            self.add(if has_failure { Level::Problem } else { Level::Warning }, id, &halted.message);
        }
        for line in status.waiting.iter().chain(&status.not_restarted) {
            self.add(Level::Warning, id, line);
        }
    }

    fn label_policy(&mut self, policy: &LabelPolicy) {
        let (subject, status) = (format!("NamespaceLabelPolicy {}", policy.name), &policy.status);
        self.readiness(
            &subject,
            &status.conditions,
            policy.generation,
            format!("{} of {} namespace(s) comply", status.compliant, status.matched),
        );
        if let Some(conflict) = Condition::find(&status.conditions, CONFLICT).filter(|conflict| conflict.holds()) {
            self.add(Level::Problem, &subject, &conflict.message);
        }
        for violation in &status.violations {
            let level = if policy.enforces() { Level::Problem } else { Level::Warning };
            self.add(level, &subject, format!("namespace {} violates it: {}", violation.namespace, violation.message));
        }
    }
}

async fn first_tried(namespaces: &[String], probe: impl AsyncFn(&str) -> Outcome) -> Outcome {
    let mut outcome = Outcome::Untried("there is no namespace to try it in".into());
    for namespace in namespaces {
        outcome = probe(namespace).await;
        if !matches!(outcome, Outcome::Untried(_)) {
            break;
        }
    }
    outcome
}
