//! `rootgraft explain`: why one pod trusts what it does. It asks the same functions as the webhook and the controller.

use std::fmt::Write;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1 as core;
use kube::api::GetParams;
use kube::core::Request;
use kube::{Api, ResourceExt};
use serde::Serialize;

use super::{ClusterFlags, Installed, Output, list_policies};
use crate::api::selector::Labels;
use crate::api::status::{Condition, READY, TrustStatus};
use crate::api::trust::known_variables;
use crate::cli::print;
use crate::contract::steering::LINKS_MOUNT;
use crate::fleet::census::{PodRecord, Standing};
use crate::fleet::record::StoredPod;
use crate::inject::decision::{Decision, Demands, Facts, Ruling, decide};
use crate::inject::features::PodFeatures;
use crate::inject::injected::{Injected, is_helper, variables_config_map};
use crate::inject::mounts::Layout;
use crate::inject::skip::Skipped;
use crate::inject::view::Container;
use crate::inject::{Availability, Options};
use crate::k8s::request::bounded;
use crate::policy::bundle_list::BundleList;
use crate::policy::compiled::Policy;
use crate::policy::exemptions::Exemptions;
use crate::policy::names;
use crate::policy::selection::{Offer, Selection};

use crate::certs::printable;

#[derive(clap::Args)]
pub struct Args {
    /// pod/NAME, or NAME
    #[arg(value_name = "POD", required = true, num_args = 1..=2)]
    pod: Vec<String>,
    #[command(flatten)]
    connection: ClusterFlags,
    /// The pod's namespace [default: the context's]
    #[arg(short, long)]
    namespace: Option<String>,
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Output,
}

#[derive(Default, Serialize)]
struct Explanation {
    pod: String,
    policies: Vec<Explained>,
    containers: Vec<Explained>,
    /// What to do.
    next: Vec<String>,
}

#[derive(Serialize)]
struct Explained {
    name: String,
    state: &'static str,
    details: Vec<String>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let written = args.pod.join("/");
    let name = match written.split_once('/') {
        None => &written,
        Some(("pod" | "pods" | "po", name)) => name,
        Some((kind, _)) => bail!("only pods can be explained, not {kind}; name one of its pods as pod/NAME"),
    };
    args.connection.run(async |client| {
        let namespace = args.namespace.as_deref().unwrap_or(client.default_namespace());
        let call = Request::new(Api::<core::Pod>::namespaced(client.clone(), namespace).resource_url())
            .get(name, &GetParams::default())?;
        let stored: StoredPod =
            bounded(client.request(call)).await.with_context(|| format!("cannot read pod {namespace}/{name}"))?;
        let labels = bounded(Api::<core::Namespace>::all(client.clone()).get(namespace))
            .await
            .context("cannot read the pod's namespace")?
            .labels()
            .clone();
        let mut explanation = Explanation { pod: format!("{namespace}/{name}"), ..Explanation::default() };

        // A namespace's own admin may not read cluster-wide objects, and is told the rest.
        let mut objects = list_policies(&client, "TrustPolicy", Some(namespace)).await?;
        let cluster_wide = list_policies(&client, "ClusterTrustPolicy", None).await;
        let is_complete = cluster_wide.is_ok();
        match cluster_wide {
            Ok(policies) => objects.extend(policies),
            Err(error) => {
                explanation.next.push(format!("Ask a cluster administrator whether the pod is current: {error:#}"));
            }
        }
        let obstacle = match Installed::find(&client).await {
            Ok(None) => Some("the webhook is not installed"),
            Ok(Some(installed)) if installed.excluded.iter().any(|excluded| excluded == namespace) => {
                Some("its namespace is excluded from rootgraft")
            }
            _ => None,
        };

        let mut policies: Vec<_> = objects.iter().map(|object| (Policy::new(object, &[]), object.status())).collect();
        policies.sort_by(|(a, _), (b, _)| a.id.cmp(&b.id));
        let mut case = Case::new(&stored, namespace, &labels, obstacle, is_complete);
        if let Some(name) = &case.record.projection {
            let found = bounded(Api::<core::ConfigMap>::namespaced(client.clone(), namespace).get_opt(name)).await;
            let found = found.with_context(|| format!("cannot read ConfigMap {name}"))?;
            case.projected =
                found.map(|it| it.data.unwrap_or_default().remove(names::MADE_FROM_KEY).unwrap_or_default());
        }
        case.explain(&policies, &mut explanation);
        print(&match args.output {
            Output::Json => serde_json::to_string_pretty(&explanation)? + "\n",
            Output::Text => explanation.text()?,
        })
    })
}

