//! Keeps a server's ConfigMap, Service and DaemonSet as planned, and leaves other people's alone.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use kube::api::{DeleteParams, ObjectMeta, Patch};
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use super::objects::{self, object};
use super::sender::{Reply, Sender};
use super::writer::{self, Failure, MANAGER, forced, merged};
use crate::api::{
    Cause, KeptRevisions, ModelServer, PodSettings, ServiceTraffic, fingerprint, labels, reason,
};
use crate::contract::Config;
use crate::operator::observe::OwnedKind;
use crate::operator::plan::ServicePlan;

/// `kubectl rollout restart` sets this annotation in the pod template. It is the one edit that stays.
const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";
/// An annotation of the DaemonSet itself, so that changing it replaces no pod.
const NUDGED_AT: &str = "modelet.dev/nudged-at";

/// What was last applied for a server, so that it is not applied again. A new leader starts without
/// this, and applies each object once.
#[derive(Default)]
pub struct Applied {
    /// For each kind, the fingerprints of what was sent and of the object that the API server stored. The
    /// two differ because of defaults and mutating webhooks, whose changes are accepted.
    objects: BTreeMap<String, (String, String)>,
    /// Kubernetes before 1.34 rejects `PreferSameNode`, and gets `PreferClose`.
    same_node_rejected: bool,
}

impl Sender {
    pub(super) async fn config_map(
        &self,
        config: &Config,
        revisions: &KeptRevisions,
    ) -> Result<Reply, Failure> {
        let wanted = object::<ConfigMap>(
            &self.key.name,
            objects::owned_metadata(&self.server),
            "data",
            objects::config_map_data(config, revisions),
        );
        let applied = self.apply_if_changed::<ConfigMap>(&wanted).await?;
        Ok(self.remember(&wanted, applied))
    }

    pub(super) async fn service(&self, plan: ServicePlan) -> Result<Reply, Failure> {
        let mut metadata = objects::owned_metadata(&self.server);
        metadata["annotations"] = json!(self.server.spec.service.annotations);
        loop {
            let same_node_rejected = self.applied.lock().same_node_rejected;
            let distribution = match self.server.spec.service.traffic {
                _ if same_node_rejected => "PreferClose",
                // This is the older name of `PreferSameZone`, and the only one that Cilium knew before 2026.
                ServiceTraffic::PreferSameZone => "PreferClose",
                ServiceTraffic::PreferSameNode | ServiceTraffic::OnlySameNode => "PreferSameNode",
            };
            let wanted = object::<Service>(
                &self.key.name,
                metadata.clone(),
                "spec",
                objects::service_spec(&self.server, plan, distribution),
            );
            match self.apply_if_changed::<Service>(&wanted).await {
                Err(Failure::Refused(cause))
                    if cause.message.contains("trafficDistribution") && !same_node_rejected =>
                {
                    self.applied.lock().same_node_rejected = true;
                }
                // An apply merges ports by number. If someone changed ours, it would add a second port
                // of the same name, so the whole list is replaced instead.
                Err(Failure::Refused(cause)) if cause.message.contains("Duplicate value") => {
                    let patch = Patch::Merge(json!({"spec": {"ports": wanted["spec"]["ports"]}}));
                    return self.patch::<Service>(&patch).await.map(Reply::written);
                }
                applied => return Ok(self.remember(&wanted, applied?)),
            }
        }
    }

    pub(super) async fn daemon_set(&self, settings: &PodSettings) -> Result<Reply, Failure> {
        let spec = objects::daemon_set_spec(&self.server, settings);
        let wanted =
            object::<DaemonSet>(&self.key.name, objects::owned_metadata(&self.server), "spec", &spec);
        let mut applied = self.apply_if_changed::<DaemonSet>(&wanted).await?;
        // An apply restores the fields that someone changed, but keeps those that someone added.
        if let Some(edited) = applied.as_ref().filter(|applied| has_template_edits(&applied.metadata)) {
            let mut template = spec["template"].clone();
            template["$patch"] = "replace".into();
            if let Some(time) = restarted_at(edited) {
                template["metadata"]["annotations"][RESTARTED_AT] = time.into();
            }
            applied = Some(self.patch(&Patch::Strategic(json!({"spec": {"template": template}}))).await?);
        }
        Ok(self.remember(&wanted, applied))
    }

