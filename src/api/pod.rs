//! The server's pod, in both modes. A user's text reaches a pod only as a Secret's or a service
//! account's name, a toleration, a quantity, a label, an annotation or a priority class, and never as an
//! argument.

use std::collections::BTreeMap;
use std::path::Path;

use k8s_openapi::api::core::v1::{
    Affinity, Capabilities, ConfigMapVolumeSource, Container, ContainerPort, DownwardAPIVolumeFile,
    DownwardAPIVolumeSource, EmptyDirVolumeSource, EnvVar, EnvVarSource, HTTPGetAction, HostPathVolumeSource,
    KeyToPath, LocalObjectReference, NodeAffinity, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm,
    ObjectFieldSelector, Pod, PodSecurityContext, PodSpec, PodTemplateSpec, Probe, SELinuxOptions,
    SeccompProfile, SecretVolumeSource, SecurityContext, Volume, VolumeMount,
};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::api::ObjectMeta;

use super::{Mode, PodSettings, fingerprint, labels};
use crate::contract::{LIVENESS_PATH, READINESS_PATH};

pub const INFERENCE_PORT: i32 = 8080;
const STATUS_PORT: i32 = 9090;
pub const INFERENCE_PORT_NAME: &str = "inference";
pub const STATUS_PORT_NAME: &str = "status";
pub const CONTAINER_NAME: &str = "server";
/// The image's user and group. A static pod's cache belongs to them.
pub const SERVER_USER: u32 = 65532;

// Names inside the folders that a pod mounts.
pub const CONFIG_FILE: &str = "config.json";
pub const TOKEN_FILE: &str = "token";
pub const TRAFFIC_FILE: &str = "traffic";
pub const PEERS_FILE: &str = "peers";
pub const TLS_FILES: [&str; 2] = ["tls.crt", "tls.key"];
const OVERRIDE_FILE: &str = "config";

/// The SELinux type that may use host folders. The kubelet does not relabel those for a container.
const HOST_FOLDER_TYPE: &str = "spc_t";

// Folders inside a static pod's config folder.
pub const CREDENTIALS_FOLDER: &str = "secrets";
pub const ACCESS_FOLDER: &str = "access";
pub const TLS_FOLDER: &str = "tls";

const CONFIG_DIR: &str = "/etc/modelet/config";
const LIVE_DIR: &str = "/etc/modelet/live";
const CACHE_DIR: &str = "/var/cache/modelet";
const DAEMON_SECRETS_DIR: &str = "/etc/modelet/secrets";
const DAEMON_ACCESS_DIR: &str = "/etc/modelet/access";
const DAEMON_TLS_DIR: &str = "/etc/modelet/tls";

/// The labels by which the DaemonSet knows its pods.
pub fn daemon_selector(server: &str) -> BTreeMap<String, String> {
    [(labels::SERVER, server), (labels::MODE, Mode::DaemonSet.name())]
        .map(|(k, v)| (k.into(), v.into()))
        .into()
}

pub fn daemon_template(namespace: &str, server: &str, settings: &PodSettings) -> PodTemplateSpec {
    let mut pod = ServerPod::new(settings, [INFERENCE_PORT, STATUS_PORT]);
    let config_map = ConfigMapVolumeSource { name: server.into(), ..Default::default() };
    pod.mount(CONFIG_DIR, Volume { config_map: Some(config_map), ..named("config") });
    pod.mount(LIVE_DIR, Volume { downward_api: Some(live_files()), ..named("live") });
    pod.mount(CACHE_DIR, Volume { empty_dir: Some(EmptyDirVolumeSource::default()), ..named("cache") });
    pod.flag("--config-override", format!("{LIVE_DIR}/{OVERRIDE_FILE}"));
    pod.flag("--secrets-dir", DAEMON_SECRETS_DIR);
    for name in settings.credential_secrets.union(&settings.former_secrets) {
        let mut volume = secret(&format!("credentials-{}", fingerprint(name)), name, &[]);
        volume.secret.get_or_insert_default().optional =
            settings.former_secrets.contains(name).then_some(true);
        pod.mount(&format!("{DAEMON_SECRETS_DIR}/{name}"), volume);
    }
    if let Some(name) = &settings.token_secret {
        pod.mount(DAEMON_ACCESS_DIR, secret("access", name, &[TOKEN_FILE]));
        pod.flag("--token-file", format!("{DAEMON_ACCESS_DIR}/{TOKEN_FILE}"));
    }
    if let Some(name) = &settings.tls_secret {
        pod.mount(DAEMON_TLS_DIR, secret("tls", name, &TLS_FILES));
        pod.flag("--tls-dir", DAEMON_TLS_DIR);
    }
    pod.container.image_pull_policy.clone_from(&settings.image_pull_policy);

    let pull_secrets =
        settings.image_pull_secrets.iter().map(|name| LocalObjectReference { name: name.clone() });
    let spec = PodSpec {
        affinity: Some(requires_node_label(labels::placement(namespace, server))),
        tolerations: Some(settings.tolerations.clone()),
        image_pull_secrets: Some(pull_secrets.collect()),
        service_account_name: settings.service_account.clone(),
        security_context: Some(security_context((!settings.any_user).then_some(SERVER_USER))),
        ..pod.into_spec()
    };
    PodTemplateSpec { metadata: Some(metadata(server, settings)), spec: Some(spec) }
}