impl Explanation {
    fn text(&self) -> Result<String> {
        let mut text = format!("Pod {}\n", printable(&self.pod));
        for (title, entries) in [("Policies", &self.policies), ("Containers", &self.containers)] {
            writeln!(text, "\n{title}{}", if entries.is_empty() { ": none" } else { "" })?;
            for Explained { name, state, details } in entries {
                writeln!(text, "  {}: {state}", printable(name))?;
                details.iter().try_for_each(|detail| writeln!(text, "    {}", printable(detail)))?;
            }
        }
        writeln!(text, "\nNext")?;
        self.next.iter().try_for_each(|step| writeln!(text, "  {}", printable(step)))?;
        Ok(text)
    }
}

struct Case<'a> {
    stored: &'a StoredPod,
    injected: Injected<'a>,
    record: PodRecord,
    /// The `BundleList` of its complete store, if it has one.
    projected: Option<String>,
    namespace: &'a str,
    namespace_labels: &'a Labels,
    left_alone: Option<String>,
    /// Whether every policy could be read.
    is_complete: bool,
}

impl<'a> Case<'a> {
    fn new(
        stored: &'a StoredPod,
        namespace: &'a str,
        namespace_labels: &'a Labels,
        obstacle: Option<&'static str>,
        is_complete: bool,
    ) -> Self {
        let injected = Injected::find(&stored.pod);
        let left_alone = obstacle.map(Into::into);
        Self {
            stored,
            injected,
            record: stored.record(&Exemptions::default()),
            projected: None,
            namespace,
            namespace_labels,
            left_alone,
            is_complete,
        }
    }

    /// The policies are in order of precedence.
    fn explain(mut self, policies: &[(Policy, TrustStatus)], explanation: &mut Explanation) {
        let in_scope = policies.iter().filter(|(policy, _)| policy.has_in_scope(self.namespace, self.namespace_labels));
        let offers = in_scope.map(|(policy, status)| Offer::from_status(policy, status)).collect();
        let options = Options::default();
        let Decision { selection, ruling } = decide(
            &self.stored.pod,
            &self.injected,
            Facts {
                offers,
                demands: Demands::BestEffort,
                options: &options,
                features: PodFeatures::default(),
                floors: None,
                availability: &|_| Availability::Coming,
            },
        );
        match ruling {
            Ruling::LeftAlone(reason) => self.left_alone = Some(reason.into()),
            // It may have been injected before the limit was there.
            Ruling::Unserved(cause) if self.record.bundles.is_empty() => self.left_alone = Some(cause),
            _ => {}
        }
        explanation.policies =
            policies.iter().map(|(policy, status)| self.policy(policy, status, &selection)).collect();
        explanation.containers = self
            .stored
            .pod
            .all_containers()
            .filter(|container| !is_helper(container))
            .map(|container| self.container(container))
            .collect();

        let any = |entries: &[Explained], states: &[&str]| entries.iter().any(|entry| states.contains(&entry.state));
        let next = &mut explanation.next;
        if let Some(reason) = &self.left_alone {
            return next.push(format!("The webhook leaves this pod alone: {reason}. To change that, remove the cause and create the pod again."));
        }
        next.extend(selection.left_out.iter().chain(&selection.warnings).map(|warning| format!("Note: {warning}.")));
        if any(&explanation.policies, &["stale", "refreshed", "missed"]) {
            next.push(match &self.record.owner {
                Some((kind, name)) if crate::fleet::rollout::is_restartable(kind, name) => {
                    format!("Restart it: kubectl -n {} rollout restart {}/{name}", self.namespace, kind.to_lowercase())
                }
                _ => "Delete the pod and create it again.".into(),
            });
            next.push("If the new pod is missed too, run `rootgraft status`.".into());
        } else if any(&explanation.containers, &["failed"]) {
            next.push(
                "Remove the cause of the helper's failure, or name the container in rootgraft.dev/skip-containers."
                    .into(),
            );
        } else if any(&explanation.policies, &["current"]) {
            next.push("Nothing: the pod has the current roots. A client that still refuses has its roots compiled in or configured by hand.".into());
        } else if any(&explanation.policies, &["waiting", "not applied"]) {
            next.push("Repair the policy's source; `rootgraft status` shows when it is ready.".into());
        } else if self.is_complete {
            next.push("No policy matches. Apply one, or change its selectors, and create the pod again.".into());
        }
    }

