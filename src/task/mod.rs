//! Tasks: text or pictures in, and embeddings, labels or boxes out.
//!
//! A task's settings come from the model's own files, and the spec overrides them. What neither states is
//! refused, with the field to write. Nothing here knows HTTP.

pub mod files;
pub mod image;
mod labels;
mod scores;
mod settings;
pub mod suggest;
pub mod text;

use std::path::Path;

use crate::contract::{ImageSettings, TaskName, TextSettings};
pub use crate::model::names;
use crate::model::{self, LoadError, Model};

/// A task as the user asked for it, with the files that describe its model.
#[derive(Clone, Copy, Debug)]
pub struct Wanted<'a> {
    pub name: TaskName,
    /// The model itself: a file, or a folder.
    pub model: &'a Path,
    /// The folder with config.json and its kin. A model that came as a lone file has none.
    pub folder: Option<&'a Path>,
    /// The spec's file of labels, which overrides the model's own.
    pub labels: Option<&'a Path>,
    pub text: &'a TextSettings,
    pub image: &'a ImageSettings,
}

#[derive(Debug, thiserror::Error)]
pub enum TaskError {
    #[error(transparent)]
    Load(#[from] LoadError),
    #[error(transparent)]
    Text(#[from] text::TextError),
    #[error(transparent)]
    Image(#[from] image::ImageError),
}

/// Loads a model with its task.
pub fn open(wanted: Wanted<'_>, options: &model::Options) -> Result<Model, TaskError> {
    if wanted.name.takes_text() { text::open(wanted, options) } else { image::open(wanted, options) }
}
