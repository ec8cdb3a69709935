//! How replicas start and stop.

use crate::support::{ControlPlane, Server};

#[test]
fn a_replica_issues_its_certificate_and_stops_cleanly() {
    let cluster = ControlPlane::start();
    let mut server = Server::spawn(&cluster, &cluster.server_kubeconfig(), &[]);
    server.join_service();
    server.handshake(&cluster.ca_bundle()).unwrap();
    server.stop();
}
