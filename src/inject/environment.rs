//! A container's variables. A value of the user's always wins.
//!
//! `env` beats `envFrom`, whose keys admission cannot see. So a container with `envFrom` gets ours from a ConfigMap
//! at the head of that list, where every later entry beats it.

use std::borrow::Cow;

use serde::Serialize;

use super::injected::variables_config_map;
use super::mounts::Layout;
use super::variable::{LAST_JAVA_OPTIONS, TEMURIN_SWITCH, Variable};
use super::view::{Container, VariableSource};
use crate::api::trust::JAVA_TOOL_OPTIONS;
use crate::policy::settings::{Settings, Variables};
use crate::review::patch::{Patch, Position};

/// Options that choose a truststore, and ways to pull in options that we cannot see.
const TRUSTSTORE_CHOICES: [&str; 5] = [
    "javax.net.ssl.trustStore=",
    "javax.net.ssl.trustStoreType=",
    "javax.net.ssl.trustStoreProvider=",
    "VMOptionsFile",
    "$(",
];

const PROXY_PROPERTIES: [&str; 5] =
    ["-Dhttp.proxyHost=", "-Dhttp.proxyPort=", "-Dhttps.proxyHost=", "-Dhttps.proxyPort=", "-Dhttp.nonProxyHosts="];

/// Whether a container chooses its own Java truststore. `JDK_JAVA_OPTIONS` would override that choice.
#[derive(Debug, Default)]
pub struct JavaChoice<'a> {
    pub keeps_truststore: bool,
    /// ConfigMaps and keys that may hold its Java options. The helper looks at them.
    pub lookups: Vec<(&'a str, &'a str)>,
    /// Those of `PROXY_PROPERTIES` that it sets itself.
    pub proxy_properties: Vec<&'static str>,
}

impl<'a> JavaChoice<'a> {
    pub fn of(container: &'a Container, layout: &Layout) -> Self {
        let keeps_truststore =
            layout.own_truststore.is_some() || container.env.iter().any(|variable| variable.name == TEMURIN_SWITCH);
        let mut choice = Self { keeps_truststore, ..Self::default() };
        let is_ours = |variable: &Variable| {
            variable.value.as_ref().is_some_and(|value| value.contains(crate::contract::TRUSTSTORE))
        };
        let options = container
            .env
            .iter()
            .filter(|variable| [JAVA_TOOL_OPTIONS, LAST_JAVA_OPTIONS].contains(&variable.name.as_str()));
        for variable in options.filter(|variable| !is_ours(variable)) {
            match variable.value_from.as_ref().map(|source| source.config_map_key_ref.as_ref()) {
                Some(Some(key)) => choice.lookups.push((&key.name, &key.key)),
                // Helpers get no Secrets, so they cannot tell.
                Some(None) => choice.keeps_truststore = true,
                None => {
                    let value = variable.value.as_deref().unwrap_or_default();
                    choice.keeps_truststore |= TRUSTSTORE_CHOICES.iter().any(|choice| value.contains(choice));
                    choice
                        .proxy_properties
                        .extend(PROXY_PROPERTIES.into_iter().filter(|property| value.contains(property)));
                }
            }
        }
        for source in own_sources(container) {
            let key = JAVA_TOOL_OPTIONS
                .strip_prefix(source.prefix.as_deref().unwrap_or_default())
                .filter(|key| !key.is_empty());
            choice.lookups.extend(source.config_map_ref.as_ref().map(|reference| reference.name.as_str()).zip(key));
        }
        choice
    }
}

impl Layout<'_> {
    pub(super) fn variables<'s>(&self, settings: &'s Settings) -> &'s Variables {
        let overrides_truststore = self.own_truststore.is_some() && settings.all.values.contains_key(JAVA_TOOL_OPTIONS);
        if self.blocks_variables.is_some() {
            &settings.proxy
        } else if self.own_store.is_some() || overrides_truststore {
            &settings.additive
        } else {
            &settings.all
        }
    }
}

#[derive(Serialize)]
pub struct NewVariable<'a> {
    pub name: &'a str,
    pub value: Cow<'a, str>,
}

pub struct Environment<'a> {
    pub container: &'a Container,
    /// `None` for a container that gets nothing.
    pub variables: Option<&'a Variables>,
    pub config_map_prefix: &'a str,
    pub waits_for_config_map: bool,
}

impl Environment<'_> {
    /// `outdated` picks out the entries of `env` that an earlier injection left and this one replaces.
    /// Returns whether the container reads the variables from their ConfigMap.
    pub fn write(&self, patch: &mut Patch, pointer: &str, outdated: impl Fn(&Variable) -> bool) -> bool {
        let container = self.container;
        let defined: Vec<_> =
            container.env.iter().filter(|variable| !variable.name.is_empty() && !outdated(variable)).collect();
        let is_defined = |name: &str| defined.iter().any(|variable| variable.name == name);
        let missing: Vec<_> = self
            .variables
            .iter()
            .flat_map(|variables| variables.values.iter())
            .filter(|(name, _)| !is_defined(name))
            .collect();
        let could_define = |source: &VariableSource| {
            missing.iter().any(|(name, _)| name.starts_with(source.prefix.as_deref().unwrap_or_default()))
        };
        let by_config_map = own_sources(container).any(could_define);

        let entries = missing.iter().filter_map(|&(name, value)| {
            let twin =
                (!value.contains(crate::contract::OWN_MOUNT)).then(|| other_case(name)).filter(|twin| is_defined(twin));
            // Clients differ in which case they prefer, so the user's proxy variable has to win in both.
            let value = twin.map_or(Cow::from(value), |twin| format!("$({twin})").into());
            // Only `env` expands references.
            (!by_config_map || value.contains("$(")).then_some(NewVariable { name, value })
        });
        patch.edit_list(
            &[pointer, "/env"].concat(),
            &container.env,
            &outdated,
            Position::End,
            &entries.collect::<Vec<_>>(),
        );

        let wanted = self
            .variables
            .filter(|_| by_config_map)
            .map(|variables| [self.config_map_prefix, &variables.digest].concat());
        let is_there = container.env_from.first().and_then(variables_config_map) == wanted.as_deref();
        // Where it is optional, a container starts even if a quota leaves no room for the ConfigMap.
        let entry = wanted
            .filter(|_| !is_there)
            .map(|name| serde_json::json!({"configMapRef": {"name": name, "optional": !self.waits_for_config_map}}));
        let unwanted = |source: &VariableSource| variables_config_map(source).is_some() && !(is_there && by_config_map);
        patch.edit_list(
            &[pointer, "/envFrom"].concat(),
            &container.env_from,
            unwanted,
            Position::At(0),
            entry.as_slice(),
        );
        by_config_map
    }
}

fn own_sources(container: &Container) -> impl Iterator<Item = &VariableSource> {
    container.env_from.iter().filter(|source| variables_config_map(source).is_none())
}

fn other_case(name: &str) -> String {
    if name.starts_with(char::is_uppercase) { name.to_lowercase() } else { name.to_uppercase() }
}
