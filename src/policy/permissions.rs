//! What a trust policy's author must be allowed to do.

use super::compiled::Policy;
use super::reference::Reference;

/// Something that a policy's author must be allowed to do themselves.
#[derive(Debug, PartialEq)]
pub struct Permission {
    pub verb: &'static str,
    pub group: &'static str,
    pub resource: &'static str,
    /// `None` is every namespace.
    pub namespace: Option<String>,
    pub name: Option<String>,
}

/// A policy must not let its author read, or do to pods, what they could not without it. Each permission comes with
/// the field that needs it.
pub fn permissions(policy: &Policy, own_namespace: &str) -> Vec<(String, Permission)> {
    let mut needed = Vec::new();
    for (index, origin) in policy.origins() {
        let (field, resource, namespace, name) = match policy.reference(origin, own_namespace) {
            Some(Reference::ConfigMap { namespace, name }) => ("configMap", "configmaps", namespace, name),
            Some(Reference::Secret { namespace, name }) => ("secret", "secrets", namespace, name),
            _ => continue,
        };
        let permission = Permission { verb: "get", group: "", resource, namespace: Some(namespace), name: Some(name) };
        needed.push((format!("spec.sources[{index}].{field}"), permission));
    }
    let trust = &policy.spec.trust;
    let fields =
        [("proxy", trust.proxy.is_some()), ("variables", trust.variables.is_some()), ("onChange", policy.rolls_out())];
    if let Some((field, _)) = fields.into_iter().find(|(_, set)| *set) {
        let listed = policy.spec.target_namespaces.iter().cloned().map(Some);
        let everywhere = policy.spec.target_namespaces.is_empty().then_some(None);
        needed.extend(listed.chain(everywhere).map(|namespace| {
            let permission =
                Permission { verb: "patch", group: "apps", resource: "deployments", namespace, name: None };
            (format!("spec.{field}"), permission)
        }));
    }
    needed
}
