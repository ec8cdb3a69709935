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
    for (position, origin) in policy.origins() {
        let (field, resource, namespace, name) = match policy.reference(origin, own_namespace) {
            Some(Reference::ConfigMap { namespace, name }) => ("configMap", "configmaps", namespace, name),
            Some(Reference::Secret { namespace, name }) => ("secret", "secrets", namespace, name),
            _ => continue,
        };
        let permission = Permission { verb: "get", group: "", resource, namespace: Some(namespace), name: Some(name) };
        if seen.insert(permission.clone()) {
            needed.push((format!("{position}.{field}"), permission));
        }
    }
    let trust = &policy.spec.trust;
    let changes_pods = [("proxy", trust.proxy.is_some()), ("variables", trust.variables.is_some())];
    let changing = changes_pods.into_iter().find(|(_, set)| *set).map(|(field, _)| field);
    let restarting = policy.rolls_out().then_some("onChange");
    let patched = [("deployments", changing.or(restarting)), ("statefulsets", restarting), ("daemonsets", restarting)];
    for (resource, field) in patched.into_iter().filter_map(|(resource, field)| Some((resource, field?))) {
        let listed = policy.spec.target_namespaces.iter().cloned().map(Some);
        let everywhere = policy.spec.target_namespaces.is_empty().then_some(None);
        needed.extend(listed.chain(everywhere).map(|namespace| {
            (format!("spec.{field}"), Permission { verb: "patch", group: "apps", resource, namespace, name: None })
        }));
    }
    needed
}

/// A permission for every namespace, for each resource that is needed in several. One check of it can save many.
pub fn wider(needed: &[(String, Permission)]) -> HashSet<Permission> {
    let mut seen = HashSet::new();
    let all = needed.iter().map(|(_, permission)| permission.everywhere());
    all.filter(|permission| !seen.insert(permission.clone())).collect()
}

impl Permission {
    pub fn everywhere(&self) -> Self {
        Self { namespace: None, ..self.clone() }
    }
}
