//! The pod webhook.

use tracing::warn;

use super::{Judge, Webhooks};
use crate::inject::injected::Injected;
use crate::inject::view::Pod;
use crate::inject::{self, Grant, ephemeral, skip};
use crate::k8s::lookups::Cluster;
use crate::k8s::snapshot::Snapshot;
use crate::policy::compiled::Policy;
use crate::policy::names;
use crate::policy::selection::Selection;
use crate::review::admission::{Decision, Request, Verdict};

#[derive(Clone, Copy)]
pub struct Pods {
    /// Whether the namespace would rather have no pod than one without trust.
    pub required: bool,
}

impl Pods {
    fn give_up(self, cause: &str) -> Verdict {
        if self.required {
            Verdict::deny(format!(
                "the namespace is labelled rootgraft.dev/required, and trust cannot be injected: {cause}"
            ))
        } else {
            Verdict { decision: Decision::GiveUp, warnings: vec![format!("the pod is admitted unchanged: {cause}")] }
        }
    }
}

impl Judge for Pods {
    const NAME: &str = "pods";
    type Object = Pod;

    async fn judge<C: Cluster>(self, webhooks: &Webhooks<C>, snapshot: &Snapshot, request: Request<Pod>) -> Verdict {
        let cluster = &*webhooks.cluster;
        let (Some(pod), Some(name)) = (&request.object, &request.namespace) else {
            return self.unreadable("the review lacks the object or its namespace");
        };
        // `Some` for new ephemeral containers. No other update can change volumes or variables.
        let before =
            request.old_object.as_ref().filter(|_| request.sub_resource.as_deref() == Some("ephemeralcontainers"));
        let injected = Injected::find(pod);
        if (before.is_none() && request.operation != "CREATE")
            || cluster.installation().excludes(name)
            || skip::pod(pod, &injected).is_some()
        {
            return Verdict::allow(Vec::new());
        }
        let namespace = match cluster.namespace(name).await {
            Ok(namespace) => namespace,
            Err(cause) => {
                warn!(namespace = ?name, ?cause, "cannot look up a pod's namespace");
                return self.give_up(&format!("namespace {name} cannot be read: {cause}"));
            }
        };

        let mut policies = snapshot.in_namespace(name, &namespace.labels);
        let has_bundle = |policy: &Policy| policy.status.bundle_digest.is_some();
        let mut selection = Selection::new(&policies, pod.labels(), has_bundle);
        if let Some(before) = before {
            return Verdict {
                decision: Decision::Allow(ephemeral::inject(pod, before, &selection.settings, &webhooks.injection)),
                warnings: Vec::new(),
            };
        }
        let mut warnings = Vec::new();
        for policy in selection.applied.clone() {
            if let Some(obstacle) = cluster.obstacle(name, &policy.config_map).await {
                warnings.push(format!("{} is not applied: {obstacle}", policy.id));
                policies.retain(|other| other.id != policy.id);
                selection = Selection::new(&policies, pod.labels(), has_bundle);
            }
        }

        let bundles = selection
            .rooted()
            .map(|policy| (policy.config_map.as_str(), policy.status.bundle_digest.as_deref().unwrap_or_default()));
        let grant =
            Grant { bundles: bundles.collect(), settings: &selection.settings, variables_prefix: names::VARIABLES };
        let injection = inject::inject(pod, &injected, &grant, &webhooks.injection);
        warnings.extend(selection.warnings.iter().cloned().chain(injection.warnings));
        Verdict { decision: Decision::Allow(injection.patch), warnings }
    }

    /// The cause may quote the pod, so it goes to the caller and not to the log.
    fn unreadable(self, cause: &str) -> Verdict {
        warn!("cannot read a pod; its creator is told why");
        self.give_up(&format!("it cannot be read: {cause}"))
    }
}
