//! Wires the policy caches, webhooks and controllers together.

use std::sync::Arc;

use crate::metrics::Metrics;

#[derive(clap::Args, Clone)]
#[group(id = "policies")]
pub struct Args {
    /// The image that holds /rootgraft-init, normally the server's own
    #[arg(long, env = "ROOTGRAFT_INIT_IMAGE", value_name = "IMAGE")]
    init_image: String,
}

#[derive(Clone)]
pub struct Policies;

impl Policies {
    pub fn new(_client: kube::Client, _namespace: &str, _args: Args, _metrics: Arc<Metrics>) -> Self {
        Self
    }

    pub fn router(&self) -> axum::Router {
        axum::Router::new()
    }

    pub async fn watch(&self) {
        std::future::pending().await
    }

    pub async fn synced(&self) {}

    pub async fn lead(&self) {
        std::future::pending().await
    }
}
