//! A model's other signatures, which `:predict` may name.
//!
//! Each is a graph of its own with a copy of the weights. Most are never called, so each is loaded only when
//! a request first names it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use tokio::sync::Mutex;

use super::Runner;
use super::task::waiting_for_memory;
use crate::contract::ModelConfig;
use crate::convert::{self, DEFAULT_SIGNATURE, Format};
use crate::engine::Run;
use crate::model::{Model, Options};
use crate::server::error::{ApiError, Result, invalid, quote, quote_all};
use crate::source::Fetched;

/// A load takes about this many times the size of the model's files.
const LOAD_FACTOR: usize = 4;

/// Each of a model's files, with its size and when it was written.
type Stamps = Vec<(PathBuf, u64, SystemTime)>;

pub struct Signatures {
    path: PathBuf,
    options: Options,
    stamps: Stamps,
    /// The file's signatures, once it has been read for them.
    names: Option<Vec<String>>,
    loaded: HashMap<String, Result<Arc<Runner>>>,
}

impl Signatures {
    /// Nothing for a model that can have no other signature. Call it before the model is read.
    pub fn of(config: &ModelConfig, files: &Fetched, threads: usize) -> Option<Self> {
        if !matches!(convert::recognise(&files.path), Ok(Format::SavedModel | Format::Tflite)) {
            return None;
        }
        Some(Self {
            path: files.path.clone(),
            // A layout names the tensors of the served signature only.
            options: Options { outputs: Vec::new(), layout: None, ..files.options(config, threads) },
            stamps: stamps(&files.path)?,
            names: None,
            loaded: HashMap::new(),
        })
    }

    fn load(&mut self, served: &Arc<Runner>, name: &str, run: &Run) -> Result<Arc<Runner>> {
        if self.names.is_none() {
            self.require_unchanged()?;
            self.names = Some(convert::signature_names(&self.path).map_err(|error| unloadable(name, error))?);
        }
        let names = self.names.as_deref().unwrap_or_default();
        if !names.iter().any(|own| own == name) {
            return Err(served.lacks_signature(name, names));
        }
        if names.len() == 1 {
            return Ok(served.clone());
        }
        // A load is never refused memory, and a request must not be able to end the process.
        let bytes: u64 = self.stamps.iter().map(|(_, bytes, _)| bytes).sum();
        drop(served.executor.reserve((bytes as usize).saturating_mul(LOAD_FACTOR), run)?);
        self.require_unchanged()?;
        let model =
            Model::open(&self.path, &Options { signature: Some(name.to_owned()), ..self.options.clone() });
        let runner = model.map_err(|error| unloadable(name, error)).map(|model| {
            tracing::info!(model = served.name, signature = name, "loaded another signature");
            // Its requests would not fit the next model's own signature, so none is kept for a replay.
            let (metrics, sample) = (served.metrics().clone(), Arc::default());
            Arc::new(Runner::new(
                served.name.clone(),
                Some(name.to_owned()),
                model,
                metrics,
                sample,
                served.limits,
            ))
        });
        self.loaded.insert(name.to_owned(), runner.clone());
        runner
    }

    /// A local file may be overwritten while it is served. Its new weights must not answer under the old digest.
    fn require_unchanged(&self) -> Result<()> {
        if stamps(&self.path).as_ref() == Some(&self.stamps) {
            return Ok(());
        }
        Err(ApiError::Engine(
            "its files have changed since it was loaded, so no other signature can be read; load it again"
                .to_owned(),
        ))
    }
}

impl Runner {
    /// A task has one interface, whatever signatures its graph has.
    pub fn with_signatures(self, signatures: Option<Signatures>) -> Self {
        let signatures = signatures.filter(|_| self.task().is_none());
        Self { other_signatures: signatures.map(|signatures| Arc::new(Mutex::new(signatures))), ..self }
    }

    pub fn signature_name(&self) -> &str {
        self.signature.as_deref().unwrap_or(DEFAULT_SIGNATURE)
    }

    pub(super) async fn for_signature(self: &Arc<Self>, name: &str) -> Result<Arc<Self>> {
        let signatures = self.other_signatures.clone().ok_or_else(|| self.lacks_signature(name, &[]))?;
        let mut signatures = signatures.lock_owned().await;
        if let Some(loaded) = signatures.loaded.get(name) {
            return loaded.clone();
        }
        let (served, name) = (self.clone(), name.to_owned());
        waiting_for_memory(move |run| signatures.load(&served, &name, run)).await
    }

    fn lacks_signature(&self, name: &str, names: &[String]) -> ApiError {
        match names {
            [] => invalid!(
                "the model has only the signature {}, not {}",
                quote(self.signature_name()),
                quote(name)
            ),
            _ => invalid!(
                "the model has no signature {}; it has {}",
                quote(name),
                quote_all(names.iter().map(String::as_str))
            ),
        }
    }
}

fn unloadable(name: &str, why: impl std::fmt::Display) -> ApiError {
    ApiError::Unsupported(format!("the signature {} cannot be served: {why}", quote(name)))
}

fn stamps(path: &Path) -> Option<Stamps> {
    let stamp = |file: PathBuf| {
        let metadata = std::fs::metadata(&file).ok()?;
        Some((file, metadata.len(), metadata.modified().ok()?))
    };
    convert::model_files(path).ok()?.into_iter().map(stamp).collect()
}
