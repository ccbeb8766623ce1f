//! `modelet check`: does a model reproduce recorded answers?

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use super::model_arguments::{self, ModelArguments};
use super::task_arguments::TaskArguments;
use super::{Outcome, labelled_pictures};
use crate::contract::{Convolutions, EngineChoice, ModelConfig, TaskName};
use crate::engine::Run;
use crate::model::agreement::percent;
use crate::model::check::{Criteria, verify, verify_arrays};
use crate::model::{Model, names, npy};

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    model: ModelArguments,
    /// An .npz file with an in/NAME array for each input, and the out/NAME arrays to reproduce. Or a folder
    /// with one subfolder of pictures for each label
    check: PathBuf,
    /// How far a number may be off, as a share of its output's largest recorded magnitude [default: the
    /// file's own, or 0.001]
    #[arg(long)]
    tolerance: Option<f64>,
    /// Pass if this share of rows agrees, such as 0.97. The file may then hold true labels
    #[arg(long, value_name = "SHARE")]
    min_agreement: Option<f64>,
    /// Save the folder's pictures and labels as a check file
    #[arg(short = 'o', long = "to", value_name = "OUT.npz")]
    destination: Option<PathBuf>,
    /// The engine to run it on
    #[arg(long, value_enum, default_value_t)]
    engine: EngineChoice,
    /// The instructions that modelet's own convolutions use
    #[arg(long, value_enum, default_value_t)]
    convolutions: Convolutions,
    #[command(flatten)]
    task: TaskArguments,
}

pub(super) fn run(arguments: Arguments) -> Outcome {
    super::log::start_if_asked();
    let Arguments { model, check, tolerance, min_agreement, destination, engine, convolutions, task } =
        arguments;
    let config = task.add_to(ModelConfig { engine, convolutions, ..model.config() })?;
    if check.is_dir() && config.task != Some(TaskName::ImageClassification) {
        return Err("a folder of labelled pictures needs --task image-classification".into());
    }
    if destination.is_some() && !check.is_dir() {
        return Err(format!("--to saves a folder of pictures, and {} is no folder", check.display()).into());
    }
    let model = model_arguments::fetch(&config)?.open(&config, 1)?;
    let criteria = Criteria { tolerance, min_agreement };
    let (out, run) = (&mut io::stdout(), &Run::for_load());
    if !check.is_dir() {
        let report = verify(&model, &check, criteria, run)?;
        return Ok(writeln!(out, "passed on {}: {report}", model.engine())?);
    }

    let arrays = labelled_pictures::read(&check, labels_of(&model))?;
    // The file takes its name only once the model has answered all its pictures.
    let mut draft = None;
    if let Some(path) = &destination {
        let write = || {
            let file =
                tempfile::Builder::new().make_in(path.with_file_name("."), |path| File::create_new(path))?;
            npy::write_npz(BufWriter::new(file.as_file()), &arrays).map(|()| file)
        };
        draft = Some((write().map_err(|error| format!("cannot write {}: {error}", path.display()))?, path));
    }
    // Saving needs no verdict: the accuracy is what the user will choose `minAgreement` from.
    let needed = min_agreement.unwrap_or(if draft.is_some() { 0.0 } else { 1.0 });
    let report = verify_arrays(&model, arrays, Criteria { min_agreement: Some(needed), ..criteria }, run)?;
    let (Some((file, path)), Some(reached)) = (draft, report.agreement()) else {
        return Ok(writeln!(out, "passed on {}: {report}", model.engine())?);
    };
    file.persist(path).map_err(|error| format!("cannot write {}: {}", path.display(), error.error))?;
    let (right, all, share) = (reached.agreeing, reached.rows, percent(reached.share()));
    Ok(writeln!(
        out,
        "wrote {}; the model labels {right} of its {all} pictures rightly ({share})",
        path.display()
    )?)
}

fn labels_of(model: &Model) -> &[String] {
    let scores = model.interface().outputs.iter().find(|spec| spec.name == names::SCORES);
    scores.map_or(&[], |spec| &spec.column_labels)
}
