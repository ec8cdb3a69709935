//! The chart: what its values render, and its life in a real API server.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::rendered::{MUTATING, PROJECT, Rendered, tool};
use crate::support::{Ca, ControlPlane, ROOTGRAFT, eventually};

const POLICY: &str = "/apis/rootgraft.dev/v1/clustertrustpolicies/company";

fn helm(args: &[&str], values: &Value) -> Result<String, String> {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, values.to_string()).unwrap();
    tool(&[&["helm", "--namespace", "pki", "--values", file.path().to_str().unwrap()], args].concat())
}

fn template(values: &Value) -> Result<Rendered, String> {
    let chart = format!("{PROJECT}/manifests/chart");
    helm(&["template", "rootgraft", &chart, "--kube-version", "1.29.0"], values).map(|yaml| Rendered::parse(&yaml))
}

#[test]
fn values_reach_the_server_the_webhooks_and_the_role_alike() {
    let rendered = template(&json!({
        "image": {"repository": "r.test/a", "tag": 20_261_225, "pullSecrets": ["ours"], "injectedPullSecret": "theirs"},
        "excludedNamespaces": ["kube-system", "123"], "skipContainers": ["istio-proxy"],
        "secretAccess": "own-namespace", "rollouts": false, "failurePolicy": {"pods": "Fail"},
        "certificates": {"mode": "cert-manager", "issuerRef": {"kind": "Issuer", "name": "internal"}},
        "monitoring": {"serviceMonitor": true, "prometheusRule": true, "dashboard": true, "labels": {"release": "a"}},
    }))
    .unwrap();
    assert!(!Value::from(rendered.0.clone()).to_string().contains("rootgraft-system"));
    assert_eq!(rendered.pod()["metadata"]["annotations"]["rootgraft.dev/init-image"], "r.test/a:20261225");
    assert_eq!(rendered.pod()["spec"]["imagePullSecrets"], json!([{"name": "ours"}]));
    assert_eq!(rendered.exclusions(), vec![json!(["kube-system", "123", "pki"]); 5]);
    assert_eq!(rendered.variable("ROOTGRAFT_EXCLUDED_NAMESPACES"), "kube-system,123");
    assert_eq!(rendered.the("MutatingWebhookConfiguration")["webhooks"][0]["failurePolicy"], "Fail");
    assert!(!rendered.grants("secrets") && !rendered.grants("deployments"));
    assert_eq!(rendered.the("Certificate")["spec"]["issuerRef"]["name"], "internal");
    assert_eq!(rendered.all("ClusterIssuer").count(), 0);
    assert_eq!(rendered.the("ServiceMonitor")["metadata"]["labels"]["release"], "a");
    assert_eq!(rendered.the("PrometheusRule")["spec"]["groups"][0]["name"], "rootgraft");
    let dashboard = rendered.the("ConfigMap")["data"]["rootgraft.json"].as_str().unwrap();
    assert_eq!(serde_json::from_str::<Value>(dashboard).unwrap()["uid"], "rootgraft");

    let help = String::from_utf8(Command::new(ROOTGRAFT).args(["serve", "--help"]).output().unwrap().stdout).unwrap();
    for variable in rendered.variables() {
        assert!(help.contains(variable["name"].as_str().unwrap()), "the server does not read {variable}");
    }
}

#[test]
fn a_mistyped_value_is_refused_by_name() {
    for (values, name) in [
        (json!({"replicaCount": 3}), "replicaCount"),
        (json!({"secretAccess": "none"}), "secretAccess"),
        (json!({"excludedNamespaces": ["openshift-*"]}), "excludedNamespaces"),
        (json!({"failurePolicy": {"pods": "ignore"}}), "pods"),
    ] {
        let error = template(&values).err().expect(name);
        assert!(error.contains(name), "{error}");
    }
}

/// A copy of the chart whose Service leads to the test's servers, in a cluster that has nothing of rootgraft.
struct Release {
    cluster: ControlPlane,
    chart: String,
}

impl Release {
    fn prepare() -> Self {
        let mut cluster = ControlPlane::start();
        let port = cluster.get(MUTATING)["webhooks"][0]["clientConfig"]["service"]["port"].take();
        cluster.try_kubectl(&["delete", "--wait=false", "-f", "-"], &cluster.manifests).unwrap();
        eventually("the CRDs are gone", || cluster.kubectl(&["get", "crd", "-o", "name"]).is_empty());
        eventually("the webhooks are gone", || cluster.try_kubectl(&["create", "namespace", "pki"], ""));
        cluster.namespace = "pki";

        let chart = format!("{}/chart", cluster.folder().display());
        assert!(
            Command::new("cp").args(["-r", &format!("{PROJECT}/manifests/chart"), &chart]).status().unwrap().success()
        );
        let (https, ours) = (" port: 443\n", format!(" port: {port}\n"));
        for (file, from, to) in [
            ("templates/_helpers.tpl", https, ours.as_str()),
            ("files/crds.yaml", https, &ours),
            ("templates/server.yaml", "\n  ports:\n", "\n  type: ExternalName\n  externalName: localhost\n  ports:\n"),
        ] {
            let path = format!("{chart}/{file}");
            let text = fs::read_to_string(&path).unwrap();
            assert!(text.contains(from), "{file}");
            fs::write(&path, text.replace(from, to)).unwrap();
        }
        Self { cluster, chart }
    }

