//! From sources to published ConfigMaps.

use std::net::TcpListener;
use std::process::Command;
use std::time::Instant;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::objects::{OWN, assert_mentions, core, pod, policy, policy_path};
use crate::support::{Ca, ControlPlane, Options, eventually};

#[test]
fn bundles_follow_their_sources_and_outlive_them() {
    let cluster = ControlPlane::start();
    let mut server = cluster.serve(&["--log-level", "trace"]);
    cluster.namespace("shop", &json!({"trust": "yes"}));
    let [a, b] = ["A", "B"].map(|name| Ca::new(name).pem);

    each_kind_of_source_moves_the_bundle(&cluster, &a, &b);
    config_maps_are_guarded_and_restored(&cluster, &a);
    let key = a_private_key_goes_nowhere(&cluster, &a);

    cluster.source_config_map(OWN, "fragile", &json!({"root.pem": a}));
    let scope = json!({"matchLabels": {"trust": "yes"}});
    cluster.policy(
        "fragile",
        &json!({"namespaceSelector": scope, "sources": [{"configMap": {"name": "fragile", "keys": ["root.pem"]}}]}),
    );
    cluster.reason("fragile", "Published");
    cluster.patch(&core(OWN, "configmaps/fragile"), &json!({"data": {"root.pem": "<html>Sign in</html>"}}));
    assert_mentions(
        &cluster.reason("fragile", "SourceInvalid"),
        &["last good", "rootgraft-system/fragile", "root.pem"],
    );
    cluster.delete(&core(OWN, "configmaps/fragile"));
    assert_mentions(&cluster.reason("fragile", "SourceMissing"), &["does not exist"]);
    assert!(!server.logs().contains(&key), "a private key is in the log");

    // While we are down, a policy that a pod depends on goes.
    cluster.policy("shop/doomed", &json!({"sources": [{"inline": b}]}));
    cluster.reason("shop/doomed", "Published");
    cluster.injects("shop", &["rootgraft-cluster-fragile", "rootgraft-local-doomed"]);
    cluster.create(&core("shop", "pods"), &pod("user"));
    cluster.policy("unused", &json!({"targetNamespaces": ["default"]}));
    cluster.publishes("default", "rootgraft-cluster-unused", &[]);
    server.stop();
    cluster.delete(&policy_path("v1", "shop/doomed"));
    cluster.delete(&policy_path("v1", "unused"));

    let _server = cluster.serve(&[]);
    cluster.namespace("later", &json!({"trust": "yes"}));
    cluster.publishes("later", "rootgraft-cluster-fragile", &[&a]);
    eventually("the unused ConfigMap goes", || cluster.bundle("default", "rootgraft-cluster-unused").is_none());
    assert_eq!(cluster.bundle("shop", "rootgraft-local-doomed").as_ref(), Some(&b));
    cluster.delete(&core("shop", "configmaps/rootgraft-local-doomed"));
    cluster.publishes("shop", "rootgraft-local-doomed", &[&b]);

    cluster.patch("/api/v1/namespaces/shop", &json!({"metadata": {"labels": {"trust": null}}}));
    cluster.status("fragile", |status| status["namespaces"] == 1);
    assert_eq!(cluster.bundle("shop", "rootgraft-cluster-fragile"), Some(a));
    cluster.delete(&core("shop", "pods/user"));
    eventually("nothing of ours is left", || {
        !cluster.get(&core("shop", "configmaps")).to_string().contains("rootgraft-")
    });
}

/// An object of one kind that holds this PEM.
type Holding<'a> = &'a dyn Fn(&str) -> Value;

fn trust_bundles(cluster: &ControlPlane) -> String {
    let paths =
        ["v1", "v1beta1", "v1alpha1"].map(|version| format!("/apis/certificates.k8s.io/{version}/clustertrustbundles"));
    paths.into_iter().find(|path| cluster.try_get(path).is_ok()).unwrap()
}

