//! How `inspect`, `check` and `convert` are told which model is meant.

use super::Outcome;
use crate::contract::ModelConfig;
use crate::model;
use crate::source::{self, Fetched, Fetcher, Progress};

#[derive(clap::Args)]
pub(super) struct ModelArguments {
    /// A model's file or folder, or a URI
    model: String,
    /// The file or folder to use, if MODEL holds several models
    #[arg(long)]
    path: Option<String>,
    /// Refuse a model with any other digest
    #[arg(long)]
    sha256: Option<String>,
    /// Allow plain HTTP to an OCI registry on another machine
    #[arg(long)]
    plain_http: bool,
    /// Ask the cloud's identity service for credentials
    #[arg(long)]
    workload_identity: bool,
    /// Which signature to use, if a SavedModel or a TFLite model has several
    #[arg(long)]
    signature: Option<String>,
    /// Keep only this output, or this node of a frozen graph. May be repeated
    #[arg(long = "output", value_name = "NAME")]
    outputs: Vec<String>,
}

impl ModelArguments {
    /// Fetches the model, to be used without a task.
    pub(super) fn fetch(self) -> Outcome<(Fetched, model::Options)> {
        let config = self.config();
        let fetched = fetch(&config)?;
        let options = fetched.options(&config, 1);
        Ok((fetched, options))
    }

    pub(super) fn config(self) -> ModelConfig {
        let Self { model: uri, path, sha256, plain_http, workload_identity, signature, outputs } = self;
        ModelConfig {
            name: "model".to_owned(),
            uri,
            path,
            sha256,
            plain_http,
            workload_identity,
            signature,
            outputs,
            ..Default::default()
        }
    }
}

pub(super) fn fetch(config: &ModelConfig) -> Outcome<Fetched> {
    let (fetcher, progress) = (Fetcher::new(source::Settings::default()), Progress::default());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    Ok(runtime.block_on(source::with_bar(&progress, fetcher.model(config, &progress)))?)
}
