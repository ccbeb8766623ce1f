//! Why a model cannot be given a picture task.

use crate::contract::TaskName;
use crate::convert::ConvertError;
use crate::task::labels::LabelsError;

#[derive(Debug, thiserror::Error)]
pub enum ImageError {
    #[error(transparent)]
    Metadata(#[from] ConvertError),
    #[error(transparent)]
    Labels(#[from] LabelsError),
    #[error("{file} cannot be read: {why}")]
    Unreadable { file: String, why: String },
    #[error("the model's files do not say {what}; write {fields}")]
    Unstated { what: String, fields: String },
    #[error("`{field}` means nothing to the task {task}; leave it out")]
    NotApplicable { field: &'static str, task: TaskName },
    #[error("`{field}` {why}")]
    Setting { field: &'static str, why: String },
    #[error("the model does not suit the task: {0}")]
    Unsuitable(String),
}

impl ImageError {
    pub(super) fn unreadable(file: &str, why: impl ToString) -> Self {
        Self::Unreadable { file: file.to_owned(), why: why.to_string() }
    }

    pub(super) fn unstated(what: impl Into<String>, fields: impl Into<String>) -> Self {
        Self::Unstated { what: what.into(), fields: fields.into() }
    }

    pub(super) fn setting(field: &'static str, why: impl Into<String>) -> Self {
        Self::Setting { field, why: why.into() }
    }
}
