//! `modelet check`: does a model reproduce recorded answers?

use std::io::Write;
use std::path::PathBuf;

use super::Outcome;
use super::model_arguments::ModelArguments;
use crate::contract::EngineChoice;
use crate::engine::Run;
use crate::model::check::{Criteria, DEFAULT_TOLERANCE, verify};
use crate::model::{Model, Options};

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    model: ModelArguments,
    /// An .npz file with an in/NAME array for each input, and the out/NAME arrays to reproduce
    check: PathBuf,
    /// How far a number may be off, as a share of its output's largest recorded magnitude
    #[arg(long, default_value_t = DEFAULT_TOLERANCE)]
    tolerance: f64,
    /// Pass if this share of rows agrees, such as 0.97. The file may then hold true labels
    #[arg(long, value_name = "SHARE")]
    min_agreement: Option<f64>,
    /// The engine to run it on
    #[arg(long, value_enum, default_value_t)]
    engine: EngineChoice,
}

pub(super) fn run(arguments: Arguments) -> Outcome {
    super::log::start_if_asked();
    let (fetched, options) = arguments.model.fetch()?;
    let model = Model::open(&fetched.path, &Options { engine: arguments.engine, ..options })?;
    let criteria = Criteria { tolerance: Some(arguments.tolerance), min_agreement: arguments.min_agreement };
    let report = verify(&model, &arguments.check, criteria, &Run::for_load())?;
    Ok(writeln!(std::io::stdout(), "passed on {}: {report}", model.engine())?)
}
