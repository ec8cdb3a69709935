//! The names of published ConfigMaps. Running pods refer to them, so they never change.

use super::id::PolicyId;
use crate::contract::digest;

const CLUSTER: &str = "rootgraft-cluster-";
const LOCAL: &str = "rootgraft-local-";
pub const VARIABLES: &str = "rootgraft-variables-";
/// `rootgraft inject` writes these. They are the user's: the server neither guards nor removes them.
pub const OFFLINE: &str = "rootgraft-offline-";
pub const OFFLINE_VARIABLES: &str = "rootgraft-offline-variables-";
/// The key under which a ConfigMap holds its PEM.
pub const BUNDLE_KEY: &str = "bundle.pem";
const MAX_NAME: usize = 253;

pub fn bundle(policy: &PolicyId) -> String {
    let name = [if policy.is_cluster() { CLUSTER } else { LOCAL }, &policy.name].concat();
    if name.len() <= MAX_NAME {
        return name;
    }
    let suffix = digest(name.as_bytes());
    let head = &name[..name.floor_char_boundary(MAX_NAME - suffix.len() - 1)];
    format!("{}-{suffix}", head.trim_end_matches('.'))
}

/// Whether only the server may write a ConfigMap of this name.
pub fn is_published(name: &str) -> bool {
    [CLUSTER, LOCAL, VARIABLES].iter().any(|prefix| name.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::syntax::is_dns_subdomain;

    #[test]
    fn kinds_and_longest_names_get_valid_names_of_their_own() {
        let long = format!("{}.{}", "a".repeat(217), "b".repeat(34));
        let mut names = std::collections::BTreeSet::new();
        for name in ["x".to_owned(), format!("{long}1"), format!("{long}2")] {
            for namespace in [None, Some("shop".into())] {
                names.insert(bundle(&PolicyId { namespace, name: name.clone() }));
            }
        }
        assert_eq!(names.len(), 6);
        assert!(names.iter().all(|name| is_dns_subdomain(name) && is_published(name)), "{names:?}");
    }
}
