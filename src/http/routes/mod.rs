//! The webhooks' paths. Handlers fetch what a decision needs, and leave the decision to `admission`.

mod pods;
mod policies;

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, post};
use futures::StreamExt;
use serde::de::DeserializeOwned;

use super::limits::{AdmissionBody, ConversionBody};
use crate::inject;
use crate::k8s::FIELD_MANAGER;
use crate::k8s::lookups::Cluster;
use crate::k8s::snapshot::Snapshot;
use crate::labels::admission::{LabelWrite, NamespaceView};
use crate::metrics::Metrics;
use crate::publish::guard;
use crate::review::admission::{self, Request, Verdict};
use crate::review::conversion;

const JSON: [(header::HeaderName, &str); 1] = [(header::CONTENT_TYPE, "application/json")];

pub struct Webhooks<C> {
    pub cluster: Arc<C>,
    pub injection: inject::Options,
    pub metrics: Arc<Metrics>,
}

/// One webhook.
trait Judge: Copy + Send + Sync + 'static {
    /// A label for metrics.
    const NAME: &str;
    type Object: DeserializeOwned + Send;

    fn judge<C: Cluster>(
        self,
        webhooks: &Webhooks<C>,
        snapshot: &Snapshot,
        request: Request<Self::Object>,
    ) -> impl Future<Output = Verdict> + Send;

    /// The answer to a review whose object cannot be read.
    fn unreadable(self, cause: &str) -> Verdict {
        Verdict::deny(format!("the object cannot be read: {cause}"))
    }
}

pub fn router<C: Cluster>(webhooks: Webhooks<C>) -> Router {
    Router::new()
        .route("/mutate/pods", route(pods::Pods { required: false }))
        .route("/mutate/required-pods", route(pods::Pods { required: true }))
        .route("/mutate/namespaces", route(Namespaces::Mutate))
        .route("/validate/namespaces", route(Namespaces::Validate))
        .route("/validate/policies", route(policies::PolicyWebhook))
        .route("/validate/configmaps", route(ConfigMaps))
        .route("/convert", post(convert))
        .with_state(Arc::new(webhooks))
}

fn route<C: Cluster, J: Judge>(judge: J) -> MethodRouter<Arc<Webhooks<C>>> {
    post(move |State(webhooks): State<Arc<Webhooks<C>>>, AdmissionBody(body)| async move {
        let started = Instant::now();
        let (outcome, response) = answer(judge, &webhooks, &body).await;
        webhooks.metrics.admissions.get_or_create(&[("webhook", J::NAME), ("outcome", outcome)]).inc();
        webhooks
            .metrics
            .admission_duration
            .get_or_create(&[("webhook", J::NAME)])
            .observe(started.elapsed().as_secs_f64());
        response
    })
}

async fn answer<C: Cluster, J: Judge>(judge: J, webhooks: &Webhooks<C>, body: &[u8]) -> (&'static str, Response) {
    let (envelope, request) = match admission::parse(body) {
        Ok(review) => review,
        Err(cause) => return ("malformed", malformed("an AdmissionReview", &cause)),
    };
    // Not an answer, so the webhook's failure policy decides.
    let Some(snapshot) = webhooks.cluster.snapshot().await else {
        return (
            "unavailable",
            (StatusCode::SERVICE_UNAVAILABLE, "the policies have not been listed yet\n").into_response(),
        );
    };
    let verdict = match request {
        Ok(request) => judge.judge(webhooks, &snapshot, request).await,
        Err(cause) => judge.unreadable(&cause),
    };
    (verdict.outcome(), (JSON, verdict.reply(&envelope)).into_response())
}

fn malformed(expected: &str, cause: &serde_json::Error) -> Response {
    let cause = crate::text::shortened(cause.to_string(), 500);
    (StatusCode::BAD_REQUEST, format!("the body is not {expected}: {cause}\n")).into_response()
}

async fn convert(ConversionBody(body): ConversionBody) -> Response {
    match tokio::task::spawn_blocking(|| conversion::ConversionReply::to(body)).await {
        Ok(Ok(pieces)) => {
            // Yielding between pieces lets admission go on beside a long list.
            let pieces = futures::stream::iter(pieces).then(|piece| async {
                tokio::task::yield_now().await;
                piece
            });
            (JSON, Body::from_stream(pieces)).into_response()
        }
        Ok(Err(cause)) => malformed("a ConversionReview", &cause),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

#[derive(Clone, Copy)]
enum Namespaces {
    Mutate,
    Validate,
}

impl Judge for Namespaces {
    const NAME: &str = "namespaces";
    type Object = NamespaceView;

    async fn judge<C: Cluster>(
        self,
        webhooks: &Webhooks<C>,
        snapshot: &Snapshot,
        request: Request<NamespaceView>,
    ) -> Verdict {
        let Some(NamespaceView { metadata }) = &request.object else { return self.unreadable("the review has none") };
        let name = &metadata.name();
        if webhooks.cluster.installation().excludes(name) {
            return Verdict::allow(Vec::new());
        }
        let before = request.old_object.map(|old| old.metadata.labels.unwrap_or_default());
        let write = LabelWrite {
            policies: &snapshot.labels,
            user: &request.user_info,
            name,
            before: before.as_ref(),
            after: metadata.labels.as_ref(),
        };
        match self {
            Self::Mutate => write.mutate(),
            Self::Validate => write.validate(),
        }
    }
}

/// Guards published ConfigMaps.
#[derive(Clone, Copy)]
struct ConfigMaps;

impl Judge for ConfigMaps {
    const NAME: &str = "configmaps";
    type Object = guard::ConfigMap;

    async fn judge<C: Cluster>(self, webhooks: &Webhooks<C>, _: &Snapshot, request: Request<Self::Object>) -> Verdict {
        // Outside a cluster the server may share its user with a person.
        let manager = request.options.and_then(|options| options.field_manager);
        let is_ours = webhooks.cluster.is_us(&request.user_info) && manager.as_deref() == Some(FIELD_MANAGER);
        match &request.object {
            Some(object) if !is_ours => object.judge(request.old_object.as_ref()),
            _ => Verdict::allow(Vec::new()),
        }
    }
}