/// A static pod's own folders on its node.
pub struct HostFolders<'a> {
    /// Holds the config file, `secrets/NAME/`, `access/token` and `tls/`.
    pub config: &'a Path,
    pub cache: &'a Path,
    /// Holds the traffic and peers files. It is in memory, so they can be updated even if the disk is
    /// read-only.
    pub live: &'a Path,
}

pub fn static_pod(namespace: &str, server: &str, settings: &PodSettings, folders: &HostFolders) -> Pod {
    let mut pod = ServerPod::new(settings, settings.host_ports().unwrap_or([INFERENCE_PORT, STATUS_PORT]));
    pod.mount(CONFIG_DIR, host_path("config", folders.config));
    pod.mount(LIVE_DIR, host_path("live", folders.live));
    pod.mount(CACHE_DIR, host_path("cache", folders.cache));
    pod.flag("--secrets-dir", format!("{CONFIG_DIR}/{CREDENTIALS_FOLDER}"));
    if settings.token_secret.is_some() {
        pod.flag("--token-file", format!("{CONFIG_DIR}/{ACCESS_FOLDER}/{TOKEN_FILE}"));
    }
    if settings.tls_secret.is_some() {
        pod.flag("--tls-dir", format!("{CONFIG_DIR}/{TLS_FOLDER}"));
    }
    pod.args.push("--forbid-local-addresses".into());
    // An offline boot has no registry to ask.
    pod.container.image_pull_policy = Some("IfNotPresent".into());

    let se_linux = SELinuxOptions { type_: Some(HOST_FOLDER_TYPE.into()), ..Default::default() };
    let spec = PodSpec {
        host_network: Some(true),
        dns_policy: Some("Default".into()),
        security_context: Some(PodSecurityContext {
            se_linux_options: Some(se_linux),
            ..security_context(Some(SERVER_USER))
        }),
        ..pod.into_spec()
    };
    let metadata = ObjectMeta {
        name: Some(server.into()),
        namespace: Some(namespace.into()),
        ..metadata(server, settings)
    };
    Pod { metadata, spec: Some(spec), status: None }
}

/// New pods have the traffic label from the start, so that they serve while the operator is down.
fn metadata(server: &str, settings: &PodSettings) -> ObjectMeta {
    // Ours are added last, so that they win.
    let mut all = settings.labels.clone();
    all.extend(labels::owned_by(server));
    all.insert(labels::MODE.into(), settings.mode.name().into());
    all.insert(labels::TRAFFIC.into(), labels::TRAFFIC_ON.into());
    all.insert(labels::POD_HASH.into(), settings.hash());
    if settings.azure_identity {
        all.insert("azure.workload.identity/use".into(), "true".into());
    }
    let mut annotations = settings.annotations.clone();
    annotations.retain(|key, _| !key.starts_with(labels::PREFIX));
    ObjectMeta {
        labels: Some(all),
        annotations: Some(annotations).filter(|all| !all.is_empty()),
        ..Default::default()
    }
}

/// What the two modes share.
struct ServerPod {
    container: Container,
    args: Vec<String>,
    volumes: Vec<Volume>,
    priority_class_name: Option<String>,
}

impl ServerPod {
    fn new(settings: &PodSettings, [inference, status]: [i32; 2]) -> Self {
        let port = |name: &str, number| ContainerPort {
            name: Some(name.into()),
            container_port: number,
            protocol: Some("TCP".into()),
            ..Default::default()
        };
        let uid = EnvVarSource { field_ref: Some(field("metadata.uid")), ..Default::default() };
        let container = Container {
            name: CONTAINER_NAME.into(),
            image: Some(settings.image.clone()),
            env: Some(vec![EnvVar { name: "POD_UID".into(), value: None, value_from: Some(uid) }]),
            ports: Some(vec![port(INFERENCE_PORT_NAME, inference), port(STATUS_PORT_NAME, status)]),
            resources: Some(settings.resources.requirements()),
            readiness_probe: Some(probe(READINESS_PATH, 1, 3)),
            liveness_probe: Some(probe(LIVENESS_PATH, 10, 6)),
            termination_message_policy: Some("FallbackToLogsOnError".into()),
            security_context: Some(SecurityContext {
                allow_privilege_escalation: Some(false),
                read_only_root_filesystem: Some(true),
                capabilities: Some(Capabilities { add: None, drop: Some(vec!["ALL".into()]) }),
                ..Default::default()
            }),
            ..Default::default()
        };
        let mut pod = Self {
            container,
            args: vec!["serve".into(), "--remote-only".into()],
            volumes: Vec::new(),
            priority_class_name: settings.priority_class_name.clone(),
        };
        pod.flag("--config", format!("{CONFIG_DIR}/{CONFIG_FILE}"));
        pod.flag("--traffic-file", format!("{LIVE_DIR}/{TRAFFIC_FILE}"));
        pod.flag("--peers-file", format!("{LIVE_DIR}/{PEERS_FILE}"));
        pod.flag("--cache-dir", CACHE_DIR);
        pod.flag("--listen", format!(":{inference}"));
        pod.flag("--status-listen", format!(":{status}"));
        pod.flag("--identity", "$(POD_UID)");
        pod.flag("--drain", "5s");
        pod.flag("--log-format", "json");
        pod
    }

