//! The webhook that validates policies. The API server converts them to v1 first, so it judges what will be stored.

use std::time::Duration;

use futures::{FutureExt, StreamExt, stream};
use jiff::Timestamp;
use kube::core::DynamicObject;

use super::{Judge, Webhooks};
use crate::policy::admission::{judge_sources, label_conflicts, lacks};
use crate::review::admission::{Request, Verdict};

use crate::bundle::gather::{Audience, Fetched};
use crate::k8s::lookups::Cluster;
use crate::k8s::snapshot::Snapshot;
use crate::labels::LabelPolicy;
use crate::policy::compiled::Policy;
use crate::policy::permissions::permissions;
use crate::review::admission::User;

/// Sources are read only to warn of them, so a slow one must not cost the request.
const TIME_FOR_SOURCES: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
pub struct PolicyWebhook;

impl Judge for PolicyWebhook {
    const NAME: &str = "policies";
    type Object = DynamicObject;

    async fn judge<C: Cluster>(
        self,
        webhooks: &Webhooks<C>,
        snapshot: &Snapshot,
        request: Request<Self::Object>,
    ) -> Verdict {
        // A delete, a status write, or an edit of metadata such as a finalizer's removal.
        let Some(object) = request.object.filter(|_| request.sub_resource.is_none()) else {
            return Verdict::allow(Vec::new());
        };
        if request.old_object.is_some_and(|old| old.data.get("spec") == object.data.get("spec")) {
            return Verdict::allow(Vec::new());
        }
        if request.kind.kind == "NamespaceLabelPolicy" {
            return judge_labels(&*webhooks.cluster, snapshot, &LabelPolicy::new(object));
        }
        let policy = Policy::new(object, &snapshot.api_hosts);
        if !policy.problems.is_empty() {
            return Verdict::deny_any(&policy.problems, Vec::new());
        }
        judge_trust(&*webhooks.cluster, &request.user_info, &policy).await
    }
}

async fn judge_trust(cluster: &impl Cluster, user: &User, policy: &Policy) -> Verdict {
    let own_namespace = &cluster.installation().namespace;
    let reviews = permissions(policy, own_namespace).into_iter().map(|(field, permission)| {
        async move {
            match cluster.permits(user, &permission).await {
                Ok(true) => None,
                Ok(false) => Some(lacks(user, &field, &permission)),
                Err(cause) => Some(format!("{field}: the author's permissions cannot be checked: {cause}")),
            }
        }
        .boxed()
    });
    let answers: Vec<_> = stream::iter(reviews.collect::<Vec<_>>()).buffered(8).collect().await;
    let refusals: Vec<_> = answers.into_iter().flatten().collect();
    if !refusals.is_empty() {
        return Verdict::deny_any(&refusals, Vec::new());
    }
    let deadline = tokio::time::Instant::now() + TIME_FOR_SOURCES;
    let fetch = |source| async move {
        tokio::time::timeout_at(deadline, cluster.fetch(&source))
            .await
            .unwrap_or_else(|_| Fetched::Unknown("it took too long".into()))
    };
    judge_sources(
        policy,
        policy.gather(own_namespace, Timestamp::now(), Audience::Caller, fetch).await,
        cluster.installation(),
    )
}

fn judge_labels(cluster: &impl Cluster, snapshot: &Snapshot, policy: &LabelPolicy) -> Verdict {
    let namespaces = cluster.namespaces();
    let in_reach = namespaces.iter().filter(|(name, _)| !cluster.installation().excludes(name));
    let conflicts =
        label_conflicts(policy, &snapshot.labels, in_reach.map(|(name, namespace)| (name.as_str(), &namespace.labels)));
    Verdict::deny_any(&policy.problems, conflicts)
}
