//! One control plane and server for the tests that cannot disturb each other. Such a test keeps to namespaces with names
//! of its own, scopes its policies to them, and stops nothing.

use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use super::{ControlPlane, Server};

/// A static is never dropped, so a shell cleans up when this process's end closes its input.
const CLEAN_UP: &str = r#"trap '' INT TERM; read -r _; kill -9 "$1"; "$2" down; rm -r "$RUN""#;

static SHARED: LazyLock<(ControlPlane, Server, Child)> = LazyLock::new(|| {
    let cluster = ControlPlane::start();
    let server = cluster.serve(&[]);
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/testbed/control-plane");
    let mut shell = Command::new("sh");
    shell.args(["-c", CLEAN_UP, "sh", &server.pid().to_string(), script]).env("RUN", cluster.folder());
    let cleaner = shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    (cluster, server, cleaner)
});

impl ControlPlane {
    pub fn shared() -> &'static Self {
        &SHARED.0
    }
}
