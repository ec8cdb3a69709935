//! Everything that policies decide for a pod apart from its roots.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::names;

#[derive(Debug, PartialEq)]
pub struct Settings {
    /// For `rootgraft-init merge`.
    pub helper_flags: Vec<String>,
    /// The same, for steered mounts only.
    pub steering_flags: Vec<String>,
    /// More variables that the helper may set, if it needs them.
    pub spare: Vec<&'static str>,
    /// The proxy's alone.
    pub proxy: Variables,
    /// Those that are safe beside a store of the user's: the additive ones and the proxy's.
    pub additive: Variables,
    pub all: Variables,
    /// Changes when the policies decide otherwise. Running pods carry it, so a new formula makes them all stale.
    pub digest: String,
}

#[derive(Debug, PartialEq)]
pub struct Variables {
    pub values: Arc<BTreeMap<String, String>>,
    /// The end of the name of the ConfigMap that holds them.
    pub digest: String,
}

impl Variables {
    pub(super) fn new(values: BTreeMap<String, String>) -> Self {
        Self { digest: names::fingerprint(&values), values: Arc::new(values) }
    }

    pub fn config_map(&self) -> String {
        [names::VARIABLES, &self.digest].concat()
    }
}

impl Settings {
    /// Each set that a container may get.
    pub fn sets_of_variables(&self) -> impl Iterator<Item = &Variables> {
        [&self.all, &self.additive, &self.proxy].into_iter().filter(|variables| !variables.values.is_empty())
    }
}
