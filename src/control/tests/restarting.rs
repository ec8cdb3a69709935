use serde_json::json;

use super::{new_ca, numbered, pod_with, wait};
use crate::control::fake::{FakeCluster, Leader, Trouble};
use crate::fleet::census::PodRecord;

/// Its one pod is ready, and has this digest of the policy `p`.
fn deploy(leader: &Leader, name: &str, digest: &str) {
    let owner = name.split_once('/').map(|(_, name)| ("Deployment".into(), name.into()));
    leader.set_pod(name, Some(PodRecord { owner, ..pod_with("rootgraft-cluster-p", digest) }));
}

fn rolling(cluster: &FakeCluster) -> String {
    cluster.apply("p", json!({"sources": [{"configMap": {"name": "ca"}}], "onChange": "Rollout"}));
    cluster.set_source("own", "ca", &new_ca())
}

#[tokio::test(start_paused = true)]
async fn bare_pods_and_stuck_rollouts_in_one_namespace_do_not_keep_another_waiting() {
    let cluster = FakeCluster::with_namespaces(["noisy", "shop"]);
    let (digest, leader) = (rolling(&cluster), cluster.lead());
    numbered("noisy/bare", 400).for_each(|name| leader.set_pod(&name, Some(pod_with("rootgraft-cluster-p", "old"))));
    numbered("noisy/stuck", 50).for_each(|name| deploy(&leader, &name, "old"));
    wait(30.0).await;
    assert_eq!(cluster.calls("restart"), 3);
    assert_eq!(
        cluster.status("p").not_restarted[0],
        "noisy/Pod/bare0000 is not a Deployment, StatefulSet or DaemonSet"
    );

    numbered("shop/web", 2).for_each(|name| deploy(&leader, &name, "old"));
    wait(3.0).await;
    assert_eq!(cluster.calls("restart shop/"), 1);
    deploy(&leader, "shop/web0000", &digest);
    wait(2.0).await;
    assert_eq!((cluster.calls("restart shop/"), cluster.calls("restart noisy/")), (2, 3));
}

#[tokio::test(start_paused = true)]
async fn a_restart_is_remembered_by_the_next_leader_even_before_it_knows_the_pods() {
    let cluster = FakeCluster::with_namespaces(["shop"]);
    rolling(&cluster);
    for _ in 0..2 {
        let leader = cluster.lead_without_pods();
        wait(7200.0).await;
        deploy(&leader, "shop/web", "old");
        leader.board.pods.mark_listed();
        wait(60.0).await;
        assert_eq!((cluster.calls("restart"), cluster.status("p").restarts.len()), (1, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_restarts_until_the_bundle_is_in_place_and_has_stopped_flapping() {
    let cluster = FakeCluster::with_namespaces(["shop"]);
    cluster.troubles.lock().push(("write", Trouble::Refused));
    rolling(&cluster);
    let leader = cluster.lead();
    deploy(&leader, "shop/web", "old");
    wait(60.0).await;
    for _ in 0..60 {
        cluster.set_source("own", "ca", &new_ca());
        wait(1.0).await;
        cluster.troubles.lock().clear();
    }
    assert_eq!(cluster.calls("restart"), 0);
    wait(20.0).await;
    assert_eq!(cluster.calls("restart"), 1);
}