/// Sources are read again only after ten minutes, so within a test's patience only a watch can move the bundle.
fn each_kind_of_source_moves_the_bundle(cluster: &ControlPlane, a: &str, b: &str) {
    let sources = json!([
        {"configMap": {"name": "s", "optional": true}},
        {"secret": {"name": "s", "optional": true}},
        {"clusterTrustBundle": {"name": "s", "optional": true}},
        {"clusterTrustBundle": {"signerName": "example.com/ca", "labelSelector": {"matchLabels": {"use": "yes"}}, "optional": true}},
    ]);
    cluster.policy("moving", &json!({"sources": sources}));
    cluster.publishes("shop", "rootgraft-cluster-moving", &[]);
    let signed = |pem: &str| json!({"spec": {"signerName": "example.com/ca", "trustBundle": pem}});
    let mut unselected = signed(&Ca::new("Unselected").pem);
    unselected["metadata"] = json!({"name": "example.com:ca:other"});
    cluster.create(&trust_bundles(cluster), &unselected);

    let kinds: [(_, _, Holding); 5] = [
        (core(OWN, "configmaps"), "s", &|pem| json!({"data": {"ca.pem": pem}})),
        (core(OWN, "configmaps"), "s", &|pem| json!({"binaryData": {"ca.cer": STANDARD.encode(pem)}})),
        (core(OWN, "secrets"), "s", &|pem| json!({"stringData": {"ca.crt": pem}})),
        (trust_bundles(cluster), "s", &|pem| json!({"spec": {"trustBundle": pem}})),
        (trust_bundles(cluster), "example.com:ca:s", &signed),
    ];
    let mut slowest = std::time::Duration::ZERO;
    let mut moves_to = |certificates: &[&str]| {
        let written = Instant::now();
        cluster.publishes("shop", "rootgraft-cluster-moving", certificates);
        slowest = slowest.max(written.elapsed());
    };
    for (collection, name, holding) in kinds {
        let (mut object, path) = (holding(a), format!("{collection}/{name}"));
        object["metadata"] = json!({"name": name, "labels": {"use": "yes"}});
        cluster.create(&collection, &object);
        moves_to(&[a]);
        cluster.patch(&path, &holding(b));
        moves_to(&[b]);
        cluster.delete(&path);
        moves_to(&[]);
    }
    cluster.patch(&policy_path("v1", "moving"), &json!({"spec": {"sources": [{"inline": a}, {"inline": b}]}}));
    moves_to(&[a, b]);
    println!("the slowest change took {slowest:?} to be published");
    let status = cluster.status("moving", |status| status["certificates"] == 2);
    assert!(status["earliestExpiry"].is_string() && status["namespaces"].as_u64() >= Some(2), "{status}");
    assert_mentions(&cluster.kubectl(&["get", "ctp"]), &["CERTIFICATES", "EXPIRES", "STALE", "Published"]);
    cluster.delete(&policy_path("v1", "moving"));
}

fn config_maps_are_guarded_and_restored(cluster: &ControlPlane, pem: &str) {
    cluster.policy("shop/guarded", &json!({"sources": [{"inline": pem}]}));
    cluster.publishes("shop", "rootgraft-local-guarded", &[pem]);
    let path = core("shop", "configmaps/rootgraft-local-guarded");
    assert_eq!(cluster.get(&path)["metadata"]["ownerReferences"], Value::Null);
    let writes = [
        ("PATCH", path.clone(), json!({"data": {"bundle.pem": "mine"}})),
        ("PATCH", path.clone(), json!({"metadata": {"labels": null}})),
        ("POST", core("shop", "configmaps"), json!({"metadata": {"name": "rootgraft-cluster-future"}})),
        ("POST", core("shop", "configmaps"), json!({"metadata": {"generateName": "rootgraft-variables-"}})),
    ];
    for (method, path, body) in writes {
        assert_mentions(&cluster.request(method, &path, &body).body, &["only rootgraft may"]);
    }
    cluster.delete(&path);
    cluster.publishes("shop", "rootgraft-local-guarded", &[pem]);
    cluster.delete(&policy_path("v1", "shop/guarded"));
}

/// Returns a line of the key.
fn a_private_key_goes_nowhere(cluster: &ControlPlane, pem: &str) -> String {
    let key = rcgen::KeyPair::generate().unwrap().serialize_pem();
    cluster.source_secret("shop", "tls", &json!({"both.pem": format!("{pem}{key}"), "tls.key": key}));
    let warnings =
        cluster.apply(&policy("v1", "shop/keyed", &json!({"sources": [{"secret": {"name": "tls"}}]})).to_string());
    assert_mentions(&warnings, &["Secret shop/tls", "private key"]);
    cluster.publishes("shop", "rootgraft-local-keyed", &[pem]);
    let status = cluster.status("shop/keyed", |status| status["warnings"].is_array());
    assert_mentions(&status["warnings"], &["Secret shop/tls, key both.pem", "private key"]);
    cluster.patch(
        &policy_path("v1", "shop/keyed"),
        &json!({"spec": {"sources": [{"secret": {"name": "tls", "keys": ["tls.key"]}}]}}),
    );
    let message = cluster.reason("shop/keyed", "SourceInvalid");
    eventually("there is an Event", || !cluster.events("SourceInvalid").is_empty());

    let line = key.lines().nth(2).unwrap().to_owned();
    let everything =
        [cluster.get("/api/v1/configmaps"), cluster.get("/api/v1/events"), status, message.into(), warnings.into()];
    assert!(everything.iter().all(|text| !text.to_string().contains(&line)));
    cluster.delete(&policy_path("v1", "shop/keyed"));
    line
}

