//! What makes a NamespaceLabelPolicy invalid.

use super::NAME_LABEL;
use super::rules::ANY;
use crate::api::namespace_label_policy::{NamespaceLabelPolicySpec, RequiredLabel};
use crate::policy::syntax::{Problems, consists_of};

const POD_SECURITY: &str = "pod-security.kubernetes.io/";
const POD_SECURITY_MODES: [&str; 3] = ["enforce", "audit", "warn"];

pub fn problems(spec: &NamespaceLabelPolicySpec) -> Vec<String> {
    let mut problems = Problems::default();
    if let Some(scope) = &spec.scope {
        for (field, patterns) in [("names", &scope.names), ("excludeNames", &scope.exclude_names)] {
            for (index, pattern) in patterns.iter().enumerate() {
                let valid = is_pattern(pattern, "-*?") && *pattern == pattern.to_ascii_lowercase();
                let what = "a namespace's name, with * and ? as wildcards";
                problems.require(valid, &format!("spec.match.{field}[{index}]"), pattern, what);
            }
        }
        problems.selector("spec.match.selector", &scope.selector);
    }
    for (index, label) in spec.labels.iter().enumerate() {
        let path = format!("spec.labels[{index}]");
        check_label(&mut problems, &path, label);
        if spec.labels[..index].iter().any(|earlier| earlier.key == label.key) {
            problems.add(&format!("{path}.key"), format_args!("{:?} is listed twice", label.key));
        }
    }
    for (index, pattern) in spec.forbidden_labels.iter().enumerate() {
        let what = "a label key, with * and ? as wildcards";
        problems.require(is_pattern(pattern, "-_./*?"), &format!("spec.forbiddenLabels[{index}]"), pattern, what);
    }
    problems.0
}

fn is_pattern(pattern: &str, punctuation: &str) -> bool {
    !pattern.is_empty() && consists_of(pattern, punctuation)
}

fn check_label(problems: &mut Problems, path: &str, label: &RequiredLabel) {
    let key_path = format!("{path}.key");
    problems.label_key(&key_path, &label.key);
    if label.key == NAME_LABEL {
        problems.add(&key_path, "Kubernetes sets this label itself");
    }
    let pod_security = label.key.strip_prefix(POD_SECURITY);
    if let Some(name) = pod_security {
        let known = POD_SECURITY_MODES.contains(&name.strip_suffix("-version").unwrap_or(name));
        problems.require(
            known,
            &key_path,
            &label.key,
            "a Pod Security label (enforce, audit or warn, or one with -version)",
        );
    }
    let others = label.also_allow.iter().enumerate().filter(|(_, value)| *value != ANY);
    let others = others.map(|(index, value)| (format!("{path}.alsoAllow[{index}]"), value));
    for (path, value) in [(format!("{path}.value"), &label.value)].into_iter().chain(others) {
        match pod_security {
            None => problems.label_value(&path, value),
            Some(name) if name.ends_with("-version") => {
                problems.require(is_pod_security_version(value), &path, value, "latest or a version such as v1.34");
            }
            Some(_) => {
                let valid = ["privileged", "baseline", "restricted"].contains(&value.as_str());
                problems.require(valid, &path, value, "privileged, baseline or restricted");
            }
        }
    }
}

fn is_pod_security_version(value: &str) -> bool {
    value == "latest"
        || value
            .strip_prefix("v1.")
            .is_some_and(|minor| minor.parse::<u16>().is_ok_and(|number| number.to_string() == minor))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::labels::samples::policy;

    #[test]
    fn each_problem_names_its_field() {
        let label = |key: &str, value: &str| json!({"labels": [{"key": key, "value": value}]});
        let cases = [
            (label("a b", "x"), "spec.labels[0].key: "),
            (label("a", "*"), "spec.labels[0].value: "),
            (label("kubernetes.io/metadata.name", "x"), "spec.labels[0].key: "),
            (label("pod-security.kubernetes.io/enforced", "baseline"), "spec.labels[0].key: "),
            (
                label("pod-security.kubernetes.io/warn", "Baseline"),
                "spec.labels[0].value: \"Baseline\" is not privileged",
            ),
            (label("pod-security.kubernetes.io/warn-version", "v1.034"), "spec.labels[0].value: "),
            (json!({"labels": [{"key": "a", "value": "", "alsoAllow": ["*", "x*"]}]}), "spec.labels[0].alsoAllow[1]: "),
            (json!({"labels": [{"key": "a", "value": ""}, {"key": "a", "value": ""}]}), "spec.labels[1].key: "),
            (json!({"match": {"names": ["^team-.*$"]}}), "spec.match.names[0]: "),
            (json!({"forbiddenLabels": ["a=b"]}), "spec.forbiddenLabels[0]: "),
        ];
        for (spec, expected) in cases {
            let problems = &policy("p", &spec).problems;
            assert!(problems.len() == 1 && problems[0].starts_with(expected), "{expected}: {problems:?}");
        }
        assert!(policy("p", &label("pod-security.kubernetes.io/audit-version", "v1.34")).problems.is_empty());
    }
}
