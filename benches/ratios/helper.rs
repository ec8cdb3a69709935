//! `rootgraft-init` against `update-ca-certificates`, each filling an empty folder from this machine's roots.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::report::{Report, interleaved, median, milliseconds, note, real};

const HELPER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/dist/rootgraft-init");
const MERGE: [&str; 3] = ["merge", "--steer", r#"--for={"name":"app","variables":"spec"}"#];
const ROUNDS: usize = 15;

fn succeed(command: &mut Command) {
    let status =
        command.env_clear().env("PATH", "/usr/sbin:/usr/bin:/bin").stdout(Stdio::null()).stderr(Stdio::null()).status();
    assert!(status.as_ref().is_ok_and(std::process::ExitStatus::success), "{command:?}: {status:?}");
}

fn roots_in(bundle: &Path) -> usize {
    fs::read_to_string(bundle).unwrap().matches("BEGIN CERTIFICATE").count()
}

pub fn run(report: &mut Report) {
    let root = tempfile::tempdir().unwrap();
    let path = |name: &str| root.path().join(name);
    for folder in ["etc/ssl/certs", "usr/share", "empty", "dev", ".rootgraft/roots"] {
        fs::create_dir_all(path(folder)).unwrap();
    }
    let update = |folder: &Path| {
        let mut command = Command::new("update-ca-certificates");
        succeed(
            command
                .arg("--etccertsdir")
                .arg(folder)
                .arg("--hooksdir")
                .arg(path("empty"))
                .arg("--localcertsdir")
                .arg(path("empty")),
        );
    };
    succeed(Command::new("cp").args(["-a", "/usr/share/ca-certificates"]).arg(path("usr/share")));
    update(&path("etc/ssl/certs"));
    fs::write(path(".rootgraft/roots/policy"), include_str!("../../certs/example-ca.pem")).unwrap();

    let (store, roots) = (path(".rootgraft/store"), roots_in(&path("etc/ssl/certs/ca-certificates.crt")));
    let mut used = 0;
    let times: [_; 2] = interleaved(ROUNDS, |index| {
        fs::create_dir(&store).unwrap();
        let time = milliseconds(|| match index {
            0 => succeed(Command::new(HELPER).args(MERGE).arg(format!("--root={}", root.path().display()))),
            _ => update(&store),
        });
        assert_eq!(roots_in(&store.join(["for/app/0", ""][index]).join("ca-certificates.crt")), roots + 1 - index);
        // Moved aside and not deleted: ext4 is slow to reuse inodes that were only just freed.
        used += 1;
        fs::rename(&store, path(&format!("used-{used}"))).unwrap();
        time
    });
    let [ours, theirs] = times.map(|times| median(&times));
    report.at_least("speed against update-ca-certificates", theirs / ours, 30.0);
    note(&format!("medians for {roots} roots: {ours:.1} ms and {theirs:.0} ms"));
    report.at_most("size, KiB", real(fs::metadata(HELPER).unwrap().len() / 1024), 2048.0);
}