#[test]
fn what_a_cluster_or_an_installation_lacks_is_named_and_the_rest_works() {
    let cluster = ControlPlane::with(&Options {
        trust_bundles: false,
        components: &["own-namespace-secrets"],
        ..Options::default()
    });
    let _server = cluster.serve(&["--secret-access", "own-namespace"]);
    cluster.namespace("shop", &json!({}));
    let pem = Ca::new("A").pem;
    cluster.source_secret("shop", "ca", &json!({"ca.crt": pem}));
    cluster.policy("secret", &json!({"sources": [{"secret": {"name": "ca"}}]}));
    cluster.policy("shop/secret", &json!({"sources": [{"secret": {"name": "ca"}}]}));
    cluster.policy("bundle", &json!({"sources": [{"clusterTrustBundle": {"name": "ca"}}]}));
    assert_mentions(
        &cluster.reason("bundle", "SourceMissing"),
        &["not applied", "does not serve the ClusterTrustBundle API"],
    );
    assert_mentions(&cluster.reason("shop/secret", "SourceMissing"), &["pods wait", "--secret-access own-namespace"]);
    cluster.reason("secret", "SourceMissing");

    cluster.injects("shop", &["rootgraft-local-secret"]);
    let (_, warnings) = cluster.try_kubectl(&["-n", "shop", "create", "-f", "-"], &pod("waiting").to_string()).unwrap();
    assert_mentions(
        &warnings,
        &["ClusterTrustPolicy bundle is not applied", "waits for the first bundle of TrustPolicy shop/secret"],
    );
    cluster.source_secret(OWN, "ca", &json!({"ca.crt": pem}));
    cluster.publishes("shop", "rootgraft-cluster-secret", &[&pem]);
    assert_eq!(cluster.bundle("shop", "rootgraft-local-secret"), None);
    cluster.delete(&policy_path("v1", "shop/secret"));
    cluster.publishes("shop", "rootgraft-local-secret", &[]);

    restart_with_trust_bundles(&cluster);
    let bundle = json!({"metadata": {"name": "ca"}, "spec": {"trustBundle": pem}});
    cluster.create(&trust_bundles(&cluster), &bundle);
    cluster.publishes("shop", "rootgraft-cluster-bundle", &[&pem]);
}

/// As an administrator who switches the API on would.
fn restart_with_trust_bundles(cluster: &ControlPlane) {
    let minor: u32 = cluster.get("/version")["minor"].as_str().unwrap().parse().unwrap();
    let version = if minor < 33 { "v1alpha1" } else { "v1beta1" };
    let pid_file = cluster.folder().join("kube-apiserver.pid");
    let pid = std::fs::read_to_string(&pid_file).unwrap();
    let command = std::fs::read_to_string(format!("/proc/{}/cmdline", pid.trim())).unwrap();
    let shell = |script: &str| {
        let mut shell = Command::new("sh");
        shell.arg("-c").arg(script).arg(&pid_file).args(command.split_terminator('\0'));
        assert!(shell.status().unwrap().success());
    };
    shell(&format!("kill -9 {pid}"));
    eventually("its port is free", || TcpListener::bind(("127.0.0.1", cluster.port())));
    let flags = format!("--feature-gates=ClusterTrustBundle=true --runtime-config=certificates.k8s.io/{version}=true");
    shell(&format!(r#"env -i setsid "$@" {flags} >"$0.log" 2>&1 </dev/null & echo $! >"$0""#));
    eventually("it is back", || cluster.try_kubectl(&["get", "--raw", "/readyz"], ""));
}

#[test]
fn a_password_in_a_proxy_url_gets_a_warning_that_does_not_repeat_it() {
    let warnings = |url: &str| {
        let spec = json!({"sources": [{"inline": Ca::new("A").pem}], "proxy": {"https": url}});
        let object = crate::objects::policy("v1", "proxied", &spec).to_string();
        ControlPlane::shared().try_kubectl(&["create", "--dry-run=server", "-f", "-"], &object).unwrap().1
    };
    let warned = warnings("http://me:hunter2@proxy.test:3128");
    assert!(warned.contains("holds a password") && !warned.contains("hunter2"), "{warned}");
    assert!(!warnings("http://proxy.test:3128").contains("password"));
}
