//! Which policies read which sources, so that a change to a source leads to those policies alone.

use std::collections::{HashMap, HashSet};

use crate::policy::compiled::Policy;
use crate::policy::id::PolicyId;
use crate::policy::reference::{Reference, SourceKind};

/// A kind, a namespace and a name. All ClusterTrustBundles count as one source, since selectors pick among them.
type SourceName = (SourceKind, String, String);

#[derive(Default)]
pub struct Readers {
    by_source: HashMap<SourceName, HashSet<PolicyId>>,
    by_policy: HashMap<PolicyId, HashSet<SourceName>>,
}

impl Readers {
    /// Returns the kinds that the policy reads.
    pub fn insert(&mut self, policy: &Policy, own_namespace: &str) -> HashSet<SourceKind> {
        self.remove(&policy.id);
        let references = policy.origins().filter_map(|(_, origin)| policy.reference(origin, own_namespace));
        let sources: HashSet<_> = references
            .map(|reference| match reference {
                Reference::ConfigMap { namespace, name } => (SourceKind::ConfigMap, namespace, name),
                Reference::Secret { namespace, name } => (SourceKind::Secret, namespace, name),
                Reference::TrustBundles(_) => (SourceKind::TrustBundle, String::new(), String::new()),
            })
            .collect();
        for source in &sources {
            self.by_source.entry(source.clone()).or_default().insert(policy.id.clone());
        }
        let kinds = sources.iter().map(|(kind, ..)| *kind).collect();
        self.by_policy.insert(policy.id.clone(), sources);
        kinds
    }

    pub fn remove(&mut self, policy: &PolicyId) {
        for source in self.by_policy.remove(policy).unwrap_or_default() {
            if self.by_source.get_mut(&source).is_some_and(|readers| readers.remove(policy) && readers.is_empty()) {
                self.by_source.remove(&source);
            }
        }
    }

    /// The policies that read the object with this namespace and name, or with `None`, any object of the kind.
    pub fn of(&self, kind: SourceKind, object: Option<(&str, &str)>) -> HashSet<PolicyId> {
        if let Some((namespace, name)) = object.filter(|_| kind != SourceKind::TrustBundle) {
            return self.by_source.get(&(kind, namespace.into(), name.into())).cloned().unwrap_or_default();
        }
        let readers = self.by_policy.iter().filter(|(_, sources)| sources.iter().any(|(read, ..)| *read == kind));
        readers.map(|(policy, _)| policy.clone()).collect()
    }
}
