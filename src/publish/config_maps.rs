//! Writes to published ConfigMaps. They have no owner reference: pods need them after their policy has gone.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DeleteParams, PostParams};
use kube::core::ObjectMeta;
use kube::{Api, Client};

use super::survey::{Need, Write};
use crate::bundle::resolved::Contents;
use crate::k8s::FIELD_MANAGER;
use crate::k8s::request::{Failure, bounded};

const LABEL: (&str, &str) = ("app.kubernetes.io/managed-by", "rootgraft");
pub const SELECTOR: &str = "app.kubernetes.io/managed-by=rootgraft";

pub async fn write(client: &Client, write: &Write<'_>) -> Result<(), Failure> {
    let (namespace, name) = &write.key;
    let api = Api::<ConfigMap>::namespaced(client.clone(), namespace);
    let delete = || async { bounded(api.delete_opt(name, &DeleteParams::default())).await.map(drop) };
    let Some(data) = &write.data else { return delete().await };
    let (object, parameters) = (object(name, Some(data)), parameters(false));
    if write.need != Need::Outdated {
        match bounded(api.create(&parameters, &object)).await {
            // It has lost our label, or the cache is behind.
            Err(Failure { code: Some(409), .. }) => {}
            // The namespace is going, which the cache will soon show.
            Err(failure) if failure.code == Some(404) || failure.to_string().contains("being terminated") => {
                return Ok(());
            }
            outcome => return outcome.map(drop),
        }
    }
    match bounded(api.replace(name, &parameters, &object)).await {
        // Someone made it immutable while the guard was away.
        Err(failure) if failure.code == Some(422) && failure.to_string().contains("immutable") => {
            delete().await?;
            bounded(api.create(&parameters, &object)).await.map(drop)
        }
        Err(Failure { code: Some(404), .. }) => bounded(api.create(&parameters, &object)).await.map(drop),
        outcome => outcome.map(drop),
    }
}

/// Why the API server would refuse to create this ConfigMap, as a dry run shows.
pub async fn refusal(client: &Client, namespace: &str, name: &str) -> Option<String> {
    let api = Api::<ConfigMap>::namespaced(client.clone(), namespace);
    let failure = bounded(api.create(&parameters(true), &object(name, None))).await.err()?;
    // A quota that is used up also refuses a ConfigMap that the controller has only just made.
    let refused = matches!(failure.code, Some(400 | 403 | 422)) && bounded(api.get_metadata(name)).await.is_err();
    refused.then(|| failure.to_string())
}

fn object(name: &str, data: Option<&Contents>) -> ConfigMap {
    let labels = Some([(LABEL.0.into(), LABEL.1.into())].into());
    let metadata = ObjectMeta { name: Some(name.into()), labels, ..ObjectMeta::default() };
    ConfigMap { metadata, data: data.map(|data| (**data).clone()), ..ConfigMap::default() }
}

fn parameters(dry_run: bool) -> PostParams {
    PostParams { dry_run, field_manager: Some(FIELD_MANAGER.into()) }
}
