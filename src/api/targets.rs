//! The `targets` of a trust policy.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::selector::{Labels, Selector};

pub const MAX_TARGETS: usize = 20;
pub const MAX_FILES: usize = 10;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Target {
    /// ConfigMaps in each namespace in scope.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_map: Option<ObjectTarget>,
    /// Secrets in each namespace in scope.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<ObjectTarget>,
    /// A ClusterTrustBundle. Only for a ClusterTrustPolicy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_trust_bundle: Option<NamedTarget>,
    /// The `caBundle` of webhook configurations, CRDs and APIServices. Only for a ClusterTrustPolicy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_bundle: Option<SelectedTarget>,
    /// If true, rootgraft's built-in public roots are added.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub public_roots: Option<bool>,
    /// Added to each object. Not for `caBundle`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<TargetMetadata>,
    /// The keys of a ConfigMap or a Secret. Default: `ca.crt` as PEM.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_FILES))]
    pub files: Vec<TargetFile>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ObjectTarget {
    /// An object of this name is made. Excludes `selector`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The objects that exist and match are filled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<Selector>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NamedTarget {
    /// An object of this name is made.
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SelectedTarget {
    /// The objects that exist and match are filled.
    pub selector: Selector,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TargetMetadata {
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub annotations: Labels,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct TargetFile {
    /// The key in the object.
    pub key: String,
    /// Default: `PEM`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<Format>,
    /// It protects nothing, but some programs insist on one. Default: `changeit` for JKS, and none for PKCS12.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Format {
    #[default]
    Pem,
    Jks,
    Pkcs12,
}
