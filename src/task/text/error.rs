//! Why a model cannot be given a text task.

use crate::contract::TaskName;
use crate::task::labels::LabelsError;

#[derive(Debug, thiserror::Error)]
pub enum TextError {
    #[error(
        "a text task needs the model's tokenizer, but the model came as a lone file; name the folder, \
         archive or repository that also holds tokenizer.json or vocab.txt"
    )]
    NoFolder,
    #[error(
        "the model has neither tokenizer.json nor a WordPiece vocab.txt; write tokenizer.json with \
         transformers: `AutoTokenizer.from_pretrained(MODEL).save_pretrained(FOLDER)`"
    )]
    NoTokenizer,
    #[error("{file} cannot be read: {why}")]
    Unreadable { file: String, why: String },
    #[error("{file} asks for {what}, which is not supported")]
    Unsupported { file: String, what: String },
    #[error("the model's files do not say {what}; write {fields}")]
    Unstated { what: &'static str, fields: &'static str },
    #[error("`{field}` means nothing to the task {task}; leave it out")]
    NotApplicable { field: &'static str, task: TaskName },
    #[error("`{field}` {why}")]
    Setting { field: &'static str, why: String },
    #[error("the model does not suit the task: {0}")]
    Unsuitable(String),
    #[error(transparent)]
    Labels(#[from] LabelsError),
}

impl TextError {
    pub(super) fn unreadable(file: &str, why: impl ToString) -> Self {
        Self::Unreadable { file: file.to_owned(), why: why.to_string() }
    }

    pub(super) fn unsupported(file: &str, what: impl Into<String>) -> Self {
        Self::Unsupported { file: file.to_owned(), what: what.into() }
    }
}
