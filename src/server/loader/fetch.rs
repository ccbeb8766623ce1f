//! The first step: bring a revision's files to this machine, except those of models that are loaded.

use std::sync::Arc;

use super::reuse::ModelRequest;
use super::{Loader, Problem};
use crate::contract::{Config, ModelConfig};
use crate::model::WarmUp;
use crate::server::inference::Runner;
use crate::server::state::Loading;
use crate::source::{AssetName, Fetched, Progress, with_bar};

/// One model of a revision, with all that it takes to prepare it.
pub struct Candidate {
    pub request: ModelRequest,
    pub digest: String,
    pub source_version: Option<String>,
    pub check_digest: Option<String>,
    pub labels_digest: Option<String>,
    pub layout_digest: Option<String>,
    pub work: Work,
}

/// What is left to do for a candidate.
pub enum Work {
    /// Load the files and run their check.
    Load(Fetched),
    /// The same model is loaded, but has yet to pass the check in these files.
    Check(Warmed, Fetched),
    /// The same model is loaded, and has passed the same check.
    Nothing(Warmed),
}

/// A model in memory, which has been through its warm-up.
#[derive(Clone)]
pub struct Warmed {
    pub runner: Arc<Runner>,
    pub warm_up: WarmUp,
}

impl Candidate {
    /// The model, if it is in memory already.
    pub fn runner(&self) -> Option<&Arc<Runner>> {
        match &self.work {
            Work::Load(_) => None,
            Work::Check(warmed, _) | Work::Nothing(warmed) => Some(&warmed.runner),
        }
    }

    pub fn has_new_files(&self) -> bool {
        !matches!(self.work, Work::Nothing(_))
    }

    /// The digests of the model, of its assets and of its layout.
    pub fn digests(&self) -> impl Iterator<Item = String> {
        std::iter::once(&self.digest)
            .chain(&self.check_digest)
            .chain(&self.labels_digest)
            .chain(&self.layout_digest)
            .cloned()
    }
}

impl Loader {
    /// `models` are those of `config`, either as given or pinned to the digests that they once had.
    pub(super) async fn fetch(
        &self,
        config: &Config,
        models: &[ModelConfig],
    ) -> Result<Vec<Candidate>, Problem> {
        let fetcher = self.server.fetcher.for_revision(&config.revision);
        let (mut candidates, mut earlier_bytes) = (Vec::new(), 0);
        for (given, model) in config.models.iter().zip(models) {
            let request = ModelRequest {
                revision: config.revision.clone(),
                attempt: config.attempt,
                model: given.clone(),
            };
            let loaded = self.loaded.iter().find(|loaded| loaded.request.model.name == model.name);
            if let Some(loaded) =
                loaded.filter(|loaded| loaded.request.covers(&loaded.served.report, &request))
            {
                let report = &loaded.served.report;
                candidates.push(Candidate {
                    request,
                    digest: report.digest.clone(),
                    source_version: model.source_version.clone().or_else(|| report.source_version.clone()),
                    check_digest: report.check_digest.clone().filter(|_| model.check.is_some()),
                    labels_digest: report.labels_digest.clone(),
                    layout_digest: report.layout_digest.clone(),
                    work: Work::Nothing(loaded.warmed()),
                });
                continue;
            }

            let progress = Progress::default();
            self.server.load_status.lock().loading = Some(Loading {
                revision: config.revision.clone(),
                model: model.name.clone(),
                earlier_bytes,
                download: progress.clone(),
            });
            let is_settled = model.is_settled || (model.sha256.is_some() && self.server.is_settled(config));
            let model = &ModelConfig { is_settled, ..model.clone() };
            let files = with_bar(&progress, fetcher.model(model, &progress)).await;
            let files = files.map_err(|error| Problem::of(model, error.reason(), &error))?;
            earlier_bytes += progress.fetched();

            let (labels_digest, layout_digest) =
                (files.asset_digest(AssetName::Labels), files.layout_digest());
            let same = loaded.filter(|loaded| {
                let report = &loaded.served.report;
                report.digest == files.digest
                    && report.labels_digest == labels_digest
                    && report.layout_digest == layout_digest
                    && loaded.request.loads_like(&request)
            });
            candidates.push(Candidate {
                request,
                digest: files.digest.clone(),
                source_version: files.source_version.clone(),
                check_digest: files.asset_digest(AssetName::Check),
                labels_digest,
                layout_digest,
                work: match same {
                    Some(loaded) => Work::Check(loaded.warmed(), files),
                    None => Work::Load(files),
                },
            });
        }
        Ok(candidates)
    }
}