    pub(super) async fn delete_daemon_set(&self) -> Result<Reply, Failure> {
        if self.stored.get::<DaemonSet>().is_none() {
            return Ok(Reply::Nothing);
        }
        match self.check_ownership::<DaemonSet>().await {
            Err(Failure::Refused(cause)) if cause.reason == reason::NAME_TAKEN => return Ok(Reply::Nothing),
            checked => checked?,
        }
        let api = self.writer.api::<DaemonSet>(&self.key.namespace);
        self.writer.write("DaemonSet", api.delete_opt(&self.key.name, &DeleteParams::background())).await?;
        Ok(Reply::deleted::<DaemonSet>(self.key.clone()))
    }

    pub(super) async fn nudge_daemon_set(&self) -> Result<Reply, Failure> {
        self.check_ownership::<DaemonSet>().await?;
        tracing::info!(server = %self.key, "the DaemonSet overlooks a labelled node; making it look again");
        let patch = Patch::Merge(json!({"metadata": {"annotations": {NUDGED_AT: Timestamp::now()}}}));
        self.patch::<DaemonSet>(&patch).await.map(Reply::written)
    }

    /// Returns `None` if neither the object nor what is wanted has changed since the last apply.
    async fn apply_if_changed<K: OwnedKind>(&self, wanted: &Value) -> Result<Option<K>, Failure> {
        let kind = K::kind(&());
        let current = self.stored.get::<K>().map(|stored| (fingerprint(wanted), stored.to_owned()));
        if current.is_some() && current.as_ref() == self.applied.lock().objects.get(&*kind) {
            return Ok(None);
        }
        self.check_ownership::<K>().await?;
        let api = self.writer.api::<K>(&self.key.namespace);
        self.writer.write(&kind, api.patch(&self.key.name, &forced(), &Patch::Apply(wanted))).await.map(Some)
    }

    async fn patch<K: OwnedKind>(&self, patch: &Patch<Value>) -> Result<K, Failure> {
        let api = self.writer.api::<K>(&self.key.namespace);
        self.writer.write(&K::kind(&()), api.patch(&self.key.name, &merged(), patch)).await
    }

    /// This asks the API server, because the store holds only objects that have our label.
    async fn check_ownership<K: OwnedKind>(&self) -> Result<(), Failure> {
        let (kind, api) = (K::kind(&()), self.writer.api::<K>(&self.key.namespace));
        let existing = writer::request(&kind, api.get_metadata_opt(&self.key.name)).await?;
        if existing.is_none_or(|existing| is_ours(&existing.metadata, &self.server)) {
            return Ok(());
        }
        let message = format!(
            "the {kind} {} is not this ModelServer's; delete it, or give the ModelServer another name",
            self.key.name
        );
        Err(Failure::Refused(Cause::new(reason::NAME_TAKEN, message)))
    }

    fn remember<K: OwnedKind>(&self, wanted: &Value, applied: Option<K>) -> Reply {
        let Some(applied) = applied else { return Reply::Nothing };
        if let Some(row) = applied.clone().into_row() {
            self.applied.lock().objects.insert(K::kind(&()).into(), (fingerprint(wanted), row.fingerprint));
        }
        Reply::written(applied)
    }
}

/// An object with our labels and no controller was orphaned or restored from a backup, and is adopted.
fn is_ours(metadata: &ObjectMeta, server: &ModelServer) -> bool {
    let name = server.name_any();
    match metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true)) {
        Some(owner) => owner.api_version.starts_with(&*ModelServer::group(&())) && owner.name == name,
        None => labels::owned_by(&name)
            .iter()
            .all(|(key, value)| metadata.labels.as_ref().and_then(|all| all.get(key)) == Some(value)),
    }
}

/// Whether another client has set a field in the pod template. `managedFields` names the client that
/// set each field. Defaults and mutating webhooks are not clients, so they never count as edits.
fn has_template_edits(metadata: &ObjectMeta) -> bool {
    (metadata.managed_fields.iter().flatten())
        .filter(|entry| entry.manager.as_deref() != Some(MANAGER))
        .filter_map(|entry| entry.fields_v1.as_ref()?.0.pointer("/f:spec/f:template"))
        .any(names_an_edit)
}

/// `fields` is a tree with a key for each field, such as `f:labels`. The key `.` stands for its parent.
fn names_an_edit(fields: &Value) -> bool {
    fields.as_object().into_iter().flatten().any(|(key, inner)| match key.strip_prefix("f:") {
        Some("metadata" | "annotations") => names_an_edit(inner),
        Some(name) => name != RESTARTED_AT,
        None => key != ".",
    })
}

fn restarted_at(daemon_set: &DaemonSet) -> Option<&str> {
    let annotations = daemon_set.spec.as_ref()?.template.metadata.as_ref()?.annotations.as_ref()?;
    annotations.get(RESTARTED_AT).map(String::as_str)
}
