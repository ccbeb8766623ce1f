//! One pass over one replica: observe, plan, apply.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::path::Path;
use std::time::Instant;

use super::Settings;
use super::assignment::{Desired, Wanted};
use super::durable::{self, DiskError};
use super::folders::{Folders, json};
use super::plan::{Action, Observed, Plan, plan};
use super::record::Record;
use super::secrets::{SecretFolder, Secrets, Unavailable};
use crate::api::pod::{CONFIG_FILE, CREDENTIALS_FOLDER};
use crate::api::{Cause, PodSettings};
use crate::contract::{FailureReason, Status};
use crate::status_client;

/// A replica's folders, and what the agent remembers of it between passes.
pub struct StaticReplica {
    folders: Folders,
    pod_changed: Instant,
    manifest_written: Instant,
    draining_since: Option<Instant>,
    /// Kept so that each refusal is logged once.
    refusal: Option<Cause>,
}

pub struct Outcome {
    pub refusal: Option<Cause>,
    pub is_idle: bool,
}

impl StaticReplica {
    pub fn new(folders: Folders) -> Self {
        let now = Instant::now();
        Self { folders, pod_changed: now, manifest_written: now, draining_since: None, refusal: None }
    }

    pub async fn pass(
        &mut self,
        settings: &Settings,
        desired: Desired<'_>,
        secrets: &mut Secrets,
        prober: &reqwest::Client,
    ) -> Outcome {
        let outcome = async {
            // These files are in memory and come first, so that a failing disk cannot keep the replica in traffic.
            self.write_live_files(settings, desired)?;
            let observed = self.observe(settings, desired, secrets, prober).await?;
            let plan = plan(settings, &self.folders, &observed);
            self.apply(settings, &observed, plan, secrets)
        };
        let outcome = outcome.await.unwrap_or_else(|error: DiskError| Outcome {
            refusal: Some(Cause::new(
                FailureReason::DiskFailure.to_string(),
                format!("the agent cannot update {error}"),
            )),
            is_idle: true,
        });
        if let Some(cause) = outcome.refusal.as_ref().filter(|&cause| Some(cause) != self.refusal.as_ref()) {
            tracing::warn!(replica = %self.folders.key, reason = cause.reason, "{}", cause.message);
        }
        self.refusal.clone_from(&outcome.refusal);
        outcome
    }

    fn write_live_files(&self, settings: &Settings, desired: Desired) -> Result<(), DiskError> {
        if settings.policy.check_namespace(self.folders.key.namespace()).is_err() {
            return Ok(());
        }
        let is_draining = self.draining_since.is_some();
        match desired {
            Desired::Wanted(Wanted { spec, raw_spec, .. }) => {
                self.folders.write_traffic(spec.traffic && !is_draining)?;
                self.folders.write_peers(&raw_spec["peers"])
            }
            Desired::Unsupported { traffic, .. } => self.folders.write_traffic(traffic && !is_draining),
            Desired::Unknown | Desired::Gone => Ok(()),
        }
    }

