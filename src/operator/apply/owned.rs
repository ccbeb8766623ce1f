//! Keeps a server's ConfigMap, Service and DaemonSet as planned, and leaves other people's alone.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use kube::api::{DeleteParams, ObjectMeta, Patch};
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use super::Pass;
use super::objects::{self, object};
use super::writer::{self, Failure, MANAGER, forced, merged};
use crate::api::{Cause, ModelServer, PodSettings, fingerprint, labels, reason};
use crate::contract::Config;
use crate::operator::observe::OwnedKind;
use crate::operator::plan::ServicePlan;

/// What spares a server's objects from being applied again. Losing it costs one idle write each.
#[derive(Default)]
pub struct Applied {
    /// By kind: fingerprints of what was sent, and of the object that came of it.
    objects: BTreeMap<String, (String, String)>,
    /// Kubernetes before 1.34 knows only `PreferClose`.
    same_node_rejected: bool,
}

impl Pass<'_> {
    pub(super) async fn config_map(&mut self, config: &Config) -> Result<(), Failure> {
        let wanted = object::<ConfigMap>(
            &self.key.name,
            objects::owned_metadata(self.server),
            "data",
            objects::config_map_data(config),
        );
        self.ensure::<ConfigMap>(&wanted).await.map(drop)
    }

    pub(super) async fn service(&mut self, plan: ServicePlan) -> Result<(), Failure> {
        let mut metadata = objects::owned_metadata(self.server);
        metadata["annotations"] = json!(self.server.spec.service.annotations);
        loop {
            let distribution = if self.applied.same_node_rejected { "PreferClose" } else { "PreferSameNode" };
            let wanted = object::<Service>(
                &self.key.name,
                metadata.clone(),
                "spec",
                objects::service_spec(self.server, plan, distribution),
            );
            match self.ensure::<Service>(&wanted).await {
                Err(Failure::Refused(cause))
                    if cause.message.contains("trafficDistribution") && !self.applied.same_node_rejected =>
                {
                    self.applied.same_node_rejected = true;
                }
                // Ports merge by number, so one that was renumbered by hand stands beside ours, under its name.
                Err(Failure::Refused(cause)) if cause.message.contains("Duplicate value") => {
                    let (api, patch) = (
                        self.writer.api::<Service>(&self.key.namespace),
                        json!({"spec": {"ports": wanted["spec"]["ports"]}}),
                    );
                    let patched = self
                        .writer
                        .write("Service", api.patch(&self.key.name, &merged(), &Patch::Merge(patch)))
                        .await?;
                    self.store.record(patched);
                    return Ok(());
                }
                result => return result.map(drop),
            }
        }
    }

    pub(super) async fn daemon_set(&mut self, settings: Option<&PodSettings>) -> Result<(), Failure> {
        let (key, api) = (self.key, self.writer.api::<DaemonSet>(&self.key.namespace));
        let Some(settings) = settings else {
            if self.store.daemon_sets.get(key).is_some() && self.claim::<DaemonSet>().await.is_ok() {
                self.writer
                    .write("DaemonSet", api.delete_opt(&key.name, &DeleteParams::background()))
                    .await?;
                self.store.forget::<DaemonSet>(key);
            }
            return Ok(());
        };
        let spec = objects::daemon_set_spec(self.server, settings);
        let wanted = object::<DaemonSet>(&self.key.name, objects::owned_metadata(self.server), "spec", &spec);
        // An apply restores what was changed, but keeps what was added.
        if self.ensure::<DaemonSet>(&wanted).await?.is_some_and(|applied| has_foreign_pod_fields(&applied)) {
            let mut pod_spec = spec["template"]["spec"].clone();
            pod_spec["$patch"] = "replace".into();
            let patch = Patch::Strategic(json!({"spec": {"template": {"spec": pod_spec}}}));
            let replaced = self.writer.write("DaemonSet", api.patch(&key.name, &merged(), &patch)).await?;
            self.remember(&wanted, replaced);
        }
        Ok(())
    }

    /// Applies the object if it or the plan has changed, and then returns its metadata.
    async fn ensure<K: OwnedKind>(&mut self, wanted: &Value) -> Result<Option<ObjectMeta>, Failure> {
        let kind = K::kind(&());
        let live =
            K::table(self.store).get(self.key).map(|owned| (fingerprint(wanted), owned.fingerprint.clone()));
        if live.is_some() && live.as_ref() == self.applied.objects.get(&*kind) {
            return Ok(None);
        }
        self.claim::<K>().await?;
        let api = self.writer.api::<K>(&self.key.namespace);
        let applied =
            self.writer.write(&kind, api.patch(&self.key.name, &forced(), &Patch::Apply(wanted))).await?;
        let metadata = applied.meta().clone();
        self.remember(wanted, applied);
        Ok(Some(metadata))
    }

    /// The watch shows only objects with our label, so a stranger's must be asked for.
    async fn claim<K: OwnedKind>(&self) -> Result<(), Failure> {
        let (kind, api) = (K::kind(&()), self.writer.api::<K>(&self.key.namespace));
        let existing = writer::read(&kind, api.get_metadata_opt(&self.key.name)).await?;
        if existing.is_none_or(|existing| is_ours(&existing.metadata, self.server)) {
            return Ok(());
        }
        let message = format!(
            "the {kind} {} is not this ModelServer's; delete it, or give the ModelServer another name",
            self.key.name
        );
        Err(Failure::Refused(Cause::new(reason::NAME_TAKEN, message)))
    }

    fn remember<K: OwnedKind>(&mut self, wanted: &Value, answer: K) {
        self.store.record(answer);
        if let Some(owned) = K::table(self.store).get(self.key) {
            self.applied
                .objects
                .insert(K::kind(&()).into(), (fingerprint(wanted), owned.fingerprint.clone()));
        }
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

/// The pod's annotations are not looked at, so that `kubectl rollout restart` works.
fn has_foreign_pod_fields(metadata: &ObjectMeta) -> bool {
    (metadata.managed_fields.iter().flatten()).filter(|entry| entry.manager.as_deref() != Some(MANAGER)).any(
        |entry| {
            entry
                .fields_v1
                .as_ref()
                .is_some_and(|fields| fields.0.pointer("/f:spec/f:template/f:spec").is_some())
        },
    )
}
