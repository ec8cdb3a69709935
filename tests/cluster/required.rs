//! A namespace labelled `rootgraft.dev/required` gets no pod that lacks a matching policy's trust.

use serde_json::{Value, json};

use crate::objects::{OWN, assert_mentions, core, pod, policy_path, roots_of};
use crate::support::{Ca, ControlPlane, eventually};

fn strict(cluster: &ControlPlane, name: &str) {
    cluster.namespace(name, &json!({"rootgraft.dev/required": "true"}));
}

fn changed(change: &Value) -> Value {
    let mut pod = pod("app");
    json_patch::merge(&mut pod, change);
    pod
}

fn with_container(mut container: Value) -> Value {
    (container["name"], container["image"]) = ("app".into(), "app:1".into());
    changed(&json!({"spec": {"containers": [container], "volumes": [{"name": "host", "hostPath": {"path": "/"}}]}}))
}

#[track_caller]
fn refuses(cluster: &ControlPlane, namespace: &str, pod: &Value, cause: &str) {
    let refusal = cluster.dry_run(namespace, pod).expect_err("the pod was admitted");
    assert_mentions(&refusal.body, &["rootgraft.dev/required", cause]);
}

#[test]
fn each_obstacle_is_a_refusal_and_opting_out_is_not() {
    let cluster = ControlPlane::start();
    let _server = cluster.serve(&[]);
    cluster.namespace("lenient", &json!({}));
    for (name, config_maps) in [("strict", None), ("full", Some("1")), ("tight", Some("2"))] {
        strict(&cluster, name);
        eventually("Kubernetes has made its own", || cluster.try_get(&core(name, "configmaps/kube-root-ca.crt")));
        config_maps.inspect(|count| cluster.quota(name, &json!({"configmaps": count})));
    }

    cluster.policy("company", &json!({"sources": [{"configMap": {"name": "ca"}}]}));
    refuses(&cluster, "strict", &pod("app"), "ClusterTrustPolicy company is not applied: it has no bundle yet");
    assert!(roots_of(&cluster.dry_run("lenient", &pod("app")).unwrap()).is_empty());
    pods_that_are_left_alone_on_purpose_are_admitted(&cluster);

    cluster.source_config_map(OWN, "ca", &json!({"ca.pem": Ca::new("A").pem}));
    cluster.injects("strict", &["rootgraft-cluster-company"]);
    refuses(&cluster, "full", &pod("app"), "exceeded quota");

    let with_sources = with_container(json!({"envFrom": [{"secretRef": {"name": "own"}}]}));
    eventually("the bundle takes the last place", || cluster.bundle("tight", "rootgraft-cluster-company"));
    cluster.injects("tight", &["rootgraft-cluster-company"]);
    refuses(&cluster, "tight", &with_sources, "the ConfigMap rootgraft-variables-");
    for (namespace, is_optional) in [("strict", false), ("lenient", true)] {
        let admitted = cluster.dry_run(namespace, &with_sources).unwrap();
        assert_eq!(admitted["spec"]["containers"][0]["envFrom"][0]["configMapRef"]["optional"], is_optional);
    }

    let mounts = json!([{"name": "host", "mountPath": "/etc"}, {"name": "host", "mountPath": "/var/run"}]);
    refuses(&cluster, "strict", &with_container(json!({"volumeMounts": mounts})), "no place for a trust store");
    let crowded = |count| {
        let containers: Value =
            (0..count).map(|number| json!({"name": format!("c{number}"), "image": "app:1"})).collect();
        changed(&json!({"spec": {"containers": containers}}))
    };
    assert_eq!(roots_of(&cluster.dry_run("strict", &crowded(256)).unwrap()).len(), 1);
    refuses(&cluster, "strict", &crowded(257), "257 containers, and the limit is 256");
    assert!(roots_of(&cluster.dry_run("lenient", &crowded(257)).unwrap()).is_empty());

    policies_that_cannot_be_applied_are_refusals(&cluster);
}

fn pods_that_are_left_alone_on_purpose_are_admitted(cluster: &ControlPlane) {
    let huge: Value = (0..2000).map(|number| json!({"name": format!("c{number}"), "image": "app:1"})).collect();
    let opted_out = json!({"annotations": {"rootgraft.dev/inject": "false"}});
    for change in [
        json!({"metadata": opted_out}),
        json!({"metadata": opted_out, "spec": {"containers": huge}}),
        json!({"metadata": {"annotations": {"rootgraft.dev/skip-containers": "app"}}}),
        json!({"spec": {"os": {"name": "windows"}}}),
        json!({"spec": {"containers": [{"name": "istio-proxy", "image": "proxy:1"}]}}),
    ] {
        assert!(roots_of(&cluster.dry_run("strict", &changed(&change)).unwrap()).is_empty());
    }
}

fn policies_that_cannot_be_applied_are_refusals(cluster: &ControlPlane) {
    // The pod would start with what an earlier policy of the same name left behind.
    cluster.policy("strict/own", &json!({}));
    cluster.injects("strict", &["rootgraft-cluster-company", "rootgraft-local-own"]);
    cluster.create(&core("strict", "pods"), &pod("keeper"));
    cluster.reason("strict/own", "Published");
    cluster.delete(&policy_path("v1", "strict/own"));
    cluster.policy("strict/own", &json!({"sources": [{"secret": {"name": "absent"}}]}));
    refuses(cluster, "strict", &pod("app"), "its bundle has not reached the namespace");
    cluster.delete(&policy_path("v1", "strict/own"));

    cluster.stop_checking_policies();
    let for_some = json!({"matchLabels": {"some": "pods"}});
    cluster.policy("strict/invalid", &json!({"podSelector": for_some, "proxy": {"http": "proxy:3128"}}));
    let matching = changed(&json!({"metadata": {"labels": {"some": "pods"}}}));
    refuses(cluster, "strict", &matching, "TrustPolicy strict/invalid is not applied: it is invalid");
    eventually("other pods are admitted", || cluster.dry_run("strict", &pod("app")));
}