    async fn observe<'a>(
        &self,
        settings: &Settings,
        desired: Desired<'a>,
        secrets: &mut Secrets,
        prober: &reqwest::Client,
    ) -> Result<Observed<'a>, DiskError> {
        let record = self.folders.record()?;
        let status = match &record {
            Some(record) if record.is_unverified() || self.draining_since.is_some() => {
                probe(prober, &record.current.pod).await
            }
            _ => None,
        };
        let needs = desired
            .wanted()
            .into_iter()
            .flat_map(|w| SecretFolder::of_pod(w.pod).chain(SecretFolder::of_config(&w.spec.config)));
        // Collected first, so that every Secret is watched even while one is missing.
        let read: Vec<_> = needs
            .map(|need| secrets.read(&settings.policy, self.folders.key.namespace(), &need).map(drop))
            .collect();
        Ok(Observed {
            desired,
            record,
            manifest: self.folders.manifest_author()?,
            status,
            secrets: read.into_iter().collect(),
            since_pod_changed: self.pod_changed.elapsed(),
            since_manifest_written: self.manifest_written.elapsed(),
            draining_for: self.draining_since.map(|since| since.elapsed()),
            nonce: fastrand::u64(..),
        })
    }

    fn apply(
        &mut self,
        settings: &Settings,
        observed: &Observed,
        Plan { action, drain, mut refusal }: Plan,
        secrets: &mut Secrets,
    ) -> Result<Outcome, DiskError> {
        let replica = self.folders.key.to_string();
        let was_draining = self.draining_since.take();
        if drain {
            // Check the disk before draining. A pod that is still wanted should stay in traffic while it
            // cannot be replaced.
            if was_draining.is_none() && observed.desired.wanted().is_some() {
                self.folders.check_writable()?;
            }
            self.draining_since = was_draining.or(Some(Instant::now()));
            self.folders.write_traffic(false)?;
        }
        let mut is_idle = !drain && was_draining.is_none();
        match action {
            Action::Nothing => {}
            Action::Stop => self.folders.remove_manifest()?,
            Action::Remove => {
                self.folders.remove()?;
                if observed.record.is_some() {
                    tracing::info!(replica, "removed the static pod and its files");
                }
            }
            Action::Run(record) => {
                self.folders.create()?;
                if let Some(wanted) = observed.desired.wanted() {
                    let unavailable = self.write_config(settings, wanted, &record, secrets)?;
                    refusal = refusal.or(unavailable.and_then(Unavailable::refusal));
                }
                if self.folders.install(&record)? {
                    tracing::info!(replica, pod = record.current.pod.hash(), "wrote the manifest");
                    self.manifest_written = Instant::now();
                }
                if observed.record.as_ref().is_none_or(|before| before.current.pod != record.current.pod) {
                    self.pod_changed = Instant::now();
                }
                is_idle &= !record.is_unverified();
            }
        }
        Ok(Outcome { refusal, is_idle })
    }

    /// Writes the Secrets, and then the config that needs them. Returns what is wrong with a Secret, if
    /// anything. A Secret that was deleted or broken keeps its last files, as in any pod. If a Secret has
    /// no files yet, the config is not written.
    fn write_config(
        &self,
        settings: &Settings,
        wanted: Wanted,
        record: &Record,
        secrets: &mut Secrets,
    ) -> Result<Option<Unavailable>, DiskError> {
        let root = &self.folders.config;
        let pods = std::iter::once(&record.current).chain(&record.good);
        let needs = pods
            .flat_map(|manifest| SecretFolder::of_pod(&manifest.pod))
            .chain(SecretFolder::of_config(&wanted.spec.config));
        let mut kept = BTreeSet::new();
        let (mut missing, mut stale) = (None, None);
        for need in needs.filter(|need| kept.insert(need.folder.clone())) {
            let folder = root.join(&need.folder);
            match secrets.read(&settings.policy, self.folders.key.namespace(), &need) {
                Ok(files) if need.is_tls() => durable::write_joined(&folder, &files)?,
                Ok(files) => durable::write_folder(&folder, &files)?,
                Err(unavailable) if settings.policy.check_secret(need.secret).is_ok() && folder.is_dir() => {
                    stale = stale.or(Some(unavailable));
                }
                Err(unavailable) => missing = missing.or(Some(unavailable)),
            }
        }
        if missing.is_none() {
            durable::write(&root.join(CONFIG_FILE), json(&wanted.raw_spec["config"]).as_bytes())?;
            let credentials = Path::new(CREDENTIALS_FOLDER);
            durable::retain(&root.join(credentials), |name| kept.contains(&credentials.join(name)))?;
            durable::retain(root, |name| {
                name == CONFIG_FILE || kept.iter().any(|folder| folder.starts_with(name))
            })?;
        }
        Ok(missing.or(stale))
    }
}

async fn probe(prober: &reqwest::Client, pod: &PodSettings) -> Option<Status> {
    let [_, port] = pod.host_ports()?;
    status_client::get(prober, (Ipv4Addr::LOCALHOST, u16::try_from(port).ok()?).into()).await.ok()
}
