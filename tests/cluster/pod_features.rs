//! `--pod-features auto`. The nodes are objects alone, since only what they say of themselves matters here.

use serde_json::json;

use crate::objects::{pod, wanted};
use crate::support::{ControlPlane, Options, eventually};

fn start(gate: bool) -> ControlPlane {
    ControlPlane::with(&Options { apiserver_flags: format!("--feature-gates=EnvFiles={gate}"), ..Options::default() })
}

fn add_node(cluster: &ControlPlane, name: &str, system: &str, kubelet: &str) {
    let status = json!({"nodeInfo": {"operatingSystem": system, "kubeletVersion": kubelet}});
    cluster.create("/api/v1/nodes", &json!({"metadata": {"name": name}, "status": status}));
}

/// Waits until `rootgraft status` gives this account, and returns whether a pod then gets variables from a file.
fn uses_files_once(cluster: &ControlPlane, account: &str) -> bool {
    let status = || String::from_utf8(cluster.cli(&["status"]).stdout).unwrap();
    eventually(account, || wanted(status(), |text| text.contains(&format!("pod features: env-files is {account}"))));
    cluster.injects("shop", &["rootgraft-cluster-company"]);
    cluster.dry_run("shop", &pod("app")).unwrap().to_string().contains("fileKeyRef")
}

#[test]
fn env_files_follow_the_nodes_as_they_come_and_go() {
    let cluster = start(true);
    let mut server = cluster.serve(&[]);
    cluster.namespace("shop", &json!({}));
    cluster.policy("company", &json!({}));
    assert!(!uses_files_once(&cluster, "off, because there is no Linux node"));

    add_node(&cluster, "new", "linux", "v1.35.1-gke.100");
    add_node(&cluster, "other", "windows", "v1.33.0");
    assert!(uses_files_once(&cluster, "on, because the API server and every Linux node support it"));
    cluster.create("/api/v1/namespaces/shop/pods", &pod("with-files"));

    add_node(&cluster, "old", "linux", "v1.34.3");
    assert!(!uses_files_once(&cluster, "off, because node old has kubelet \"v1.34.3\", and it takes 1.35"));
    cluster.status("company", |status| status["stalePods"] == 0 && status["missedPods"] == 0);
    cluster.patch("/api/v1/nodes/old/status", &json!({"status": {"nodeInfo": {"kubeletVersion": "v1.36.0"}}}));
    assert!(uses_files_once(&cluster, "on"));
    assert_eq!(cluster.get("/api/v1/podtemplates")["items"], json!([]));

    server.stop();
    let _server = cluster.serve(&["--pod-features", "none"]);
    assert!(!uses_files_once(&cluster, "off, because --pod-features says so"));
}

#[test]
fn env_files_stay_off_if_the_api_server_would_refuse_them() {
    let cluster = start(false);
    add_node(&cluster, "new", "linux", "v1.35.0");
    let _server = cluster.serve(&[]);
    cluster.namespace("shop", &json!({}));
    cluster.policy("company", &json!({}));
    assert!(!uses_files_once(&cluster, "off, because the API server lacks the feature gate EnvFiles"));
}
