//! The text tasks.

use super::{TaskError, Wanted};
use crate::contract::TaskName;
use crate::model::{self, Model};

#[derive(Debug, thiserror::Error)]
pub enum TextError {
    #[error("the task {0} is not implemented")]
    NotImplemented(TaskName),
}

pub(super) fn open(wanted: Wanted<'_>, _options: &model::Options) -> Result<Model, TaskError> {
    Err(TextError::NotImplemented(wanted.name).into())
}
