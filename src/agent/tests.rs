//! What the agent does to a real disk.

use std::fs;
use std::path::Path;
use std::time::Duration;

use super::folders::{Author, Folders, keys_on_node};
use super::key::Key;
use super::record::Record;
use super::{Settings, durable};
use crate::api::{Mode, PodSettings, StaticPolicy};

pub const TIMEOUT: Duration = Duration::from_secs(60);

pub fn settings() -> Settings {
    Settings {
        node: "n1".into(),
        server_image: "modelet:1".into(),
        policy: StaticPolicy {
            namespaces: vec!["edge".into()],
            secret_names: vec![],
            port_min: 1024,
            port_max: 29999,
            ..Default::default()
        },
        manifest_dir: "/manifests".into(),
        state_dir: "/state".into(),
        run_dir: "/run".into(),
        cache_limit_bytes: 1 << 30,
        start_timeout: TIMEOUT,
    }
}

pub fn pod(port: i32) -> PodSettings {
    PodSettings {
        mode: Mode::StaticPod,
        image: "modelet:1".into(),
        host_port: Some(port),
        ..Default::default()
    }
}

fn node_at(root: &Path) -> (Settings, Folders) {
    let [manifest_dir, state_dir, run_dir] = ["manifests", "state", "run"].map(|name| root.join(name));
    let settings = Settings { manifest_dir, state_dir, run_dir, ..settings() };
    let folders = Folders::new(&settings, Key::new("edge", "demo").unwrap());
    fs::create_dir_all(&settings.manifest_dir).unwrap();
    fs::create_dir_all(&folders.config).unwrap();
    (settings, folders)
}

fn record(settings: &Settings, folders: &Folders) -> Record {
    let current = folders.render(settings, &pod(8500), None, 1);
    Record { owner: None, current, good: None, earlier_pod: None, rejected: None }
}

#[test]
fn a_truncated_manifest_is_mended_and_still_known_without_its_record() {
    let root = tempfile::tempdir().unwrap();
    let (settings, folders) = node_at(root.path());
    let record = record(&settings, &folders);
    assert!(folders.install(&record).unwrap());
    assert!(!folders.install(&record).unwrap());

    fs::write(&folders.manifest, "{").unwrap();
    assert_eq!(folders.manifest_author().unwrap(), Author::Agent);
    assert!(folders.install(&folders.record().unwrap().unwrap()).unwrap());

    fs::remove_dir_all(&settings.state_dir).unwrap();
    assert_eq!(keys_on_node(&settings).first(), Some(&folders.key));
    folders.remove().unwrap();
    assert!(keys_on_node(&settings).is_empty());
}

#[test]
fn files_that_others_wrote_are_left_alone() {
    let root = tempfile::tempdir().unwrap();
    let (settings, folders) = node_at(root.path());
    fs::write(&folders.manifest, r#"{"apiVersion": "v1", "kind": "Pod"}"#).unwrap();
    fs::write(settings.manifest_dir.join("etcd.yaml"), "").unwrap();
    assert_eq!(folders.manifest_author().unwrap(), Author::Other);
    folders.remove().unwrap();
    assert_eq!(durable::names_in(&settings.manifest_dir).unwrap().len(), 2);
}

/// Runs itself again under strace, so that it judges the system calls and not the code's own account.
#[cfg(target_os = "linux")]
#[test]
fn each_file_is_synced_before_its_rename_and_its_folder_after() {
    use std::process::Command;

    const ROOT: &str = "MODELET_TRACED_ROOT";
    if let Some(root) = std::env::var_os(ROOT) {
        let (settings, folders) = node_at(root.as_ref());
        folders.install(&record(&settings, &folders)).unwrap();
        return;
    }
    let found = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tools/install")).arg("strace").output();
    let strace = String::from_utf8(found.unwrap().stdout).unwrap();
    let root = tempfile::tempdir().unwrap();
    let traced = Command::new(strace.trim())
        .args(["--follow-forks", "--decode-fds=path", "--trace=/^(fsync|rename.*)$"])
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .env(ROOT, root.path())
        .output()
        .expect("this test needs strace");

    let prefix = format!("{}/", root.path().display());
    let calls: Vec<String> = (String::from_utf8_lossy(&traced.stderr).lines())
        .filter_map(|line| {
            let last_path = line.rsplit_once(&prefix)?.1.split(['"', '>']).next()?;
            Some(format!("{} {last_path}", if line.contains("fsync(") { "sync" } else { "rename to" }))
        })
        .collect();
    let expected = [
        "sync state/edge.demo/..modelet-unfinished",
        "rename to state/edge.demo/record.json",
        "sync state/edge.demo",
        "sync manifests/..modelet-unfinished",
        "rename to manifests/modelet.edge.demo.json",
        "sync manifests",
    ];
    assert_eq!(calls, expected, "{traced:?}");
}

#[test]
fn a_strangers_folder_in_the_state_folder_is_no_replica() {
    let root = tempfile::tempdir().unwrap();
    let (settings, _) = node_at(root.path());
    fs::create_dir_all(settings.state_dir.join("backup.old/cache")).unwrap();
    assert!(keys_on_node(&settings).is_empty());
}
