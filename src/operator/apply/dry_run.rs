//! Asks whether a namespace would admit a static pod's mirror. If not, the pod would run but not show in the API.

use std::path::Path;

use k8s_openapi::api::core::v1::{Pod, ResourceQuota};
use kube::api::{ListParams, PostParams};

use super::writer::{self, Failure, Writer};
use crate::api::PodSettings;
use crate::api::pod::{HostFolders, static_pod};
use crate::operator::observe::Key;
use crate::operator::plan::observed::Admission;

impl Writer {
    pub async fn dry_run(&self, server: &Key, settings: &PodSettings) -> Result<Admission, Failure> {
        // The agent chooses the real folders. Pod Security checks only whether a pod has host folders at all.
        let folder = Path::new("/var/lib/modelet");
        let folders = HostFolders { config: folder, cache: folder, live: folder };
        let mut pod = static_pod(&server.namespace, &server.name, settings, &folders);
        pod.metadata.generate_name = pod.metadata.name.take().map(|name| format!("{name}-"));

        let (pods, quotas) =
            (self.api::<Pod>(&server.namespace), self.api::<ResourceQuota>(&server.namespace));
        match writer::request(
            "mirror pod",
            pods.create(&PostParams { dry_run: true, field_manager: None }, &pod),
        )
        .await
        {
            Err(Failure::Refused(cause)) => {
                let advice = if cause.message.contains("PodSecurity") {
                    format!(
                        "label the namespace {} with pod-security.kubernetes.io/enforce=privileged",
                        server.namespace
                    )
                } else {
                    format!("change the quota or policy of the namespace {}", server.namespace)
                };
                Ok(Admission::Refused(format!(
                    "{advice}: {}",
                    without_generated_name(&cause.message, &server.name)
                )))
            }
            admitted => {
                admitted?;
                let quotas =
                    writer::request("ResourceQuota", quotas.list_metadata(&ListParams::default().limit(1)))
                        .await?;
                Ok(Admission::Admitted { under_quota: !quotas.items.is_empty() })
            }
        }
    }
}

/// Replaces the pod's generated name with the server's. Otherwise every refusal would change the status.
fn without_generated_name(message: &str, server: &str) -> String {
    let generated = |part: &str| part.starts_with(&server[..server.len().min(50)]) && !part.contains(' ');
    let mut parts: Vec<_> = message.split('"').collect();
    if let Some(name) = parts.get_mut(1).filter(|name| generated(name)) {
        *name = server;
    }
    parts.join("\"")
}
