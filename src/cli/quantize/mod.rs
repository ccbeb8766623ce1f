//! `modelet quantize`: writes a float model as an int8 ONNX model, if that still gives the same answers.

mod destination;
mod report;

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use self::destination::Destination;
use self::report::Report;
use super::Outcome;
use super::model_arguments::{self, ModelArguments};
use super::task_arguments::TaskArguments;
use crate::contract::ModelConfig;
use crate::engine::Run;
use crate::model::agreement::TOLERANCE;
use crate::model::check::{Criteria, verify};
use crate::model::{Model, size_on_disk};
use crate::quantize::{MOST_HELD_OUT, Settings, quantize, time_per_call};

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    model: ModelArguments,
    /// Inputs like those it will serve: a folder of pictures or a file with a text on each line, which need
    /// --task, or an .npz file with an in/NAME array for each input
    #[arg(long, value_name = "PATH")]
    samples: PathBuf,
    /// A new folder for the model, its check and its task's files. A name that ends in .onnx gives one file,
    /// with the check beside it
    #[arg(short = 'o', long = "to", value_name = "OUT")]
    destination: PathBuf,
    /// The share of answers that must agree with the float model's, on samples that were not calibrated on
    #[arg(long, value_name = "SHARE", default_value_t = 0.99, value_parser = measurable_share)]
    min_agreement: f64,
    /// How far embeddings and other numbers may be off and still agree. Classes must be the same
    #[arg(long, value_name = "SHARE", default_value_t = TOLERANCE, value_parser = share)]
    tolerance: f64,
    /// How many cores to use [default: the CPU quota, or all that are allowed]
    #[arg(long)]
    threads: Option<NonZeroUsize>,
    #[command(flatten)]
    task: TaskArguments,
}

fn share(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|share| (0.0..=1.0).contains(share)).ok_or("use a share from 0 to 1")
}

fn measurable_share(text: &str) -> Result<f64, String> {
    let (wanted, finest) = (share(text)?, 1.0 - 1.0 / MOST_HELD_OUT as f64);
    if finest < wanted && wanted < 1.0 {
        return Err(format!(
            "at most {MOST_HELD_OUT} answers are compared, so use {finest} or less, or 1 for all of them"
        ));
    }
    Ok(wanted)
}

pub(super) fn run(arguments: Arguments) -> Outcome {
    super::log::start_if_asked();
    let Arguments { model, samples, destination, min_agreement, tolerance, threads, task } = arguments;
    let threads = threads.or_else(|| std::thread::available_parallelism().ok()).map_or(1, usize::from);
    let config = task.add_to(model.config())?;
    let fetched = model_arguments::fetch(&config)?;
    let destination = Destination::new(destination, &fetched, config.task)?;

    let (float, options) = (fetched.open(&config, threads)?, fetched.options(&config, threads));
    let settings = Settings { min_agreement, tolerance, threads };
    let (quantized, float) = quantize(float, (&fetched.path, &options), &samples, settings)?;

    let draft = destination.draft(&quantized)?;
    let (int8, digest) = reopen(&draft, config, &float, threads)?;
    let report = Report {
        quantized: &quantized,
        settings,
        sizes: [size_on_disk(&fetched.path), quantized.onnx.len()],
        times: time_per_call([&float, &int8], &quantized.calls)?,
        digest,
        written: draft.publish()?,
    };
    Ok(write!(io::stdout(), "{report}")?)
}

/// Loads the draft as a server would, with the same task, and gives its digest.
fn reopen(
    draft: &destination::Draft,
    float_config: ModelConfig,
    float: &Model,
    threads: usize,
) -> Outcome<(Model, String)> {
    let ModelConfig { name, task, labels, text, image, .. } = float_config;
    let uri = draft.served().display().to_string();
    let config = ModelConfig { name, uri, task, labels, text, image, ..Default::default() };
    let open = || -> Outcome<_> {
        let fetched = model_arguments::fetch(&config)?;
        let int8 = fetched.open(&config, threads)?;
        if int8.interface() != float.interface() {
            return Err("its tensors or their labels are not the float model's".into());
        }
        verify(&int8, &draft.check(), Criteria::default(), &Run::for_load())?;
        Ok((int8, fetched.digest))
    };
    open().map_err(|error| format!("the int8 model cannot take the float model's place: {error}").into())
}