    fn policy(&self, policy: &Policy, status: &TrustStatus, selection: &Selection) -> Explained {
        let (spec, current) = (&policy.spec, status.bundle_digest.as_deref());
        let is_listed =
            spec.target_namespaces.is_empty() || spec.target_namespaces.iter().any(|name| name == self.namespace);
        let got: Vec<_> = self
            .record
            .bundles
            .iter()
            .filter(|(name, _)| *name == policy.config_map)
            .filter_map(|(_, got)| got.as_deref())
            .collect();
        let (state, why) = if !is_listed {
            ("no match", "targetNamespaces does not list the pod's namespace".into())
        } else if !spec.namespace_selector.matches(self.namespace_labels) {
            (
                "no match",
                format!(
                    "the namespace's labels do not match namespaceSelector {}",
                    serde_json::json!(spec.namespace_selector)
                ),
            )
        } else if !spec.trust.pod_selector.matches(self.stored.pod.labels()) {
            (
                "no match",
                format!("the pod's labels do not match podSelector {}", serde_json::json!(spec.trust.pod_selector)),
            )
        } else if let Some(reason) = &self.left_alone {
            ("left alone", format!("its selectors match, but {reason}"))
        } else if selection.applied.iter().all(|applied| applied.policy != policy) {
            ("not applied", "its selectors match, but it is invalid or has no bundle".into())
        } else if !self.is_complete {
            ("matches", "its selectors match".into())
        } else {
            let standing = self
                .record
                .standings(selection, self.projected.as_deref().map(BundleList))
                .into_iter()
                .find(|(other, _)| *other == policy);
            match (standing.map_or(Standing::Missed, |(_, standing)| standing), current) {
                (Standing::Missed, _) => ("missed", "its selectors match, but the pod was made before the policy, while the webhook was down, or where a quota blocks its ConfigMap".into()),
                (_, None) => ("waiting", "its selectors match, and the pod waits for its first bundle".into()),
                (Standing::Current | Standing::Partial | Standing::Leftover, Some(digest)) => ("current", format!("its selectors match, and the pod has bundle {digest}")),
                (Standing::Refreshed, Some(digest)) => {
                    ("refreshed", format!("it started with bundle {}. Its files follow {digest}, but a running program may not", got.join(" and ")))
                }
                (Standing::Stale, Some(digest)) if got.iter().any(|got| *got != digest) => {
                    ("stale", format!("the bundle changed after the pod started: it has {}, and the policy now has {digest}", got.join(" and ")))
                }
                (Standing::Stale, _) => ("stale", "the settings or the set of matching policies changed after the pod started".into()),
            }
        };
        let unready = Condition::find(&status.conditions, READY).filter(|ready| !ready.holds() && state != "no match");
        let details = [why]
            .into_iter()
            .chain(unready.map(|ready| format!("it is not Ready ({}): {}", ready.reason, ready.message)));
        Explained { name: policy.id.to_string(), state, details: details.collect() }
    }

    fn container(&self, container: &'a Container) -> Explained {
        let (pod, name) = (&self.stored.pod, container.name.clone());
        let mut details: Vec<_> = Layout::of(pod, &self.injected, container).warnings(&name).collect();
        let Some(store) = self.injected.store_of(container) else {
            details.extend(Skipped::in_pod(pod, &Exemptions::usual()).reason(container).map(String::from));
            return Explained { name, state: "got nothing", details };
        };
        let mounts = container.volume_mounts.iter().filter(|mount| self.injected.has_mount(mount));
        let mut places: Vec<_> =
            mounts.map(|mount| mount.mount_path.clone()).filter(|path| !path.starts_with(LINKS_MOUNT)).collect();
        if self.injected.is_steered(container) {
            places.push(format!("the stores that the log of container {store} lists"));
        }
        details.push(format!("mounts: {}", places.join(", ")));
        let known = container.env.iter().filter(|variable| known_variables().any(|known| known == variable.name));
        let (ours, own): (Vec<_>, Vec<_>) = known.partition(|variable| variable.names_our_files());
        let (by_helper, ours): (Vec<_>, Vec<_>) =
            ours.into_iter().partition(|variable| variable.store_file().is_some());
        for (title, variables) in
            [("variables", ours), ("variables, if its helper found a need", by_helper), ("its own values win for", own)]
                .into_iter()
                .filter(|(_, list)| !list.is_empty())
        {
            details.push(format!(
                "{title}: {}",
                variables.iter().map(|variable| variable.name.as_str()).collect::<Vec<_>>().join(", ")
            ));
        }
        let config_maps = container.env_from.iter().filter_map(variables_config_map);
        details.extend(
            config_maps.map(|name| format!("variables: from ConfigMap {name}, unless its own envFrom sets them")),
        );
        let state = match self.stored.status.report_of(store) {
            _ if self.injected.is_projected(store) => "injected as Projected",
            None => "injected; its helper has not finished",
            Some(Err(cause)) => {
                details.push(format!("helper {store} failed: {cause}"));
                "failed"
            }
            Some(Ok(report)) => {
                let public = if report.public_roots { ", with the built-in public roots" } else { "" };
                details.push(format!("its store holds {} certificates{public}", report.certificates));
                details.extend(report.warnings.iter().map(|warning| format!("warning: {warning}")));
                "injected"
            }
        };
        Explained { name, state, details }
    }
}
