//! Writes to published ConfigMaps. They have no owner reference: pods need them after their policy has gone.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::{DeleteParams, PostParams};
use kube::core::ObjectMeta;

use super::history::{self, Held};
use super::plan::Write;
use super::publisher::ConfigMaps;
use crate::k8s::request::{Failure, bounded};
use crate::k8s::{FIELD_MANAGER, Remote};
use crate::policy::names;
use crate::policy::names::Contents;

/// Our guard would refuse Velero's restore, and we make them again anyway.
const NOT_BACKED_UP: &str = "velero.io/exclude-from-backup=true";

impl ConfigMaps for Remote {
    async fn write(&self, namespace: &str, name: &str, write: &Write, held: &Held) -> Result<(), Failure> {
        let api = Api::<ConfigMap>::namespaced(self.client.clone(), namespace);
        let delete = || async { bounded(api.delete_opt(name, &DeleteParams::default())).await.map(drop) };
        let Some(contents) = write.contents() else { return delete().await };
        let (mut object, parameters) = (object(name, Some(&contents)), parameters(false));
        if write.exists
            && *held != Held::ByNoPod
            && let Some(present) = bounded(api.get_opt(name)).await?
        {
            object.metadata.annotations = history::annotations_after(&present, &write.fingerprint, held);
        }
        if !write.exists {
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
}

/// Why the API server would refuse to create this ConfigMap, or to change it if it `exists`, as a dry run shows.
pub async fn refusal(remote: &Remote, namespace: &str, name: &str, exists: bool) -> Option<String> {
    let api = Api::<ConfigMap>::namespaced(remote.client.clone(), namespace);
    let (object, dry_run) = (object(name, None), parameters(true));
    let is_refusal = |failure: &Failure| matches!(failure.code, Some(400 | 403 | 422));
    if exists {
        return bounded(api.replace(name, &dry_run, &object)).await.err().filter(is_refusal).map(|it| it.to_string());
    }
    let failure = bounded(api.create(&dry_run, &object)).await.err().filter(is_refusal)?;
    // A quota that is used up also refuses a ConfigMap that the controller has only just made.
    bounded(api.get_metadata(name)).await.is_err().then(|| failure.to_string())
}

fn object(name: &str, contents: Option<&Contents>) -> ConfigMap {
    let labels = [names::SELECTOR, NOT_BACKED_UP].into_iter().filter_map(|label| label.split_once('='));
    let labels = Some(labels.map(|(key, value)| (key.into(), value.into())).collect());
    let metadata = ObjectMeta { name: Some(name.into()), labels, ..ObjectMeta::default() };
    with_contents(metadata, contents)
}

pub fn with_contents(metadata: ObjectMeta, contents: Option<&Contents>) -> ConfigMap {
    let mut data = contents.map(|contents| (**contents).clone());
    let truststore = data.as_mut().and_then(|data| data.remove_entry(names::TRUSTSTORE_KEY));
    let binary_data =
        truststore.map(|(key, text)| [(key, ByteString(STANDARD.decode(text).unwrap_or_default()))].into());
    ConfigMap { metadata, data, binary_data, immutable: None }
}

fn parameters(dry_run: bool) -> PostParams {
    PostParams { dry_run, field_manager: Some(FIELD_MANAGER.into()) }
}