    /// Runs `helm install` or `helm upgrade`. There is no node, so this runs the hook's pod, after `before_hook`.
    fn deploy<T>(&self, verb: &str, values: &Value, before_hook: impl FnOnce() -> T) -> T {
        let kubeconfig = format!("--kubeconfig={}", self.cluster.kubeconfig().display());
        let args = [verb, "rootgraft", &self.chart, &kubeconfig, "--timeout=3m"];
        let pods = "/api/v1/namespaces/pki/pods";
        std::thread::scope(|scope| {
            let helm = scope.spawn(|| helm(&args, values).unwrap());
            let pod = eventually("the hook has a pod", || {
                assert!(!helm.is_finished());
                let query = "labelSelector=job-name=rootgraft-wait&fieldSelector=status.phase=Pending";
                self.cluster.get(&format!("{pods}?{query}")).pointer("/items/0").cloned()
            });
            let result = before_hook();
            self.run(&pod);
            let status = format!("{pods}/{}/status", pod["metadata"]["name"].as_str().unwrap());
            self.cluster.patch(&status, &json!({"status": {"phase": "Succeeded"}}));
            result
        })
    }

    fn run(&self, pod: &Value) {
        let account = self.cluster.kubeconfig_of("pki", pod["spec"]["serviceAccountName"].as_str().unwrap());
        let kubeconfig = self.cluster.folder().join("hook.kubeconfig");
        fs::write(&kubeconfig, account.to_string()).unwrap();
        let args = pod["spec"]["containers"][0]["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap());
        let output = Command::new(ROOTGRAFT).args(args).env_clear().env("KUBECONFIG", kubeconfig).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }

    fn serve(&self) -> crate::support::Server {
        fs::write(self.cluster.server_kubeconfig(), self.cluster.kubeconfig_of("pki", "rootgraft").to_string())
            .unwrap();
        self.cluster.serve(&[])
    }
}

#[test]
fn install_upgrade_uninstall_and_reinstall_lose_no_policy_and_block_nothing() {
    let release = Release::prepare();
    let cluster = &release.cluster;
    let [old, new] = ["old", "new"].map(|name| json!({"inline": Ca::new(name).pem}));
    let first = json!({"policy": {"spec": {"sources": [old], "dropImageCertificates": true}}});
    let second =
        json!({"policy": {"spec": {"sources": [old, new]}}, "replicas": 3, "networkPolicy": {"enabled": true}});

    let mut server = release.deploy("install", &first, || {
        assert!(cluster.try_get(POLICY).is_err(), "the policy did not wait");
        release.serve()
    });
    eventually("the policy is published", || cluster.get(POLICY)["status"]["certificates"] == 1);
    let (uid, ca_bundle) = (cluster.get(POLICY)["metadata"]["uid"].take(), cluster.ca_bundle());
    cluster.kubectl(&["create", "namespace", "shop"]);
    let tenants = "/apis/rootgraft.dev/v1/namespaces/shop/trustpolicies";
    let tenant = json!({"apiVersion": "rootgraft.dev/v1", "kind": "TrustPolicy", "metadata": {"name": "own"}, "spec": {"sources": [new]}});
    cluster.create(tenants, &tenant);

    release.deploy("upgrade", &second, || assert_eq!(cluster.ca_bundle(), ca_bundle));
    eventually("the new source is published", || cluster.get(POLICY)["status"]["certificates"] == 2);
    assert_eq!(cluster.get(POLICY)["metadata"]["uid"], uid);
    assert_ne!(cluster.get(POLICY)["spec"]["dropImageCertificates"], true);
    assert_eq!(cluster.get("/apis/apps/v1/namespaces/pki/deployments/rootgraft")["spec"]["replicas"], 3);
    cluster.get("/apis/networking.k8s.io/v1/namespaces/pki/networkpolicies/rootgraft");

    server.stop();
    tool(&["helm", "uninstall", "rootgraft", "-n", "pki", "--kubeconfig", cluster.kubeconfig().to_str().unwrap()])
        .unwrap();
    let kinds = "mutatingwebhookconfigurations,validatingwebhookconfigurations,clusterroles,clusterrolebindings";
    assert!(!cluster.kubectl(&["get", kinds, "-o", "name"]).contains("rootgraft"));
    cluster.get(&format!("{tenants}/own"));
    eventually("namespaces can be made", || cluster.admit());
    cluster.delete("/api/v1/namespaces/shop");
    eventually("a namespace with a policy goes away", || cluster.try_get("/api/v1/namespaces/shop").is_err());

    let _server = release.deploy("install", &second, || release.serve());
    assert_eq!(cluster.get(POLICY)["metadata"]["uid"], uid);
}
