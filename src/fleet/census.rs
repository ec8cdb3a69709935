//! Whether a pod has what the policies would give it now.

use crate::api::selector::Labels;
use crate::contract::digest;
use crate::policy::compiled::Policy;
use crate::policy::selection::Selection;

/// The little that is kept of each pod in the cluster.
#[derive(Debug, Default, PartialEq)]
pub struct PodRecord {
    pub labels: Labels,
    /// The ConfigMaps that hold its roots, with the digest that it got, once for each digest.
    /// `None` until it has got one: it will then get what is current.
    pub bundles: Vec<(String, Option<String>)>,
    /// Our ConfigMaps of variables that it refers to.
    pub variables: Vec<String>,
    /// The digest of its settings.
    pub settings: Option<String>,
    /// False if it has finished, is on its way out, or is one that we leave alone.
    pub counts: bool,
    pub ready: bool,
    /// The kind and name of its controller, with a Deployment in place of its ReplicaSet.
    pub owner: Option<(String, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    Current,
    Stale,
    Missed,
}

impl PodRecord {
    pub fn names(&self, config_map: &str) -> bool {
        self.config_maps().any(|name| name == config_map)
    }

    pub fn config_maps(&self) -> impl Iterator<Item = &str> {
        self.bundles.iter().map(|(name, _)| name).chain(&self.variables).map(String::as_str)
    }

    /// How the pod stands with one of the policies in `selection`, whose bundle now has the digest `current`.
    pub fn standing(&self, selection: &Selection, policy: &Policy, current: Option<&str>) -> Standing {
        let wanted = |name: &str| selection.rooted().any(|policy| policy.config_map == name);
        if self.bundles.is_empty() || (wanted(&policy.config_map) && !self.names(&policy.config_map)) {
            return Standing::Missed;
        }
        let outdated = self.bundles.iter().any(|(name, got)| {
            let differs = got.as_deref().zip(current).is_some_and(|(got, current)| got != current);
            !wanted(name) || (*name == policy.config_map && differs)
        });
        let resettled = self.settings.as_ref().is_some_and(|settings| *settings != selection.settings.digest);
        if outdated || resettled { Standing::Stale } else { Standing::Current }
    }
}

/// Changes exactly when a new pod would get other roots or settings.
pub fn revision<'a>(selection: &Selection, digest_of: impl Fn(&Policy) -> Option<&'a str>) -> String {
    let bundles =
        selection.rooted().flat_map(|policy| [policy.config_map.as_str(), digest_of(policy).unwrap_or_default()]);
    digest(bundles.chain([selection.settings.digest.as_str()]).collect::<Vec<_>>().join(" ").as_bytes())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::policy::compiled::samples::policy;

    #[test]
    fn a_pod_is_current_only_with_the_wanted_bundles_and_settings() {
        let policy = policy("a", json!({}));
        let selection = Selection::new(&[&policy], &Labels::new(), |_| true);
        let settings = selection.settings.digest.as_str();
        let (ours, other) = ("rootgraft-cluster-a", "rootgraft-cluster-gone");
        let cases = [
            (vec![(ours, Some("new"))], settings, Standing::Current),
            (vec![(ours, None)], settings, Standing::Current),
            (vec![(ours, Some("old"))], settings, Standing::Stale),
            (vec![(ours, Some("new")), (ours, Some("old"))], settings, Standing::Stale),
            (vec![(ours, Some("new")), (other, Some("x"))], settings, Standing::Stale),
            (vec![(ours, Some("new"))], "other settings", Standing::Stale),
            (vec![(other, Some("x"))], settings, Standing::Missed),
            (vec![], settings, Standing::Missed),
        ];
        for (bundles, settings, expected) in cases {
            let bundles = bundles.into_iter().map(|(name, got)| (name.into(), got.map(Into::into))).collect();
            let pod = PodRecord { bundles, settings: Some(settings.into()), ..PodRecord::default() };
            assert_eq!(pod.standing(&selection, &policy, Some("new")), expected, "{pod:?}");
        }
    }
}
