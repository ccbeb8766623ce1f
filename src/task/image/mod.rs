//! The picture tasks, whose answers are those of each model's own library.
//!
//! When a model is loaded, `describe` gathers what the spec and the model's files say, `recipe` settles how a
//! picture becomes the graph's input, and `head` how its outputs are read. `task` takes each picture that way.

mod calibration;
mod classify;
mod describe;
mod detect;
mod embed;
mod error;
mod feed;
mod head;
mod outputs;
mod placement;
mod recipe;
mod task;

pub use error::ImageError;

use self::describe::Description;
use self::head::Head;
use self::recipe::Recipe;
use self::task::{ImageTask, trial};
use super::settings::Settings;
use super::{TaskError, Wanted};
use crate::contract::{TaskName, TextSettings};
use crate::model::{self, Model, Network};

pub(super) fn open(wanted: Wanted<'_>, options: &model::Options) -> Result<Model, TaskError> {
    refuse_foreign_settings(wanted)?;
    let model = Model::open(wanted.model, options)?;
    let task = assemble(wanted, options.signature.as_deref(), model.network())?;
    Ok(model.with_task(Box::new(task)))
}

fn assemble(
    wanted: Wanted<'_>,
    signature: Option<&str>,
    network: Network<'_>,
) -> Result<ImageTask, ImageError> {
    let description = Description::read(wanted, signature, network)?;
    let mut settings = Settings::default();
    let recipe = Recipe::settle(&description, &network.interface().inputs, &mut settings)?;
    let trial = |picture| trial(&recipe, network, picture);
    let head = Head::settle(wanted.name, &description, network, &trial, &mut settings)?;
    Ok(ImageTask::new(wanted.name, recipe, head, settings.0))
}

/// A setting that would have no effect is more likely a mistake than not.
fn refuse_foreign_settings(wanted: Wanted<'_>) -> Result<(), ImageError> {
    use TaskName::{ImageClassification, ImageEmbedding, ObjectDetection};
    let (task, image) = (wanted.name, wanted.image);
    let fields = [
        ("text", *wanted.text != TextSettings::default(), &[][..]),
        ("image.output", image.output.is_some(), &[ImageClassification, ImageEmbedding]),
        ("image.activation", image.activation.is_some(), &[ImageClassification]),
        ("image.pooling", image.pooling.is_some(), &[ImageEmbedding]),
        ("image.detector", image.detector.is_some(), &[ObjectDetection]),
        ("image.threshold", image.threshold.is_some(), &[ObjectDetection]),
        ("image.maxOverlap", image.max_overlap.is_some(), &[ObjectDetection]),
        ("labels", wanted.labels.is_some(), &[ImageClassification, ObjectDetection]),
    ];
    match fields.into_iter().find(|(_, is_written, tasks)| *is_written && !tasks.contains(&task)) {
        Some((field, ..)) => Err(ImageError::NotApplicable { field, task }),
        None => Ok(()),
    }
}
