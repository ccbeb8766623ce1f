//! One pass over one replica: observe, plan, apply.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Instant;

use http_body_util::{BodyExt, Limited};

use super::Settings;
use super::durable::{self, DiskError};
use super::folders::{Folders, json};
use super::plan::{Action, Observed, Plan, Wanted, Word, plan};
use super::record::Record;
use super::secrets::{Need, Secrets, Unavailable};
use crate::api::pod::{CONFIG_FILE, CREDENTIALS_FOLDER};
use crate::api::{Cause, PodSettings};
use crate::contract::{FailureReason, LARGEST_STATUS, STATUS_PATH, Status};

pub struct Replica {
    folders: Folders,
    pod_changed: Instant,
    manifest_written: Instant,
    draining_since: Option<Instant>,
    /// Kept so that each refusal is logged once.
    refusal: Option<Cause>,
}

pub struct Outcome {
    pub refusal: Option<Cause>,
    pub at_rest: bool,
}

impl Replica {
    pub fn new(folders: Folders) -> Self {
        let now = Instant::now();
        Self { folders, pod_changed: now, manifest_written: now, draining_since: None, refusal: None }
    }

    pub async fn pass(
        &mut self,
        settings: &Settings,
        word: Word<'_>,
        secrets: &mut Secrets,
        prober: &reqwest::Client,
    ) -> Outcome {
        let outcome = async {
            // First, so that no trouble with the disk can keep the replica in traffic.
            self.write_live_files(settings, word)?;
            let observed = self.observe(settings, word, secrets, prober).await?;
            let plan = plan(settings, &self.folders, &observed);
            self.apply(settings, &observed, plan, secrets)
        };
        let outcome = outcome.await.unwrap_or_else(|error: DiskError| Outcome {
            refusal: Some(Cause::new(
                FailureReason::DiskFailure.to_string(),
                format!("the agent cannot update {error}"),
            )),
            at_rest: true,
        });
        if let Some(cause) = outcome.refusal.as_ref().filter(|&cause| Some(cause) != self.refusal.as_ref()) {
            tracing::warn!(replica = %self.folders.key, reason = cause.reason, "{}", cause.message);
        }
        self.refusal.clone_from(&outcome.refusal);
        outcome
    }

    fn write_live_files(&self, settings: &Settings, word: Word) -> Result<(), DiskError> {
        let wanted =
            word.wanted().filter(|_| settings.policy.check_namespace(self.folders.key.namespace()).is_ok());
        if let Some(Wanted { spec, .. }) = wanted {
            self.folders.write_traffic(spec.traffic && self.draining_since.is_none())?;
            self.folders.write_peers(spec.peers.as_ref())?;
        }
        Ok(())
    }

    async fn observe<'a>(
        &self,
        settings: &Settings,
        word: Word<'a>,
        secrets: &mut Secrets,
        prober: &reqwest::Client,
    ) -> Result<Observed<'a>, DiskError> {
        let record = self.folders.record()?;
        let status = match &record {
            Some(record) if record.is_on_trial() || self.draining_since.is_some() => {
                probe(prober, &record.current.pod).await
            }
            _ => None,
        };
        let needs = word
            .wanted()
            .into_iter()
            .flat_map(|w| Need::of_pod(w.pod).chain(Need::of_config(&w.spec.config)));
        // Collected first, so that every Secret is watched even while one is missing.
        let read: Vec<_> = needs
            .map(|need| secrets.read(&settings.policy, self.folders.key.namespace(), &need).map(drop))
            .collect();
        Ok(Observed {
            word,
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
            // A pod that is still wanted stays in traffic for as long as it cannot be replaced.
            if was_draining.is_none() && observed.word.wanted().is_some() {
                self.folders.check_writable()?;
            }
            self.draining_since = was_draining.or(Some(Instant::now()));
            self.folders.write_traffic(false)?;
        }
        let mut at_rest = !drain && was_draining.is_none();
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
                if let Some(wanted) = observed.word.wanted() {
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
                at_rest &= !record.is_on_trial();
            }
        }
        Ok(Outcome { refusal, at_rest })
    }

    /// Writes the Secrets, and then the config that needs them. A Secret that has gone bad keeps its
    /// files, as in any pod, and one that never came holds the config back. Either is returned.
    fn write_config(
        &self,
        settings: &Settings,
        wanted: Wanted,
        record: &Record,
        secrets: &mut Secrets,
    ) -> Result<Option<Unavailable>, DiskError> {
        let root = &self.folders.config;
        let pods = std::iter::once(&record.current).chain(&record.good);
        let needs =
            pods.flat_map(|manifest| Need::of_pod(&manifest.pod)).chain(Need::of_config(&wanted.spec.config));
        let mut kept = BTreeSet::new();
        let (mut held_up, mut stale) = (None, None);
        for need in needs.filter(|need| kept.insert(need.folder.clone())) {
            let folder = root.join(&need.folder);
            match secrets.read(&settings.policy, self.folders.key.namespace(), &need) {
                Ok(files) if need.is_tls() => durable::write_joined(&folder, &files)?,
                Ok(files) => durable::write_folder(&folder, &files)?,
                Err(unavailable) if settings.policy.check_secret(need.secret).is_ok() && folder.is_dir() => {
                    stale = stale.or(Some(unavailable));
                }
                Err(unavailable) => held_up = held_up.or(Some(unavailable)),
            }
        }
        if held_up.is_none() {
            durable::write(&root.join(CONFIG_FILE), json(&wanted.spec.config).as_bytes())?;
            let credentials = Path::new(CREDENTIALS_FOLDER);
            durable::retain(&root.join(credentials), |name| kept.contains(&credentials.join(name)))?;
            durable::retain(root, |name| {
                name == CONFIG_FILE || kept.iter().any(|folder| folder.starts_with(name))
            })?;
        }
        Ok(held_up.or(stale))
    }
}

async fn probe(prober: &reqwest::Client, pod: &PodSettings) -> Option<Status> {
    let [_, port] = pod.host_ports()?;
    let response = prober.get(format!("http://127.0.0.1:{port}{STATUS_PATH}")).send().await.ok()?;
    let body = http::Response::from(response.error_for_status().ok()?).into_body();
    serde_json::from_slice(&Limited::new(body, LARGEST_STATUS).collect().await.ok()?.to_bytes()).ok()
}