    fn flag(&mut self, name: &str, value: impl AsRef<str>) {
        self.args.push(format!("{name}={}", value.as_ref()));
    }

    fn mount(&mut self, path: &str, volume: Volume) {
        self.container.volume_mounts.get_or_insert_default().push(VolumeMount {
            name: volume.name.clone(),
            mount_path: path.into(),
            read_only: (path != CACHE_DIR).then_some(true),
            ..Default::default()
        });
        self.volumes.push(volume);
    }

    fn into_spec(self) -> PodSpec {
        PodSpec {
            containers: vec![Container { args: Some(self.args), ..self.container }],
            volumes: Some(self.volumes),
            priority_class_name: self.priority_class_name,
            automount_service_account_token: Some(false),
            enable_service_links: Some(false),
            ..Default::default()
        }
    }
}

fn security_context(user: Option<u32>) -> PodSecurityContext {
    PodSecurityContext {
        run_as_non_root: Some(true),
        run_as_user: user.map(i64::from),
        run_as_group: user.map(i64::from),
        seccomp_profile: Some(SeccompProfile { type_: "RuntimeDefault".into(), localhost_profile: None }),
        ..Default::default()
    }
}

fn probe(path: &str, period_seconds: i32, failure_threshold: i32) -> Probe {
    let port = IntOrString::String(STATUS_PORT_NAME.into());
    Probe {
        http_get: Some(HTTPGetAction { path: Some(path.into()), port, ..Default::default() }),
        period_seconds: Some(period_seconds),
        failure_threshold: Some(failure_threshold),
        timeout_seconds: Some(3),
        ..Default::default()
    }
}

fn field(path: &str) -> ObjectFieldSelector {
    ObjectFieldSelector { api_version: Some("v1".into()), field_path: path.into() }
}

/// The kubelet rewrites these files within a second of a change to the pod's metadata.
fn live_files() -> DownwardAPIVolumeSource {
    let files = [
        (TRAFFIC_FILE, "labels", labels::TRAFFIC),
        (OVERRIDE_FILE, "annotations", labels::CONFIG),
        (PEERS_FILE, "annotations", labels::PEERS),
    ];
    let items = files.map(|(path, map, key)| DownwardAPIVolumeFile {
        path: path.into(),
        field_ref: Some(field(&format!("metadata.{map}['{key}']"))),
        ..Default::default()
    });
    DownwardAPIVolumeSource { items: Some(items.into()), default_mode: None }
}

fn named(name: &str) -> Volume {
    Volume { name: name.into(), ..Default::default() }
}

/// Naming `keys` makes the kubelet refuse a Secret that lacks one. With none, all are mounted.
fn secret(volume: &str, name: &str, keys: &[&str]) -> Volume {
    let items = keys.iter().map(|&key| KeyToPath { key: key.into(), path: key.into(), mode: None });
    let items = (!keys.is_empty()).then(|| items.collect());
    let source = SecretVolumeSource { secret_name: Some(name.into()), items, ..Default::default() };
    Volume { secret: Some(source), ..named(volume) }
}

fn host_path(volume: &str, path: &Path) -> Volume {
    let source =
        HostPathVolumeSource { path: path.display().to_string(), type_: Some("DirectoryOrCreate".into()) };
    Volume { host_path: Some(source), ..named(volume) }
}

/// The template never names a node, so adding or removing one leaves the other pods alone.
fn requires_node_label(key: String) -> Affinity {
    let requirement = NodeSelectorRequirement { key, operator: "Exists".into(), values: None };
    let term = NodeSelectorTerm { match_expressions: Some(vec![requirement]), match_fields: None };
    let required = Some(NodeSelector { node_selector_terms: vec![term] });
    Affinity {
        node_affinity: Some(NodeAffinity {
            required_during_scheduling_ignored_during_execution: required,
            ..Default::default()
        }),
        ..Default::default()
    }
}
