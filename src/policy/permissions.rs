//! What a trust policy's author must be allowed to do.

use std::collections::HashSet;

use super::compiled::Policy;
use super::reference::Reference;

/// Something that a policy's author must be allowed to do themselves.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Permission {
    pub verb: &'static str,
    pub group: &'static str,
    pub resource: &'static str,
    /// `None` is every namespace.
    pub namespace: Option<String>,
    pub name: Option<String>,
}

/// The refusal for an author who lacks a permission.
pub fn lacks(user: &str, field: &str, permission: &Permission) -> String {
    let Permission { verb, resource, namespace, name, .. } = permission;
    let name = name.as_ref().map(|name| format!("/{name}")).unwrap_or_default();
    let place =
        namespace.as_ref().map_or_else(|| "every namespace".into(), |namespace| format!("namespace {namespace}"));
    format!("{field}: {user} may not {verb} {resource}{name} in {place}, which this field needs")
}

/// A policy must not let its author read, or do to pods, what they could not without it. Each permission comes with
/// the field that needs it.
pub fn permissions(policy: &Policy, own_namespace: &str) -> Vec<(String, Permission)> {
    let (mut needed, mut seen) = (Vec::new(), HashSet::new());
    for (index, origin) in policy.origins() {
        let (field, resource, namespace, name) = match policy.reference(origin, own_namespace) {
            Some(Reference::ConfigMap { namespace, name }) => ("configMap", "configmaps", namespace, name),
            Some(Reference::Secret { namespace, name }) => ("secret", "secrets", namespace, name),
            _ => continue,
        };
        let permission = Permission { verb: "get", group: "", resource, namespace: Some(namespace), name: Some(name) };
        if seen.insert(permission.clone()) {
            needed.push((format!("spec.sources[{index}].{field}"), permission));
        }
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
