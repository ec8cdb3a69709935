//! Restarts a workload by annotating its pod template. No pod is ever deleted.

use kube::ResourceExt;
use kube::api::{ApiResource, GroupVersionKind, Patch};
use serde_json::json;

use super::restarter::{Attempt, Workloads};
use super::rollout::{REVISION_ANNOTATION, Workload, parts_of};
use crate::k8s::request::{Failure, bounded};
use crate::k8s::{Remote, dynamic_api, patch_parameters};

impl Workloads for Remote {
    async fn restart(&self, name: &str, workload: &Workload) -> Result<Attempt, Failure> {
        let [namespace, kind, name] = parts_of(name);
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("apps", "v1", kind));
        let api = dynamic_api(&self.client, Some(namespace), &resource);
        let object = bounded(api.get(name)).await?;
        if let Some(objection) = workload.objection(&json!(object)) {
            return Ok(Attempt::LeftAlone(objection));
        }
        let patch = json!({"spec": {"template": {"metadata": {"annotations": {REVISION_ANNOTATION: workload.wants}}}}});
        bounded(api.patch(name, &patch_parameters(), &Patch::Merge(patch))).await?;
        Ok(Attempt::Restarted { uid: object.uid().unwrap_or_default() })
    }
}
