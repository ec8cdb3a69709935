//! `delivery: Projected` behind a real API server. tests/e2e has what a kubelet makes of it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::objects::{OWN, assert_mentions, core, items, pod, policy_path, wanted};
use crate::support::{Ca, ControlPlane, eventually};

#[test]
fn a_projected_pod_has_a_complete_store_that_follows_its_policies() {
    let (cluster, ca) = (ControlPlane::start(), Ca::new("Company").pem);
    let _server = cluster.serve(&[]);
    cluster.namespace("shop", &json!({"pod-security.kubernetes.io/enforce": "restricted"}));
    cluster.namespace("bank", &json!({"rootgraft.dev/required": "true"}));
    cluster.source_config_map(OWN, "ca", &json!({"ca.crt": ca}));
    cluster.policy("company", &json!({"delivery": "Projected", "sources": [{"configMap": {"name": "ca"}}]}));
    cluster.reason("company", "Published");

    let store = the_first_pod_brings_the_store(&cluster, &ca);
    only_we_may_write_it(&cluster, &store);
    a_change_reaches_it_and_the_pod_counts_as_refreshed(&cluster, &store, &ca);
    a_pinned_set_has_no_public_roots(&cluster);
    a_pod_gets_merge_where_a_quota_leaves_no_room(&cluster);
    the_delivery_survives_v1alpha1(&cluster);
}

fn restricted_pod(name: &str) -> Value {
    let mut pod = pod(name);
    pod["spec"]["containers"][0]["securityContext"] = json!({
        "runAsNonRoot": true, "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
    });
    pod
}

fn store_of(pod: &Value) -> Option<String> {
    let sources = items(&pod["spec"]["volumes"]).iter().flat_map(|volume| items(&volume["projected"]["sources"]));
    let mut names = sources.filter_map(|source| source["configMap"]["name"].as_str());
    names.find(|name| name.starts_with("rootgraft-projected-")).map(Into::into)
}

fn the_first_pod_brings_the_store(cluster: &ControlPlane, ca: &str) -> String {
    let store = eventually("pods are projected", || store_of(&cluster.dry_run("shop", &restricted_pod("p")).ok()?));
    assert_eq!(cluster.bundle("shop", &store), None);
    let created = cluster.create(&core("shop", "pods"), &restricted_pod("first"));
    assert_eq!((&created["spec"]["initContainers"], created.to_string().contains("emptyDir")), (&Value::Null, false));

    let found = eventually("it is made", || cluster.try_get(&core("shop", &format!("configmaps/{store}"))));
    let bundle = found["data"]["bundle.pem"].as_str().unwrap();
    let roots = bundle.matches("BEGIN CERTIFICATE").count();
    assert!(bundle.contains(ca) && roots > 100);
    let truststore = STANDARD.decode(found["binaryData"]["java-cacerts"].as_str().unwrap()).unwrap();
    assert_eq!(truststore[8..12], u32::try_from(roots).unwrap().to_be_bytes());
    assert_eq!(found["metadata"]["labels"]["velero.io/exclude-from-backup"], "true");
    assert_eq!(cluster.bundle("bank", &store), None);

    let copy = ["-n", "shop", "debug", "first", "--profile=restricted", "--copy-to=copy", "--set-image=app=app:2"];
    cluster.kubectl(&copy);
    assert_eq!(store_of(&cluster.get(&core("shop", "pods/copy"))).as_ref(), Some(&store));
    cluster.delete(&core("shop", "pods/copy"));
    store
}

fn only_we_may_write_it(cluster: &ControlPlane, store: &str) {
    let path = core("shop", &format!("configmaps/{store}"));
    let mut changed = cluster.get(&path);
    let original = changed["data"].take();
    assert_mentions(&cluster.request("PUT", &path, &changed).body, &["only rootgraft may"]);
    cluster.delete(&path);
    eventually("it is restored", || cluster.try_get(&path).is_ok_and(|found| found["data"] == original));
}

fn a_change_reaches_it_and_the_pod_counts_as_refreshed(cluster: &ControlPlane, store: &str, old: &str) {
    let new = Ca::new("Successor").pem;
    cluster.patch(&core(OWN, "configmaps/ca"), &json!({"data": {"ca.crt": new}}));
    let status = cluster.status("company", |status| status["refreshedPodNames"] == json!(["shop/first"]));
    assert_eq!((&status["refreshedPods"], &status["stalePods"]), (&json!(1), &json!(0)));
    let bundle = cluster.bundle("shop", store).unwrap();
    assert!(bundle.contains(&new) && !bundle.contains(old));

    let said = |arguments: &[&str]| String::from_utf8(cluster.cli(arguments).stdout).unwrap();
    assert_mentions(&said(&["explain", "-n", "shop", "first"]), &["company: refreshed", "app: injected as Projected"]);
    assert_mentions(&said(&["status"]), &["1 refreshed pod(s)"]);

    cluster.create(&core("shop", "pods"), &restricted_pod("second"));
    cluster.delete(&core("shop", "pods/first"));
    cluster.status("company", |status| ["refreshedPods", "stalePods", "missedPods"].iter().all(|it| status[it] == 0));
}

fn a_pinned_set_has_no_public_roots(cluster: &ControlPlane) {
    let own = Ca::new("Bank").pem;
    cluster.policy("bank/own", &json!({"dropImageCertificates": true, "sources": [{"inline": own}]}));
    let store = store_of(&cluster.create(&core("bank", "pods"), &pod("at-once"))).unwrap();
    let bundle = eventually("it is made", || cluster.bundle("bank", &store));
    assert!(bundle.contains(&own) && bundle.matches("BEGIN CERTIFICATE").count() == 2);
}

fn a_pod_gets_merge_where_a_quota_leaves_no_room(cluster: &ControlPlane) {
    cluster.namespace("full", &json!({}));
    eventually("it has the bundle", || cluster.bundle("full", "rootgraft-cluster-company"));
    cluster.quota("full", &json!({"count/configmaps": "0"}));
    let create = ["-n", "full", "create", "--dry-run=server", "-o", "json", "-f", "-"];
    let (created, _) = eventually("a pod is warned", || {
        wanted(cluster.try_kubectl(&create, &pod("p").to_string()).unwrap(), |(_, warnings)| {
            warnings.contains("Merge in place of Projected") && warnings.contains("exceeded quota")
        })
    });
    assert!(created.contains("rootgraft-install") && !created.contains("rootgraft-projected-"));
}

fn the_delivery_survives_v1alpha1(cluster: &ControlPlane) {
    cluster.patch(&policy_path("v1alpha1", "company"), &json!({"spec": {"targetNamespaces": ["shop"]}}));
    assert_eq!(cluster.get(&policy_path("v1", "company"))["spec"]["delivery"], "Projected");
}
