//! From a model's files to a model that is fit to serve. Everything here blocks.

use std::sync::Arc;
use std::time::Instant;

use super::interface::breaking_changes;
use super::reuse::Origin;
use super::{Loaded, Problem};
use crate::contract::{Baseline, FailureReason, ServedModel};
use crate::model::{self, Model};
use crate::server::inference::Slot;
use crate::server::state::{Served, Server};
use crate::source::Fetched;
use crate::tensor::Interface;

/// One model of a revision, with its bytes at hand.
pub enum Part {
    /// Loaded and checked already.
    Settled(Box<Loaded>),
    Fetched(Box<Candidate>),
}

pub struct Candidate {
    pub origin: Origin,
    pub files: Fetched,
    /// The same model, if it is loaded already.
    pub slot: Option<Arc<Slot>>,
    /// What its callers rely on.
    pub promised: Option<Interface>,
}

impl Part {
    pub fn slot(&self) -> Option<&Arc<Slot>> {
        match self {
            Self::Settled(loaded) => Some(&loaded.served.slot),
            Self::Fetched(candidate) => candidate.slot.as_ref(),
        }
    }

    /// The digests of the model and of its check.
    pub fn digests(&self) -> impl Iterator<Item = String> {
        let (model, check) = match self {
            Self::Settled(loaded) => {
                (&loaded.served.report.digest, loaded.served.report.check_digest.as_ref())
            }
            Self::Fetched(candidate) => {
                (&candidate.files.digest, candidate.files.check.as_ref().map(|check| &check.digest))
            }
        };
        std::iter::once(model).chain(check).cloned()
    }

    pub fn prepare(self, server: &Server) -> Result<Loaded, Problem> {
        match self {
            Self::Settled(loaded) => Ok(*loaded),
            Self::Fetched(candidate) => candidate.prepare(server),
        }
    }
}

impl Candidate {
    fn prepare(self, server: &Server) -> Result<Loaded, Problem> {
        let slot = self.slot.clone().map_or_else(|| self.open(server), Ok)?;
        let Self { origin, files, promised, .. } = self;
        let config = &origin.model;

        let changes =
            promised.map(|promised| breaking_changes(&promised, slot.interface())).unwrap_or_default();
        if !changes.is_empty() {
            let message = format!("the new model would break its callers: {}", changes.join("; "));
            return Err(Problem::of(config, FailureReason::InterfaceChanged, message));
        }
        if let Some(check) = &files.check {
            model::check::verify(
                slot.model(),
                &check.path,
                config.check.as_ref().and_then(|check| check.tolerance),
            )
            .map_err(|error| Problem::of(config, FailureReason::CheckFailed, error))?;
        }
        let report = ServedModel {
            name: config.name.clone(),
            digest: files.digest,
            source_version: files.source_version,
            check_digest: files.check.map(|check| check.digest),
            engine: slot.model().engine().to_owned(),
            stateful: slot.model().is_stateful(),
            baseline: Some(Baseline::new(slot.interface(), false)),
            recently_called: false,
        };
        Ok(Loaded { origin, served: Served { report, slot } })
    }

    fn open(&self, server: &Server) -> Result<Arc<Slot>, Problem> {
        let (config, started) = (&self.origin.model, Instant::now());
        let options = model::Options {
            engine: config.engine,
            signature: config.signature.clone(),
            outputs: config.outputs.clone(),
            threads: server.limits.threads,
            conversion_cache: self.files.derived_dir.clone(),
        };
        let invalid = |message: String| Problem::of(config, FailureReason::InvalidModel, message);
        let model = Model::open(&self.files.path, &options).map_err(|error| invalid(error.to_string()))?;
        model.warm_up().map_err(|error| invalid(format!("the model fails its warm-up: {error}")))?;

        let milliseconds = started.elapsed().as_millis() as u64;
        tracing::info!(
            model = config.name,
            digest = self.files.digest,
            engine = model.engine(),
            milliseconds,
            "loaded"
        );
        server.metrics.count_load(&config.name);
        let metrics = server.metrics.for_model(&config.name);
        Ok(Arc::new(Slot::new(config.name.clone(), config.signature.clone(), model, metrics, server.limits)))
    }
}
